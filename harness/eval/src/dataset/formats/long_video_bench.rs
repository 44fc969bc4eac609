//! LongVideoBench: JSON with `candidates`, or Parquet with `option0` to `option4`.

use super::odd_rows::{at_position, five_options};
use super::{Collector, media_name, named_tags};
use crate::dataset::rows::Row;
use crate::dataset::subtitles::SubtitleFile;
use crate::dataset::{Answer, Clip, Question, evidence};
use crate::error::Result;

const TAGS: [(&str, &str); 3] = [
    ("duration", "duration_group"),
    ("category", "question_category"),
    ("topic", "topic_category"),
];

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    if found.skips(row, "question")? {
        return Ok(());
    }
    let mut options = row.items("candidates", &[])?;
    if options.is_empty() {
        options = five_options(row, "option")?;
        while options
            .pop_if(|option| matches!(&**option, "N/A" | ""))
            .is_some()
        {}
    }
    let answer = match row.optional("correct_choice")?.as_deref() {
        None | Some("-1") => Answer::Hidden,
        Some(_) => at_position(row, "correct_choice", &options)?,
    };
    let video = media_name(&row.text("video_path")?);
    let subtitles = SubtitleFile {
        name: media_name(&row.text("subtitle_path")?),
        // A video may be an excerpt, whose subtitles are timed by the whole.
        offset: evidence::moment(row, "starting_timestamp_for_subtitles")?.unwrap_or(0.0),
    };
    found.subtitles.insert(video.clone(), subtitles);

    let mut question = Question::new(row.id("id")?, row.text("question")?, answer);
    question.options = options;
    // The official loader takes no frame beyond the stated duration.
    question.clip = evidence::moment(row, "duration")?.map(|end| Clip {
        start: 0.0,
        end: Some(end),
    });
    question.group = Some(video.clone());
    question.media = vec![video];
    question.tags = named_tags(row, &TAGS)?;
    found.add(row, question)
}
