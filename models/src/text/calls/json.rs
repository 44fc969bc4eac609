//! Calls as JSON objects: between Hermes's tags, or bare for a model with no format of its own.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Deserializer, Map, Value, json};

use super::Call;
use crate::text::template::spaced_json;
use crate::types::Tool;

/// The key is not `name`, with which answers in JSON often begin.
pub const PLAIN_OPENING: &str = r#"\{[ \t\r\n]{0,8}"tool""#;
/// Models like to fence their JSON, and the fence is no part of what they say.
const FENCE: &str = r"(?:```(?:json)?[ \t\r\n]{0,8})?";
const MAX_OPENING: usize = 30;

#[derive(Deserialize)]
struct Written {
    #[serde(alias = "tool")]
    name: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

pub fn parse_hermes(text: &str) -> Result<(Call, &str), String> {
    let mut values = Deserializer::from_str(text).into_iter::<Written>();
    let written = values.next().ok_or("it is empty")?;
    let Written { name, arguments } = written.map_err(|error| error.to_string())?;
    Ok(((name, arguments.into()), &text[values.byte_offset()..]))
}

pub fn parse_plain(text: &str) -> Result<(Call, &str), String> {
    parse_hermes(&text[text.find('{').unwrap_or(0)..])
}

pub fn plain_opening(text: &str) -> Option<Range<usize>> {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("{FENCE}{PLAIN_OPENING}")).expect("the pattern is valid")
    });
    OPENING.find(text).map(|found| found.range())
}

pub fn clear_of_plain_opening(text: &str) -> usize {
    (text.len().saturating_sub(MAX_OPENING)..text.len())
        .find(|&start| b"`{".contains(&text.as_bytes()[start]))
        .unwrap_or(text.len())
}

pub fn plain_call(name: &str, arguments: &Value) -> String {
    spaced_json(&json!({"tool": name, "arguments": arguments}))
}

/// For the system turn.
pub fn plain_instructions(tools: &[Tool]) -> String {
    let list: String = (tools.iter())
        .map(|tool| spaced_json(&tool.declaration()["function"]) + "\n")
        .collect();
    format!(
        "You can use these tools:\n{list}\nTo use one, end your reply with this JSON and wait for the result:\n{{\"tool\": \"its name\", \"arguments\": {{\"a parameter\": \"its value\"}}}}\nIf you need no tool, just answer."
    )
}
