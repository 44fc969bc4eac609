//! What an engine runs, and where.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use crate::checkpoint::Access;
use crate::engine::Workload;
use crate::types::{Observer, Result, Role};

#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The vision-language model: a Hub id (`OWNER/NAME[@REVISION]`) or a folder.
    pub model: String,
    /// What may take the place of `model` on a GPU that is too small for it.
    pub smaller_models: Option<SmallerModels>,
    /// The other VLMs that will run, such as a judge, so that the memory plan has room for them.
    pub second_models: Vec<String>,
    /// The image and text embedder, named likewise.
    pub embedder: String,
    /// The speech recogniser, named likewise.
    pub speech_model: String,
    /// Finds what a phrase names. This and the next four are `None` where there is to be none.
    pub grounder: Option<String>,
    /// Outlines what a box or points mark.
    pub segmenter: Option<String>,
    /// Reads text; without one the vision-language model does.
    pub ocr_model: Option<String>,
    pub depth_model: Option<String>,
    /// Estimates the poses of several views.
    pub camera_model: Option<String>,
    /// The roles whose models nobody asked for by name. If one cannot be had, harnesses are told
    /// that its tool is missing; for the others, using the tool fails.
    pub optional_models: BTreeSet<Role>,
    /// The long side that depth and pose are estimated at; `None` is the model's own, and 0 the
    /// picture's.
    pub depth_side: Option<u32>,
    /// The most memory that the models, their caches and their work may take together. `None`
    /// leaves it to the device's free memory.
    pub memory_bytes: Option<u64>,
    /// The same for the models' weights alone.
    pub model_memory_bytes: Option<u64>,
    pub workload: Workload,
    pub device: DeviceChoice,
    /// Threads for CPU kernels; 0 is one for each core.
    pub threads: usize,
    /// Runs plain candle operations in place of the fused kernels.
    pub reference_kernels: bool,
    /// Never opens a connection.
    pub offline: bool,
    /// Where derived data is kept; `None` keeps nothing on disk.
    pub cache_dir: Option<PathBuf>,
    /// The budget for each kind of entry on disk.
    pub disk_cache_bytes: u64,
    /// The budget for visual tokens that no request is using. Where this and the next three are
    /// `None`, the memory plan chooses.
    pub visual_cache_bytes: Option<u64>,
    /// The budget for keys, values and recurrent states.
    pub kv_cache_bytes: Option<u64>,
    /// The most sequences in one step.
    pub max_batch: Option<usize>,
    /// The most tokens of prompts and pictures in one step.
    pub step_tokens: Option<usize>,
    /// Whether a model that can think first does so; `None` leaves it to the chat template.
    pub thinking: Option<bool>,
    /// Whether video frames are cut into tiles as pictures are, in families that tile.
    pub tile_frames: bool,
    /// The one sound track to hear, from 1; `None` hears those that belong together.
    pub audio_track: Option<NonZeroU16>,
    /// Whether an evaluation uses media that lack part of their declared length.
    pub accept_truncated: bool,
    pub observer: Observer,
}

/// The largest of these that has room for `workload` is used, or else the smallest.
#[derive(Clone)]
pub struct SmallerModels {
    /// Largest first.
    pub names: Vec<String>,
    pub workload: Workload,
}

impl Settings {
    /// On the CPU, with no disk cache.
    pub fn new(model: impl Into<String>, embedder: impl Into<String>) -> Self {
        Self {
            model: model.into(),
            smaller_models: None,
            second_models: Vec::new(),
            embedder: embedder.into(),
            speech_model: "openai/whisper-base".into(),
            grounder: Some("google/owlv2-base-patch16-ensemble".into()),
            segmenter: Some("facebook/sam-vit-base".into()),
            ocr_model: None,
            depth_model: Some("depth-anything/Depth-Anything-V2-Small-hf".into()),
            camera_model: Some("depth-anything/DA3-SMALL".into()),
            optional_models: BTreeSet::new(),
            depth_side: None,
            memory_bytes: None,
            model_memory_bytes: None,
            workload: Workload {
                frames: 4,
                frame_side: 1024,
                max_tokens: 256,
            },
            device: DeviceChoice::Cpu,
            threads: 0,
            reference_kernels: false,
            offline: false,
            cache_dir: None,
            disk_cache_bytes: 4 << 30,
            visual_cache_bytes: None,
            kv_cache_bytes: None,
            max_batch: None,
            step_tokens: None,
            thinking: None,
            tile_frames: false,
            audio_track: None,
            accept_truncated: false,
            observer: Arc::new(|_| {}),
        }
    }

    pub(crate) fn access(&self) -> Access {
        match self.offline {
            true => Access::Offline,
            false => Access::CacheFirst,
        }
    }

    /// The name of the model that has `role`; `None` if there is to be none.
    pub fn model_for(&self, role: Role) -> Option<&str> {
        match role {
            Role::Model => Some(&self.model),
            Role::Embedder => Some(&self.embedder),
            Role::SpeechModel => Some(&self.speech_model),
            Role::Grounder => self.grounder.as_deref(),
            Role::Segmenter => self.segmenter.as_deref(),
            Role::OcrModel => self.ocr_model.as_deref(),
            Role::DepthModel => self.depth_model.as_deref(),
            Role::CameraModel => self.camera_model.as_deref(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    Cpu,
    /// By CUDA's ordinal.
    Cuda(usize),
}

impl DeviceChoice {
    /// The first GPU if this build can use one, or else the CPU.
    pub fn best() -> Self {
        #[cfg(feature = "cuda")]
        if cudarc::driver::CudaContext::device_count().is_ok_and(|count| count > 0) {
            return Self::Cuda(0);
        }
        Self::Cpu
    }
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choice = match text.to_ascii_lowercase().as_str() {
            "auto" => Some(Self::best()),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse::<u16>().ok())
                .map(|ordinal| Self::Cuda(ordinal.into())),
        };
        choice.ok_or_else(|| format!("{text:?} is not a device; use auto, cpu, cuda or cuda:N"))
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}
