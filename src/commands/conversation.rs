//! What `ask` and `chat` share: the media that questions are about, and the turns so far.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use vlrig_models::{Index, MediaFile, Source};
use vlrig_runtime::{Item, Outcome, Progress, Runner, Turn, Watch};

use super::args::seconds;
use super::library::Walk;
use crate::config::{Config, UsageError};
use crate::output::{Terminal, answer, trajectory};

/// An open picture holds its pixels, and opening a video reads all of it. So of a folder with more
/// files than this, or than K, each question gets those that match it best and a sample of the rest.
const MAX_OPEN: usize = 32;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Stretch")]
pub struct Stretch {
    /// Leave out what comes before this time of each video or sound, such as 90 or 1:02:03
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    start: Option<f64>,
    /// Leave out what comes after this time
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    end: Option<f64>,
}

pub struct Conversation<'a> {
    config: &'a Config,
    terminal: &'a Terminal,
    runner: Runner,
    stretch: Stretch,
    walk: Walk<'a>,
    files: Vec<MediaFile>,
    /// Of all the files, if there are too many to open.
    indexes: Vec<Index>,
    /// By position in `files`. `None` is a file that was skipped.
    opened: BTreeMap<usize, Option<Source>>,
    /// Their citations count `files`.
    pub history: Vec<Turn>,
}

impl<'a> Conversation<'a> {
    pub fn new(
        paths: &[PathBuf],
        stretch: Stretch,
        config: &'a Config,
        terminal: &'a Terminal,
    ) -> Result<Self> {
        if stretch
            .end
            .is_some_and(|end| end <= stretch.start.unwrap_or(0.0))
        {
            return Err(UsageError("--end must be later than --start".into()).into());
        }
        let mut walk = Walk::new(terminal);
        // One path at a time, because a question may name a file twice.
        let listed = paths.chunks(1).map(|path| walk.list(path));
        let mut files = listed.collect::<Result<Vec<_>>>()?.concat();
        let runner = config.runner([], terminal.observer())?;
        let mut indexes = Vec::new();
        if files.iter().filter(|file| file.is_listed).count() > max_open(&runner) {
            (files, indexes) = walk.index(runner.engine(), files)?;
        }
        let mut conversation = Self {
            config,
            terminal,
            runner,
            stretch,
            walk,
            files,
            indexes,
            opened: BTreeMap::new(),
            history: Vec::new(),
        };
        if conversation.indexes.is_empty() {
            conversation.open((0..conversation.files.len()).collect())?;
        }
        Ok(conversation)
    }

    /// Answers `item` about the media, prints the answer and remembers it. `started` is when the
    /// user began to wait.
    pub fn ask(&mut self, mut item: Item, started: Instant) -> Result<Outcome> {
        let (positions, media): (Vec<_>, _) =
            self.open(self.choose(&item.question)?)?.into_iter().unzip();
        item.media = media;
        item.history.clone_from(&self.history);
        for turn in &mut item.history {
            turn.citations.retain_mut(|citation| {
                let found = positions.binary_search(&citation.medium);
                found.map(|medium| citation.medium = medium).is_ok()
            });
        }

        let terminal = self.terminal;
        let watch = Watch {
            observer: &|progress| {
                if let Progress::Stepped(step) = progress
                    && let Some(line) = trajectory::line(step)
                {
                    terminal.note(&line);
                }
            },
            cancellation: None,
        };
        let outcome = self.runner.answer_watched(&item, &watch);
        let of_media = item.media.iter().flat_map(|it| it.media().warnings());
        let of_indexes = outcome.indexed.values().flat_map(|it| it.warnings.clone());
        of_media.chain(of_indexes).for_each(|it| self.walk.warn(it));

        let engine = self.runner.engine();
        let mut timings = json!(engine.timings());
        timings["script"] = json!(outcome.script_seconds);
        timings["total"] = json!(started.elapsed().as_secs_f64());
        let setting = json!({
            "warnings": self.walk.warnings,
            "timings": timings,
            "harness": self.config.harness,
            "model": engine.settings().model(),
            "device": self.config.engine.device.to_string(),
        });
        answer::print(&item, &outcome, setting, terminal)?;

        if let Some(reply) = outcome.reply.clone() {
            let mut citations = outcome.citations(&item);
            citations
                .iter_mut()
                .for_each(|it| it.medium = positions[it.medium]);
            self.history.push(Turn {
                question: item.question,
                reply,
                citations,
            });
        }
        Ok(outcome)
    }

    /// The positions of the files that `question` is asked about.
    fn choose(&self, question: &str) -> Result<BTreeSet<usize>> {
        let (count, most) = (self.files.len(), max_open(&self.runner));
        if self.indexes.is_empty() {
            return Ok((0..count).collect());
        }
        let cited = self
            .history
            .last()
            .into_iter()
            .flat_map(|turn| &turn.citations);
        let matches = self
            .runner
            .engine()
            .find(&self.indexes, question, 16 * most)?;
        let wanted = cited
            .map(|it| it.medium)
            .take(most / 4)
            .chain(matches.iter().map(|it| it.index));
        let mut chosen = BTreeSet::new();
        for position in wanted {
            if chosen.len() < most * 3 / 4 {
                chosen.insert(position);
            }
        }
        let rest = most - chosen.len();
        chosen.extend((0..rest).map(|nth| (2 * nth + 1) * count / (2 * rest)));
        self.terminal.note(&format!(
            "Looking at {} of {count} files: those that match best, and a sample of the others",
            chosen.len()
        ));
        chosen.extend((0..count).filter(|&at| !self.files[at].is_listed));
        Ok(chosen)
    }

    /// Those of these files that can be read. Any others are closed.
    fn open(&mut self, positions: BTreeSet<usize>) -> Result<Vec<(usize, Source)>> {
        self.opened
            .retain(|position, _| positions.contains(position));
        let (engine, Stretch { start, end }) = (self.runner.engine(), self.stretch);
        // Damage that only decoding meets must show now, while the file can still be left out.
        let indexes_first = self.runner.harness().uses_index() && engine.cache().is_on();
        for position in positions {
            let file = &self.files[position];
            let open = || {
                let source = engine
                    .open(&file.path)?
                    .trimmed(start.unwrap_or(0.0), end)?;
                if indexes_first && file.is_listed {
                    engine.index(&source)?;
                }
                Ok(source)
            };
            if !self.opened.contains_key(&position) {
                self.opened
                    .insert(position, self.walk.or_skip(file, open())?);
            }
        }
        let readable = self
            .opened
            .iter()
            .filter_map(|(at, it)| Some((*at, it.clone()?)));
        let readable = Vec::from_iter(readable);
        if readable.is_empty() && !self.files.is_empty() {
            bail!("none of the files could be read");
        }
        Ok(readable)
    }
}

fn max_open(runner: &Runner) -> usize {
    MAX_OPEN.max(runner.protocol().frames)
}
