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

use candle_core::Tensor;
use config::Config;
use model::{Instance, Model, Prediction};
use rayon::prelude::*;
use serde_json::json;
use vlrig_kernels::Kernels;
use vlrig_media::RgbImage;

use crate::arch::clip;
use crate::arch::grounding::{Cut, Detector, Found};
use crate::arch::memory_profile::{CacheProfile, MemoryProfile};
use crate::arch::network::{Promptable, Prompted};
use crate::checkpoint::{Checkpoint, Weights};
use crate::engine::{ModelHandle, Registration};
use crate::nn::layers::sigmoid;
use crate::nn::patches::{PixelSettings, Staged};
use crate::text::Tokenizer;
use crate::types::{Image, Object, Plane, Result, resize};

/// That of its makers' own processor. transformers' post-processing defaults to 0.3.
const THRESHOLD: f32 = 0.5;
const MASK_THRESHOLD: f32 = 0.5;
const TALLEST_RESIZED_ACROSS: u32 = 1 << 16;

struct Sam3 {
    config: Config,
    pixels: PixelSettings,
    tokenizer: Tokenizer,
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = Config::read(checkpoint)?;
    let (backbone, width) = (&config.vision_config.backbone_config, config.width());
    let (hidden, patches) = (
        backbone.encoder.hidden_size,
        backbone.patches_per_side().pow(2),
    );
    let detr = [
        &config.detr_encoder_config,
        &config.detr_decoder_config.layers,
    ];
    let detr: usize = detr
        .map(|layers| layers.at_width(width).parameters())
        .iter()
        .sum();
    // The neck, the second attention in each DETR layer, the heads, and tables for each patch.
    let rest = 8 * hidden * hidden + detr + 100 * width * width + patches * (hidden + width);
    let scales = config.vision_config.levels().iter();
    let pyramid: usize = scales.map(|scale| (scale * scale) as usize * width).sum();
    Ok(MemoryProfile {
        parameters: backbone.encoder.parameters() + config.text_config.parameters() + detr + rest,
        // Convolutions over the finest map take more than the backbone does.
        activations: backbone.encoder.activations(0) + 10 * pyramid,
        input_tokens: patches,
        cache: CacheProfile::Encodings(patches * pyramid),
    })
}

pub fn open(checkpoint: &Checkpoint, engine: Registration) -> Result<Box<dyn Detector>> {
    Ok(Box::new(engine.promptable(Sam3 {
        config: Config::read(checkpoint)?,
        pixels: checkpoint.image_settings(json!({"resample": 2}))?,
        tokenizer: clip::open_tokenizer(checkpoint)?,
    })))
}

impl Promptable for Sam3 {
    type Model = Model;
    type Picture = Staged;
    type Prompt = (Vec<u32>, Cut);
    type Answer = Prediction;

    /// Each phrase has its own copy of the coarsest map, and may keep 200 masks.
    const PROMPTS_PER_PASS: usize = 4;

    fn load(&self, weights: &Weights) -> Result<Model> {
        Model::load(weights, &self.config)
    }

    /// The picture is stretched to a square, so shares of the square's sides are shares of its own.
    fn preprocess(&self, image: &RgbImage, cpu: Option<&Kernels>) -> Result<Staged> {
        let backbone = &self.config.vision_config.backbone_config;
        let (side, patch) = (backbone.image_size(), backbone.patch_size());
        // The resizer goes across first, which would widen every row of a tall strip.
        let narrow = (image.width() as usize, side);
        let shortened = (image.height() > TALLEST_RESIZED_ACROSS && narrow.0 < side)
            .then(|| resize(image, narrow, self.pixels.resample));
        let (image, mut staged) = (shortened.as_ref().unwrap_or(image), Staged::default());
        let pixels = (self.pixels).pixels(slice::from_ref(image), (side, side), patch);
        staged.add(pixels, cpu).map(|()| staged)
    }

    fn encode(&self, model: &Model, staged: &Staged, kernels: &Kernels) -> Result<Vec<Tensor>> {
        model.encode(&Staged::upload([staged], kernels)?.values)
    }

    fn can_batch((_, cut): &Self::Prompt, (_, other): &Self::Prompt) -> bool {
        cut == other
    }

    fn answer(
        &self,
        model: &Model,
        encoding: &[Tensor],
        prompts: Vec<Self::Prompt>,
    ) -> Result<Vec<Prediction>> {
        let (ids, cuts): (Vec<_>, Vec<_>) = prompts.into_iter().unzip();
        model.ask(encoding, &ids, cuts[0])
    }
}

/// As transformers' `post_process_instance_segmentation`, which resizes probabilities, not logits.
fn in_pixels(prediction: Prediction, (width, height): (u32, u32)) -> Found {
    let sides = [width, height].map(|side| side as f32);
    let object = |instance: Instance| {
        let plane = Plane {
            size: prediction.mask_size,
            values: instance.mask_logits.into_iter().map(sigmoid).collect(),
        };
        Object {
            bounds: std::array::from_fn(|edge| instance.corners[edge] * sides[edge % 2]).into(),
            score: instance.score,
            mask: Some(plane.above(MASK_THRESHOLD, (width, height))),
        }
    };
    Found {
        presence: Some(prediction.presence),
        candidates: prediction.instances.into_par_iter().map(object).collect(),
    }
}

impl Detector for ModelHandle<Prompted<Sam3>> {
    fn threshold(&self) -> f32 {
        THRESHOLD
    }

    fn gives_masks(&self) -> bool {
        true
    }

    fn detect(&self, image: &Image, queries: &[String], cut: Cut) -> Result<Vec<Found>> {
        let Sam3 {
            config, tokenizer, ..
        } = self.promptable();
        // The text tower has no positions past this, so a longer query loses its end.
        let limit = config.text_config.max_position_embeddings.get();
        let prompt = |phrase: &String| Ok((tokenizer.encode_sentence(phrase, limit)?, cut));
        let prompts = queries.iter().map(prompt).collect::<Result<Vec<_>>>()?;
        self.ask(image, &prompts, |found| in_pixels(found, image.size()))
    }
}
