// Picking a token from each row of logits. One block takes one row.
// Indices and counts pass through float reductions, which hold them exactly up to 2^24.

constexpr int SAMPLE_THREADS = 512;

// The largest value and its first index. The index is `count` if no value is a number.
DEVICE void argmax(const float* values, int count, float& value, int& index) {
    float best = MINUS_INFINITY;
    int at = count;
    for (int i = threadIdx.x; i < count; i += SAMPLE_THREADS) {
        const float candidate = values[i];
        if (candidate >= MINUS_INFINITY && (candidate > best || at == count)) {
            best = candidate;
            at = i;
        }
    }
    value = block_max(best);
    index = (int)-block_max(-(float)(best == value ? at : count));
}

struct SamplingParams {
    float temperature, top_k, top_p, uniform;
    u32 first_penalty, end_penalty;
};

// A row has at most one for each token.
struct Penalty {
    u32 token;
    float repetition, subtracted, original;
};

struct SampleArgs {
    // [row][2]: a token and its log-probability.
    float* out;
    // Penalties are applied in place, and taken back.
    float* logits;
    const SamplingParams* params;
    Penalty* penalties;
    i64 count;
};

// The highest cut such that the tokens weighing at least that much reach `goal` together, in
// number if COUNTING and else in weight. Positive floats order as their bits do.
template <bool COUNTING, typename Weight>
DEVICE float highest_cut(Weight weight, int count, float goal) {
    u32 bits = 0;
    for (u32 bit = 1u << 29; bit; bit >>= 1) {
        const float cut = __uint_as_float(bits | bit);
        float reached = 0.0f;
        for (int i = threadIdx.x; i < count; i += SAMPLE_THREADS) {
            const float w = weight(i);
            if (w >= cut) reached += COUNTING ? 1.0f : w;
        }
        if (block_sum(reached) >= goal) bits |= bit;
    }
    return __uint_as_float(bits);
}

KERNEL(sample, SampleArgs, SAMPLE_THREADS) {
    float* const logits = a.logits + blockIdx.x * a.count;
    const int count = (int)a.count;
    const SamplingParams params = a.params[blockIdx.x];
    float top, total = 0.0f;
    int token;
    argmax(logits, count, top, token);
    for (int i = threadIdx.x; i < count; i += SAMPLE_THREADS) total += fast_exp2((logits[i] - top) * LOG2_E);
    const float log_total = logf(block_sum(total)), plain_top = top;

    if (params.first_penalty < params.end_penalty) {
        for (u32 i = params.first_penalty + threadIdx.x; i < params.end_penalty; i += SAMPLE_THREADS) {
            Penalty& penalty = a.penalties[i];
            const float logit = penalty.original = logits[penalty.token];
            logits[penalty.token] = (logit < 0.0f ? logit * penalty.repetition : logit / penalty.repetition) - penalty.subtracted;
        }
        __syncthreads();
        argmax(logits, count, top, token);
    }

    if (params.temperature > 0.0f) {
        const float to_exponent = LOG2_E / fmaxf(params.temperature, 1e-20f);
        float cut = 0.0f;
        auto weight = [&](int i) {
            const float w = fast_exp2((logits[i] - top) * to_exponent);
            return w >= cut ? w : 0.0f;
        };
        if (params.top_k > 0.0f) cut = highest_cut<true>(weight, count, params.top_k);
        if (params.top_p < 1.0f) {
            float kept = 0.0f;
            for (int i = threadIdx.x; i < count; i += SAMPLE_THREADS) kept += weight(i);
            // The best token weighs 1, so it always stays.
            cut = fmaxf(cut, highest_cut<false>(weight, count, fmaxf(block_sum(kept) * params.top_p, 1.0f)));
        }

        // The draw lands in the order of the ids: first in one thread's run, then within it.
        float* const by_thread = (float*)shared_memory() + WARP;
        const int run = (count + SAMPLE_THREADS - 1) / SAMPLE_THREADS;
        float sum = 0.0f;
        for (int i = threadIdx.x * run; i < min_int(count, (threadIdx.x + 1) * run); i++) sum += weight(i);
        by_thread[threadIdx.x] = sum;
        float left = block_sum(sum) * params.uniform;
        if (threadIdx.x == 0) {
            int owner = 0;
            for (; owner < SAMPLE_THREADS - 1 && left >= by_thread[owner]; owner++) left -= by_thread[owner];
            for (int i = owner * run; i < min_int(count, (owner + 1) * run) && left >= 0.0f; i++) {
                const float w = weight(i);
                if (w > 0.0f) token = i;
                left -= w;
            }
        }
    }
    __syncthreads();
    for (u32 i = params.first_penalty + threadIdx.x; i < params.end_penalty; i += SAMPLE_THREADS) logits[a.penalties[i].token] = a.penalties[i].original;
    __syncthreads();
    if (threadIdx.x == 0) {
        a.out[2 * blockIdx.x] = (float)token;
        // A row of NaNs has no best token, and reports a NaN.
        a.out[2 * blockIdx.x + 1] = logits[token < count ? token : 0] - plain_top - log_total;
    }
}
