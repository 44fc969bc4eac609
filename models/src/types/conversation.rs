//! The turns of a conversation, and the tools that a model may call in it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, Part, Request, Result};

const MAX_TOOLS: usize = 128;
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone)]
#[non_exhaustive]
pub enum Turn {
    /// One that comes after another kind of turn is shown as the user's.
    System(String),
    User(Vec<Part>),
    Assistant {
        text: String,
        calls: Vec<ToolCall>,
    },
    /// The result of a call in the assistant's last turn.
    Tool {
        call_id: String,
        name: String,
        parts: Vec<Part>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    /// Letters, digits, `_`, `-` and `.`.
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// The JSON schema of the object of arguments, or null if there are none.
    #[serde(default)]
    pub parameters: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// An object.
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolChoice {
    /// Free text, and then calls if the model wants them.
    #[default]
    Auto,
    /// No call. The tools stay in the prompt, so that its prefix is still cached.
    None,
    /// Calls, and nothing else.
    Required,
    /// One call of this tool, and nothing else.
    Named(String),
}

impl ToolCall {
    /// What a model is told of a call that the token limit ended.
    pub const CUT_OFF: &str = "The tool call was cut off by the reply's token limit, so it did not run. Make it again, with less text before it and shorter arguments.";

    /// What it is told of one that is whole but wrong.
    pub fn unreadable(problem: &str) -> String {
        format!(
            "The tool call could not be read, so it did not run: {problem}. Correct it and make it again."
        )
    }
}

impl Tool {
    /// As chat templates and Chat Completions take it.
    pub fn declaration(&self) -> Value {
        let mut function = serde_json::json!({"name": self.name, "description": self.description});
        if !self.parameters.is_null() {
            function["parameters"] = self.parameters.clone();
        }
        serde_json::json!({"type": "function", "function": function})
    }

    fn check(&self) -> Result<(), String> {
        let name = &self.name;
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(plain) {
            let start: String = name.chars().take(MAX_NAME_BYTES).collect();
            return Err(format!(
                "{start:?} cannot name a tool; use 1 to {MAX_NAME_BYTES} letters, digits, _, - and ."
            ));
        }
        match &self.parameters {
            Value::Null => Ok(()),
            Value::Object(schema) if schema.get("type").is_none_or(|kind| kind == "object") => {
                Ok(())
            }
            _ => Err(format!(
                "the parameters of the tool {name} must be the JSON schema of an object"
            )),
        }
    }
}

impl Request {
    /// The history, and then `parts` as the user's turn.
    pub fn turns(&self) -> Vec<Turn> {
        let last = (!self.parts.is_empty()).then(|| Turn::User(self.parts.clone()));
        self.history.iter().cloned().chain(last).collect()
    }

    /// Whether another turn is likely to follow.
    pub(crate) fn goes_on(&self) -> bool {
        !self.history.is_empty() || !self.tools.is_empty()
    }

    /// Refuses what no model could serve. The engine does this itself.
    pub fn check(&self) -> Result<()> {
        self.sampling.check()?;
        if self.max_tokens == 0 {
            return Err(Error::Request("max_tokens is 0; give at least 1".into()));
        }
        (self.check_tools().and_then(|()| self.check_turns())).map_err(Error::Request)
    }

    fn check_tools(&self) -> Result<(), String> {
        let tools = &self.tools;
        if tools.len() > MAX_TOOLS {
            return Err(format!(
                "there are {} tools; give at most {MAX_TOOLS}",
                tools.len()
            ));
        }
        for (index, tool) in tools.iter().enumerate() {
            tool.check()?;
            if tools[..index].iter().any(|other| other.name == tool.name) {
                return Err(format!("two tools are named {}; rename one", tool.name));
            }
        }
        match &self.tool_choice {
            ToolChoice::Required if tools.is_empty() => {
                Err("a call is required, but there are no tools; give some".into())
            }
            ToolChoice::Named(name) if tools.iter().all(|tool| tool.name != *name) => Err(format!(
                "the chosen tool {name:?} is not among the tools; name one of them"
            )),
            _ => Ok(()),
        }
    }

    /// Templates drop a result that follows no call without a word, and services refuse it.
    fn check_turns(&self) -> Result<(), String> {
        let mut open: &[ToolCall] = &[];
        for turn in &self.history {
            match turn {
                Turn::Assistant { calls, .. } => open = calls,
                Turn::Tool { call_id, .. } if open.iter().all(|call| call.id != *call_id) => {
                    return Err(format!(
                        "the tool result for {call_id:?} answers no call; put it right after the assistant's turn that has a call with that id"
                    ));
                }
                Turn::Tool { .. } => continue,
                Turn::System(_) | Turn::User(_) => open = &[],
            }
            if let Some(call) = open.iter().find(|call| !call.arguments.is_object()) {
                return Err(format!(
                    "the arguments of the call {:?} must be an object",
                    call.id
                ));
            }
        }
        if self.parts.is_empty() && self.history.is_empty() {
            return Err("a request needs some text or an image".into());
        }
        Ok(())
    }
}
