//! The folder of a new harness: it runs as it is, and an editor can check it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::Harness;
use super::embedded::{self, FOLDER_ENTRY};
use crate::error::Error;

/// The documented TypeScript declarations of the module `"vlrig"`.
pub const HOST_API_TYPES: &str = include_str!("../../../programs/vlrig.d.ts");

const TEMPLATE: [(&str, &str); 2] = [
    (
        FOLDER_ENTRY,
        include_str!("../../../programs/template/harness.js"),
    ),
    (
        "prompt.txt",
        include_str!("../../../programs/template/prompt.txt"),
    ),
];
const FOR_EDITORS: [(&str, &str); 2] = [
    ("vlrig.d.ts", HOST_API_TYPES),
    (
        "jsconfig.json",
        include_str!("../../../programs/template/jsconfig.json"),
    ),
];

/// Fills a new or empty folder with a copy of the harness `from`, or else with a template.
/// Returns the names of its visible files, the entry module first.
pub fn scaffold(folder: &Path, from: Option<&str>) -> Result<Vec<String>, Error> {
    let is_vacant = folder.symlink_metadata().is_err()
        || fs::read_dir(folder).is_ok_and(|mut files| files.next().is_none());
    if !is_vacant {
        return Err(Error::Scaffold(format!(
            "{} already exists; give another name, or an empty folder",
            folder.display()
        )));
    }
    let original = from.map(Harness::load).transpose()?;
    let mut files = match &original {
        Some(harness) => harness.files().collect(),
        None => TEMPLATE.to_vec(),
    };
    files[0].0 = FOLDER_ENTRY;
    files.extend(FOR_EDITORS);

    let write = |name: &str, text: &str| {
        let path = folder.join(name);
        create(&path, text)
            .map_err(|error| Error::Scaffold(format!("cannot write {}: {error}", path.display())))
    };
    for (name, text) in &files {
        write(name, text)?;
    }
    // Where jsconfig.json sends an editor. A run imports the binary's own copies.
    for (path, text) in embedded::public_files() {
        write(&format!(".{path}"), text)?;
    }
    Ok(files.into_iter().map(|(name, _)| name.into()).collect())
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(text.as_bytes())
}
