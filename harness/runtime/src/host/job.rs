//! What a script is started with: the argument of `start` in `programs/host/main.js`.

use serde::Serialize;
use serde_json::{Map, Value};
use vlrig_models::Protocol;

use super::handles::{Handle, HandleId, MediaInfo};
use crate::item::{Labelling, Turn};

#[derive(Serialize)]
pub struct Input<'a> {
    /// Absent for code that a model wrote.
    pub limits: Option<ScriptLimits>,
    /// The value of each param.
    pub settings: &'a Map<String, Value>,
    /// The state from which `Math.random` starts.
    pub seed: [u32; 4],
    pub task: Task<'a>,
}

/// The export `limits` of the module `"vlrig"`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScriptLimits {
    frames: usize,
    pool: usize,
    max_tokens: usize,
    max_calls: usize,
}

impl From<&Protocol> for ScriptLimits {
    fn from(protocol: &Protocol) -> Self {
        Self {
            frames: protocol.frames,
            pool: protocol.pool,
            max_tokens: protocol.max_tokens,
            max_calls: protocol.max_calls,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Task<'a> {
    /// Checks the harness's exports, and reports them.
    Describe,
    Ingest {
        video: Handle<MediaInfo>,
    },
    Answer {
        question: &'a str,
        options: &'a [String],
        labelling: Option<&'a Labelling>,
        history: &'a [Turn],
        media: Vec<Handle<MediaInfo>>,
        memories: Vec<Packed<'a>>,
    },
    /// Runs a module that a model wrote, with these globals.
    Code {
        bindings: Packed<'a>,
    },
}

/// Values from another context, as `pack` in `programs/host/values.js` wrote them.
#[derive(Serialize)]
pub struct Packed<'a> {
    pub json: &'a str,
    /// What the ids of their handles have grown by in this host's table.
    pub first_handle: HandleId,
}

pub fn random_state(seed: u64, salt: &[u8]) -> [u32; 4] {
    let hash = blake3::Hasher::new()
        .update(&seed.to_le_bytes())
        .update(salt)
        .finalize();
    let (words, _) = hash.as_bytes().as_chunks();
    std::array::from_fn(|i| u32::from_le_bytes(words[i]))
}
