//! Hands a [`Gemm`] to cuBLAS or, with an epilogue, to cuBLASLt.
//!
//! Both are column-major, so they see each matrix transposed, and compute outᵀ = weight xᵀ.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use candle_core::{Error, Result};
use cudarc::cublas::{self, CudaBlas};
use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasLtEpilogue_t as Kind, cublasLtMatmulDescAttributes_t as Attribute,
    cublasLtMatmulPreferenceAttributes_t as Preference,
};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};

use super::{Epilogue, Gemm};
use crate::types::Activation;

/// What cuBLAS's manual recommends for Hopper and newer, and more than it does for older GPUs.
const WORKSPACE_BYTES: usize = 32 << 20;

type Destroy<T> = unsafe fn(T) -> std::result::Result<(), CublasError>;

/// One of cuBLASLt's objects, and the function that destroys it.
struct Owned<T: Copy>(T, Destroy<T>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object came with this function, and is destroyed once.
        _ = unsafe { self.1(self.0) };
    }
}

pub struct Blas {
    handle: Owned<sys::cublasLtHandle_t>,
    /// Shared by all products, since they run one after another on one stream.
    workspace: CudaSlice<u8>,
}

// SAFETY: cuBLASLt's manual allows a handle to be used from any thread.
unsafe impl Send for Blas {}
// SAFETY: as above.
unsafe impl Sync for Blas {}

impl Blas {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        // SAFETY: only the libraries read this memory, after writing it.
        let workspace = unsafe { stream.alloc(WORKSPACE_BYTES) }.map_err(Error::wrap)?;
        let handle = Owned(
            lt::create_handle().map_err(Error::wrap)?,
            lt::destroy_handle,
        );
        Ok(Self { handle, workspace })
    }

    fn workspace(&self) -> *mut c_void {
        self.workspace.device_ptr(self.workspace.stream()).0 as _
    }

    /// A handle for capturing graphs. Without a workspace, cuBLAS would put allocations into each.
    pub fn capturing_handle(&self, stream: Arc<CudaStream>) -> Result<CudaBlas> {
        let blas = CudaBlas::new(stream).map_err(Error::wrap)?;
        // SAFETY: the driver keeps the workspace for as long as it does the handle.
        unsafe {
            cublas::sys::cublasSetWorkspace_v2(*blas.handle(), self.workspace(), WORKSPACE_BYTES)
        }
        .result()
        .map_err(Error::wrap)?;
        Ok(blas)
    }

    /// # Safety
    /// The addresses must be of live tensors of those shapes. `blas` must be bound to `stream`.
    pub unsafe fn enqueue(&self, blas: &CudaBlas, stream: &CudaStream, gemm: &Gemm) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match gemm.epilogue {
                Some(epilogue) => self.fused(stream, gemm, epilogue).map_err(Error::wrap),
                None => plain(blas, gemm).map_err(Error::wrap),
            }
        }
    }

    /// # Safety
    /// As for [`Self::enqueue`].
    unsafe fn fused(
        &self,
        stream: &CudaStream,
        gemm: &Gemm,
        epilogue: Epilogue,
    ) -> std::result::Result<(), CublasError> {
        let layout = |rows: usize, columns: usize, stride: usize| {
            let kind = sys::cudaDataType::CUDA_R_16BF;
            lt::create_matrix_layout(kind, rows as u64, columns as u64, stride as i64)
                .map(|it| Owned(it, lt::destroy_matrix_layout))
        };
        let weight = layout(gemm.inputs, gemm.outputs, gemm.inputs)?;
        let x = layout(gemm.inputs, gemm.rows, gemm.x_stride)?;
        let added = layout(gemm.outputs, gemm.rows, epilogue.residual_stride)?;
        let out = layout(gemm.outputs, gemm.rows, gemm.out_stride)?;
        let product = lt::create_matmul_desc(
            sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
            sys::cudaDataType::CUDA_R_32F,
        )?;
        let product = Owned(product, lt::destroy_matmul_desc);
        let preference = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        let kind = match (epilogue.activation, epilogue.bias != 0) {
            (None, false) => Kind::CUBLASLT_EPILOGUE_DEFAULT,
            (None, true) => Kind::CUBLASLT_EPILOGUE_BIAS,
            (Some(Activation::Relu), false) => Kind::CUBLASLT_EPILOGUE_RELU,
            (Some(Activation::Relu), true) => Kind::CUBLASLT_EPILOGUE_RELU_BIAS,
            (Some(_), false) => Kind::CUBLASLT_EPILOGUE_GELU,
            (Some(_), true) => Kind::CUBLASLT_EPILOGUE_GELU_BIAS,
        };
        let transposed = cublas::sys::cublasOperation_t::CUBLAS_OP_T as u32;
        let (one, beta, residual) = match epilogue.residual {
            0 => (1f32, 0f32, gemm.out),
            residual => (1.0, 1.0, residual),
        };
        // SAFETY: each attribute is given the type that `cublasLt.h` names, and the caller vouches
        // for the addresses.
        unsafe {
            let describe = |attribute, bytes: &[u8]| {
                lt::set_matmul_desc_attribute(
                    product.0,
                    attribute,
                    bytes.as_ptr().cast(),
                    bytes.len(),
                )
            };
            describe(
                Attribute::CUBLASLT_MATMUL_DESC_TRANSA,
                &transposed.to_ne_bytes(),
            )?;
            describe(
                Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE,
                &(kind as u32).to_ne_bytes(),
            )?;
            describe(
                Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                &epilogue.bias.to_ne_bytes(),
            )?;
            let prefer = |attribute, bytes: &[u8]| {
                lt::set_matmul_pref_attribute(
                    preference.0,
                    attribute,
                    bytes.as_ptr().cast(),
                    bytes.len(),
                )
            };
            let workspace_bytes = (WORKSPACE_BYTES as u64).to_ne_bytes();
            prefer(
                Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                &workspace_bytes,
            )?;
            // The heuristic would otherwise count on 256 bytes.
            for operand in [
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
            ] {
                prefer(operand, &16u32.to_ne_bytes())?;
            }
            let handle = self.handle.0;
            let best = lt::get_matmul_algo_heuristic(
                handle,
                product.0,
                weight.0,
                x.0,
                added.0,
                out.0,
                preference.0,
            )?;
            lt::matmul(
                handle,
                product.0,
                ptr::from_ref(&one).cast(),
                ptr::from_ref(&beta).cast(),
                gemm.weight as _,
                weight.0,
                gemm.x as _,
                x.0,
                residual as _,
                added.0,
                gemm.out as _,
                out.0,
                &best.algo,
                self.workspace(),
                WORKSPACE_BYTES,
                stream.cu_stream().cast(),
            )
        }
    }
}

/// # Safety
/// As for [`Blas::enqueue`].
unsafe fn plain(
    blas: &CudaBlas,
    gemm: &Gemm,
) -> std::result::Result<(), cublas::result::CublasError> {
    use cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
    const BF16: cudaDataType = cudaDataType::CUDA_R_16BF;
    let (one, zero) = (1f32, 0f32);
    // SAFETY: passed on from the caller.
    unsafe {
        cublas::result::gemm_ex(
            *blas.handle(),
            cublasOperation_t::CUBLAS_OP_T,
            cublasOperation_t::CUBLAS_OP_N,
            gemm.outputs as i32,
            gemm.rows as i32,
            gemm.inputs as i32,
            ptr::from_ref(&one).cast(),
            gemm.weight as _,
            BF16,
            gemm.inputs as i32,
            gemm.x as _,
            BF16,
            gemm.x_stride as i32,
            ptr::from_ref(&zero).cast(),
            gemm.out as _,
            BF16,
            gemm.out_stride as i32,
            cublasComputeType_t::CUBLAS_COMPUTE_32F,
            cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
        )
    }
}
