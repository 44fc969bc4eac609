//! Reads a server's error: what caused it, and what the user can do.

use serde_json::Value;

use crate::endpoint::Endpoint;
use crate::error::{Refusal, Remedies};
use crate::http::Response;

// Statuses do not tell these causes apart, so they are found by codes and phrases in the body.
/// OpenAI sends these with 429, as it does a rate limit; Anthropic with 400 or 429.
const QUOTA: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "api usage limits",
    "credit balance is too low",
];
const FILTERED: &[&str] = &[
    "content_filter",
    "content filtering",
    "policy_violation",
    "bio_policy",
    "invalid_prompt",
];
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "context length",
    "context size",
    "context window",
    "context limit",
    "prompt is too long",
    "maximum prompt length",
    "maximum model length",
    "input token count",
    "input tokens exceed",
];
const BAD_KEY: &[&str] = &["invalid_api_key", "api_key_invalid", "incorrect api key"];
const UNKNOWN_MODEL: &[&str] = &[
    "model_not_found",
    "invalid_model",
    "invalid model",
    "server is pinned to",
];
/// A schema is the script's own work, as a prompt is.
const BAD_SCHEMA: &[&str] = &["invalid schema", "invalid_json_schema"];
/// One request with more tokens than the account may use in a minute.
const OVER_RATE: &[&str] = &["request too large for"];
/// OpenAI may say this in place of sending a reply that reasoning left no room for.
const CUT_TO_NOTHING: &[&str] = &["output limit was reached"];

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// A limit, an overload or a fault that may pass.
    Busy,
    Filtered,
    TooLong,
    /// It looks like a rate limit, but no wait lets it pass.
    OverRate,
    CutToNothing,
    /// Any other refusal.
    Invalid,
    Key,
    Quota,
    NotFound,
    Redirect,
}

impl Cause {
    pub fn is_permanent(self) -> bool {
        matches!(
            self,
            Self::Key | Self::Quota | Self::NotFound | Self::Redirect
        )
    }

    /// The end of a message, with its separator.
    pub fn remedy(self, endpoint: &Endpoint, remedies: Remedies) -> String {
        let protocol = endpoint.protocol;
        let url = protocol.url_variable();
        match self {
            Self::Busy | Self::Filtered | Self::CutToNothing => String::new(),
            Self::Invalid => format!("; check that this model, at {url}, takes such a request"),
            Self::TooLong => format!("; {}", remedies.too_long),
            Self::OverRate => format!(
                "; no wait lets it pass, so {}, or raise the account's rate limit",
                remedies.too_long
            ),
            Self::Key => format!(
                "; check {} and what it may use",
                endpoint.account_variables.join(", ")
            ),
            Self::Quota => "; add credit or raise the account's spending limit".into(),
            Self::NotFound => format!(
                "; check the model's name, and that {url} has the form {}",
                protocol.official_url()
            ),
            Self::Redirect => format!("; redirects are not followed, so set {url} to their target"),
        }
    }
}

/// Its text is the server's own, and may hold credentials.
pub struct Rejection {
    pub status: u16,
    pub explanation: String,
    lowercase_body: String,
}

impl Rejection {
    pub fn of(response: &Response) -> Option<Self> {
        // Gemini's compatible endpoint wraps its error in a list.
        let body = response.body.get(0).unwrap_or(&response.body);
        let error = &body["error"];
        let status = match response.status {
            200..300 if !error.is_object() && !error.is_string() => return None,
            // A server that has sent its headers can report a failure only in the body.
            200..300 => implied_status(error).unwrap_or(response.status),
            status => status,
        };
        let text = response.text();
        let places = [&error["message"], error, &body["message"], &body["detail"]];
        let message = places.into_iter().find_map(Value::as_str);
        Some(Self {
            status,
            explanation: message.unwrap_or(&text).to_owned(),
            lowercase_body: text.to_lowercase(),
        })
    }

    pub fn cause(&self) -> Cause {
        match self.status {
            300..400 => Cause::Redirect,
            402 => Cause::Quota,
            400 | 403 | 429 if self.mentions(QUOTA) => Cause::Quota,
            413 | 429 if self.mentions(OVER_RATE) => Cause::OverRate,
            401 | 403 | 407 => Cause::Key,
            404 | 405 | 410 => Cause::NotFound,
            408 | 409 | 429 | 500.. => Cause::Busy,
            413 => Cause::TooLong,
            _ if self.mentions(FILTERED) => Cause::Filtered,
            _ if self.mentions(CUT_TO_NOTHING) => Cause::CutToNothing,
            _ if self.mentions(TOO_LONG) => Cause::TooLong,
            _ if self.mentions(BAD_KEY) => Cause::Key,
            _ if self.mentions(UNKNOWN_MODEL) => Cause::NotFound,
            _ => Cause::Invalid,
        }
    }

    /// What is wrong with the request's content, if that is at fault. A reason that is not known
    /// counts against the service, since a wrong guess the other way would be scored.
    pub fn refusal(&self) -> Option<Refusal> {
        match self.cause() {
            // An error under HTTP 200 is a gateway's own, and a 413 is a proxy's limit on bytes.
            _ if self.status < 400 || self.status == 413 => None,
            Cause::TooLong => Some(Refusal::Overflow),
            Cause::Invalid if self.mentions(BAD_SCHEMA) => Some(Refusal::Schema),
            _ => None,
        }
    }

    pub fn mentions(&self, phrases: &[&str]) -> bool {
        (phrases.iter()).any(|phrase| self.lowercase_body.contains(phrase))
    }

    /// Whether a word begins with `field`, so that "upstream" does not name `stream`.
    pub fn names(&self, field: &str) -> bool {
        let body = self.lowercase_body.replace("\\n", " ");
        (body.match_indices(field)).any(|(at, _)| !body[..at].ends_with(char::is_alphabetic))
    }

    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        let words = self.explanation.split(|c: char| !c.is_alphanumeric());
        words.filter_map(|word| word.parse().ok())
    }

    /// By how many tokens "Limit 30000, Requested 36278" is over; 0 if it does not say.
    pub fn excess(&self) -> usize {
        let after = |label| {
            let (_, rest) = self.explanation.split_once(label)?;
            let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
            digits.parse::<usize>().ok()
        };
        let both = after("Requested ").zip(after("Limit "));
        both.map_or(0, |(requested, limit)| requested.saturating_sub(limit))
    }
}

/// The status that an error in a stream would have had, from its code or its type.
fn implied_status(error: &Value) -> Option<u16> {
    let of = |field| match &error[field] {
        Value::String(name) => match name.as_str() {
            "context_length_exceeded" | "invalid_request_error" => Some(400),
            "insufficient_quota" | "rate_limit_exceeded" | "rate_limit_error" => Some(429),
            "server_error" | "api_error" | "timeout_error" => Some(500),
            "server_is_overloaded" | "overloaded_error" => Some(529),
            _ => None,
        },
        code => (code.as_u64().filter(|code| (400..600).contains(code))).map(|code| code as u16),
    };
    of("code").or_else(|| of("type"))
}
