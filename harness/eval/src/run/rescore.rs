//! Scoring replies that came from elsewhere.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::json;
use vlrig_models::Engine;
use vlrig_runtime::Status;

use super::evaluate::default_jobs;
use super::grader::Grader;
use super::manifest::Manifest;
use super::metrics::Summary;
use super::plan::{Entry, Plan};
use super::progress::{Progress, ProgressTracker};
use super::record::{Line, Trace};
use super::writer::{RunLock, Writer};
use crate::error::{Error, Result};
use crate::parallel;

/// Makes a run in `out` from a file of ids and replies. A question that the file lacks is `failed`,
/// as it was never put; a null reply is wrong.
pub fn rescore(plan: &Plan, replies: &Path, out: &Path) -> Result<Summary> {
    rescore_with(plan, &[replies.into()], out, None, &mut |_| {})
}

/// As [`rescore`], from several files or folders, and with the engine that a plan's judge needs.
pub fn rescore_with(
    plan: &Plan,
    replies: &[PathBuf],
    out: &Path,
    engine: Option<&Engine>,
    observe: &mut dyn FnMut(Progress),
) -> Result<Summary> {
    let plan = &*plan.as_begun(Manifest::read(out)?.as_ref());
    let grader = Grader::new(plan, engine)?;
    let mut warnings = Vec::new();
    let rows = plan.dataset.read_replies(replies, &mut warnings)?;
    warnings
        .iter()
        .for_each(|it| observe(Progress::Warning(it)));
    let name = Vec::from_iter(replies.iter().map(|it| it.display().to_string())).join(" or ");

    let known: HashSet<_> = plan
        .dataset
        .questions
        .iter()
        .chain(plan.questions())
        .map(|question| &question.id)
        .collect();
    if let Some(row) = rows.iter().find(|row| !known.contains(&row.id)) {
        let example = plan.dataset.questions.first().map(|question| &question.id);
        let remedy = match row.id.rsplit_once("#r") {
            Some(_) if !plan.rotate_options => "add --rotate-options".into(),
            _ => format!("its ids are like {:?}", example.map_or("", String::as_str)),
        };
        return Err(Error::Input(format!(
            "{}: {} has no question with the id {:?}; {remedy}",
            row.place,
            plan.dataset.path.display(),
            row.id
        )));
    }
    let rows: HashMap<_, _> = (rows.iter())
        .filter(|row| row.status != Some(Status::Failed))
        .map(|row| (&row.id, row))
        .collect();

    // Replies may be added to the file between commands, but not changed.
    let mut lock = RunLock::new(out)?;
    let mut manifest = Manifest::new(plan, json!({ "command": "score" }));
    if let Some(earlier) = lock
        .earlier
        .as_ref()
        .filter(|run| run.manifest().harness().is_none())
    {
        let asked: HashSet<_> = plan.questions().map(|question| &question.id).collect();
        for (entry, _) in earlier
            .items()
            .filter(|(_, result)| result.is_some_and(|it| it.is_answered()))
        {
            let id = &entry.question.id;
            let given = rows.get(id).and_then(|row| row.reply.as_ref());
            if asked.contains(id)
                && earlier
                    .item_trace(id)?
                    .is_some_and(|kept| kept["reply"] != json!(given))
            {
                return Err(lock.refusal(&[format!(
                    "the reply to {id:?} is not the one in the predictions {name}"
                )]));
            }
        }
        if let Some(engine) = engine.filter(|_| plan.judge().is_some()) {
            manifest.resolve_used_models(earlier.manifest(), engine)?;
        }
    }
    lock.upgrade_results_version(plan, &manifest, None, false)?;
    let mut writer = Writer::open(lock, manifest, &plan.entries, &BTreeMap::new())?;
    let mut pending = Vec::from_iter(&plan.entries);
    let mut progress = ProgressTracker::begin(&pending, &writer, observe);
    pending.retain(|entry| !writer.has_answered(entry));
    let grade = |Entry { question, .. }: &&Entry| {
        let Some(row) = rows.get(&question.id) else {
            return Line::failed(question, format!("{name} has no reply to it"));
        };
        let trace = Trace {
            reply: row.reply.clone(),
            details: row.details.clone(),
            ..Trace::default()
        };
        grader.line(question, row.status.unwrap_or(Status::Ok), trace)
    };
    parallel::for_each(
        &pending,
        engine.map_or(1, default_jobs),
        grade,
        |_, line| {
            engine.map_or(Ok(()), |engine| writer.record_judge(engine, &line.result))?;
            progress.add(&line);
            writer.add_item(&line)
        },
    )?;
    writer.finish()
}
