//! Keeps the engine busy: a few threads open and ingest the coming videos while many others answer
//! questions about the present ones. The calling thread alone hears the results.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use vlrig_media::Media;
use vlrig_models::Source;
use vlrig_runtime::{Indexed, Ingested, Item, Outcome, Runner, Status};

use super::media::Batch;
use crate::dataset::{MediaFolder, Question, Readable};
use crate::error::{Error, Result};
use crate::run::grader::Grader;
use crate::run::manifest::absolute;
use crate::run::pictures::Picture;
use crate::run::record::{Cost, Excerpt, ItemResult, Line, MediumResult, Trace};
use crate::scoring::EvidenceHits;
use crate::scoring::evidence::{past_end, widened};

const UNREAD_SUBTITLES: &str = "the harness did not read the benchmark's subtitles; use `auto` or `uniform-subtitles`, or give --no-subtitles";

/// A medium comes before the items about it.
pub enum Output {
    Medium(Line<MediumResult>),
    Item(Line<ItemResult>),
}

/// A batch's media, kept until its last question is answered.
#[derive(Default)]
struct Opened {
    sources: Vec<Source>,
    ingested: Vec<Ingested>,
    files: Vec<Readable>,
}

/// How many videos are read at once. Each takes a core, and one cannot feed a GPU.
pub fn readers() -> usize {
    thread::available_parallelism().map_or(2, |cores| (cores.get() / 2).clamp(2, 12))
}

/// Once `record` fails nothing more is started, and its error is returned.
pub fn run(
    runner: &Runner,
    grader: &Grader,
    folder: &MediaFolder,
    batches: &[Batch],
    jobs: usize,
    mut record: impl FnMut(Output) -> Result<()>,
) -> Result<()> {
    let (sender, outputs) = mpsc::sync_channel(jobs);
    // With no buffer, a reader stays one batch ahead and no more, which bounds the open videos.
    let (questions, ready) = mpsc::sync_channel(0);
    let (ready, waiting, broken_model) = (
        Arc::new(Mutex::new(ready)),
        Mutex::new(batches.iter()),
        OnceLock::new(),
    );
    let stage = Stage {
        runner,
        grader,
        folder,
        outputs: sender,
        broken_model: &broken_model,
    };
    let count = batches
        .iter()
        .map(|batch| batch.questions.len())
        .sum::<usize>();
    thread::scope(|scope| {
        for _ in 0..readers().min(jobs) {
            let (stage, questions, waiting) = (stage.clone(), questions.clone(), &waiting);
            let read = move || {
                while let Some(batch) = next(waiting, Iterator::next) {
                    let opened = Arc::new(stage.open(batch));
                    for &question in &batch.questions {
                        questions.send((question, opened.clone())).ok()?;
                    }
                }
                Some(())
            };
            thread::Builder::new()
                .spawn_scoped(scope, read)
                .map_err(Error::no_thread)?;
        }
        for _ in 0..jobs.min(count) {
            let (stage, ready) = (stage.clone(), ready.clone());
            let answer = move || {
                while let Ok((question, opened)) = next(&ready, |ready| ready.recv()) {
                    let line = stage.answer(question, &opened);
                    stage.outputs.send(Output::Item(line)).ok()?;
                }
                Some(())
            };
            thread::Builder::new()
                .spawn_scoped(scope, answer)
                .map_err(Error::no_thread)?;
        }
        // Each stage now ends when the one beside it hangs up.
        drop((stage, questions, ready));
        outputs.into_iter().try_for_each(&mut record)
    })
}

/// A function, so that the lock is not held through the body of a `while let`.
fn next<S, T>(shared: &Mutex<S>, take: impl FnOnce(&mut S) -> T) -> T {
    take(&mut shared.lock())
}

#[derive(Clone)]
struct Stage<'a> {
    runner: &'a Runner,
    grader: &'a Grader,
    folder: &'a MediaFolder,
    outputs: SyncSender<Output>,
    /// A model that cannot be had fails the remaining items at once, not each after a download.
    broken_model: &'a OnceLock<String>,
}

impl Stage<'_> {
    fn open(&self, batch: &Batch) -> Result<Opened, String> {
        let mut opened = Opened::default();
        let (clip, names) = (batch.questions[0].clip, batch.questions[0].medium_names());
        for ((file_name, located), name) in batch.files.as_ref()?.iter().zip(names) {
            self.check_model()?;
            let file = located.readable().map_err(|error| error.to_string())?;
            let source = self
                .folder
                .open(self.runner.engine(), file_name, file.path(), clip);
            let source = source.map_err(|error| file.reword(error))?;
            if !self.runner.engine().settings().accept_truncated {
                (source.media().check_length()).map_err(|error| file.reword(error))?;
            }
            let inline = source
                .image(0)
                .filter(|_| matches!(file, Readable::Unpacked(..)));
            let picture = inline.as_ref().and_then(Picture::of);
            let started = Instant::now();
            let ingested = self.runner.ingest(&source);
            let outcome = ingested.as_ref().map(|ingested| &ingested.outcome);
            if let Some(failure) = outcome.filter(|outcome| outcome.status == Status::Failed) {
                self.record_model_failure(failure);
                return Err(failure.error.clone().unwrap_or_default());
            }
            let result = MediumResult {
                name,
                path: absolute(file.origin()),
                digest: source.digest().to_string(),
                excerpt: clip.map(|clip| Excerpt {
                    clip,
                    file_digest: source.file_digest().to_string(),
                }),
                duration: duration(&source),
                warnings: warnings(&source, &file),
                picture: picture.as_ref().map(|picture| picture.digest.clone()),
                cost: outcome.map(|outcome| Cost::of(outcome, started.elapsed().as_secs_f64())),
            };
            let mut trace = outcome.cloned().map(Trace::from).unwrap_or_default();
            trace.reply = None;
            trace.pictures.extend(picture);
            _ = self.outputs.send(Output::Medium(Line { result, trace }));
            opened.sources.push(source);
            opened.files.push(file);
            opened.ingested.extend(ingested);
        }
        Ok(opened)
    }

    fn answer(&self, question: &Question, opened: &Result<Opened, String>) -> Line<ItemResult> {
        let _span = tracing::info_span!("item", id = question.id).entered();
        let opened = match opened
            .as_ref()
            .map_err(String::clone)
            .and_then(|opened| self.check_model().map(|()| opened))
        {
            Ok(opened) => opened,
            Err(error) => return Line::failed(question, error),
        };
        let mut item = Item::new(
            &question.question,
            question.options.clone(),
            opened.sources.clone(),
        );
        item.labelling = question.labelling.clone();
        item.evidence = widened(&question.evidence);
        let started = Instant::now();
        let outcome = self.runner.answer_from(&item, &opened.ingested);
        self.record_model_failure(&outcome);

        let cost = Cost::of(&outcome, started.elapsed().as_secs_f64());
        let indexed = outcome.indexed.clone();
        let Line { mut result, trace } = self.grader.line(question, outcome.status, outcome.into());
        result.cost = Some(cost);
        let media = opened.sources.iter().zip(&opened.files);
        result.warnings = media
            .flat_map(|(source, file)| warnings(source, file))
            .collect();
        let mut videos = question.media.iter().zip(&opened.sources);
        let video = videos.find_map(|(name, source)| Some((name, duration(source)?)));
        (result.warnings).extend(video.and_then(|(name, end)| past_end(question, name, end)));
        let was_read = |medium| indexed.contains_key(&medium);
        if (0..item.media.len()).any(|at| item.media[at].has_given_subtitles() && !was_read(at))
            && result.status == Status::Ok
        {
            result.warnings.push(UNREAD_SUBTITLES.into());
        }
        let names = question.medium_names();
        for (
            medium,
            Indexed {
                subtitles,
                warnings,
                ..
            },
        ) in indexed
        {
            // A picture has no subtitles, so its digest need not be checked when the run resumes.
            if item.media[medium].duration() > 0.0 {
                let digest = subtitles.map(|digest| digest.to_string());
                result.subtitles.insert(names[medium].clone(), digest);
            }
            for warning in warnings.iter().map(|it| opened.files[medium].reword(it)) {
                if !result.warnings.contains(&warning) {
                    result.warnings.push(warning);
                }
            }
        }
        if !item.evidence.is_empty() {
            let first = |is: fn(&Source) -> bool| item.media.iter().position(is);
            let medium = first(|it| duration(it).is_some()).or_else(|| first(Source::has_sound));
            result.evidence = Some(EvidenceHits::of_calls(&item.evidence, medium, &trace.calls));
        }
        Line { result, trace }
    }

    fn check_model(&self) -> Result<(), String> {
        self.broken_model.get().cloned().map_or(Ok(()), Err)
    }

    fn record_model_failure(&self, outcome: &Outcome) {
        if let Some(error) = outcome.error.as_ref().filter(|_| outcome.model_unusable) {
            self.broken_model.get_or_init(|| error.clone());
        }
    }
}

fn warnings(source: &Source, file: &Readable) -> Vec<String> {
    let all = source.media().warnings();
    all.iter().map(|warning| file.reword(warning)).collect()
}

fn duration(source: &Source) -> Option<f64> {
    match source.media() {
        Media::Video(video) => Some(video.duration()),
        _ => None,
    }
}
