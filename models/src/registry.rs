//! From a checkpoint's `model_type` to its architecture. This is the one place that names them all.

use serde::Deserialize;

use crate::arch::depth_anything::{self, DepthAnything};
use crate::arch::embedder::EmbedderFamily;
use crate::arch::grounding::{Detector, Segmenter};
use crate::arch::memory_profile::MemoryProfile;
use crate::arch::vlm::VlmFamily;
use crate::arch::whisper::{self, Whisper};
use crate::arch::{clip, gemma, idefics3, owlv2, paddle_ocr, qwen, sam, sam3, siglip};
use crate::checkpoint::{CONFIG, Checkpoint};
use crate::engine::{ModelHandle, Registration};
use crate::text::Tokenizer;
use crate::types::{Result, Role};

#[derive(Clone, Copy)]
enum Opener {
    Vlm(fn(&Checkpoint, &mut Tokenizer) -> Result<Box<dyn VlmFamily>>),
    Embedder(fn(&Checkpoint) -> Result<Box<dyn EmbedderFamily>>),
    Speech(fn(&Checkpoint) -> Result<Whisper>),
    Detector(fn(&Checkpoint, Registration) -> Result<Box<dyn Detector>>),
    Depth(fn(&Checkpoint, Registration) -> Result<ModelHandle<DepthAnything>>),
    Segmenter(fn(&Checkpoint, Registration) -> Result<Box<dyn Segmenter>>),
}

impl Opener {
    fn serves(self, role: Role) -> bool {
        match self {
            Self::Vlm(_) => matches!(role, Role::Model | Role::OcrModel),
            Self::Embedder(_) => role == Role::Embedder,
            Self::Speech(_) => role == Role::SpeechModel,
            Self::Detector(_) => role == Role::Grounder,
            Self::Depth(_) => matches!(role, Role::DepthModel | Role::CameraModel),
            Self::Segmenter(_) => role == Role::Segmenter,
        }
    }
}

/// Reads `config.json`, and other settings only if they are there.
type Profiler = fn(&Checkpoint) -> Result<MemoryProfile>;

/// By the `model_type` in `config.json`.
#[rustfmt::skip]
const FAMILIES: &[(&str, Opener, Profiler)] = &[
    ("qwen3_vl", Opener::Vlm(qwen::open_qwen3_vl), qwen::profile_qwen3_vl),
    ("qwen3_5", Opener::Vlm(qwen::open_qwen3_5), qwen::profile_qwen3_5),
    ("gemma3", Opener::Vlm(gemma::open_gemma3), gemma::profile_gemma3),
    ("gemma4", Opener::Vlm(gemma::open_gemma4), gemma::profile_gemma4),
    ("idefics3", Opener::Vlm(idefics3::open), idefics3::profile),
    ("smolvlm", Opener::Vlm(idefics3::open), idefics3::profile),
    ("paddleocr_vl", Opener::Vlm(paddle_ocr::open), paddle_ocr::profile),
    ("clip", Opener::Embedder(clip::open), clip::profile),
    ("siglip", Opener::Embedder(siglip::open), siglip::profile),
    ("whisper", Opener::Speech(whisper::open), whisper::profile),
    ("depth_anything", Opener::Depth(depth_anything::open), depth_anything::profile),
    ("da3", Opener::Depth(depth_anything::open), depth_anything::profile),
    ("sam3", Opener::Detector(sam3::open), sam3::profile),
    ("sam3_video", Opener::Detector(sam3::open), sam3::profile),
    ("owlv2", Opener::Detector(owlv2::open), owlv2::profile),
    ("sam", Opener::Segmenter(sam::open), sam::profile),
];

/// What a model in `role` needs of a device's memory. Nothing is downloaded.
pub fn profile(checkpoint: &Checkpoint, role: Role) -> Result<MemoryProfile> {
    let (_, profile) = find(checkpoint, Some(role))?;
    profile(checkpoint)
}

const WRONG_KIND: &str = "the role chose the kind of opener";

pub fn open_vlm(checkpoint: &Checkpoint) -> Result<(Box<dyn VlmFamily>, Tokenizer)> {
    let Opener::Vlm(open) = fetch(checkpoint, Some(Role::Model))? else {
        unreachable!("{WRONG_KIND}")
    };
    let mut tokenizer = Tokenizer::open(checkpoint)?;
    Ok((open(checkpoint, &mut tokenizer)?, tokenizer))
}

pub fn open_embedder(checkpoint: &Checkpoint) -> Result<Box<dyn EmbedderFamily>> {
    match fetch(checkpoint, Some(Role::Embedder))? {
        Opener::Embedder(open) => open(checkpoint),
        _ => unreachable!("{WRONG_KIND}"),
    }
}

pub fn open_speech_model(checkpoint: &Checkpoint) -> Result<Whisper> {
    match fetch(checkpoint, Some(Role::SpeechModel))? {
        Opener::Speech(open) => open(checkpoint),
        _ => unreachable!("{WRONG_KIND}"),
    }
}

pub fn open_detector(checkpoint: &Checkpoint, engine: Registration) -> Result<Box<dyn Detector>> {
    match fetch(checkpoint, Some(Role::Grounder))? {
        Opener::Detector(open) => open(checkpoint, engine),
        _ => unreachable!("{WRONG_KIND}"),
    }
}

pub fn open_segmenter(checkpoint: &Checkpoint, engine: Registration) -> Result<Box<dyn Segmenter>> {
    match fetch(checkpoint, Some(Role::Segmenter))? {
        Opener::Segmenter(open) => open(checkpoint, engine),
        _ => unreachable!("{WRONG_KIND}"),
    }
}

/// One kind of model serves as the depth and the camera model.
pub fn open_geometry_model(
    checkpoint: &Checkpoint,
    engine: Registration,
) -> Result<ModelHandle<DepthAnything>> {
    match fetch(checkpoint, Some(Role::DepthModel))? {
        Opener::Depth(open) => open(checkpoint, engine),
        _ => unreachable!("{WRONG_KIND}"),
    }
}

/// Whether the checkpoint needs a tokenizer.
pub fn reads_text(checkpoint: &Checkpoint) -> Result<bool> {
    let model_type = checkpoint
        .json::<Architecture>(CONFIG)?
        .model_type(checkpoint)?;
    let is_wordless = |(name, opener, _): &(&str, Opener, Profiler)| {
        *name == model_type && matches!(opener, Opener::Depth(_) | Opener::Segmenter(_))
    };
    Ok(!FAMILIES.iter().any(is_wordless))
}

#[derive(Deserialize)]
struct Architecture {
    model_type: Option<String>,
    /// Depth Anything 3 is not a transformers model, and has only this.
    model_name: Option<serde_json::Value>,
    quantization_config: Option<serde_json::Value>,
}

impl Architecture {
    fn model_type(&self, checkpoint: &Checkpoint) -> Result<String> {
        let name = self.model_name.as_ref().and_then(|name| name.as_str());
        let da3 = name.filter(|name| name.to_ascii_lowercase().starts_with("da3"));
        let model_type = self.model_type.clone().or(da3.map(|_| "da3".into()));
        model_type.ok_or_else(|| {
            checkpoint.error(format!(
                "{CONFIG} has no model_type; compare it with the published one"
            ))
        })
    }
}

/// Downloads the rest of a checkpoint of any supported architecture.
pub fn download(checkpoint: &Checkpoint) -> Result<()> {
    fetch(checkpoint, None).map(drop)
}

/// Picks the checkpoint's family, and only then fetches its weights.
fn fetch(checkpoint: &Checkpoint, role: Option<Role>) -> Result<Opener> {
    let (opener, _) = find(checkpoint, role)?;
    checkpoint.complete().map(|()| opener)
}

/// The checkpoint's family, among those that can have `role`.
fn find(checkpoint: &Checkpoint, role: Option<Role>) -> Result<(Opener, Profiler)> {
    let architecture: Architecture = checkpoint.json(CONFIG)?;
    let model_type = architecture.model_type(checkpoint)?;
    let accepted =
        || (FAMILIES.iter()).filter(|(_, opener, _)| role.is_none_or(|role| opener.serves(role)));
    let Some(&(_, opener, profile)) = accepted().find(|(name, ..)| *name == model_type) else {
        let names: Vec<_> = accepted().map(|(name, ..)| *name).collect();
        let purpose = role.map_or(String::new(), |role| format!(" for {}", role.flag()));
        return Err(checkpoint.error(format!("the architecture {model_type:?} is not supported{purpose}; choose a model whose type is one of: {}", names.join(", "))));
    };
    if architecture.quantization_config.is_some() {
        return Err(
            checkpoint.error("quantised checkpoints are not supported; choose the BF16 one")
        );
    }
    Ok((opener, profile))
}
