//! `vlrig harness new`: a folder that runs as it is, and that an editor can check.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::PossibleValuesParser;
use serde_json::json;
use vlrig_runtime::{HOST_API_TYPES, Harness};

use crate::output::Terminal;

const ENTRY: &str = "harness.js";
const TEMPLATE: [(&str, &str); 2] = [
    (ENTRY, include_str!("template/harness.js")),
    ("prompt.txt", include_str!("template/prompt.txt")),
];
const FOR_EDITORS: [(&str, &str); 2] = [
    ("vlrig.d.ts", HOST_API_TYPES),
    ("jsconfig.json", include_str!("template/jsconfig.json")),
];

#[derive(Args)]
pub struct Arguments {
    /// The folder to make
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// Start from a copy of this built-in
    #[arg(long, value_name = "BUILT_IN", value_parser = built_ins(), ignore_case = true, hide_possible_values = true)]
    from: Option<String>,
}

fn built_ins() -> PossibleValuesParser {
    PossibleValuesParser::new(Harness::built_ins().into_iter().map(|(name, _)| name))
}

pub fn run(Arguments { folder, from }: Arguments, terminal: &Terminal) -> Result<()> {
    let is_vacant = folder.symlink_metadata().is_err()
        || fs::read_dir(&folder).is_ok_and(|mut files| files.next().is_none());
    if !is_vacant {
        bail!(
            "{} already exists; give another name, or an empty folder",
            folder.display()
        );
    }
    let built_in = from.as_deref().map(Harness::load).transpose()?;
    let mut files = match &built_in {
        Some(harness) => harness.files().collect(),
        None => TEMPLATE.to_vec(),
    };
    files[0].0 = ENTRY;
    files.extend(FOR_EDITORS);

    let write = |name: &str, text: &str| {
        let path = folder.join(name);
        create(&path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    for (name, text) in &files {
        write(name, text)?;
    }
    // Where jsconfig.json sends an editor. A run imports the binary's own copies.
    for (path, text) in Harness::importable_files() {
        write(&format!(".{path}"), text)?;
    }

    // A bare name could be taken for a built-in's.
    let is_bare = folder.parent() == Some(Path::new("")) && folder.file_name().is_some();
    let spec = format!("{}{}", if is_bare { "./" } else { "" }, folder.display());
    let names = Vec::from_iter(files.iter().map(|(name, _)| *name));
    terminal.result(
        &json!({"harness": spec, "files": names}),
        &format!(
            "Wrote {} in {spec}\nEdit {ENTRY}, then try it: vlrig harness check {}",
            names.join(", "),
            shell_word(&spec)
        ),
    )
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(text.as_bytes())
}

/// `text` as it must be typed.
fn shell_word(text: &str) -> String {
    match text.contains(|c: char| !c.is_alphanumeric() && !"./_-".contains(c)) {
        true => format!("'{}'", text.replace('\'', r"'\''")),
        false => text.into(),
    }
}
