//! Ties the Rust structs that kernels take to their twins in `cuda/`.
//!
//! Each declaration also gives `static_assert`s of its size and of its fields' types and offsets.
//! They are compiled after the kernels, by NVRTC and by the emulator alike, so two sides that
//! differ do not compile.

use std::marker::PhantomData;

use candle_core::DType;
use half::bf16;

/// A type that kernels can be given.
pub trait CudaType {
    /// As `cuda/` spells it.
    fn cuda_name() -> String;
}

/// What a pointer can point to.
pub trait Element: CudaType {
    /// Of the tensor that holds it.
    const DTYPE: DType;
}

macro_rules! scalars {
    ($($type:ty = $name:literal $(in $dtype:ident)?),*) => {$(
        impl CudaType for $type {
            fn cuda_name() -> String {
                $name.into()
            }
        }
        $(impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        })?
    )*};
}

scalars!(
    usize = "i64",
    f64 = "double",
    bf16 = "bf16" in BF16,
    f32 = "float" in F32,
    u8 = "u8" in U8,
    u32 = "u32" in U32,
    i32 = "int" in U32
);

/// A `const T*` on the device.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Ptr<T, const MUT: bool = false>(u64, PhantomData<T>);

/// A `T*` on the device.
pub type MutPtr<T> = Ptr<T, true>;

impl<T, const MUT: bool> Ptr<T, MUT> {
    pub(super) fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }
}

impl<T: CudaType, const MUT: bool> CudaType for Ptr<T, MUT> {
    fn cuda_name() -> String {
        format!("{}{}*", if MUT { "" } else { "const " }, T::cuda_name())
    }
}

fn assertion(condition: &str, claim: &str) -> String {
    format!("static_assert({condition}, \"src/gpu/kernel.rs says that {claim}\");\n")
}

pub fn assert_size(name: &str, bytes: usize) -> String {
    assertion(
        &format!("sizeof({name}) == {bytes}"),
        &format!("{name} has {bytes} bytes"),
    )
}

pub fn assert_field<T: CudaType>(name: &str, field: &str, offset: usize) -> String {
    let kind = T::cuda_name();
    assertion(
        &format!(
            "is_same<decltype({name}::{field}), {kind}> && OFFSET_OF({name}, {field}) == {offset}"
        ),
        &format!("{name} has {kind} {field} at byte {offset}"),
    )
}

pub fn assert_parameter<T: CudaType>(kernel: &str) -> String {
    let kind = T::cuda_name();
    assertion(
        &format!("is_same<{kernel}_args, {kind}>"),
        &format!("{kernel} takes {kind}"),
    )
}

/// Declares `#[repr(C)]` structs that have the same names in `cuda/`, and `struct_assertions`.
macro_rules! cuda_structs {
    ($($(#[$attribute:meta])* struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Debug)]
            $(#[$attribute])*
            pub struct $name {
                $(pub $field: $type,)*
            }

            impl $crate::gpu::abi::CudaType for $name {
                fn cuda_name() -> String {
                    stringify!($name).into()
                }
            }
        )*

        fn struct_assertions() -> String {
            use $crate::gpu::abi::{assert_field, assert_size};
            [$(
                assert_size(stringify!($name), size_of::<$name>()),
                $(assert_field::<$type>(
                    stringify!($name),
                    stringify!($field),
                    std::mem::offset_of!($name, $field),
                ),)*
            )*]
            .concat()
        }
    };
}
pub(super) use cuda_structs;

/// Declares `Kernel` from each kernel's variant, argument and name in `cuda/`, and
/// `kernel_assertions`.
macro_rules! cuda_kernels {
    ($($variant:ident($args:ty) = $name:literal,)*) => {
        /// A CUDA kernel, with its one argument.
        #[derive(Clone, Copy, Debug)]
        pub enum Kernel {
            $($variant($args),)*
        }

        impl Kernel {
            /// Its symbol in the compiled module.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                }
            }

            /// The address of its argument, which is valid while it is borrowed.
            pub fn args(&self) -> *const std::ffi::c_void {
                match self {
                    $(Self::$variant(args) => std::ptr::from_ref(args).cast(),)*
                }
            }
        }

        fn kernel_assertions() -> String {
            [$($crate::gpu::abi::assert_parameter::<$args>($name),)*].concat()
        }
    };
}
pub(super) use cuda_kernels;
