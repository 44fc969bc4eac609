//! Notices when the files of a model's folder change after the engine first read them.
//!
//! Results are cached and recorded under the files' digest, but weights load later, and again after
//! an eviction. A Hub snapshot never changes, so only the user's own folders are watched.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{Checkpoint, holds_base_weights};
use crate::types::{Digest, Error, Result, Stamp, stamp};

pub const CHANGED: &str = "changed after the model was opened; let it finish writing and start vlrig again, or give vlrig a copy of the folder";

type Stamps = BTreeMap<PathBuf, Stamp>;

pub struct Snapshot {
    stamps: Stamps,
    /// Of the files that have been hashed.
    digests: BTreeMap<PathBuf, Digest>,
    /// Until the weights are hashed or loaded nothing depends on them, so they may be replaced.
    weights_read: bool,
}

impl Snapshot {
    /// Whether the file, which now has this stamp, is what it was. One that was only touched, linked
    /// or replaced by a copy is, if its digest can show that.
    fn accepts(&mut self, path: &Path, now: Stamp) -> bool {
        let has_digest = |known: &Digest| {
            let mut hasher = blake3::Hasher::new();
            // Opening a pipe that took the file's place would block.
            path.is_file()
                && (File::open(path).and_then(|file| hasher.update_reader(file).map(drop))).is_ok()
                && *hasher.finalize().as_bytes() == known.0
        };
        let is_same = self.stamps.get(path) == Some(&now)
            || !self.weights_read && holds_base_weights(&file_name(path))
            || self.digests.get(path).is_some_and(has_digest);
        if is_same {
            self.stamps.insert(path.into(), now);
        }
        is_same
    }
}

impl Checkpoint {
    /// From now on, reading a file that has changed is an error.
    pub fn pin(mut self) -> Result<Self> {
        self.snapshot = Some(Mutex::new(Snapshot {
            stamps: self.stamps()?,
            digests: BTreeMap::new(),
            weights_read: false,
        }));
        Ok(self)
    }

    /// Runs `read`, which hashes or loads the weights. It fails if any file has changed, come or
    /// gone since [`Self::pin`], or does so meanwhile.
    pub fn read_unchanged<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(snapshot) = &self.snapshot else {
            return read();
        };
        let before = self.stamps()?;
        let known = Vec::from_iter(snapshot.lock().stamps.keys().cloned());
        for path in before.keys().chain(&known) {
            self.check_unchanged(path)?;
        }
        let value = read();
        let after = self.stamps()?;
        let differs = |path: &&PathBuf| before.get(*path) != after.get(*path);
        if let Some(path) = before.keys().chain(after.keys()).find(differs) {
            return Err(self.changed(path));
        }
        snapshot.lock().weights_read |= value.is_ok();
        value
    }

    pub(super) fn check_unchanged(&self, path: &Path) -> Result<()> {
        match &self.snapshot {
            Some(snapshot)
                if self.is_local(path) && !snapshot.lock().accepts(path, stamp(path)) =>
            {
                Err(self.changed(path))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn note_digests(&self, digests: impl Iterator<Item = (PathBuf, Digest)>) {
        if let Some(snapshot) = &self.snapshot {
            snapshot.lock().digests.extend(digests);
        }
    }

    fn stamps(&self) -> Result<Stamps> {
        let paths = (self.files()?.into_iter()).filter_map(|file| self.find(&file));
        let local = paths.filter(|path| self.is_local(path));
        Ok(local.map(|path| (path.clone(), stamp(&path))).collect())
    }

    pub(super) fn is_local(&self, path: &Path) -> bool {
        let mut parts = [Some(self), self.adapter.as_deref()].into_iter().flatten();
        parts.any(|part| part.origin.is_none() && path.parent() == Some(part.folder.as_path()))
    }

    fn changed(&self, path: &Path) -> Error {
        self.error(format!("{} {CHANGED}", file_name(path)))
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}
