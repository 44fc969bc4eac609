//! Choosing the questions of a run.

use std::path::PathBuf;

use super::{Dataset, Question, Shard, Split, ids, subset};
use crate::error::{Error, Result};

/// The fields apply in this order. The shard comes last, so that all shards together are one run.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub split: Option<Split>,
    /// A file with an id a line, or a JSON array of ids.
    pub ids: Option<PathBuf>,
    /// Keeps the first so many.
    pub limit: Option<usize>,
    pub shard: Option<Shard>,
}

impl Selection {
    /// The chosen questions with their positions in the dataset, in its order. Only a shard can
    /// be empty.
    pub fn apply(&self, dataset: &Dataset) -> Result<Vec<(usize, Question)>> {
        self.apply_within(dataset, None)
    }

    /// The subset is drawn from the whole dataset, so that no other choice moves it.
    pub(crate) fn apply_within(
        &self,
        dataset: &Dataset,
        subset: Option<usize>,
    ) -> Result<Vec<(usize, Question)>> {
        let questions = &dataset.questions;
        let empty = |cause: String| Error::Usage(format!("{}: {cause}", dataset.path.display()));
        let mut positions: Vec<_> = (0..questions.len()).collect();
        if let Some(split) = self.split {
            positions = split.positions(dataset)?;
            if positions.is_empty() {
                return Err(empty(format!(
                    "the split {split} is empty, because there are too few groups to divide; leave --split out"
                )));
            }
        }
        if let Some(file) = &self.ids {
            let is_listed = ids::read(file, dataset)?;
            positions.retain(|&position| is_listed[position]);
            if let Some(split) = self.split.filter(|_| positions.is_empty()) {
                let file = file.display();
                return Err(empty(format!(
                    "no id in {file} is in the split {split}; leave --split out"
                )));
            }
        }
        if let Some(size) = subset {
            let is_drawn = subset::draw(questions, size);
            positions.retain(|&position| is_drawn[position]);
            if positions.is_empty() {
                return Err(empty(format!(
                    "none of the chosen questions is in the subset of {size}; give --subset 0"
                )));
            }
        }
        positions.truncate(self.limit.unwrap_or(usize::MAX));
        if positions.is_empty() {
            return Err(empty(
                "no question is selected; give a --limit of 1 or more".into(),
            ));
        }
        if let Some(shard) = self.shard {
            positions = shard.share(questions, &positions);
        }
        Ok(positions
            .into_iter()
            .map(|at| (at, questions[at].clone()))
            .collect())
    }
}
