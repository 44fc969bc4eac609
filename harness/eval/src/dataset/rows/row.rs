//! One row: its values by column, and where it stands in its file.

use std::fmt::{self, Display};
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::{MAX_COLUMNS, RowOffset};
use crate::error::{Error, Result};
use crate::text::{listed, quoted};

#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub file: &'a Path,
    /// "line", or "row" in a file without lines.
    pub unit: &'static str,
    pub number: usize,
}

impl<'a> Place<'a> {
    pub fn line(file: &'a Path, number: usize) -> Self {
        let unit = "line";
        Self { file, unit, number }
    }

    pub fn error(self, cause: impl Display) -> Error {
        Error::Input(format!("{self}: {cause}"))
    }

    /// The error for an id that is here and also at `first`.
    pub fn repeats(self, id: &str, first: Place) -> Error {
        let first = match first.file == self.file {
            true => format!("{} {}", first.unit, first.number),
            false => first.to_string(),
        };
        let id = quoted(id);
        self.error(format!(
            "the id {id} is also on {first}; each id may appear once"
        ))
    }
}

impl Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {} {}", self.file.display(), self.unit, self.number)
    }
}

pub struct Row<'a> {
    pub place: Place<'a>,
    /// Whether it comes from a table, where every value is text.
    pub is_text: bool,
    /// Present if it can be read again.
    pub bookmark: Option<RowOffset>,
    columns: Rc<[String]>,
    /// There may be fewer than columns.
    values: Vec<Value>,
}

impl<'a> Row<'a> {
    pub(super) fn from_cells(place: Place<'a>, columns: Rc<[String]>, values: Vec<Value>) -> Self {
        Self {
            place,
            is_text: true,
            bookmark: None,
            columns,
            values,
        }
    }

    pub(super) fn from_fields(place: Place<'a>, fields: Vec<(String, Value)>) -> Result<Self> {
        let columns = column_names(place, fields.iter().map(|(name, _)| name.as_str()))?;
        let values = fields.into_iter().map(|(_, value)| value).collect();
        Ok(Self {
            place,
            is_text: false,
            bookmark: None,
            columns,
            values,
        })
    }

    /// A copy in which the cells that read `NaN` or `nan` are empty, if it has any.
    pub fn without_nan(&self) -> Option<Self> {
        let is_nan = |it: &Value| matches!(it.as_str().map(str::trim), Some("NaN" | "nan"));
        let emptied = |it: &Value| if is_nan(it) { Value::Null } else { it.clone() };
        (self.is_text && self.values.iter().any(is_nan)).then(|| Self {
            columns: self.columns.clone(),
            values: self.values.iter().map(emptied).collect(),
            ..*self
        })
    }

    pub fn has_all(&self, columns: &[&str]) -> bool {
        columns.iter().all(|column| self.has(column))
    }

    pub fn error(&self, cause: impl Display) -> Error {
        self.place.error(cause)
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|own| own == column)
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(String::as_str)
    }

    /// The first of `names` that is a column, or else the first of them.
    pub fn either<'n>(&self, names: &[&'n str]) -> &'n str {
        names
            .iter()
            .find(|name| self.has(name))
            .unwrap_or(&names[0])
    }

    pub fn missing(&self, column: &str) -> Error {
        if self.has(column) {
            return self.error(format!("`{column}` is empty; fill it in or remove the row"));
        }
        let columns = listed(self.columns.iter().map(|name| quoted(name)));
        self.error(format!(
            "there is no `{column}`, only {columns}; add it or rename one"
        ))
    }

    /// A column's value, unless it is absent or null.
    pub fn value(&self, column: &str) -> Result<Option<&Value>> {
        let mut found = (0..self.columns.len()).filter(|&at| self.columns[at] == column);
        let value = found.next().and_then(|at| self.values.get(at));
        if found.next().is_some() {
            return Err(self.error(format!("two columns are named `{column}`; rename one")));
        }
        Ok(value.filter(|value| !value.is_null()))
    }

    /// A column's text, trimmed, unless it is blank.
    pub fn optional(&self, column: &str) -> Result<Option<String>> {
        let text = self.value(column)?.map(|value| self.text_of(column, value));
        Ok(text.transpose()?.filter(|text| !text.is_empty()))
    }

    pub fn text(&self, column: &str) -> Result<String> {
        self.optional(column)?.ok_or_else(|| self.missing(column))
    }

    pub fn id(&self, column: &str) -> Result<String> {
        let number = self.value(column)?.filter(|value| value.is_f64());
        if number
            .and_then(Value::as_f64)
            .is_some_and(|it| it.abs() >= MAX_EXACT)
        {
            return Err(self.error(format!(
                "`{column}` has more digits than a number keeps; put it in quotes"
            )));
        }
        Ok(plain_id(&self.text(column)?).to_owned())
    }

    /// A column's items, trimmed, with blank ones kept in their places. Text is a list in brackets,
    /// or is cut at the first of `separators` that it contains.
    pub fn items(&self, column: &str, separators: &[char]) -> Result<Vec<String>> {
        let texts = |items: &[Value]| items.iter().map(|it| self.text_of(column, it)).collect();
        if let Some(Value::Array(items)) = self.value(column)? {
            return texts(items);
        }
        let Some(text) = self.optional(column)? else {
            return Ok(Vec::new());
        };
        if let Some(items) = bracketed(&text) {
            return texts(&items);
        }
        Ok(match separators.iter().find(|&&it| text.contains(it)) {
            Some(&it) => text.split(it).map(|item| item.trim().to_owned()).collect(),
            None => vec![text],
        })
    }

    /// As [`Self::items`], without the blank ones.
    pub fn list(&self, column: &str, separators: &[char]) -> Result<Vec<String>> {
        let mut items = self.items(column, separators)?;
        items.retain(|item| !item.is_empty());
        Ok(items)
    }

    /// The objects listed in a column, as rows.
    pub fn nested(&self, column: &str) -> Result<Vec<Row<'a>>> {
        let wrong = || self.error(format!("`{column}` must be a list of objects"));
        let value = self.value(column)?.ok_or_else(|| self.missing(column))?;
        let row = |item: &Value| self.inner(item.as_object().ok_or_else(wrong)?);
        value
            .as_array()
            .ok_or_else(wrong)?
            .iter()
            .map(row)
            .collect()
    }

    /// An object within this row, as a row.
    pub fn inner(&self, object: &Map<String, Value>) -> Result<Row<'a>> {
        Self::from_fields(self.place, object.clone().into_iter().collect())
    }

    fn text_of(&self, column: &str, value: &Value) -> Result<String> {
        scalar(value).ok_or_else(|| {
            let value = quoted(&value.to_string());
            self.error(format!("`{column}` holds {value}; give text or a number"))
        })
    }
}

/// From here up, a float no longer holds every whole number.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

/// A single value as trimmed text. The number 7.0 is `7`.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(number) if number.is_f64() => number.as_f64().map(|it| it.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

/// An id without the `.0` that a column of floats gives it.
pub fn plain_id(id: &str) -> &str {
    let is_whole = |it: &&str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
    (id.strip_suffix(".0").or_else(|| id.strip_suffix(",0")))
        .filter(is_whole)
        .unwrap_or(id)
}

/// `Video ID` and `video-id` are both `video_id`.
pub(super) fn column_name(name: &str) -> String {
    name.trim()
        .to_lowercase()
        .replace([' ', '\u{a0}', '-'], "_")
}

pub(super) fn column_names<'n>(
    place: Place,
    names: impl ExactSizeIterator<Item = &'n str>,
) -> Result<Rc<[String]>> {
    if names.len() > MAX_COLUMNS {
        return Err(place.error(format!(
            "there are more than the limit of {MAX_COLUMNS} columns; remove those not needed"
        )));
    }
    Ok(names.map(column_name).collect())
}

/// A list written into a cell: as JSON, or as pandas writes a list or an array of strings.
fn bracketed(text: &str) -> Option<Vec<Value>> {
    const STRING: &str = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|nan|None"#;
    static ITEM: LazyLock<Regex> = LazyLock::new(|| Regex::new(STRING).expect("a valid pattern"));
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"^\[\s*(?:(?:{STRING})[,\s]*)+\]$")).expect("a valid pattern")
    });
    if !text.starts_with('[') {
        return None;
    }
    // One of MMMU-Pro's rows has its list within another.
    let inner = text[1..].strip_suffix(']').filter(|it| LIST.is_match(it));
    let text = inner.unwrap_or(text);
    let item = |found: regex::Match| {
        if !found.as_str().starts_with(['"', '\'']) {
            return Value::Null;
        }
        let inner = &text[found.start() + 1..found.end() - 1];
        let parts = inner
            .split(r"\\")
            .map(|it| it.replace(r"\'", "'").replace(r"\n", "\n"));
        Value::String(parts.collect::<Vec<_>>().join(r"\"))
    };
    serde_json::from_str(text).ok().or_else(|| {
        LIST.is_match(text)
            .then(|| ITEM.find_iter(text).map(item).collect())
    })
}
