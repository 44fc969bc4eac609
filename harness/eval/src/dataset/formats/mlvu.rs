//! MLVU: a JSON file for each task, or one table.

use super::{Collector, media_name};
use crate::dataset::choices::{self, Tie};
use crate::dataset::rows::Row;
use crate::dataset::{Answer, Question, Scorer};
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

/// Only the test set has these.
const TEST_TASKS: [&str; 3] = ["needleQA", "sportsQA", "tutorialQA"];
/// The tasks that take a description, and the folders of their videos.
const OPEN_TASKS: [(&str, &str); 2] = [("subPlot", "8_sub_scene"), ("summary", "9_summary")];

/// The row's task, and the folder of its videos.
fn task(row: &Row) -> Option<(String, Option<&'static str>)> {
    let stated = row
        .optional(row.either(&["question_type", "task_type"]))
        .ok()?;
    let stated = stated.unwrap_or_default();
    let file = row.place.file.file_stem()?.to_str()?;
    if !row.has("candidates") {
        let (_, folder) = OPEN_TASKS.iter().find(|(name, _)| *name == stated)?;
        return row.has("duration").then_some((stated, Some(folder)));
    }
    if TEST_TASKS.contains(&&*stated) {
        return Some((stated, None));
    }
    let folder = task_folder(&stated).or_else(|| task_folder(file))?;
    Some((folder[2..].to_owned(), Some(folder)))
}

/// Many benchmarks have `video` and `candidates`, so the task must be one of MLVU's too.
pub(super) fn is_its_row(row: &Row) -> bool {
    (row.has("video") || row.has("video_name")) && !row.has("start") && task(row).is_some()
}

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let stated = || row.text(row.either(&["question_type", "task_type"]));
    let (task, folder) = task(row).map_or_else(|| stated().map(|it| (it, None)), Ok)?;
    let id = match row.has("question_id") {
        true => row.id("question_id")?,
        false => found.next_id(&task),
    };
    if found.skips(row, "question")? {
        return Ok(());
    }
    let text = row.text("question")?;
    let stem = choices::options_in_lines(&text).map_or(&*text, |(stem, _)| stem);
    let mut question = Question::new(id, stem, Answer::Hidden);
    if row.has("candidates") {
        question.options = choices::unlettered(row.items("candidates", &['\n', '|'])?);
        // The official answers are texts, and some of those are single letters.
        question.answer =
            found.published_choice(row, "answer", &question.options, Tie::LastText)?;
    } else {
        question.answer = Answer::Texts(vec![row.text("answer")?]);
        found.scorer.get_or_insert(Scorer::Judge);
    }
    let video = media_name(&row.text(row.either(&["video", "video_name"]))?);
    let video = match folder {
        Some(folder) if !video.contains('/') => format!("{folder}/{video}"),
        _ => video,
    };
    question.group = Some(video.clone());
    question.media = vec![video];
    question.tags = vec![format!("task:{task}")];
    found.add(row, question)
}
