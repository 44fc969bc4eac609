//! Finding the files of questions in a benchmark's folder.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::formats::{self, Format, mlvu, mme_emotion, mvbench};
use super::rows::{WORKBOOK_EXTENSIONS, has_extension};
use crate::error::{Error, Result};
use crate::text::listed;

/// MLVU keeps its questions deepest, in `MLVU/json/`; one more level allows for unpacking.
const DEEPEST: usize = 4;
/// Each candidate is opened, which must not take long in a folder given by mistake.
const MAX_CANDIDATES: usize = 100;

/// The files of the one dataset nearest the top of `folder`. There is at least one.
pub fn question_files(folder: &Path, warnings: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    let refuse = |cause: String| Error::Input(format!("{}: {cause}", folder.display()));
    let names = |files: &[PathBuf]| {
        let relative = files
            .iter()
            .map(|file| file.strip_prefix(folder).unwrap_or(file));
        listed(relative.map(|file| file.display().to_string()))
    };
    let mut others = Vec::new();
    for depth in 1..=DEEPEST {
        let mut files: Vec<_> = walk(folder, depth)
            .filter(|entry| entry.depth() == depth)
            .map(DirEntry::into_path)
            .filter(|file| may_hold_questions(file))
            .collect();
        files.sort();
        for tasks in [
            &mlvu::TASK_FOLDERS[..],
            &mme_emotion::TASK_FILES,
            &mvbench::TASKS.map(|it| it.0),
        ] {
            let (found, absent) = task_files(&files, tasks);
            if found.iter().any(|file| file.parent() != found[0].parent()) {
                return Err(refuse(format!(
                    "it holds {}; give one of their folders",
                    names(&found)
                )));
            }
            if !found.is_empty() {
                if !absent.is_empty() {
                    let absent = absent.join(", ");
                    warnings.push(format!(
                        "{}: these tasks have no file: {absent}",
                        folder.display()
                    ));
                }
                return Ok(found);
            }
        }
        if files.len() > MAX_CANDIDATES {
            return Err(refuse(format!(
                "it holds {}; give the file of questions",
                names(&files)
            )));
        }

        let mut datasets = Vec::new();
        let (mut unreadable, mut is_published) = (Vec::new(), false);
        for file in files {
            match formats::format_of(&file) {
                Ok(Some(format)) => {
                    is_published |= format != Format::Vlrig;
                    datasets.push(file);
                }
                Ok(None) => others.push(file),
                Err(error) => {
                    unreadable.push((has_extension(&file, &["json"]), format!("skipped {error}")));
                    others.push(file);
                }
            }
        }
        // A workbook beside a table is what that was saved from.
        if datasets
            .iter()
            .any(|file| !has_extension(file, &WORKBOOK_EXTENSIONS))
        {
            datasets.retain(|file| !has_extension(file, &WORKBOOK_EXTENSIONS));
        }
        match datasets.len() {
            0 => continue,
            1 => {
                // A download has JSON files of other kinds too.
                unreadable.retain(|(is_json, _)| !(is_published && *is_json));
                warnings.extend(unreadable.into_iter().map(|it| it.1));
                return Ok(datasets);
            }
            _ => {
                let datasets = names(&datasets);
                return Err(refuse(format!(
                    "it holds several datasets; give one of {datasets}"
                )));
            }
        }
    }
    match others.len() {
        0 => Err(refuse(
            "it holds no JSONL, JSON, CSV, TSV or Parquet file, and no workbook; give the file of questions".into(),
        )),
        // Reading it says what is wrong with it.
        1 => Ok(others),
        _ => Err(refuse(format!(
            "no questions were recognised in {}; give one of them to see why",
            names(&others)
        ))),
    }
}

fn may_hold_questions(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    has_extension(file, &["jsonl", "json", "csv", "tsv", "parquet"])
        // Excel keeps a lock file beside a workbook that is open.
        || has_extension(file, &WORKBOOK_EXTENSIONS) && !name.starts_with("~$")
        || has_extension(file, &["txt"]) && name.starts_with("charades_sta")
}

/// The files below `folder`, except hidden ones. The Hugging Face cache is made of links.
pub fn walk(folder: &Path, deepest: usize) -> impl Iterator<Item = DirEntry> {
    let is_hidden = |entry: &DirEntry| {
        let name = entry.file_name();
        name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX"
    };
    let entries = WalkDir::new(folder)
        .follow_links(true)
        .max_depth(deepest)
        .into_iter();
    entries
        .filter_entry(move |entry| entry.depth() == 0 || !is_hidden(entry))
        .filter_map(Result::ok)
        .filter(|entry| entry.file_type().is_file())
}

/// The files named `TASK.json`, in the tasks' order, and the tasks that have none.
fn task_files<'a>(files: &[PathBuf], tasks: &[&'a str]) -> (Vec<PathBuf>, Vec<&'a str>) {
    let (mut found, mut absent) = (Vec::new(), Vec::new());
    for task in tasks {
        let before = found.len();
        let name = format!("{task}.json");
        found.extend(files.iter().filter(|file| file.ends_with(&name)).cloned());
        if found.len() == before {
            absent.push(*task);
        }
    }
    (found, absent)
}
