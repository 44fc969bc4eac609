//! Several datasets evaluated together, each with a run of its own.

use std::collections::HashMap;
use std::path::{self, Path, PathBuf};

use crate::error::{Error, Result};
use crate::run::{Run, Summary};

/// A folder's name, or a file's without its extension.
pub fn dataset_name(path: &Path) -> String {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    let name = if path.is_dir() {
        path.file_name()
    } else {
        path.file_stem()
    };
    name.map_or("dataset".into(), |name| name.display().to_string())
}

/// Each dataset's folder under `out`.
pub fn folders(datasets: &[&Path], out: &Path) -> Result<Vec<PathBuf>> {
    if Run::open(out).is_ok() {
        return Err(Error::Usage(format!(
            "{} holds the run of one dataset; give --out another folder for several",
            out.display()
        )));
    }
    let mut seen = HashMap::new();
    let folder = |dataset: &&Path| {
        let name = dataset_name(dataset);
        match seen.insert(name.to_lowercase(), dataset.display().to_string()) {
            None => Ok(out.join(name)),
            Some(first) => Err(Error::Usage(format!(
                "{first} and {} would share the run {name}; rename one, or give it a command of its own",
                dataset.display()
            ))),
        }
    };
    datasets.iter().map(folder).collect()
}

/// It weighs the datasets equally, and is missing if any of them has no score.
pub fn mean_score<'a>(runs: impl ExactSizeIterator<Item = &'a Summary>) -> Option<f64> {
    let count = runs.len();
    let sum: Option<f64> = runs.map(|summary| summary.score).sum();
    sum.map(|sum| sum / count as f64)
}
