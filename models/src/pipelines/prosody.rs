//! How the voice in a recording sounds, behind the disk cache. It needs no model.

use vlrig_media::Prosody;

use super::context::Context;
use crate::cache::CacheKind;
use crate::types::{Result, Source};

pub fn measure(context: &Context, source: &Source) -> Result<Prosody> {
    if !source.has_sound() {
        return Ok(Prosody::default());
    }
    let key = (source.audio_digest()).and(format!("prosody {}", Prosody::VERSION));
    if let Some(known) = context.disk.cache_get(CacheKind::Speech, key) {
        return Ok(known);
    }
    let measure = || -> Result<Prosody> {
        let samples = source.samples(context.settings.cache_dir.as_deref())?;
        Ok(Prosody::of(&samples)?)
    };
    let prosody = context.time(|stage| &mut stage.prepare_sound, measure)?;
    context.disk.cache_put(CacheKind::Speech, key, &prosody);
    Ok(prosody)
}
