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

use crate::checkpoint::{Checkpoint, Weights};
use crate::clip::{self, Config};
use crate::engine::Seat;
use crate::layers::sigmoid;
use crate::patches::PixelSettings;
use crate::perception::{Cut, Detector, Found};
use crate::prompt::Tokenizer;
use crate::{Error, Image, Object, PixelBox, Result};

/// That of transformers' post-processing, and of the model cards' examples.
const THRESHOLD: f32 = 0.1;

struct Owlv2 {
    config: Arc<Config>,
    pixels: PixelSettings,
    tokenizer: Tokenizer,
}

pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn Detector>> {
    let defaults = json!({
        "text_config": {"max_position_embeddings": 16},
        "vision_config": {"image_size": 768, "patch_size": 16},
    });
    Ok(Box::new(Owlv2 {
        config: Arc::new(Config::read(checkpoint, defaults)?),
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

impl Owlv2 {
    fn loader(&self) -> impl FnOnce(&Weights) -> Result<Model> + Send + 'static {
        let config = self.config.clone();
        move |weights| Model::load(weights, &config)
    }

    fn encoding(&self, seat: &Seat, image: &Image) -> Result<Vec<Tensor>> {
        let vision = &self.config.vision_config;
        let (side, patch) = (vision.image_size(), vision.patch_size());
        seat.encoding(
            image,
            |image, _| Ok(pixels::patches(image, side, patch, &self.pixels)),
            self.loader(),
            move |model, values, kernels| {
                let patches = Tensor::from_vec(values, ((), 3 * patch * patch), kernels.device())?;
                model.encode(&patches.to_dtype(kernels.dtype())?)
            },
        )
    }
}

impl Detector for Owlv2 {
    fn threshold(&self) -> f32 {
        THRESHOLD
    }

    fn gives_masks(&self) -> bool {
        false
    }

    /// Each query is scored alone, so one box can answer several. Given several at once,
    /// transformers would report only the best query of each box.
    fn detect(
        &self,
        seat: &Seat,
        image: &Image,
        queries: &[String],
        cut: Cut,
    ) -> Result<Vec<Found>> {
        // The text tower has no positions past this, so a longer query loses its end.
        let limit = self.config.text_config.max_position_embeddings.get();
        let texts = queries
            .iter()
            .map(|query| self.tokenizer.encode_sentence(query, limit))
            .collect::<Result<Vec<_>>>()?;
        let encoding = self.encoding(seat, image)?;
        let (logits, offsets) = seat.run(self.loader(), move |model, _| {
            let (logits, offsets) = model.ask(&encoding, &texts)?;
            Ok((logits.to_vec2::<f32>()?, offsets.to_vec2::<f32>()?))
        })?;
        if !logits
            .iter()
            .chain(&offsets)
            .flatten()
            .all(|value| value.is_finite())
        {
            return Err(Error::not_numbers("grounder"));
        }

        // The padding lies right of the picture or below it, so the two share their origin.
        let (width, height) = image.size();
        let (side, per_side) = (
            width.max(height) as f32,
            self.config.vision_config.patches_per_side(),
        );
        let found = |logits: Vec<f32>| {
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
        Ok(logits.into_iter().map(found).collect())
    }
}
