//! Linear layers with an activation between each and the next.

use candle_core::Tensor;
use vlrig_kernels::{Activation, Linear};

use crate::Result;
use crate::checkpoint::Weights;

pub struct FeedForward {
    hidden: Vec<Linear>,
    activation: Activation,
    last: Linear,
}

impl FeedForward {
    /// A transformer layer's, from `width` to `inner` and back.
    pub fn block(
        weights: &Weights,
        width: usize,
        inner: usize,
        activation: Activation,
    ) -> Result<Self> {
        Ok(Self {
            hidden: vec![weights.linear("mlp.lin1", width, inner, true)?],
            activation,
            last: weights.linear("mlp.lin2", inner, width, true)?,
        })
    }

    /// One that reads an output token, with `depth` layers in all.
    pub fn head(
        weights: &Weights,
        [inputs, inner, outputs]: [usize; 3],
        depth: u8,
    ) -> Result<Self> {
        let mut hidden = vec![weights.linear("proj_in", inputs, inner, true)?];
        for index in 0..depth.saturating_sub(2) {
            hidden.push(weights.linear(&format!("layers.{index}"), inner, inner, true)?);
        }
        Ok(Self {
            hidden,
            activation: Activation::Relu,
            last: weights.linear("proj_out", inner, outputs, true)?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.last.forward(&self.through_hidden(x)?)?)
    }

    /// `residual + self(x)`.
    pub fn forward_added(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        Ok(self
            .last
            .forward_added(&self.through_hidden(x)?, residual)?)
    }

    fn through_hidden(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let step = |x, layer: &Linear| layer.forward_activated(&x, self.activation);
        self.hidden.iter().try_fold(x.clone(), step)
    }
}
