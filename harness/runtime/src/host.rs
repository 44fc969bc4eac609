//! The host API's other side: checks a script's requests, serves them and records them.

use std::error::Error as _;
use std::time::Instant;

use serde_json::{Value, json};
use vlrig_models::{Embeddings, Engine, Part, Request};

use crate::handles::Handles;
use crate::limits::Limits;
use crate::outcome::{Call, Phase, Trace};
use crate::protocol::{EngineRequest, HandleId, PromptPart};

/// Bounds the memory that one comparison of embeddings takes in the host.
const MOST_SCORES: usize = 1 << 20;

/// Serves one run of `ingest` or `answer`.
pub struct Host<'a> {
    engine: &'a Engine,
    phase: Phase,
    calls_made: usize,
    pub limits: &'a Limits,
    pub trace: &'a mut Trace,
    pub handles: Handles,
}

/// Why a call to the engine has no result.
pub enum Denial {
    /// The model cannot serve this request; the script may try another.
    Refused(String),
    /// The script broke a limit.
    Forbidden(String),
    /// A device or a file failed.
    Failed(String),
}

impl From<String> for Denial {
    fn from(cause: String) -> Self {
        Self::Forbidden(cause)
    }
}

impl From<vlrig_models::Error> for Denial {
    fn from(error: vlrig_models::Error) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        if error.is_request_fault() {
            Self::Refused(message)
        } else {
            Self::Failed(message)
        }
    }
}

impl<'a> Host<'a> {
    pub fn new(engine: &'a Engine, limits: &'a Limits, phase: Phase, trace: &'a mut Trace) -> Self {
        Self {
            engine,
            phase,
            calls_made: 0,
            limits,
            trace,
            handles: Handles::default(),
        }
    }

    pub fn frames(&mut self, video: HandleId, indices: &[usize]) -> Result<Value, String> {
        let source = self.handles.video(video)?.0.clone();
        let describe = |&index| {
            let frame = source
                .image(index)
                .ok_or_else(|| format!("there is no frame {index}"))?;
            self.handles
                .add_image(frame.shrunk_to(self.limits.frame_side))
        };
        indices.iter().map(describe).collect()
    }

    pub fn frames_at(&mut self, video: HandleId, times: &[f64]) -> Result<Value, String> {
        let (_, timeline) = self.handles.video(video)?;
        let indices: Vec<_> = times.iter().map(|&time| timeline.index_at(time)).collect();
        self.frames(video, &indices)
    }

    pub fn resize(&mut self, image: HandleId, long_side: u32) -> Result<Value, String> {
        let resized = self.handles.image(image)?.shrunk_to(long_side.max(1));
        self.handles.add_image(resized)
    }

    pub fn call(&mut self, request: EngineRequest) -> Result<Value, Denial> {
        self.calls_made += 1;
        if self.calls_made > self.limits.max_calls {
            return Err(Denial::Forbidden(format!(
                "the script exceeded its limit of {} calls to the models; look for an endless \
                 loop, or embed many inputs in one call",
                self.limits.max_calls
            )));
        }
        match request {
            EngineRequest::EmbedImages(images) => self.embed_images(&images),
            EngineRequest::EmbedTexts(texts) => Ok(self
                .handles
                .add_embeddings(self.engine.embed_texts(&texts)?)?),
            EngineRequest::Similarities { queries, keys } => {
                let (queries, keys) = self.comparable(queries, keys)?;
                Ok(json!(self.engine.similarities(queries, keys)?))
            }
            EngineRequest::Nearest { queries, keys, k } => {
                let (queries, keys) = self.comparable(queries, keys)?;
                let rows = self.engine.nearest(queries, keys, k.min(keys.len()))?;
                let neighbour = |(index, score)| json!({ "index": index, "score": score });
                Ok(rows
                    .into_iter()
                    .map(|row| Value::from_iter(row.into_iter().map(neighbour)))
                    .collect())
            }
            EngineRequest::Generate { parts, max_tokens } => self.generate(parts, max_tokens),
        }
    }

    fn embed_images(&mut self, ids: &[HandleId]) -> Result<Value, Denial> {
        let images: Result<Vec<_>, _> = ids
            .iter()
            .map(|&id| self.handles.image(id).cloned())
            .collect();
        let embeddings = self.engine.embed_images(&images?)?;
        self.trace.embedded.images_computed += embeddings.computed();
        self.trace.embedded.images_cached += embeddings.len() - embeddings.computed();
        Ok(self.handles.add_embeddings(embeddings)?)
    }

    fn comparable(
        &self,
        queries: HandleId,
        keys: HandleId,
    ) -> Result<(&Embeddings, &Embeddings), String> {
        let (queries, keys) = (
            self.handles.embeddings(queries)?,
            self.handles.embeddings(keys)?,
        );
        if queries.len().saturating_mul(keys.len()) > MOST_SCORES {
            return Err(format!(
                "comparing {} queries with {} keys exceeds the limit of {MOST_SCORES} scores in \
                 one call; use fewer queries at a time",
                queries.len(),
                keys.len()
            ));
        }
        Ok((queries, keys))
    }

    fn generate(
        &mut self,
        parts: Vec<PromptPart>,
        max_tokens: Option<usize>,
    ) -> Result<Value, Denial> {
        let images = parts
            .iter()
            .filter(|part| matches!(part, PromptPart::Image(_)))
            .count();
        if images > self.limits.frames {
            return Err(Denial::Forbidden(format!(
                "a request with {images} images exceeds the frame budget of K = {}; show fewer, \
                 or raise --frames",
                self.limits.frames
            )));
        }
        let (mut prompt, mut frame_times, mut resolved) = (String::new(), Vec::new(), Vec::new());
        for part in parts {
            resolved.push(match part {
                PromptPart::Text(text) => {
                    prompt += &text;
                    Part::Text(text)
                }
                PromptPart::Image(id) => {
                    let image = self.handles.image(id)?;
                    match image.time() {
                        Some(time) => prompt += &format!("<frame {time:.2}s>"),
                        None => prompt += "<picture>",
                    }
                    frame_times.extend(image.time());
                    Part::Image(image.clone())
                }
            });
        }
        let max_tokens = max_tokens.unwrap_or(usize::MAX).min(self.limits.max_tokens);

        let started = Instant::now();
        let generation = self.engine.generate(&Request::new(resolved, max_tokens))?;
        self.trace.calls.push(Call {
            phase: self.phase,
            prompt,
            reply: generation.text.clone(),
            prompt_tokens: generation.prompt_tokens,
            visual_tokens: generation.visual_tokens,
            frame_times,
            token_ids: generation.token_ids,
            logprobs: generation.logprobs,
            cached: generation.cached,
            finish_reason: generation.finish,
            seconds: started.elapsed().as_secs_f64(),
        });
        Ok(generation.text.into())
    }
}
