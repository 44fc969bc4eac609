//! IntentQA: a table with the options in `a0` to `a4`, and the answer's position from 0.

use super::{Collector, named_tags};
use crate::dataset::rows::Row;
use crate::dataset::{Answer, Question, choices};
use crate::error::Result;
use crate::text::quoted;

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let video = row.id("video_id")?;
    let options = ["a0", "a1", "a2", "a3", "a4"]
        .into_iter()
        .map(|column| row.text(column));
    let options = options.collect::<Result<Vec<_>>>()?;
    let answer = row.id("answer")?;
    let index = answer.parse().ok().filter(|&index| index < options.len());
    let index = index.ok_or_else(|| {
        let answer = quoted(&answer);
        row.error(format!(
            "the answer {answer} is not a position from 0 to 4; correct it"
        ))
    })?;

    let id = format!("{video}_{}", row.id("qid")?);
    let answer = Answer::Choice(choices::letter(index));
    let mut question = Question::new(id, row.text("question")?, answer);
    question.options = options;
    question.media = vec![format!("{video}.mp4")];
    question.group = Some(video);
    question.tags = named_tags(row, &[("type", "type")])?;
    found.add(row, question)
}
