// Between the projection and attention: norms by head, rotary positions and the write to the pool.

struct HeadArgs {
    Rows q_out, q, k, v, keys, values;
    const u32* slots;
    const bf16 *q_weight, *k_weight;
    const float *cos, *sin;
    i64 tokens, q_heads, kv_heads, dim, pairs, value_norm;
    double eps;
};

// One warp for each head of each token: the queries, then the keys, then the values.
KERNEL(prepare_heads, HeadArgs, 128) {
    const int lane = threadIdx.x % WARP, dim = (int)a.dim;
    const u32 per_token = (u32)(a.q_heads + 2 * a.kv_heads), index = (u32)(thread_in_grid() / WARP);
    const i64 token = index / per_token;
    if (token >= a.tokens) return;

    int head = index % per_token;
    const bool is_query = head < a.q_heads, is_value = head >= a.q_heads + a.kv_heads;
    if (!is_query) head -= (int)(a.q_heads + (is_value ? a.kv_heads : 0));
    const bf16* from = (is_query ? row_of(a.q, token) : is_value ? row_of(a.v, token) : row_of(a.k, token)) + head * dim;
    bf16* to = (is_query ? row_of(a.q_out, token) : is_value ? row_of(a.values, a.slots[token]) : row_of(a.keys, a.slots[token])) + head * dim;
    const bf16* weight = is_query ? a.q_weight : is_value ? nullptr : a.k_weight;

    float scale = 1.0f;
    if (weight || (is_value && a.value_norm)) {
        float squares = 0.0f;
        for (int i = lane; i < dim; i += WARP) squares += to_float(from[i]) * to_float(from[i]);
        scale = rsqrtf(reduce_lanes<false>(squares) / dim + (float)a.eps);
    }
    const int pairs = is_value ? 0 : (int)a.pairs;
    for (int i = lane; i < pairs; i += WARP) {
        const float low = to_float(from[i]) * scale * (weight ? to_float(weight[i]) : 1.0f);
        const float high = to_float(from[i + pairs]) * scale * (weight ? to_float(weight[i + pairs]) : 1.0f);
        const float cos = a.cos[token * pairs + i], sin = a.sin[token * pairs + i];
        to[i] = to_bf16(low * cos - high * sin);
        to[i + pairs] = to_bf16(high * cos + low * sin);
    }
    for (int i = 2 * pairs + lane; i < dim; i += WARP) to[i] = to_bf16(to_float(from[i]) * scale * (weight ? to_float(weight[i]) : 1.0f));
}
