//! Reads a reply's tool calls, which a model may have written badly.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use vlrig_models::ToolCall;

/// A call of any API, in the form of Chat Completions.
pub(super) fn listed_call(id: &Value, name: &Value, arguments: &Value) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

/// The calls of a reply that can be read, and what is wrong with the first that cannot.
/// `salt` sets the ids that we supply apart from those of other turns.
pub fn read_calls(listed: &[Value], salt: usize) -> (Vec<ToolCall>, Option<String>) {
    let (mut calls, mut problem, mut ids) = (Vec::new(), None, HashSet::new());
    for (index, call) in listed.iter().enumerate() {
        let function = &call["function"];
        let arguments: Result<Map<_, _>, _> = match &function["arguments"] {
            Value::String(text) if !text.trim().is_empty() => serde_json::from_str(text),
            // Some servers send nothing for a tool without parameters, and some send an object.
            Value::String(_) | Value::Null => Ok(Map::new()),
            other => serde_json::from_value(other.clone()),
        };
        let id = call["id"]
            .as_str()
            .filter(|id| !id.is_empty() && ids.insert(*id));
        match (
            function["name"].as_str().filter(|name| !name.is_empty()),
            arguments,
        ) {
            (Some(name), Ok(arguments)) => calls.push(ToolCall {
                id: id.map_or_else(|| format!("call_{salt}_{index}"), Into::into),
                name: name.into(),
                arguments: arguments.into(),
            }),
            (None, _) => _ = problem.get_or_insert("it names no tool".into()),
            (Some(name), Err(error)) => {
                let found = format!("the arguments of {name} are not one JSON object ({error})");
                problem.get_or_insert(found);
            }
        }
    }
    (calls, problem)
}
