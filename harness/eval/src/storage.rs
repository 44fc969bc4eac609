//! Folders that one process writes at a time, and files that appear whole or not at all.
//!
//! Runs, generated datasets and search archives are all written through these.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use serde::Serialize;

use crate::error::{Error, Result};

const LOCK: &str = ".lock";
/// Only the holder of the lock writes, so one name serves, and a kill leaves at most one.
const SCRATCH: &str = ".writing";

/// Takes the sole right to write `folder`, which the system takes back however the process ends.
/// The folder must be new, empty, or marked as `kind` by the file `marker`, to be written first.
pub fn lock_folder(folder: &Path, marker: &str, kind: &str) -> Result<File> {
    fs::create_dir_all(folder).map_err(|error| write_error(folder, error))?;
    let names: Vec<_> = fs::read_dir(folder)
        .and_then(|files| files.map(|file| Ok(file?.file_name())).collect())
        .map_err(|error| Error::file(folder, error))?;
    // The marker is looked for after the listing, since another process may be starting here.
    let foreign = names.iter().find(|&name| name != LOCK && name != SCRATCH);
    if let Some(name) = foreign.filter(|_| !folder.join(marker).exists()) {
        return Err(Error::Run(format!(
            "{} holds {} and is not {kind}; give --out a new or empty folder",
            folder.display(),
            name.display()
        )));
    }
    let path = folder.join(LOCK);
    let lock = (File::options().create(true).append(true).open(&path))
        .map_err(|error| write_error(&path, error))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::Run(format!(
            "{} is in use: another vlrig is writing it; wait for that one, or give another --out",
            folder.display()
        )),
        TryLockError::Error(error) => write_error(&path, error),
    })?;
    Ok(lock)
}

/// Gives `path` all of the content that `fill` writes, or leaves it as it was.
pub fn write_atomic(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let scratch = path.with_file_name(SCRATCH);
    let write = || {
        let mut file = BufWriter::new(File::create(&scratch)?);
        fill(&mut file)?;
        file.into_inner()?.sync_all()?;
        fs::rename(&scratch, path)
    };
    write().map_err(|error| {
        _ = fs::remove_file(&scratch);
        write_error(path, error)
    })
}

/// As [`write_atomic`], with `value` as indented JSON.
pub fn write_json_atomic(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomic(path, |file| {
        serde_json::to_writer_pretty(&mut *file, value)?;
        writeln!(file)
    })
}

/// The error for a write that failed, with its remedy.
pub fn write_error(path: &Path, error: io::Error) -> Error {
    let remedy = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => "make room",
        _ => "mend that or choose another --out",
    };
    Error::File(format!(
        "cannot write {}: {error}; {remedy}, and run the same command again to go on",
        path.display()
    ))
}
