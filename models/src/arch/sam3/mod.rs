//! SAM 3's detector: a box, a mask and a score for every instance of what a phrase names.
//!
//! A picture is encoded once, into a pyramid of feature maps. Each phrase then costs the text
//! tower, a small encoder and decoder over the coarsest map and, if it finds anything, the masks.

mod backbone;
mod blocks;
mod config;
mod coordinates;
mod decoder;
mod encoder;
mod masks;
mod model;
mod neck;
mod scoring;
mod text;

use std::slice;

use config::Config;
use model::Model;
use rayon::prelude::*;
use serde_json::json;
use vlrig_kernels::Kernels;
use vlrig_media::RgbImage;

use crate::arch::clip;
use crate::arch::grounding::{Detections, DetectorFamily, Phrase, RawDetections, ScoreFilter};
use crate::arch::memory_profile::{CacheProfile, MemoryProfile};
use crate::arch::promptable::{PreparedPicture, Promptable, PromptableNetwork};
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::layers::sigmoid;
use crate::nn::patches::{PixelSettings, Staged};
use crate::text::Tokenizer;
use crate::types::{Object, Plane, Result, resize};

/// That of its makers' own processor. transformers' post-processing defaults to 0.3.
const THRESHOLD: f32 = 0.5;
const MASK_THRESHOLD: f32 = 0.5;
const MAX_HEIGHT_RESIZED_ACROSS: u32 = 1 << 16;

struct Sam3 {
    config: Config,
    pixels: PixelSettings,
    tokenizer: Tokenizer,
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = Config::read(checkpoint)?;
    let (backbone, hidden_size) = (&config.vision_config.backbone_config, config.hidden_size());
    let (hidden, patches) = (
        backbone.encoder.hidden_size,
        backbone.patches_per_side().pow(2),
    );
    let detr = [
        &config.detr_encoder_config,
        &config.detr_decoder_config.layers,
    ];
    let detr: usize = detr
        .map(|layers| layers.with_hidden_size(hidden_size).parameters())
        .iter()
        .sum();
    // The neck, the second attention in each DETR layer, the heads, and tables for each patch.
    let rest = 8 * hidden * hidden
        + detr
        + 100 * hidden_size * hidden_size
        + patches * (hidden + hidden_size);
    let scales = config.vision_config.levels().iter();
    let pyramid: usize = scales
        .map(|scale| (scale * scale) as usize * hidden_size)
        .sum();
    Ok(MemoryProfile {
        parameters: backbone.encoder.parameters() + config.text_config.parameters() + detr + rest,
        // Convolutions over the finest map take more than the backbone does.
        activations: backbone.encoder.activations(0) + 10 * pyramid,
        input_tokens: patches,
        cache: CacheProfile::Encodings(patches * pyramid),
    })
}

pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn DetectorFamily>> {
    Ok(Box::new(Sam3 {
        config: Config::read(checkpoint)?,
        pixels: checkpoint.image_settings(json!({"resample": 2}))?,
        tokenizer: clip::open_tokenizer(checkpoint)?,
    }))
}

impl Promptable for Sam3 {
    type Prompt = Phrase;
    type Answer = RawDetections;

    /// Each phrase has its own copy of the coarsest map, and may keep 200 masks.
    fn prompts_per_pass(&self) -> usize {
        4
    }

    fn can_batch(&self, first: &Phrase, other: &Phrase) -> bool {
        first.filter == other.filter
    }

    /// The picture is stretched to a square, so shares of the square's sides are shares of its own.
    fn preprocess(&self, image: &RgbImage, cpu: Option<&Kernels>) -> Result<PreparedPicture> {
        let backbone = &self.config.vision_config.backbone_config;
        let (side, patch) = (backbone.image_size(), backbone.patch_size());
        // The resizer goes across first, which would widen every row of a tall strip.
        let narrow = (image.width() as usize, side);
        let shortened = (image.height() > MAX_HEIGHT_RESIZED_ACROSS && narrow.0 < side)
            .then(|| resize(image, narrow, self.pixels.resample));
        let (image, mut staged) = (shortened.as_ref().unwrap_or(image), Staged::default());
        let pixels = (self.pixels).pixels(slice::from_ref(image), (side, side), patch);
        staged
            .add(pixels, cpu)
            .map(|()| PreparedPicture::Staged(staged))
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn PromptableNetwork<Phrase, RawDetections>>> {
        Ok(Box::new(Model::load(weights, &self.config)?))
    }
}

impl DetectorFamily for Sam3 {
    fn threshold(&self) -> f32 {
        THRESHOLD
    }

    fn gives_masks(&self) -> bool {
        true
    }

    fn token_ids(&self, query: &str) -> Result<Vec<u32>> {
        let limit = self.config.text_config.max_position_embeddings.get();
        self.tokenizer.encode_sentence(query, limit)
    }

    /// As transformers' `post_process_instance_segmentation`, which resizes probabilities, not
    /// logits. The network has applied the filter.
    fn postprocess(&self, raw: RawDetections, size: (u32, u32), _: ScoreFilter) -> Detections {
        let sides = [size.0, size.1].map(|side| side as f32);
        let object = |(index, mut plane): (usize, Plane)| {
            plane.values.iter_mut().for_each(|it| *it = sigmoid(*it));
            Object {
                bounds: std::array::from_fn(|edge| raw.boxes[index][edge] * sides[edge % 2]).into(),
                score: raw.scores[index],
                mask: Some(plane.above(MASK_THRESHOLD, size)),
            }
        };
        Detections {
            presence: raw.presence,
            candidates: raw
                .mask_logits
                .into_par_iter()
                .enumerate()
                .map(object)
                .collect(),
        }
    }
}
