//! Whether a fault that has since been mended changed a stored run's results.
//!
//! A run of an earlier `results_version` is examined once, before anything is added to it. What can
//! be worked out again without the harness is, and is compared with the record. The rest is told
//! from the files and the errors that the run met.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use vlrig_media::{Media, Treatment};
use vlrig_models::{Source, SpeechOptions};
use vlrig_runtime::{Heard, Hearing, Runner, Status};

use super::grader::Grader;
use super::plan::Plan;
use super::record::Trace;
use super::store::Run;
use crate::dataset::MediaFolder;
use crate::error::Result;

/// Words in a harness error, whether they count only for a built-in harness, and the fault.
const MISPLACED_BLAME: [(&str, bool, &str); 7] = [
    (
        "of its own time",
        false,
        "the script's limit counted wall time",
    ),
    (
        "answered HTTP",
        false,
        "a service's refusal was scored as wrong",
    ),
    ("is hosted", false, UNWORKABLE),
    ("raise --frames", true, UNWORKABLE),
    ("of them visual", true, UNWORKABLE),
    ("calls to the models", true, UNWORKABLE),
    ("ran out of memory", true, UNWORKABLE),
];
const UNWORKABLE: &str = "settings that cannot work were scored as wrong";
const MISHEARD: &str =
    "a voice on another track, in inverted stereo or in a second language was misheard";

/// Each fault, with the first question, file or model that it touched.
#[derive(Default)]
pub struct Faults(BTreeMap<&'static str, String>);

impl Faults {
    /// `at_hand` is what an `eval` goes on with; replies from elsewhere have none.
    pub fn of(run: &Run, plan: &Plan, at_hand: Option<(&Runner, &MediaFolder)>) -> Result<Self> {
        let (mut faults, grader) = (Self::default(), Grader::without_judge(plan));
        let is_built_in = at_hand.is_some_and(|(runner, _)| runner.harness().is_built_in());
        // A trace does not say which of a question's files a hearing was of.
        let mut hearings = BTreeMap::<_, Vec<_>>::new();
        for (entry, result) in run.items() {
            let Some(result) = result.filter(|result| result.is_kept()) else {
                continue;
            };
            let (question, line) = (
                &entry.question,
                run.item_trace(&result.id)?.unwrap_or_default(),
            );
            let place = || format!("the question {:?}", question.id);
            hearings
                .entry(&question.media)
                .or_default()
                .extend(heard(&line));

            let error = line["error"].as_str().unwrap_or_default();
            for (words, needs_built_in, fault) in MISPLACED_BLAME {
                let applies =
                    result.status == Status::HarnessError && (is_built_in || !needs_built_in);
                if applies && error.contains(words) {
                    faults.add(fault, place());
                }
            }
            if result.status == Status::Ok && result.verdict.is_none() && !question.needs_judge() {
                let trace = Trace {
                    reply: line["reply"].as_str().map(String::from),
                    details: line["details"].clone(),
                    ..Trace::default()
                };
                if grader.line(question, Status::Ok, trace).result.score != result.score {
                    faults.add("a reply was misread, and now scores otherwise", place());
                }
            }
        }

        let Some((runner, folder)) = at_hand else {
            return Ok(faults);
        };
        for (names, mut records) in hearings {
            let mut sources = Vec::new();
            for name in names.iter().filter(|name| run.medium(name).is_some()) {
                // A file that has gone cannot show a fault, and its other questions will fail.
                let file = folder.find(name).and_then(|located| located.readable());
                let Some(source) = file
                    .as_ref()
                    .ok()
                    .and_then(|it| runner.engine().open(it.path()).ok())
                else {
                    continue;
                };
                faults.examine(&source, name, runner);
                records.extend(heard(&run.medium_trace(name)?.unwrap_or_default()));
                sources.push(source);
            }
            if sources.len() == names.len() && !is_heard_again(&records, &sources, runner)? {
                faults.add(MISHEARD, names.join(", "));
            }
        }
        Ok(faults)
    }

    /// Those that the manifest alone shows. They change a model's revision too.
    pub fn of_models(run: &Run) -> Self {
        let used = run
            .manifest
            .models
            .values()
            .filter(|model| model.revision.is_some());
        let adapted =
            used.filter(|model| Path::new(&model.name).join("adapter_config.json").is_file());
        Self(
            adapted
                .map(|model| ("an adapter beside its base was ignored", model.name.clone()))
                .collect(),
        )
    }

    fn examine(&mut self, source: &Source, name: &str, runner: &Runner) {
        let media = source.media();
        if media.check_length().is_err() && !runner.engine().settings().accept_truncated {
            self.add(
                "a truncated file was scored as if it were whole",
                name.into(),
            );
        }
        for treatment in media.treatments() {
            let fault = match treatment {
                Treatment::SteadyRate => "frames of a variable rate were not spaced by time",
                Treatment::EarlyStart => "sound before the first frame was dropped",
                Treatment::Deinterlacing => "interlaced frames were shown combed",
                Treatment::ColourProfile => "a colour profile was ignored",
                Treatment::Paging => "only the first page or frame of a picture was shown",
            };
            self.add(fault, name.into());
        }
    }

    fn add(&mut self, fault: &'static str, place: String) {
        self.0.entry(fault).or_insert(place);
    }

    /// `None` if there are none.
    pub fn listed(&self) -> Option<String> {
        let each = Vec::from_iter(
            self.0
                .iter()
                .map(|(fault, place)| format!("{fault} ({place})")),
        );
        (!each.is_empty()).then(|| each.join("; "))
    }
}

fn heard(line: &Value) -> Vec<Heard> {
    let hearings = Vec::<Hearing>::deserialize(&line["heard"]).unwrap_or_default();
    hearings.into_iter().map(|hearing| hearing.heard).collect()
}

/// Whether each record is what one of `sources` gives today.
fn is_heard_again(records: &[Heard], sources: &[Source], runner: &Runner) -> Result<bool> {
    let engine = runner.engine();
    let gives = |source: &Source, record: &Heard| -> Result<bool> {
        Ok(match record {
            Heard::Transcribe { words: then, .. } => {
                let segments = engine
                    .transcribe(source, &SpeechOptions::default())?
                    .segments;
                let now: usize = segments.iter().map(|segment| segment.words.len()).sum();
                let languages = BTreeSet::from_iter(segments.iter().map(|it| &it.language));
                // A device's rounding changes a few words too.
                now == *then || languages.len() == 1 && now.abs_diff(*then) * 10 <= now
            }
            Heard::Prosody { phrases } => {
                runner.limits().prosody.phrases(&engine.prosody(source)?) == *phrases
            }
            _ => true,
        })
    };
    for record in records {
        let audible = sources
            .iter()
            .filter(|it| !matches!(it.media(), Media::Picture(_)));
        let given = audible.map(|source| gives(source, record));
        if !given.collect::<Result<Vec<_>>>()?.contains(&true) {
            return Ok(false);
        }
    }
    Ok(true)
}
