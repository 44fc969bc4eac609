//! Replies that were made elsewhere, to be scored here.

mod layouts;
mod matching;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde_json::Value;
use vlrig_runtime::Status;

use self::matching::Matcher;
use super::question::span_text;
use super::rows::{self, Place, Row, WORKBOOK_EXTENSIONS, has_extension};
use super::{Dataset, Question, choices, folder};
use crate::error::{Error, Result};

/// Where kits put a reply, in order of preference.
const REPLY_COLUMNS: [&str; 8] = [
    "reply",
    "prediction",
    "response",
    "filtered_resps",
    "resps",
    "pred",
    "model_output",
    "output",
];
const HEADER: [&str; 7] = [
    "id",
    "reply",
    "index",
    "prediction",
    "question_id",
    "q_uid",
    "response",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    pub id: String,
    /// Its file, and where it starts there.
    pub place: String,
    pub reply: Option<String>,
    /// Present in a run's own `items.jsonl`.
    pub status: Option<Status>,
    /// The part of its `details` that a scorer reads.
    pub(crate) details: Value,
}

impl Dataset {
    /// Reads files of replies to its questions, or folders of them. There is at least one reply,
    /// and ids are unique. An id that a file states is given even if no question has it.
    pub fn read_replies(
        &self,
        paths: &[PathBuf],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Prediction>> {
        let files = Vec::from_iter(paths.iter().flat_map(|path| files_in(path)));
        let (mut matcher, mut places) = (
            Matcher::new(self),
            HashMap::<_, (usize, Place, bool)>::new(),
        );
        let mut predictions = Vec::<Prediction>::new();
        for file in &files {
            let mut is_empty = true;
            rows::read(file, &HEADER, &layouts::unpack, &mut |row| {
                is_empty = false;
                for row in layouts::flatten(row)? {
                    let Some((id, question)) = matcher.find(&row)? else {
                        continue;
                    };
                    let (prediction, is_span) = self.prediction(&row, id, question)?;
                    match places.entry(prediction.id.clone()) {
                        Entry::Vacant(place) => {
                            place.insert((predictions.len(), row.place, is_span));
                            predictions.push(prediction);
                        }
                        // NExT-GQA's code writes the options to one file and the spans to another.
                        Entry::Occupied(first)
                            if first.get().2 != is_span && first.get().1.file != file =>
                        {
                            let reply = &mut predictions[first.get().0].reply;
                            let mut parts =
                                [reply.take(), prediction.reply].map(Option::unwrap_or_default);
                            parts.rotate_left(usize::from(!is_span));
                            *reply = Some(parts.join("\n"));
                        }
                        Entry::Occupied(first) => {
                            return Err(row.place.repeats(first.key(), first.get().1));
                        }
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
            if is_empty {
                return Err(no_replies(file));
            }
        }
        if let [first, ..] = &matcher.strangers[..] {
            if predictions.is_empty() {
                return Err(Error::Input(format!(
                    "{first}; give the dataset that the replies are to"
                )));
            }
            warnings.push(format!(
                "{} replies are left out, such as {first}",
                matcher.strangers.len()
            ));
        }
        match paths.first().filter(|_| predictions.is_empty()) {
            Some(path) => Err(no_replies(path)),
            None => Ok(predictions),
        }
    }

    /// Also tells whether the reply is only a span.
    fn prediction(
        &self,
        row: &Row,
        id: String,
        question: Option<&Question>,
    ) -> Result<(Prediction, bool)> {
        let column = match row.either(&REPLY_COLUMNS) {
            // The submissions of EgoSchema and of MLVU. In other files these hold the truth.
            "reply" if !row.has("reply") && row.has("q_uid") && !row.has("question") => "answer",
            "reply" if !row.has("reply") && row.has_all(&["question_id", "option"]) => "option",
            column => column,
        };
        let status = row.value("status")?.and_then(Value::as_str);
        let status =
            status.and_then(|it| serde_json::from_value(it.trim().to_lowercase().into()).ok());
        // Other programs call a wrong answer "failed", and to drop those would leave only right ones.
        let is_a_runs = row.has("score") && row.value("calls")?.is_some_and(Value::is_array);
        let status = status.filter(|&it| it != Status::Failed || is_a_runs || !row.has(column));
        // Only its judge failed, so its reply stands.
        let is_unjudged = row.value("unjudged")? == Some(&Value::Bool(true));
        let status = status.map(|status| if is_unjudged { Status::Ok } else { status });
        if !row.has(column) && matches!(status, None | Some(Status::Ok)) {
            return Err(row.missing("reply"));
        }

        let mut value = row.value(column)?;
        // lmms-eval lists a reply for each request and repeat.
        while let Some(Value::Array(replies)) = value.filter(|_| column.ends_with("resps")) {
            value = replies.first();
        }
        let span = value.and_then(|it| serde::Deserialize::deserialize(it).ok());
        let span = span.filter(|_| question.is_some_and(Question::asks_for_span));
        let mut reply = match value {
            None => None,
            Some(_) if span.is_some() => span.map(span_text),
            Some(Value::String(text)) if !row.is_text => Some(text.clone()),
            Some(Value::Array(_)) => Some(row.list(column, &[])?.join(", ")),
            Some(_) => row.optional(column)?,
        };
        let is_models_text = column == "reply" || column.ends_with("resps");
        if let Some((first, question)) = self
            .first_position
            .zip(question)
            .filter(|_| !is_models_text)
        {
            let is_number = value.is_some_and(Value::is_number);
            let text = reply
                .as_ref()
                .filter(|it| is_number || !question.options.contains(it));
            let position =
                text.and_then(|it| rows::plain_id(it).parse::<usize>().ok()?.checked_sub(first));
            let position = position.filter(|&it| it < question.options.len());
            reply = position.map(|it| choices::letter(it).into()).or(reply);
        }
        let details = row.value("details")?;
        let kept = ["detections", "citations"]
            .into_iter()
            .filter_map(|key| Some((key, details?.get(key)?.clone())));
        let kept = Vec::from_iter(kept);
        let prediction = Prediction {
            id,
            place: row.place.to_string(),
            reply,
            status,
            details: if kept.is_empty() {
                Value::Null
            } else {
                Value::from_iter(kept)
            },
        };
        Ok((prediction, span.is_some()))
    }
}

/// The path, or the files of a folder that may hold replies.
fn files_in(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let items = path.join("items.jsonl");
    if items.is_file() {
        return vec![items];
    }
    let may_hold_replies = |file: &PathBuf| {
        // lmms-eval writes its scores beside its logs.
        !file.to_string_lossy().ends_with("results.json")
            && (has_extension(file, &["json", "jsonl", "csv", "tsv", "parquet"])
                || has_extension(file, &WORKBOOK_EXTENSIONS))
    };
    let mut files = Vec::from_iter(
        folder::walk(path, 1)
            .map(walkdir::DirEntry::into_path)
            .filter(may_hold_replies),
    );
    files.sort();
    files
}

fn no_replies(path: &Path) -> Error {
    Error::Input(format!(
        "{}: it holds no replies; add a row for each, with `id` and `reply`",
        path.display()
    ))
}
