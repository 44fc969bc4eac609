// A mixture of experts, around `quantized_gemm`. The routes stay on the device, and no launch's size
// depends on them, so a step never waits for the host and can be a graph.

struct RouteArgs {
    u32* chosen;
    float* shares;
    Rows logits;
    const float* scales;
    i64 rows, experts, top_k;
};

// A warp a token, for at most 32 choices. Of equal logits the earlier expert's comes first.
KERNEL(route, RouteArgs, 128) {
    const i64 row = thread_in_grid() / WARP;
    const int lane = threadIdx.x % WARP;
    if (row >= a.rows) return;
    const bf16* logits = row_of(a.logits, row);
    float previous = -MINUS_INFINITY, largest = 0.0f, share = 0.0f;
    int previous_expert = -1, own = 0;
    for (int choice = 0; choice < a.top_k; choice++) {
        float best = MINUS_INFINITY;
        // Some expert is chosen even among NaNs, which then reach the output through its share.
        int expert = (int)a.experts - 1;
        for (int at = lane; at < a.experts; at += WARP) {
            const float logit = to_float(logits[at]);
            if ((logit < previous || (logit == previous && at > previous_expert)) && logit > best) best = logit, expert = at;
        }
        previous = reduce_lanes<true>(best);
        previous_expert = (int)-reduce_lanes<true>(best == previous ? (float)-expert : MINUS_INFINITY);
        if (choice == 0) largest = previous;
        if (choice == lane) own = previous_expert, share = fast_exp2(LOG2_E * (previous - largest));
    }
    share /= reduce_lanes<false>(share);
    if (lane >= a.top_k) return;
    a.chosen[row * a.top_k + lane] = own;
    a.shares[row * a.top_k + lane] = a.scales ? share * a.scales[own] : share;
}

struct SortArgs {
    u32* order;
    ExpertTile* expert_tiles;
    const u32* chosen;
    i64 choices, experts, tile_rows, tile_count;
};

// One block, with a thread for each expert. Tiles past the last that is needed are empty.
KERNEL(sort_by_expert, SortArgs, 1024) {
    u32* counts = (u32*)shared_memory();
    const u32 expert = threadIdx.x, choices = (u32)a.choices, tile_rows = (u32)a.tile_rows;
    u32 count = 0, first = 0, tile = 0, tiles = 0;
    for (u32 at = 0; at < choices; at++) count += a.chosen[at] == expert;
    counts[expert] = count;
    __syncthreads();
    for (u32 other = 0; other < a.experts; other++) {
        const u32 its_tiles = (counts[other] + tile_rows - 1) / tile_rows;
        if (other < expert) first += counts[other], tile += its_tiles;
        tiles += its_tiles;
    }
    for (u32 done = 0; done < count; done += tile_rows) a.expert_tiles[tile++] = {expert, first + done, (u32)min_int(tile_rows, count - done)};
    for (u32 at = tiles + expert; at < a.tile_count; at += blockDim.x) a.expert_tiles[at] = {0, 0, 0};
    for (u32 at = 0; at < choices; at++)
        if (a.chosen[at] == expert) a.order[first++] = at;
}

struct CombineArgs {
    Rows out, x, residual, shared, shared_gate;
    const float* shares;
    i64 rows, width, top_k;
};

// out = residual + sigmoid(shared_gate) * shared + each choice's row of x times its share.
KERNEL(combine_experts, CombineArgs, 256) {
    const u32 per_row = (u32)(a.width + 7) / 8, index = (u32)thread_in_grid();
    const i64 row = index / per_row, at = index % per_row * 8, left = a.width - at;
    if (row >= a.rows) return;
    float sums[8] = {}, values[8];
    for (int choice = 0; choice < a.top_k + (a.shared.data != nullptr); choice++) {
        const bool is_routed = choice < a.top_k;
        load8(values, (is_routed ? row_of(a.x, row * a.top_k + choice) : row_of(a.shared, row)) + at, left);
        const float share = is_routed ? a.shares[row * a.top_k + choice] : sigmoid(to_float(*row_of(a.shared_gate, row)));
#pragma unroll
        for (int i = 0; i < 8; i++) sums[i] += share * values[i];
    }
    if (a.residual.data) add8(sums, row_of(a.residual, row) + at, left);
    store8(row_of(a.out, row) + at, sums, left);
}
