//! OWLv2's weights: CLIP's two towers, and the heads that read each patch.

use candle_core::{DType, Tensor};
use vlrig_kernels::{Activation, Linear};

use crate::arch::clip::{ClipTextTower, ClipVisionTransformer, Config};
use crate::arch::embedder::TextTower;
use crate::checkpoint::Weights;
use crate::nn::layers::{ExactLinear, Norm};
use crate::types::Result;

/// The rows of `x` at unit length, in f32.
fn directions(x: &Tensor) -> Result<Tensor> {
    let x = x.to_dtype(DType::F32)?;
    Ok(x.broadcast_div(&(x.sqr()?.sum_keepdim(1)?.sqrt()? + 1e-6)?)?)
}

pub struct Model {
    text: ClipTextTower,
    vision: ClipVisionTransformer,
    layer_norm: Norm,
    class_embedding: Linear,
    logit_shift: ExactLinear,
    logit_scale: ExactLinear,
    box_hidden: [Linear; 2],
    box_offsets: ExactLinear,
}

impl Model {
    pub fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let [clip, classes, boxes] = ["owlv2", "class_head", "box_head"].map(|at| weights.at(at));
        let vision = &config.vision_config;
        let hidden_size = vision.encoder.hidden_size;
        // These serve contrastive training and queries by example, and have no part in a score.
        clip.ignore("visual_projection.");
        clip.ignore("logit_scale");
        weights.ignore("objectness_head.");
        Ok(Self {
            text: ClipTextTower::load(&clip, config)?,
            vision: ClipVisionTransformer::load(&clip.at("vision_model"), vision)?,
            layer_norm: vision.encoder.norm(weights, "layer_norm")?,
            class_embedding: classes.linear("dense0", hidden_size, config.projection_dim, true)?,
            logit_shift: ExactLinear::load(&classes.at("logit_shift"), &[1, hidden_size])?,
            logit_scale: ExactLinear::load(&classes.at("logit_scale"), &[1, hidden_size])?,
            box_hidden: [
                boxes.linear("dense0", hidden_size, hidden_size, true)?,
                boxes.linear("dense1", hidden_size, hidden_size, true)?,
            ],
            box_offsets: ExactLinear::load(&boxes.at("dense2"), &[4, hidden_size])?,
        })
    }

    /// One picture's patches to what [`Self::ask`] reads. A logit is `(cosine + shift) * scale`,
    /// and the scale is multiplied in here.
    pub fn encode_picture(&self, patches: &Tensor) -> Result<Vec<Tensor>> {
        let tokens = self.vision.forward(patches)?.squeeze(0)?;
        let tokens = self.vision.post_layernorm.forward(&tokens)?;
        let (class, patches) = (
            tokens.narrow(0, 0, 1)?,
            tokens.narrow(0, 1, patches.dim(0)?)?,
        );
        let features = self.layer_norm.forward(&patches.broadcast_mul(&class)?)?;

        let scale = (self.logit_scale.forward(&features)?.elu(1.0)? + 1.0)?;
        let classes = directions(&self.class_embedding.forward(&features)?)?;
        let shifts = self.logit_shift.forward(&features)?;
        let hidden = self.box_hidden.iter().try_fold(features, |x, layer| {
            layer.forward_activated(&x, Activation::Gelu)
        })?;
        Ok(vec![
            classes.broadcast_mul(&scale)?,
            (shifts * scale)?.squeeze(1)?,
            self.box_offsets.forward(&hidden)?,
        ])
    }

    /// The logits `[texts, patches]` and the boxes' offsets `[patches, 4]`, in f32.
    pub fn ask(&self, encoding: &[Tensor], texts: &[Vec<u32>]) -> Result<(Tensor, Tensor)> {
        let [classes, shifts, offsets] = encoding else {
            unreachable!("an encoding is what encode gave");
        };
        let queries = directions(&self.text.forward(texts)?)?;
        let logits = queries.matmul(&classes.t()?)?.broadcast_add(shifts)?;
        Ok((logits, offsets.clone()))
    }
}
