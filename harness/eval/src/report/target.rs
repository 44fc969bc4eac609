//! Where a report may be written.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::run::Run;
use crate::storage::write_error;

/// What every release has written at the start of each kind of report.
const HEAD: [&str; 2] = [
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:;",
    "<link rel=\"icon\" href=\"data:,\">\n<title>vlrig report</title>\n<style>",
];

/// An empty file beside `out`, to be renamed to it, if that would lose nothing but an earlier report.
pub fn draft(out: &Path, runs: &[Run]) -> Result<NamedTempFile> {
    let refusal = |reason: &str| {
        Error::Usage(format!(
            "{} {reason}; give --out another name, such as report.html",
            out.display()
        ))
    };
    // The name alone keeps a report from taking the place of a file that a run has yet to write.
    if !out
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"))
    {
        return Err(refusal("does not end in .html"));
    }
    if let Ok(existing) = out.canonicalize() {
        let is_source = |run: &Run| {
            run.folder()
                .join("harness")
                .canonicalize()
                .is_ok_and(|sources| existing.starts_with(sources))
        };
        if runs.iter().any(is_source) {
            return Err(refusal("is part of a run's harness"));
        }
    }
    if !is_replaceable(out).map_err(|error| write_error(out, error))? {
        return Err(refusal("exists and is not a report that vlrig wrote"));
    }

    let folder = out
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new();
    // A temporary file is private by default; a report follows the umask.
    draft
        .prefix(".report-")
        .permissions(Permissions::from_mode(0o666));
    fs::create_dir_all(folder)
        .and_then(|()| draft.tempfile_in(folder))
        .map_err(|error| write_error(out, error))
}

fn is_replaceable(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
        Ok(metadata) if !metadata.is_file() => return Ok(false),
        found => found?,
    };
    let mut start = Vec::new();
    File::open(path)?.take(1024).read_to_end(&mut start)?;
    let text = String::from_utf8_lossy(&start);
    Ok(start.is_empty() || HEAD.iter().all(|part| text.contains(part)))
}
