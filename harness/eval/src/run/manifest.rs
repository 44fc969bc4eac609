//! `run.json`: all that a run's results depend on.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{self, Path};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use vlrig_models::{Engine, Protocol, Role};
use vlrig_runtime::Runner;

use super::plan::Plan;
use super::tools::Tools;
use crate::dataset::{Scorer, Shard};
use crate::error::{Error, Result};

pub const FILE: &str = "run.json";
const FORMAT_VERSION: u32 = 1;
/// Raise it when a mended fault changes results, and describe the fault in `compat.rs`.
pub(super) const RESULTS_VERSION: u32 = 1;
/// A setting that is recorded only once a depth or camera model is used.
pub const DEPTH_SIDE: &str = "depth_side";
/// The defaults of release 0.1.0, whose runs a command without these flags no longer describes.
const FORMER_HARNESS: &str = "clip-knn";
const FORMER_CUDA_EMBEDDER: &str = "openai/clip-vit-base-patch32";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// Of the run's format.
    pub version: u32,
    /// The release that began the run.
    pub vlrig: String,
    /// Its results are free of the faults that were mended up to this version.
    #[serde(default)]
    pub results_version: u32,
    pub dataset: DatasetInfo,
    pub shard: Option<Shard>,
    /// A run goes on only under the same values.
    pub settings: Map<String, Value>,
    /// The digest of each file under `harness/`.
    pub sources: BTreeMap<String, String>,
    /// A perception model is listed only once the harness has used it.
    pub models: BTreeMap<Role, Model>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge: Option<Model>,
    /// Present once the harness has reported them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Tools>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DatasetInfo {
    pub path: String,
    pub format: String,
    /// Covers the chosen questions of all shards.
    pub digest: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Model {
    /// As it was given.
    pub name: String,
    /// `None` until the harness has used it, and for a hosted model.
    pub revision: Option<String>,
    /// Where a hosted model is asked, without credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

impl Model {
    /// The model that has `role`, which is `none` if the settings turn it off.
    pub(crate) fn unused(engine: &Engine, role: Role) -> Self {
        Self::named(engine.settings().model_name(role))
    }

    fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            revision: None,
            address: vlrig_providers::address(name),
        }
    }

    fn difference(&self, other: &Self, role: &str) -> Option<String> {
        match (&self.revision, &other.revision) {
            // The same weights may lie in another folder.
            (Some(old), Some(new)) if old == new => None,
            _ if self.name != other.name => {
                Some(format!("{role} is {}, not {}", self.name, other.name))
            }
            (Some(old), Some(new)) => Some(format!("the revision of {role} is {old}, not {new}")),
            _ => (self.address.as_ref().zip(other.address.as_ref()))
                .filter(|(old, new)| old != new)
                .map(|(old, new)| format!("the address of {role} is {old}, not {new}")),
        }
    }

    /// Finds this one's revision, if `earlier` has one that it could match. Under another name
    /// only a folder can be the same weights, and the rest need no download.
    fn look_up(&mut self, earlier: &Self, engine: &Engine) -> Result<()> {
        let may_match = self.name == earlier.name || Path::new(&self.name).exists();
        if earlier.revision.is_some() && may_match {
            self.revision = Some(engine.revision_of(&self.name)?);
        }
        Ok(())
    }
}

impl Manifest {
    /// `settings` is an object of those that the plan does not hold.
    pub(crate) fn new(plan: &Plan, settings: Value) -> Self {
        let mut of_plan = json!({
            "subset": plan.subset,
            "split": plan.selection.split,
            "limit": plan.selection.limit,
            "rotate_options": plan.rotate_options,
            "published": plan.grading.published,
        });
        let scorer = plan.dataset.questions.first().and_then(|it| it.scorer);
        of_plan["scorer"] = json!(scorer);
        if scorer == Some(Scorer::Ap) {
            of_plan["box_scores"] = json!(plan.grading.box_scores);
        }
        if plan.judge().is_some() {
            of_plan["judge_all"] = plan.grading.judge_all.into();
        }
        Self {
            version: FORMAT_VERSION,
            vlrig: env!("CARGO_PKG_VERSION").into(),
            results_version: RESULTS_VERSION,
            dataset: DatasetInfo {
                path: absolute(&plan.dataset.path),
                format: plan.dataset.format.to_string(),
                digest: plan.digest.clone(),
            },
            shard: plan.selection.shard,
            settings: merged([settings, of_plan]),
            sources: BTreeMap::new(),
            models: BTreeMap::new(),
            judge: plan.judge().map(Model::named),
            tools: None,
        }
    }

    /// Leaves out what changes only speed, such as threads, batch sizes and caches.
    pub fn of_runner(plan: &Plan, runner: &Runner) -> Self {
        let settings = merged([
            json!({
                "command": "eval",
                "harness": runner.harness().name(),
                "diagnostic": runner.harness().is_diagnostic(),
                "params": runner.params(),
                "subtitles": plan.dataset.subtitles,
            }),
            as_stored(runner.protocol()).into(),
            json!({ "web": runner.web_identity(), "precision": runner.engine().precision() }),
        ]);
        let roles = (Role::ALL.iter().copied()).filter(|role| !Role::PERCEPTION.contains(role));
        let unused = |role| (role, Model::unused(runner.engine(), role));
        Self {
            models: roles.map(unused).collect(),
            ..Self::new(plan, settings.into())
        }
    }

    /// Adds what `engine` has in place of all that `earlier` used, so that the two can be compared.
    pub(crate) fn resolve_used_models(&mut self, earlier: &Self, engine: &Engine) -> Result<()> {
        for (&role, old) in &earlier.models {
            let unused = || Model::unused(engine, role);
            self.models
                .entry(role)
                .or_insert_with(unused)
                .look_up(old, engine)?;
        }
        if let Some((new, old)) = self.judge.as_mut().zip(earlier.judge.as_ref()) {
            new.look_up(old, engine)?;
        }
        if earlier.settings.contains_key(DEPTH_SIDE) {
            let side = json!(engine.settings().protocol.depth_side);
            self.settings.insert(DEPTH_SIDE.into(), side);
        }
        Ok(())
    }

    /// Whether it was made before faults were fixed that change results.
    pub fn is_outdated(&self) -> bool {
        self.results_version < RESULTS_VERSION
    }

    /// Whether it names a GPU's former default as its embedder, and no result depends on that. A
    /// search's manifest does not record what its runs have used.
    fn has_unused_former_embedder(&self) -> bool {
        let is_unused = |it: &Model| it.name == FORMER_CUDA_EMBEDDER && it.revision.is_none();
        self.models.get(&Role::Embedder).is_some_and(is_unused)
            && !self.settings.contains_key("search")
    }

    /// Takes from the manifest of a command that resumes it the settings, roles and addresses that
    /// came with a later release. They are binding from then on.
    pub(crate) fn add_missing(&mut self, newer: &Self) {
        if self.has_unused_former_embedder() {
            self.models.remove(&Role::Embedder);
        }
        for (&role, model) in &newer.models {
            self.models.entry(role).or_insert_with(|| model.clone());
        }
        for (name, value) in &newer.settings {
            self.settings.entry(name).or_insert_with(|| value.clone());
        }
        let models = (self.models.iter_mut()).map(|(role, ours)| (ours, newer.models.get(role)));
        for (ours, theirs) in models.chain(self.judge.as_mut().map(|it| (it, newer.judge.as_ref())))
        {
            if ours.address.is_none() {
                ours.address = theirs.and_then(|theirs| theirs.address.clone());
            }
        }
    }

    /// Adds what another shard has used, once it is known not to differ.
    pub(crate) fn add_used(&mut self, other: &Self) {
        for (&role, model) in &other.models {
            if model.revision.is_some() || !self.models.contains_key(&role) {
                self.models.insert(role, model.clone());
            }
        }
        if other.judge.as_ref().is_some_and(|it| it.revision.is_some()) {
            self.judge.clone_from(&other.judge);
        }
        if let Some(side) = other.settings.get(DEPTH_SIDE) {
            self.settings.insert(DEPTH_SIDE.into(), side.clone());
        }
        if let Some(tools) = &other.tools {
            self.tools.get_or_insert_with(|| tools.clone()).add(tools);
        }
    }

    /// `None` if the folder has none.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            read => read.map_err(|error| Error::file(&path, error))?,
        };
        let damaged = |error| {
            Error::Run(format!(
                "{}: {error}; restore the file, or run again into a new folder",
                path.display()
            ))
        };
        let value: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(version) = value["version"]
            .as_u64()
            .filter(|&version| version > FORMAT_VERSION.into())
        {
            return Err(Error::Run(format!(
                "{}: the run has format version {version}, and this vlrig reads version {FORMAT_VERSION}; upgrade vlrig",
                path.display()
            )));
        }
        serde_json::from_value(value).map(Some).map_err(damaged)
    }

    /// Records the digests of these files, given as their texts by name.
    pub fn set_sources(&mut self, sources: &BTreeMap<String, String>) {
        let digest = |(name, text): (&String, &String)| {
            (name.clone(), blake3::hash(text.as_bytes()).to_string())
        };
        self.sources = sources.iter().map(digest).collect();
    }

    /// [`Self::differences`] or, if there are none, whether the chosen questions differ. Other
    /// settings may choose other questions, which would go without saying.
    pub fn differences_with_questions(&self, other: &Self) -> Vec<String> {
        let mut found = self.differences(other);
        if found.is_empty() && self.dataset.digest != other.dataset.digest {
            found.push("the dataset's questions differ".into());
        }
        found
    }

    /// The name of the harness, or `None` for replies from elsewhere.
    pub fn harness(&self) -> Option<&str> {
        self.settings.get("harness")?.as_str()
    }

    /// What would make `other`'s results unlike this one's, each as "frames is 8, not 4". Shards and
    /// questions are not compared. A setting that only one has came with a later release: one of the
    /// protocol is compared with its default, and any other is not compared.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let mut defaults = as_stored(&Protocol::default());
        defaults.insert("subtitles".into(), Value::Null);
        let [ours, theirs] = [self, other].map(|manifest| {
            let mut settings = manifest.settings.clone();
            for (name, value) in &defaults {
                settings.entry(name).or_insert_with(|| value.clone());
            }
            settings
        });
        let mut found = differing_fields("", &ours, &theirs);
        // Everything else follows from these, and would only bury them.
        if let Some(first) = ["command ", "harness "]
            .iter()
            .find_map(|key| found.iter().find(|text| text.starts_with(key)))
        {
            let names = (self.harness(), other.harness());
            return vec![match names == (Some(FORMER_HARNESS), Some("auto")) {
                true => format!("{first} (the former default is --harness {FORMER_HARNESS})"),
                false => first.clone(),
            }];
        }
        let mut names: Vec<_> = self.sources.keys().chain(other.sources.keys()).collect();
        names.sort_unstable();
        names.dedup();
        names.retain(|&name| self.sources.get(name) != other.sources.get(name));
        found.extend(
            names
                .iter()
                .map(|name| format!("the harness's source {name} differs")),
        );
        for (role, ours) in &self.models {
            let theirs = other.models.get(role);
            let difference = theirs.and_then(|theirs| ours.difference(theirs, role.key()));
            let is_former = *role == Role::Embedder
                && ours.name == FORMER_CUDA_EMBEDDER
                && theirs.is_some_and(|theirs| theirs.name != ours.name);
            found.extend(match difference {
                Some(_) if is_former && self.has_unused_former_embedder() => None,
                Some(text) if is_former => Some(format!(
                    "{text} (the former default on a GPU is --embedder {FORMER_CUDA_EMBEDDER})"
                )),
                difference => difference,
            });
        }
        found.extend(match (&self.judge, &other.judge) {
            (Some(ours), Some(theirs)) => ours.difference(theirs, "judge"),
            (Some(ours), None) => Some(format!("judge is {}, not unset", ours.name)),
            (None, Some(theirs)) => Some(format!("judge is unset, not {}", theirs.name)),
            (None, None) => None,
        });
        if let Some((ours, theirs)) = self.tools.as_ref().zip(other.tools.as_ref()) {
            found.extend(ours.differences(theirs));
        }
        found
    }
}

/// The whole protocol, but for [`DEPTH_SIDE`].
fn as_stored(protocol: &Protocol) -> Map<String, Value> {
    let mut fields = merged([json!(protocol)]);
    fields.shift_remove(DEPTH_SIDE);
    fields
}

fn merged(objects: impl IntoIterator<Item = Value>) -> Map<String, Value> {
    let fields = objects.into_iter().flat_map(|object| match object {
        Value::Object(fields) => fields,
        _ => Map::new(),
    });
    fields.collect()
}

fn differing_fields(
    prefix: &str,
    ours: &Map<String, Value>,
    theirs: &Map<String, Value>,
) -> Vec<String> {
    let shown = |value: &Value| {
        if value.is_null() {
            "unset".into()
        } else {
            value.to_string()
        }
    };
    let mut found = Vec::new();
    for (name, old) in ours {
        match (old, theirs.get(name).unwrap_or(old)) {
            (Value::Object(old), Value::Object(new)) => {
                found.extend(differing_fields(&format!("{prefix}{name}."), old, new))
            }
            // A param is 5 from its default and 5.0 from a flag.
            (Value::Number(old), Value::Number(new))
                if (old.is_f64() || new.is_f64()) && old.as_f64() == new.as_f64() => {}
            (old, new) if old != new => found.push(format!(
                "{prefix}{name} is {}, not {}",
                shown(old),
                shown(new)
            )),
            _ => {}
        }
    }
    found
}

pub(crate) fn absolute(path: &Path) -> String {
    path::absolute(path)
        .as_deref()
        .unwrap_or(path)
        .display()
        .to_string()
}
