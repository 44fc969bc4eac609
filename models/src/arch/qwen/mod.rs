//! Qwen3-VL and Qwen3.5: one vision tower and prompt format over two decoders, each dense or with experts.

mod config;
mod sizing;
mod tower;

pub use config::Patching;
use config::{Config, Qwen3Text, Qwen35Text, VisionConfig};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use sizing::ImageSettings;
use sizing::VideoSettings;
use tower::Tower;
use vlrig_media::{RgbImage, Video};

use crate::arch::ImageTower;
use crate::arch::memory_profile::{CacheProfile, FrameTokens, MemoryProfile, VlmProfile};
use crate::arch::vlm::VlmFamily;
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::decoder::{Decoder, DecoderSpec};
use crate::nn::patches::Pixels;
use crate::text::{Layout, Markers, Tokenizer, Treatment, View};
use crate::types::{Image, Result, Size};

pub fn open_qwen3_vl(
    checkpoint: &Checkpoint,
    tokenizer: &mut Tokenizer,
) -> Result<Box<dyn VlmFamily>> {
    open(
        checkpoint,
        tokenizer,
        config::qwen3_vl_defaults(),
        Qwen3Text::spec,
    )
}

pub fn open_qwen3_5(
    checkpoint: &Checkpoint,
    tokenizer: &mut Tokenizer,
) -> Result<Box<dyn VlmFamily>> {
    open(
        checkpoint,
        tokenizer,
        config::qwen3_5_defaults(),
        Qwen35Text::spec,
    )
}

pub fn profile_qwen3_vl(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    profile(checkpoint, config::qwen3_vl_defaults(), Qwen3Text::spec)
}

pub fn profile_qwen3_5(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    profile(checkpoint, config::qwen3_5_defaults(), Qwen35Text::spec)
}

fn profile<Text: DeserializeOwned>(
    checkpoint: &Checkpoint,
    defaults: Value,
    spec: fn(&Text) -> Result<DecoderSpec>,
) -> Result<MemoryProfile> {
    /// The published processors' budget for a picture.
    const MAX_PIXELS: usize = 4096 * 4096;
    let config = Config::<Text>::read(checkpoint, defaults)?;
    let (decoder, vision) = (spec(&config.text_config)?, &config.vision_config);
    let (encoder, patches) = (vision.encoder(), vision.patching.merge().pow(2));
    let patch_size = 3 * vision.patching.frames_per_patch() * vision.patching.patch().pow(2);
    let (mergers, block) = (
        1 + vision.deepstack_visual_indexes.len(),
        patches * encoder.hidden_size,
    );
    let tower = encoder.parameters()
        + (patch_size + vision.num_position_embeddings.get()) * encoder.hidden_size
        + mergers * block * (block + decoder.hidden_size + 4);
    let images = checkpoint.image_settings(ImageSettings::defaults());
    let pixels = images.map_or(MAX_PIXELS, |images: ImageSettings| images.max_pixels());
    Ok(MemoryProfile {
        parameters: tower + decoder.parameters(checkpoint.ties_head(config.tie_word_embeddings)),
        activations: patches * encoder.activations(patch_size) + mergers * decoder.hidden_size,
        input_tokens: pixels / vision.patching.token_pixels().pow(2),
        cache: CacheProfile::Sequences(Box::new(VlmProfile {
            tower_parameters: tower,
            visual_size: mergers * decoder.hidden_size,
            frame_tokens: FrameTokens::PerSquare(vision.patching.token_pixels()),
            decoder,
        })),
    })
}

struct Qwen {
    decoder: DecoderSpec,
    tied: bool,
    vision: VisionConfig,
    images: ImageSettings,
    videos: VideoSettings,
    visual_ids: Vec<u32>,
    image_pad: String,
    video_pad: String,
    start: String,
    end: String,
}

fn open<Text: DeserializeOwned>(
    checkpoint: &Checkpoint,
    tokenizer: &mut Tokenizer,
    defaults: Value,
    spec: fn(&Text) -> Result<DecoderSpec>,
) -> Result<Box<dyn VlmFamily>> {
    let config = Config::<Text>::read(checkpoint, defaults)?;
    let mut token = |id| tokenizer.control_token(checkpoint, id);
    Ok(Box::new(Qwen {
        decoder: spec(&config.text_config)?,
        tied: config.tie_word_embeddings,
        images: checkpoint.image_settings(ImageSettings::defaults())?,
        videos: checkpoint.video_settings(VideoSettings::defaults())?,
        visual_ids: vec![config.image_token_id, config.video_token_id],
        image_pad: token(config.image_token_id)?,
        video_pad: token(config.video_token_id)?,
        start: token(config.vision_start_token_id)?,
        end: token(config.vision_end_token_id)?,
        vision: config.vision_config,
    }))
}

impl Qwen {
    fn view(&self, frames: &[Image], treatment: Treatment, size: Size) -> View {
        let token = self.vision.patching.token_pixels();
        View::new(frames, treatment, size, (size.0 / token, size.1 / token))
    }
}

impl VlmFamily for Qwen {
    fn decoder(&self) -> &DecoderSpec {
        &self.decoder
    }

    /// Each group of frames brings its own start and end, so the template's pair is dropped.
    fn markers(&self) -> Markers {
        let Self {
            start,
            end,
            video_pad,
            ..
        } = self;
        Markers {
            image: self.image_pad.clone(),
            video: vec![format!("{start}{video_pad}{end}"), video_pad.clone()],
            visual_ids: self.visual_ids.clone(),
        }
    }

    fn image_layout(&self, image: &Image, _: Treatment) -> Layout {
        let size = self
            .images
            .fit(image.size(), self.vision.patching.token_pixels());
        let view = self.view(std::slice::from_ref(image), Treatment::Picture, size);
        Layout {
            text: self.image_pad.repeat(view.tokens()),
            views: vec![view],
        }
    }

    fn video_layout(&self, frames: &[Image]) -> Option<Layout> {
        let group = self.vision.patching.frames_per_patch();
        let size = self.videos.fit(
            frames.first()?.size(),
            frames.len(),
            group,
            self.vision.patching.token_pixels(),
        );
        let views: Vec<_> = frames
            .chunks(group)
            .map(|frames| self.view(frames, Treatment::Video, size))
            .collect();
        let stamped = |view: &View| {
            let [first, last] = [view.frames.first(), view.frames.last()]
                .map(|frame| frame.and_then(Image::time).unwrap_or(0.0));
            format!(
                "<{:.1} seconds>{}{}{}",
                (first + last) / 2.0,
                self.start,
                self.video_pad.repeat(view.tokens()),
                self.end
            )
        };
        Some(Layout {
            text: views.iter().map(stamped).collect(),
            views,
        })
    }

    fn sample(&self, video: &Video, most: usize) -> Vec<usize> {
        self.videos
            .sample(video.frame_count(), video.duration(), most)
    }

    fn pixels(&self, view: &View, frames: &[RgbImage]) -> Vec<Pixels> {
        let settings = if view.treatment == Treatment::Video {
            &self.videos.pixels
        } else {
            &self.images.pixels
        };
        let mut pixels = settings.pixels(frames, view.size, self.vision.patching.patch());
        // The patches of one visual token are neighbours, and a picture is repeated along time.
        (pixels.layout.block, pixels.layout.depth) = (
            self.vision.patching.merge(),
            self.vision.patching.frames_per_patch(),
        );
        vec![pixels]
    }

    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)> {
        // The head for speculative decoding, which transformers leaves out too.
        weights.ignore("mtp.");
        let tower = Tower::load(
            &weights.at("model.visual"),
            &self.vision,
            self.decoder.hidden_size,
        )?;
        Ok((
            Box::new(tower),
            Decoder::load(
                &weights.at("model.language_model"),
                weights,
                self.tied,
                &self.decoder,
            )?,
        ))
    }
}
