//! PaddleOCR-VL: a SigLIP tower that takes any size, before ERNIE 4.5's Llama-like decoder.

mod config;
mod tower;

use config::{Config, VisionConfig};
use serde_json::json;
use tower::Tower;
use vlrig_media::RgbImage;

use crate::arch::memory_profile::{CacheProfile, FrameTokens, MemoryProfile, VlmProfile};
use crate::arch::qwen::ImageSettings;
use crate::arch::vlm::VlmFamily;
use crate::arch::{ImageTower, clip};
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::decoder::{Decoder, DecoderSpec};
use crate::nn::patches::Pixels;
use crate::text::{Layout, Markers, Tokenizer, Treatment, View};
use crate::types::{Image, Result};

/// A strip is at least one token thick, so the pixel budget does not bound its length. One that is
/// longer than this many times its thickness is squeezed. transformers refuses from 200 on.
const MAX_ASPECT: f64 = 1024.0;

const MAX_PIXELS: usize = 1536 * 1536;

struct PaddleOcr {
    decoder: DecoderSpec,
    vision: VisionConfig,
    images: ImageSettings,
    image_id: u32,
    placeholder: String,
}

pub fn open(checkpoint: &Checkpoint, tokenizer: &mut Tokenizer) -> Result<Box<dyn VlmFamily>> {
    let config = Config::read(checkpoint)?;
    let mut image_defaults = clip::normalisation();
    image_defaults["size"] = json!({"shortest_edge": 384 * 384, "longest_edge": MAX_PIXELS});
    Ok(Box::new(PaddleOcr {
        decoder: config.text_config.spec()?,
        images: checkpoint.image_settings(image_defaults)?,
        image_id: config.image_token_id,
        placeholder: tokenizer.control_token(checkpoint, config.image_token_id)?,
        vision: config.vision_config,
    }))
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = Config::read(checkpoint)?;
    let (decoder, vision) = (config.text_config.spec()?, &config.vision_config);
    let patches = vision.merge().pow(2);
    let block = patches * vision.siglip.encoder.hidden_size;
    let tower = vision.siglip.parameters() + block * (block + decoder.hidden_size + 4);
    Ok(MemoryProfile {
        parameters: tower + decoder.parameters(false),
        activations: patches * vision.siglip.activations(),
        input_tokens: MAX_PIXELS / vision.token_pixels().pow(2),
        cache: CacheProfile::Sequences(Box::new(VlmProfile {
            tower_parameters: tower,
            visual_size: decoder.hidden_size,
            frame_tokens: FrameTokens::PerSquare(vision.token_pixels()),
            decoder,
        })),
    })
}

/// Qwen's sizing follows, once the short side has been stretched to one `token`.
fn thickened((width, height): (u32, u32), token: usize) -> (u32, u32) {
    let short = f64::from(width.min(height));
    let new_short = short.max(token as f64);
    let stretch = |side: u32| {
        let exact = f64::from(side) * new_short / short;
        exact.min(MAX_ASPECT * new_short).round_ties_even() as u32
    };
    (stretch(width), stretch(height))
}

impl VlmFamily for PaddleOcr {
    fn decoder(&self) -> &DecoderSpec {
        &self.decoder
    }

    fn markers(&self) -> Markers {
        Markers {
            image: self.placeholder.clone(),
            video: Vec::new(),
            visual_ids: vec![self.image_id],
        }
    }

    fn image_layout(&self, image: &Image, _: Treatment) -> Layout {
        let token = self.vision.token_pixels();
        let size = self.images.fit(thickened(image.size(), token), token);
        let view = View::new(
            std::slice::from_ref(image),
            Treatment::Picture,
            size,
            (size.0 / token, size.1 / token),
        );
        Layout {
            text: self.placeholder.repeat(view.tokens()),
            views: vec![view],
        }
    }

    fn pixels(&self, view: &View, frames: &[RgbImage]) -> Vec<Pixels> {
        let patch = self.vision.siglip.patch_size();
        let mut pixels = self.images.pixels.pixels(frames, view.size, patch);
        // transformers goes row by row and regroups at the end. Attention is blind to the order.
        pixels.layout.block = self.vision.merge();
        vec![pixels]
    }

    fn ocr_prompt(&self) -> Option<&'static str> {
        Some("OCR:")
    }

    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)> {
        let tower = Tower::load(
            &weights.at("visual"),
            &weights.at("mlp_AR"),
            &self.vision,
            self.decoder.hidden_size,
        )?;
        // The config's two levels can disagree on tying; transformers too uses a head that is stored.
        let tied = !weights.has("lm_head.weight");
        let text = weights.at("model");
        let decoder = Decoder::load(&text, weights, tied, &self.decoder)?;
        Ok((Box::new(tower), decoder))
    }
}
