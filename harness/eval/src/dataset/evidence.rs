//! Windows of a video, written in seconds or as clocks.

use serde_json::Value;

use super::rows::Row;
use crate::error::Result;
use crate::text::{decimal, quoted};

type Window = [f64; 2];

/// The windows in a column.
pub fn read(row: &Row, column: &str) -> Result<Vec<Window>> {
    let Some(value) = row.value(column)? else {
        return Ok(Vec::new());
    };
    let refuse = |cause: &str| {
        let written = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        row.error(format!("`{column}` {} {cause}", quoted(&written)))
    };
    let windows = windows(value).ok_or_else(|| {
        refuse("is not a time window; write 12.5-18, 0:12-0:18 or [12.5, 18], with `;` between several")
    })?;
    if windows.iter().any(|[start, end]| end < start) {
        return Err(refuse("ends before it starts; give the start first"));
    }
    Ok(windows)
}

/// The one time in a column.
pub fn moment(row: &Row, column: &str) -> Result<Option<f64>> {
    let Some(text) = row.optional(column)? else {
        return Ok(None);
    };
    let time = seconds(&text).filter(|_| is_clock(&text));
    time.map(Some).ok_or_else(|| {
        row.error(format!(
            "`{column}` is {}; give seconds such as 12.5, or a clock such as 1:02:03",
            quoted(&text)
        ))
    })
}

/// LVBench's `time_reference`, which has flaws. A bad end falls back to the start.
pub fn time_reference(text: &str) -> Option<Window> {
    let (start, end) = text.split_once('-')?;
    let start = seconds(start)?;
    Some([start, seconds(end).unwrap_or(start).max(start)])
}

fn windows(value: &Value) -> Option<Vec<Window>> {
    if let Some(window) = window(value) {
        return Some(vec![window]);
    }
    // "12,18" could be a start and an end.
    let ends = value.as_str().and_then(|it| it.split_once(','));
    let could_be_window = ends.is_some_and(|(start, end)| seconds(start) < seconds(end));
    if let Some(moment) = time(value).filter(|_| !could_be_window) {
        return Some(vec![[moment; 2]]);
    }
    match value {
        Value::Array(items) => items.iter().map(window).collect(),
        Value::String(text) if text.trim_start().starts_with(['[', '(']) => {
            // Python prints tuples and single quotes.
            let json = text.replace('(', "[").replace(')', "]").replace('\'', "\"");
            windows(&serde_json::from_str(&json).ok()?)
        }
        Value::String(text) => {
            let cut = |separators: &[char]| -> Option<Vec<Window>> {
                let parts = text
                    .split(separators)
                    .filter(|part| !part.trim().is_empty());
                parts.map(range).collect()
            };
            cut(&[';', ',', '|', '\n']).or_else(|| cut(&[';', '|', '\n']))
        }
        _ => None,
    }
}

fn window(value: &Value) -> Option<Window> {
    match value {
        Value::String(text) => range(text),
        Value::Array(ends) if ends.len() == 2 => Some([time(&ends[0])?, time(&ends[1])?]),
        Value::Object(ends) => Some([time(ends.get("start")?)?, time(ends.get("end")?)?]),
        _ => None,
    }
}

fn range(text: &str) -> Option<Window> {
    let (start, end) = text
        .split_once(['-', '–', '—'])
        .or_else(|| text.split_once(" to "))?;
    Some([seconds(start)?, seconds(end)?]).filter(|_| [start, end].into_iter().all(is_clock))
}

fn time(value: &Value) -> Option<f64> {
    match value {
        Value::String(text) => seconds(text).filter(|_| is_clock(text)),
        _ => value.as_f64().filter(|seconds| *seconds >= 0.0),
    }
}

/// Only a clock's first field may reach 60.
fn is_clock(text: &str) -> bool {
    text.split(':')
        .skip(1)
        .all(|field| seconds(&field.replace(',', ".")).is_some_and(|value| value < 60.0))
}

/// `12.5`, `12,5`, `12.5s`, `103:05` or `1:43:05,250`.
pub fn seconds(text: &str) -> Option<f64> {
    let text = text
        .trim()
        .replacen(',', ".", usize::from(text.contains(':')));
    let mut fields = text.strip_suffix('s').unwrap_or(&text).split(':');
    let total = fields.by_ref().take(3).try_fold(0.0, |total, field| {
        let value = decimal(field.trim())?;
        value.is_sign_positive().then_some(total * 60.0 + value)
    })?;
    (fields.next().is_none() && total.is_finite()).then_some(total)
}
