//! The JavaScript that is compiled into the binary, by the name under which it is imported.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use include_dir::{Dir, include_dir};

/// The prefix of the built-in harnesses' module names.
pub const HARNESSES: &str = "vlrig/harnesses/";
/// The prefix of the modules that implement `"vlrig"`, which harnesses cannot import.
pub const HOST: &str = "vlrig/host/";
/// The file that is imported as `"vlrig"`.
const API: &str = "vlrig/host/api";
/// The module that the sandbox starts.
pub const MAIN: &str = "vlrig/host/main";

static FOLDERS: [(&str, Dir); 3] = [
    (
        "vlrig/",
        include_dir!("$CARGO_MANIFEST_DIR/../programs/library"),
    ),
    (
        HARNESSES,
        include_dir!("$CARGO_MANIFEST_DIR/../programs/harnesses"),
    ),
    (HOST, include_dir!("$CARGO_MANIFEST_DIR/../programs/host")),
];

/// The file that a harness's folder starts from.
pub const FOLDER_ENTRY: &str = "harness.js";

/// Every file, by its folder's prefix and its path within that.
static FILES: LazyLock<BTreeMap<String, &str>> = LazyLock::new(|| {
    let mut files = BTreeMap::new();
    let mut unread = Vec::from_iter(FOLDERS.iter().map(|(prefix, folder)| (prefix, folder)));
    while let Some((prefix, folder)) = unread.pop() {
        unread.extend(folder.dirs().map(|inner| (prefix, inner)));
        files.extend(folder.files().filter_map(|file| {
            let path = format!("{prefix}{}", file.path().to_str()?);
            Some((path, file.contents_utf8()?))
        }));
    }
    files
});

/// The path of each module that has a name. A built-in's other files are reached only from its own.
static MODULES: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
    let named = FILES.keys().filter_map(|path| {
        let name = match path.strip_prefix(HARNESSES) {
            Some(within) if within.contains('/') => {
                path.strip_suffix(FOLDER_ENTRY)?.strip_suffix('/')?
            }
            _ => path.strip_suffix(".js")?,
        };
        Some((if name == API { "vlrig" } else { name }, path.as_str()))
    });
    named.collect()
});

/// The text of a module, or of a file in a built-in's folder.
pub fn source(name: &str) -> Option<&'static str> {
    FILES.get(path(name)).copied()
}

/// The path from which a module's relative imports start.
pub fn path(name: &str) -> &str {
    MODULES.get(name).copied().unwrap_or(name)
}

/// Whether `name` is one under which a module may be imported.
pub fn is_module(name: &str) -> bool {
    MODULES.contains_key(name)
}

/// The paths and texts of the files in the folder of the built-in `module`, if it has one.
pub fn folder(module: &str) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
    let prefix = module.starts_with(HARNESSES).then(|| format!("{module}/"));
    let files = FILES.iter().map(|(path, text)| (path.as_str(), *text));
    files.filter(move |(path, _)| {
        prefix
            .as_ref()
            .is_some_and(|prefix| path.starts_with(prefix))
    })
}

/// The names that a harness may import.
pub fn public_names() -> impl Iterator<Item = &'static str> {
    let names = MODULES.keys().copied();
    names.filter(|name| !name.starts_with(HOST))
}

/// The path and text of every file but the host API's own.
pub fn public_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    let files = FILES.iter().map(|(path, text)| (path.as_str(), *text));
    files.filter(|(path, _)| !path.starts_with(HOST))
}

/// Whether a module is part of the host API's implementation.
pub fn is_host(name: &str) -> bool {
    name == "vlrig" || (name.starts_with(HOST) && is_module(name))
}

/// The name and source of each built-in harness.
pub fn harnesses() -> impl Iterator<Item = (&'static str, &'static str)> {
    let names = MODULES.keys();
    names.filter_map(|name| Some((name.strip_prefix(HARNESSES)?, source(name)?)))
}
