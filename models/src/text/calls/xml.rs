//! Qwen3.5's calls. Each argument is on its own lines between tags: a string as it is, and any
//! other value as JSON. Only the tool's schema can therefore tell the text `7` from the number.

use serde_json::{Map, Value};

use super::grammar::{ANY_TEXT, Lark, closed, either, literal, without};
use super::shapes::{Shape, is_of_type, properties, shapes, text_rule};
use super::{Call, after};
use crate::text::template::spaced_json;
use crate::types::Tool;

const END: &str = "</parameter>";
/// How the template shows earlier calls, and so how a model may write the next.
const PYTHON_WORDS: [(&str, Value); 3] = [
    ("True", Value::Bool(true)),
    ("False", Value::Bool(false)),
    ("None", Value::Null),
];

pub fn parse<'a>(text: &'a str, tools: &[Tool]) -> Result<(Call, &'a str), String> {
    let tag = |text: &'a str| text.split_once('>').ok_or("a tag lacks its >");
    let (name, mut rest) = tag(after(text, "<function=")?)?;
    let tool = tools.iter().find(|tool| tool.name == name);
    let root = tool.map(Tool::arguments_schema).unwrap_or_default();
    let mut arguments = Map::new();
    while let Ok(parameter) = after(rest, "<parameter=") {
        let (key, body) = tag(parameter)?;
        let (written, later) = (body.split_once(END)).ok_or(format!("{END} is missing"))?;
        let written = written.strip_prefix('\n').unwrap_or(written);
        let written = written.strip_suffix('\n').unwrap_or(written);
        arguments.insert(key.into(), read(written, &shapes_of(key, &root)));
        rest = later;
    }
    Ok(((name.into(), arguments.into()), after(rest, "</function>")?))
}

fn shapes_of(key: &str, root: &Value) -> Vec<Shape> {
    let of_object = |shape| {
        let Shape::Object(object) = shape else {
            return None;
        };
        let (named, others) = properties(&object);
        let named = named.into_iter().find(|property| property.name == key);
        shapes(&named.map(|property| property.schema).or(others)?, root).ok()
    };
    let objects = shapes(root, root).unwrap_or_default().into_iter();
    objects.filter_map(of_object).flatten().collect()
}

/// A string, unless the schema has room for another reading.
fn read(written: &str, shapes: &[Shape]) -> Value {
    let word = PYTHON_WORDS.into_iter().find(|(word, _)| *word == written);
    let other = (word.map(|(_, value)| value)).or_else(|| serde_json::from_str(written).ok());
    let fits = |value: &Value| {
        shapes.iter().any(|shape| match shape {
            Shape::Literal(literal) => literal == value,
            Shape::Text(_) => false,
            Shape::Scalar(schema) | Shape::Array(schema) | Shape::Object(schema) => {
                (schema["type"].as_str()).is_some_and(|kind| is_of_type(value, kind))
            }
        })
    };
    (other.filter(|value| !value.is_string() && fits(value))).unwrap_or_else(|| written.into())
}

/// The rule for all of a call's `<parameter>` blocks.
pub fn parameters(lark: &mut Lark, root: &Value) -> Result<String, String> {
    let mut alternatives = Vec::new();
    for shape in shapes(root, root)? {
        let Shape::Object(object) = shape else {
            continue;
        };
        let (named, others) = properties(&object);
        let mut members = Vec::new();
        for property in &named {
            if property.name.contains('>') {
                return Err(format!("the name {:?} holds a >", property.name));
            }
            let tag = literal(&format!("<parameter={}>\n", property.name));
            let value = value(lark, &property.schema, root)?;
            members.push((format!("{tag} {value}"), property.required));
        }
        let other = |schema| {
            let tag = lark.other_key("<parameter=", &named, ">\n");
            Ok::<_, String>(format!("{tag} {}", value(lark, &schema, root)?))
        };
        let others = others.map(other).transpose()?;
        alternatives.push(lark.members(&members, others.as_deref(), ""));
        lark.check_size()?;
    }
    Ok(lark.rule(&either(alternatives)?))
}

/// A value with its closing tag.
fn value(lark: &mut Lark, schema: &Value, root: &Value) -> Result<String, String> {
    let ended = |text: &str| literal(&format!("{text}\n{END}\n"));
    let mut alternatives = Vec::new();
    for shape in shapes(schema, root)? {
        match shape {
            Shape::Literal(Value::String(text)) => alternatives.push(ended(&text)),
            Shape::Literal(value) => alternatives.push(ended(&spaced_json(&value))),
            Shape::Text(schema) => match text_rule(&schema) {
                Some(text) => {
                    let text = format!("{} {}", without(&text, END), ended(""));
                    alternatives.push(lark.terminal(&text));
                }
                // This covers every other alternative, and a value that runs into its tag.
                None => {
                    let text = lark.lazy(&format!("{ANY_TEXT} {}", literal(END)));
                    return Ok(lark.rule(&format!(r#"{text} "\n""#)));
                }
            },
            Shape::Scalar(mut schema) | Shape::Array(mut schema) | Shape::Object(mut schema) => {
                let kind = schema["type"].as_str().unwrap_or_default();
                let words = PYTHON_WORDS.into_iter();
                let words = words.filter(|(_, value)| is_of_type(value, kind));
                alternatives.extend(words.map(|(word, _)| ended(word)));
                for key in ["$defs", "definitions"] {
                    if let Some(definitions) = root.get(key) {
                        schema[key] = definitions.clone();
                    }
                }
                alternatives.push(format!("{} {}", lark.json(&closed(schema)), ended("")));
            }
        }
    }
    lark.check_size()?;
    Ok(lark.rule(&either(alternatives)?))
}
