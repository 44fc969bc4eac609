//! Generating replies and scoring choices, behind the reply cache.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

use super::prompting::oversized;
use super::reading::{IncrementalDetokenizer, OutputParser, Reading};
use super::reply::{Generating, Reply, SequenceTask};
use super::scheduler::Outline;
use super::schema::Schemas;
use super::vlm::{Finished, Submission, Task, Vlm};
use super::worker::{Pending, pending};
use super::{Engine, Ticket, once};
use crate::cache::Kind;
use crate::nn::decoder::PAGE_TOKENS;
use crate::text::Prompt;
use crate::types::{
    Digest, Error, Finish, Generation, Part, Request, Result, Sampling, Scores, ToolCall, Turn,
    Usage,
};

const MOST_CHOICES: usize = 1024;

impl Engine {
    pub fn generate(&self, request: &Request) -> Result<Generation> {
        self.start_generating(request)?.wait()
    }

    /// Returns as soon as the request is queued. Requests that are under way together, from any
    /// threads, share the tower's passes, the decoder's steps and their prefixes.
    pub fn start_generating(&self, request: &Request) -> Result<Ticket<Generation>> {
        request.check()?;
        let (
            vlm,
            Request {
                sampling, tools, ..
            },
        ) = (self.vlm()?, request);
        let prompt = self.prompt(&vlm, &request.turns(), tools, 1)?;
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
        let reader = OutputParser::new(&vlm, request, prompt.thinking);
        let ticket = self.start(&vlm, prompt, request.goes_on(), settings, || {
            let schemas = || {
                once(&vlm.schemas, || {
                    Schemas::new(&vlm.format, vlm.family.decoder().vocabulary)
                })
            };
            let constraint = match (grammar, &sampling.schema) {
                (Some(grammar), _) => {
                    Some(schemas()?.call_constraint(grammar, &vlm.format.calls, request)?)
                }
                (None, Some(schema)) => Some(schemas()?.constraint(schema)?),
                (None, None) => None,
            };
            Ok(vec![SequenceTask::Generate(Box::new(Generating {
                vlm: vlm.clone(),
                sampling: sampling.clone(),
                max_tokens,
                constraint,
            }))])
        })?;

        Ok(Ticket {
            detokenizer: Some(IncrementalDetokenizer::new(reader.clone())),
            ..ticket.map(move |(mut replies, usage)| {
                generation(reader, replies.pop().unwrap_or_default(), usage)
            })
        })
    }

    /// How likely the reply is to start with each of `choices`. The message is prefilled once.
    ///
    /// A choice is tokenised as it is given, so add the leading space that the model would write.
    pub fn start_scoring(&self, parts: &[Part], choices: &[String]) -> Result<Ticket<Scores>> {
        let vlm = self.vlm()?;
        if !(1..=MOST_CHOICES).contains(&choices.len()) {
            return Err(Error::Request(format!(
                "there are {} choices; give 1 to {MOST_CHOICES}",
                choices.len()
            )));
        }
        let tokenizer = &vlm.format.tokenizer;
        let (mut split, mut groups) = (Vec::new(), BTreeMap::<Vec<u32>, Vec<u32>>::new());
        for choice in choices {
            let (choice, context) = (tokenizer.defuse(choice), vlm.family.decoder().context);
            if let Some(tokens) = tokenizer.estimate_if_over(&choice, context)? {
                return Err(oversized(&vlm, "a choice", tokens));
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
            &vlm,
            &[Turn::User(parts.to_vec())],
            &[],
            groups.keys().map(Vec::len).max().unwrap_or(0) + 1,
        )?;
        let groups: Vec<_> = groups.into_iter().collect();
        let goals = || {
            Ok(groups
                .iter()
                .cloned()
                .map(|(path, ends)| SequenceTask::Score { path, ends })
                .collect())
        };
        let ticket = self.start(&vlm, prompt, false, Some(json!(["score", groups])), goals)?;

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

    /// Runs one sequence from `prompt` for each goal. `settings` is all that their replies depend
    /// on besides the model and the prompt, or `None` if they are not to be cached. With
    /// `goes_on`, another turn is likely to follow, and to begin with this prompt and its reply.
    fn start(
        &self,
        vlm: &Arc<Vlm>,
        prompt: Prompt,
        goes_on: bool,
        settings: Option<Value>,
        goals: impl FnOnce() -> Result<Vec<SequenceTask>>,
    ) -> Result<Ticket<(Vec<Reply>, Usage)>> {
        let mut page_keys = prompt.page_keys();
        let prompt_key = page_keys.last().copied().unwrap_or(Digest::of(""));
        let cache_key =
            settings.map(|settings| vlm.identity.and(prompt_key.0).and(settings.to_string()));
        let mut usage = Usage {
            prompt_token_ids: prompt.ids.clone(),
            visual_tokens: prompt.visual_tokens(),
            images_encoded: 0,
            reused_tokens: 0,
            cached: false,
        };
        let ((busy, working), (news, tokens)) = (mpsc::channel(), mpsc::channel());
        let (progress, encoding) = mpsc::channel();
        let ticket = |result| Ticket {
            result,
            encoding,
            observer: self.shared.settings.observer.clone(),
            working,
            tokens,
            detokenizer: None,
        };
        if let Some(replies) = cache_key.and_then(|key| self.shared.recall(Kind::Replies, key)) {
            return Ok(ticket(Box::new(move || {
                Ok((
                    replies,
                    Usage {
                        cached: true,
                        ..usage
                    },
                ))
            })));
        }

        let goals = goals()?;
        page_keys.truncate(prompt.ids.len() / PAGE_TOKENS);
        let whole_images = prompt
            .runs
            .iter()
            .filter(|_| vlm.family.decoder().needs_whole_images());
        let outline = Outline {
            page_keys,
            unsplittable: whole_images.map(|run| run.span.clone()).collect(),
            visuals_end: prompt.runs.last().map_or(0, |run| run.span.end),
            turns_end: match goes_on {
                true => prompt.ids.len().saturating_sub(vlm.format.cue_tokens),
                false => 0,
            },
        };
        let task = |goal| {
            let (result, pending) = pending();
            let task = Task {
                goal,
                result,
                tokens: news.clone(),
                _working: busy.clone(),
                chain: goes_on.then(|| prompt.reply_chain()),
            };
            (task, pending)
        };
        let (tasks, results): (Vec<_>, Vec<_>) = goals.into_iter().map(task).unzip();
        let (engine, interest) = (self.clone(), Arc::new(()));
        let views = prompt
            .views
            .into_iter()
            .map(|view| (view.key(), Arc::new(view)));
        vlm.submit(Submission {
            arrival: Instant::now(),
            caller: thread::current().id(),
            interest: Arc::downgrade(&interest),
            ids: prompt.ids,
            outline,
            views: views.collect(),
            runs: prompt.runs,
            tasks,
            progress,
        });

        Ok(ticket(Box::new(move || {
            let _interest = interest;
            let finished = results
                .into_iter()
                .map(Pending::wait)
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
                engine
                    .shared
                    .disk
                    .put(Kind::Replies, key, json!(replies).to_string().as_bytes());
            }
            Ok((replies, usage))
        })))
    }
}

fn generation(reader: OutputParser, reply: Reply, usage: Usage) -> Result<Generation> {
    let finish = reply.finish.unwrap_or(Finish::Stop);
    let Reading {
        text,
        calls,
        malformed,
    } = reader.read(&reply.token_ids, finish)?;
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
