//! What a sequence does with each row of logits: choose a token, or read off given ones.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sampling::largest;
use super::schema::Constraint;
use super::vlm::Vlm;
use super::{Finish, Sampling};
use crate::{Error, Result};

/// A sequence's result. The reply cache stores this as JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    pub token_ids: Vec<u32>,
    pub logprobs: Vec<f32>,
    pub top_logprobs: Vec<Vec<(u32, f32)>>,
    /// Set when the sequence is over.
    pub finish: Option<Finish>,
}

impl Reply {
    fn push(&mut self, token: u32, logprobs: &[f32]) -> Result<()> {
        let logprob = logprobs
            .get(token as usize)
            .copied()
            .filter(|logprob| logprob.is_finite());
        self.logprobs.push(logprob.ok_or_else(|| Error::Device("the model gave values that are not numbers; check its weights, or try --device cpu".into()))?);
        self.token_ids.push(token);
        Ok(())
    }
}

pub enum Goal {
    Generate(Box<Generating>),
    /// Follows `path`, and then notes the log-probability of each of `ends` after it. Choices that
    /// differ only in their last token so share one sequence.
    Score {
        path: Vec<u32>,
        ends: Vec<u32>,
    },
}

pub struct Generating {
    pub vlm: Arc<Vlm>,
    pub sampling: Sampling,
    pub max_tokens: usize,
    pub constraint: Option<Constraint>,
}

impl Goal {
    /// Extends `reply`. `tokens` is the prompt and the reply so far.
    pub fn step(
        &mut self,
        reply: &mut Reply,
        tokens: &[u32],
        logits: Vec<f32>,
        logprobs: &[f32],
    ) -> Result<()> {
        match self {
            Self::Generate(generating) => generating.step(reply, tokens, logits, logprobs),
            Self::Score { path, ends } => match path.get(reply.token_ids.len()) {
                Some(&token) => reply.push(token, logprobs),
                None => {
                    reply.finish = Some(Finish::Stop);
                    ends.iter()
                        .try_for_each(|&token| reply.push(token, logprobs))
                }
            },
        }
    }
}

impl Generating {
    fn step(
        &mut self,
        reply: &mut Reply,
        tokens: &[u32],
        mut logits: Vec<f32>,
        logprobs: &[f32],
    ) -> Result<()> {
        self.sampling
            .penalise(&mut logits, tokens, reply.token_ids.len());
        if let Some(constraint) = &mut self.constraint {
            constraint.mask(&mut logits)?;
        }
        let token = self.sampling.choose(&logits, reply.token_ids.len());
        reply.push(token, logprobs)?;
        if self.sampling.top_logprobs > 0 {
            reply
                .top_logprobs
                .push(largest(logprobs, self.sampling.top_logprobs));
        }
        let stopped = self.vlm.format.stop_tokens.contains(&token)
            || self
                .constraint
                .as_mut()
                .map_or(Ok(false), |constraint| constraint.take(token))?
            || self.reached_stop_string(&reply.token_ids)?;
        if stopped || reply.token_ids.len() >= self.max_tokens {
            reply.finish = Some(if stopped {
                Finish::Stop
            } else {
                Finish::Length
            });
        }
        Ok(())
    }

    fn reached_stop_string(&self, reply: &[u32]) -> Result<bool> {
        let Some(longest) = self.sampling.stop.iter().map(String::len).max() else {
            return Ok(false);
        };
        // A token is at least a byte. The margin covers a character cut at the window's start.
        let tail = self
            .vlm
            .format
            .tokenizer
            .decode(&reply[reply.len().saturating_sub(longest + 4)..])?;
        Ok(self
            .sampling
            .stop
            .iter()
            .any(|stop| tail.contains(stop.as_str())))
    }
}
