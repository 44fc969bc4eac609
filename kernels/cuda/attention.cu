// Flash attention on the tensor cores, over paged keys and values.
//
// A row is one query head of one query. The heads that share a key head are neighbouring rows, so
// a block reads those keys once for all of them, and a decoding step fills a tile with its group.
// A tile with more than its share of the keys is split into parts, a block for each (split-K, as in
// flash-decoding), and `join_splits` adds them up.

constexpr int PAGE = 32;
// Finite, so that a row that has seen no key yet subtracts without a NaN.
constexpr float NO_SCORE = -1e30f;

struct Tile {
    u32 first_row, rows, first_page;
    // This block's keys, from a multiple of 64, and the keys that all the rows see.
    u32 start, end, all_start, all_end;
    // How many parts the tile has, or 0 in all but the first, and this one's first row of `parts`.
    u32 part_count, part_row;
};

struct AttentionArgs {
    Rows out, q, k, v;
    // [row][key head][dim + 2]: the unscaled sums, the top score and the total weight.
    float* parts;
    // For each query, where its keys start and end.
    const u32* visible;
    const Tile* tiles;
    // The pool's row for the first key of each page.
    const u32* pages;
    i64 group, dim;
    double scale;
    // The bias of the key at (row, column) of a grid is the sum of [query][head][row] of the first
    // and [query][head][column] of the second. Shared memory holds both, `term_stride` apart.
    Rows row_terms, column_terms;
    i64 grid_rows, grid_columns, term_stride;
};

// Heads that do not lie on 16 bytes, which no published model has, have slow kernels of their own.
// Those also add a bias if there is one.
enum Flavour { PLAIN, BIASED, UNALIGNED };

// A block has WARPS warps of BANDS bands of 16 rows, and takes KEYS keys at a time. Heads are
// padded to DIM. It computes OUT of their columns, because 512 would not fit in its registers.
template <int DIM, int OUT, int KEYS, int WARPS, int BANDS, Flavour FLAVOUR = PLAIN>
DEVICE void attend(const AttentionArgs& a) {
    constexpr int ROWS = WARPS * BANDS * 16, THREADS = WARPS * WARP;
    bf16* const q_shared = (bf16*)shared_memory();
    bf16* const k_shared = q_shared + ROWS * PITCH<DIM>;
    bf16* const v_shared = k_shared + KEYS * PITCH<DIM>;
    bf16* const terms_shared = v_shared + KEYS * PITCH<OUT>;

    const Tile* const tile = a.tiles + blockIdx.x;
    const int lane = threadIdx.x % WARP, warp_row = threadIdx.x % THREADS / WARP * BANDS * 16;
    const int dim = (int)a.dim, group = (int)a.group, rows = tile->rows, first_column = blockIdx.z * OUT;
    const int start = tile->start, end = tile->end;
    // Empty tiles pad the table of a graph.
    if (rows == 0) return;
    const bool vectors = FLAVOUR != UNALIGNED, biased = FLAVOUR == BIASED || (FLAVOUR == UNALIGNED && a.row_terms.data);
    const float to_exponent = (float)a.scale * LOG2_E;

    // The keys of one round lie in one or two pages, which are looked up a round ahead.
    struct Pages {
        u32 low, high;
    };
    auto pages_at = [&](u32 first) {
        auto pool_row = [&](u32 key) { return a.pages[tile->first_page + (u32)min_int(key, end - 1) / PAGE] + key % PAGE; };
        return Pages{pool_row(first), KEYS > PAGE ? pool_row(first + PAGE) : 0};
    };
    auto in_pages = [&](const Rows& pool, Pages pages, int first_column) {
        return [=](int band, int row, int column) {
            const u32 row_bytes = 2 * (u32)pool.stride, page = band < PAGE ? pages.low : pages.high;
            return (const bf16*)advance(advance(pool.data + (blockIdx.y * dim + first_column + column), page + row, row_bytes), band % PAGE, row_bytes);
        };
    };
    auto query_of = [&](int row) { return (tile->first_row + row) / group; };
    auto head_of = [&](int row) { return blockIdx.y * group + (tile->first_row + row) % group; };

    Pages pages = pages_at(start);
    stage<ROWS, DIM, THREADS>(q_shared, rows, dim, vectors, [&](int band, int row, int column) {
        return row_of(a.q, query_of(band + row)) + head_of(band + row) * dim + column;
    });
    stage<KEYS, DIM, THREADS>(k_shared, end - start, dim, vectors, in_pages(a.k, pages, 0));
    if (biased) {
        const int down = (int)a.grid_rows, across = (int)a.grid_columns;
        for (int row = warp_row; row < warp_row + BANDS * 16; row++) {
            const int source = min_int(row, rows - 1);
            const bf16* const by_row = row_of(a.row_terms, query_of(source)) + head_of(source) * down;
            const bf16* const by_column = row_of(a.column_terms, query_of(source)) + head_of(source) * across;
            for (int term = lane; term < down + across; term += WARP)
                terms_shared[row * (int)a.term_stride + term] = term < across ? by_column[term] : by_row[term - across];
        }
    }

    // A lane holds rows lane / 4 and lane / 4 + 8 of each band, in two columns of every eight.
    float sums[BANDS][OUT / 8][4] = {}, top[BANDS][2], total[BANDS][2] = {};
#pragma unroll
    for (int band = 0; band < BANDS; band++) top[band][0] = top[band][1] = NO_SCORE;

    for (int first = start; first < end; first += KEYS) {
        // Values arrive while the scores are computed, and the next keys while they are mixed.
        wait_for_copies();
        __syncthreads();
        stage<KEYS, OUT, THREADS>(v_shared, end - first, dim - first_column, vectors, in_pages(a.v, pages, first_column));
        pages = pages_at(first + KEYS);

        float scores[BANDS][KEYS / 8][4] = {};
        if (warp_row < rows) {
#pragma unroll
            for (int column = 0; column < DIM; column += 16) {
                unsigned q[BANDS][4], k[4];
#pragma unroll
                for (int band = 0; band < BANDS; band++) load_matrices(q[band], square<DIM, DOWN_FIRST>(q_shared, warp_row + band * 16, column));
#pragma unroll
                for (int key = 0; key < KEYS; key += 16) {
                    load_matrices(k, square<DIM, ACROSS_FIRST>(k_shared, key, column));
#pragma unroll
                    for (int band = 0; band < BANDS; band++) multiply_square(scores[band] + key / 8, q[band], k);
                }
            }
        }
        wait_for_copies();
        __syncthreads();
        if (first + KEYS < end) stage<KEYS, DIM, THREADS>(k_shared, end - first - KEYS, dim, vectors, in_pages(a.k, pages, 0));
        if (warp_row >= rows) continue;

        if (biased) {
            // Scores are scaled later, so the bias is unscaled to meet them.
            const float unscale = __fdividef(1.0f, (float)a.scale), per_column = __fdividef(1.0f, (float)a.grid_columns);
            const int across = (int)a.grid_columns, stride = (int)a.term_stride;
            const bf16* const terms = terms_shared + (warp_row + lane / 4) * stride;
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                // An integer division costs twenty instructions. This one is exact for any grid that fits.
                const int key = min_int(first + i / 2 * 8 + lane % 4 * 2 + i % 2, end - 1);
                const int row = (int)(((float)key + 0.5f) * per_column), column = key - row * across;
#pragma unroll
                for (int eight = 0; eight < 2 * BANDS; eight++) {
                    const bf16* const own = terms + eight * 8 * stride;
                    scores[eight / 2][i / 2][eight % 2 * 2 + i % 2] += (to_float(own[column]) + to_float(own[across + row])) * unscale;
                }
            }
        }

        const bool masked = first < (int)tile->all_start || first + KEYS > (int)tile->all_end;
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                if (masked) {
                    const u32* const seen = a.visible + 2 * query_of(min_int(warp_row + band * 16 + half * 8 + lane / 4, rows - 1));
                    const int from = (int)seen[0] - first - lane % 4 * 2, to = (int)seen[1] - first - lane % 4 * 2;
#pragma unroll
                    for (int i = 0; i < KEYS / 4; i++) {
                        const int key = i / 2 * 8 + i % 2;
                        if (key < from || key >= to) scores[band][i / 2][2 * half + i % 2] = MINUS_INFINITY;
                    }
                }
                float best = top[band][half];
#pragma unroll
                for (int i = 0; i < KEYS / 4; i++) best = fmaxf(best, scores[band][i / 2][2 * half + i % 2]);
                best = reduce_lanes<true, 4>(best);
                const float rescale = fast_exp2((top[band][half] - best) * to_exponent);
                top[band][half] = best;
                total[band][half] *= rescale;
#pragma unroll
                for (int i = 0; i < OUT / 4; i++) sums[band][i / 2][2 * half + i % 2] *= rescale;
#pragma unroll
                for (int i = 0; i < KEYS / 4; i++) {
                    float& score = scores[band][i / 2][2 * half + i % 2];
                    score = fast_exp2((score - best) * to_exponent);
                    total[band][half] += score;
                }
            }
        }

#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
            unsigned weights[BANDS][4], v[4];
#pragma unroll
            for (int band = 0; band < BANDS; band++) as_left_operand(weights[band], scores[band] + key / 8);
#pragma unroll
            for (int column = 0; column < OUT; column += 16) {
                load_matrices_transposed(v, square<OUT, DOWN_FIRST>(v_shared, key, column));
#pragma unroll
                for (int band = 0; band < BANDS; band++) multiply_square(sums[band] + column / 8, weights[band], v);
            }
        }
    }

    const bool is_part = tile->part_count != 1;
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float weight = reduce_lanes<false, 4>(total[band][half]), share_of = __fdividef(1.0f, weight);
            const int row = warp_row + band * 16 + half * 8 + lane / 4;
            if (row >= rows) continue;
            bf16* const out = row_of(a.out, query_of(row)) + head_of(row) * dim;
            float* const part = a.parts + ((tile->part_row + row) * gridDim.y + blockIdx.y) * (dim + 2);
#pragma unroll
            for (int i = 0; i < OUT / 8; i++) {
                const int column = first_column + i * 8 + lane % 4 * 2;
                const float left = sums[band][i][2 * half], right = sums[band][i][2 * half + 1];
                if (column >= dim) continue;
                if (is_part) {
                    part[column] = left;
                    if (column + 1 < dim) part[column + 1] = right;
                } else if (vectors) {
                    *(u32*)(out + column) = pack(left * share_of, right * share_of);
                } else {
                    out[column] = to_bf16(left * share_of);
                    if (column + 1 < dim) out[column + 1] = to_bf16(right * share_of);
                }
            }
            if (is_part && first_column == 0 && lane % 4 == 0) {
                part[dim] = top[band][half] * to_exponent;
                part[dim + 1] = weight;
            }
        }
    }
}

// src/gpu/attention.rs has the same table. Each fits in the 99 KB of shared memory that the
// smallest Ampere GPUs allow a block, and up to 128 columns two blocks fit in one multiprocessor.
KERNEL(attend_wide_64, AttentionArgs, 128) { attend<64, 64, 64, 4, 2>(a); }
KERNEL(attend_wide_80, AttentionArgs, 128) { attend<80, 80, 64, 4, 2>(a); }
KERNEL(attend_wide_128, AttentionArgs, 128) { attend<128, 128, 32, 4, 2>(a); }
KERNEL(attend_wide_256, AttentionArgs, 128) { attend<256, 256, 32, 4, 1>(a); }
KERNEL(attend_wide_512, AttentionArgs, 128) { attend<512, 256, 16, 4, 1>(a); }
KERNEL(attend_narrow_64, AttentionArgs, 32) { attend<64, 64, 64, 1, 1>(a); }
KERNEL(attend_narrow_80, AttentionArgs, 32) { attend<80, 80, 64, 1, 1>(a); }
KERNEL(attend_narrow_128, AttentionArgs, 32) { attend<128, 128, 64, 1, 1>(a); }
KERNEL(attend_narrow_256, AttentionArgs, 32) { attend<256, 256, 32, 1, 1>(a); }
KERNEL(attend_narrow_512, AttentionArgs, 32) { attend<512, 256, 16, 1, 1>(a); }
KERNEL(attend_biased_wide_64, AttentionArgs, 128) { attend<64, 64, 64, 4, 2, BIASED>(a); }
KERNEL(attend_biased_wide_80, AttentionArgs, 128) { attend<80, 80, 64, 4, 2, BIASED>(a); }
KERNEL(attend_biased_narrow_64, AttentionArgs, 32) { attend<64, 64, 64, 1, 1, BIASED>(a); }
KERNEL(attend_biased_narrow_80, AttentionArgs, 32) { attend<80, 80, 64, 1, 1, BIASED>(a); }
KERNEL(attend_unaligned_wide, AttentionArgs, 128) { attend<64, 64, 64, 4, 2, UNALIGNED>(a); }
KERNEL(attend_unaligned_narrow, AttentionArgs, 32) { attend<64, 64, 64, 1, 1, UNALIGNED>(a); }

struct RelativeArgs {
    Rows out, q, offsets;
    const u32* places;
    i64 queries, heads, dim, side;
};

// One thread for each term: a head of a query, times the offset from its place to one other.
KERNEL(relative_terms, RelativeArgs, 256) {
    const u32 side = (u32)a.side, per_query = (u32)a.heads * side, index = (u32)thread_in_grid();
    const u32 query = index / per_query, term = index % per_query;
    if (query >= a.queries) return;
    const bf16* const head = row_of(a.q, query) + term / side * a.dim;
    const bf16* const offset = row_of(a.offsets, a.places[query] + side - 1 - term % side);
    float sum = 0.0f, left[8], right[8];
    for (int at = 0; at < a.dim; at += 8) {
        load8(left, head + at, a.dim - at);
        load8(right, offset + at, a.dim - at);
#pragma unroll
        for (int i = 0; i < 8; i++) sum += left[i] * right[i];
    }
    row_of(a.out, query)[term] = to_bf16(sum);
}

struct JoinArgs {
    Rows out;
    const float* parts;
    const Tile* tiles;
    i64 group, dim;
};

// One warp for each row of each tile that is the first of several parts.
KERNEL(join_splits, JoinArgs, 128) {
    const Tile tile = a.tiles[blockIdx.x];
    const u32 lane = threadIdx.x % WARP, row = (blockIdx.z * blockDim.x + threadIdx.x) / WARP;
    if (tile.part_count < 2 || row >= tile.rows) return;
    const u32 dim = (u32)a.dim, group = (u32)a.group, step = tile.rows * gridDim.y * (dim + 2);
    const float* const first = a.parts + ((tile.part_row + row) * gridDim.y + blockIdx.y) * (dim + 2);
    float top = MINUS_INFINITY;
    for (u32 part = lane; part < tile.part_count; part += WARP) top = fmaxf(top, first[part * step + dim]);
    top = reduce_lanes<true>(top);
    bf16* const out = row_of(a.out, (tile.first_row + row) / group) + (blockIdx.y * group + (tile.first_row + row) % group) * dim;
    for (u32 column = lane; column < dim; column += 4 * WARP) {
        float sums[4] = {}, total = 0.0f;
#pragma unroll 8
        for (u32 index = 0; index < tile.part_count; index++) {
            const float* const part = first + index * step;
            const float rescale = fast_exp2(part[dim] - top);
            total += part[dim + 1] * rescale;
#pragma unroll
            for (int i = 0; i < 4; i++) sums[i] += part[min_int(column + i * WARP, dim)] * rescale;
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (column + i * WARP < dim) out[column + i * WARP] = to_bf16(__fdividef(sums[i], total));
    }
}
