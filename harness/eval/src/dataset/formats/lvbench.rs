//! LVBench: a line for each video, with its questions under `qa`, or a row for each question.

use super::{Collector, in_question};
use crate::dataset::choices::{self, Tie};
use crate::dataset::rows::Row;
use crate::dataset::{Question, evidence};
use crate::error::Result;

pub(super) fn read<'a>(video: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let key = video.id(video.either(&["key", "video", "video_path"]))?;
    let key = key.trim_end_matches(".mp4");
    let nested = video.has("qa").then(|| video.nested("qa")).transpose()?;
    for row in nested.as_deref().unwrap_or(std::slice::from_ref(video)) {
        let id = match row.has("uid") || nested.is_some() {
            true => format!("{key}_{}", row.id("uid")?),
            false => found.next_id(key),
        };
        if found.skips(row, "question")? {
            continue;
        }
        let question = question(row, &id, key, found).map_err(|it| in_question(&id, it))?;
        found.add(row, question)?;
    }
    Ok(())
}

fn question(row: &Row, id: &str, key: &str, found: &mut Collector) -> Result<Question> {
    let text = row.text("question")?;
    let listed = row.items(row.either(&["candidates", "options"]), &[])?;
    let (stem, options) = match choices::options_in_lines(&text) {
        Some(parts) => parts,
        None if !listed.is_empty() => (&*text, choices::unlettered(listed)),
        None => {
            found.warn(row, "the options' lines are not lettered in order; those that start like `(A)` were taken as they come");
            irregular_options(&text)
        }
    };
    let answer = found.published_choice(row, "answer", &options, Tie::Letter)?;
    let stem: Vec<_> = stem
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();

    let mut question = Question::new(id, stem.join(" "), answer);
    question.options = options;
    question.media = vec![format!("{key}.mp4")];
    question.group = Some(key.to_owned());
    question.tags = row.list("question_type", &[])?;
    question.evidence = evidence::read(row, "window_s")?;
    if question.evidence.is_empty() {
        let reference = row.optional("time_reference")?.unwrap_or_default();
        question
            .evidence
            .extend(evidence::time_reference(&reference));
    }
    Ok(question)
}

/// The published reading, which heeds neither the letters nor other lines among the options.
fn irregular_options(text: &str) -> (&str, Vec<String>) {
    let option = |line: &str| {
        let line = line.trim();
        let (_, text) = choices::lettered(line).filter(|_| line.starts_with('('))?;
        Some(text.to_owned())
    };
    let stem = text
        .split_inclusive('\n')
        .take_while(|line| option(line).is_none());
    let (stem, rest) = text.split_at(stem.map(str::len).sum());
    (stem, rest.lines().filter_map(option).collect())
}
