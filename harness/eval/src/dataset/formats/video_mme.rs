//! Video-MME: a row for each question, or an object for each video with its `questions`.

use super::{Collector, in_question, named_tags};
use crate::dataset::Question;
use crate::dataset::choices::{self, Tie};
use crate::dataset::rows::Row;
use crate::dataset::subtitles::SubtitleFile;
use crate::error::Result;

pub(super) fn read<'a>(video: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let nested = video
        .has("questions")
        .then(|| video.nested("questions"))
        .transpose()?;
    for row in nested.as_deref().unwrap_or(std::slice::from_ref(video)) {
        let id = row.id("question_id")?;
        if !found.skips(row, "question")? {
            let named = |error| {
                if nested.is_some() {
                    in_question(&id, error)
                } else {
                    error
                }
            };
            let question = question(video, row, found).map_err(named)?;
            found.add(row, question)?;
        }
    }
    Ok(())
}

fn question(video: &Row, row: &Row, found: &mut Collector) -> Result<Question> {
    // Every option here is meant to carry its letter, so one that lacks it does not save the rest.
    let options = row.items("options", &['\n', '|'])?;
    let options: Vec<_> = (options.iter().enumerate())
        .map(|(index, it)| choices::after_letter(index, it).unwrap_or(it).to_owned())
        .collect();
    let answer = found.published_choice(row, "answer", &options, Tie::Letter)?;
    let name = video_name(video)?;
    let subtitles = SubtitleFile {
        name: format!("{name}.srt"),
        offset: 0.0,
    };
    found.subtitles.insert(format!("{name}.mp4"), subtitles);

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

/// Videos are named by their YouTube id, which the nested JSON gives only as or within its `url`.
fn video_name(video: &Row) -> Result<String> {
    if let Some(name) = video.optional("videoid")? {
        return Ok(name);
    }
    let url = video.optional("url")?.unwrap_or_default();
    let in_query = url
        .split(['?', '&'])
        .find_map(|part| part.strip_prefix("v="));
    match in_query.or_else(|| {
        url.split('?')
            .next()?
            .rsplit('/')
            .next()
            .filter(|id| id.len() >= 11)
    }) {
        Some(name) => Ok(name.to_owned()),
        None => video.id("video_id"),
    }
}
