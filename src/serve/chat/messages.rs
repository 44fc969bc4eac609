//! Reads a conversation's messages.

use serde_json::{Value, json};
use vlrig_models::ToolCall;

use crate::serve::content::{Piece, Reader};
use crate::serve::failure::{Failure, Result};
use crate::serve::fields::Fields;

/// A turn whose media are still to be opened.
pub enum Message {
    System(String),
    User(Vec<Piece>),
    Assistant(String, Vec<ToolCall>),
    Tool(ToolCall, Vec<Piece>),
}

pub fn read(request: &mut Fields, reader: &mut Reader) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    let mut open_calls = Vec::new();
    for mut fields in request.objects("messages")? {
        let role: String = fields.required("role")?;
        if role == "user" && fields.peek("content").is_none() {
            return Err(fields.missing("content"));
        }
        let pieces = reader.content(&mut fields)?;
        messages.push(match role.as_str() {
            "system" | "developer" => Message::System(only_text(pieces, &role)?),
            "user" => Message::User(pieces),
            "assistant" => {
                let calls = fields.objects("tool_calls")?.into_iter();
                open_calls = calls
                    .map(|call| read_call(call, reader))
                    .collect::<Result<_>>()?;
                // Clients send back the whole of a message that they received.
                fields.ignore(&["annotations", "parsed", "reasoning_content", "refusal"]);
                Message::Assistant(only_text(pieces, &role)?, open_calls.clone())
            }
            "tool" => Message::Tool(answered_call(&mut fields, &open_calls)?, pieces),
            _ => {
                let problem = format!(
                    "{role:?} is not supported; use system, developer, user, assistant or tool"
                );
                return Err(Failure::invalid(&fields.name("role"), problem));
            }
        });
        fields.ignore(&["name"]);
        fields.finish()?;
    }
    if messages.is_empty() {
        return Err(Failure::invalid("messages", "give at least one message"));
    }
    Ok(messages)
}

fn only_text(pieces: Vec<Piece>, role: &str) -> Result<String> {
    let text = |piece| match piece {
        Piece::Text(text) => Ok(text),
        Piece::Medium(medium) => Err(Failure::invalid(
            &medium.param,
            format_args!("the role {role} takes only text; move this to a user's message"),
        )),
    };
    let texts = pieces.into_iter().map(text).collect::<Result<Vec<_>>>()?;
    Ok(texts.join("\n"))
}

/// What is inside `{"type": "function", "function": {...}}`.
pub fn function(mut wrapper: Fields) -> Result<Fields> {
    let kind = wrapper.optional::<String>("type")?;
    if let Some(kind) = kind.filter(|kind| kind != "function") {
        let problem = format!("{kind:?} is not supported; use function");
        return Err(Failure::unsupported(&wrapper.name("type"), problem));
    }
    let function = wrapper.required_object("function")?;
    wrapper.finish().map(|()| function)
}

fn read_call(mut fields: Fields, reader: &mut Reader) -> Result<ToolCall> {
    let id = fields.required("id")?;
    fields.ignore(&["index"]);
    let mut function = function(fields)?;
    let name: String = function.required("name")?;
    let written: String = function.optional("arguments")?.unwrap_or_default();
    reader.count(&name).and_then(|()| reader.count(&written))?;
    let arguments = match written.trim() {
        "" => Some(json!({})),
        written => serde_json::from_str(written).ok().filter(Value::is_object),
    };
    let arguments = arguments.ok_or_else(|| {
        let problem = "must be the text of a JSON object";
        Failure::invalid(&function.name("arguments"), problem)
    })?;
    function.ignore(&["parsed_arguments"]);
    function.finish()?;
    Ok(ToolCall {
        id,
        name,
        arguments,
    })
}

/// The call that a tool's message answers, without its arguments.
fn answered_call(fields: &mut Fields, calls: &[ToolCall]) -> Result<ToolCall> {
    let id: String = fields.required("tool_call_id")?;
    let call = calls.iter().find(|call| call.id == id).ok_or_else(|| {
        let problem =
            format!("{id:?} is no call of the assistant's last message; give the id of one");
        Failure::invalid(&fields.name("tool_call_id"), problem)
    })?;
    Ok(ToolCall {
        id,
        name: call.name.clone(),
        arguments: Value::Null,
    })
}
