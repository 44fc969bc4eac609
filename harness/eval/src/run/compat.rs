//! Whether a run of an earlier `results_version` may resume.
//!
//! It may not if a fault that has since been fixed changed one of its results, since old and new
//! answers would mix. The check runs once, before anything is written. Whatever it cannot show to be
//! unchanged counts as changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use vlrig_media::{Media, Treatment};
use vlrig_models::{Role, Source, SpeechOptions};
use vlrig_runtime::{AudioCall, AudioResult, Runner, Status};

use super::grader::Grader;
use super::plan::Plan;
use super::record::{ItemResult, Trace};
use super::store::Run;
use crate::dataset::{MediaFolder, Question};
use crate::error::{Error, Result};

// Results version 0 stored errors only as text. These are its words, which can no longer change.
const TIMED_OUT: &str = "of its own time";
const SERVICE_REFUSED: &str = "answered HTTP";
const NEEDS_LOCAL_MODEL: &str = "is hosted";

impl Run {
    /// Fails, naming the faults, if an earlier release made this run and today's might give other
    /// results. It changes nothing. `plan`, `runner` and `media` are as [`evaluate`](super::evaluate)
    /// would be given them.
    pub fn check_results_version(
        &self,
        plan: &Plan,
        runner: &Runner,
        media: Option<&Path>,
    ) -> Result<()> {
        if !self.manifest.is_outdated() {
            return Ok(());
        }
        let folder = plan.dataset.media_folder(media)?;
        let faults = FixedFaults::of(self, plan, Some((runner, &folder)))?;
        faults
            .message(self)
            .map_or(Ok(()), |message| Err(Error::Run(message)))
    }
}

/// Each fault that touched a run, with the first question, file or model that it touched.
#[derive(Default)]
pub struct FixedFaults(BTreeMap<&'static str, String>);

impl FixedFaults {
    /// `eval` is what the run would go on with. Replies from elsewhere have none.
    pub fn of(run: &Run, plan: &Plan, eval: Option<(&Runner, &MediaFolder)>) -> Result<Self> {
        let mut faults = Self::default();
        let is_built_in = eval.is_some_and(|(runner, _)| runner.harness().is_built_in());
        let mut heard_of = BTreeMap::<_, Vec<_>>::new();
        for (entry, result) in run.items() {
            let Some(result) = result.filter(|result| result.is_kept()) else {
                continue;
            };
            let line = run.item_trace(&result.id)?.unwrap_or_default();
            let place = format!("the question {:?}", result.id);
            faults.check_errors(&line, is_built_in, &place);
            if result.status == Status::Ok && is_misread(&entry.question, result, &line, plan) {
                faults.add("a reply was misread, and now scores otherwise", &place);
            }
            if let Some((runner, _)) = eval
                && calls(&line).any(|call| call["frame_times"].get(0).is_some())
            {
                faults.check_embedded(run, &entry.question.question, runner, &place)?;
            }
            heard_of
                .entry(&entry.question.media)
                .or_default()
                .extend(heard(&line));
        }
        if let Some((runner, folder)) = eval {
            for (names, heard) in heard_of {
                faults.check_media(run, names, heard, runner, folder)?;
            }
        }
        Ok(faults)
    }

    /// Those that the manifest alone shows. They change a model's revision too.
    pub fn of_models(run: &Run) -> Self {
        let mut faults = Self::default();
        for model in run.manifest.models.values() {
            if model.revision.is_some()
                && Path::new(&model.name).join("adapter_config.json").is_file()
            {
                faults.add("an adapter beside its base was ignored", &model.name);
            }
        }
        faults
    }

    /// `line` is that of an item or of an ingest.
    fn check_errors(&mut self, line: &Value, is_built_in: bool, place: &str) {
        let error = line["error"]
            .as_str()
            .filter(|_| line["status"] != "failed");
        let says = |words| error.is_some_and(|error| error.contains(words));
        // A script that caught a refusal went on without the reply, and only its log tells.
        let mut logs = line["logs"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let was_caught =
            logs.any(|log| log.starts_with("RequestError") && log.contains(SERVICE_REFUSED));
        // Only a hosted model gives no tokens.
        let is_lost = |call: &Value| {
            call["finish_reason"] == "length"
                && call["reply"] == ""
                && call["token_ids"][0].is_null()
        };
        if line["status"] != "failed" && calls(line).any(is_lost) {
            self.add("reasoning used up a reply's limit", place);
        }
        if says(TIMED_OUT) {
            self.add("the script's limit counted wall time", place);
        } else if says(SERVICE_REFUSED) || was_caught {
            self.add("a service's refusal was blamed on the harness", place);
        } else if says(NEEDS_LOCAL_MODEL) || is_built_in && error.is_some() {
            self.add("settings that cannot work were scored as wrong", place);
        }
    }

    /// Traces do not say which texts were embedded, so any question or caption may have been.
    fn check_embedded(
        &mut self,
        run: &Run,
        text: &str,
        runner: &Runner,
        place: &str,
    ) -> Result<()> {
        let embedder = run.manifest.models.get(&Role::Embedder);
        let is_published = runner
            .params()
            .get("layout")
            .is_some_and(|it| it == "paper");
        if embedder.is_some_and(|it| it.revision.is_some())
            && !is_published
            && runner.engine().exceeded_embedder_limit(text)?.is_some()
        {
            self.add("retrieval read only the start of a long text", place);
        }
        Ok(())
    }

    /// `records` are what the questions about the files `names` heard of them.
    fn check_media(
        &mut self,
        run: &Run,
        names: &[String],
        mut records: Vec<AudioResult>,
        runner: &Runner,
        folder: &MediaFolder,
    ) -> Result<()> {
        let mut opened = Vec::new();
        for name in names.iter().filter(|name| run.medium(name).is_some()) {
            let line = run.medium_trace(name)?.unwrap_or_default();
            self.check_errors(&line, runner.harness().is_built_in(), name);
            records.extend(heard(&line));
            for caption in calls(&line).filter_map(|call| call["reply"].as_str()) {
                self.check_embedded(run, caption, runner, name)?;
            }
            let file = folder.find(name).and_then(|located| located.readable());
            match file.and_then(|file| Ok((runner.engine().open(file.path())?, file))) {
                Ok((source, file)) => opened.push((name, source, file)),
                Err(_) => self.add("a file that they must be checked against does not open, so restore it or give --media", name),
            }
        }
        for (name, source, _) in &opened {
            let media = source.media();
            if media.check_length().is_err() && !runner.engine().settings().accept_truncated {
                self.add("a truncated file was scored as if it were whole", name);
            }
            for treatment in media.treatments() {
                self.add(fault_without(treatment), name);
            }
            // A trace does not say which of a question's files it heard, so each must agree.
            if !matches!(media, Media::Picture(_)) && !is_heard_again(&records, source, runner)? {
                self.add("a voice on another track, in inverted stereo or in a second language was misheard", name);
            }
        }
        Ok(())
    }

    fn add(&mut self, fault: &'static str, place: &str) {
        self.0.entry(fault).or_insert_with(|| place.into());
    }

    /// `None` if there are none.
    pub fn message(&self, run: &Run) -> Option<String> {
        let each = Vec::from_iter(
            self.0
                .iter()
                .map(|(fault, place)| format!("{fault} ({place})")),
        );
        (!each.is_empty()).then(|| {
            format!(
                "{} holds results of vlrig {} that faults mended since may have changed: {}; they are kept, and can be reported and compared; to ask the questions again, give another --out",
                run.folder.display(),
                run.manifest.vlrig,
                each.join("; ")
            )
        })
    }
}

/// Whether today's rules score a stored reply otherwise, or would ask a judge that was not asked.
fn is_misread(question: &Question, then: &ItemResult, line: &Value, plan: &Plan) -> bool {
    let (grader, reply) = (Grader::without_judge(plan), line["reply"].as_str());
    let trace = Trace {
        reply: reply.map(String::from),
        details: line["details"].clone(),
        ..Trace::default()
    };
    let now = grader.line(question, Status::Ok, trace).result;
    if plan.judge().is_some() && grader.wants_judge(question, &now, reply.unwrap_or_default()) {
        return then.verdict.is_none();
    }
    let f1 = |result: &ItemResult| question.f1(result.prediction.as_ref());
    now.score != then.score
        || now.boxes != then.boxes
        || question.labelling.is_some() && f1(&now) != f1(then)
}

fn fault_without(treatment: Treatment) -> &'static str {
    match treatment {
        Treatment::SteadyRate => "frames of a variable rate were not spaced by time",
        Treatment::EarlyStart => "sound before the first frame was dropped",
        Treatment::Deinterlacing => "interlaced frames were shown combed",
        Treatment::ColourProfile => "a colour profile was ignored",
        Treatment::Compositing => "frames were stretched, or their transparency was ignored",
        Treatment::Paging => "only the first page or frame of a picture was shown",
    }
}

fn calls(line: &Value) -> impl Iterator<Item = &Value> {
    line["calls"].as_array().into_iter().flatten()
}

fn heard(line: &Value) -> Vec<AudioResult> {
    let hearings = Vec::<AudioCall>::deserialize(&line["heard"]).unwrap_or_default();
    hearings.into_iter().map(|hearing| hearing.heard).collect()
}

/// Whether `source` gives each record today. Of a transcript only the length was stored, and a
/// translation is about as long as its original, so the length must be exactly the same.
fn is_heard_again(records: &[AudioResult], source: &Source, runner: &Runner) -> Result<bool> {
    let engine = runner.engine();
    for record in records {
        let is_same = match record {
            AudioResult::Transcribe { words, .. } => {
                let segments = engine
                    .transcribe(source, &SpeechOptions::default())?
                    .segments;
                let languages = BTreeSet::from_iter(segments.iter().map(|it| &it.language));
                languages.len() <= 1
                    && *words == segments.iter().map(|it| it.words.len()).sum::<usize>()
            }
            AudioResult::Prosody { phrases } => {
                runner.protocol().prosody.phrases(&engine.prosody(source)?) == *phrases
            }
            _ => false,
        };
        if !is_same {
            return Ok(false);
        }
    }
    Ok(true)
}
