//! MLVU's multiple-choice tasks: a JSON file each, or one table.

use super::{Collector, context_columns, media_name};
use crate::dataset::choices::{self, Tie};
use crate::dataset::rows::Row;
use crate::dataset::{Answer, Question};
use crate::error::Result;

/// Each task's name after its number: the stem of its file, and the folder of its videos.
pub const TASK_FOLDERS: [&str; 7] = [
    "1_plotQA",
    "2_needle",
    "3_ego",
    "4_count",
    "5_order",
    "6_anomaly_reco",
    "7_topic_reasoning",
];

/// The folder of the task that `name` spells, with or without its number.
pub fn task_folder(name: &str) -> Option<&'static str> {
    // The official files call one task otherwise than its folder.
    let name = if name == "findNeedle" { "needle" } else { name };
    let is_named = |folder: &&str| {
        name.eq_ignore_ascii_case(folder) || name.eq_ignore_ascii_case(&folder[2..])
    };
    TASK_FOLDERS.into_iter().find(is_named)
}

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let options = choices::unlettered(row.items("candidates", &['\n', '|'])?);
    let written = row.text("answer")?;
    // The official answers are texts, and some of those are single letters.
    let letter = choices::choose(&written, &options, Tie::Text).map_err(|it| row.error(it))?;
    if options.iter().filter(|option| **option == written).count() > 1 {
        found.warn(
            row,
            "two candidates have the answer's text; the first counts as right",
        );
    }

    let stated = row.optional(row.either(&["question_type", "task_type"]))?;
    let file = row.place.file.file_stem().and_then(|stem| stem.to_str());
    let folder = stated
        .as_deref()
        .and_then(task_folder)
        .or_else(|| task_folder(file?));
    let task = folder.map(|folder| folder[2..].to_owned()).or(stated);

    let video = media_name(&row.text(row.either(&["video", "video_name"]))?);
    let video = match folder {
        Some(folder) if !video.contains('/') => format!("{folder}/{video}"),
        _ => video,
    };
    let id = match row.has("question_id") {
        true => row.id("question_id")?,
        false => {
            let task = task.as_deref().unwrap_or("mlvu");
            let count = found.task_counts.entry(task.to_owned()).or_default();
            *count += 1;
            format!("{task}_{}", *count - 1)
        }
    };
    let text = row.text("question")?;
    let stem = choices::options_in_lines(&text).map_or(&*text, |(stem, _)| stem);

    let mut question = Question::new(id, stem, Answer::Choice(letter));
    question.options = options;
    question.group = Some(video.clone());
    question.media = vec![video];
    question
        .tags
        .extend(task.map(|task| format!("task:{task}")));
    // MVBench's rows look like MLVU's, but are about a part of their video.
    context_columns::check_bounds(row, &question)?;
    found.add(row, question)
}
