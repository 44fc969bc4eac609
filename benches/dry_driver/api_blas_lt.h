// cuBLASLt's product, with a bias and an activation as its epilogue.
#pragma once

#include <cublasLt.h>

#include "api_blas.h"

namespace dry {

struct LtProduct {
    uint32_t transposes_a = CUBLAS_OP_N, epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    CUdeviceptr bias = 0;
};

inline auto& lt_handles = *new Handles<cublasLtHandle_t, int>("cuBLASLt handle");
inline auto& lt_layouts = *new Handles<cublasLtMatrixLayout_t, Matrices>("matrix layout");
inline auto& lt_products = *new Handles<cublasLtMatmulDesc_t, LtProduct>("product's description");
inline auto& lt_preferences = *new Handles<cublasLtMatmulPreference_t, int>("preference");

template <typename T>
void read_attribute(T& to, const void* value, size_t bytes) {
    if (bytes != sizeof to) throw Refusal{"the attribute has " + std::to_string(sizeof to) + " bytes, not " + std::to_string(bytes)};
    memcpy(&to, value, bytes);
}

// vlrig tells the heuristic that its operands lie on 16 bytes.
inline Matrices lt_operand(cublasLtMatrixLayout_t layout, const void* address, bool transposed = false) {
    Matrices matrix = lt_layouts[layout];
    if ((uintptr_t(address) | 2 * matrix.leading) % 16) throw Refusal{"an operand is not aligned to 16 bytes"};
    if (transposed) std::swap(matrix.rows, matrix.columns);
    matrix.address = address, matrix.transposed = transposed;
    return matrix;
}

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
    return blas_call(__func__, Needs::Context, [&] { *handle = lt_handles.add(0); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    return blas_call(__func__, Needs::Driver, [&] { lt_handles.remove(handle); });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows, uint64_t columns, int64_t leading) {
    return blas_call(__func__, Needs::Nothing, [&] { *layout = lt_layouts.add({nullptr, type, long(rows), long(columns), leading}); });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    return blas_call(__func__, Needs::Nothing, [&] { lt_layouts.remove(layout); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t, cudaDataType_t) {
    return blas_call(__func__, Needs::Nothing, [&] { *product = lt_products.add({}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
    return blas_call(__func__, Needs::Nothing, [&] { lt_products.remove(product); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t which, const void* value, size_t bytes) {
    return blas_call(__func__, Needs::Nothing, [&] {
        switch (which) {
            case CUBLASLT_MATMUL_DESC_TRANSA: return read_attribute(lt_products[product].transposes_a, value, bytes);
            case CUBLASLT_MATMUL_DESC_EPILOGUE: return read_attribute(lt_products[product].epilogue, value, bytes);
            case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return read_attribute(lt_products[product].bias, value, bytes);
            default: throw Refusal{"the attribute is not simulated", CUDA_ERROR_NOT_SUPPORTED};
        }
    });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
    return blas_call(__func__, Needs::Nothing, [&] { *preference = lt_preferences.add(0); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    return blas_call(__func__, Needs::Nothing, [&] { lt_preferences.remove(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t which, const void*,
                                                    size_t bytes) {
    return blas_call(__func__, Needs::Nothing, [&] {
        lt_preferences[preference];
        if (bytes != (which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4)) throw Refusal{"the attribute has another size"};
    });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
    return blas_call(__func__, Needs::Context, [&] {
        lt_handles[handle];
        results[0] = {}, *found = 1;
    });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void* alpha, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data, cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data, cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
    return blas_call(__func__, Needs::Context, [&] {
        lt_handles[handle];
        const LtProduct wanted = lt_products[description];
        Matrices a = lt_operand(a_layout, a_data, wanted.transposes_a != CUBLAS_OP_N), b = lt_operand(b_layout, b_data);
        Matrices c = lt_operand(c_layout, c_data), d = lt_operand(d_layout, d_data);
        if (a.columns != b.rows || a.rows != d.rows || b.columns != d.columns || c.rows != d.rows || c.columns != d.columns)
            throw Refusal{"the shapes do not fit"};
        Work work;
        c.locate_for(work, 1, "the added matrix");
        const Pointer bias = wanted.epilogue & CUBLASLT_EPILOGUE_BIAS ? work.use(wanted.bias, size_of(c.type) * d.rows, "the bias") : Pointer{};
        const float share = *static_cast<const float*>(beta), zero = 0;
        const auto epilogue = [=](double value, long row, long column) {
            value += (share ? share * c.at(0, row, column) : 0) + (bias ? load(c.type, bias.host(), row) : 0);
            if (wanted.epilogue & CUBLASLT_EPILOGUE_GELU) return value / 2 * (1 + tanh(sqrt(2 / M_PI) * (value + 0.044715 * pow(value, 3))));
            return wanted.epilogue & CUBLASLT_EPILOGUE_RELU ? std::max(value, 0.0) : value;
        };
        const Blas blas = {stream, locate(CUdeviceptr(workspace), workspace_bytes, "the workspace").block};
        product(blas, a, b, d, 1, alpha, &zero, CUBLAS_COMPUTE_32F, std::move(work), epilogue);
    });
}

}  // extern "C"
}  // namespace dry
