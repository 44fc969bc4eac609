//! Sends a request to a hosted model until it passes or cannot: retried, or adapted to the server.

use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::backoff;
use crate::endpoint::{Endpoint, Protocol};
use crate::error::{Failure, Remedies};
use crate::http::{MAX_BODY_BYTES, Response, Transport, TransportError, retry_after};
use crate::quirks::Quirks;
use crate::rejection::{Cause, Rejection};
use crate::wire::{
    ChatResponse, Completion, Ending, Message, Part, anthropic, estimate_tokens, openai,
};

/// One hosted model, at the address and with the key that the environment gives.
pub struct Client {
    pub(crate) endpoint: Endpoint,
    transport: Transport,
    timeout: Duration,
    remedies: Remedies,
}

/// What a working server made of a request.
pub(crate) enum Outcome {
    Replied(ChatResponse),
    /// A content filter stopped it before the model saw it, with this explanation.
    Filtered(String),
}

/// What to do about an attempt that brought no completion.
enum Next {
    Stop(Failure),
    /// The quirks have changed, so the next body will differ.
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
        Self::open(name, timeout, remedies)
    }

    pub(crate) fn open(name: &str, timeout: Duration, remedies: Remedies) -> Result<Self, String> {
        let endpoint = Endpoint::from_env(name)?;
        let transport = Transport::new(&endpoint.url, endpoint.headers.clone())?;
        Ok(Self {
            endpoint,
            transport,
            timeout,
            remedies,
        })
    }

    /// Rejections cost nothing, so each message starts afresh, and one bad picture does not blind
    /// the rest of a search.
    pub fn complete(&self, message: &Message) -> Result<Completion, Failure> {
        let images = (message.parts.iter()).any(|part| matches!(part, Part::Jpeg(_)));
        let mut quirks = Quirks {
            images,
            ..self.known_quirks()
        };
        let write = |quirks: &Quirks| match self.endpoint.protocol {
            Protocol::OpenAi => openai::request(&self.endpoint.model, message, quirks),
            Protocol::Anthropic => anthropic::request(&self.endpoint.model, message, quirks),
        };
        let mut completion = match self.send(&mut quirks, &write, &CancellationToken::new())? {
            Outcome::Replied(response) => response.completion,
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
        Ok(completion)
    }

    /// What is known of the server before it has rejected anything.
    pub(crate) fn known_quirks(&self) -> Quirks {
        Quirks {
            max_completion_tokens: self.endpoint.is_official,
            ..Quirks::default()
        }
    }

    /// Tries until there is an outcome. `quirks` ends as those that the server accepted.
    pub(crate) fn send(
        &self,
        quirks: &mut Quirks,
        write: &dyn Fn(&Quirks) -> Value,
        cancellation: &CancellationToken,
    ) -> Result<Outcome, Failure> {
        let mut retries = 0;
        loop {
            match self.attempt(&write(quirks), quirks, cancellation) {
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

    fn attempt(
        &self,
        request: &Value,
        quirks: &mut Quirks,
        cancellation: &CancellationToken,
    ) -> Result<Outcome, Next> {
        let Endpoint {
            protocol,
            secrets,
            url,
            ..
        } = &self.endpoint;
        let response = (self
            .transport
            .post(url, request, self.timeout, cancellation))
        .map_err(|error| self.after_transport_error(error))?;
        if let Some(rejection) = Rejection::of(&response) {
            if rejection.cause() == Cause::Filtered {
                return Ok(Outcome::Filtered(secrets.quote(&rejection.explanation)));
            }
            let may_adapt = backoff::should_retry(&response.headers) != Some(true);
            return Err(match may_adapt && rejection.adapt(quirks, request) {
                true => Next::Adapted,
                false => self.after_rejection(&rejection, &response),
            });
        }
        let reply = match protocol {
            Protocol::OpenAi => openai::response(&response.body),
            Protocol::Anthropic => anthropic::response(&response.body),
        };
        let Some(mut reply) = reply else {
            let problem = format!(
                "sent something other than a model's reply: {}; check {}",
                secrets.quote(&response.text()),
                protocol.url_variable()
            );
            return Err(Next::Stop(self.failure(&problem, false)));
        };
        reply.completion.text = secrets.redact_reply(&reply.completion.text);
        Ok(Outcome::Replied(reply))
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
        let Endpoint {
            protocol, secrets, ..
        } = &self.endpoint;
        let (cause, explanation) = (rejection.cause(), secrets.quote(&rejection.explanation));
        let problem = format!(
            "answered HTTP {}: {explanation}{}",
            rejection.status,
            cause.remedy(*protocol, self.remedies)
        );
        let failure = Failure {
            refused: rejection.blames_request(),
            ..self.failure(&problem, cause.is_permanent())
        };
        let retry = backoff::should_retry(&response.headers).unwrap_or(cause == Cause::Busy);
        if retry && cause != Cause::Quota {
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
            refused: false,
        }
    }
}
