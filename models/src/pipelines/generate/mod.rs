//! Generating replies and scoring choices, behind the reply cache.

mod prompting;
mod ticket;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};
use tokio::sync::mpsc::unbounded_channel;

pub use self::prompting::TokenCount;
use self::prompting::oversized;
use self::ticket::Finisher;
pub use self::ticket::Ticket;
use super::context::{Context, Lazy, Opened};
use crate::cache::CacheKind;
use crate::checkpoint::Checkpoint;
use crate::engine::{
    Finished, Generating, Grant, Outline, Reply, SequenceRequest, SequenceTask, Submission, Vlm,
    pending,
};
use crate::nn::decoder::BLOCK_TOKENS;
use crate::text::{GrammarCompiler, IncrementalDetokenizer, OutputParser, ParsedOutput, Prompt};
use crate::types::{
    Digest, Error, Finish, Generation, Part, Request, Result, Role, Sampling, Scores, ToolCall,
    Turn, Usage,
};

const MAX_CHOICES: usize = 1024;

/// What lasts from one request for a model to the next.
struct State {
    vlm: Arc<Vlm>,
    /// For constrained decoding. It is slow to build, and most runs need none.
    grammars: Lazy<GrammarCompiler>,
}

pub struct Generator<'a> {
    context: &'a Context,
    state: Arc<Opened<State>>,
}

impl<'a> Generator<'a> {
    /// For the VLM `name`, or else for the main one.
    pub fn open(context: &'a Context, name: Option<&str>) -> Result<Self> {
        let settings = &context.settings;
        let start = |checkpoint: &Arc<Checkpoint>, grant: &Grant| {
            Ok(State {
                vlm: Vlm::start(&context.worker, settings, checkpoint, grant)?,
                grammars: Lazy::new(),
            })
        };
        let state = match name.filter(|name| *name != settings.model()) {
            None => context.model(Role::Model, start)?,
            Some(name) => {
                let role = Some(Role::OcrModel).filter(|&it| settings.model_for(it) == Some(name));
                context.named_model(name, role, start)?
            }
        };
        Ok(Self { context, state })
    }

    pub fn vlm(&self) -> &Vlm {
        &self.state.model.vlm
    }

    /// `request` has passed its check.
    pub fn generate(&self, request: &Request) -> Result<Ticket<Generation>> {
        let (vlm, sampling, tools) = (self.vlm(), &request.sampling, &request.tools);
        let prompt = self.prompt(request, 1)?;
        let max_tokens = (vlm.family.decoder().context - prompt.ids.len()).min(request.max_tokens);
        let grammar = (!tools.is_empty())
            .then(|| vlm.format.calls.grammar(request, prompt.thinking))
            .transpose()?;
        // A greedy reply does not depend on the seed, and a sampled one is not kept. A prompt can
        // leave out part of a tool's schema, but the grammar has it all.
        let settings = (sampling.temperature == 0.0).then(|| {
            let sampling = Sampling {
                seed: 0,
                ..sampling.clone()
            };
            let settings = [json!("generate"), json!(max_tokens), json!(sampling)];
            Value::from_iter(settings.into_iter().chain(grammar.clone().map(Value::from)))
        });
        let parser = OutputParser::new(&vlm.format, request, prompt.thinking);
        let ticket = self.submit(prompt, request.goes_on(), settings, || {
            let compiler = || {
                let build = || GrammarCompiler::new(&vlm.format, vlm.family.decoder().vocab_size);
                self.state.model.grammars.get_or_try_init(build)
            };
            let constraint = match (grammar, &sampling.schema) {
                (Some(grammar), _) => {
                    Some(compiler()?.call_constraint(grammar, &vlm.format.calls, request)?)
                }
                (None, Some(schema)) => Some(compiler()?.constraint(schema)?),
                (None, None) => None,
            };
            Ok(vec![SequenceTask::Generate(Box::new(Generating {
                format: vlm.format.clone(),
                sampling: sampling.clone(),
                max_tokens,
                constraint,
                counts: Default::default(),
            }))])
        })?;

        Ok(Ticket {
            detokenizer: Some(IncrementalDetokenizer::new(parser.clone())),
            ..ticket.map(move |(mut replies, usage)| {
                generation(parser, replies.pop().unwrap_or_default(), usage)
            })
        })
    }

    pub fn score(&self, parts: &[Part], choices: &[String]) -> Result<Ticket<Scores>> {
        let vlm = self.vlm();
        if !(1..=MAX_CHOICES).contains(&choices.len()) {
            return Err(Error::Request(format!(
                "there are {} choices; give 1 to {MAX_CHOICES}",
                choices.len()
            )));
        }
        let tokenizer = &vlm.format.tokenizer;
        let (mut split, mut groups) = (Vec::new(), BTreeMap::<Vec<u32>, Vec<u32>>::new());
        for choice in choices {
            let (choice, context) = (tokenizer.defuse(choice), vlm.family.decoder().context);
            if let Some(tokens) = tokenizer.estimate_if_over(&choice, context)? {
                return Err(oversized(vlm, "a choice", tokens));
            }
            let mut path = tokenizer.encode_prompt(&choice)?;
            let last = path
                .pop()
                .ok_or_else(|| Error::Request("a choice is empty; give each some text".into()))?;
            let ends = groups.entry(path.clone()).or_default();
            split.push((path, ends.len()));
            ends.push(last);
        }
        let prompt = self.prompt(
            &Request::conversation(vec![Turn::User(parts.to_vec())], 1),
            groups.keys().map(Vec::len).max().unwrap_or(0) + 1,
        )?;
        let groups: Vec<_> = groups.into_iter().collect();
        let tasks = || {
            Ok(groups
                .iter()
                .cloned()
                .map(|(path, ends)| SequenceTask::Score { path, ends })
                .collect())
        };
        let ticket = self.submit(prompt, false, Some(json!(["score", groups])), tasks)?;

        Ok(ticket.map(move |(replies, usage)| {
            let read = |(path, end): (Vec<u32>, usize)| {
                let noted = &replies[groups.partition_point(|(other, _)| *other < path)].logprobs;
                [&noted[..path.len()], &[noted[path.len() + end]]].concat()
            };
            Ok(Scores {
                logprobs: split.into_iter().map(read).collect(),
                usage,
            })
        }))
    }

    /// Runs one sequence from `prompt` for each task. `settings` is all that their replies depend
    /// on besides the model and the prompt, or `None` if they are not to be cached. With
    /// `goes_on`, another turn is likely to follow, and to begin with this prompt and its reply.
    fn submit(
        &self,
        prompt: Prompt,
        goes_on: bool,
        settings: Option<Value>,
        tasks: impl FnOnce() -> Result<Vec<SequenceTask>>,
    ) -> Result<Ticket<(Vec<Reply>, Usage)>> {
        let (vlm, identity) = (self.vlm(), self.state.identity);
        let mut block_keys = prompt.block_keys();
        let prompt_key = block_keys.last().copied().unwrap_or(Digest::of(""));
        let cache_key =
            settings.map(|settings| identity.and(prompt_key.0).and(settings.to_string()));
        let mut usage = Usage {
            prompt_token_ids: prompt.ids.clone(),
            visual_tokens: prompt.visual_tokens(),
            images_encoded: 0,
            reused_tokens: 0,
            cached: false,
        };
        let ((news, tokens), (progress, encoding)) = (unbounded_channel(), unbounded_channel());
        let cancellation = self.context.cancellation.child_token();
        let ticket = |result: Finisher<_>| Ticket {
            result,
            encoding,
            observer: self.context.settings.observer.clone(),
            cancellation: cancellation.clone().drop_guard(),
            tokens,
            detokenizer: None,
        };
        if let Some(replies) =
            cache_key.and_then(|key| self.context.disk.cache_get(CacheKind::Replies, key))
        {
            return Ok(ticket(Box::new(move |_| {
                Ok((
                    replies,
                    Usage {
                        cached: true,
                        ..usage
                    },
                ))
            })));
        }

        let tasks = tasks()?;
        block_keys.truncate(prompt.ids.len() / BLOCK_TOKENS);
        let whole_images = prompt
            .runs
            .iter()
            .filter(|_| vlm.family.decoder().needs_whole_images());
        let outline = Outline {
            block_keys,
            unsplittable: whole_images.map(|run| run.span.clone()).collect(),
            visuals_end: prompt.runs.last().map_or(0, |run| run.span.end),
            turns_end: match goes_on {
                true => prompt.ids.len().saturating_sub(vlm.format.cue_tokens),
                false => 0,
            },
        };
        let sequence = |task| {
            let (result, pending) = pending();
            let sequence = SequenceRequest {
                task,
                result,
                tokens: news.clone(),
                chain: goes_on.then(|| prompt.reply_chain()),
            };
            (sequence, pending)
        };
        let (sequences, results): (Vec<_>, Vec<_>) = tasks.into_iter().map(sequence).unzip();
        // The ticket keeps the worker alive.
        let context = self.context.clone();
        let views = prompt
            .views
            .into_iter()
            .map(|view| (view.key(), Arc::new(view)));
        vlm.submit(Submission {
            arrival: Instant::now(),
            caller: thread::current().id(),
            cancellation: cancellation.clone(),
            ids: prompt.ids,
            outline,
            views: views.collect(),
            runs: prompt.runs,
            sequences,
            progress,
        });

        Ok(ticket(Box::new(move |cancellation| {
            let finished = results
                .into_iter()
                .map(|result| result.wait(cancellation))
                .collect::<Result<Vec<Finished>>>()?;
            usage.images_encoded = finished.first().map_or(0, |it| it.images_encoded);
            usage.reused_tokens = finished
                .iter()
                .map(|finished| finished.reused_tokens)
                .min()
                .unwrap_or(0);
            let replies: Vec<_> = finished
                .into_iter()
                .map(|finished| finished.reply)
                .collect();
            if let Some(key) = cache_key {
                context
                    .disk
                    .cache_put(CacheKind::Replies, key, &json!(replies));
            }
            Ok((replies, usage))
        })))
    }
}

fn generation(parser: OutputParser, reply: Reply, usage: Usage) -> Result<Generation> {
    let finish = reply.finish.unwrap_or(Finish::Stop);
    let ParsedOutput {
        text,
        calls,
        malformed,
    } = parser.parse(&reply.token_ids, finish)?;
    // Ids differ from turn to turn, and are the same when a run is repeated.
    let call = |(index, (name, arguments))| {
        let origin = json!([usage.prompt_token_ids, reply.token_ids, index]).to_string();
        let number = u64::from_le_bytes(Digest::of(origin).0.as_chunks().0[0]);
        ToolCall {
            id: format!("call_{number:016x}"),
            name,
            arguments,
        }
    };
    Ok(Generation {
        text,
        calls: (0u32..).zip(calls).map(call).collect(),
        malformed,
        token_ids: reply.token_ids,
        logprobs: reply.logprobs,
        top_logprobs: reply.top_logprobs,
        finish,
        usage,
    })
}
