//! Charades-STA: lines of `VIDEO START END##sentence`, or lmms-eval's rows.

use serde_json::{Map, Value, json};

use super::{Collector, media_name};
use crate::dataset::rows::{Row, Unpacked};
use crate::dataset::{Answer, Question, Scorer};
use crate::error::Result;

/// The lines as lmms-eval's rows, if the first is one. Another that is not lacks its columns.
pub(super) fn unpack(text: &str) -> Option<Unpacked> {
    let row = |line: &str| -> Option<Map<String, Value>> {
        let (place, caption) = line.split_once("##")?;
        let [video, start, end] = Vec::from_iter(place.split_whitespace())[..] else {
            return None;
        };
        let timestamp: [f64; 2] = [start.parse().ok()?, end.parse().ok()?];
        let row =
            json!({ "video": format!("{video}.mp4"), "timestamp": timestamp, "caption": caption });
        row.as_object().cloned()
    };
    let mut lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
        .peekable();
    row(lines.peek()?.1)?;
    let rows = lines.map(|(number, line)| (number, row(line).unwrap_or_default()));
    Some(Unpacked {
        unit: "line",
        rows: rows.collect(),
    })
}

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let ends = row.list("timestamp", &[])?;
    let ends: Option<Vec<f64>> = ends.iter().map(|it| it.parse().ok()).collect();
    let Some(&[start, end]) = ends.as_deref() else {
        return Err(
            row.error("the row has no start and end; write it as VIDEO START END##sentence")
        );
    };
    let video = media_name(&row.text("video")?);
    let id = found.next_id(video.trim_end_matches(".mp4"));
    if found.skips(row, "caption")? {
        return Ok(());
    }
    let text = format!(
        "{}\nWhen does this happen in the video?",
        row.text("caption")?
    );
    let mut question = Question::new(id, text, Answer::Spans(vec![[start, end]]));
    match start < end {
        true => question.evidence = vec![[start, end]],
        false => found.warn(
            row,
            "the span does not end after its start, so every reply scores 0",
        ),
    }
    question.group = Some(video.clone());
    question.media = vec![video];
    found.scorer.get_or_insert(Scorer::Span);
    found.add(row, question)
}
