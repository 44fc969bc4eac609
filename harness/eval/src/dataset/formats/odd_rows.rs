//! The flawed rows of published benchmarks. Their own loaders ask and score them, so they stay in,
//! and each kind is counted in a warning.

use super::{Collector, in_question};
use crate::dataset::choices::{self, MAX_OPTIONS, Tie};
use crate::dataset::rows::Row;
use crate::dataset::{Answer, Question};
use crate::error::Result;

impl Collector<'_> {
    /// Whether the row has no question in `column`, and so is to be skipped.
    pub(super) fn skips(&mut self, row: &Row, column: &str) -> Result<bool> {
        let is_blank = row.has(column) && row.optional(column)?.is_none();
        if is_blank {
            self.warn(row, "the question is empty, so the row is skipped");
        }
        Ok(is_blank)
    }

    /// The option that the row's `answer` names. Without that column the answer is hidden.
    pub(super) fn published_choice(
        &mut self,
        row: &Row,
        column: &str,
        options: &[String],
        tie: Tie,
    ) -> Result<Answer> {
        if !(1..=MAX_OPTIONS).contains(&options.len()) {
            choices::check(options).map_err(|cause| row.error(cause))?;
        } else if options.len() == 1 {
            self.warn(
                row,
                "there is only one option, and the question is asked so",
            );
        } else if options.iter().any(String::is_empty) {
            self.warn(row, "an option is empty, and the question is asked so");
        }
        if !row.has(column) {
            return Ok(Answer::Hidden);
        }
        let written = row.optional(column)?.unwrap_or_default();
        if options.iter().filter(|option| **option == written).count() > 1 && tie != Tie::Letter {
            let which = if tie == Tie::LastText {
                "last"
            } else {
                "first"
            };
            self.warn(
                row,
                format!("two options have the answer's text; the {which} counts as right"),
            );
        }
        Ok(match choices::find(&written, options, tie) {
            Ok(letter) => Answer::Choice(letter),
            Err(cause) => self.unlisted(row, written, cause),
        })
    }

    pub(super) fn unlisted(&mut self, row: &Row, answer: String, cause: String) -> Answer {
        self.first_unlisted.get_or_insert_with(|| row.error(cause));
        self.warn(
            row,
            "the answer is none of the options, so every reply counts as wrong",
        );
        Answer::Unlisted(answer)
    }

    /// If most answers name no option, it is not the rows that are odd but the file.
    pub(super) fn check_unlisted(&mut self) -> Result<()> {
        let is_unlisted = |it: &&Question| matches!(it.answer, Answer::Unlisted(_));
        let unlisted = Vec::from_iter(self.questions.iter().filter(is_unlisted));
        match self.first_unlisted.take() {
            Some(error) if 2 * unlisted.len() > self.questions.len() => {
                Err(in_question(&unlisted[0].id, error))
            }
            _ => Ok(()),
        }
    }
}

/// The option at the position in `column`, which counts from 0.
pub(super) fn at_position(row: &Row, column: &str, options: &[String]) -> Result<Answer> {
    let written = row.id(column)?;
    let position = written
        .parse()
        .ok()
        .filter(|&it| it < options.len().min(MAX_OPTIONS));
    position
        .map(|it| Answer::Choice(choices::letter(it)))
        .ok_or_else(|| {
            row.error(format!(
                "the answer {} is not a position from 0 to {}; correct it",
                crate::text::quoted(&written),
                options.len().saturating_sub(1)
            ))
        })
}

/// The cells of the columns `PREFIX0` to `PREFIX4`.
pub(super) fn five_options(row: &Row, prefix: &str) -> Result<Vec<String>> {
    let option = |place| match format!("{prefix}{place}") {
        column if row.has(&column) => Ok(row.optional(&column)?.unwrap_or_default()),
        column => Err(row.missing(&column)),
    };
    (0..5).map(option).collect()
}
