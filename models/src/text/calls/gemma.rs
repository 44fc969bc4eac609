//! Gemma 4's calls: like JSON with no blank space, but with bare keys in alphabetical order, and
//! with strings as they are between two quotation markers.

use serde_json::{Map, Value, json};

use super::grammar::{ANY_TEXT, Lark, either, literal, without};
use super::shapes::{Shape, properties, shapes, text_rule};
use super::{Call, Marker, after};

pub const QUOTE: &str = "<|\"|>";
const MAX_VALUE_DEPTH: usize = 64;

/// `quote` is the marker as the transcript has it.
pub fn parse<'a>(text: &'a str, quote: &str) -> Result<(Call, &'a str), String> {
    let text = after(text, "call:")?;
    let (name, rest) = text.split_at(text.find('{').ok_or("{ is missing")?);
    let mut parser = Parser { rest, quote };
    let arguments = parser.value(0)?;
    Ok(((name.trim().into(), arguments), parser.rest))
}

struct Parser<'a, 'q> {
    rest: &'a str,
    quote: &'q str,
}

impl<'a> Parser<'a, '_> {
    fn value(&mut self, depth: usize) -> Result<Value, String> {
        if depth > MAX_VALUE_DEPTH {
            return Err("its values are nested too deeply".into());
        }
        if let Some(text) = self.string()? {
            return Ok(text.into());
        }
        if self.skip("[") {
            return Ok(self.list("]", |parser| parser.value(depth + 1))?.into());
        }
        if self.skip("{") {
            let members = self.list("}", |parser| {
                let key = parser.string()?.unwrap_or_else(|| parser.bare(&[':', '}']));
                parser.rest = after(parser.rest, ":")?;
                Ok((key.to_owned(), parser.value(depth + 1)?))
            })?;
            return Ok(Map::from_iter(members).into());
        }
        match self.bare(&[',', ']', '}']) {
            // As the template shows null.
            "None" => Ok(Value::Null),
            word => serde_json::from_str(word).map_err(|_| {
                format!("a value is missing, or is a text that lacks {QUOTE} around it")
            }),
        }
    }

    fn list<T>(
        &mut self,
        end: &str,
        item: impl Fn(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.skip(end) {
            if !items.is_empty() && !self.skip(",") {
                return Err(format!("a comma or {end} is missing"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn string(&mut self) -> Result<Option<&'a str>, String> {
        if !self.skip(self.quote) {
            return Ok(None);
        }
        let closed = self.rest.split_once(self.quote);
        let (text, rest) = closed.ok_or_else(|| format!("a text lacks its closing {QUOTE}"))?;
        self.rest = rest;
        Ok(Some(text))
    }

    fn bare(&mut self, ends: &[char]) -> &'a str {
        let end = self.rest.find(ends).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        word.trim()
    }

    fn skip(&mut self, wanted: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(wanted);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}

/// The rule for the object of arguments.
pub(super) fn arguments(lark: &mut Lark, root: &Value, quote: &Marker) -> Result<String, String> {
    let mut writer = Writer {
        scope: lark.reserve("tool_", &root.to_string()).0,
        lark,
        quote,
        undefined: Vec::new(),
    };
    let start = writer.name(root);
    // A list and not recursion, since references can chain without end.
    while let Some((name, schema)) = writer.undefined.pop() {
        let alternatives = shapes(&schema, root)?.into_iter();
        let body = either(alternatives.map(|shape| writer.shape(shape)).collect())?;
        writer.lark.define(&name, &body);
        writer.lark.check_size()?;
    }
    Ok(start)
}

struct Writer<'a> {
    lark: &'a mut Lark,
    /// Keeps apart the schemas of different tools, in which one reference can mean two things.
    scope: String,
    quote: &'a Marker,
    undefined: Vec<(String, Value)>,
}

impl Writer<'_> {
    fn name(&mut self, schema: &Value) -> String {
        let (name, is_new) = (self.lark).reserve("value_", &format!("{}{schema}", self.scope));
        if is_new {
            self.undefined.push((name.clone(), schema.clone()));
        }
        name
    }

    fn shape(&mut self, shape: Shape) -> String {
        match shape {
            Shape::Literal(value) => self.literal(&value),
            Shape::Text(schema) => self.quoted(text_rule(&schema).as_deref().unwrap_or(ANY_TEXT)),
            Shape::Scalar(schema) => self.lark.json(&schema),
            Shape::Array(schema) => format!(r#""[" {} "]""#, self.items(&schema)),
            Shape::Object(schema) => format!(r#""{{" {} "}}""#, self.members(&schema)),
        }
    }

    fn quoted(&mut self, text: &str) -> String {
        let quote = self.quote.rule();
        match self.quote.id {
            Some(_) => format!("{quote} {} {quote}", self.lark.terminal(text)),
            None => (self.lark).terminal(&format!("{quote} {} {quote}", without(text, QUOTE))),
        }
    }

    fn key(&mut self, key: &str) -> String {
        match !key.is_empty() && key.trim() == key && !key.contains([':', '}', '<']) {
            true => literal(&format!("{key}:")),
            false => format!(r#"{} ":""#, self.quoted(&literal(key))),
        }
    }

    fn literal(&mut self, value: &Value) -> String {
        let comma = r#" "," "#;
        match value {
            Value::String(text) => self.quoted(&literal(text)),
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| self.literal(item)).collect();
                format!(r#""[" {} "]""#, items.join(comma))
            }
            Value::Object(fields) => {
                let member = |(key, value): (&String, _)| {
                    format!("{} {}", self.key(key), self.literal(value))
                };
                let members: Vec<_> = fields.iter().map(member).collect();
                format!(r#""{{" {} "}}""#, members.join(comma))
            }
            scalar => literal(&scalar.to_string()),
        }
    }

    fn members(&mut self, object: &Value) -> String {
        let (mut named, others) = properties(object);
        named.sort_by_key(|property| property.name.to_lowercase());
        let mut members = Vec::new();
        for property in &named {
            let (key, value) = (self.key(&property.name), self.name(&property.schema));
            members.push((format!("{key} {value}"), property.required));
        }
        let others = others.map(|schema| {
            let key = self.lark.other_key("", &named, ":");
            format!("{key} {}", self.name(&schema))
        });
        self.lark.members(&members, others.as_deref(), r#"",""#)
    }

    fn items(&mut self, array: &Value) -> String {
        let count = |key| array[key].as_u64().map(|count| count as usize);
        let (least, mut most) = (count("minItems").unwrap_or(0), count("maxItems"));
        let rest = array.get("items").cloned().unwrap_or(json!({}));
        let mut leading = array["prefixItems"].as_array().cloned().unwrap_or_default();
        if rest == false {
            most = Some(most.unwrap_or(usize::MAX).min(leading.len()));
        } else if leading.is_empty() {
            // The first item is apart in any case, since no comma goes before it.
            leading.push(rest.clone());
        }
        leading.truncate(most.unwrap_or(usize::MAX));
        let mut items = match most.map(|most| most - leading.len()) {
            Some(0) => literal(""),
            most => format!(
                r#"("," {}){{{},{}}}"#,
                self.name(&rest),
                least.saturating_sub(leading.len()),
                most.map(|most| most.to_string()).unwrap_or_default()
            ),
        };
        for (index, item) in leading.iter().enumerate().rev() {
            let comma = if index > 0 { r#"",""# } else { "" };
            let optional = if index < least { "" } else { "?" };
            let body = format!("({comma} {} {items}){optional}", self.name(item));
            items = self.lark.rule(&body);
        }
        items
    }
}
