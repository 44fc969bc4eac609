//! Arranging per-item values for statistics: by task, by group, and with rotations as one question.

use std::collections::BTreeMap;

use crate::run::plan::Entry;
use crate::stats::{Cluster, stratified_mean};

/// One question's value: the mean over its rotations.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    pub entry: &'a Entry,
    pub value: f64,
}

/// Rotations of a question are neighbours in a run, and must be so here.
pub fn units<'a>(values: impl IntoIterator<Item = (&'a Entry, f64)>) -> Vec<Unit<'a>> {
    let values: Vec<_> = values.into_iter().collect();
    values
        .chunk_by(|(a, _), (b, _)| a.original_id() == b.original_id())
        .map(|rotations| Unit {
            entry: rotations[0].0,
            value: rotations.iter().map(|(_, value)| value).sum::<f64>() / rotations.len() as f64,
        })
        .collect()
}

pub fn task_of(entry: &Entry) -> Option<&str> {
    let own = entry.question.task.as_ref().map(|task| task.name.as_str());
    own.or(entry.averaged_task.as_deref())
}

/// A stratum for each task, or one for all. With `grouped`, a group's questions form one cluster,
/// unless they are all that their stratum has: one cluster cannot show how clusters vary.
pub fn strata(units: &[Unit], grouped: bool) -> Vec<Vec<Cluster>> {
    let mut tasks = BTreeMap::<_, Vec<_>>::new();
    for unit in units {
        tasks.entry(task_of(unit.entry)).or_default().push(unit);
    }
    let clusters = |units: Vec<&Unit>| {
        let first_group = units[0].entry.group();
        let grouped = grouped && units.iter().any(|unit| unit.entry.group() != first_group);
        // Sorted by name, so that the order of a dataset's rows does not change a bootstrap.
        let mut clusters = BTreeMap::<_, Cluster>::new();
        for Unit { entry, value } in units {
            let group = entry.group().filter(|_| grouped);
            let cluster = clusters
                .entry(group.ok_or(entry.original_id()))
                .or_default();
            cluster.sum += value;
            cluster.count += 1.0;
        }
        clusters.into_values().collect()
    };
    tasks.into_values().map(clusters).collect()
}

/// The mean over tasks of each task's mean, which without tasks is the plain mean.
pub fn headline(units: &[Unit]) -> Option<f64> {
    (!units.is_empty()).then(|| stratified_mean(&strata(units, false)))
}
