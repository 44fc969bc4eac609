//! A script's conversations: turned into requests, and into prompts that a trace can show.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlrig_models::{Part, Request, Sampling, Tool, ToolCall, ToolChoice, Turn};

use crate::host::{Denial, Host, Started};
use crate::model::{Answered, Model, images_of};
use crate::prompting::{Shown, Work, describe};
use crate::protocol::PromptPart;

#[derive(Serialize, Deserialize)]
pub struct Chat {
    messages: Vec<ChatMessage>,
    tools: Vec<Tool>,
    tool_choice: ToolChoice,
    parallel_calls: bool,
    max_tokens: Option<usize>,
    sampling: Sampling,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ChatMessage {
    System(String),
    User(Vec<PromptPart>),
    Assistant {
        text: String,
        calls: Vec<ToolCall>,
    },
    Tool {
        id: String,
        name: String,
        parts: Vec<PromptPart>,
    },
}

impl Host<'_> {
    pub fn start_chatting(&self, chat: Chat) -> Result<Started, Denial> {
        let model = Model::named(self.engine, "")?;
        let request = self.conversation(&model, chat, self.limits.frames)?;
        let turns = request.history.iter();
        let shown = Shown::of(turns.flat_map(parts_of));
        self.begin(shown, || {
            Ok(Work::Chatting(model.start(&request)?, request.into()))
        })
    }

    /// A script measures to find out what must go, so K does not bound its images.
    pub fn measure_chat(&self, chat: Chat) -> Result<Value, Denial> {
        let model = Model::named(self.engine, "")?;
        let most = self.limits.frames.max(chat.media().0 + chat.media().1);
        let request = self.conversation(&model, chat, most)?;
        Ok(json!(model.measure(&request)?))
    }

    fn conversation(&self, model: &Model, chat: Chat, most: usize) -> Result<Request, Denial> {
        let mut budget = self.budget(chat.media(), most)?;
        let turn = |message| {
            Ok::<_, Denial>(match message {
                ChatMessage::System(text) => Turn::System(text),
                ChatMessage::User(parts) => Turn::User(self.parts(model, parts, &mut budget)?),
                ChatMessage::Assistant { text, calls } => Turn::Assistant { text, calls },
                ChatMessage::Tool { id, name, parts } => Turn::Tool {
                    call_id: id,
                    name,
                    parts: self.parts(model, parts, &mut budget)?,
                },
            })
        };
        let turns = chat
            .messages
            .into_iter()
            .map(turn)
            .collect::<Result<_, _>>()?;
        let mut request = Request::conversation(turns, self.token_limit(chat.max_tokens));
        (request.tools, request.tool_choice) = (chat.tools, chat.tool_choice);
        (request.sampling, request.parallel_calls) = (chat.sampling, chat.parallel_calls);
        Ok(request)
    }
}

impl Chat {
    /// How many images and how many whole videos it shows.
    fn media(&self) -> (usize, usize) {
        PromptPart::count_media(self.messages.iter().flat_map(|message| match message {
            ChatMessage::User(parts) | ChatMessage::Tool { parts, .. } => parts.as_slice(),
            _ => &[],
        }))
    }
}

fn parts_of(turn: &Turn) -> &[Part] {
    match turn {
        Turn::User(parts) | Turn::Tool { parts, .. } => parts,
        _ => &[],
    }
}

/// What the trace has shown of conversations, so that a call need show only its new turns.
#[derive(Default)]
pub struct Transcripts {
    /// By the digest of some first turns, the number of a call that had them.
    calls: HashMap<blake3::Hash, usize>,
}

impl Transcripts {
    /// The prompt and the reply of the trace's call `number`, which counts from 1.
    pub fn record(
        &mut self,
        number: usize,
        request: &Request,
        answered: &Answered,
    ) -> (String, String) {
        let mut key = blake3::hash(json!(request.tools).to_string().as_bytes());
        let and =
            |key: blake3::Hash, text: &str| blake3::keyed_hash(key.as_bytes(), text.as_bytes());
        let (mut lines, mut continued) = (Vec::new(), None);
        for (index, turn) in request.history.iter().enumerate() {
            let text = turn_text(turn);
            let images = parts_of(turn).iter().flat_map(images_of);
            key = images.fold(and(key, &text), |key, image| {
                and(key, &image.digest().to_string())
            });
            lines.push(text);
            if let Some(earlier) = self.calls.insert(key, number) {
                continued = Some(format!(
                    "[the first {} of call {earlier}]",
                    turns(index + 1)
                ));
                lines.clear();
            }
        }
        let names: Vec<_> = request
            .tools
            .iter()
            .map(|tool| tool.name.as_str())
            .collect();
        let tools = (!names.is_empty()).then(|| format!("[tools: {}]", names.join(", ")));
        let prompt = Vec::from_iter(continued.or(tools).into_iter().chain(lines)).join("\n\n");

        let said = said(&answered.text, &answered.calls);
        self.calls
            .insert(and(key, &format!("[assistant]\n{said}")), number);
        let reply = match &answered.malformed {
            Some(problem) => format!("{said}\n[{problem}]").trim_start().into(),
            None => said,
        };
        (prompt, reply)
    }
}

fn turns(count: usize) -> String {
    match count {
        1 => "turn".into(),
        _ => format!("{count} turns"),
    }
}

fn turn_text(turn: &Turn) -> String {
    match turn {
        Turn::System(text) => format!("[system]\n{text}"),
        Turn::Assistant { text, calls } => format!("[assistant]\n{}", said(text, calls)),
        Turn::Tool { name, parts, .. } => format!("[result of {name}]\n{}", describe(parts)),
        other => format!("[user]\n{}", describe(parts_of(other))),
    }
}

/// The text, and a line for each call.
fn said(text: &str, calls: &[ToolCall]) -> String {
    let calls = (calls.iter()).map(|call| format!("→ {} {}", call.name, call.arguments));
    let text = (!text.is_empty()).then(|| text.to_owned());
    Vec::from_iter(text.into_iter().chain(calls)).join("\n")
}

/// What `chat` gives the script.
pub fn chat_result(answered: &Answered) -> Value {
    json!({
        "text": answered.text,
        "calls": answered.calls,
        "malformed": answered.malformed,
        "finish": answered.finish,
        "promptTokens": answered.prompt_tokens,
    })
}
