// Types, loads and reductions that the kernels share.
//
// A kernel takes one struct whose fields are all eight bytes wide. src/gpu/kernel.rs declares its
// twin, and the two are compared at compile time. An absent tensor is a null pointer.

typedef unsigned short bf16;
typedef unsigned char u8;
typedef unsigned u32;
typedef long long i64;

template <typename A, typename B>
constexpr bool is_same = false;
template <typename A>
constexpr bool is_same<A, A> = true;

constexpr int WARP = 32;
constexpr float LOG2_E = 1.44269504088896341f;
#define MINUS_INFINITY __uint_as_float(0xff800000u)

// A matrix whose rows are contiguous but may lie apart.
struct Rows {
    bf16* data;
    i64 stride;
};

struct alignas(16) Bf16x8 {
    u32 words[4];
};

DEVICE bf16* row_of(const Rows& matrix, i64 row) { return matrix.data + row * matrix.stride; }
DEVICE bool is_aligned(const void* pointer) { return (i64)pointer % 16 == 0; }
DEVICE float to_float(bf16 value) { return __uint_as_float((u32)value << 16); }
DEVICE bf16 to_bf16(float value) { return (bf16)pack(value, 0.0f); }
DEVICE int min_int(int a, int b) { return a < b ? a : b; }
DEVICE i64 thread_in_grid() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Eight values in one access where that is possible. Those past `left` are zeros.
DEVICE void load8(float (&values)[8], const bf16* from, i64 left) {
    if (left >= 8 && is_aligned(from)) {
        const Bf16x8 bits = *(const Bf16x8*)from;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            values[2 * i] = __uint_as_float(bits.words[i] << 16);
            values[2 * i + 1] = __uint_as_float(bits.words[i] & 0xffff0000u);
        }
    } else {
#pragma unroll
        for (int i = 0; i < 8; i++) values[i] = i < left ? to_float(from[i]) : 0.0f;
    }
}

DEVICE void store8(bf16* to, const float (&values)[8], i64 left) {
    if (left >= 8 && is_aligned(to)) {
        Bf16x8 bits;
#pragma unroll
        for (int i = 0; i < 4; i++) bits.words[i] = pack(values[2 * i], values[2 * i + 1]);
        *(Bf16x8*)to = bits;
    } else {
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (i < left) to[i] = to_bf16(values[i]);
    }
}

DEVICE void add8(float (&values)[8], const bf16* from, i64 left) {
    float more[8];
    load8(more, from, left);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] += more[i];
}

// Over groups of LANES neighbouring lanes; each lane gets the result.
template <bool MAX, int LANES = WARP>
DEVICE float reduce_lanes(float value) {
#pragma unroll
    for (int mask = LANES / 2; mask > 0; mask /= 2) {
        const float other = exchange(value, mask);
        value = MAX ? fmaxf(value, other) : value + other;
    }
    return value;
}

// Over the block, through the first WARP floats of shared memory; each thread gets the result.
template <bool MAX>
DEVICE float reduce_block(float value) {
    float* by_warp = (float*)shared_memory();
    const int lane = threadIdx.x % WARP;
    value = reduce_lanes<MAX>(value);
    if (lane == 0) by_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = lane < (int)blockDim.x / WARP ? by_warp[lane] : (MAX ? MINUS_INFINITY : 0.0f);
    __syncthreads();
    return reduce_lanes<MAX>(value);
}

DEVICE float block_sum(float value) { return reduce_block<false>(value); }
DEVICE float block_max(float value) { return reduce_block<true>(value); }
