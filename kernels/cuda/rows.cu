// Operations that treat each row alone.

enum Activation { IDENTITY, GELU, GELU_TANH, QUICK_GELU, SILU, SIGMOID, RELU };

DEVICE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + fast_exp2(fminf(-LOG2_E * x, 100.0f))); }

DEVICE float activate(float x, int activation) {
    switch (activation) {
        case GELU: return 0.5f * x * (1.0f + erff(x * 0.70710678f));
        case GELU_TANH: return x * sigmoid(1.59576912f * x * (1.0f + 0.044715f * x * x));
        case QUICK_GELU: return x * sigmoid(1.702f * x);
        case SILU: return x * sigmoid(x);
        case SIGMOID: return sigmoid(x);
        case RELU: return x < 0.0f ? 0.0f : x;
        default: return x;
    }
}

struct MapArgs {
    Rows out, x, times, plus;
    const bf16* bias;
    i64 rows, width, activation;
    double factor, low, high;
};

// out = clamp((activation(x + bias) * times + plus) * factor). `out` may be `x`.
KERNEL(map_rows, MapArgs, 256) {
    const u32 per_row = (u32)(a.width + 7) / 8, index = (u32)thread_in_grid();
    const i64 row = index / per_row, at = index % per_row * 8, left = a.width - at;
    if (row >= a.rows) return;
    float values[8], times[8];
    load8(values, row_of(a.x, row) + at, left);
    if (a.bias) add8(values, a.bias + at, left);
    if (a.times.data) load8(times, row_of(a.times, row) + at, left);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] = activate(values[i], (int)a.activation) * (a.times.data ? times[i] : 1.0f);
    if (a.plus.data) add8(values, row_of(a.plus, row) + at, left);
    const float factor = (float)a.factor, low = (float)a.low, high = (float)a.high;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        // Comparisons, because fminf and fmaxf would hide a NaN.
        const float value = values[i] * factor;
        values[i] = value < low ? low : value > high ? high : value;
    }
    store8(row_of(a.out, row) + at, values, left);
}

struct NormArgs {
    Rows out, x, residual;
    const bf16 *x_bias, *weight, *bias;
    i64 width;
    double eps;
};

// One block a row. With a residual, `x` first becomes x + x_bias + residual in place. With a bias
// this is layer norm, and without it RMS norm. Each thread rereads only what it wrote.
KERNEL(norm_rows, NormArgs, 256) {
    bf16* x = row_of(a.x, blockIdx.x);
    const int width = (int)a.width, first = threadIdx.x * 8, step = blockDim.x * 8;
    float values[8], total = 0.0f;
    if (a.residual.data || a.bias) {
        for (int at = first; at < width; at += step) {
            load8(values, x + at, width - at);
            if (a.residual.data) {
                if (a.x_bias) add8(values, a.x_bias + at, width - at);
                add8(values, row_of(a.residual, blockIdx.x) + at, width - at);
                store8(x + at, values, width - at);
            }
#pragma unroll
            for (int i = 0; i < 8; i++) total += values[i];
        }
    }
    const float mean = a.bias ? block_sum(total) / width : 0.0f;
    float squares = 0.0f;
    for (int at = first; at < width; at += step) {
        load8(values, x + at, width - at);
#pragma unroll
        for (int i = 0; i < 8; i++) squares += at + i < width ? (values[i] - mean) * (values[i] - mean) : 0.0f;
    }
    const float scale = rsqrtf(block_sum(squares) / width + (float)a.eps);
    for (int at = first; at < width; at += step) {
        float weights[8];
        load8(values, x + at, width - at);
        load8(weights, a.weight + at, width - at);
#pragma unroll
        for (int i = 0; i < 8; i++) values[i] = (values[i] - mean) * scale * weights[i];
        if (a.bias) add8(values, a.bias + at, width - at);
        store8(row_of(a.out, blockIdx.x) + at, values, width - at);
    }
}
