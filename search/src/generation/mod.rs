//! One generation: propose, screen, evaluate, retain.

mod admission;

use vlrig_eval::Result;

pub use self::admission::safe_name;
use crate::brief::{Brief, Subject};
use crate::event::Event;
use crate::policy::{self, Contest};
use crate::proposer::{Exchange, Proposer, variations};
use crate::record::{Candidate, Outcome, Status};
use crate::screen::Rejection;
use crate::screen::text::Phrases;
use crate::settings::Settings;
use crate::source::{Source, editable_files};
use crate::splits::Split;
use crate::trials::{Selection, Trials};

/// A proposer may hand in more than it was asked for, up to this many.
const MAX_PROPOSALS: usize = 16;

/// A search between its start and its sealed test. It has no way to the sealed split.
pub struct Evolution<'a, 'b> {
    pub settings: &'a Settings,
    pub proposer: &'a Proposer,
    pub family: &'a [&'a str],
    pub feedback: &'a Split,
    pub selection: &'a Split,
    pub phrases: Phrases,
    pub trials: &'a mut Trials<'b>,
    pub outcome: &'a mut Outcome,
}

impl Evolution<'_, '_> {
    pub fn generation(&self) -> usize {
        self.outcome.leaders.len()
    }

    /// Runs the next generation. Gives the reason if no other should follow.
    pub fn advance(&mut self) -> Result<Option<String>> {
        let (generation, leader, first) = (
            self.generation(),
            self.outcome.champion.clone(),
            self.outcome.candidates.len(),
        );
        let archive = self.trials.archive;
        let exchange = archive.memoized(generation, "proposal", || self.propose(&leader))?;
        self.account(&exchange);
        let mut challengers = Vec::new();
        for (index, mut proposal) in exchange.proposals.into_iter().enumerate() {
            let most = MAX_PROPOSALS.max(self.settings.candidates.get().into());
            if index >= most {
                proposal.defect = Some(format!(
                    "the proposer handed in more than {most} candidates"
                ));
            }
            challengers.extend(self.admit(proposal, &leader)?);
        }
        self.review(&mut challengers)?;

        let contest = Contest {
            leader: &leader,
            past_leaders: &self.outcome.leaders,
            challengers: &challengers,
        };
        let verdicts = policy::judge(
            self.settings.policy,
            &contest,
            &mut Selection::new(self.trials, self.selection),
        )?;
        for (name, verdict) in challengers.iter().zip(verdicts) {
            if verdict.0 == Status::Promoted {
                self.outcome.champion = name.clone();
            }
            // It is all that such a proposer learns of how its candidate did.
            if self.settings.hide_selection && !matches!(self.proposer, Proposer::Variations) {
                self.trials
                    .run(name, self.feedback, self.feedback.order.len())?;
            }
            self.decide(name, verdict);
        }
        self.outcome.leaders.push(self.outcome.champion.clone());
        for index in 0..self.outcome.candidates.len() {
            let name = &self.outcome.candidates[index].name;
            if index >= first || self.trials.engine_seconds.contains_key(name) {
                self.update(index)?;
            }
        }
        Ok(exchange.stop)
    }

    /// Brings a candidate's figures up to date with its runs.
    pub fn update(&mut self, index: usize) -> Result<()> {
        let candidate = &mut self.outcome.candidates[index];
        candidate.selection = self.trials.measure(&candidate.name, self.selection.name)?;
        candidate.feedback = self.trials.measure(&candidate.name, self.feedback.name)?;
        let spent = self
            .trials
            .engine_seconds
            .remove(&candidate.name)
            .unwrap_or_default();
        candidate
            .engine_seconds
            .iter_mut()
            .zip(spent)
            .for_each(|(total, spent)| *total += spent);
        Ok(())
    }

    /// The sources of those that were written out, the latest first.
    pub fn sources(&self) -> Vec<(String, Source)> {
        let read = |candidate: &Candidate| {
            Some((candidate.name.clone(), self.trials.source(&candidate.name)?))
        };
        self.outcome
            .candidates
            .iter()
            .rev()
            .filter_map(read)
            .collect()
    }

    fn propose(&mut self, leader: &str) -> Result<Exchange> {
        let (runner, sources, generation) = (
            self.trials.runner(leader)?,
            self.sources(),
            self.generation(),
        );
        if let Proposer::Variations = self.proposer {
            let tried = sources
                .iter()
                .map(|(_, source)| source.fingerprint())
                .collect();
            let seed = self.trials.seed().wrapping_add(generation as u64);
            return Ok(variations::propose(
                &runner,
                self.family,
                &tried,
                self.settings.candidates.get().into(),
                seed,
            ));
        }
        let feedback = self
            .trials
            .run(leader, self.feedback, self.feedback.order.len())?;
        let index = self
            .outcome
            .candidates
            .iter()
            .position(|candidate| candidate.name == leader);
        index.map_or(Ok(()), |index| self.update(index))?;
        let others: Vec<_> = sources
            .iter()
            .filter(|(name, _)| name != leader)
            .map(|(name, source)| (name.as_str(), source))
            .collect();
        let source = Source::of(runner.harness());
        let subject = Subject {
            settings: self.settings,
            generation,
            runner: &runner,
            name: leader,
            source: &source,
            editable: editable_files(&runner),
        };
        let brief = Brief::proposing(&subject, self.outcome, &others, &feedback)?;
        (self.trials.observe)(Event::Note(&format!(
            "Generation {generation}: asking the proposer, with about {} tokens",
            brief.tokens()
        )));
        self.proposer.ask(&brief, self.outcome.proposer_tokens)
    }

    pub fn account(&mut self, exchange: &Exchange) {
        self.outcome.proposer_tokens = self.outcome.proposer_tokens.saturating_add(exchange.tokens);
        if let Some(problem) = &exchange.problem {
            let problem = format!("generation {}: {problem}", self.generation());
            (self.trials.observe)(Event::Warning(&problem));
            self.outcome.problems.push(problem);
        }
    }

    pub fn decide(&mut self, name: &str, (status, reason): Rejection) {
        if let Some(candidate) = self
            .outcome
            .candidates
            .iter_mut()
            .find(|candidate| candidate.name == name)
        {
            (candidate.status, candidate.reason) = (status, reason);
            (self.trials.observe)(Event::Decided(candidate));
        }
    }
}
