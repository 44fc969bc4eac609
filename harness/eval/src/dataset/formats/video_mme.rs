//! Video-MME: a row for each question, or an object for each video with its `questions`.

use super::{Collector, in_question, named_tags};
use crate::dataset::choices::{self, Tie};
use crate::dataset::rows::Row;
use crate::dataset::{Answer, Question};
use crate::error::Result;

pub(super) fn read<'a>(video: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    if !video.has("questions") {
        return found.add(video, question(video, video)?);
    }
    for row in video.nested("questions")? {
        let id = row.id("question_id")?;
        found.add(
            &row,
            question(video, &row).map_err(|it| in_question(&id, it))?,
        )?;
    }
    Ok(())
}

fn question(video: &Row, row: &Row) -> Result<Question> {
    // Every option here is meant to carry its letter, so one that lacks it does not save the rest.
    let options = row.items("options", &['\n', '|'])?;
    let options: Vec<_> = (options.iter().enumerate())
        .map(|(index, it)| choices::after_letter(index, it).unwrap_or(it).to_owned())
        .collect();
    let answer = choices::choose(&row.text("answer")?, &options, Tie::Letter);
    let answer = Answer::Choice(answer.map_err(|cause| row.error(cause))?);
    let name = video_name(video)?;

    let mut question = Question::new(row.id("question_id")?, row.text("question")?, answer);
    question.options = options;
    question.media = vec![format!("{name}.mp4")];
    question.group = Some(name);
    question.tags = named_tags(video, &[("duration", "duration"), ("domain", "domain")])?;
    question
        .tags
        .extend(named_tags(row, &[("task", "task_type")])?);
    Ok(question)
}

/// Videos are named by their YouTube id, which the nested JSON gives only within the address.
fn video_name(video: &Row) -> Result<String> {
    if let Some(name) = video.optional("videoid")? {
        return Ok(name);
    }
    let url = video.optional("url")?.unwrap_or_default();
    match url
        .split(['?', '&'])
        .find_map(|part| part.strip_prefix("v="))
    {
        Some(name) => Ok(name.to_owned()),
        None => video.id("video_id"),
    }
}
