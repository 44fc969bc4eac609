//! Long-form transcription, behind the disk cache.
//!
//! The caller's thread finds the speech (`vad`), cuts it into windows (`windows`), sees that each
//! passage has its own language (`language`) and assembles words (`words`). The engine decodes the
//! windows of all callers together, and `decoding` chooses each one's tokens.

mod decoding;
mod language;
mod vad;
mod windows;
mod words;

use std::sync::Arc;

use self::decoding::WindowDecoding;
use super::bookmark::Bookmark;
use super::context::{Context, Lazy, Opened};
use crate::arch::speech::SpeechFamily;
use crate::cache::CacheKind;
use crate::checkpoint::Checkpoint;
use crate::engine::{JobQueue, SpeechRunner, Window};
use crate::registry;
use crate::text::Tokenizer;
use crate::types::{Digest, Error, Result, Role, Source, SpeechOptions, Transcript};

/// Goes into each transcript's key. Raise it when a rule in this module changes transcripts.
const RULES_VERSION: u32 = 2;

struct SpeechModel {
    checkpoint: Arc<Checkpoint>,
    family: Arc<dyn SpeechFamily>,
    queue: JobQueue<Window<WindowDecoding>>,
    /// How many windows are decoded at once.
    slots: usize,
    thins_padding: bool,
    /// Slow to read, and a cached transcript does without it.
    tokenizer: Lazy<Tokenizer>,
}

impl SpeechModel {
    fn open(context: &Context) -> Result<Arc<Opened<Arc<Self>>>> {
        context.model(Role::SpeechModel, |checkpoint, grant| {
            let family: Arc<dyn SpeechFamily> = Arc::from(registry::open_speech_model(checkpoint)?);
            Ok(Arc::new(Self {
                queue: SpeechRunner::start(
                    &context.worker,
                    family.clone(),
                    checkpoint.clone(),
                    grant,
                    context.settings.observer.clone(),
                ),
                checkpoint: checkpoint.clone(),
                thins_padding: context.settings.protocol.thin_padding == Some(true)
                    && family.can_thin_padding(),
                family,
                slots: grant.speech_slots,
                tokenizer: Lazy::new(),
            }))
        })
    }

    fn tokenizer(&self) -> Result<Arc<Tokenizer>> {
        self.tokenizer
            .get_or_try_init(|| Tokenizer::open(&self.checkpoint))
    }

    /// The model's code for `name`, whatever its letter case and region.
    fn language(&self, name: &str) -> Result<String> {
        let known = self.family.tokens().languages();
        let code = name.trim().split(['-', '_']).next().unwrap_or_default();
        match known.iter().find(|known| known.eq_ignore_ascii_case(code)) {
            Some(code) => Ok(code.to_string()),
            None => Err(Error::Request(format!(
                "{} does not know the language {name:?}; leave it out to detect it, or use one of: {}",
                self.checkpoint.name,
                known.join(", ")
            ))),
        }
    }
}

/// Changes whenever the same sound would give another transcript.
pub fn identity(context: &Context) -> Result<Digest> {
    let opened = SpeechModel::open(context)?;
    let thinned = if opened.model.thins_padding {
        ", thinned"
    } else {
        ""
    };
    Ok((opened.identity).and(format!("transcript {RULES_VERSION}{thinned}")))
}

pub fn transcribe(
    context: &Context,
    source: &Source,
    options: &SpeechOptions,
) -> Result<Transcript> {
    if !source.has_sound() {
        return Ok(Transcript::default());
    }
    let model = &SpeechModel::open(context)?.model;
    let language = options.language.as_deref();
    let language = language.map(|name| model.language(name)).transpose()?;
    let key = identity(context)?
        .and(source.audio_digest().0)
        .and(format!("language {language:?}"));
    if let Some(known) = context.disk.cache_get_large(CacheKind::Speech, key) {
        return Ok(Transcript {
            cached: true,
            ..known
        });
    }
    let decode = || source.samples(context.settings.cache_dir.as_deref());
    let samples = context.time(|stage| &mut stage.prepare_sound, decode)?;
    let mut bookmark = Bookmark::new(&context.disk, CacheKind::Speech, key);
    let transcript = windows::transcribe(context, model, &samples, language, &mut bookmark)?;
    context
        .disk
        .cache_put_large(CacheKind::Speech, key, &transcript);
    bookmark.remove();
    Ok(transcript)
}
