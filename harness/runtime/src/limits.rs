//! The protocol that the host holds every harness to.

use std::time::Duration;

use vlrig_media::ProsodyNorms;
use vlrig_web::WebSettings;

/// What a harness may use. Calls, time and memory are counted anew for each `ingest` and `answer`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// K: the most images in one request.
    pub frames: usize,
    /// How many frames of a video a harness is told to index, at most.
    pub pool: usize,
    /// Video frames are shrunk to this long side, in pixels. Pictures are left alone.
    pub frame_side: u32,
    /// The most tokens that one request generates.
    pub max_tokens: usize,
    /// The most calls to the engine: `generate`, `embed`, `transcribe` and the others together.
    pub max_calls: usize,
    /// The script's CPU time, without that of its calls to the engine.
    pub script_timeout: Duration,
    /// The script's heap, in bytes.
    pub script_memory: usize,
    /// Seeds `Math.random`, together with the question.
    pub seed: u64,
    /// What `prosody` calls low and high.
    pub prosody: ProsodyNorms,
    /// What serves searches and pages.
    pub web: WebSettings,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            frames: 40,
            pool: 320,
            frame_side: 640,
            max_tokens: 1024,
            max_calls: 1000,
            script_timeout: Duration::from_secs(10),
            script_memory: 256 << 20,
            seed: 0,
            prosody: ProsodyNorms::default(),
            web: WebSettings::default(),
        }
    }
}
