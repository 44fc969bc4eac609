//! Recognising a dataset's format, and gathering its questions.

mod context_columns;
mod intent_qa;
mod lvbench;
mod media_columns;
pub mod mlvu;
pub mod mme_emotion;
mod option_columns;
mod own;
mod picture_marks;
mod scored;
mod video_mme;
mod vlm_eval_kit;

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::inline::Inline;
use super::rows::{self, Place, Row, Stream, Visit};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// Our own: `id`, `question`, `answer` and optional columns.
    Vlrig,
    Lvbench,
    VideoMme,
    Mlvu,
    MmeEmotion,
    IntentQa,
    VlmEvalKit,
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Vlrig => "vlrig",
            Self::Lvbench => "LVBench",
            Self::VideoMme => "Video-MME",
            Self::Mlvu => "MLVU",
            Self::MmeEmotion => "MME-Emotion",
            Self::IntentQa => "IntentQA",
            Self::VlmEvalKit => "VLMEvalKit",
        })
    }
}

impl Format {
    fn of(row: &Row) -> Option<Self> {
        // No benchmark has an `id`, but tools that export one may add it.
        const MARKS: [(&[&str], Format); 9] = [
            (&["key", "qa"], Format::Lvbench),
            (&["video_id", "label_set"], Format::MmeEmotion),
            (&["video_id", "qid", "a0"], Format::IntentQa),
            (&["video_id", "questions"], Format::VideoMme),
            (
                &["video_id", "question_id", "task_type", "options"],
                Format::VideoMme,
            ),
            (&["videoid", "question_id"], Format::VideoMme),
            (&["id", "question", "answer"], Format::Vlrig),
            (&["video", "candidates"], Format::Mlvu),
            (&["video_name", "candidates"], Format::Mlvu),
        ];
        if vlm_eval_kit::is_its_row(row) {
            return Some(Self::VlmEvalKit);
        }
        let mut marks = MARKS.into_iter();
        marks
            .find(|(columns, _)| columns.iter().all(|it| row.has(it)))
            .map(|it| it.1)
    }
}

fn read_rows<'a>(file: &'a Path, visit: Visit<'a, '_>) -> Result<()> {
    match Stream::open(file, &COLUMNS) {
        Some(stream) => stream.read(visit),
        None => rows::read(file, &COLUMNS, visit),
    }
}

/// Whether a file's first row is in one of the formats.
pub fn holds_questions(file: &Path) -> Result<bool> {
    let mut format = None;
    read_rows(file, &mut |row| {
        format = Format::of(&row);
        Ok(ControlFlow::Break(()))
    })?;
    Ok(format.is_some())
}

/// What a dataset's files hold.
pub struct Contents {
    pub format: Format,
    pub questions: Vec<Question>,
    pub inline: HashMap<String, Inline>,
    pub canary: Option<String>,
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
            match format.get_or_insert_with(|| Format::of(&row).unwrap_or(Format::Vlrig)) {
                Format::Vlrig => own::read(&row, &mut found),
                Format::Lvbench => lvbench::read(&row, &mut found),
                Format::VideoMme => video_mme::read(&row, &mut found),
                Format::Mlvu => mlvu::read(&row, &mut found),
                Format::MmeEmotion => mme_emotion::read(&row, &mut found),
                Format::IntentQa => intent_qa::read(&row, &mut found),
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
        format: format.unwrap_or(Format::Vlrig),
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
    /// How many questions each task has had, in a format that numbers them.
    task_counts: HashMap<String, usize>,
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
