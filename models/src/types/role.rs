//! What an engine uses its models for. Each fact about a role is stated once, in the table below.

use serde::{Deserialize, Serialize};

/// Which of the traits in `arch` a model implements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModelKind {
    Vlm,
    Embedder,
    TextEmbedder,
    Speech,
    Depth,
    Detector,
    Segmenter,
}

impl ModelKind {
    /// Whether its checkpoints have a tokenizer.
    pub fn reads_text(self) -> bool {
        matches!(
            self,
            Self::Vlm | Self::Embedder | Self::TextEmbedder | Self::Speech | Self::Detector
        )
    }
}

macro_rules! roles {
    (general { $($general:ident: $facts:tt,)* } perception { $($tool:ident: $tool_facts:tt,)* }) => {
        /// What an engine uses a model for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Role { $($general,)* $($tool,)* }

        impl Role {
            pub const ALL: &[Self] = &[$(Self::$general,)* $(Self::$tool,)*];

            /// The models behind the perception tools.
            pub const PERCEPTION: [Self; [$(Role::$tool),*].len()] = [$(Self::$tool),*];

            fn facts(self) -> (&'static str, ModelKind, &'static str) {
                match self { $(Self::$general => $facts,)* $(Self::$tool => $tool_facts,)* }
            }
        }
    };
}

// Each role's config key, the kind of model that it takes, and its flag's help.
roles! {
    general {
        Model: ("model", ModelKind::Vlm, "The vision-language model: a Hub id, a folder or a GGUF file"),
        Embedder: ("embedder", ModelKind::Embedder, "The image and text embedder: a Hub id or a folder"),
        SpeechModel: ("speech_model", ModelKind::Speech, "The speech recogniser: a Hub id or a folder"),
        TextEmbedder: ("text_embedder", ModelKind::TextEmbedder, "The model that finds speech and subtitles by meaning, or none"),
    }
    perception {
        Grounder: ("grounder", ModelKind::Detector, "The model that finds what a phrase names, or none"),
        Segmenter: ("segmenter", ModelKind::Segmenter, "The model that outlines objects, or none"),
        OcrModel: ("ocr_model", ModelKind::Vlm, "The model that reads text, or none for the vision-language model"),
        DepthModel: ("depth_model", ModelKind::Depth, "The model that estimates depth, or none"),
        CameraModel: ("camera_model", ModelKind::Depth, "The model that estimates camera poses, or none"),
    }
}

impl Role {
    /// The config key that names its model.
    pub fn key(self) -> &'static str {
        self.facts().0
    }

    /// The flag that names its model.
    pub fn flag(self) -> String {
        format!("--{}", self.key().replace('_', "-"))
    }

    /// What `--help` says of that flag.
    pub fn help(self) -> &'static str {
        self.facts().2
    }

    /// Whether `none` turns it off.
    pub(crate) fn can_be_none(self) -> bool {
        self == Self::TextEmbedder || Self::PERCEPTION.contains(&self)
    }

    pub(crate) fn kind(self) -> ModelKind {
        self.facts().1
    }
}
