//! Columns that change what a row asks: texts that go with the question, and a clip's bounds. A
//! question that lost them would be scored as if it had not.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::dataset::media::is_picture_file;
use crate::dataset::rows::Row;
use crate::dataset::{Answer, Clip, Question, evidence};
use crate::error::Result;
use crate::text::pattern;

/// Puts each text before the question, as "Hint: ..." or "Passage: ...". A caption or a transcript is
/// not among them, since it describes the media and may give the answer away.
pub(super) fn prepend_texts(row: &Row, question: &mut Question) -> Result<()> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:(?:question|additional|extra|text)_)?",
            r"((?:context|passage|paragraph|article|hint|instruction|subtitle)s?)(?:_text|_?[0-9]+)?$"
        ))
    });
    static FILE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)^\S+\.(?:srt|vtt|ass|txt|md|json|pdf)$"));
    let mut lines = String::new();
    for name in row.columns().filter_map(|column| NAME.captures(column)) {
        let (column, label) = (&name[0], &name[1]);
        let text = match row.value(column)? {
            Some(Value::Array(_)) => row.list(column, &[])?.join("\n"),
            _ => row.optional(column)?.unwrap_or_default(),
        };
        if FILE.is_match(&text) {
            return Err(row.error(format!(
                "`{column}` names a file, which is not read; put its text there, or remove the column"
            )));
        }
        let is_flag = text.to_lowercase().parse::<bool>().is_ok();
        let is_repeat = text.contains(' ') && question.question.contains(&text);
        if !(text.is_empty() || is_flag || is_repeat || question.media.contains(&text)) {
            lines += &format!("{}{}: {text}\n", label[..1].to_uppercase(), &label[1..]);
        }
    }
    question.question.insert_str(0, &lines);
    Ok(())
}

/// The columns that give a start and an end.
pub(super) fn bound_columns(row: &Row) -> [&'static str; 2] {
    [
        row.either(&["start", "start_time"]),
        row.either(&["end", "end_time"]),
    ]
}

/// Confines the question to the row's start and end, unless they only repeat its evidence.
pub(super) fn read_clip(row: &Row, question: &mut Question) -> Result<()> {
    if question
        .media
        .iter()
        .all(|name| is_picture_file(name.as_ref()))
    {
        return Ok(());
    }
    let columns = bound_columns(row);
    check_other_bounds(row, question, columns)?;
    let (start, end) = (
        evidence::moment(row, columns[0])?,
        evidence::moment(row, columns[1])?,
    );
    let ends = question.evidence.as_flattened();
    if start.iter().chain(&end).all(|time| ends.contains(time)) {
        return Ok(());
    }
    let clip = Clip {
        start: start.unwrap_or(0.0),
        end,
    };
    let end = end.unwrap_or(f64::INFINITY);
    if end <= clip.start {
        return Err(row.error(format!(
            "`{}` is {end} s, which is not after the start at {} s; correct it",
            columns[1], clip.start
        )));
    }
    let spans = match &mut question.answer {
        Answer::Spans(spans) => &mut spans[..],
        _ => &mut [],
    };
    for window in question.evidence.iter_mut().chain(spans) {
        if window[1] < clip.start || window[0] > end {
            return Err(row.error(format!(
                "{} to {} s lies outside the row's start and end; count all times from the start of the file",
                window[0], window[1]
            )));
        }
        *window = window.map(|time| time.clamp(clip.start, end) - clip.start);
    }
    question.clip = Some(clip);
    Ok(())
}

/// Refuses bounds in other columns, whose unit is not known, unless they repeat the evidence.
fn check_other_bounds(row: &Row, question: &Question, read: [&str; 2]) -> Result<()> {
    static END: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:(?:clip|video|audio|segment|time|frame|t)_?)?(?:start|begin|end|stop)",
            r"(?:_?(?:time|timestamp|frame|sec|second|ms|t)s?)?$"
        ))
    });
    static RANGE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:(?:clip|video|audio|time|frame)_?)?(?:range|span|window|interval|segment|bound|clip|time|timestamp)s?$",
        )
    });
    let mut bounds = Vec::new();
    for column in row
        .columns()
        .filter(|it| !read.contains(it) && (END.is_match(it) || RANGE.is_match(it)))
    {
        let windows = evidence::read(row, column);
        let is_bound = match (windows, END.is_match(column)) {
            (Ok(moments), true) => {
                let ends = question.evidence.as_flattened();
                moments.iter().any(|[time, _]| !ends.contains(time))
            }
            (Ok(windows), false) => {
                (windows.iter()).any(|it| it[0] < it[1] && !question.evidence.contains(it))
            }
            (Err(_), is_end) => is_end,
        };
        bounds.extend(is_bound.then(|| format!("`{column}`")));
    }
    let verb = match bounds.len() {
        0 => return Ok(()),
        1 => "is",
        _ => "are",
    };
    Err(row.error(format!(
        "{} {verb} not applied, so the whole file would be used; give the seconds in `start` and `end`, \
         or move them to `evidence` if they only tell where the answer is",
        bounds.join(" and ")
    )))
}
