//! The file behind a piece of media, and the warnings it has earned.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::error::{Fault, about};

/// Each kind is reported once, so that a badly damaged file cannot flood the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    CutShort,
    Animated,
    TimestampJump,
    DamagedVideo,
    DamagedSound,
}

/// A regular, non-empty file. No descriptor is held, so any number of these may exist.
#[derive(Debug)]
pub struct Source {
    path: PathBuf,
    length: u64,
    warnings: Mutex<BTreeMap<Warning, String>>,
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
            }),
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
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings
            .entry(kind)
            .or_insert_with(|| about(&self.path, message));
    }

    pub fn warn_cut_short(&self, seconds: f64) {
        self.warn(
            Warning::CutShort,
            format_args!(
                "is truncated: {seconds:.1} s can be played and the rest is missing; \
                 download or copy it again"
            ),
        );
    }

    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings.values().cloned().collect()
    }
}
