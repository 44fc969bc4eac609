//! Putting questions to the archive's candidates, and keeping account of what that costs.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde_json::json;
use vlrig_eval::{
    Answer, Error, EvalOptions, Plan, Progress, Question, Result, Run, Summary, evaluate,
};
use vlrig_runtime::{Details, Harness, Runner};

use crate::archive::Archive;
use crate::event::Event;
use crate::policy::Evaluator;
use crate::record::SplitScore;
use crate::source::{ENTRY, Source};
use crate::splits::Split;

/// How many explanations the reasoning judge reads.
const JUDGED_ITEMS: usize = 200;

pub struct Trials<'a> {
    pub archive: &'a Archive,
    /// Lends its engine and limits to every candidate.
    pub start: &'a Runner,
    pub options: &'a EvalOptions,
    pub observe: &'a mut dyn FnMut(Event),
    pub engine_seconds: HashMap<String, [f64; 3]>,
}

impl Trials<'_> {
    pub fn seed(&self) -> u64 {
        self.start.protocol().seed
    }

    pub fn load(&self, candidate: &str) -> Result<Runner, vlrig_runtime::Error> {
        self.load_folder(&format!("candidates/{candidate}"))
    }

    /// The files that a candidate imports, whether or not it runs. `None` if it was never written out.
    pub fn source(&self, candidate: &str) -> Option<Source> {
        let folder = self.archive.path(&format!("candidates/{candidate}"));
        Harness::load(&folder.to_string_lossy())
            .ok()
            .map(|harness| Source::of(&harness))
    }

    fn load_folder(&self, name: &str) -> Result<Runner, vlrig_runtime::Error> {
        let harness = Harness::load(&self.archive.path(name).to_string_lossy())?;
        Runner::new(
            self.start.engine().clone(),
            harness,
            &BTreeMap::new(),
            self.start.web_settings().clone(),
        )
    }

    /// For a candidate that has loaded before.
    pub fn runner(&self, candidate: &str) -> Result<Runner> {
        self.load(candidate).map_err(|error| {
            Error::Run(format!(
                "the candidate {candidate} no longer loads: {error}"
            ))
        })
    }

    fn folder(&self, candidate: &str, split: &str) -> PathBuf {
        self.archive.path(&format!("runs/{candidate}/{split}"))
    }

    /// The run on a split, with at least its first `count` items. A failed item is no wrong answer,
    /// and leaving it out would unpair the runs, so it stops the search.
    pub fn run(&mut self, candidate: &str, split: &Split, count: usize) -> Result<Run> {
        let run = self.attempt(
            candidate,
            &self.runner(candidate)?,
            split.name,
            &split.plan,
            &split.order[..count],
        )?;
        require_no_failures(run)
    }

    /// Like [`Self::run`], for any of the plan's questions, some of which may fail.
    pub fn attempt(
        &mut self,
        candidate: &str,
        runner: &Runner,
        split: &str,
        plan: &Plan,
        questions: &[Question],
    ) -> Result<Run> {
        let mut options = self.options.clone();
        options.only = Some(
            questions
                .iter()
                .map(|question| question.id.clone())
                .collect(),
        );
        let stages = || {
            let timings = runner.engine().timings();
            [
                timings.embed,
                timings.vision,
                timings.prefill + timings.decode,
            ]
        };
        let (before, folder) = (stages(), self.folder(candidate, split));
        evaluate(plan, runner, &options, &folder, &mut |progress| {
            if let Progress::Answering { done, total, .. } = progress {
                (self.observe)(Event::Answering {
                    candidate,
                    split,
                    done,
                    total,
                });
            } else if let Progress::Withheld(notice) = progress {
                (self.observe)(Event::Warning(&format!("tools withheld: {notice}")));
            }
        })?;
        let spent = self.engine_seconds.entry(candidate.into()).or_default();
        spent
            .iter_mut()
            .zip(stages().into_iter().zip(before))
            .for_each(|(spent, (now, before))| *spent += now - before);
        Run::open(&folder)
    }

    /// `None` if the candidate has no score on the split.
    pub fn measure(&self, candidate: &str, split: &str) -> Result<Option<SplitScore>> {
        let folder = self.folder(candidate, split);
        if !folder.exists() {
            return Ok(None);
        }
        let Summary {
            items,
            scored,
            score,
            cost,
            ..
        } = Summary::of(&Run::open(&folder)?);
        Ok(score.zip(cost).map(|(score, cost)| SplitScore {
            items: scored,
            complete: scored == items,
            score,
            calls: cost.answer.calls,
            tokens_per_item: cost.tokens_per_item,
        }))
    }
}

/// The error of the first item that failed.
pub fn failure(run: &Run) -> Result<Option<String>> {
    let failed = run
        .items()
        .find_map(|(_, result)| result.filter(|result| result.score.is_none()));
    let trace = failed
        .map(|failed| run.item_trace(&failed.id))
        .transpose()?
        .flatten();
    Ok(trace.map(|trace| trace["error"].as_str().unwrap_or_default().into()))
}

pub fn require_no_failures(run: Run) -> Result<Run> {
    match failure(&run)? {
        Some(error) => Err(Error::Run(format!(
            "{error}; the search has stopped, and the same command goes on with it"
        ))),
        None => Ok(run),
    }
}

/// The real evaluator.
pub struct Selection<'a, 'b> {
    trials: &'a mut Trials<'b>,
    split: &'a Split,
    /// A leader's scores are asked for again for each challenger and batch.
    known: HashMap<String, Vec<f64>>,
}

impl<'a, 'b> Selection<'a, 'b> {
    pub fn new(trials: &'a mut Trials<'b>, split: &'a Split) -> Self {
        Self {
            trials,
            split,
            known: HashMap::new(),
        }
    }
}

impl Evaluator for Selection<'_, '_> {
    fn weights(&self) -> Vec<f64> {
        let tasks = || {
            self.split
                .order
                .iter()
                .map(|question| question.task.as_ref().map(|task| &task.name))
        };
        let mut sizes = HashMap::<_, f64>::new();
        tasks().for_each(|task| *sizes.entry(task).or_default() += 1.0);
        tasks()
            .map(|task| self.split.order.len() as f64 / (sizes.len() as f64 * sizes[&task]))
            .collect()
    }

    fn scores(&mut self, candidate: &str, count: usize) -> Result<Vec<f64>> {
        if self
            .known
            .get(candidate)
            .is_none_or(|known| known.len() < count)
        {
            let run = self.trials.run(candidate, self.split, count)?;
            let by_id: HashMap<_, _> = run
                .scored()
                .map(|(entry, _, score)| (&entry.question.id, score))
                .collect();
            let scores = self
                .split
                .order
                .iter()
                .map_while(|question| by_id.get(&question.id).copied());
            self.known.insert(candidate.into(), scores.collect());
        }
        Ok(self.known[candidate].iter().copied().take(count).collect())
    }

    fn calls(&mut self, candidate: &str) -> Result<f64> {
        Ok(self
            .trials
            .measure(candidate, self.split.name)?
            .map_or(0.0, |measure| measure.calls))
    }

    /// The judge is a harness too, so its verdicts are a run: traced, cached and resumed.
    fn reasoning(&mut self, candidate: &str) -> Result<f64> {
        let judged = &self.split.order[..self.split.order.len().min(JUDGED_ITEMS)];
        let (run, mut cases) = (
            self.trials.run(candidate, self.split, judged.len())?,
            Vec::new(),
        );
        for question in judged {
            let trace = run.item_trace(&question.id)?.unwrap_or_default();
            let steps = Details::of(&trace["details"]).explanation;
            if let Some(steps) = steps.filter(|steps| !steps.is_empty()) {
                let text = json!({ "truth": question.answer_text(), "steps": steps }).to_string();
                let mut case =
                    Question::new(&question.id, text, Answer::Texts(vec!["judged".into()]));
                (case.media, case.clip) = (question.media.clone(), question.clip);
                cases.push(case);
            }
        }
        if cases.is_empty() {
            return Ok(0.0);
        }
        self.trials.archive.write_source(
            "judge",
            &Source([(ENTRY.into(), include_str!("judge.js").into())].into()),
        )?;
        let judge = self
            .trials
            .load_folder("judge")
            .map_err(|error| Error::Run(error.to_string()))?;
        let plan = self.split.plan.with_questions(cases.clone());
        let verdicts = require_no_failures(
            self.trials
                .attempt(candidate, &judge, "judge", &plan, &cases)?,
        )?;
        let share = |case: &Question| {
            Ok(verdicts
                .item_trace(&case.id)?
                .and_then(|trace| trace["details"].as_f64())
                .unwrap_or(0.0))
        };
        Ok(cases.iter().map(share).sum::<Result<f64>>()? / judged.len() as f64)
    }
}
