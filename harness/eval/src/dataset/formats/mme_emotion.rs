//! MME-Emotion: a file for each task, whose rows hold a clip, its labels and the labels to choose
//! from. The file's name is all that tells the task.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use vlrig_runtime::Labelling;

use super::{Collector, media_name};
use crate::dataset::rows::Row;
use crate::dataset::{Answer, Question, Task, labels};
use crate::error::Result;

/// The stems of the tasks' files. The published harnesses were developed on the first three.
pub const TASK_FILES: [&str; 8] = [
    "ER_Lab", "ER_Wild", "SA", "Noise_ER", "FG_ER", "ML_ER", "FG_SA", "IR",
];
pub const SEEN_TASKS: [&str; 3] = ["ER-Lab", "ER-Wild", "SA"];

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let name = task(row.place.file).ok_or_else(|| {
        row.error(format!(
            "MME-Emotion's task is told by the file's name; name it after one of {}",
            TASK_FILES.join(", ")
        ))
    })?;
    let (noun, fewest, most, text) = match name.as_str() {
        "SA" => (
            "sentiment",
            1,
            1,
            "Which sentiment is most prominent in this clip?",
        ),
        "FG-SA" => (
            "fine-grained sentiment",
            1,
            1,
            "Which fine-grained sentiment is most prominent in this clip?",
        ),
        "IR" => (
            "intent",
            1,
            1,
            "Which intent is most prominent in this clip?",
        ),
        "FG-ER" => (
            "emotions",
            1,
            3,
            "Which emotions does this clip show? Name one to three.",
        ),
        "ML-ER" => (
            "emotions",
            2,
            3,
            "Which emotions does this clip show? Name two or three.",
        ),
        _ => (
            "emotion",
            1,
            1,
            "Which emotion is most prominent in this clip?",
        ),
    };
    let clip = media_name(&row.text("video_id")?);
    let options = row.list("label_set", &[';', '|', ','])?;
    if options.is_empty() {
        return Err(row.missing("label_set"));
    }
    let labels = labels::read(row, "label", &options)?;
    if labels::first_unknown(&labels, &options).is_some() {
        found.warn(
            row,
            "a true label is not in `label_set`; it is kept, as published",
        );
    }

    let mut question = Question::new(format!("{name}/{clip}"), text, Answer::Labels(labels));
    question.options = options;
    question.group = Some(recording(&clip));
    question.media = vec![clip];
    question.labelling = Some(Labelling {
        noun: noun.to_owned(),
        fewest,
        most,
    });
    let seen = SEEN_TASKS.contains(&name.as_str());
    question.task = Some(Task { name, seen });
    found.add(row, question)
}

/// The task among the words of a file's name, so that `er-lab (1).json` is still ER-Lab.
fn task(file: &Path) -> Option<String> {
    let words = |name: &str| {
        let name = name
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), " ");
        format!(" {name} ")
    };
    let own = words(&file.file_stem()?.to_string_lossy());
    let named = TASK_FILES
        .into_iter()
        .filter(|task| own.contains(&words(task)));
    // `FG_SA` also holds `SA`.
    Some(named.max_by_key(|task| task.len())?.replace('_', "-"))
}

/// The recording that a clip was cut from, as the source corpora name their files.
fn recording(clip: &str) -> String {
    static CUT: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"^.*?(dia_[0-9]+)_utt_[0-9]|^(Ses[0-9]{2}[A-Za-z](?:_.*)?)_[^_]*$|^(.+)_[0-9]+$";
        Regex::new(pattern).expect("a valid pattern")
    });
    let stem = Path::new(clip)
        .file_stem()
        .and_then(|it| it.to_str())
        .unwrap_or(clip);
    CUT.captures(stem)
        .map_or(stem, |found| found.extract::<1>().1[0])
        .to_owned()
}
