// The gated delta rule. Columns of a head's state are independent, so a warp takes one column
// through all the tokens, with its rows in the lanes' registers.

// Rows of the state in one lane, which limits keys to 256 dimensions.
constexpr int LANE_ROWS = 8;

struct DeltaArgs {
    Rows out, q, k, v;
    // [token][head], and [head][key dim][value dim].
    const float *decay, *beta, *state;
    float* new_state;
    i64 tokens, heads, group, key_dim, value_dim;
};

KERNEL(delta_rule, DeltaArgs, 256) {
    const int lane = threadIdx.x % WARP, key_dim = (int)a.key_dim;
    const u32 index = (u32)(thread_in_grid() / WARP), head = index / (u32)a.value_dim, column = index % (u32)a.value_dim;
    if (head >= a.heads) return;
    const int first_key = head / (u32)a.group * key_dim;
    auto cell = [&](int i) { return ((i64)head * key_dim + i * WARP + lane) * a.value_dim + column; };

    float state[LANE_ROWS];
#pragma unroll
    for (int i = 0; i < LANE_ROWS; i++) state[i] = i * WARP + lane < key_dim ? a.state[cell(i)] : 0.0f;
    for (i64 token = 0; token < a.tokens; token++) {
        const float decay = a.decay[token * a.heads + head], beta = a.beta[token * a.heads + head];
        const float value = to_float(row_of(a.v, token)[index]);
        float keys[LANE_ROWS], queries[LANE_ROWS], recalled = 0.0f, mixed = 0.0f;
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++) {
            const int row = i * WARP + lane;
            keys[i] = row < key_dim ? to_float(row_of(a.k, token)[first_key + row]) : 0.0f;
            queries[i] = row < key_dim ? to_float(row_of(a.q, token)[first_key + row]) : 0.0f;
            state[i] *= decay;
            recalled += state[i] * keys[i];
        }
        const float change = (value - reduce_lanes<false>(recalled)) * beta;
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++) {
            state[i] += keys[i] * change;
            mixed += state[i] * queries[i];
        }
        mixed = reduce_lanes<false>(mixed);
        if (lane == 0) row_of(a.out, token)[index] = to_bf16(mixed);
    }
#pragma unroll
    for (int i = 0; i < LANE_ROWS; i++)
        if (i * WARP + lane < key_dim) a.new_state[cell(i)] = state[i];
}
