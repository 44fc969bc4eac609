//! What is sent to a hosted model and what comes back, for both protocols and both clients.
//!
//! Requests are typed. Replies are read field by field, since servers that imitate a protocol leave
//! fields out or give them other types, and one odd field must not lose the reply.

pub mod anthropic;
pub mod openai;

use serde::{Deserialize, Serialize};
use serde_json::Value;

const CHARACTERS_PER_TOKEN: usize = 4;

/// A request of one turn.
pub struct Message {
    /// The system prompt, or empty for none.
    pub system: String,
    /// The user's turn.
    pub parts: Vec<Part>,
    /// The most that the model may write, its reasoning included.
    pub max_tokens: usize,
}

/// A piece of a [`Message`].
pub enum Part {
    /// A paragraph.
    Text(String),
    /// A picture, which is left out for a server that takes none.
    Jpeg(Vec<u8>),
}

/// A model's reply to a [`Message`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    /// The reply without its reasoning; for a refusal, the explanation if there is one.
    pub text: String,
    /// Whether the text is whole.
    pub ending: Ending,
    /// Cached tokens included.
    pub input_tokens: u64,
    /// Reasoning tokens included.
    pub output_tokens: u64,
}

/// Why a model stopped writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The model finished.
    Complete,
    /// Cut short by `max_tokens` or by the model's context window.
    Truncated,
    /// Declined by the model or by a content filter.
    Refused,
}

/// All that is read from a reply's body.
pub struct ChatResponse {
    pub completion: Completion,
    /// For [`openai::tool_calls`]. These may still hold credentials.
    pub tool_calls: Vec<Value>,
    /// Whether a fault of the server's own cut the reply short.
    pub is_aborted: bool,
}

/// A message's content: plain text, which every server takes, or blocks if there are images.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    /// OpenAI's form of an image.
    ImageUrl {
        image_url: Value,
    },
    /// Anthropic's form of an image.
    Image {
        source: Value,
    },
}

impl Message {
    /// The user's turn, with its pictures if `images` holds.
    fn content(&self, images: bool, image_block: fn(&[u8]) -> Block) -> Content {
        if !images {
            return Content::Text(self.text());
        }
        let blocks = self.parts.iter().filter_map(|part| match part {
            // Messages rejects blank blocks.
            Part::Text(text) if text.trim().is_empty() => None,
            Part::Text(text) => Some(Block::Text { text: text.clone() }),
            Part::Jpeg(jpeg) => Some(image_block(jpeg)),
        });
        Content::Blocks(blocks.collect())
    }

    pub(crate) fn text(&self) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Jpeg(_) => "[picture left out]",
        });
        parts.collect::<Vec<_>>().join("\n\n")
    }
}

/// Joins a reply's text blocks, leaving out thinking and every other kind.
fn text_of_blocks(blocks: &[Value]) -> String {
    (blocks.iter().filter(|block| block["type"] == "text"))
        .filter_map(|block| block["text"].as_str())
        .collect()
}

/// For servers that count nothing.
pub fn estimate_tokens(text: &str) -> u64 {
    text.chars().count().div_ceil(CHARACTERS_PER_TOKEN) as u64
}

/// A count from a reply's `usage`, or 0. The ceiling keeps sums of counts from overflowing.
fn count(usage: &Value, name: &str) -> u64 {
    usage[name].as_u64().unwrap_or(0).min(u32::MAX.into())
}
