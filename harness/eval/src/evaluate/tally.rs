//! Telling the caller how a run is going.

use std::collections::HashSet;

use super::Progress;
use crate::run::{Line, Writer};
use crate::{Entry, ItemResult, Tools};

pub struct Tally<'a> {
    observe: &'a mut dyn FnMut(Progress),
    total: usize,
    scored: usize,
    sum: f64,
    failed: usize,
    warned: HashSet<blake3::Hash>,
    withheld: Option<String>,
}

impl<'a> Tally<'a> {
    /// Tells what earlier commands finished.
    pub fn begin(wanted: &[&Entry], writer: &Writer, observe: &'a mut dyn FnMut(Progress)) -> Self {
        let scores = || wanted.iter().filter_map(|it| writer.earlier_score(it));
        let mut tally = Self {
            observe,
            total: wanted.len(),
            scored: scores().count(),
            sum: scores().sum(),
            failed: 0,
            warned: HashSet::new(),
            withheld: None,
        };
        tally.tell_progress();
        tally.tell_withheld(writer);
        tally
    }

    pub fn add(&mut self, Line { result, trace }: &Line<ItemResult>) {
        match result.score {
            Some(score) => (self.scored, self.sum) = (self.scored + 1, self.sum + score),
            None => self.failed += 1,
        }
        self.tell_progress();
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

    pub fn tell_withheld(&mut self, writer: &Writer) {
        let notice = writer.tools().and_then(Tools::notice);
        if let Some(notice) = notice.filter(|notice| self.withheld.as_ref() != Some(notice)) {
            (self.observe)(Progress::Withheld(self.withheld.insert(notice)));
        }
    }

    fn tell_progress(&mut self) {
        (self.observe)(Progress::Answering {
            done: self.scored + self.failed,
            total: self.total,
            failed: self.failed,
            score: (self.scored > 0).then(|| self.sum / self.scored as f64),
        });
    }
}
