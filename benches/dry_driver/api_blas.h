// cuBLAS's products, and the generator that candle creates with each device.
#pragma once

#include <cublas_v2.h>
#include <curand.h>

#include "elements.h"
#include "work.h"

namespace dry {

struct Blas {
    CUstream stream = nullptr;
    std::shared_ptr<Block> workspace;
};

inline auto& blas_handles = *new Handles<cublasHandle_t, Blas>("cuBLAS handle");

template <typename Body>
cublasStatus_t blas_call(const char* function, Needs needs, Body body) {
    switch (call(function, needs, body)) {
        case CUDA_SUCCESS: return CUBLAS_STATUS_SUCCESS;
        case CUDA_ERROR_INVALID_VALUE: return CUBLAS_STATUS_INVALID_VALUE;
        case CUDA_ERROR_NOT_SUPPORTED: return CUBLAS_STATUS_NOT_SUPPORTED;
        case CUDA_ERROR_NOT_INITIALIZED:
        case CUDA_ERROR_INVALID_HANDLE: return CUBLAS_STATUS_NOT_INITIALIZED;
        default: return CUBLAS_STATUS_EXECUTION_FAILED;
    }
}

// A batch of column-major matrices, with the shape that they have after any transposition.
struct Matrices {
    const void* address;
    cudaDataType cuda_type;
    long rows, columns, leading, batch_stride;
    bool transposed;
    Type type;
    Pointer data;

    size_t offset(long batch, long row, long column) const {
        return batch * batch_stride + (transposed ? row * leading + column : column * leading + row);
    }
    double at(long batch, long row, long column) const { return load(type, data.host(), offset(batch, row, column)); }
    double bytes(long batches) const { return double(rows) * columns * size_of(type) * (batch_stride ? batches : 1); }

    void locate_for(Work& work, long batches, const char* name) {
        if (cuda_type != CUDA_R_16BF && cuda_type != CUDA_R_16F && cuda_type != CUDA_R_32F)
            throw Refusal{std::string(name) + " has a type that is not simulated", CUDA_ERROR_NOT_SUPPORTED};
        type = cuda_type == CUDA_R_16BF ? Type::BF16 : cuda_type == CUDA_R_16F ? Type::F16 : Type::F32;
        if (rows < 0 || columns < 0 || batches < 0) throw Refusal{std::string(name) + " has a negative size"};
        if (leading < std::max(1L, transposed ? columns : rows)) throw Refusal{std::string(name) + " has too small a leading dimension"};
        const size_t elements = rows && columns && batches ? offset(batches - 1, rows - 1, columns - 1) + 1 : 0;
        data = work.use(CUdeviceptr(address), elements * size_of(type), name);
    }
};

// Gives the value to store at a row and column, from the product's.
using Epilogue = std::function<double(double, long, long)>;

inline void multiply(const Matrices& a, const Matrices& b, const Matrices& c, long batches, double alpha, double beta, const Epilogue& epilogue) {
    const long inner = a.columns;
    std::vector<float> left(a.rows * inner), right(inner);
    for (long batch = 0; batch < batches; batch++) {
        for (long index = 0; index < a.rows * inner; index++) left[index] = a.at(batch, index / inner, index % inner);
        for (long column = 0; column < c.columns; column++) {
            for (long index = 0; index < inner; index++) right[index] = b.at(batch, index, column);
            for (long row = 0; row < c.rows; row++) {
                float sum = 0;
                for (long index = 0; index < inner; index++) sum += left[row * inner + index] * right[index];
                const double value = alpha * sum + (beta ? beta * c.at(batch, row, column) : 0);
                store(c.type, c.data.host(), c.offset(batch, row, column), epilogue ? epilogue(value, row, column) : value);
            }
        }
    }
}

inline void product(const Blas& blas, Matrices a, Matrices b, Matrices c, long batches, const void* alpha, const void* beta, cublasComputeType_t compute,
                    Work work = {}, Epilogue epilogue = {}) {
    Stream& stream = stream_of(blas.stream);
    // Without one, cuBLAS puts allocations in the graph.
    if (stream.capture && !blas.workspace && !settings.allows_no_workspace) throw Refusal{"the handle has no workspace in a capture"};
    if (blas.workspace) work.use(blas.workspace->address, 0, "the workspace");
    a.locate_for(work, batches, "matrix A");
    b.locate_for(work, batches, "matrix B");
    c.locate_for(work, batches, "matrix C");
    if (a.type == Type::BF16 && settings.capability < 80) throw Failure{CUDA_ERROR_NOT_SUPPORTED};
    work.seconds = roofline_seconds(a.bytes(batches) + b.bytes(batches) + c.bytes(batches), 2.0 * batches * c.rows * c.columns * a.columns,
                                    a.type == Type::F32 ? settings.card.float_flops : settings.card.half_flops);
    const bool checking = in_check();
    const auto scalar = [&](const void* value) { return load(compute == CUBLAS_COMPUTE_16F ? Type::F16 : Type::F32, const_cast<void*>(value), 0); };
    if (checking) work.compute = std::bind(multiply, a, b, c, batches, scalar(alpha), scalar(beta), epilogue);
    counts.products += stream.submit(std::move(work), checking);
}

extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
    return blas_call(__func__, Needs::Context, [&] {
        // The toolkit's libraries run on any driver of their own major version, and on none before it.
        if (settings.driver / 1000 < CUDA_VERSION / 1000) throw Failure{CUDA_ERROR_NOT_INITIALIZED};
        *handle = blas_handles.add({});
    });
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    return blas_call(__func__, Needs::Driver, [&] { blas_handles.remove(handle); });
}

// As documented, this also forgets the workspace.
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    return blas_call(__func__, Needs::Driver, [&] { blas_handles[handle] = {stream}; });
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
    return blas_call(__func__, Needs::Driver, [&] {
        if (uintptr_t(workspace) % 256) throw Refusal{"the workspace is not aligned to 256 bytes"};
        blas_handles[handle].workspace = locate(CUdeviceptr(workspace), bytes, "the workspace").block;
    });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b, cudaDataType b_type, int ldb,
                            const void* beta, void* c, cudaDataType c_type, int ldc, cublasComputeType_t compute, cublasGemmAlgo_t) {
    return blas_call(__func__, Needs::Context, [&] {
        product(blas_handles[handle], {a, a_type, m, k, lda, 0, a_operation != CUBLAS_OP_N}, {b, b_type, k, n, ldb, 0, b_operation != CUBLAS_OP_N},
                {c, c_type, m, n, ldc, 0, false}, 1, alpha, beta, compute);
    });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_stride, const void* b,
                                          cudaDataType b_type, int ldb, long long b_stride, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches, cublasComputeType_t compute, cublasGemmAlgo_t) {
    return blas_call(__func__, Needs::Context, [&] {
        product(blas_handles[handle], {a, a_type, m, k, lda, a_stride, a_operation != CUBLAS_OP_N},
                {b, b_type, k, n, ldb, b_stride, b_operation != CUBLAS_OP_N}, {c, c_type, m, n, ldc, c_stride, false}, batches, alpha, beta, compute);
    });
}

// vlrig draws nothing from it, and an attempt is refused as not simulated.
curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
    *generator = curandGenerator_t(0xe0);
    return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandDestroyGenerator(curandGenerator_t) { return CURAND_STATUS_SUCCESS; }
curandStatus_t curandSetStream(curandGenerator_t, cudaStream_t) { return CURAND_STATUS_SUCCESS; }
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t, unsigned long long) { return CURAND_STATUS_SUCCESS; }

}  // extern "C"
}  // namespace dry
