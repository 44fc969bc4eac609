//! Replies to messages of text and images.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::Tensor;
use serde::Serialize;

use super::Engine;
use super::worker::{OnDemand, Resident, pipelined};
use crate::checkpoint::Checkpoint;
use crate::decoder::{Chunk, Decoder, PAGE_TOKENS, VisualRun};
use crate::family::{self, Detail, ImageTower, VlmFamily};
use crate::prompt::{Piece, Prompt, PromptFormat};
use crate::source::PixelReader;
use crate::{Digest, Error, Image, Result};

/// Bounds the activations of a long prompt.
const PREFILL_CHUNK: usize = 1024;

#[derive(Clone)]
#[non_exhaustive]
pub enum Part {
    Text(String),
    Image(Image),
}

/// One user message, to be answered greedily.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// Neighbouring texts are joined.
    pub parts: Vec<Part>,
    /// The reply also ends where the model's context does.
    pub max_tokens: usize,
}

impl Request {
    pub fn new(parts: Vec<Part>, max_tokens: usize) -> Self {
        Self { parts, max_tokens }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model ended its reply.
    Stop,
    /// `max_tokens` or the context ended it.
    Length,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// Without control tokens or blank space at its ends.
    pub text: String,
    /// The generated tokens, with the stop token if there was one.
    pub token_ids: Vec<u32>,
    pub logprobs: Vec<f32>,
    pub prompt_token_ids: Vec<u32>,
    /// Includes the visual tokens.
    pub prompt_tokens: usize,
    pub visual_tokens: usize,
    /// How many images went through the vision tower. The rest were cached, or repeat others.
    pub images_encoded: usize,
    /// Whether the whole reply came from a cache.
    pub cached: bool,
    pub finish: Finish,
}

pub(super) struct Vlm {
    checkpoint: Checkpoint,
    family: Box<dyn VlmFamily>,
    format: PromptFormat,
}

type VlmWeights = (Box<dyn ImageTower>, Decoder);

impl Vlm {
    fn weights<'a>(&self, slot: &'a mut OnDemand<VlmWeights>) -> Result<&'a VlmWeights> {
        slot.get(&self.checkpoint, |weights| {
            let loaded = self.family.load(weights)?;
            weights.expect_all_used().map(|()| loaded)
        })
    }
}

impl Engine {
    fn vlm(&self) -> Result<Arc<Vlm>> {
        self.shared.open_once(
            &self.shared.vlm,
            &self.shared.settings.model,
            |checkpoint| {
                Ok(Vlm {
                    family: family::open_vlm(&checkpoint)?,
                    format: PromptFormat::open(&checkpoint)?,
                    checkpoint,
                })
            },
        )
    }

    fn detail(&self, image: &Image) -> Detail {
        if image.time().is_some() && !self.shared.settings.tile_frames {
            Detail::OneTile
        } else {
            Detail::Native
        }
    }

    pub fn generate(&self, request: &Request) -> Result<Generation> {
        let vlm = self.vlm()?;
        let (mut pieces, mut images) = (Vec::new(), Vec::new());
        for part in &request.parts {
            match (part, pieces.last_mut()) {
                (Part::Text(text), Some(Piece::Text(before))) => before.push_str(text),
                (Part::Text(text), _) => pieces.push(Piece::Text(text.clone())),
                (Part::Image(image), _) => {
                    pieces.push(Piece::Image(
                        vlm.family.image_prompt(image.size(), self.detail(image)),
                    ));
                    images.push(image);
                }
            }
        }
        if pieces.is_empty() || request.max_tokens == 0 {
            return Err(Error::Request(
                "a request needs some text or an image, and max_tokens of at least 1".into(),
            ));
        }
        let prompt = vlm.format.user_message(&pieces, &*vlm.family)?;
        let (prompt_token_ids, context) = (prompt.ids.clone(), vlm.family.context_length());
        let (prompt_tokens, visual_tokens) = (
            prompt.ids.len(),
            prompt.image_runs.iter().map(|run| run.len()).sum(),
        );
        if prompt_tokens >= context {
            return Err(Error::Request(format!(
                "the prompt has {prompt_tokens} tokens ({visual_tokens} of them visual) but the context of {} is {context}; lower --frames or shorten the text",
                vlm.checkpoint.name
            )));
        }

        let (visuals, images_encoded) = self.visual_tokens(&vlm, &images)?;
        let max_tokens = request.max_tokens.min(context - prompt_tokens);
        let (token_ids, logprobs): (Vec<_>, _) = {
            let vlm = vlm.clone();
            self.shared
                .worker
                .run(move |resident| decode(resident, &vlm, &prompt, &visuals, max_tokens))?
                .into_iter()
                .unzip()
        };
        let stopped = token_ids
            .last()
            .is_some_and(|last| vlm.format.stop_tokens.contains(last));
        Ok(Generation {
            text: vlm
                .format
                .tokenizer
                .decode(&token_ids[..token_ids.len() - usize::from(stopped)])?
                .trim()
                .into(),
            token_ids,
            logprobs,
            prompt_token_ids,
            prompt_tokens,
            visual_tokens,
            images_encoded,
            cached: false,
            finish: if stopped {
                Finish::Stop
            } else {
                Finish::Length
            },
        })
    }

    /// Each image's visual tokens, and how many were not cached. Holding a tensor keeps it alive,
    /// so a request may be larger than the cache.
    fn visual_tokens(&self, vlm: &Arc<Vlm>, images: &[&Image]) -> Result<(Vec<Tensor>, usize)> {
        let shared = &self.shared;
        // The engine has one model and one tiling, so the pixels are the whole key.
        let keys: Vec<Digest> = images.iter().map(|image| image.key()).collect();
        let wanted = keys.clone();
        let mut known: HashMap<_, _> = shared.worker.run(move |resident| {
            Ok(wanted
                .into_iter()
                .filter_map(|key| Some((key, resident.visual_tokens.get(key)?)))
                .collect())
        })?;
        let mut missing: Vec<_> = images
            .iter()
            .copied()
            .zip(keys.iter().copied())
            .filter(|(_, key)| !known.contains_key(key))
            .collect();
        missing.sort_by_key(|(image, key)| (image.reading_order(), *key));
        missing.dedup_by_key(|(_, key)| *key);

        let (mut reader, mut advance) = (
            PixelReader::default(),
            shared.progress("Looking at images", missing.len()),
        );
        pipelined(
            &missing,
            |&(image, key)| {
                let patches = shared.stopwatch.time(
                    |stage| &mut stage.prepare_images,
                    || vlm.family.patches(&reader.read(image)?, self.detail(image)),
                )?;
                let vlm = vlm.clone();
                Ok(shared
                    .worker
                    .send(move |resident| encode(resident, &vlm, key, &patches)))
            },
            |&(_, key), tokens| {
                known.insert(key, tokens);
                advance(1);
            },
        )?;
        Ok((
            keys.iter().map(|key| known[key].clone()).collect(),
            missing.len(),
        ))
    }
}

fn encode(resident: &mut Resident, vlm: &Vlm, key: Digest, patches: &Tensor) -> Result<Tensor> {
    let patches = resident.upload(patches)?;
    let (tower, _) = vlm.weights(&mut resident.vlm)?;
    let tokens = resident
        .stopwatch
        .time(|stage| &mut stage.vision, || tower.forward(&patches))?;
    resident.visual_tokens.put(
        key,
        tokens.clone(),
        (tokens.elem_count() * tokens.dtype().size_in_bytes()) as u64,
    );
    Ok(tokens)
}

/// Prefills the prompt and chooses up to `max_tokens` tokens, each with its log-probability.
fn decode(
    resident: &mut Resident,
    vlm: &Vlm,
    prompt: &Prompt,
    images: &[Tensor],
    max_tokens: usize,
) -> Result<Vec<(u32, f32)>> {
    let (_, decoder) = vlm.weights(&mut resident.vlm)?;
    let mut visuals = Vec::new();
    if !images.is_empty() {
        let (rows, mut first) = (Tensor::cat(images, 0)?, 0);
        for run in &prompt.image_runs {
            visuals.push(VisualRun {
                start: run.start,
                rows: rows.narrow(0, first, run.len())?,
            });
            first += run.len();
        }
    }
    let pages: Vec<usize> = (0..(prompt.ids.len() + max_tokens).div_ceil(PAGE_TOKENS)).collect();
    let mut pool = decoder.kv_pool(pages.len())?;

    let (mut tokens, mut done, mut chosen) = (prompt.ids.clone(), 0, Vec::new());
    while chosen.len() < max_tokens {
        let end = tokens.len().min(done + PREFILL_CHUNK);
        let chunk = Chunk {
            tokens: &tokens[done..end],
            start: done,
            pages: &pages,
            visuals: &visuals,
            wants_logits: end == tokens.len(),
        };
        let step = || -> Result<_> {
            let Some(logits) = decoder.forward(&[chunk], &mut pool)? else {
                return Ok(None);
            };
            likeliest(
                &resident
                    .kernels
                    .log_softmax(&logits)?
                    .squeeze(0)?
                    .to_vec1()?,
            )
            .map(Some)
        };
        let choice = resident.stopwatch.time(
            if chosen.is_empty() {
                |stage| &mut stage.prefill
            } else {
                |stage| &mut stage.decode
            },
            step,
        )?;
        done = end;
        if let Some((token, logprob)) = choice {
            chosen.push((token, logprob));
            tokens.push(token);
            if vlm.format.stop_tokens.contains(&token) {
                break;
            }
        }
    }
    Ok(chosen)
}

/// The first of the likeliest tokens, as torch's argmax picks.
fn likeliest(logprobs: &[f32]) -> Result<(u32, f32)> {
    let best = (0..)
        .zip(logprobs.iter().copied())
        .reduce(|best, next| if next.1 > best.1 { next } else { best });
    best.filter(|(_, logprob)| logprob.is_finite()).ok_or_else(|| Error::Device("the model gave values that are not numbers; check its weights, or try --device cpu".into()))
}
