//! From 8-bit frames to the normalised patches that a vision tower reads.

use candle_core::{Result, Tensor, bail};

use super::Kernels;
use crate::cpu;
use crate::types::{Operation, PatchLayout};

impl Kernels {
    /// One row a patch. `pixels` holds one or more packed RGB frames.
    pub fn patchify(&self, pixels: &[u8], layout: &PatchLayout) -> Result<Tensor> {
        let PatchLayout {
            from,
            to,
            patch,
            block,
            depth,
            ..
        } = *layout;
        let frame_bytes = 3 * from.0 * from.1;
        let whole = |side: usize| side >= patch && (side / patch).is_multiple_of(block);
        if patch * depth == 0
            || pixels.is_empty()
            || !pixels.len().is_multiple_of(frame_bytes)
            || !whole(to.0)
            || !whole(to.1)
        {
            bail!(
                "patchify: {} bytes at {from:?} do not make patches of {patch} in blocks of {block} at {to:?}",
                pixels.len()
            );
        }
        if let Some(gpu) = self.gpu_for(Operation::Patchify) {
            return gpu.patchify(pixels, layout);
        }

        let values = cpu::patchify::patches(pixels, layout);
        Tensor::from_vec(values, layout.shape(), &self.device)?.to_dtype(self.dtype())
    }
}
