//! Finds the question that a reply is to: by its id, or else by the texts that a kit logged with it.
//!
//! Kits number their rows in orders of their own, so a number alone is never taken for a place.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use crate::dataset::rows::{Row, scalar};
use crate::dataset::{Dataset, Format, Question};
use crate::error::{Error, Result};
use crate::text::quoted;

const ID_COLUMNS: [&str; 5] = ["id", "question_id", "q_uid", "uid", "video_idx"];
const TEXT_COLUMNS: [&str; 3] = ["question", "caption", "input"];
const VIDEO_COLUMNS: [&str; 7] = [
    "video_path",
    "video",
    "video_name",
    "videoid",
    "video_id",
    "input_media",
    "media",
];

pub struct Matcher<'d> {
    dataset: &'d Dataset,
    by_id: HashMap<&'d str, usize>,
    /// Made when a row first needs it.
    texts: Option<Texts>,
    /// The complaint about each row whose question the dataset lacks.
    pub strangers: Vec<Error>,
}

struct Texts {
    questions: Vec<Known>,
    by_video: HashMap<String, Vec<usize>>,
}

struct Known {
    /// The question's first line, and then its options.
    parts: Vec<String>,
    /// How many earlier questions have its first tag. A kit may number each task from 0.
    rank: usize,
    is_taken: bool,
}

impl<'d> Matcher<'d> {
    pub fn new(dataset: &'d Dataset) -> Self {
        let ids = dataset.questions.iter().map(|it| it.id.as_str()).zip(0..);
        let mut by_id = HashMap::from_iter(ids.clone());
        if dataset.format == Format::Lvbench {
            // Its submission has only the `uid`, which is unique unless the rows were numbered here.
            let uids = HashMap::<_, _>::from_iter(
                ids.filter_map(|(id, at)| Some((id.rsplit_once('_')?.1, at))),
            );
            if uids.len() == dataset.questions.len() {
                by_id.extend(uids);
            }
        }
        Self {
            dataset,
            by_id,
            texts: None,
            strangers: Vec::new(),
        }
    }

    /// The id, with the question if the dataset has it. `None` for a reply whose question's text
    /// is empty, or is not in this release of the dataset.
    pub fn find(&mut self, row: &Row) -> Result<Option<(String, Option<&'d Question>)>> {
        let has_text = TEXT_COLUMNS.iter().any(|it| row.has(it));
        let column = match row.either(&ID_COLUMNS) {
            _ if self.dataset.format == Format::VlmEvalKit
                && row.has("index")
                && !row.has("reply") =>
            {
                "index"
            }
            "id" if !row.has("id") && row.has("index") && !has_text => "index",
            column => column,
        };
        let mut place = None;
        if row.has(column) || !has_text {
            let id = row.id(column)?;
            place = self.by_id.get(&*id).copied();
            if place.is_none() && (!has_text || row.has_all(&["id", "reply"])) {
                return Ok(Some((id, None)));
            }
        }
        if place.is_none() && row.has("question") && row.optional("question")?.is_none() {
            return Ok(None);
        }
        let place = place.map_or_else(|| self.by_text(row), |it| Ok(Some(it)))?;
        let question = place.map(|at| &self.dataset.questions[at]);
        Ok(question.map(|it| (it.id.clone(), Some(it))))
    }

    fn by_text(&mut self, row: &Row) -> Result<Option<usize>> {
        let questions = &self.dataset.questions;
        let Texts {
            questions: known,
            by_video,
        } = self.texts.get_or_insert_with(|| Texts::of(questions));
        let (mut logged, mut has_options) = (String::new(), row.has("input"));
        for column in TEXT_COLUMNS {
            logged.extend(row.value(column)?.map(flat));
        }
        for column in row.columns().filter(|it| is_option_column(it)) {
            logged.extend(row.value(column)?.map(flat));
            has_options = true;
        }
        let logged = folded(&logged);
        let length = |at: usize| {
            let parts = &known[at].parts[..if has_options {
                known[at].parts.len()
            } else {
                1
            }];
            let after =
                |rest: &'_ str, part: &String| Some(rest.len() - rest.find(part)? - part.len());
            parts.iter().try_fold(logged.len(), |left, part| {
                after(&logged[logged.len() - left..], part)
            })?;
            Some(parts.iter().map(String::len).sum::<usize>())
        };

        let videos = VIDEO_COLUMNS
            .iter()
            .filter_map(|column| row.list(column, &[]).ok()?.pop());
        let of_video = videos.filter_map(|name| by_video.get(&stem(&name))).next();
        let candidates = of_video
            .cloned()
            .unwrap_or_else(|| (0..known.len()).collect());
        let mut fitting = Vec::from_iter(
            candidates
                .into_iter()
                .filter_map(|at| Some((at, length(at)?))),
        );
        // One question's words may be part of another's.
        let longest = fitting.iter().map(|it| it.1).max();
        fitting.retain(|&(at, length)| Some(length) == longest && !known[at].is_taken);

        let number = row
            .id(row.either(&["doc_id", "index"]))
            .ok()
            .and_then(|it| it.parse().ok());
        let fitting = fitting.iter().map(|it| it.0);
        // A file for one task is named after it, and counts within it. Another could do either.
        let file = row
            .place
            .file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let is_of_file = |at: usize| {
            (questions[at].tags.first())
                .and_then(|it| it.strip_prefix("task:"))
                .is_some_and(|it| file.contains(it))
        };
        let is_for_task = fitting.clone().any(is_of_file);
        let has_number = |&at: &usize| match is_for_task {
            true => is_of_file(at) && Some(known[at].rank) == number,
            false => Some(at) == number,
        };
        let numbered = fitting.clone().find(has_number);
        let first = fitting.clone().next();
        let is_one_video = fitting
            .clone()
            .all(|at| first.is_some_and(|first| questions[at].media == questions[first].media));
        let Some(place) = numbered.or(first.filter(|_| is_one_video)) else {
            let cause = match (longest, first) {
                (None, _) => "has no question with its text and options",
                (_, None) => {
                    "has its question once, and an earlier row answers that; remove one of the two"
                }
                _ => "asks its question of several videos; add a column `id` or `video`",
            };
            let text = row
                .optional(row.either(&TEXT_COLUMNS))
                .ok()
                .flatten()
                .unwrap_or_default();
            let error = row.error(format!(
                "the row asks {}, and {} {cause}",
                quoted(&text),
                self.dataset.path.display()
            ));
            if longest.is_some() {
                return Err(error);
            }
            self.strangers.push(error);
            return Ok(None);
        };
        known[place].is_taken = true;
        Ok(Some(place))
    }
}

impl Texts {
    fn of(questions: &[Question]) -> Self {
        let (mut by_video, mut counts) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        let known = |(at, question): (usize, &'_ Question)| {
            if let Some(video) = question.media.first() {
                by_video.entry(stem(video)).or_default().push(at);
            }
            let count: &mut usize = counts.entry(question.tags.first().cloned()).or_default();
            *count += 1;
            let line = question.question.lines().take(1);
            Known {
                parts: line
                    .chain(question.options.iter().map(String::as_str))
                    .map(folded)
                    .collect(),
                rank: *count - 1,
                is_taken: false,
            }
        };
        Self {
            questions: questions.iter().enumerate().map(known).collect(),
            by_video,
        }
    }
}

fn is_option_column(name: &str) -> bool {
    let is_letter = matches!(name.as_bytes(), [b'a'..=b'z'] | [b'a', b'0'..=b'9']);
    is_letter || name.starts_with("option") || matches!(name, "candidates" | "choices")
}

fn flat(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(flat).collect(),
        other => scalar(other).unwrap_or_default(),
    }
}

/// Kits quote, escape and space a text in their own ways.
fn folded(text: &str) -> String {
    let text = text
        .replace("\\n", "")
        .replace("\\t", "")
        .replace("\\xa0", "");
    text.chars()
        .filter(|it| it.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

fn stem(name: &str) -> String {
    Path::new(name)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
