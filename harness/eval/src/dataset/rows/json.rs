//! Rows from JSON: objects one after another, or in an array. Each is parsed alone, which keeps
//! memory flat and gives it a line number.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::{MAX_ROW_BYTES, Place, Row, Visit, line_breaks, row_too_long};
use crate::error::Result;
use crate::text::{pattern, quoted};

pub fn read<'a>(path: &'a Path, text: &str, visit: Visit<'a, '_>) -> Result<()> {
    let text = without_nan(text);
    let mut rest = &*text;
    let mut place = Place::line(path, 1);
    let mut in_array = false;
    loop {
        // Files that were joined keep their byte-order marks, which decoding drops only at the start.
        let next = rest.trim_start_matches(|c: char| c.is_whitespace() || ",\u{feff}".contains(c));
        place.number += line_breaks(&rest[..rest.len() - next.len()]);
        let length = match (next.chars().next(), in_array) {
            (None, false) => return Ok(()),
            (None, true) => {
                return Err(place.error("the list has no closing `]`; is the file cut short?"));
            }
            (Some('['), false) | (Some(']'), true) => {
                in_array = !in_array;
                1
            }
            _ => {
                let (fields, length) = object(place, next)?;
                if visit(Row::from_fields(place, fields.0)?)?.is_break() {
                    return Ok(());
                }
                place.number += line_breaks(&next[..length]);
                length
            }
        };
        rest = &next[length..];
    }
}

/// The one object that is all of `text`.
pub fn whole_object(text: &str) -> Option<Map<String, Value>> {
    let text = Some(text).filter(|it| it.trim_start().starts_with('{'))?;
    serde_json::from_str(&without_nan(text)).ok()
}

/// Python writes a missing value as `NaN`, which JSON lacks. Strings are left alone.
pub fn without_nan(text: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*"|NaN|-?Infinity"#));
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    TOKEN.replace_all(text, |it: &Captures| {
        if it[0].starts_with('"') {
            it[0].to_owned()
        } else {
            "null".into()
        }
    })
}

/// The object that starts `text`, and its length.
fn object(place: Place, text: &str) -> Result<(Fields, usize)> {
    let window = &text[..text.floor_char_boundary(MAX_ROW_BYTES)];
    let mut stream = serde_json::Deserializer::from_str(window).into_iter();
    match stream.next() {
        Some(Ok(fields)) => Ok((fields, stream.byte_offset())),
        // serde_json's own bound, which it tells apart only by these words.
        Some(Err(error)) if error.to_string().starts_with("recursion limit") => Err(place.error(
            "the row is nested deeper than the limit of 127 levels; flatten it, or close its brackets",
        )),
        Some(Err(error)) if !error.is_eof() => {
            // The parser counts lines from the object's start.
            let message = error.to_string();
            let cause = message
                .rsplit_once(" at line ")
                .map_or(&*message, |it| it.0);
            let cause: String = cause.chars().take(120).collect();
            let above = error.line().saturating_sub(1);
            let line = window.lines().nth(above).unwrap_or_default();
            let near = quoted(&line[line.floor_char_boundary(error.column().saturating_sub(1))..]);
            let place = Place::line(place.file, place.number + above);
            Err(place.error(format!(
                "not a valid JSON object: {cause} at {near}; correct it"
            )))
        }
        _ if window.len() < text.len() => Err(row_too_long(place, MAX_ROW_BYTES)),
        _ => Err(place.error("the JSON object does not end; is the file cut short?")),
    }
}

/// An object's members. A map would hide a repeated key.
struct Fields(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object in braces")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
