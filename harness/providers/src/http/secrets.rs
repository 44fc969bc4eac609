//! Keeps credentials out of text that a server sent.

use std::cmp::Reverse;

use serde_json::Value;
use vlrig_media::excerpt::shorten;

const MASK: &str = "[redacted]";
/// Local servers are given stand-in keys such as `x` and `none`. Masking those would ruin the code
/// in a reply; in an error it only costs legibility, so the bar is lower there.
const MIN_SECRET_IN_REPLY: usize = 8;
const MIN_SECRET_IN_ERROR: usize = 3;
const MAX_QUOTE_CHARS: usize = 400;

/// Credentials to mask, in each spelling that a server could echo.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Masks `secret` from now on.
    pub fn add(&mut self, secret: &str) {
        // An error with no message of its own is quoted as JSON, escapes and all.
        let json = Value::from(secret).to_string();
        self.0
            .extend([secret.to_owned(), json[1..json.len() - 1].to_owned()]);
        // Longest first, in case one holds another.
        self.0.sort_by_key(|secret| Reverse(secret.len()));
        self.0.dedup();
    }

    /// Masks all but the secrets that are so short that they may be ordinary words.
    pub fn redact_reply(&self, text: &str) -> String {
        self.redact(text, MIN_SECRET_IN_REPLY)
    }

    /// Masks every string in `value`, its keys included.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact_reply(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    self.redact_json(&mut field);
                    fields.insert(self.redact_reply(&key), field);
                }
            }
            _ => {}
        }
    }

    /// One short line that is safe in a terminal. It is masked first, so that no cut splits a key.
    pub fn quote(&self, text: &str) -> String {
        let text = self.redact(text, MIN_SECRET_IN_ERROR);
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        let words: Vec<_> = (words.filter(|word| !word.is_empty()))
            .take(MAX_QUOTE_CHARS)
            .collect();
        if words.is_empty() {
            return "(no text)".into();
        }
        let line = shorten(&words.join(" "), MAX_QUOTE_CHARS);
        line.trim_end_matches('.').into()
    }

    fn redact(&self, text: &str, shortest: usize) -> String {
        (self.0.iter().filter(|secret| secret.len() >= shortest))
            .fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }
}
