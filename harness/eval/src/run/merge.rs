//! Joining shards into the run that one command would have made.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::manifest::Manifest;
use super::metrics::Summary;
use super::plan::Entry;
use super::record::{Subtitles, add_subtitles};
use super::store::{ITEMS, MEDIA, Run};
use super::writer::RunLock;
use super::{manifest, pictures};
use crate::error::{Error, Result};
use crate::storage::{write_atomic, write_json_atomic};

/// Failed items are carried over: the shards' command without `--shard` retries them in `out`.
pub fn merge(shards: &[Run], out: &Path) -> Result<Summary> {
    let manifest = joint_manifest(shards)?;
    let mut entries: Vec<(&Run, &Entry)> = shards
        .iter()
        .flat_map(|shard| shard.entries.iter().map(move |entry| (shard, entry)))
        .collect();
    entries.sort_by_key(|(_, entry)| entry.position);
    let media: BTreeMap<_, _> = shards
        .iter()
        .flat_map(|shard| shard.media.results.keys().map(move |name| (name, shard)))
        .collect();
    for (shard, medium) in shards
        .iter()
        .flat_map(|shard| shard.media().into_iter().map(move |medium| (shard, medium)))
    {
        let other = media[&medium.name];
        if other
            .medium(&medium.name)
            .is_some_and(|other| other.digest != medium.digest)
        {
            return Err(mismatch(
                shard,
                other,
                &format!("the file {} differs", medium.name),
            ));
        }
    }

    let lock = RunLock::new(out)?;
    let mut subtitles = Subtitles::new();
    for run in shards.iter().chain(&lock.earlier) {
        add_subtitles(&mut subtitles, &run.subtitles()).map_err(|difference| {
            Error::Run(format!(
                "{} cannot be merged with the other shards: {difference}; run it again with the same files",
                run.folder.display()
            ))
        })?;
    }
    let has_other_version = |run: &Run| run.manifest.results_version != manifest.results_version;
    if lock.earlier.as_ref().is_some_and(has_other_version) {
        let difference = "the results and the shards' are from either side of a mended fault";
        return Err(lock.refusal(&[difference.into()]));
    }
    let questions: Vec<_> = entries.iter().map(|&(_, entry)| entry.clone()).collect();
    let mut merged = lock.prepare(manifest.clone(), &questions, &shards[0].sources()?)?;
    // Since an earlier merge, the shards may have come to use more.
    merged.add_used(&manifest);
    write_json_atomic(&out.join(manifest::FILE), &merged)?;
    for shard in shards {
        for digest in &shard.pictures {
            let path = pictures::path(&shard.folder, digest);
            let jpeg = fs::read(&path).map_err(|error| Error::file(&path, error))?;
            pictures::store(out, digest, &jpeg)?;
        }
    }
    // What was answered in `out` since an earlier merge must not be lost to this one.
    let source_of = |shard, id: &str| {
        let is_answered = |run: &&Run| run.items.get(id).is_some_and(|item| item.is_answered());
        lock.earlier.as_ref().filter(is_answered).unwrap_or(shard)
    };
    let mut media = media;
    media.extend(
        lock.earlier
            .iter()
            .flat_map(|run| run.media.results.keys().map(move |name| (name, run))),
    );
    write_atomic(&out.join(MEDIA), |file| {
        media
            .iter()
            .try_for_each(|(name, run)| run.media.copy(name, file))
    })?;
    write_atomic(&out.join(ITEMS), |file| {
        let mut ids = entries
            .iter()
            .map(|(shard, entry)| (*shard, &entry.question.id));
        ids.try_for_each(|(shard, id)| source_of(shard, id).items.copy(id, file))
    })?;
    lock.finish()
}

/// Checks that these are all the shards of one run, each once and finished.
fn joint_manifest(shards: &[Run]) -> Result<Manifest> {
    let first = shards
        .first()
        .ok_or_else(|| Error::Usage("give the shards to merge".into()))?;
    let (mut joint, mut by_index) = (first.manifest.clone(), BTreeMap::new());
    let count = joint.shard.take().map_or(0, |shard| shard.count());
    for run in shards {
        let (name, manifest) = (run.folder.display(), &run.manifest);
        let shard = manifest.shard.ok_or_else(|| {
            Error::Run(format!(
                "{name} is not a shard; give only runs that were made with --shard"
            ))
        })?;
        let mut differences = joint.differences_with_questions(manifest);
        if manifest.results_version != joint.results_version {
            let older = if manifest.results_version < joint.results_version {
                run
            } else {
                first
            };
            return Err(Error::Run(format!(
                "{} was made before faults were mended that the other shards are free of; run its command again, which checks its results, then merge",
                older.folder.display()
            )));
        }
        if shard.count() != count {
            differences.push(format!(
                "the number of shards is {count}, not {}",
                shard.count()
            ));
        }

        if !differences.is_empty() {
            return Err(mismatch(first, run, &differences.join("; ")));
        }
        if let Some(twin) = by_index.insert(shard.index(), run) {
            return Err(Error::Run(format!(
                "{} and {name} are both shard {shard}; give each shard once",
                twin.folder.display()
            )));
        }
        // Without this file a shard that was killed at its start would pass for an empty one.
        let began = run.folder.join(ITEMS).exists();
        if !began || run.items().any(|(_, result)| result.is_none()) {
            return Err(Error::Run(format!(
                "{name} is unfinished; run its command again, then merge"
            )));
        }
        joint.add_used(manifest);
    }
    match (1..=count).find(|index| !by_index.contains_key(index)) {
        Some(missing) => Err(Error::Run(format!(
            "shard {missing}/{count} is missing; give all {count} shards"
        ))),
        None => Ok(joint),
    }
}

fn mismatch(a: &Run, b: &Run, difference: &str) -> Error {
    let (a, b) = (a.folder.display(), b.folder.display());
    Error::Run(format!(
        "{a} and {b} are not shards of one run: in {a}, {difference}; run one of them again to match"
    ))
}
