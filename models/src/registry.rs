//! From a checkpoint's `model_type` to its architecture. This is the one place that names them all.

use std::path::Path;

use serde::Deserialize;

use crate::arch::bert::{self, Bert};
use crate::arch::depth::DepthFamily;
use crate::arch::embedder::EmbedderFamily;
use crate::arch::grounding::{DetectorFamily, SegmenterFamily};
use crate::arch::memory_profile::MemoryProfile;
use crate::arch::speech::SpeechFamily;
use crate::arch::vlm::VlmFamily;
use crate::arch::{
    clip, depth_anything, gemma, idefics3, owlv2, paddle_ocr, published, qwen, qwen2_5, sam, sam3,
    siglip, whisper,
};
use crate::checkpoint::{Access, CONFIG, Checkpoint, Pulled};
use crate::text::Tokenizer;
use crate::types::{ModelKind, Observer, Result, Role};

/// The `model_type` in `config.json`, how to open such a checkpoint, and what memory it needs.
type Family<Open, Profile = Profiler> = (&'static str, Open, Profile);
type Open<T> = fn(&Checkpoint) -> Result<Box<T>>;
type OpenVlm = fn(&Checkpoint, &mut Tokenizer) -> Result<Box<dyn VlmFamily>>;
/// With whether `config.json` alone shows that the model cannot give metres.
type OpenDepth = (Open<dyn DepthFamily>, fn(&Checkpoint) -> bool);
/// Reads `config.json`, and other settings only if they are there.
type Profiler = fn(&Checkpoint) -> Result<MemoryProfile>;

const VLMS: &[Family<OpenVlm>] = &[
    ("qwen3_vl", qwen::open_qwen3_vl, qwen::profile_qwen3_vl),
    ("qwen3_vl_moe", qwen::open_qwen3_vl, qwen::profile_qwen3_vl),
    ("qwen3_5", qwen::open_qwen3_5, qwen::profile_qwen3_5),
    ("qwen3_5_moe", qwen::open_qwen3_5, qwen::profile_qwen3_5),
    ("qwen2_5_vl", qwen2_5::open, qwen2_5::profile),
    ("gemma3", gemma::open_gemma3, gemma::profile_gemma3),
    ("gemma4", gemma::open_gemma4, gemma::profile_gemma4),
    ("idefics3", idefics3::open, idefics3::profile),
    ("smolvlm", idefics3::open, idefics3::profile),
    ("paddleocr_vl", paddle_ocr::open, paddle_ocr::profile),
];

const EMBEDDERS: &[Family<Open<dyn EmbedderFamily>>] = &[
    ("clip", clip::open, clip::profile),
    ("siglip", siglip::open, siglip::profile),
    ("siglip2", siglip::open, siglip::profile),
];

/// These run on the host, so they need none of a device's memory.
const TEXT_EMBEDDERS: &[Family<Open<Bert>, ()>] = &[("bert", bert::open, ())];

const SPEECH_MODELS: &[Family<Open<dyn SpeechFamily>>] =
    &[("whisper", whisper::open, whisper::profile)];

#[rustfmt::skip]
const DEPTH_MODELS: &[Family<OpenDepth>] = &[
    ("depth_anything", (depth_anything::open, depth_anything::lacks_scale), depth_anything::profile),
    ("da3", (depth_anything::open, depth_anything::lacks_scale), depth_anything::profile),
];

const DETECTORS: &[Family<Open<dyn DetectorFamily>>] = &[
    ("sam3", sam3::open, sam3::profile),
    ("sam3_video", sam3::open, sam3::profile),
    ("owlv2", owlv2::open, owlv2::profile),
];

const SEGMENTERS: &[Family<Open<dyn SegmenterFamily>>] = &[("sam", sam::open, sam::profile)];

/// Every family that runs on the device, with its kind in place of the way to open it.
fn device_families() -> Vec<Family<ModelKind>> {
    fn of<O>(kind: ModelKind, families: &[Family<O>]) -> Vec<Family<ModelKind>> {
        Vec::from_iter(
            families
                .iter()
                .map(|&(name, _, profile)| (name, kind, profile)),
        )
    }
    [
        of(ModelKind::Vlm, VLMS),
        of(ModelKind::Embedder, EMBEDDERS),
        of(ModelKind::Speech, SPEECH_MODELS),
        of(ModelKind::Depth, DEPTH_MODELS),
        of(ModelKind::Detector, DETECTORS),
        of(ModelKind::Segmenter, SEGMENTERS),
    ]
    .concat()
}

fn all_families() -> Vec<Family<ModelKind, ()>> {
    let on_device = (device_families().into_iter()).map(|(name, kind, _)| (name, kind, ()));
    let on_host = (TEXT_EMBEDDERS.iter()).map(|&(name, ..)| (name, ModelKind::TextEmbedder, ()));
    on_device.chain(on_host).collect()
}

pub fn open_vlm(checkpoint: &Checkpoint) -> Result<(Box<dyn VlmFamily>, Tokenizer)> {
    let open = fetch(VLMS, checkpoint)?;
    let mut tokenizer = Tokenizer::open(checkpoint)?;
    Ok((open(checkpoint, &mut tokenizer)?, tokenizer))
}

pub fn open_embedder(checkpoint: &Checkpoint) -> Result<Box<dyn EmbedderFamily>> {
    fetch(EMBEDDERS, checkpoint)?(checkpoint)
}

pub fn open_text_embedder(checkpoint: &Checkpoint) -> Result<Box<Bert>> {
    let (_, open, ()) = find(TEXT_EMBEDDERS, checkpoint, Some(Role::TextEmbedder))?;
    // A model that cannot be used is refused before its weights are downloaded.
    checkpoint.fetch_sentence_settings()?;
    let model = open(checkpoint)?;
    complete(checkpoint).map(|()| model)
}

pub fn open_speech_model(checkpoint: &Checkpoint) -> Result<Box<dyn SpeechFamily>> {
    fetch(SPEECH_MODELS, checkpoint)?(checkpoint)
}

pub fn open_depth_model(checkpoint: &Checkpoint) -> Result<Box<dyn DepthFamily>> {
    fetch(DEPTH_MODELS, checkpoint)?.0(checkpoint)
}

pub fn open_detector(checkpoint: &Checkpoint) -> Result<Box<dyn DetectorFamily>> {
    fetch(DETECTORS, checkpoint)?(checkpoint)
}

pub fn open_segmenter(checkpoint: &Checkpoint) -> Result<Box<dyn SegmenterFamily>> {
    fetch(SEGMENTERS, checkpoint)?(checkpoint)
}

/// Whether it is a depth model that cannot give metres. Nothing is downloaded.
pub fn lacks_scale(checkpoint: &Checkpoint) -> bool {
    find(DEPTH_MODELS, checkpoint, None)
        .is_ok_and(|(_, (_, lacks_scale), _)| lacks_scale(checkpoint))
}

/// What a model in `role` needs of a device's memory. Nothing is downloaded.
pub fn profile(checkpoint: &Checkpoint, role: Role) -> Result<MemoryProfile> {
    let mut families = device_families();
    families.retain(|&(_, kind, _)| kind == role.kind());
    let (.., profile) = find(&families, checkpoint, Some(role))?;
    profile(checkpoint)
}

/// Downloads the files that the checkpoint's family needs, and that this machine lacks.
pub fn complete(checkpoint: &Checkpoint) -> Result<()> {
    let model_type = (checkpoint.json::<Architecture>(CONFIG)?).model_type(checkpoint)?;
    let mut families = all_families().into_iter();
    let kind = families
        .find(|(name, ..)| *name == model_type)
        .map(|it| it.1);
    if kind == Some(ModelKind::TextEmbedder) {
        checkpoint.fetch_sentence_settings()?;
    }
    checkpoint.complete(kind, published::base_of)
}

/// Brings the files that `name` needs into the Hugging Face cache, at the latest commit of its
/// revision unless `offline`, and copies them into `copy_to` if that is given.
pub fn pull(
    name: &str,
    copy_to: Option<&Path>,
    offline: bool,
    observer: &Observer,
) -> Result<Pulled> {
    let access = if offline {
        Access::Offline
    } else {
        Access::Refresh
    };
    let checkpoint = Checkpoint::locate(name, access, observer)?;
    fetch(&all_families(), &checkpoint)?;
    checkpoint.export(copy_to)
}

#[derive(Deserialize)]
struct Architecture {
    model_type: Option<String>,
    /// Depth Anything 3 is not a transformers model, and has only this.
    model_name: Option<serde_json::Value>,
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

/// Picks the checkpoint's family, and only then fetches its weights.
fn fetch<O: Copy, P: Copy>(families: &[Family<O, P>], checkpoint: &Checkpoint) -> Result<O> {
    let (_, open, _) = find(families, checkpoint, None)?;
    complete(checkpoint).map(|()| open)
}

/// The checkpoint's family. If it is none of `families`, the error names the flag of `role`.
fn find<O: Copy, P: Copy>(
    families: &[Family<O, P>],
    checkpoint: &Checkpoint,
    role: Option<Role>,
) -> Result<Family<O, P>> {
    let architecture: Architecture = checkpoint.json(CONFIG)?;
    let model_type = architecture.model_type(checkpoint)?;
    let Some(&family) = families.iter().find(|(name, ..)| *name == model_type) else {
        let names = Vec::from_iter(families.iter().map(|(name, ..)| *name)).join(", ");
        let purpose = role.map_or(String::new(), |role| format!(" for {}", role.flag()));
        let example = match role {
            Some(Role::TextEmbedder) => format!(", such as {}", bert::KNOWN_TO_WORK),
            Some(Role::Model) => {
                ", or run it in another server and give --model openai:NAME".into()
            }
            _ => String::new(),
        };
        return Err(checkpoint.error(format!(
            "the architecture {model_type:?} is not supported{purpose}; choose a model whose type is one of: {names}{example}"
        )));
    };
    checkpoint.check_quantization().map(|()| family)
}
