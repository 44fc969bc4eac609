//! What no row of a user's table can tell alone: its id, what a number or a letter stands for,
//! whether answers are missing by intent, and which spellings are one name.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::Collector;
use crate::dataset::{Answer, choices};
use crate::error::{Error, Result};

#[derive(Default)]
pub(super) struct Doubts {
    /// From a column such as `question_id`, in a table without `id`.
    pub other_ids: Vec<String>,
    pub first_unanswered: Option<Error>,
    /// The refusal of each answer that is one option's letter and another's text.
    pub ties: Vec<Error>,
    pub has_text_answer: bool,
    pub numbered: Vec<Numbered>,
    /// The places of the questions whose group the table names.
    pub grouped: Vec<usize>,
}

/// A lettered question whose answer is a small whole number.
pub(super) struct Numbered {
    pub number: usize,
    pub stem: String,
    pub options: Vec<String>,
    /// Present unless the number is an option's text.
    pub refusal: Option<Error>,
}

impl Collector<'_> {
    pub(super) fn settle_doubts(&mut self) -> Result<()> {
        let Doubts {
            other_ids,
            first_unanswered,
            ties,
            has_text_answer,
            numbered,
            grouped,
        } = std::mem::take(&mut self.doubts);
        self.read_positions(numbered)?;
        // Among answers that are all letters, and mostly could be nothing else, so are these.
        let are_letters = !has_text_answer && 2 * ties.len() < self.questions.len();
        if let Some(error) = ties.into_iter().next().filter(|_| !are_letters) {
            return Err(error);
        }
        let questions = &mut self.questions;
        if let Some(error) = first_unanswered.filter(|_| questions.iter().any(|it| it.has_answer()))
        {
            return Err(error);
        }
        if HashSet::<_>::from_iter(&other_ids).len() == questions.len() {
            (questions.iter_mut().zip(other_ids)).for_each(|(question, id)| question.id = id);
        }
        unify(questions.iter_mut().flat_map(|it| &mut it.tags).collect());
        for question in questions.iter_mut() {
            let mut seen = HashSet::new();
            question.tags.retain(|tag| seen.insert(tag.clone()));
        }
        // A group that is a file's name stays, since files do differ by case.
        let named =
            (questions.iter_mut().enumerate()).filter(|(at, _)| grouped.binary_search(at).is_ok());
        unify(named.filter_map(|(_, it)| it.group.as_mut()).collect());
        Ok(())
    }

    /// Numbers are positions only if every answer is one, most are no option's text, and they can
    /// count from only one of 0 and 1.
    fn read_positions(&mut self, numbered: Vec<Numbered>) -> Result<()> {
        let refused = numbered.iter().filter(|it| it.refusal.is_some()).count();
        let fits = |first: usize| {
            numbered
                .iter()
                .all(|it| (first..first + it.options.len()).contains(&it.number))
        };
        if numbered.len() < self.questions.len()
            || 2 * refused <= numbered.len()
            || fits(0) == fits(1)
        {
            return numbered
                .into_iter()
                .find_map(|it| it.refusal)
                .map_or(Ok(()), Err);
        }
        let first = usize::from(fits(1));
        for (question, row) in self.questions.iter_mut().zip(numbered) {
            question.answer = Answer::Choice(choices::letter(row.number - first));
            if question.options.is_empty() {
                (question.question, question.options) = (row.stem, row.options);
            }
        }
        self.first_position = Some(first);
        Ok(())
    }
}

/// Gives names that differ only in case or Unicode form their most frequent spelling.
fn unify(mut names: Vec<&mut String>) {
    let mut counts = HashMap::<String, usize>::new();
    for name in &mut names {
        if !name.is_ascii() {
            **name = name.nfc().collect();
        }
        *counts.entry(name.clone()).or_default() += 1;
    }
    let mut ranked = Vec::from_iter(counts.into_iter().map(|(name, count)| (count, name)));
    ranked.sort_unstable();
    let usual: HashMap<_, _> = ranked
        .into_iter()
        .map(|(_, name)| (name.to_lowercase(), name))
        .collect();
    for name in names {
        name.clone_from(&usual[&name.to_lowercase()]);
    }
}
