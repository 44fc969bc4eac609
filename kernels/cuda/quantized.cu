// Products with quantised weights, in the layout of src/types/quantized.rs.
//
// Codes become bf16 in registers, so a product of a few rows reads only the quantised bytes.

enum Code { INT4, INT5, INT6, INT8, FP8, UNQUANTIZED };

constexpr int UNIT = 32, PAIRS = UNIT / 2;

// One matrix, or one for each expert, row by row. Unquantised experts are bf16 and have no scales.
struct QuantizedWeights {
    const u32 *codes, *scales;
    i64 outputs, inputs, units, code, group_shift, has_offsets;
};

// The finite float in the top bits of a word. A subnormal has no leading one and twice the step.
template <int EXPONENT, int MANTISSA>
DEVICE float small_float(u32 bits) {
    constexpr u32 REBIAS = (128u - (1u << (EXPONENT - 1))) << 23;
    constexpr u32 MASK = ((1u << (EXPONENT + MANTISSA)) - 1) << (23 - MANTISSA);
    const float if_normal = __uint_as_float((bits >> (8 - EXPONENT) & MASK) + REBIAS);
    const float magnitude = fminf(if_normal, 2.0f * if_normal - __uint_as_float(REBIAS + (1u << 23)));
    return bits >> 31 ? -magnitude : magnitude;
}

// One unit of a row, as pairs of bf16.
template <int CODE>
DEVICE void load_unit(u32 (&pairs)[PAIRS], const QuantizedWeights& w, i64 row, int unit) {
    constexpr int BITS = CODE == UNQUANTIZED ? 16 : CODE >= INT8 ? 8 : 4 + CODE;
    const i64 index = row * w.units + unit;
    u32 words[BITS + 1] = {};
    if constexpr (BITS % 4 == 0) {
#pragma unroll
        for (int i = 0; i < BITS / 4; i++) {
            const Bf16x8 four = ((const Bf16x8*)w.codes)[index * (BITS / 4) + i];
#pragma unroll
            for (int j = 0; j < 4; j++) words[4 * i + j] = four.words[j];
        }
    } else {
#pragma unroll
        for (int i = 0; i < BITS; i++) words[i] = w.codes[index * BITS + i];
    }
    if constexpr (CODE == UNQUANTIZED) {
#pragma unroll
        for (int i = 0; i < PAIRS; i++) pairs[i] = words[i];
    } else {
        // The smallest group is half a unit.
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const u32 word = w.scales[(index * UNIT + half * PAIRS) >> w.group_shift];
            const float scale = w.has_offsets ? small_float<5, 10>(word << 16) : __uint_as_float(word);
            const float offset = w.has_offsets ? small_float<5, 10>(word) : 0.0f;
#pragma unroll
            for (int step = 0; step < PAIRS / 2; step++) {
                const int at = half * PAIRS / 2 + step, first = at * BITS / 16, shift = at * BITS % 16;
                const u32 even = (words[first] & 0xffffu) | words[first + 1] << 16;
                const u32 odd = words[first] >> 16 | (words[first + 1] & 0xffff0000u);
                float values[2];
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    const u32 code = (i ? odd : even) >> shift & ((1u << BITS) - 1);
                    // 2^23 + code has the code in its low bits, which is faster than a conversion.
                    values[i] = CODE == FP8 ? small_float<4, 3>(code << 24)
                                            : __uint_as_float(0x4b000000u | code) - (8388608.0f + (1 << (BITS - 1)));
                }
                pairs[at] = pack(values[0] * scale + offset, values[1] * scale + offset);
            }
        }
    }
}

#define WITH_CODE(code, call)                                  \
    switch (code) {                                            \
        case INT4: { constexpr int CODE = INT4; call; break; } \
        case INT5: { constexpr int CODE = INT5; call; break; } \
        case INT6: { constexpr int CODE = INT6; call; break; } \
        case INT8: { constexpr int CODE = INT8; call; break; } \
        case FP8: { constexpr int CODE = FP8; call; break; }   \
        default: { constexpr int CODE = UNQUANTIZED; call; }   \
    }

// One unit of activations, with zeros past `left`.
DEVICE void load_pairs(u32 (&pairs)[PAIRS], const bf16* from, i64 left) {
    if (left >= UNIT && is_aligned(from)) {
#pragma unroll
        for (int i = 0; i < PAIRS / 4; i++) {
            const Bf16x8 four = ((const Bf16x8*)from)[i];
#pragma unroll
            for (int j = 0; j < 4; j++) pairs[4 * i + j] = four.words[j];
        }
    } else {
#pragma unroll
        for (int i = 0; i < PAIRS; i++) pairs[i] = (2 * i < left ? (u32)from[2 * i] : 0u) | (2 * i + 1 < left ? (u32)from[2 * i + 1] << 16 : 0u);
    }
}

// Up to a tile's worth of rows that go to one expert: those at `first` and on in the sorted order.
struct ExpertTile {
    u32 expert, first, count;
};

struct QuantizedGemmArgs {
    Rows out, x;
    QuantizedWeights weights;
    // Both are null for a single matrix. Row i of `out` comes from row i / repeats of `x`.
    const ExpertTile* expert_tiles;
    const u32* order;
    i64 rows, repeats, splits;
};

// A warp has 16 outputs and 8 * FRAGMENTS rows, and `splits` warps share their inputs out. The sum
// is the same in any order of inputs, so each thread feeds the tensor core from one whole unit.
template <int CODE, int FRAGMENTS>
DEVICE void quantized_gemm(const QuantizedGemmArgs& a) {
    const QuantizedWeights& w = a.weights;
    const u32 start = blockIdx.y * 8 * FRAGMENTS;
    const ExpertTile tile = a.expert_tiles ? a.expert_tiles[blockIdx.y] : ExpertTile{0, start, (u32)min_int(8 * FRAGMENTS, (int)(a.rows - start))};
    if (tile.count == 0) return;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, splits = (int)a.splits, count = (int)tile.count;
    const int output = ((int)blockIdx.x * ((int)blockDim.x / WARP / splits) + warp / splits) * 16 + lane / 4;

    const bf16* x[FRAGMENTS];
#pragma unroll
    for (int f = 0; f < FRAGMENTS; f++) {
        const u32 at = tile.first + min_int(8 * f + lane / 4, count - 1);
        x[f] = row_of(a.x, (a.order ? a.order[at] : at) / (u32)a.repeats);
    }
    float sums[FRAGMENTS][4] = {};
    for (int first = warp % splits * 4; first < w.units; first += 4 * splits) {
        // Past the end, the last unit or row stands in, and meets zeros or is not stored.
        const int unit = first + lane % 4;
        u32 weights[2][PAIRS];
#pragma unroll
        for (int i = 0; i < 2; i++)
            load_unit<CODE>(weights[i], w, tile.expert * w.outputs + min_int(output + 8 * i, (int)w.outputs - 1), min_int(unit, (int)w.units - 1));
#pragma unroll
        for (int f = 0; f < FRAGMENTS; f++) {
            if (8 * f >= count) continue;
            u32 pairs[PAIRS];
            load_pairs(pairs, x[f] + unit * UNIT, w.inputs - unit * UNIT);
#pragma unroll
            for (int i = 0; i < PAIRS; i += 2) {
                const unsigned fragment[4] = {weights[0][i], weights[1][i], weights[0][i + 1], weights[1][i + 1]};
                multiply_add(sums[f], fragment, pairs[i], pairs[i + 1]);
            }
        }
    }

    float* parts = (float*)shared_memory();
#pragma unroll
    for (int i = 0; i < 4 * FRAGMENTS; i++) parts[i * blockDim.x + threadIdx.x] = sums[i / 4][i % 4];
    __syncthreads();
    if (warp % splits) return;
#pragma unroll
    for (int i = 0; i < 4 * FRAGMENTS; i++) {
        const int row = i / 4 * 8 + lane % 4 * 2 + i % 2, column = output + i % 4 / 2 * 8;
        if (row >= count || column >= w.outputs) continue;
        float sum = 0.0f;
        for (int split = 0; split < splits; split++) sum += parts[i * blockDim.x + threadIdx.x + split * WARP];
        row_of(a.out, a.order ? a.order[tile.first + row] : tile.first + row)[column] = to_bf16(sum);
    }
}

KERNEL(quantized_gemm_8, QuantizedGemmArgs, 256) { WITH_CODE(a.weights.code, (quantized_gemm<CODE, 1>(a))) }
KERNEL(quantized_gemm_32, QuantizedGemmArgs, 256) { WITH_CODE(a.weights.code, (quantized_gemm<CODE, 4>(a))) }

struct DequantizeArgs {
    Rows out;
    QuantizedWeights weights;
    i64 first_row, rows;
};

// Some rows in bf16, for cuBLAS. A thread has one unit.
KERNEL(dequantize, DequantizeArgs, 256) {
    const u32 index = (u32)thread_in_grid(), row = index / (u32)a.weights.units, unit = index % (u32)a.weights.units;
    if (row >= a.rows) return;
    u32 pairs[PAIRS];
    WITH_CODE(a.weights.code, load_unit<CODE>(pairs, a.weights, a.first_row + row, unit))
#pragma unroll
    for (int at = 0; at < UNIT; at += 8) {
        float values[8];
#pragma unroll
        for (int i = 0; i < 8; i++) values[i] = to_float((bf16)(pairs[(at + i) / 2] >> i % 2 * 16));
        store8(row_of(a.out, row) + unit * UNIT + at, values, a.weights.inputs - unit * UNIT - at);
    }
}

struct GatherArgs {
    Rows out, x;
    const u32* order;
    i64 rows, width;
};

KERNEL(gather_columns, GatherArgs, 256) {
    const u32 index = (u32)thread_in_grid(), row = index / (u32)a.width, column = index % (u32)a.width;
    if (row < a.rows) row_of(a.out, row)[column] = row_of(a.x, row)[a.order[column]];
}
