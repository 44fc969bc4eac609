// Gated DeltaNet for a whole batch, in chunks of 16 tokens on the tensor cores.
//
// With S the state before a chunk, and g(t) the product of its decays up to token t, the changes u
// that its tokens write solve a triangular system whose matrix does not depend on S:
//
//   u(t) = beta(t) (v(t) - g(t) k(t) S - sum over s < t of g(t) / g(s) k(t).k(s) u(s))
//
// `delta_prepare` inverts that for all chunks at once, so the serial part is only products.
// Queries and keys stay as the convolution left them, and their norms travel as factors. Each operand
// is the sum of two bf16 values, because reading the state cancels most of its bits.

constexpr int CHUNK = 16, KEY_DIM = 128, BLOCK_COLUMNS = 64;

// Values rounded to bf16, and what that left of them.
template <int WIDTH>
struct SplitTile {
    bf16 high[CHUNK * PITCH<WIDTH>], low[CHUNK * PITCH<WIDTH>];
};

struct Split {
    unsigned high[4], low[4];
};

DEVICE float remainder_of(float value) { return value - to_float(to_bf16(value)); }

template <Order ORDER, bool TRANSPOSED = false, int WIDTH>
DEVICE Split load_split(const SplitTile<WIDTH>& tile, int column) {
    Split operand;
    auto load = [](unsigned(&matrices)[4], const bf16* row) { TRANSPOSED ? load_matrices_transposed(matrices, row) : load_matrices(matrices, row); };
    load(operand.high, square<WIDTH, ORDER>(tile.high, 0, column));
    load(operand.low, square<WIDTH, ORDER>(tile.low, 0, column));
    return operand;
}

// A left operand, from two neighbouring result tiles.
DEVICE Split split(const float (*sums)[4]) {
    Split left;
    as_left_operand(left.high, sums);
#pragma unroll
    for (int i = 0; i < 4; i++)
        left.low[i] = pack(sums[i / 2][i % 2 * 2] - to_float((bf16)left.high[i]), sums[i / 2][i % 2 * 2 + 1] - to_float((bf16)(left.high[i] >> 16)));
    return left;
}

DEVICE void multiply_split(float (*sums)[4], const Split& left, const Split& right) {
    multiply_square(sums, left.low, right.high);
    multiply_square(sums, left.high, right.low);
    multiply_square(sums, left.high, right.high);
}

struct DeltaChunk {
    // Its sequence's rows in the batch, and its own first token among those.
    u32 first_row, tokens, start;
    // How many floats its sequence's state lies after the first sequence's, as the halves of an i64.
    u32 state_low, state_high;
};

constexpr int SOLVE = 0, MIX = CHUNK;

// What one head needs of one chunk. The matrices are [t][s], side by side.
struct alignas(16) ChunkTerms {
    SplitTile<2 * CHUNK> matrices;
    // The factors of k S, of q S and of u as it enters the next state, and g at the chunk's end.
    float recall[CHUNK], read[CHUNK], write[CHUNK], decay[4];
};

struct DeltaArgs {
    // `x` is queries, keys and values side by side, and `qkv` and `qkv_low` their convolution.
    // `gates` is the inputs of beta and then of the decay.
    Rows out, qkv, qkv_low, x, gates, taps;
    const float *dt_bias, *decay_rate;
    // The first sequence's: [head][key dim][value dim], then the last `tap_count - 1` rows of `x`.
    float* state;
    const DeltaChunk* chunks;
    // Each sequence's first chunk.
    const u32* first_chunks;
    // [chunk][head].
    ChunkTerms* terms;
    i64 heads, key_heads, key_dim, value_dim, tap_count;
};

DEVICE float* state_of(const DeltaArgs& a, const DeltaChunk& chunk) {
    return a.state + (i64)((unsigned long long)chunk.state_high << 32 | chunk.state_low);
}

// Starts to copy `columns` of the chunk that begins at token `start`.
template <int THREADS, int WIDTH>
DEVICE void stage_chunk(SplitTile<WIDTH>& tile, const DeltaArgs& a, const DeltaChunk& chunk, int start, i64 first_column, int columns) {
    auto stage_half = [&](bf16* half, const Rows& from) {
        stage<CHUNK, WIDTH, THREADS>(half, chunk.tokens - start, columns, (a.key_dim | a.value_dim) % 8 == 0, [&](int band, int row, int column) {
            return (const bf16*)advance(from.data + first_column + column, chunk.first_row + start + band + row, 2 * (u32)from.stride);
        });
    };
    stage_half(tile.high, a.qkv);
    stage_half(tile.low, a.qkv_low);
}

// A thread takes eight columns of a chunk. Only a sequence's first chunk reads the history, so it
// is also the one that moves it on.
KERNEL(delta_convolve, DeltaArgs, 128) {
    const DeltaChunk chunk = a.chunks[blockIdx.x];
    const int width = (int)(2 * a.key_heads * a.key_dim + a.heads * a.value_dim), kept = (int)a.tap_count - 1;
    const int at = (blockIdx.y * blockDim.x + threadIdx.x) * 8, left = width - at;
    if (left <= 0) return;
    float* const history = state_of(a, chunk) + a.heads * a.key_dim * a.value_dim + at;
    float values[8], weights[8];
    auto load = [&](int token) {
        if (token >= 0) return load8(values, row_of(a.x, chunk.first_row + token) + at, left);
#pragma unroll
        for (int i = 0; i < 8; i++) values[i] = i < left ? history[(kept + token) * width + i] : 0.0f;
    };
    for (int token = chunk.start; token < min_int(chunk.start + CHUNK, chunk.tokens); token++) {
        float sums[8] = {};
        for (int tap = 0; tap <= kept; tap++) {
            load(token - kept + tap);
            load8(weights, row_of(a.taps, tap) + at, left);
#pragma unroll
            for (int i = 0; i < 8; i++) sums[i] += values[i] * weights[i];
        }
#pragma unroll
        for (int i = 0; i < 8; i++) sums[i] = activate(sums[i], SILU);
        store8(row_of(a.qkv, chunk.first_row + token) + at, sums, left);
#pragma unroll
        for (int i = 0; i < 8; i++) sums[i] = remainder_of(sums[i]);
        store8(row_of(a.qkv_low, chunk.first_row + token) + at, sums, left);
    }
    for (int row = 0; chunk.start == 0 && row < kept; row++) {
        load((int)chunk.tokens - kept + row);
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (i < left) history[row * width + i] = values[i];
    }
}

struct PrepareShared {
    SplitTile<KEY_DIM> q, k;
    // The products of tokens t and s: k.k, q.k and q.q.
    float products[3][CHUNK][CHUNK + 1];
    float beta[CHUNK], log_decay[CHUNK], log_total[CHUNK], k_norm[CHUNK], q_norm[CHUNK];
};

// One warp for each head of each chunk.
KERNEL(delta_prepare, DeltaArgs, 32) {
    PrepareShared& shared = *(PrepareShared*)shared_memory();
    const DeltaChunk chunk = a.chunks[blockIdx.x];
    const int lane = threadIdx.x, head = blockIdx.y, key_dim = (int)a.key_dim, key_head = head / (int)(a.heads / a.key_heads);
    stage_chunk<WARP>(shared.q, a, chunk, chunk.start, key_head * key_dim, key_dim);
    stage_chunk<WARP>(shared.k, a, chunk, chunk.start, (a.key_heads + key_head) * key_dim, key_dim);
    if (lane < CHUNK) {
        // A token past the end neither decays the state nor writes to it.
        shared.beta[lane] = shared.log_decay[lane] = 0.0f;
        if (chunk.start + lane < chunk.tokens) {
            const bf16* const gates = row_of(a.gates, chunk.first_row + chunk.start + lane);
            const float interval = to_float(gates[a.heads + head]) + a.dt_bias[head];
            shared.beta[lane] = sigmoid(to_float(gates[head]));
            shared.log_decay[lane] = LOG2_E * a.decay_rate[head] * (fmaxf(interval, 0.0f) + log1pf(expf(-fabsf(interval))));
        }
    }
    wait_for_copies();
    __syncthreads();

    float products[3][2][4] = {};
#pragma unroll
    for (int column = 0; column < KEY_DIM; column += 16) {
        const Split q = load_split<DOWN_FIRST>(shared.q, column), k_right = load_split<ACROSS_FIRST>(shared.k, column);
        multiply_split(products[0], load_split<DOWN_FIRST>(shared.k, column), k_right);
        multiply_split(products[1], q, k_right);
        multiply_split(products[2], q, load_split<ACROSS_FIRST>(shared.q, column));
    }
#pragma unroll
    for (int i = 0; i < 24; i++) shared.products[i / 8][lane / 4 + i / 2 % 2 * 8][i / 4 % 2 * 8 + lane % 4 * 2 + i % 2] = products[i / 8][i / 4 % 2][i % 4];
    __syncthreads();

    // From here on, a lane is a column s. The two halves of the warp make a matrix each.
    const int s = lane % CHUNK;
    float log_total = 0.0f;
    for (int t = 0; t <= s; t++) log_total += shared.log_decay[t];
    const float k_norm = rsqrtf(shared.products[0][s][s] + 1e-6f), q_norm = rsqrtf((shared.products[2][s][s] + 1e-6f) * key_dim);
    if (lane < CHUNK) shared.log_total[s] = log_total, shared.k_norm[s] = k_norm, shared.q_norm[s] = q_norm;
    __syncthreads();
    ChunkTerms& terms = a.terms[blockIdx.x * a.heads + head];
    auto store = [&](int matrix, int t, float value) {
        terms.matrices.high[cell<2 * CHUNK>(t, matrix + s)] = to_bf16(value);
        terms.matrices.low[cell<2 * CHUNK>(t, matrix + s)] = to_bf16(remainder_of(value));
    };
#pragma unroll
    for (int t = 0; t < CHUNK; t++) {
        const float faded = s <= t ? fast_exp2(shared.log_total[t] - log_total) * k_norm : 0.0f;
        if (lane < CHUNK)
            shared.products[0][t][s] *= faded * shared.k_norm[t];
        else
            store(MIX, t, shared.products[1][t][s] * faded * shared.q_norm[t]);
    }
    __syncthreads();
    if (lane >= CHUNK) {
        terms.recall[s] = fast_exp2(log_total) * k_norm;
        terms.read[s] = fast_exp2(log_total) * q_norm;
        terms.write[s] = fast_exp2(shared.log_total[CHUNK - 1] - log_total) * k_norm;
        if (s == CHUNK - 1) terms.decay[0] = fast_exp2(log_total);
        return;
    }
    float solved[CHUNK];
#pragma unroll
    for (int t = 0; t < CHUNK; t++) {
        float rest = t == s ? 1.0f : 0.0f;
#pragma unroll
        for (int before = 0; before < t; before++) rest -= shared.products[0][t][before] * solved[before];
        solved[t] = shared.beta[t] * rest;
        store(SOLVE, t, solved[t]);
    }
}

struct ChunkShared {
    SplitTile<KEY_DIM> q, k;
    SplitTile<BLOCK_COLUMNS> v;
    ChunkTerms terms;
};

// Columns of a head's state are independent. A warp takes 16 of them through a sequence, and holds
// them transposed in its registers: every result here is [column][key dim] or [column][token].
KERNEL(delta_rule, DeltaArgs, 128) {
    constexpr int THREADS = BLOCK_COLUMNS / 16 * WARP;
    const u32 first_chunk = a.first_chunks[blockIdx.x];
    const DeltaChunk chunk = a.chunks[first_chunk];
    const int lane = threadIdx.x % WARP, head = blockIdx.y, key_head = head / (int)(a.heads / a.key_heads);
    const int key_dim = (int)a.key_dim, value_dim = (int)a.value_dim, tokens = chunk.tokens;
    const int block_column = blockIdx.z * BLOCK_COLUMNS, warp_column = threadIdx.x / WARP * 16;
    // Where value `i` of a run of result tiles lies.
    auto column_of = [&](int i) { return block_column + warp_column + lane / 4 + i / 2 % 2 * 8; };
    auto place_of = [&](int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; };

    auto shared_for = [&](int start) -> ChunkShared& { return ((ChunkShared*)shared_memory())[start / CHUNK % 2]; };
    auto fetch = [&](int start) {
        ChunkShared& to = shared_for(start);
        stage_chunk<THREADS>(to.q, a, chunk, start, key_head * key_dim, key_dim);
        stage_chunk<THREADS>(to.k, a, chunk, start, (a.key_heads + key_head) * key_dim, key_dim);
        stage_chunk<THREADS>(to.v, a, chunk, start, 2 * a.key_heads * key_dim + head * value_dim + block_column, value_dim - block_column);
        const ChunkTerms* const terms = a.terms + (first_chunk + start / CHUNK) * a.heads + head;
        for (u32 at = 16 * threadIdx.x; at < sizeof(ChunkTerms); at += 16 * THREADS) copy_async((char*)&to.terms + at, (const char*)terms + at, true);
    };
    fetch(0);

    float* const stored = state_of(a, chunk) + head * key_dim * value_dim;
    auto is_stored = [&](int i) { return place_of(i) < key_dim && column_of(i) < value_dim; };
    float state[KEY_DIM / 8][4];
#pragma unroll
    for (int i = 0; i < KEY_DIM / 2; i++) state[i / 4][i % 4] = is_stored(i) ? stored[place_of(i) * value_dim + column_of(i)] : 0.0f;

    for (int start = 0; start < tokens; start += CHUNK) {
        wait_for_copies();
        __syncthreads();
        if (start + CHUNK < tokens) fetch(start + CHUNK);
        const ChunkShared& shared = shared_for(start);
        const ChunkTerms& terms = shared.terms;

        float errors[2][4] = {}, changes[2][4] = {}, outputs[2][4] = {};
#pragma unroll
        for (int dim = 0; dim < KEY_DIM; dim += 16) {
            const Split left = split(state + dim / 8);
            multiply_split(errors, left, load_split<ACROSS_FIRST>(shared.k, dim));
            multiply_split(outputs, left, load_split<ACROSS_FIRST>(shared.q, dim));
        }
        const Split values = load_split<ACROSS_FIRST, true>(shared.v, warp_column);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float value = to_float((bf16)(values.high[i / 2] >> i % 2 * 16)) + to_float((bf16)(values.low[i / 2] >> i % 2 * 16));
            errors[i / 4][i % 4] = value - errors[i / 4][i % 4] * terms.recall[place_of(i)];
            outputs[i / 4][i % 4] *= terms.read[place_of(i)];
        }
        multiply_split(changes, split(errors), load_split<ACROSS_FIRST>(terms.matrices, SOLVE));
        multiply_split(outputs, split(changes), load_split<ACROSS_FIRST>(terms.matrices, MIX));
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (start + place_of(i) < tokens && column_of(i) < value_dim)
                row_of(a.out, chunk.first_row + start + place_of(i))[head * value_dim + column_of(i)] = to_bf16(outputs[i / 4][i % 4]);
            changes[i / 4][i % 4] *= terms.write[place_of(i)];
        }

        const Split written = split(changes);
        const float decay = terms.decay[0];
#pragma unroll
        for (int i = 0; i < KEY_DIM / 2; i++) state[i / 4][i % 4] *= decay;
#pragma unroll
        for (int dim = 0; dim < KEY_DIM; dim += 16) multiply_split(state + dim / 8, written, load_split<DOWN_FIRST, true>(shared.k, dim));
    }
#pragma unroll
    for (int i = 0; i < KEY_DIM / 2; i++)
        if (is_stored(i)) stored[place_of(i) * value_dim + column_of(i)] = state[i / 4][i % 4];
}
