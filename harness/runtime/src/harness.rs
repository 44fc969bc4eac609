//! Finding a harness by its name or path.

use std::ffi::OsStr;
use std::path::Path;

use crate::embedded;
use crate::error::Error;
use crate::modules::{self, Modules};

const FOLDER_ENTRY: &str = "harness.js";

/// The source of a harness: its entry module and the files that this leads to.
#[derive(Clone, Debug)]
pub struct Harness {
    name: String,
    pub(crate) modules: Modules,
}

impl Harness {
    /// Loads a built-in by its name, a `.js` file, or a folder that holds `harness.js`.
    ///
    /// A built-in wins over a folder of the same name; write `./aks` for the folder.
    pub fn load(spec: &str) -> Result<Self, Error> {
        if let Some((name, source)) =
            embedded::harnesses().find(|(name, _)| name.eq_ignore_ascii_case(spec))
        {
            let modules = Modules::single(format!("{name}.js"), source);
            return Ok(Self {
                name: name.to_owned(),
                modules,
            });
        }
        if !spec.contains(['/', '.']) && !Path::new(spec).exists() {
            let names: Vec<_> = embedded::harnesses().map(|(name, _)| name).collect();
            return Err(Error::UnknownName(format!(
                "there is no harness \"{spec}\"; name one of {}, or give a path",
                names.join(", ")
            )));
        }
        let unreadable = |problem: &dyn std::fmt::Display| {
            Error::Load(format!(
                "cannot load the harness {spec}: {problem}; give a .js file, or a folder that \
                 holds {FOLDER_ENTRY}"
            ))
        };
        let path = Path::new(spec)
            .canonicalize()
            .map_err(|error| unreadable(&error))?;
        let (folder, entry, name) = if path.is_dir() {
            (path.as_path(), FOLDER_ENTRY, path.file_name())
        } else {
            let entry = path
                .file_name()
                .and_then(OsStr::to_str)
                .filter(|n| modules::is_script(n));
            let (folder, entry) = path
                .parent()
                .zip(entry)
                .ok_or_else(|| unreadable(&"it is not JavaScript"))?;
            (folder, entry, path.file_stem())
        };
        let modules = Modules::read(folder, entry)
            .map_err(|reason| unreadable(&format_args!("{entry}: {reason}")))?;
        let name = name
            .map_or_else(|| spec.into(), OsStr::to_string_lossy)
            .into_owned();
        Ok(Self { name, modules })
    }

    /// The built-in's name, the file's stem or the folder's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name and text of each of the harness's own files, the entry module first.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.modules.files()
    }

    /// The name and one-line description of each built-in harness.
    pub fn built_ins() -> Vec<(&'static str, &'static str)> {
        let first_comment = |source: &'static str| source.lines().next()?.strip_prefix("// ");
        embedded::harnesses()
            .map(|(name, source)| (name, first_comment(source).unwrap_or_default()))
            .collect()
    }
}
