//! Asks an outside model for one reply, over OpenAI's Chat Completions or Anthropic's Messages.
//!
//! Whatever a server sends is stripped of credentials before it leaves this crate, so callers may
//! print and archive every `Completion` and `Failure`.
//!
//! [`Client`] serves the search's proposers, and [`HostedModel`] stands in for a local model.

mod anthropic;
mod backoff;
mod conversation;
mod endpoint;
pub mod http;
mod model;
mod openai;
mod rejection;
mod semaphore;
mod shape;

use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::http::{Fault, LARGEST_BODY, POLL, Response, Transport, asked_wait};
use endpoint::{Endpoint, Protocol};
use rejection::{Cause, Rejection};
use shape::Shape;

pub use model::{HostedModel, PendingReply, Reply};
pub use semaphore::{Permit, Semaphore};

const CHARACTERS_PER_TOKEN: usize = 4;

pub struct Message {
    pub system: String,
    pub parts: Vec<Part>,
    /// The most that the model may write, its reasoning included.
    pub max_tokens: usize,
}

pub enum Part {
    Text(String),
    Jpeg(Vec<u8>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    /// The reply without its reasoning; for a refusal, the explanation if there is one.
    pub text: String,
    pub ending: Ending,
    /// Cached tokens included.
    pub input_tokens: u64,
    /// Reasoning tokens included.
    pub output_tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// Cut short by `max_tokens` or by the model's context window.
    Truncated,
    /// Declined by the model or by a content filter.
    Refused,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    /// No later request can work either, until the user acts.
    pub permanent: bool,
    /// The server works, and finds fault with this request.
    pub refused: bool,
}

pub struct Client {
    endpoint: Endpoint,
    transport: Transport,
    remedies: Remedies,
}

/// What the user can do, where that depends on what the model is used for.
#[derive(Clone, Copy)]
struct Remedies {
    timed_out: &'static str,
    too_long: &'static str,
}

type Write = fn(&str, &Message, Shape) -> Value;
type Read = fn(&Value) -> Option<Completion>;

/// What to do about an attempt that brought no completion.
enum Next {
    Stop(Failure),
    Reshape(Shape),
    /// With the wait that the server asked for, and the failure to report if this was the last try.
    Retry(Option<Duration>, Failure),
}

impl Client {
    /// `name` is `openai:MODEL` or `anthropic:MODEL`. `timeout` bounds each request, from
    /// connecting to the last byte of its reply. Opens no connection.
    pub fn from_env(name: &str, timeout: Duration) -> Result<Self, String> {
        let remedies = Remedies {
            timed_out: "raise --proposer-timeout",
            too_long: "lower --proposer-context or [search] reply_tokens",
        };
        Self::open(name, timeout, remedies)
    }

    fn open(name: &str, timeout: Duration, remedies: Remedies) -> Result<Self, String> {
        let endpoint = endpoint(name)?;
        let transport = Transport::new(endpoint.url.clone(), endpoint.headers.clone(), timeout)?;
        Ok(Self {
            endpoint,
            transport,
            remedies,
        })
    }

    /// Rejections cost nothing, so each message starts afresh, and one bad picture does not blind
    /// the rest of a search.
    pub fn complete(&self, message: &Message) -> Result<Completion, Failure> {
        let images = (message.parts.iter()).any(|part| matches!(part, Part::Jpeg(_)));
        let (mut shape, model) = (Shape::first(&self.endpoint, images), &self.endpoint.model);
        let (write, read): (Write, Read) = match self.endpoint.protocol {
            Protocol::OpenAi => (openai::request, openai::completion),
            Protocol::Anthropic => (anthropic::request, anthropic::completion),
        };
        let write = |shape| write(model, message, shape);
        let (mut completion, reply) = self.send(&mut shape, &write, read, &|| true)?;
        // Without an estimate, a server that counts nothing would never use up the budget.
        if completion.input_tokens == 0 && !reply.is_null() {
            completion.input_tokens =
                estimate_tokens(&message.system) + estimate_tokens(&message.text());
        }
        if completion.output_tokens == 0 && !reply.is_null() {
            completion.output_tokens = estimate_tokens(&completion.text);
        }
        Ok(completion)
    }

    /// Tries until there is a completion, and gives it with the body that it came in: null if a
    /// filter stopped the request, and not stripped of credentials. `shape` ends as the accepted one.
    fn send(
        &self,
        shape: &mut Shape,
        write: &dyn Fn(Shape) -> Value,
        read: Read,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<(Completion, Value), Failure> {
        let mut retries = 0;
        loop {
            match self.attempt(&write(*shape), read, *shape, is_wanted) {
                Ok(done) => return Ok(done),
                Err(Next::Stop(failure)) => return Err(failure),
                Err(Next::Reshape(accepted)) => *shape = accepted,
                Err(Next::Retry(asked, failure)) => {
                    let due = Instant::now() + backoff::wait(retries, asked, failure.clone())?;
                    while is_wanted() && Instant::now() < due {
                        thread::sleep(POLL.min(due.saturating_duration_since(Instant::now())));
                    }
                    if !is_wanted() {
                        return Err(failure);
                    }
                    retries += 1;
                }
            }
        }
    }

    fn attempt(
        &self,
        request: &Value,
        read: Read,
        shape: Shape,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<(Completion, Value), Next> {
        let Endpoint {
            protocol, secrets, ..
        } = &self.endpoint;
        let response =
            (self.transport.post(request, is_wanted)).map_err(|fault| self.after_fault(fault))?;
        if let Some(rejection) = Rejection::of(&response) {
            return Ok((
                self.after_rejection(&rejection, &response, shape)?,
                Value::Null,
            ));
        }
        let Some(mut completion) = read(&response.body) else {
            let problem = format!(
                "sent something other than a model's reply: {}; check {}",
                secrets.quote(&response.text()),
                protocol.url_variable()
            );
            return Err(Next::Stop(self.failure(&problem, false)));
        };
        completion.text = secrets.redact_reply(&completion.text);
        Ok((completion, response.body))
    }

    fn after_fault(&self, fault: Fault) -> Next {
        let quote = |cause: &str| self.endpoint.secrets.quote(cause);
        match fault {
            Fault::Unreachable(cause) => {
                let problem = format!(
                    "cannot be reached: {}; check the network, the server and {}",
                    quote(&cause),
                    self.endpoint.protocol.url_variable()
                );
                Next::Retry(None, self.failure(&problem, true))
            }
            Fault::Broken(cause) => {
                let problem = format!("broke off the exchange: {}", quote(&cause));
                Next::Retry(None, self.failure(&problem, false))
            }
            // Not retried: the service may charge for the reply that it was still writing.
            Fault::TimedOut(limit) => {
                let problem = format!(
                    "timed out after {} s; {}",
                    limit.as_secs_f64(),
                    self.remedies.timed_out
                );
                Next::Stop(self.failure(&problem, false))
            }
            Fault::TooLarge => {
                let problem = format!("sent more than {} MiB", LARGEST_BODY >> 20);
                Next::Stop(self.failure(&problem, false))
            }
        }
    }

    fn after_rejection(
        &self,
        rejection: &Rejection,
        response: &Response,
        shape: Shape,
    ) -> Result<Completion, Next> {
        let Endpoint {
            protocol, secrets, ..
        } = &self.endpoint;
        let (cause, explanation) = (rejection.cause(), secrets.quote(&rejection.explanation));
        if cause == Cause::Filtered {
            return Ok(Completion {
                text: explanation,
                ending: Ending::Refused,
                input_tokens: 0,
                output_tokens: 0,
            });
        }
        let told_to_retry = backoff::told_to_retry(&response.headers);
        if told_to_retry != Some(true)
            && let Some(shape) = rejection.reshape(shape)
        {
            return Err(Next::Reshape(shape));
        }
        let problem = format!(
            "answered HTTP {}: {explanation}{}",
            rejection.status,
            cause.remedy(*protocol, self.remedies)
        );
        let failure = Failure {
            refused: rejection.blames_request(),
            ..self.failure(&problem, cause.is_permanent())
        };
        let retry = told_to_retry.unwrap_or(cause == Cause::Busy);
        Err(if retry && cause != Cause::Quota {
            Next::Retry(asked_wait(&response.headers), failure)
        } else {
            Next::Stop(failure)
        })
    }

    fn failure(&self, problem: &str, permanent: bool) -> Failure {
        // The origin alone, since the rest of a URL may hold credentials.
        let server = self.endpoint.url.origin().ascii_serialization();
        Failure {
            message: format!("{server} {problem}"),
            permanent,
            refused: false,
        }
    }
}

impl Message {
    /// The user's turn: plain text, which every server takes, or blocks if it has images to show.
    fn content(&self, shape: Shape, image_block: fn(&[u8]) -> Value) -> Value {
        if !shape.images {
            return self.text().into();
        }
        let blocks = self.parts.iter().filter_map(|part| match part {
            // Messages rejects blank blocks.
            Part::Text(text) if text.trim().is_empty() => None,
            Part::Text(text) => Some(serde_json::json!({"type": "text", "text": text})),
            Part::Jpeg(jpeg) => Some(image_block(jpeg)),
        });
        blocks.collect()
    }

    fn text(&self) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Jpeg(_) => "[picture left out]",
        });
        parts.collect::<Vec<_>>().join("\n\n")
    }
}

fn endpoint(name: &str) -> Result<Endpoint, String> {
    Endpoint::new(name, |variable| {
        std::env::var_os(variable).map(|value| value.to_string_lossy().into_owned())
    })
}

/// Where a hosted model's requests go, without credentials. `None` for any other model, and for
/// one that cannot be asked.
pub fn address(name: &str) -> Option<String> {
    Some(endpoint(name).ok()?.address())
}

/// Joins a reply's text blocks, leaving out thinking and every other kind.
fn text_of_blocks(blocks: &[Value]) -> String {
    (blocks.iter().filter(|block| block["type"] == "text"))
        .filter_map(|block| block["text"].as_str())
        .collect()
}

fn estimate_tokens(text: &str) -> u64 {
    text.chars().count().div_ceil(CHARACTERS_PER_TOKEN) as u64
}

/// A count from a reply's `usage`, or 0. The ceiling keeps sums of counts from overflowing.
fn count(usage: &Value, name: &str) -> u64 {
    usage[name].as_u64().unwrap_or(0).min(u32::MAX.into())
}
