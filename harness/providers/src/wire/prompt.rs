//! A request before it is written in any API.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};
use vlrig_models::{Tool, ToolCall, ToolChoice};

use super::Api;
use super::quirks::{Attempt, FORCED_CALLS};

/// A request of one turn.
pub struct Message {
    /// The system prompt, or empty for none.
    pub system: String,
    /// The user's turn.
    pub parts: Vec<Part>,
    /// The limit on the reply. A model that reasons gets room beyond it.
    pub max_tokens: usize,
    /// The most tokens to spend beyond one reading of the message, whatever room that leaves.
    pub budget: usize,
}

/// A piece of a [`Message`].
#[derive(Clone)]
pub enum Part {
    /// A paragraph.
    Text(String),
    /// A picture, which is left out for a server that takes none.
    Jpeg(Vec<u8>),
}

#[derive(Default)]
pub struct Prompt {
    pub turns: Vec<Turn>,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub parallel_calls: bool,
    pub schema: Option<Value>,
    /// By their names in Chat Completions.
    pub sampling: Map<String, Value>,
    pub max_tokens: usize,
    /// How far the limit may be lowered to fit the context.
    pub min_tokens: usize,
}

pub enum Turn {
    System(String),
    User(Vec<Part>),
    Assistant(AssistantTurn),
    Tool {
        call_id: String,
        name: String,
        parts: Vec<Part>,
    },
}

pub struct AssistantTurn {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub original: Option<Original>,
}

/// A turn as its server wrote it, with its reasoning and signatures.
#[derive(Clone)]
pub struct Original {
    pub api: Api,
    /// The message, the output items or the content blocks.
    pub items: Arc<[Value]>,
    /// Whether the items have just the turn's text and calls, and so can go back as they are.
    pub is_whole: bool,
}

impl Message {
    /// With its pictures if `images` holds.
    pub(crate) fn prompt(&self, images: bool) -> Prompt {
        let system = (!self.system.is_empty()).then(|| Turn::System(self.system.clone()));
        let parts = match images {
            true => self.parts.clone(),
            false => vec![Part::Text(self.text())],
        };
        Prompt {
            turns: system.into_iter().chain([Turn::User(parts)]).collect(),
            max_tokens: self.max_tokens,
            min_tokens: self.max_tokens,
            ..Prompt::default()
        }
    }

    pub(crate) fn text(&self) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Jpeg(_) => "[picture left out]",
        });
        parts.collect::<Vec<_>>().join("\n\n")
    }
}

impl Part {
    pub(crate) fn is_picture(&self) -> bool {
        matches!(self, Self::Jpeg(_))
    }
}

impl Attempt<'_> {
    pub(super) fn original<'a>(&self, turn: &'a AssistantTurn) -> Option<&'a Original> {
        (turn.original.as_ref()).filter(|it| self.sends_reasoning && it.api == self.api())
    }

    /// Whether any turn goes with what its server wrote for it.
    pub fn has_originals(&self) -> bool {
        let has = |turn: &Turn| matches!(turn, Turn::Assistant(it) if self.original(it).is_some());
        self.prompt.turns.iter().any(has)
    }

    pub fn tool_choice(&self) -> &ToolChoice {
        match &self.prompt.tool_choice {
            ToolChoice::Required | ToolChoice::Named(_) if !self.allows(FORCED_CALLS) => {
                &ToolChoice::Auto
            }
            choice => choice,
        }
    }
}

/// A turn's content: plain text, which every server takes, or blocks if there are pictures.
/// `image` is given a JPEG in base64.
pub(super) fn content(parts: &[Part], text_type: &str, image: fn(String) -> Value) -> Value {
    if parts.iter().any(Part::is_picture) {
        return blocks(parts, text_type, image).into();
    }
    let texts = parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(text.as_str()),
        Part::Jpeg(_) => None,
    });
    String::from_iter(texts).into()
}

pub(super) fn blocks(parts: &[Part], text_type: &str, image: fn(String) -> Value) -> Vec<Value> {
    let block = |part: &Part| match part {
        Part::Text(text) => serde_json::json!({"type": text_type, "text": text}),
        Part::Jpeg(jpeg) => image(BASE64_STANDARD.encode(jpeg)),
    };
    parts.iter().map(block).collect()
}
