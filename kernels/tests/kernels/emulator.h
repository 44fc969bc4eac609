// Stands in for cuda/device.cuh, so that the other sources run on the CPU.
//
// Each CUDA thread is a fiber, and blocks run one after another. The schedule is hostile on
// purpose: a warp runs alone until the next barrier, in an order that flips from block to block;
// an asynchronous copy lands only when it is waited for; and shared memory starts as NaNs. So a
// missing barrier, wait or initialisation gives wrong numbers. Fragment layouts follow the PTX
// ISA's sections on mma.m16n8k16 and ldmatrix.

#undef _FORTIFY_SOURCE  // It forbids jumping between stacks.
#include <math.h>
#include <setjmp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <memory>
#include <mutex>
#include <vector>

#define DEVICE static inline
#define OFFSET_OF offsetof
#define KERNEL(name, Args, max_threads)                                                                             \
    typedef Args name##_args;                                                                                       \
    static void name##_thread(const Args a);                                                                        \
    extern "C" void name(const void* arguments, const unsigned* grid, unsigned threads, unsigned shared) {          \
        emulator::require(threads <= max_threads && threads % 32 == 0, "wrong number of threads");                  \
        emulator::launch([](const void* a) { name##_thread(*(const Args*)a); }, arguments, grid, threads, shared);  \
    }                                                                                                               \
    static void name##_thread(const Args a)

struct Index {
    unsigned x, y, z;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

static void require(bool holds, const char* fault) {
    if (holds) return;
    fprintf(stderr, "emulated kernel: %s (block %u, thread %u)\n", fault, blockIdx.x, threadIdx.x);
    abort();
}

struct Copy {
    void* to;
    char bytes[16];
};

enum class State { Ready, AtWarpBarrier, AtBlockBarrier, Done };

struct Fiber {
    jmp_buf place;
    State state;
    std::vector<Copy> copies;
    // What it offers its warp. Two alternate, so that one barrier a collective is enough.
    unsigned offers[2][6];
    unsigned turn;
    char stack[64 << 10];
};

constexpr unsigned MAX_SHARED = 99 << 10, GUARD = 4 << 10;
alignas(16) static char shared[MAX_SHARED + GUARD];
static unsigned shared_bytes;
static std::vector<std::unique_ptr<Fiber>> fibers;
static jmp_buf scheduler;
static void (*body)(const void*);
static const void* body_arguments;

static void pause(State state) {
    Fiber& fiber = *fibers[threadIdx.x];
    fiber.state = state;
    if (!_setjmp(fiber.place)) _longjmp(scheduler, 1);
}

static void fiber_main() {
    for (;;) {
        pause(State::Done);
        body(body_arguments);
    }
}

__attribute__((noinline)) static void add_fiber() {
    static ucontext_t context;
    threadIdx.x = fibers.size();
    fibers.emplace_back(new Fiber);
    getcontext(&context);
    context.uc_stack.ss_sp = fibers.back()->stack;
    context.uc_stack.ss_size = sizeof(Fiber::stack);
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread]->place, 1);
}

// Runs a warp until all its lanes are done or at a block barrier, and says whether any is at one.
static bool run_warp(unsigned first) {
    for (;;) {
        unsigned exchanging = 0, waiting = 0;
        for (unsigned thread = first; thread < first + 32; thread++) {
            if (fibers[thread]->state != State::Done) resume(thread);
            exchanging += fibers[thread]->state == State::AtWarpBarrier;
            waiting += fibers[thread]->state == State::AtBlockBarrier;
        }
        require(exchanging % 32 == 0 && waiting % 32 == 0, "only part of a warp reached a collective");
        if (!exchanging) return waiting;
    }
}

static void run_block(bool backwards) {
    memset(shared, 0xff, shared_bytes + GUARD);
    for (unsigned thread = 0; thread < blockDim.x; thread++) {
        fibers[thread]->state = State::Ready;
        fibers[thread]->turn = 0;
        fibers[thread]->copies.clear();
    }
    for (unsigned waiting = 1, warps = blockDim.x / 32; waiting;) {
        waiting = 0;
        for (unsigned warp = 0; warp < warps; warp++) waiting += run_warp(32 * (backwards ? warps - 1 - warp : warp));
        require(waiting % warps == 0, "only part of a block reached a barrier");
    }
    for (unsigned at = 0; at < GUARD; at++) require(shared[shared_bytes + at] == (char)0xff, "wrote past its shared memory");
}

static void launch(void (*kernel)(const void*), const void* arguments, const unsigned* grid, unsigned threads, unsigned bytes) {
    static std::mutex one_at_a_time;
    const std::lock_guard<std::mutex> lock(one_at_a_time);
    require(bytes <= MAX_SHARED, "too much shared memory");
    require(grid[0] && grid[1] && grid[2] && grid[1] <= 65535 && grid[2] <= 65535, "a grid that CUDA refuses");
    while (fibers.size() < threads) add_fiber();
    body = kernel, body_arguments = arguments, shared_bytes = bytes;
    blockDim = {threads, 1, 1}, gridDim = {grid[0], grid[1], grid[2]};
    for (unsigned z = 0; z < grid[2]; z++)
        for (unsigned y = 0; y < grid[1]; y++)
            for (unsigned x = 0; x < grid[0]; x++) {
                blockIdx = {x, y, z};
                run_block((x + y + z) % 2);
            }
}

// Gives the warp `words`, and returns a function from a lane to the words that it gave.
static auto offer(const void* words, size_t bytes) {
    Fiber& fiber = *fibers[threadIdx.x];
    const unsigned turn = fiber.turn ^= 1, first = threadIdx.x / 32 * 32;
    memcpy(fiber.offers[turn], words, bytes);
    pause(State::AtWarpBarrier);
    return [=](unsigned lane) { return (const unsigned*)fibers[first + lane]->offers[turn]; };
}

static void require_shared(const void* pointer) {
    require((size_t)pointer % 16 == 0 && pointer >= shared && (const char*)pointer + 16 <= shared + shared_bytes, "a misplaced shared address");
}

// Gives the warp a row of a matrix. Rows that share a bank would be read one after another.
static auto offer_row(const void* row) {
    require_shared(row);
    unsigned words[5];
    memcpy(words, row, 16);
    words[4] = (size_t)row / 16 % 8;
    const auto rows = offer(words, sizeof words);
    const unsigned lane = threadIdx.x % 32;
    for (unsigned other = lane / 8 * 8; other < lane; other++) require(rows(other)[4] != words[4], "a bank conflict in a matrix");
    return rows;
}

}  // namespace emulator

DEVICE float __uint_as_float(unsigned bits) {
    float value;
    memcpy(&value, &bits, 4);
    return value;
}
DEVICE float __fdividef(float a, float b) { return a / b; }
DEVICE float rsqrtf(float x) { return 1.0f / sqrtf(x); }
DEVICE float fast_exp2(float x) { return exp2f(x); }
DEVICE void __syncthreads() { emulator::pause(emulator::State::AtBlockBarrier); }
DEVICE char* shared_memory() { return emulator::shared; }

DEVICE unsigned fresh_thread_index() { return threadIdx.x; }
DEVICE const void* advance(const void* pointer, unsigned count, unsigned bytes) { return (const char*)pointer + (size_t)count * bytes; }

DEVICE float exchange(float value, int lane_mask) {
    const auto offers = emulator::offer(&value, 4);
    return __uint_as_float(*offers(threadIdx.x % 32 ^ lane_mask));
}

DEVICE unsigned pack(float low, float high) {
    auto round = [](float value) {
        unsigned bits;
        memcpy(&bits, &value, 4);
        return isnan(value) ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(low) | round(high) << 16;
}

DEVICE void copy_async(void* to, const void* from, bool present) {
    emulator::require_shared(to);
    emulator::require((size_t)from % 16 == 0, "a misaligned copy");
    emulator::Copy copy = {to, {}};
    if (present) memcpy(copy.bytes, from, 16);
    // It could land at any moment, so what was there is lost from now on.
    memset(to, 0xff, 16);
    emulator::fibers[threadIdx.x]->copies.push_back(copy);
}

DEVICE void wait_for_copies() {
    auto& copies = emulator::fibers[threadIdx.x]->copies;
    for (const auto& copy : copies) memcpy(copy.to, copy.bytes, 16);
    copies.clear();
}

DEVICE void load_matrices(unsigned (&m)[4], const void* row) {
    const auto rows = emulator::offer_row(row);
    const unsigned lane = threadIdx.x % 32;
    for (int i = 0; i < 4; i++) m[i] = rows(8 * i + lane / 4)[lane % 4];
}

DEVICE void load_matrices_transposed(unsigned (&m)[4], const void* row) {
    const auto rows = emulator::offer_row(row);
    const unsigned lane = threadIdx.x % 32, column = lane / 4;
    auto element = [&](int row) { return rows(row)[column / 2] >> column % 2 * 16 & 0xffff; };
    for (int i = 0; i < 4; i++) m[i] = element(8 * i + lane % 4 * 2) | element(8 * i + lane % 4 * 2 + 1) << 16;
}

DEVICE void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned mine[6] = {a[0], a[1], a[2], a[3], b0, b1}, lane = threadIdx.x % 32;
    const auto fragments = emulator::offer(mine, sizeof mine);
    for (int i = 0; i < 4; i++) {
        const unsigned row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
        for (int k = 0; k < 16; k += 2) {
            const unsigned left = fragments(row % 8 * 4 + k % 8 / 2)[row / 8 + k / 8 * 2];
            const unsigned right = fragments(column * 4 + k % 8 / 2)[4 + k / 8];
            c[i] += __uint_as_float(left << 16) * __uint_as_float(right << 16);
            c[i] += __uint_as_float(left & 0xffff0000u) * __uint_as_float(right & 0xffff0000u);
        }
    }
}
