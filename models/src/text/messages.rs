//! Turns as the messages that one chat template takes: folded into the roles that it knows, with
//! every text defused.

use serde_json::{Value, json};

use super::calls::{Syntax, THOUGHT_MARKERS, plain_call, plain_instructions};
use super::{Piece, PromptFormat};
use crate::text::Layout;
use crate::types::{Tool, ToolCall};

/// A [`crate::Turn`] with its images laid out.
pub enum Message {
    System(String),
    User(Vec<Piece>),
    Assistant(String, Vec<ToolCall>),
    Tool {
        call_id: String,
        name: String,
        pieces: Vec<Piece>,
    },
}

/// What a template is given, and what replaces each placeholder that it will write.
pub struct Script<'a> {
    pub messages: Vec<Value>,
    pub tools: Vec<Value>,
    pub layouts: Vec<(&'a [String], Layout)>,
    format: &'a PromptFormat,
    /// The tool markers, if there are tools or calls. Otherwise text is read as transformers reads it.
    markers: Vec<&'static str>,
}

impl<'a> Script<'a> {
    pub fn new(format: &'a PromptFormat, messages: Vec<Message>, tools: &[Tool]) -> Self {
        let syntax = format.dialect.syntax;
        let calls = |message: &Message| matches!(message, Message::Assistant(_, calls) if !calls.is_empty());
        let has_tools = !tools.is_empty() || messages.iter().any(calls);
        let markers = syntax.markers().iter().copied();
        let mut script = Self {
            messages: Vec::new(),
            tools: Vec::new(),
            layouts: Vec::new(),
            format,
            markers: (markers.filter(|marker| has_tools && format.tokenizer.is_token(marker)))
                .collect(),
        };
        if syntax != Syntax::Plain {
            let declarations = tools.iter().map(Tool::declaration);
            script.tools = declarations.map(|tool| script.defuse_json(&tool)).collect();
        }
        for message in fold(format, messages, tools) {
            let message = script.write(message);
            script.messages.push(message);
        }
        script
    }

    fn write(&mut self, message: Message) -> Value {
        let (tokenizer, syntax) = (&self.format.tokenizer, self.format.dialect.syntax);
        // Templates without tools may take only lists, and those with tools are made for strings.
        let whole = |text: String| match syntax {
            Syntax::Plain => json!([{"type": "text", "text": text}]),
            _ => text.into(),
        };
        match message {
            // Its author may mean the markers, to describe the format of a call.
            Message::System(text) => {
                json!({"role": "system", "content": whole(tokenizer.defuse(&text))})
            }
            Message::User(pieces) => {
                json!({"role": "user", "content": self.content(pieces, false)})
            }
            Message::Assistant(text, calls) => {
                // Its thought markers stay, for the template to find.
                let text = tokenizer.defuse_fragment(&text, &self.markers);
                let mut message = json!({"role": "assistant", "content": whole(text)});
                if !calls.is_empty() {
                    let call = |call: &ToolCall| {
                        let function = json!({"name": call.name, "arguments": call.arguments});
                        json!({"id": call.id, "type": "function", "function": function})
                    };
                    message["tool_calls"] = self.defuse_json(&calls.iter().map(call).collect());
                }
                message
            }
            Message::Tool {
                call_id,
                name,
                pieces,
            } => {
                let mut message = self
                    .defuse_json(&json!({"role": "tool", "tool_call_id": call_id, "name": name}));
                message["content"] = match self.content(pieces, true).as_slice() {
                    [only] if only["type"] == "text" => only["text"].clone(),
                    several => several.into(),
                };
                message
            }
        }
    }

    /// With `fragments`, the template may join the texts on either side of an image.
    fn content(&mut self, pieces: Vec<Piece>, fragments: bool) -> Vec<Value> {
        let (tokenizer, markers) = (&self.format.tokenizer, &self.format.markers);
        let (mut content, foreign) = (Vec::new(), self.foreign_markers());
        for piece in joined(pieces) {
            content.push(match piece {
                Piece::Text(text) if fragments => {
                    json!({"type": "text", "text": tokenizer.defuse_fragment(&text, &foreign)})
                }
                Piece::Text(text) => {
                    json!({"type": "text", "text": tokenizer.defuse_with(&text, &foreign)})
                }
                Piece::Image(layout) => {
                    self.layouts
                        .push((std::slice::from_ref(&markers.image), layout));
                    json!({"type": "image"})
                }
                Piece::Video(layout) => {
                    self.layouts.push((&markers.video, layout));
                    json!({"type": "video"})
                }
            });
        }
        content
    }

    /// What no user or tool may write.
    fn foreign_markers(&self) -> Vec<&'static str> {
        let thoughts = THOUGHT_MARKERS.into_iter();
        let thoughts = thoughts
            .filter(|marker| !self.markers.is_empty() && self.format.tokenizer.is_token(marker));
        self.markers.iter().copied().chain(thoughts).collect()
    }

    fn defuse_json(&self, value: &Value) -> Value {
        let markers = self.foreign_markers();
        map_texts(value, &|text| {
            self.format.tokenizer.defuse_fragment(text, &markers)
        })
    }
}

fn map_texts(value: &Value, change: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_texts(item, change)).collect(),
        Value::Object(fields) => (fields.iter())
            .map(|(key, field)| (change(key), map_texts(field, change)))
            .collect(),
        other => other.clone(),
    }
}

/// With neighbouring texts as one, so that no marker hides in halves. It is never empty.
fn joined(pieces: Vec<Piece>) -> Vec<Piece> {
    let mut joined = Vec::new();
    for piece in pieces {
        match (piece, joined.last_mut()) {
            (Piece::Text(text), Some(Piece::Text(before))) => before.push_str(&text),
            (piece, _) => joined.push(piece),
        }
    }
    if joined.is_empty() {
        joined.push(Piece::Text(String::new()));
    }
    joined
}

/// Rewrites what the template cannot show as turns that it can.
fn fold(format: &PromptFormat, messages: Vec<Message>, tools: &[Tool]) -> Vec<Message> {
    let dialect = &format.dialect;
    let plain = dialect.syntax == Syntax::Plain;
    let (mut messages, mut rules) = (messages.into_iter().peekable(), Vec::new());
    while let Some(Message::System(text)) =
        messages.next_if(|next| matches!(next, Message::System(_)))
    {
        rules.push(text);
    }
    rules.extend((plain && !tools.is_empty()).then(|| plain_instructions(tools)));

    let mut folded = Vec::new();
    let say = |folded: &mut Vec<Message>, pieces: Vec<Piece>, merge: bool| match folded.last_mut() {
        Some(Message::User(before)) if merge || dialect.alternates => {
            before.push(Piece::Text("\n\n".into()));
            before.extend(pieces);
        }
        _ => folded.push(Message::User(pieces)),
    };
    let mut rules_need_a_turn = !rules.is_empty() && !dialect.shows_system;
    match rules.join("\n\n") {
        text if rules_need_a_turn => folded.push(Message::User(vec![Piece::Text(text)])),
        text => folded.extend((!rules.is_empty()).then_some(Message::System(text))),
    }
    // What a run of results leaves for the user's turn after it.
    let mut left_over = Vec::new();
    while let Some(message) = messages.next() {
        match message {
            Message::System(text) => say(&mut folded, vec![Piece::Text(text)], false),
            Message::User(pieces) => say(&mut folded, pieces, rules_need_a_turn),
            Message::Assistant(text, calls) if plain => {
                let calls = calls
                    .iter()
                    .map(|call| plain_call(&call.name, &call.arguments));
                let lines = (!text.is_empty()).then_some(text).into_iter().chain(calls);
                folded.push(Message::Assistant(
                    Vec::from_iter(lines).join("\n"),
                    Vec::new(),
                ));
            }
            Message::Assistant(..) => folded.push(message),
            Message::Tool {
                call_id,
                name,
                mut pieces,
            } => {
                let moved = |piece: &mut Piece| {
                    plain || !dialect.shows_images_in_results && !matches!(piece, Piece::Text(_))
                };
                let moved: Vec<_> = pieces.extract_if(.., moved).collect();
                if plain || !moved.is_empty() {
                    let gap = if left_over.is_empty() { "" } else { "\n\n" };
                    left_over.push(Piece::Text(format!("{gap}Result of {name}:\n")));
                    left_over.extend(moved);
                }
                folded.extend((!plain).then_some(Message::Tool {
                    call_id,
                    name,
                    pieces,
                }));
                if !left_over.is_empty() && !matches!(messages.peek(), Some(Message::Tool { .. })) {
                    say(&mut folded, std::mem::take(&mut left_over), false);
                }
            }
        }
        rules_need_a_turn = false;
    }
    folded
}
