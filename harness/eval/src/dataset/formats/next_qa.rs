//! NExT-QA and the two benchmarks drawn from it: tables with the options in `a0` to `a4`.
//!
//! NExT-QA and IntentQA give the answer's position from 0. NExT-GQA gives its text, and has the
//! moments that show it in a file beside the table.

use std::collections::HashMap;

use serde::Deserialize;

use super::odd_rows::{at_position, five_options};
use super::{Collector, Format, named_tags};
use crate::dataset::choices::Tie;
use crate::dataset::rows::{self, Row};
use crate::dataset::{Question, Scorer};
use crate::error::Result;

/// By video.
pub(super) type Grounding = HashMap<String, Located>;

#[derive(Deserialize)]
pub(super) struct Located {
    /// By `qid`.
    location: HashMap<String, Vec<[f64; 2]>>,
}

pub(super) fn format_of(row: &Row) -> Option<Format> {
    let is_published = row.has_all(&["frame_count", "type"]);
    let is_position = row.id("answer").is_ok_and(|it| it.parse::<u8>().is_ok());
    match (row.has("video_id"), row.has_all(&["qid", "a0"])) {
        (true, true) if is_published && !is_position && !row.has("lemma") => Some(Format::NextGqa),
        (true, true) => Some(Format::IntentQa),
        (false, true) if is_published && row.has("video") => Some(Format::NextQa),
        _ => None,
    }
}

pub(super) fn read<'a>(row: &Row<'a>, format: Format, found: &mut Collector<'a>) -> Result<()> {
    if found.skips(row, "question")? {
        return Ok(());
    }
    let (video, qid) = (row.id(row.either(&["video_id", "video"]))?, row.id("qid")?);
    let options = five_options(row, "a")?;
    let answer = match format {
        Format::NextGqa => found.published_choice(row, "answer", &options, Tie::Text)?,
        _ => at_position(row, "answer", &options)?,
    };
    let mut question = Question::new(format!("{video}_{qid}"), row.text("question")?, answer);
    question.options = options;
    question.tags = named_tags(row, &[("type", "type")])?;
    if format != Format::IntentQa {
        let kind = match row.text("type")?.chars().next() {
            Some('C') => "kind:causal",
            Some('T') => "kind:temporal",
            _ => "kind:descriptive",
        };
        question.tags.push(kind.into());
    }
    if format == Format::NextGqa {
        let is_needed = *found.scorer.get_or_insert(Scorer::Grounded) == Scorer::Grounded;
        let grounding = match &mut found.grounding {
            Some(known) => known,
            absent => absent.insert(grounding(row, is_needed)?),
        };
        let windows = grounding.get(&video).and_then(|it| it.location.get(&qid));
        question.evidence = windows.cloned().unwrap_or_default();
    }
    question.media = vec![format!("{video}.mp4")];
    question.group = Some(video);
    found.add(row, question)
}

/// The splits share no video, so both are read, whatever the table is called.
fn grounding(row: &Row, is_needed: bool) -> Result<Grounding> {
    let mut all = Grounding::new();
    for name in ["gsub_val.json", "gsub_test.json"] {
        let file = row.place.file.with_file_name(name);
        if file.is_file() {
            all.extend(rows::read_json::<Grounding>(&file)?);
        }
    }
    if is_needed && !all.contains_key(&row.id("video_id")?) {
        return Err(row.error("NExT-GQA is scored on the times in gsub_val.json or gsub_test.json; put its file beside the table, or score only the answers with --scorer choice"));
    }
    Ok(all)
}
