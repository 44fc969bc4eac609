//! The operations that are checked, and replaced, one by one.

/// It displays as `vlrig doctor` names it, such as `biased_attention`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Linear,
    /// The bias, activation or residual within a product.
    Epilogue,
    QuantizedLinear,
    Experts,
    Norm,
    Activate,
    Gated,
    ScaledSum,
    Clamp,
    Softmax,
    PrepareHeads,
    Attention,
    BiasedAttention,
    RelativeTerms,
    DeltaRule,
    Patchify,
    Sample,
}
