// Everything that only a GPU can do. The tests replace this one file with an emulation, and run
// the others unchanged on the CPU. No toolkit header is included, so NVRTC needs none at run time.

#define DEVICE static __device__ __forceinline__
#define KERNEL(name, Args, threads) \
    typedef Args name##_args;       \
    extern "C" __global__ void __launch_bounds__(threads, 1) name(const Args a)
// NVRTC has no `offsetof` without a header, and this is its front end's own way to write one.
#define OFFSET_OF(Type, field) __INTADDR__(&((Type*)0)->field)

DEVICE char* shared_memory() {
    extern __shared__ __align__(16) char bytes[];
    return bytes;
}

DEVICE float exchange(float value, int lane_mask) { return __shfl_xor_sync(0xffffffffu, value, lane_mask); }

DEVICE float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

// Two bf16 values, rounded to nearest even, with `low` in the low half.
DEVICE unsigned pack(float low, float high) {
    unsigned both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}

// `threadIdx.x`, read anew. What follows from it then holds no register through the loop around it.
DEVICE unsigned fresh_thread_index() {
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

// `pointer + count * bytes`, in one instruction that the compiler cannot spread over its uses.
DEVICE const void* advance(const void* pointer, unsigned count, unsigned bytes) {
    asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(count), "r"(bytes));
    return pointer;
}

DEVICE unsigned shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

// Starts copying 16 aligned bytes to shared memory, or zeros, without reading, if not `present`.
DEVICE void copy_async(void* to, const void* from, bool present) {
    asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, absent; }"
                 ::"r"(shared_address(to)), "l"(from), "r"((unsigned)present) : "memory");
}

// Waits for this thread's own copies.
DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8x8 matrices; lanes 8i to 8i+7 give the rows of matrix i.
DEVICE void load_matrices(unsigned (&m)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(shared_address(row)) : "memory");
}

DEVICE void load_matrices_transposed(unsigned (&m)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(shared_address(row)) : "memory");
}

// c[16x8] += a[16x16] b[16x8] on the tensor cores.
DEVICE void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
