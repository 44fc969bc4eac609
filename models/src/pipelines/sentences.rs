//! Embeddings of questions and passages, by which speech and subtitles are found by meaning.
//!
//! The model is small, and runs on the host in f32 whatever the device is. So it has no share of the
//! memory plan, waits for no step of the engine, and gives the same vectors with and without a GPU.

use std::collections::HashMap;
use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tracing::info_span;
use vlrig_kernels::Kernels;

use super::context::{Context, Lazy};
use crate::arch::bert::{Bert, Encoder, SentenceTokenizer};
use crate::cache::CacheKind;
use crate::checkpoint::Checkpoint;
use crate::registry;
use crate::types::{Digest, Error, Result, Role};

/// With the padding. It bounds the activations, and how long a cancelled call goes on.
const BATCH_TOKENS: usize = 512;

/// Some models put another prompt before a question than before what it searches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextKind {
    Query,
    Passage,
}

struct Model {
    bert: Box<Bert>,
    checkpoint: Arc<Checkpoint>,
    identity: Digest,
    loaded: Lazy<Loaded>,
}

struct Loaded {
    tokenizer: SentenceTokenizer,
    encoder: Encoder,
    /// The engine's own pool would make a question wait for the steps of other models.
    threads: ThreadPool,
}

pub struct SentenceEmbedder<'a> {
    context: &'a Context,
    model: Arc<Model>,
}

impl<'a> SentenceEmbedder<'a> {
    /// `None` if the settings turn it off. Neither the weights nor the tokenizer are loaded.
    pub fn open(context: &'a Context) -> Result<Option<Self>> {
        if context.settings.model_for(Role::TextEmbedder).is_none() {
            return Ok(None);
        }
        let model = context.host_model(Role::TextEmbedder, |checkpoint| {
            Ok(Model {
                bert: registry::open_text_embedder(&checkpoint)?,
                identity: context.host_identity(&checkpoint)?,
                checkpoint,
                loaded: Lazy::new(),
            })
        })?;
        Ok(Some(Self { context, model }))
    }

    /// Differs between any two models that could give different vectors.
    pub fn identity(&self) -> Digest {
        self.model.identity
    }

    /// A unit vector for each text, without the disk cache. A text that is too long is cut.
    pub fn embed(&self, texts: &[String], kind: TextKind) -> Result<Vec<Vec<f32>>> {
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        self.check_cancelled()?;
        let (context, loaded) = (self.context, &self.model.loaded);
        let load = || context.time(|stage| &mut stage.load_models, || self.load());
        let loaded = loaded.get_or_try_init(load)?;
        let compute = || self.compute(&loaded, texts, kind);
        context.time(|stage| &mut stage.embed, compute)
    }

    /// As [`Self::embed`], but the model loads only if the disk cache lacks some text.
    pub fn embed_cached(&self, texts: &[String], kind: TextKind) -> Result<Vec<Vec<f32>>> {
        let (disk, start) = (&self.context.disk, self.identity().and(self.prompt(kind)));
        let (mut known, mut missing) = (HashMap::new(), Vec::new());
        for text in texts {
            known.entry(text).or_insert_with(|| {
                let bytes = disk.get_bytes(CacheKind::Embeddings, start.and(text));
                missing.extend(bytes.is_none().then(|| text.clone()));
                let bytes = bytes.unwrap_or_default();
                Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes))
            });
        }
        for (text, vector) in missing.iter().zip(self.embed(&missing, kind)?) {
            let bytes = Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes()));
            disk.put_bytes(CacheKind::Embeddings, start.and(text), &bytes);
            known.insert(text, vector);
        }
        Ok(texts.iter().map(|text| known[text].clone()).collect())
    }

    fn prompt(&self, kind: TextKind) -> &str {
        match kind {
            TextKind::Query => &self.model.bert.pipeline.query_prompt,
            TextKind::Passage => &self.model.bert.pipeline.passage_prompt,
        }
    }

    fn check_cancelled(&self) -> Result<()> {
        match self.context.cancellation.is_cancelled() {
            true => Err(Error::Cancelled),
            false => Ok(()),
        }
    }

    fn load(&self) -> Result<Loaded> {
        let (bert, checkpoint) = (&self.model.bert, &self.model.checkpoint);
        let _span = info_span!("load", model = checkpoint.name).entered();
        let threads = ThreadPoolBuilder::new()
            .num_threads(self.context.settings.threads)
            .thread_name(|_| "sentences".into())
            .build()
            .map_err(|error| {
                Error::Device(format!(
                    "cannot start the text embedder's threads: {error}; lower --threads"
                ))
            })?;
        let read = || bert.load(&checkpoint.weights()?.root(&Kernels::cpu()));
        let (tokenizer, encoder) = threads.join(
            || bert.load_tokenizer(checkpoint),
            || checkpoint.read_unchanged(read),
        );
        Ok(Loaded {
            tokenizer: tokenizer?,
            encoder: encoder?,
            threads,
        })
    }

    fn compute(&self, loaded: &Loaded, texts: &[String], kind: TextKind) -> Result<Vec<Vec<f32>>> {
        let encode = |text: &String| {
            self.check_cancelled()?;
            loaded.tokenizer.encode(self.prompt(kind), text)
        };
        let ids = texts.iter().map(encode).collect::<Result<Vec<_>>>()?;

        // Texts of like length share a batch, so that little of it is padding.
        let mut waiting = Vec::from_iter(0..ids.len());
        waiting.sort_by_key(|&text| ids[text].len());
        let mut vectors = vec![Vec::new(); ids.len()];
        while let Some(&longest) = waiting.last() {
            self.check_cancelled()?;
            let count = (BATCH_TOKENS / ids[longest].len()).max(1);
            let batch = waiting.split_off(waiting.len().saturating_sub(count));
            let inputs = Vec::from_iter(batch.iter().map(|&text| ids[text].as_slice()));
            let rows = (loaded.threads).install(|| loaded.encoder.forward(&inputs))?;
            for (text, row) in batch.into_iter().zip(rows.to_vec2()?) {
                vectors[text] = self.unit(row)?;
            }
        }
        Ok(vectors)
    }

    fn unit(&self, mut vector: Vec<f32>) -> Result<Vec<f32>> {
        let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
        // Once stored, a bad vector would outlive its cause.
        if !length.is_normal() {
            let problem = "it gave values that are not numbers; download or copy its weights again";
            return Err(self.model.checkpoint.error(problem));
        }
        vector.iter_mut().for_each(|value| *value /= length);
        Ok(vector)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::Value;

    use super::*;
    use crate::engine::Settings;

    /// `tests/models/sentences.rs` covers queries, which are all that an engine's callers can embed.
    #[test]
    fn a_passage_has_its_own_prompt_and_its_own_entry_in_the_cache() {
        let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
        let json = fs::read(format!("{fixtures}/references/tiny-bert-cls.json")).unwrap();
        let reference: Value = serde_json::from_slice(&json).unwrap();
        let texts: Vec<String> = serde_json::from_value(reference["texts"].clone()).unwrap();

        let cache = tempfile::tempdir().unwrap();
        let mut settings = Settings::default();
        settings.set_model(Role::TextEmbedder, format!("{fixtures}/tiny/bert-cls"));
        settings.cache_dir = Some(cache.path().into());
        let context = Context::new(settings, None).unwrap();
        let embedder = SentenceEmbedder::open(&context).unwrap().unwrap();
        for (kind, key) in [
            (TextKind::Query, "queries"),
            (TextKind::Passage, "passages"),
        ] {
            let expected: Vec<Vec<f32>> = serde_json::from_value(reference[key].clone()).unwrap();
            let found = embedder.embed_cached(&texts, kind).unwrap().concat();
            assert_eq!(found.len(), expected.concat().len());
            for (found, expected) in found.iter().zip(expected.concat()) {
                assert!((found - expected).abs() < 2e-5, "{key}: {found} {expected}");
            }
        }
    }
}
