//! Gathering a dataset's questions, with a reader for each format.

mod charades;
mod context_columns;
mod ego_schema;
mod long_video_bench;
mod lvbench;
mod media_columns;
pub mod mlvu;
pub mod mme_emotion;
pub mod mvbench;
mod next_qa;
mod odd_rows;
mod option_columns;
mod own;
mod picture_marks;
mod recognise;
mod scored;
mod video_mme;
mod vlm_eval_kit;
mod whole_file;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

pub use self::recognise::Format;
use super::inline::Inline;
use super::rows::{self, Place, Row, Stream, Visit};
use super::subtitles::SubtitleFile;
use super::{Answer, Question, Scorer};
use crate::error::{Error, Result};
use crate::text::quoted;

/// Names that mark a table's header, in any of the formats.
const COLUMNS: [&str; 10] = [
    "id",
    "question",
    "answer",
    "media",
    "options",
    "video_id",
    "question_id",
    "candidates",
    "label_set",
    "index",
];

fn read_rows<'a>(file: &'a Path, visit: Visit<'a, '_>) -> Result<()> {
    match Stream::open(file, &COLUMNS) {
        Some(stream) => stream.read(visit),
        None => rows::read(file, &COLUMNS, &charades::unpack, visit),
    }
}

/// The format that a file's first row is plainly in.
pub fn format_of(file: &Path) -> Result<Option<Format>> {
    let mut format = None;
    read_rows(file, &mut |row| {
        format = Format::of(&row);
        Ok(ControlFlow::Break(()))
    })?;
    Ok(format)
}

/// What a dataset's files hold.
pub struct Contents {
    pub format: Format,
    pub questions: Vec<Question>,
    pub inline: HashMap<String, Inline>,
    pub canary: Option<String>,
    pub subtitles: HashMap<String, SubtitleFile>,
    pub first_position: Option<usize>,
}

/// Reads `files`, of which there is at least one, in the format of the first row.
pub fn read(
    files: &[PathBuf],
    scorer: Option<Scorer>,
    published: bool,
    warnings: &mut Vec<String>,
) -> Result<Contents> {
    let (mut format, mut canary) = (None, None);
    let mut found = Collector {
        scorer,
        published,
        ..Collector::default()
    };
    for file in files {
        let before = found.questions.len();
        read_rows(file, &mut |row| {
            if canary.is_none() {
                canary = row.optional("canary").ok().flatten();
            }
            // A row in no format is most likely ours, and that reader says what it lacks.
            match *format.get_or_insert_with(|| Format::of(&row).unwrap_or(Format::Vlrig)) {
                Format::Vlrig => own::read(&row, &mut found),
                Format::Lvbench => lvbench::read(&row, &mut found),
                Format::VideoMme => video_mme::read(&row, &mut found),
                Format::Mlvu => mlvu::read(&row, &mut found),
                Format::MmeEmotion => mme_emotion::read(&row, &mut found),
                Format::Mvbench => mvbench::read(&row, &mut found),
                Format::LongVideoBench => long_video_bench::read(&row, &mut found),
                format @ (Format::NextQa | Format::NextGqa | Format::IntentQa) => {
                    next_qa::read(&row, format, &mut found)
                }
                Format::EgoSchema => ego_schema::read(&row, &mut found),
                Format::CharadesSta => charades::read(&row, &mut found),
                Format::VlmEvalKit => vlm_eval_kit::read(&row, &mut found),
            }?;
            Ok(ControlFlow::Continue(()))
        })?;
        let without_picture = std::mem::take(&mut found.without_picture);
        if found.questions.len() == before + without_picture && format == Some(Format::VlmEvalKit) {
            return Err(Error::Input(format!(
                "{}: `image` is empty in every row; fill it in, or remove the column and name files under `image_path`",
                file.display()
            )));
        }
        if found.questions.len() == before {
            return Err(Error::Input(format!(
                "{}: it holds no questions; add a row for each, with `id`, `question` and `answer`",
                file.display()
            )));
        }
    }
    vlm_eval_kit::resolve_references(&mut found)?;
    found.check_unlisted()?;
    found.settle_doubts()?;
    if let Some(first) = found.first_position {
        warnings.push(format!(
            "{}: the answers are read as the options' positions, counting from {first}",
            files[0].display()
        ));
    }
    let format = format.unwrap_or(Format::Vlrig);
    scored::share_unnamed_class(&mut found.questions);
    warnings.extend(
        found
            .warnings
            .into_iter()
            .map(|warning| match warning.more {
                0 => warning.first,
                more => format!("{} (and {more} more like it)", warning.first),
            }),
    );
    Ok(Contents {
        format,
        subtitles: found.subtitles,
        first_position: found
            .first_position
            .or(format.counts_options().then_some(0)),
        questions: found.questions,
        inline: found.inline,
        canary,
    })
}

/// The questions so far.
#[derive(Default)]
struct Collector<'a> {
    questions: Vec<Question>,
    places: HashMap<String, Place<'a>>,
    warnings: Vec<Warning>,
    /// How many questions each task or video has had, in a format that numbers them.
    counts: HashMap<String, usize>,
    /// By the name of their video.
    subtitles: HashMap<String, SubtitleFile>,
    grounding: Option<next_qa::Grounding>,
    public_answers: Option<HashMap<String, usize>>,
    first_unlisted: Option<Error>,
    doubts: whole_file::Doubts,
    /// What the first option's number is, if the answers are positions.
    first_position: Option<usize>,
    scorer: Option<Scorer>,
    /// Whether to read a VLMEvalKit table as the papers do.
    published: bool,
    inline: HashMap<String, Inline>,
    /// The place of each question that shares another row's pictures, with that row's id.
    references: Vec<(usize, String)>,
    /// How many of this file's questions have an empty `image`.
    without_picture: usize,
}

/// One kind of warning, which is shown once however many rows earn it.
struct Warning {
    cause: String,
    first: String,
    more: usize,
}

impl<'a> Collector<'a> {
    fn add(&mut self, row: &Row<'a>, mut question: Question) -> Result<()> {
        if let Some(first) = self.places.insert(question.id.clone(), row.place) {
            return Err(row.place.repeats(&question.id, first));
        }
        plain_spaces(&mut question);
        if let Some(scorer) = self.scorer {
            scored::complete(row, &mut question, scorer)?;
        }
        self.questions.push(question);
        Ok(())
    }

    /// `NAME_0`, then `NAME_1` and so on.
    fn next_id(&mut self, name: &str) -> String {
        let count = self.counts.entry(name.to_owned()).or_default();
        *count += 1;
        format!("{name}_{}", *count - 1)
    }

    fn warn(&mut self, row: &Row, cause: impl Into<String>) {
        let cause = cause.into();
        match self
            .warnings
            .iter_mut()
            .find(|warning| warning.cause == cause)
        {
            Some(warning) => warning.more += 1,
            None => {
                let first = format!("{}: {cause}", row.place);
                self.warnings.push(Warning {
                    cause,
                    first,
                    more: 0,
                });
            }
        }
    }
}

/// Text pasted from a page has no-break spaces, which a model would take for other tokens.
fn plain_spaces(question: &mut Question) {
    let answers = match &mut question.answer {
        Answer::Texts(texts) | Answer::Labels(texts) => &mut texts[..],
        _ => &mut [],
    };
    let lists = question
        .options
        .iter_mut()
        .chain(answers)
        .chain(&mut question.tags);
    for text in lists.chain([&mut question.question]) {
        if text.contains('\u{a0}') {
            *text = text.replace('\u{a0}', " ");
        }
    }
}

/// A tag `name:value` for each of the named columns that has a value.
fn named_tags(row: &Row, names_and_columns: &[(&str, &str)]) -> Result<Vec<String>> {
    let tag = |&(name, column): &(&str, &str)| {
        Ok(row.optional(column)?.map(|value| format!("{name}:{value}")))
    };
    names_and_columns
        .iter()
        .map(tag)
        .filter_map(Result::transpose)
        .collect()
}

/// A media file's name, spelt the same from any system.
fn media_name(name: &str) -> String {
    name.replace('\\', "/").trim_start_matches("./").to_owned()
}

/// Names the question in an error about a line that holds several.
fn in_question(id: &str, error: Error) -> Error {
    Error::Input(format!("{error} (question {})", quoted(id)))
}
