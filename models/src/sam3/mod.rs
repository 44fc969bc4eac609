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
use std::sync::Arc;

use candle_core::Tensor;
use config::Config;
use model::{Instance, Model, Prediction};
use rayon::prelude::*;
use serde_json::json;

use crate::checkpoint::{Checkpoint, Weights};
use crate::engine::Seat;
use crate::layers::sigmoid;
use crate::patches::{PixelSettings, Staged, resize};
use crate::perception::{Cut, Detector, Found, Plane};
use crate::prompt::Tokenizer;
use crate::{Image, Object, Result, clip};

/// That of its makers' own processor. transformers' post-processing defaults to 0.3.
const THRESHOLD: f32 = 0.5;
const MASK_THRESHOLD: f32 = 0.5;
/// Each phrase has its own copy of the coarsest map and may keep 200 masks, so this bounds memory,
/// and how long other work waits for the device.
const PHRASES_AT_ONCE: usize = 4;
const TALLEST_RESIZED_ACROSS: u32 = 1 << 16;

struct Sam3 {
    config: Arc<Config>,
    pixels: PixelSettings,
    tokenizer: Tokenizer,
}

pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn Detector>> {
    Ok(Box::new(Sam3 {
        config: Arc::new(Config::read(checkpoint)?),
        pixels: checkpoint.image_settings(json!({"resample": 2}))?,
        tokenizer: clip::open_tokenizer(checkpoint)?,
    }))
}

impl Sam3 {
    fn loader(&self) -> impl FnOnce(&Weights) -> Result<Model> + Send + 'static {
        let config = self.config.clone();
        move |weights| Model::load(weights, &config)
    }

    /// The picture is stretched to a square, so shares of the square's sides are shares of its own.
    fn encoding(&self, seat: &Seat, image: &Image) -> Result<Vec<Tensor>> {
        let backbone = &self.config.vision_config.backbone_config;
        let (side, patch) = (backbone.image_size(), backbone.patch_size());
        seat.encoding(
            image,
            |image, kernels| {
                // The resizer goes across first, which would widen every row of a tall strip.
                let narrow = (image.width() as usize, side);
                let shortened = (image.height() > TALLEST_RESIZED_ACROSS && narrow.0 < side)
                    .then(|| resize(image, narrow, self.pixels.resample));
                let (image, mut staged) = (shortened.as_ref().unwrap_or(image), Staged::default());
                let pixels = self
                    .pixels
                    .pixels(slice::from_ref(image), (side, side), patch);
                staged.add(pixels, kernels).map(|()| staged)
            },
            self.loader(),
            |model, staged, kernels| model.encode(&staged.finish(kernels)?.values),
        )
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

impl Detector for Sam3 {
    fn threshold(&self) -> f32 {
        THRESHOLD
    }

    fn gives_masks(&self) -> bool {
        true
    }

    fn detect(
        &self,
        seat: &Seat,
        image: &Image,
        queries: &[String],
        cut: Cut,
    ) -> Result<Vec<Found>> {
        // The text tower has no positions past this, so a longer query loses its end.
        let limit = self.config.text_config.max_position_embeddings.get();
        let (encoding, mut found) = (self.encoding(seat, image)?, Vec::new());
        for phrases in queries.chunks(PHRASES_AT_ONCE) {
            let ids = phrases
                .iter()
                .map(|phrase| self.tokenizer.encode_sentence(phrase, limit))
                .collect::<Result<Vec<_>>>()?;
            let encoding = encoding.clone();
            let predictions = seat.run(self.loader(), move |model, _| {
                model.ask(&encoding, &ids, cut)
            })?;
            found.extend(
                predictions
                    .into_iter()
                    .map(|each| in_pixels(each, image.size())),
            );
        }
        Ok(found)
    }
}
