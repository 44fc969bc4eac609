//! The grammar of a reply that may call tools, in llguidance's dialect of Lark.
//!
//! Blank space is fixed as the templates write it, so that a small model cannot pad for ever, and
//! so that a call's tokens come back the same in the next turn's prompt.

use std::collections::HashMap;

use llguidance::regex_to_lark;
use serde_json::{Value, json};

use super::json::PLAIN_OPENING;
use super::shapes::Property;
use super::{CallFormat, Marker, Syntax, gemma, xml};
use crate::types::{Error, Request, Result, Tool, ToolChoice};

pub const ANY_TEXT: &str = "/(?s:.*)/";
const MAX_RULES: usize = 20_000;

/// Rules under made-up names. Equal ones are written once.
#[derive(Default)]
pub struct Lark {
    text: String,
    names: HashMap<String, String>,
}

impl Lark {
    pub fn rule(&mut self, body: &str) -> String {
        self.named("rule_", "", body)
    }

    /// One lexeme, in which `&` and `~` can be used.
    pub fn terminal(&mut self, body: &str) -> String {
        self.named("TERMINAL_", "", body)
    }

    /// One lexeme, which ends as soon as it can.
    pub fn lazy(&mut self, body: &str) -> String {
        self.named("lazy_", "[lazy]", body)
    }

    /// JSON on one line, with a space after each comma and colon.
    pub fn json(&mut self, schema: &Value) -> String {
        self.rule(&format!("%json {}", on_one_line(schema)))
    }

    fn named(&mut self, prefix: &str, options: &str, body: &str) -> String {
        let (name, is_new) = self.reserve(prefix, body);
        if is_new {
            self.define(&format!("{name}{options}"), body);
        }
        name
    }

    /// A name for `key`, and whether it is still to be defined.
    pub fn reserve(&mut self, prefix: &str, key: &str) -> (String, bool) {
        let count = self.names.len();
        let name = self.names.entry(format!("{prefix}{key}"));
        let name = name.or_insert_with(|| format!("{prefix}{count}")).clone();
        (name, self.names.len() > count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        self.text.extend([name, ": ", body, "\n"]);
    }

    pub fn check_size(&self) -> Result<(), String> {
        (self.names.len() <= MAX_RULES)
            .then_some(())
            .ok_or_else(|| "it is too large".into())
    }

    /// A key that is none of `taken`, between `before` and `after`.
    pub fn other_key(&mut self, before: &str, taken: &[Property], after: &str) -> String {
        let unlike = taken
            .iter()
            .map(|property| format!(" & ~{}", literal(&property.name)));
        self.terminal(&format!(
            "{} (/[A-Za-z0-9_-]{{1,64}}/{}) {}",
            literal(before),
            String::from_iter(unlike),
            literal(after)
        ))
    }

    /// Each member in order, if it is required or the model wants it, and then any `others`.
    pub fn members(
        &mut self,
        members: &[(String, bool)],
        others: Option<&str>,
        separator: &str,
    ) -> String {
        // What is left of the list, after some member and with none before it.
        let (mut later, mut first) = match others {
            Some(other) => (
                self.rule(&format!("({separator} {other})*")),
                self.rule(&format!("({other} ({separator} {other})*)?")),
            ),
            None => (literal(""), literal("")),
        };
        for (member, required) in members.iter().rev() {
            let or = |rest: &str| match required {
                true => String::new(),
                false => format!(" | {rest}"),
            };
            first = self.rule(&format!("{member} {later}{}", or(&first)));
            later = self.rule(&format!("{separator} {member} {later}{}", or(&later)));
        }
        first
    }
}

pub fn literal(text: &str) -> String {
    // Lark's strings are JSON's, but for this one character.
    json!(text).to_string().replace('\x7f', "\\u007f")
}

pub fn either(alternatives: Vec<String>) -> Result<String, String> {
    match alternatives.is_empty() {
        true => Err("no value can follow it".into()),
        false => Ok(alternatives.join(" | ")),
    }
}

/// Those of the texts `expression` in which `marker` does not occur.
pub fn without(expression: &str, marker: &str) -> String {
    without_pattern(expression, &regex::escape(marker))
}

fn without_pattern(expression: &str, pattern: &str) -> String {
    format!(
        "({expression} & ~/(?s:.*){}(?s:.*)/)",
        regex_to_lark(pattern, "")
    )
}

/// Left free, blank space lets a small model pad for ever instead of going on.
pub fn on_one_line(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(fields) = schema.as_object_mut() {
        fields.entry("x-guidance").or_insert(
            json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "}),
        );
    }
    schema
}

/// Closes the objects that list their properties, as [`super::shapes::properties`] does.
pub fn closed(mut schema: Value) -> Value {
    let Some(fields) = schema.as_object_mut() else {
        return schema;
    };
    let combined = ["allOf", "anyOf", "oneOf", "$ref"].map(|key| fields.contains_key(key));
    if let Some(Value::Object(listed)) = fields.get("properties")
        && !combined.contains(&true)
    {
        let required = fields.get("required").and_then(Value::as_array);
        let is_listed = |name: &Value| name.as_str().is_some_and(|name| listed.contains_key(name));
        if required.into_iter().flatten().all(is_listed) {
            fields.entry("additionalProperties").or_insert(false.into());
        }
    }
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("items", inner) => *inner = closed(inner.take()),
            ("properties", Value::Object(listed)) => {
                (listed.values_mut()).for_each(|inner| *inner = closed(inner.take()));
            }
            _ => {}
        }
    }
    schema
}

impl Tool {
    pub(crate) fn refusal(&self, problem: &str) -> Error {
        Error::Request(format!(
            "the schema of the tool {} cannot be used: {problem}; correct or simplify it",
            self.name
        ))
    }

    pub(super) fn arguments_schema(&self) -> Value {
        let mut schema = match &self.parameters {
            Value::Object(fields) if !fields.is_empty() => self.parameters.clone(),
            _ => json!({"properties": {}}),
        };
        schema["type"] = "object".into();
        schema
    }
}

impl Marker {
    pub(super) fn rule(&self) -> String {
        (self.id).map_or_else(|| literal(self.text), |id| format!("<[{id}]>"))
    }
}

impl CallFormat {
    /// For a request with tools. With `thinking`, the prompt has opened a thought.
    pub fn grammar(&self, request: &Request, thinking: bool) -> Result<String> {
        let mut lark = Lark::default();
        let answer = (request.sampling.schema.as_ref()).map(|schema| lark.json(schema));
        let start = match (&request.tool_choice, answer) {
            (ToolChoice::None, Some(answer)) => answer,
            (ToolChoice::None, None) => {
                let text = self.text_without_opening(&mut lark);
                format!("{} {text}", self.thoughts(&mut lark, &text))
            }
            (ToolChoice::Auto, None) => {
                let (text, calls) = (lark.terminal(ANY_TEXT), self.calls(&mut lark, request)?);
                let opening = match (self.syntax, self.open.id) {
                    (Syntax::Plain, _) => lark.lazy(&format!("{ANY_TEXT} /{PLAIN_OPENING}/")),
                    (_, None) => lark.lazy(&format!("{ANY_TEXT} {}", self.open.rule())),
                    (_, Some(_)) => format!("{text} {}", self.open.rule()),
                };
                let thoughts = self.thoughts(&mut lark, &text);
                format!("{thoughts} ({text} | {opening} {calls})")
            }
            (ToolChoice::Auto, Some(answer)) => {
                let calls = self.calls(&mut lark, request)?;
                format!("{answer} | {} {calls}", self.open_rule())
            }
            (ToolChoice::Required | ToolChoice::Named(_), _) => {
                let lead = match (self.syntax, self.thought_end.rule()) {
                    // SmolVLM's replies begin with a space.
                    (Syntax::Plain, _) => r#"" "?"#.into(),
                    (Syntax::Gemma, end) if thinking => end,
                    (_, end) if thinking => format!(r#""\n" {end} "\n\n""#),
                    _ => String::new(),
                };
                let calls = self.calls(&mut lark, request)?;
                format!("{lead} {} {calls}", self.open_rule())
            }
        };
        lark.define("start", &start);
        Ok(lark.text)
    }

    fn open_rule(&self) -> String {
        match self.syntax {
            // In two lexemes, as an answer's JSON is. The lexer never goes back on a longer one.
            Syntax::Plain => r#""{" "\"tool\"""#.into(),
            _ => self.open.rule(),
        }
    }

    fn text_without_opening(&self, lark: &mut Lark) -> String {
        lark.terminal(&match (self.syntax, self.open.id) {
            (Syntax::Plain, _) => without_pattern(ANY_TEXT, PLAIN_OPENING),
            (_, None) => without(ANY_TEXT, self.open.text),
            (_, Some(_)) => ANY_TEXT.into(),
        })
    }

    /// Text up to the last control token that marks a thought.
    fn thoughts(&self, lark: &mut Lark, text: &str) -> String {
        let ids: Vec<_> = self.thought_tokens.iter().map(u32::to_string).collect();
        match ids.is_empty() {
            true => String::new(),
            false => lark.rule(&format!("({text} <[{}]>)*", ids.join(","))),
        }
    }

    /// All that follows the first call's opening.
    fn calls(&self, lark: &mut Lark, request: &Request) -> Result<String> {
        let named = match &request.tool_choice {
            ToolChoice::Named(name) => Some(name),
            _ => None,
        };
        let mut bodies = Vec::new();
        for tool in
            (request.tools.iter()).filter(|tool| named.is_none_or(|name| *name == tool.name))
        {
            bodies.push((self.body(lark, tool)).map_err(|problem| tool.refusal(&problem))?);
        }
        let call = lark.rule(&bodies.join(" | "));
        let (open, mut calls) = (self.open_rule(), call.clone());
        if request.parallel_calls && named.is_none() {
            let between = if self.syntax == Syntax::Gemma {
                ""
            } else {
                r#""\n""#
            };
            calls += &format!(" ({between} {open} {call})*");
        }
        Ok(calls
            + &self
                .handover
                .map(|id| format!(" <[{id}]>?"))
                .unwrap_or_default())
    }

    fn body(&self, lark: &mut Lark, tool: &Tool) -> Result<String, String> {
        let (name, schema, close) = (&tool.name, tool.arguments_schema(), self.close.rule());
        Ok(match self.syntax {
            Syntax::Hermes => format!(
                r#"{} {} "}}\n" {close}"#,
                literal(&format!("\n{{\"name\": \"{name}\", \"arguments\": ")),
                lark.json(&closed(schema))
            ),
            Syntax::Plain => format!(
                r#"{} {} "}}""#,
                literal(&format!(": \"{name}\", \"arguments\": ")),
                lark.json(&closed(schema))
            ),
            Syntax::Xml => format!(
                r#"{} {} "</function>\n" {close}"#,
                literal(&format!("\n<function={name}>\n")),
                xml::parameters(lark, &schema)?
            ),
            Syntax::Gemma => format!(
                "{} {} {close}",
                literal(&format!("call:{name}")),
                gemma::arguments(lark, &schema, &self.quote)?
            ),
        })
    }
}
