//! Gemma 4: images keep their shape within a budget of tokens, and a video is timed frames.

use std::num::NonZeroU16;

use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_media::{RgbImage, Video};

use super::text::{self, Gemma4Text};
use super::tower::{Tower, VisionConfig};
use crate::arch::ImageTower;
use crate::arch::memory_profile::{CacheProfile, FrameTokens, MemoryProfile, VlmProfile};
use crate::arch::vlm::VlmFamily;
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::decoder::{Decoder, DecoderSpec};
use crate::nn::patches::{PixelSettings, Pixels};
use crate::text::{Layout, Markers, Tokenizer, Treatment, View};
use crate::types::{Image, Result, Size};

/// transformers' processor adds this token, which a tokenizer's own files may lack.
const VIDEO_TOKEN: &str = "<|video|>";
const IMAGE_TOKENS: u16 = 280;

#[derive(Deserialize)]
struct Config {
    text_config: Gemma4Text,
    vision_config: VisionConfig,
    boi_token_id: u32,
    eoi_token_id: u32,
    image_token_id: u32,
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(flatten)]
    pixels: PixelSettings,
    max_soft_tokens: NonZeroU16,
    num_frames: usize,
}

struct Gemma4 {
    config: Config,
    decoder: DecoderSpec,
    images: Settings,
    videos: Settings,
    start: String,
    image_token: String,
    end: String,
    video_token_id: u32,
}

fn read_config(checkpoint: &Checkpoint) -> Result<Config> {
    let defaults = json!({"boi_token_id": 255_999, "eoi_token_id": 258_882, "image_token_id": 258_880, "vision_config": VisionConfig::defaults()});
    text::config(checkpoint, &[defaults, Gemma4Text::defaults()])
}

impl Settings {
    fn defaults(tokens: u16) -> Value {
        json!({"image_mean": [0, 0, 0], "image_std": [1, 1, 1], "max_soft_tokens": tokens, "num_frames": 32})
    }
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = read_config(checkpoint)?;
    let (decoder, vision) = (config.text_config.spec(checkpoint)?, &config.vision_config);
    let images = checkpoint.image_settings::<Settings>(Settings::defaults(IMAGE_TOKENS));
    let tokens = images.map_or(IMAGE_TOKENS, |images| images.max_soft_tokens.get());
    Ok(MemoryProfile {
        parameters: vision.parameters(decoder.hidden_size)
            + decoder.parameters(checkpoint.ties_head(config.tie_word_embeddings)),
        activations: vision.activations(),
        input_tokens: tokens.into(),
        cache: CacheProfile::Sequences(Box::new(VlmProfile {
            tower_parameters: vision.parameters(decoder.hidden_size),
            visual_size: decoder.hidden_size,
            frame_tokens: FrameTokens::Fixed(tokens.into()),
            decoder,
        })),
    })
}

pub fn open(checkpoint: &Checkpoint, tokenizer: &mut Tokenizer) -> Result<Box<dyn VlmFamily>> {
    let config = read_config(checkpoint)?;
    Ok(Box::new(Gemma4 {
        decoder: config.text_config.spec(checkpoint)?,
        images: checkpoint.image_settings(Settings::defaults(IMAGE_TOKENS))?,
        videos: checkpoint.video_settings(Settings::defaults(70))?,
        start: tokenizer.control_token(checkpoint, config.boi_token_id)?,
        image_token: tokenizer.control_token(checkpoint, config.image_token_id)?,
        end: tokenizer.control_token(checkpoint, config.eoi_token_id)?,
        video_token_id: tokenizer.add_control_token(VIDEO_TOKEN)?,
        config,
    }))
}

/// The columns and rows of at most `budget` tokens of `token` pixels that keep the image's shape.
fn token_grid((width, height): (u32, u32), budget: usize, token: usize) -> Size {
    let factor = ((budget * token * token) as f64 / (f64::from(width) * f64::from(height))).sqrt();
    match [width, height].map(|side| (factor * f64::from(side) / token as f64) as usize) {
        [_, 0] => (budget.min((width / height) as usize).max(1), 1),
        [0, _] => (1, budget.min((height / width) as usize).max(1)),
        grid => grid.into(),
    }
}

impl Gemma4 {
    fn settings(&self, treatment: Treatment) -> &Settings {
        if treatment == Treatment::Video {
            &self.videos
        } else {
            &self.images
        }
    }

    fn view(&self, image: &Image, treatment: Treatment, marker: &str) -> (String, View) {
        let token = self.config.vision_config.token_pixels();
        let grid = token_grid(
            image.size(),
            self.settings(treatment).max_soft_tokens.get().into(),
            token,
        );
        // A very long strip could reach past the position table.
        let most = self.config.vision_config.max_tokens_a_side();
        let grid = (grid.0.min(most), grid.1.min(most));
        let view = View::new(
            std::slice::from_ref(image),
            treatment,
            (grid.0 * token, grid.1 * token),
            grid,
        );
        (
            format!("{}{}{}", self.start, marker.repeat(view.tokens()), self.end),
            view,
        )
    }
}

impl VlmFamily for Gemma4 {
    fn decoder(&self) -> &DecoderSpec {
        &self.decoder
    }

    fn markers(&self) -> Markers {
        Markers {
            image: self.image_token.clone(),
            video: vec![VIDEO_TOKEN.into()],
            visual_ids: vec![self.config.image_token_id, self.video_token_id],
        }
    }

    fn image_layout(&self, image: &Image, _: Treatment) -> Layout {
        let (text, view) = self.view(image, Treatment::Picture, &self.image_token);
        Layout {
            text,
            views: vec![view],
        }
    }

    fn video_layout(&self, frames: &[Image]) -> Option<Layout> {
        let stamped = |frame: &Image| {
            let ((text, view), seconds) = (
                self.view(frame, Treatment::Video, VIDEO_TOKEN),
                frame.time().unwrap_or(0.0) as u64,
            );
            (
                format!("{:02}:{:02} {text}", seconds / 60, seconds % 60),
                view,
            )
        };
        let (texts, views): (Vec<_>, _) = frames.iter().map(stamped).unzip();
        Some(Layout {
            text: texts.join(" "),
            views,
        })
    }

    fn sample(&self, video: &Video, most: usize) -> Vec<usize> {
        video.evenly(most.min(self.videos.num_frames))
    }

    fn pixels(&self, view: &View, frames: &[RgbImage]) -> Vec<Pixels> {
        let mut pixels = self.settings(view.treatment).pixels.pixels(
            frames,
            view.size,
            self.config.vision_config.patch(),
        );
        pixels.layout.channels_last = true;
        // The model itself moves the processor's 0 to 1 to between -1 and 1.
        pixels
            .layout
            .levels
            .as_flattened_mut()
            .iter_mut()
            .for_each(|level| *level = 2.0 * (*level - 0.5));
        vec![pixels]
    }

    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)> {
        let model = weights.at("model");
        ["audio_tower.", "embed_audio."]
            .iter()
            .for_each(|name| model.ignore(name));
        let tower = Tower::load(&model, &self.config.vision_config, self.decoder.hidden_size)?;
        Ok((
            Box::new(tower),
            Decoder::load(
                &model.at("language_model"),
                weights,
                self.config.tie_word_embeddings,
                &self.decoder,
            )?,
        ))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn budgets_give_the_published_token_counts() {
        let grid = |size, budget| super::token_grid(size, budget, 48);
        assert_eq!(
            [
                grid((1280, 720), 280),
                grid((1280, 720), 70),
                grid((3000, 12), 70)
            ],
            [(22, 12), (11, 6), (70, 1)]
        );
    }
}
