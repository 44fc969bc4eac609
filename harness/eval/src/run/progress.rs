//! Telling the caller how a run is going.

use std::collections::HashSet;

use super::plan::Entry;
use super::record::{ItemResult, Line};
use super::tools::Tools;
use super::writer::Writer;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    CheckingMedia {
        done: usize,
        total: usize,
    },
    /// Comes first with what earlier commands finished, then after each item.
    Answering {
        done: usize,
        total: usize,
        failed: usize,
        score: Option<f64>,
    },
    /// Each comes once, however many items share it.
    Warning(&'a str),
    /// The tools that the harness keeps from its model, and why. It comes again only if they change.
    Withheld(&'a str),
}

/// Counts results as they come, and reports each warning once.
pub struct ProgressTracker<'a> {
    observe: &'a mut dyn FnMut(Progress),
    total: usize,
    scored: usize,
    unscored: usize,
    sum: f64,
    failed: usize,
    warned: HashSet<blake3::Hash>,
    withheld: Option<String>,
}

impl<'a> ProgressTracker<'a> {
    /// Tells what earlier commands finished.
    pub fn begin(wanted: &[&Entry], writer: &Writer, observe: &'a mut dyn FnMut(Progress)) -> Self {
        let scores = || wanted.iter().filter_map(|it| writer.earlier_score(it));
        let mut progress = Self {
            observe,
            total: wanted.len(),
            scored: scores().count(),
            unscored: wanted.iter().filter(|it| writer.has_answered(it)).count() - scores().count(),
            sum: scores().sum(),
            failed: 0,
            warned: HashSet::new(),
            withheld: None,
        };
        progress.report_progress();
        progress.report_withheld(writer);
        progress
    }

    pub fn add(&mut self, Line { result, trace }: &Line<ItemResult>) {
        match result.score {
            Some(score) => (self.scored, self.sum) = (self.scored + 1, self.sum + score),
            None if result.is_answered() => self.unscored += 1,
            None => self.failed += 1,
        }
        self.report_progress();
        self.warn(trace.error.as_slice());
        self.warn(&result.warnings);
    }

    pub fn warn(&mut self, warnings: &[String]) {
        for warning in warnings.iter().filter_map(|warning| warning.lines().next()) {
            if self.warned.insert(blake3::hash(warning.as_bytes())) {
                (self.observe)(Progress::Warning(warning));
            }
        }
    }

    pub fn report_withheld(&mut self, writer: &Writer) {
        let notice = writer.tools().and_then(Tools::notice);
        if let Some(notice) = notice.filter(|notice| self.withheld.as_ref() != Some(notice)) {
            (self.observe)(Progress::Withheld(self.withheld.insert(notice)));
        }
    }

    fn report_progress(&mut self) {
        (self.observe)(Progress::Answering {
            done: self.scored + self.unscored + self.failed,
            total: self.total,
            failed: self.failed,
            score: (self.scored > 0).then(|| self.sum / self.scored as f64),
        });
    }
}
