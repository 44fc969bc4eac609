//! Reads a server's error: what caused it, and whether an adapted request would pass.

use serde_json::Value;

use crate::endpoint::Protocol;
use crate::error::Remedies;
use crate::http::Response;
use crate::quirks::{OPTIONAL_FIELDS, Quirks};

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
    "content_policy_violation",
    "invalid_prompt",
];
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "context length",
    "context size",
    "context window",
    "prompt is too long",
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
const IMAGES: &[&str] = &["image", "multimodal", "multi-modal"];

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// A limit, an overload or a fault that may pass.
    Busy,
    Filtered,
    TooLong,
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
    pub fn remedy(self, protocol: Protocol, remedies: Remedies) -> String {
        let url = protocol.url_variable();
        match self {
            Self::Busy | Self::Filtered => String::new(),
            Self::Invalid => format!("; check that this model, at {url}, takes such a request"),
            Self::TooLong => format!("; {}", remedies.too_long),
            Self::Key => format!("; check {} and what it may use", protocol.key_variable()),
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
            // A gateway that has sent its headers can report a failure only in the body.
            200..300 => (error["code"].as_u64())
                .filter(|code| (400..600).contains(code))
                .map_or(response.status, |code| code as u16),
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
            401 | 403 | 407 => Cause::Key,
            404 | 405 | 410 => Cause::NotFound,
            408 | 409 | 429 | 500.. => Cause::Busy,
            413 => Cause::TooLong,
            _ if self.mentions(FILTERED) => Cause::Filtered,
            _ if self.mentions(TOO_LONG) => Cause::TooLong,
            _ if self.mentions(BAD_KEY) => Cause::Key,
            _ if self.mentions(UNKNOWN_MODEL) => Cause::NotFound,
            _ => Cause::Invalid,
        }
    }

    /// Whether the request's content is at fault. A reason that is not known counts against the
    /// service, since a wrong guess the other way would be scored.
    pub fn blames_request(&self) -> bool {
        // An error under HTTP 200 is a gateway's own.
        self.status >= 400
            && match self.cause() {
                // A 413 is a proxy's limit on bytes.
                Cause::TooLong => self.status != 413,
                Cause::Invalid => self.mentions(BAD_SCHEMA),
                _ => false,
            }
    }

    /// Changes `quirks` so that the server may accept the `sent` request, and says whether it did.
    /// Each change goes one way, so adapting ends.
    pub fn adapt(&self, quirks: &mut Quirks, sent: &Value) -> bool {
        let cause = self.cause();
        if cause == Cause::Invalid {
            if !quirks.max_completion_tokens && self.mentions(&["max_completion_tokens"]) {
                quirks.max_completion_tokens = true;
                return true;
            }
            let is_blamed = |field: &&str| sent.get(field).is_some() && self.mentions(&[field]);
            if let Some(field) = OPTIONAL_FIELDS.into_iter().find(is_blamed) {
                return quirks.refused.insert(field);
            }
        }
        // Servers word their refusal of images in too many ways to list, so any bad request
        // counts. OpenRouter refuses them with 404 and llama.cpp with 500.
        let blames_images = matches!(cause, Cause::Invalid | Cause::TooLong)
            || (matches!(self.status, 404 | 500) && self.mentions(IMAGES));
        blames_images && std::mem::take(&mut quirks.images)
    }

    fn mentions(&self, phrases: &[&str]) -> bool {
        (phrases.iter()).any(|phrase| self.lowercase_body.contains(phrase))
    }
}
