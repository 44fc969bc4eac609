//! What a harness can import: a snapshot of its own files, and the embedded modules.
//!
//! The snapshot is taken once, by the host. The sandbox never opens a file, and editing a harness
//! does not change a run in progress.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::embedded;

const MAX_FILES: usize = 256;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Any quoted relative path. Matching one that is no import does no harm, as a file that cannot
/// be read is an error only once it is imported.
static RELATIVE_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"["'`](\.\.?/[^"'`\n]+)["'`]"#).expect("the pattern is valid"));

/// A harness's files, named by their paths within its folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Modules {
    entry: String,
    /// Each file's text, or why it cannot be imported.
    files: BTreeMap<String, Result<String, String>>,
}

impl Modules {
    /// A built-in's files, named as they would be if they were copied to disk.
    pub fn built_in(name: &str, source: &str) -> Self {
        let module = format!("{}{name}", embedded::HARNESSES);
        let within =
            |(path, text): (&str, &str)| (path[module.len() + 1..].into(), Ok(text.into()));
        let mut files: BTreeMap<_, _> = embedded::folder(&module).map(within).collect();
        let entry = if files.is_empty() {
            format!("{name}.js")
        } else {
            embedded::FOLDER_ENTRY.to_owned()
        };
        files.insert(entry.clone(), Ok(source.to_owned()));
        Self { entry, files }
    }

    pub fn single(name: &str, source: &str) -> Self {
        Self {
            entry: name.into(),
            files: [(name.into(), Ok(source.into()))].into(),
        }
    }

    /// Reads `entry` and every file that it leads to. `folder` must be canonical.
    pub fn read(folder: &Path, entry: &str) -> Result<Self, String> {
        let mut files = BTreeMap::new();
        let mut unread = vec![entry.to_owned()];
        let mut readable = 0;
        while let Some(name) = unread.pop() {
            if files.contains_key(&name) {
                continue;
            }
            let file = read_file(folder, &name);
            readable += usize::from(file.is_ok());
            match &file {
                Err(reason) if name == entry => return Err(reason.clone()),
                Ok(_) if readable > MAX_FILES => {
                    return Err(format!("it leads to more than {MAX_FILES} files"));
                }
                Ok(source) if is_script(&name) => {
                    let paths = RELATIVE_PATH.captures_iter(source);
                    unread.extend(paths.filter_map(|path| join(&name, &path[1])));
                }
                _ => {}
            }
            files.insert(name, file);
        }
        Ok(Self {
            entry: entry.to_owned(),
            files,
        })
    }

    pub fn entry(&self) -> &str {
        &self.entry
    }

    /// The harness's own files, the entry first.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let others = self.files.keys().filter(|name| **name != self.entry);
        std::iter::once(&self.entry)
            .chain(others)
            .filter_map(|name| Some((name.as_str(), self.own(name)?)))
    }

    /// The text of one of the harness's own files.
    pub fn own(&self, name: &str) -> Option<&str> {
        self.files.get(name)?.as_deref().ok()
    }

    /// The name of the module that `importer` means by `specifier`, or why it may not have it.
    pub fn resolve(&self, importer: &str, specifier: &str) -> Result<String, String> {
        if specifier.starts_with("./") || specifier.starts_with("../") {
            if self.own(importer).is_none() && importer.starts_with(embedded::HARNESSES) {
                let path = join(embedded::path(importer), specifier);
                let path = path.filter(|path| embedded::source(path).is_some());
                return path.ok_or_else(|| "there is no such file".into());
            }
            let base = if self.files.contains_key(importer) {
                importer
            } else {
                ""
            };
            let name = join(base, specifier).ok_or(OUTSIDE)?;
            return match self.files.get(&name) {
                Some(Ok(_)) => Ok(name),
                Some(Err(reason)) => Err(reason.clone()),
                None => Err("a file's path must be written out as one string, not computed".into()),
            };
        }
        if specifier.starts_with('/') {
            return Err(format!(
                "{OUTSIDE}, or is not written as a path that begins with ./"
            ));
        }
        let allowed = embedded::is_host(importer) || !specifier.starts_with(embedded::HOST);
        if allowed && embedded::is_module(specifier) {
            return Ok(specifier.to_owned());
        }
        let names: Vec<_> = embedded::public_names().collect();
        Err(format!(
            "there is no such module; a harness can import its own files (\"./name.js\") and {}",
            names.join(", ")
        ))
    }

    /// The JavaScript for a name that [`Self::resolve`] gave.
    pub fn javascript(&self, name: &str) -> Option<String> {
        let text = self.own(name).or_else(|| embedded::source(name))?;
        Some(if is_script(embedded::path(name)) {
            text.to_owned()
        } else {
            format!("export default {};", serde_json::Value::from(text))
        })
    }
}

const OUTSIDE: &str = "it is outside the harness's folder";

pub fn is_script(name: &str) -> bool {
    name.ends_with(".js") || name.ends_with(".mjs")
}

/// Data formats are left out, so that a dataset lying beside a harness stays out of its reach.
fn is_importable(name: &str) -> bool {
    is_script(name) || name.ends_with(".txt") || name.ends_with(".md")
}

/// The path `relative` as seen from the file `base`, unless it leaves the folder on the way.
fn join(base: &str, relative: &str) -> Option<String> {
    let mut parts: Vec<&str> = base.split('/').collect();
    parts.pop();
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

fn read_file(folder: &Path, name: &str) -> Result<String, String> {
    let explain = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => "there is no such file".to_owned(),
        _ => error.to_string(),
    };
    let unsupported = || "only .js, .mjs, .txt and .md files can be imported".to_owned();
    if !is_importable(name) {
        return Err(unsupported());
    }
    let path = folder.join(name).canonicalize().map_err(explain)?;
    if !path.starts_with(folder) {
        return Err("it is a link that leads outside the harness's folder".into());
    }
    if !is_importable(&path.to_string_lossy()) {
        return Err(unsupported());
    }
    let metadata = path.metadata().map_err(explain)?;
    if !metadata.is_file() {
        return Err("it is not a plain file".into());
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    let bytes = fs::read(&path).map_err(explain)?;
    match encoding_rs::UTF_8.decode_with_bom_removal(&bytes) {
        (text, false) => Ok(text.into_owned()),
        _ => Err("it is not UTF-8 text".into()),
    }
}
