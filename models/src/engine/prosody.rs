//! How the voice in a recording sounds, behind the disk cache. It needs no model.

use vlrig_media::Prosody;

use super::Engine;
use crate::cache::Kind;
use crate::types::{Result, Source};

impl Engine {
    /// A source without sound has none of the features.
    pub fn prosody(&self, source: &Source) -> Result<Prosody> {
        if !source.has_sound() {
            return Ok(Prosody::default());
        }
        let shared = &self.shared;
        let key = (source.audio_digest()).and(format!("prosody {}", Prosody::VERSION));
        if let Some(known) = shared.recall(Kind::Speech, key) {
            return Ok(known);
        }
        let measure = || -> Result<Prosody> {
            let samples = source.audio()?;
            Ok(Prosody::measure(&samples.unwrap_or_default()))
        };
        let prosody = shared
            .stopwatch
            .time(|stage| &mut stage.prepare_sound, measure)?;
        shared.remember(Kind::Speech, key, &prosody);
        Ok(prosody)
    }
}
