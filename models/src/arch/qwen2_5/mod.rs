//! Qwen2.5-VL. A video is one run of tokens, and its positions tell each pair of frames' time.

mod config;
mod tower;

use config::Config;
use tower::Tower;
use vlrig_media::{Media, RgbImage, Video};

use crate::arch::ImageTower;
use crate::arch::memory_profile::{CacheProfile, FrameTokens, MemoryProfile, VlmProfile};
use crate::arch::qwen::ImageSettings;
use crate::arch::vlm::VlmFamily;
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::decoder::{Decoder, DecoderSpec};
use crate::nn::patches::Pixels;
use crate::text::{Layout, Markers, Tokenizer, Treatment, View};
use crate::types::{Image, Result, Size};

/// Its processor would take every frame. Qwen's own tools sample at this rate, within these bounds.
const FRAMES_PER_SECOND: f64 = 2.0;
const FRAMES: (usize, usize) = (4, 768);

struct Qwen25 {
    config: Config,
    decoder: DecoderSpec,
    images: ImageSettings,
    videos: ImageSettings,
    image_pad: String,
    video_pad: String,
}

pub fn open(checkpoint: &Checkpoint, tokenizer: &mut Tokenizer) -> Result<Box<dyn VlmFamily>> {
    let config = Config::read(checkpoint)?;
    Ok(Box::new(Qwen25 {
        decoder: config.decoder()?,
        images: checkpoint.image_settings(ImageSettings::defaults())?,
        videos: checkpoint.video_settings(ImageSettings::defaults())?,
        image_pad: tokenizer.control_token(checkpoint, config.image_token_id)?,
        video_pad: tokenizer.control_token(checkpoint, config.video_token_id)?,
        config,
    }))
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    /// The published processors' budget for a picture.
    const MAX_PIXELS: usize = 3584 * 3584;
    let config = Config::read(checkpoint)?;
    let (decoder, vision) = (config.decoder()?, &config.vision_config);
    let (hidden, inner) = (vision.hidden_size, vision.intermediate_size);
    let (patches, patch_size) = (
        vision.patching.merge().pow(2),
        3 * vision.patching.frames_per_patch() * vision.patching.patch().pow(2),
    );
    let tower = vision.depth * (hidden * (4 * hidden + 3 * inner + 7) + 2 * inner)
        + patch_size * hidden
        + patches * hidden * (patches * hidden + decoder.hidden_size + 4);
    let images = checkpoint.image_settings(ImageSettings::defaults());
    let pixels = images.map_or(MAX_PIXELS, |images: ImageSettings| images.max_pixels());
    Ok(MemoryProfile {
        parameters: tower + decoder.parameters(checkpoint.ties_head(config.is_tied())),
        activations: patches * (10 * hidden + 3 * inner + 2 * patch_size),
        input_tokens: pixels / vision.patching.token_pixels().pow(2),
        cache: CacheProfile::Sequences(Box::new(VlmProfile {
            tower_parameters: tower,
            visual_size: decoder.hidden_size,
            frame_tokens: FrameTokens::PerSquare(vision.patching.token_pixels()),
            decoder,
        })),
    })
}

/// From the first frame on, and short of the last, as transformers samples.
fn evenly(frame_count: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |step| step * frame_count / count)
}

/// Each frame's seconds after the first. An even sample of a whole video is taken to be exactly
/// even, as in training. Other frames, such as those that a harness has found, keep their own times.
fn seconds(frames: &[Image]) -> Vec<f64> {
    if let Some(Media::Video(video)) = frames[0].source().map(|source| source.media())
        && (frames.iter().map(Image::index)).eq(evenly(video.frame_count(), frames.len()))
    {
        let step = video.duration() / frames.len() as f64;
        return Vec::from_iter((0..frames.len()).map(|at| at as f64 * step));
    }
    let time = |frame: &Image| frame.time().unwrap_or(0.0);
    Vec::from_iter(frames.iter().map(|frame| time(frame) - time(&frames[0])))
}

impl Qwen25 {
    fn view(&self, frames: &[Image], treatment: Treatment, size: Size) -> View {
        let token = self.config.vision_config.patching.token_pixels();
        View::new(frames, treatment, size, (size.0 / token, size.1 / token))
    }
}

impl VlmFamily for Qwen25 {
    fn decoder(&self) -> &DecoderSpec {
        &self.decoder
    }

    fn markers(&self) -> Markers {
        Markers {
            image: self.image_pad.clone(),
            video: vec![self.video_pad.clone()],
            visual_ids: vec![self.config.image_token_id, self.config.video_token_id],
        }
    }

    fn image_layout(&self, image: &Image, _: Treatment) -> Layout {
        let size = (self.images).fit(
            image.size(),
            self.config.vision_config.patching.token_pixels(),
        );
        let view = self.view(std::slice::from_ref(image), Treatment::Picture, size);
        Layout {
            text: self.image_pad.repeat(view.tokens()),
            views: vec![view],
        }
    }

    fn video_layout(&self, frames: &[Image]) -> Option<Layout> {
        let vision = &self.config.vision_config;
        let size = self
            .videos
            .fit(frames.first()?.size(), vision.patching.token_pixels());
        let (group, mut latest) = (vision.patching.frames_per_patch(), 0);
        let groups = frames
            .chunks(group)
            .zip(seconds(frames).into_iter().step_by(group));
        let views = Vec::from_iter(groups.enumerate().map(|(index, (frames, seconds))| {
            // The margin keeps a whole number from rounding down. Time never runs backwards.
            let time = ((seconds * vision.tokens_per_second + 1e-6) as u32).clamp(latest, 1 << 22);
            let step = time - std::mem::replace(&mut latest, time);
            View {
                time_step: (index > 0).then_some(step),
                ..self.view(frames, Treatment::Video, size)
            }
        }));
        Some(Layout {
            text: self.video_pad.repeat(views.iter().map(View::tokens).sum()),
            views,
        })
    }

    fn sample(&self, video: &Video, most: usize) -> Vec<usize> {
        let (group, all) = (
            self.config.vision_config.patching.frames_per_patch(),
            video.frame_count(),
        );
        let wanted =
            ((video.duration() * FRAMES_PER_SECOND + 1e-6) as usize).clamp(FRAMES.0, FRAMES.1);
        let count = wanted.min(all).min(most);
        evenly(
            all,
            if count < group {
                count
            } else {
                count / group * group
            },
        )
        .collect()
    }

    fn pixels(&self, view: &View, frames: &[RgbImage]) -> Vec<Pixels> {
        let vision = &self.config.vision_config;
        let settings = match view.treatment {
            Treatment::Video => &self.videos,
            _ => &self.images,
        };
        let mut pixels = settings
            .pixels
            .pixels(frames, view.size, vision.patching.patch());
        (pixels.layout.block, pixels.layout.depth) =
            (vision.patching.merge(), vision.patching.frames_per_patch());
        vec![pixels]
    }

    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)> {
        let (model, outputs) = (weights.at("model"), self.decoder.hidden_size);
        let tower = Tower::load(&model.at("visual"), &self.config.vision_config, outputs)?;
        let text = model.at("language_model");
        let decoder = Decoder::load(&text, weights, self.config.is_tied(), &self.decoder)?;
        Ok((Box::new(tower), decoder))
    }
}
