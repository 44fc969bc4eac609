//! Transcripts, and their disk cache.
//!
//! The caller's thread finds the speech, makes features and assembles words (`windows`, `words`),
//! and sees that each passage has its own language (`language`).
//! The engine's thread decodes the windows of all callers together (`runner`, `reading`).

mod bookmark;
mod language;
mod reading;
mod runner;
mod windows;
mod words;

use std::sync::{Arc, Mutex};

use self::bookmark::Bookmark;
use self::runner::{SpeechRunner, Window};
use super::worker::JobQueue;
use super::{Engine, once};
use crate::arch::whisper::Whisper;
use crate::cache::Kind;
use crate::checkpoint::Checkpoint;
use crate::registry;
use crate::text::Tokenizer;
use crate::types::{Digest, Error, Result, Role, Source, SpeechOptions, Transcript};

pub(super) struct SpeechModel {
    checkpoint: Checkpoint,
    whisper: Whisper,
    queue: JobQueue<Window>,
    /// How many windows are decoded at once.
    slots: usize,
    /// Covers the weights and the precision.
    identity: Digest,
    /// Slow to read, and a cached transcript does without it.
    tokenizer: Mutex<Option<Arc<Tokenizer>>>,
}

impl SpeechModel {
    fn tokenizer(&self) -> Result<Arc<Tokenizer>> {
        once(&self.tokenizer, || Tokenizer::open(&self.checkpoint))
    }

    /// The model's code for `name`, whatever its letter case and region.
    fn language(&self, name: &str) -> Result<String> {
        let known = self.whisper.tokens.languages();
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

impl Engine {
    fn speech_model(&self) -> Result<Arc<SpeechModel>> {
        let shared = &self.shared;
        shared.open_once(
            &shared.speech_model,
            Role::SpeechModel,
            |checkpoint, grant| {
                let (queue, jobs) = shared.worker.queue();
                let model = Arc::new(SpeechModel {
                    whisper: registry::open_speech_model(&checkpoint)?,
                    identity: shared.identity(&checkpoint)?,
                    tokenizer: Mutex::default(),
                    slots: grant.speech_slots,
                    queue,
                    checkpoint,
                });
                let its_model = model.clone();
                (shared.worker).add_model(&grant, || SpeechRunner::new(its_model, jobs));
                Ok(model)
            },
        )
    }

    /// A source without sound gives an empty transcript, and needs no model.
    pub fn transcribe(&self, source: &Source, options: &SpeechOptions) -> Result<Transcript> {
        if !source.has_sound() {
            return Ok(Transcript::default());
        }
        let (shared, model) = (&self.shared, self.speech_model()?);
        let language = options.language.as_deref();
        let language = language.map(|name| model.language(name)).transpose()?;
        let key = model
            .identity
            .and(source.audio_digest().0)
            .and(format!("transcript, language {language:?}"));
        if let Some(known) = shared.recall(Kind::Speech, key) {
            return Ok(Transcript {
                cached: true,
                ..known
            });
        }
        let samples = shared
            .stopwatch
            .time(|stage| &mut stage.prepare_sound, || source.audio())?;
        let (samples, mut bookmark) = (
            samples.unwrap_or_default(),
            Bookmark::new(&shared.disk, key),
        );
        let transcript = windows::transcribe(shared, &model, &samples, language, &mut bookmark)?;
        shared.remember(Kind::Speech, key, &transcript);
        bookmark.remove();
        Ok(transcript)
    }
}
