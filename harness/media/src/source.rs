//! The file behind a piece of media, and the warnings it has earned.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{Fault, about};

/// Seconds that a file may lack of its declared length, since headers round it.
pub const MAX_MISSING: f64 = 1.0;

/// Each kind is reported once, so that a badly damaged file cannot flood the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Warning {
    CutShort,
    TimestampJump,
    DamagedVideo,
    DamagedSound,
    UnreadableTrack,
    TrackLeftOut,
}

/// What is wrong with a file's content, whatever its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Warnings(BTreeMap<Warning, String>);

/// A regular, non-empty file. No descriptor is held, so any number of these may exist.
#[derive(Debug)]
pub struct Source {
    path: PathBuf,
    length: u64,
    warnings: Mutex<Warnings>,
    /// The seconds found and the seconds declared, if too many are missing.
    shortfall: OnceLock<(f64, f64)>,
}

impl Source {
    /// Looks before opening, because opening a FIFO blocks until somebody writes to it.
    pub fn new(path: &Path) -> Result<Self, Fault> {
        match fs::metadata(path) {
            Err(_) if path.to_string_lossy().contains("://") => Err(Fault::Url),
            Err(error) => Err(error.into()),
            Ok(found) if found.is_dir() => Err(Fault::Directory),
            Ok(found) if !found.is_file() => Err(Fault::NotAFile),
            Ok(found) if found.len() == 0 => Err(Fault::Empty),
            Ok(found) => Ok(Self {
                path: path.to_owned(),
                length: found.len(),
                warnings: Mutex::default(),
                shortfall: OnceLock::new(),
            }),
        }
    }

    /// The same file, for a stretch of it that earns warnings of its own.
    pub fn for_stretch(&self) -> Self {
        let mut warnings = self.findings();
        // Each stretch chooses its tracks anew.
        warnings.0.remove(&Warning::TrackLeftOut);
        Self {
            path: self.path.clone(),
            length: self.length,
            warnings: Mutex::new(warnings),
            shortfall: self.shortfall.clone(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Opens the file, unless it is plainly no longer the one that was indexed.
    pub fn open(&self) -> Result<File, Fault> {
        if fs::metadata(&self.path)?.len() != self.length {
            return Err(Fault::Changed);
        }
        Ok(File::open(&self.path)?)
    }

    pub fn warn(&self, kind: Warning, message: impl std::fmt::Display) {
        (self.warnings.lock().0.entry(kind)).or_insert_with(|| message.to_string());
    }

    /// `missing` is how many more seconds the file declares, or 0 if it does not say.
    pub fn warn_cut_short(&self, seconds: f64, missing: f64) {
        if missing > MAX_MISSING {
            self.shortfall.get_or_init(|| (seconds, seconds + missing));
        }
        self.warn(
            Warning::CutShort,
            format_args!(
                "is truncated: {seconds:.1} s can be played and the rest is missing; \
                 download or copy it again"
            ),
        );
    }

    pub fn check_length(&self) -> Result<(), Fault> {
        match self.shortfall.get() {
            Some(&(found, declared)) => Err(Fault::Incomplete { found, declared }),
            None => Ok(()),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let named = |message| about(&self.path, message);
        self.findings().0.into_values().map(named).collect()
    }

    pub fn findings(&self) -> Warnings {
        self.warnings.lock().clone()
    }

    pub fn restore(&self, findings: Warnings) {
        for (kind, message) in findings.0 {
            self.warn(kind, message);
        }
    }
}
