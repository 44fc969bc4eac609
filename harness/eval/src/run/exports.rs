//! What a run writes where answers are not known: a table of its replies, and a benchmark's submission.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::plan::Entry;
use super::record::ItemResult;
use super::store::Run;
use crate::dataset::Format;
use crate::error::Result;
use crate::storage::{write_atomic, write_json_atomic};

const REPLIES: &str = "replies.csv";
const SUBMISSION: &str = "submission.json";
/// For EgoSchema's leaderboard on Kaggle.
const SUBMISSION_TABLE: &str = "submission.csv";

impl Run {
    /// The files that [`write`] has written.
    pub fn exports(&self) -> Vec<PathBuf> {
        let names = [REPLIES, SUBMISSION, SUBMISSION_TABLE]
            .into_iter()
            .filter(|_| self.lacks_answers());
        names
            .map(|name| self.folder.join(name))
            .filter(|it| it.is_file())
            .collect()
    }

    fn lacks_answers(&self) -> bool {
        self.entries.iter().any(|it| !it.question.has_answer())
    }
}

pub fn write(run: &Run) -> Result<()> {
    if !run.lacks_answers() {
        return Ok(());
    }
    let mut rows =
        vec![["id", "media", "question", "status", "prediction", "reply"].map(String::from)];
    for (Entry { question, .. }, result) in run.items() {
        let line = run.item_trace(&question.id)?.unwrap_or_default();
        let [status, reply] =
            ["status", "reply"].map(|key| line[key].as_str().unwrap_or_default().to_owned());
        let read = result.filter(|_| !question.options.is_empty() || question.asks_for_span());
        let cells = [
            question.id.clone(),
            question.media.join("|"),
            question.question.clone(),
            status,
            read.map_or(String::new(), prediction),
            reply,
        ];
        rows.push(cells.map(as_text));
    }
    write_table(run, REPLIES, rows)?;

    // A server would score what is missing as wrong.
    let originals = run.items().filter(|(entry, _)| entry.rotation_of.is_none());
    let answered = originals
        .map(|(entry, result)| Some((entry, prediction(result.filter(|it| it.is_answered())?))));
    let Some(answers) = answered
        .collect::<Option<Vec<_>>>()
        .filter(|_| run.manifest.shard.is_none())
    else {
        return Ok(());
    };
    let answers = answers
        .iter()
        .map(|(entry, letter)| (entry.question.id.clone(), letter, &entry.averaged_task));
    let is = |format: Format| run.manifest.dataset.format == format.to_string();
    let submission = if is(Format::EgoSchema) {
        // An unread reply gets no guess.
        let position = |letter: &str| {
            letter
                .bytes()
                .next()
                .map_or(-1, |it| i32::from(it) - i32::from(b'A'))
        };
        let positions = answers.map(|(id, letter, _)| (id, position(letter)));
        let table = positions
            .clone()
            .map(|(id, it)| [as_text(id), it.to_string()]);
        write_table(
            run,
            SUBMISSION_TABLE,
            [["q_uid", "answer"].map(String::from)]
                .into_iter()
                .chain(table),
        )?;
        Value::from_iter(positions)
    } else if is(Format::LongVideoBench) {
        answers
            .map(|(id, letter, _)| (id, letter.clone()))
            .collect()
    } else if is(Format::Mlvu) {
        answers.map(|(id, letter, task)| json!({ "question_id": id, "question_type": task, "option": letter })).collect()
    } else {
        return Ok(());
    };
    write_json_atomic(&run.folder.join(SUBMISSION), &submission)
}

fn prediction(result: &ItemResult) -> String {
    result
        .prediction
        .as_ref()
        .map_or(String::new(), |it| it.as_slice().join(", "))
}

/// A spreadsheet would run a cell that starts like a formula.
fn as_text(cell: String) -> String {
    let is_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}") } else { cell }
}

fn write_table<const N: usize>(
    run: &Run,
    name: &str,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    write_atomic(&run.folder.join(name), |file| {
        // Without the mark, Excel does not read the file as UTF-8.
        if name == REPLIES {
            file.write_all("\u{feff}".as_bytes())?;
        }
        let mut table = csv::Writer::from_writer(file);
        rows.into_iter()
            .try_for_each(|row| table.write_record(&row))?;
        table.flush()
    })
}
