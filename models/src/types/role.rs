//! What an engine uses its models for.

use serde::{Deserialize, Serialize};

/// What an engine uses a model for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The vision-language model.
    Model,
    Embedder,
    SpeechModel,
    Grounder,
    Segmenter,
    OcrModel,
    DepthModel,
    CameraModel,
}

impl Role {
    /// The models behind the perception tools.
    pub const PERCEPTION: [Self; 5] = [
        Self::Grounder,
        Self::Segmenter,
        Self::OcrModel,
        Self::DepthModel,
        Self::CameraModel,
    ];

    /// The config key that names its model.
    pub fn key(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Embedder => "embedder",
            Self::SpeechModel => "speech_model",
            Self::Grounder => "grounder",
            Self::Segmenter => "segmenter",
            Self::OcrModel => "ocr_model",
            Self::DepthModel => "depth_model",
            Self::CameraModel => "camera_model",
        }
    }

    /// The flag that names its model.
    pub fn flag(self) -> String {
        format!("--{}", self.key().replace('_', "-"))
    }
}
