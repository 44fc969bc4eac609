//! Sends a request to a hosted model until it passes or cannot: retried, or adapted to the server.

use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::backoff;
use crate::effort::Effort;
use crate::endpoint::Endpoint;
use crate::error::{Failure, Remedies};
use crate::http::{MAX_BODY_BYTES, Response, Transport, TransportError, retry_after};
use crate::rejection::{Cause, Rejection};
use crate::wire::quirks::{Attempt, Quirks};
use crate::wire::{ChatResponse, Completion, Ending, Message, Part, Prompt, estimate_tokens};

/// Reasoning often takes this many tokens.
const MAX_SMALL_LIMIT: u64 = 4096;

/// One hosted model, at the address and with the key that the environment gives.
pub struct Client {
    pub(crate) endpoint: Endpoint,
    transport: Transport,
    /// On a silence, and on a whole request.
    timeouts: [Duration; 2],
    remedies: Remedies,
    /// What the server last accepted, so that it rejects each field once and not in every request.
    quirks: Mutex<Quirks>,
}

/// What a working server made of a request.
pub(crate) enum Outcome {
    /// With the reply before it, if that lacked room for its reasoning.
    Replied(ChatResponse, Option<Completion>),
    /// A content filter stopped it before the model saw it, with this explanation.
    Filtered(String),
}

/// What to do about an attempt that brought no completion.
enum Next {
    Stop(Failure),
    /// The attempt has changed, so the next body will differ.
    Adapted,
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
        Self::open(name, [timeout; 2], remedies)
    }

    pub(crate) fn open(
        name: &str,
        timeouts: [Duration; 2],
        remedies: Remedies,
    ) -> Result<Self, String> {
        let endpoint = Endpoint::from_env(name)?;
        let transport = Transport::new(&endpoint.url, endpoint.headers.clone())?;
        let quirks = Mutex::new(Quirks {
            max_completion_tokens: endpoint.is_official,
            reasons: endpoint.effort.is_some_and(|it| it != Effort::None),
            ..Quirks::default()
        });
        Ok(Self {
            endpoint,
            transport,
            timeouts,
            remedies,
            quirks,
        })
    }

    /// Each message is tried with its pictures, so one bad picture does not blind the rest of a search.
    pub fn complete(&self, message: &Message) -> Result<Completion, Failure> {
        let has_pictures = message.parts.iter().any(Part::is_picture);
        let (prompt, fallback) = (message.prompt(has_pictures), message.prompt(false));
        let mut attempt = Attempt {
            fallback: has_pictures.then_some(&fallback),
            ceiling: message.budget,
            ..self.attempt(&prompt)
        };
        let (mut completion, discarded) =
            match self.send(&mut attempt, &|_| {}, &CancellationToken::new())? {
                Outcome::Replied(response, discarded) => (response.completion, discarded),
                Outcome::Filtered(text) => {
                    return Ok(Completion {
                        text,
                        ending: Ending::Refused,
                        input_tokens: 0,
                        output_tokens: 0,
                    });
                }
            };
        // Without an estimate, a server that counts nothing would never use up the budget.
        if completion.input_tokens == 0 {
            completion.input_tokens =
                estimate_tokens(&message.system) + estimate_tokens(&message.text());
        }
        if completion.output_tokens == 0 {
            completion.output_tokens = estimate_tokens(&completion.text);
        }
        if let Some(discarded) = discarded {
            completion.input_tokens *= 2;
            completion.output_tokens += discarded.output_tokens;
        }
        Ok(completion)
    }

    /// The first way to send `prompt`, by what is known of the server so far.
    pub(crate) fn attempt<'a>(&self, prompt: &'a Prompt) -> Attempt<'a> {
        let quirks = self.quirks.lock().clone();
        Attempt {
            first_api: self.endpoint.protocol.api(),
            prompt,
            fallback: None,
            room: usize::from(quirks.reasons) * Effort::room(self.endpoint.effort),
            ceiling: usize::MAX,
            sends_reasoning: true,
            quirks,
        }
    }

    /// Asks a second time if the model turns out to reason and had no room to. `attempt` ends as
    /// the last that the server accepted, and `on_refused` is told once of each field it refuses.
    pub(crate) fn send(
        &self,
        attempt: &mut Attempt,
        on_refused: &dyn Fn(&str),
        cancellation: &CancellationToken,
    ) -> Result<Outcome, Failure> {
        let mut discarded = None;
        loop {
            let reply = match self.send_until_accepted(attempt, cancellation)? {
                Outcome::Replied(reply, _) => reply,
                filtered => return Ok(filtered),
            };
            attempt.quirks.reasons |= reply.reasoning_tokens > 0;
            let refused = self.quirks.lock().learn(&attempt.quirks);
            refused.into_iter().for_each(on_refused);

            let (completion, limit) = (&reply.completion, attempt.limit());
            let spent = (completion.input_tokens as usize).saturating_add(limit);
            let left = attempt.ceiling.saturating_sub(spent);
            if attempt.room > 0 || left <= limit || !lacked_room(&reply, attempt) {
                return Ok(Outcome::Replied(reply, discarded));
            }
            info!(
                model = self.endpoint.model,
                "asking again with room to reason"
            );
            (attempt.room, attempt.ceiling) = (Effort::room(self.endpoint.effort), left);
            discarded = Some(reply.completion);
        }
    }

    fn send_until_accepted(
        &self,
        attempt: &mut Attempt,
        cancellation: &CancellationToken,
    ) -> Result<Outcome, Failure> {
        let mut retries = 0;
        loop {
            match self.send_once(attempt, cancellation) {
                Ok(outcome) => return Ok(outcome),
                Err(Next::Stop(failure)) => return Err(failure),
                Err(Next::Adapted) => info!(
                    model = self.endpoint.model,
                    "retrying without what the server refused"
                ),
                Err(Next::Retry(asked, failure)) => {
                    let wait = backoff::wait(retries, asked, failure.clone())?;
                    // Not the failure itself, in which a server may quote the prompt.
                    info!(
                        model = self.endpoint.model,
                        retry = retries + 1,
                        ?wait,
                        "retrying a request"
                    );
                    self.transport.pause(wait, cancellation).ok_or(failure)?;
                    retries += 1;
                }
            }
        }
    }

    fn send_once(
        &self,
        attempt: &mut Attempt,
        cancellation: &CancellationToken,
    ) -> Result<Outcome, Next> {
        let (endpoint, api) = (&self.endpoint, attempt.api());
        let (url, secrets) = (endpoint.url_of(api), &endpoint.secrets);
        let request = api.request(&endpoint.model, endpoint.effort, attempt);
        let accumulate = |body: &mut _, event| api.accumulate(body, event);
        let response = (self.transport)
            .post_streaming(&url, &request, self.timeouts, &accumulate, cancellation)
            .map_err(|error| self.after_transport_error(error))?;
        if let Some(rejection) = Rejection::of(&response) {
            let may_adapt = backoff::should_retry(&response.headers) != Some(true)
                || rejection.cause() == Cause::OverRate;
            return match rejection.cause() {
                Cause::Filtered => Ok(Outcome::Filtered(secrets.quote(&rejection.explanation))),
                Cause::CutToNothing => Ok(Outcome::Replied(ChatResponse::cut_to_nothing(), None)),
                _ if may_adapt && attempt.adapt(&rejection, &request) => Err(Next::Adapted),
                _ => Err(self.after_rejection(&rejection, &response)),
            };
        }
        let Some(mut reply) = api.response(&response.body) else {
            let problem = format!(
                "sent something other than a model's reply: {}; check {}",
                secrets.quote(&response.text()),
                endpoint.protocol.url_variable()
            );
            return Err(Next::Stop(self.failure(&problem, false)));
        };
        // Some gateways call any reply finished.
        let is_spent = reply.completion.output_tokens >= attempt.limit() as u64;
        if reply.completion.ending == Ending::Complete && reply.is_empty() && is_spent {
            reply.completion.ending = Ending::Truncated;
        }
        reply.completion.text = secrets.redact_reply(&reply.completion.text);
        Ok(Outcome::Replied(reply, None))
    }

    fn after_transport_error(&self, error: TransportError) -> Next {
        let quote = |cause: &str| self.endpoint.secrets.quote(cause);
        match error {
            TransportError::Unreachable(cause) => {
                let problem = format!(
                    "cannot be reached: {}; check the network, the server and {}",
                    quote(&cause),
                    self.endpoint.protocol.url_variable()
                );
                Next::Retry(None, self.failure(&problem, true))
            }
            TransportError::Broken(cause) => {
                let problem = format!("broke off the exchange: {}", quote(&cause));
                Next::Retry(None, self.failure(&problem, false))
            }
            // Not retried: the service may charge for the reply that it was still writing.
            TransportError::TimedOut(limit) => {
                let problem = format!(
                    "timed out after {} s; {}",
                    limit.as_secs_f64(),
                    self.remedies.timed_out
                );
                Next::Stop(self.failure(&problem, false))
            }
            TransportError::Cancelled => Next::Stop(self.failure("was hung up on", false)),
            TransportError::TooLarge => {
                let problem = format!("sent more than {} MiB", MAX_BODY_BYTES >> 20);
                Next::Stop(self.failure(&problem, false))
            }
        }
    }

    fn after_rejection(&self, rejection: &Rejection, response: &Response) -> Next {
        let cause = rejection.cause();
        let explanation = self.endpoint.secrets.quote(&rejection.explanation);
        let problem = format!(
            "answered HTTP {}: {explanation}{}",
            rejection.status,
            cause.remedy(&self.endpoint, self.remedies)
        );
        let failure = Failure {
            refusal: rejection.refusal(),
            ..self.failure(&problem, cause.is_permanent())
        };
        let retry = backoff::should_retry(&response.headers).unwrap_or(cause == Cause::Busy);
        if retry && !matches!(cause, Cause::Quota | Cause::OverRate) {
            Next::Retry(retry_after(&response.headers), failure)
        } else {
            Next::Stop(failure)
        }
    }

    pub(crate) fn failure(&self, problem: &str, permanent: bool) -> Failure {
        // The origin alone, since the rest of a URL may hold credentials.
        let server = self.endpoint.url.origin().ascii_serialization();
        Failure {
            message: format!("{server} {problem}"),
            permanent,
            refusal: None,
        }
    }
}

/// Whether reasoning, seen or unseen, cost the reply some of its text.
fn lacked_room(reply: &ChatResponse, attempt: &Attempt) -> bool {
    let (completion, has_reasoned) = (&reply.completion, reply.reasoning_tokens > 0);
    let limit = attempt.limit() as u64;
    match completion.ending {
        _ if reply.is_aborted => false,
        // Far short of a small limit, the rest went on reasoning that the server does not count.
        // Far short of a large one, the context ended.
        Ending::Truncated if (1..limit / 2).contains(&completion.output_tokens) => {
            limit <= MAX_SMALL_LIMIT
        }
        Ending::Truncated => has_reasoned || reply.is_empty(),
        // A stop string may have ended the reasoning.
        Ending::Complete => {
            has_reasoned && reply.is_empty() && attempt.prompt.sampling.contains_key("stop")
        }
        Ending::Refused => false,
    }
}
