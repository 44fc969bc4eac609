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
use crate::arch::grounding::{Detections, DetectorFamily, Phrase, RawDetections, ScoreFilter};
use crate::arch::memory_profile::{CacheProfile, MemoryProfile};
use crate::arch::promptable::{PreparedPicture, Promptable, PromptableNetwork};
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::layers::sigmoid;
use crate::nn::patches::PixelSettings;
use crate::text::Tokenizer;
use crate::types::{Error, Object, PixelBox, Result};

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

pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn DetectorFamily>> {
    Ok(Box::new(Owlv2 {
        config: read_config(checkpoint)?,
        pixels: checkpoint.image_settings(clip::normalisation())?,
        tokenizer: clip::open_tokenizer(checkpoint)?,
    }))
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

impl Promptable for Owlv2 {
    type Prompt = Phrase;
    type Answer = RawDetections;

    fn prompts_per_pass(&self) -> usize {
        128
    }

    fn preprocess(&self, image: &RgbImage, _: Option<&Kernels>) -> Result<PreparedPicture> {
        let vision = &self.config.vision_config;
        let (side, patch) = (vision.image_size(), vision.patch_size());
        let values = pixels::patches(image, side, patch, &self.pixels);
        Ok(PreparedPicture::Patches {
            count: values.len() / (3 * patch * patch),
            values,
        })
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn PromptableNetwork<Phrase, RawDetections>>> {
        Ok(Box::new(Model::load(weights, &self.config)?))
    }
}

impl PromptableNetwork<Phrase, RawDetections> for Model {
    fn encode(&self, patches: &Tensor) -> Result<Vec<Tensor>> {
        self.encode_picture(patches)
    }

    /// Each patch is a candidate. Its score is a logit, and its box the offsets of [`bounds`].
    fn forward(&self, encoding: &[Tensor], phrases: Vec<Phrase>) -> Result<Vec<RawDetections>> {
        let texts = Vec::from_iter(phrases.into_iter().map(|phrase| phrase.token_ids));
        let (logits, offsets) = self.ask(encoding, &texts)?;
        let (logits, offsets) = (
            logits.to_vec2::<f32>()?,
            offsets.flatten_all()?.to_vec1::<f32>()?,
        );
        if !(logits.iter().flatten().chain(&offsets)).all(|value| value.is_finite()) {
            return Err(Error::not_numbers("grounder"));
        }
        let boxes = Arc::<[_]>::from(offsets.as_chunks().0);
        let raw = |scores| RawDetections {
            presence: None,
            scores,
            boxes: boxes.clone(),
            mask_logits: Vec::new(),
        };
        Ok(logits.into_iter().map(raw).collect())
    }
}

impl DetectorFamily for Owlv2 {
    fn threshold(&self) -> f32 {
        THRESHOLD
    }

    fn gives_masks(&self) -> bool {
        false
    }

    fn token_ids(&self, query: &str) -> Result<Vec<u32>> {
        let limit = self.config.text_config.max_position_embeddings.get();
        self.tokenizer.encode_sentence(query, limit)
    }

    /// Each query is scored alone, so one box can answer several. Given several at once,
    /// transformers would report only the best query of each box.
    fn postprocess(&self, raw: RawDetections, size: (u32, u32), filter: ScoreFilter) -> Detections {
        // The padding lies right of the picture or below it, so the two share their origin.
        let side = size.0.max(size.1) as f32;
        let per_side = self.config.vision_config.patches_per_side();
        let scores = raw.scores.into_iter().map(sigmoid).enumerate();
        let kept = scores.filter(|&(_, score)| filter.keeps(score, None));
        let candidates = kept.map(|(patch, score)| Object {
            bounds: bounds(patch, per_side, &raw.boxes[patch], side),
            score,
            mask: None,
        });
        Detections {
            presence: None,
            candidates: candidates.collect(),
        }
    }
}
