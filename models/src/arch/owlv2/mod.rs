//! OWLv2: CLIP's towers, with a box and a class embedding predicted at every patch.
//!
//! The picture never sees the query. Its encoding holds the boxes and all but the last step of the
//! scores, so a further query costs one pass of the text tower and one product.

mod model;
mod pixels;

use std::sync::Arc;

use candle_core::Tensor;
use model::Model;
use serde_json::json;
use vlrig_kernels::Kernels;
use vlrig_media::RgbImage;

use crate::arch::clip::{self, Config};
use crate::arch::grounding::{Cut, Detector, Found};
use crate::arch::memory_profile::{CacheProfile, MemoryProfile};
use crate::arch::network::{Promptable, Prompted};
use crate::checkpoint::{Checkpoint, Weights};
use crate::engine::{ModelHandle, Registration};
use crate::nn::layers::sigmoid;
use crate::nn::patches::PixelSettings;
use crate::text::Tokenizer;
use crate::types::{Error, Image, Object, PixelBox, Result};

/// That of transformers' post-processing, and of the model cards' examples.
const THRESHOLD: f32 = 0.1;

struct Owlv2 {
    config: Config,
    pixels: PixelSettings,
    tokenizer: Tokenizer,
}

fn read_config(checkpoint: &Checkpoint) -> Result<Config> {
    let defaults = json!({
        "text_config": {"max_position_embeddings": 16},
        "vision_config": {"image_size": 768, "patch_size": 16},
    });
    Config::read(checkpoint, defaults)
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = read_config(checkpoint)?;
    let (vision, classes) = (&config.vision_config, config.projection_dim);
    let hidden = vision.encoder.hidden_size;
    Ok(MemoryProfile {
        parameters: config.parameters() + hidden * (2 * hidden + classes + 16),
        activations: vision.activations() + 8 * classes,
        input_tokens: vision.patches(),
        // It is in f32, which is two values of a GPU's.
        cache: CacheProfile::Encodings(2 * vision.patches() * (classes + 5)),
    })
}

pub fn open(checkpoint: &Checkpoint, engine: Registration) -> Result<Box<dyn Detector>> {
    Ok(Box::new(engine.promptable(Owlv2 {
        config: read_config(checkpoint)?,
        pixels: checkpoint.image_settings(clip::normalisation())?,
        tokenizer: clip::open_tokenizer(checkpoint)?,
    })))
}

/// A patch's box in a square of `side` pixels. `offsets` move its centre and size, as logits, from
/// a box the size of the patch around the patch's lower right corner.
fn bounds(patch: usize, per_side: usize, offsets: &[f32], side: f32) -> PixelBox {
    let prior = [patch % per_side + 1, patch / per_side + 1, 1, 1];
    let [x, y, width, height] = std::array::from_fn(|index| {
        let share = prior[index] as f32 / per_side as f32;
        side * sigmoid(offsets[index] + (share + 1e-4).ln() - (1e-4 - share).ln_1p())
    });
    let (across, down) = (width / 2.0, height / 2.0);
    [x - across, y - down, x + across, y + down].into()
}

/// What one query finds at each patch.
struct Scores {
    logits: Vec<f32>,
    offsets: Arc<Vec<Vec<f32>>>,
}

impl Promptable for Owlv2 {
    type Model = Model;
    type Picture = Vec<f32>;
    type Prompt = Vec<u32>;
    type Answer = Scores;

    const PROMPTS_PER_PASS: usize = 128;

    fn load(&self, weights: &Weights) -> Result<Model> {
        Model::load(weights, &self.config)
    }

    fn preprocess(&self, image: &RgbImage, _: Option<&Kernels>) -> Result<Vec<f32>> {
        let vision = &self.config.vision_config;
        let (side, patch) = (vision.image_size(), vision.patch_size());
        Ok(pixels::patches(image, side, patch, &self.pixels))
    }

    fn encode(&self, model: &Model, values: &Vec<f32>, kernels: &Kernels) -> Result<Vec<Tensor>> {
        let row = 3 * self.config.vision_config.patch_size().pow(2);
        let patches = Tensor::from_slice(values, ((), row), kernels.device())?;
        model.encode(&patches.to_dtype(kernels.dtype())?)
    }

    fn answer(
        &self,
        model: &Model,
        encoding: &[Tensor],
        texts: Vec<Vec<u32>>,
    ) -> Result<Vec<Scores>> {
        let (logits, offsets) = model.ask(encoding, &texts)?;
        let (logits, offsets) = (logits.to_vec2::<f32>()?, offsets.to_vec2::<f32>()?);
        if !(logits.iter().chain(&offsets).flatten()).all(|value| value.is_finite()) {
            return Err(Error::not_numbers("grounder"));
        }
        let offsets = Arc::new(offsets);
        let scores = |logits| Scores {
            logits,
            offsets: offsets.clone(),
        };
        Ok(logits.into_iter().map(scores).collect())
    }
}

impl Detector for ModelHandle<Prompted<Owlv2>> {
    fn threshold(&self) -> f32 {
        THRESHOLD
    }

    fn gives_masks(&self) -> bool {
        false
    }

    /// Each query is scored alone, so one box can answer several. Given several at once,
    /// transformers would report only the best query of each box.
    fn detect(&self, image: &Image, queries: &[String], cut: Cut) -> Result<Vec<Found>> {
        let Owlv2 {
            config, tokenizer, ..
        } = self.promptable();
        // The text tower has no positions past this, so a longer query loses its end.
        let limit = config.text_config.max_position_embeddings.get();
        let texts = queries
            .iter()
            .map(|query| tokenizer.encode_sentence(query, limit))
            .collect::<Result<Vec<_>>>()?;

        // The padding lies right of the picture or below it, so the two share their origin.
        let (width, height) = image.size();
        let (side, per_side) = (
            width.max(height) as f32,
            config.vision_config.patches_per_side(),
        );
        let found = |Scores { logits, offsets }| {
            let scores = logits.into_iter().map(sigmoid).enumerate();
            let kept = scores.filter(|&(_, score)| cut.keeps(score, None));
            let candidates = kept.map(|(patch, score)| Object {
                bounds: bounds(patch, per_side, &offsets[patch], side),
                score,
                mask: None,
            });
            Found {
                presence: None,
                candidates: candidates.collect(),
            }
        };
        self.ask(image, &texts, found)
    }
}
