//! Reading parts of a file of weights that a trainer may overwrite at any time.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memmap2::MmapOptions;
use rayon::prelude::*;

use super::snapshot::CHANGED;
use crate::types::{Error, Result};

/// How much one thread reads at once.
const CHUNK_BYTES: usize = 4 << 20;

pub type Bytes = Box<dyn Deref<Target = [u8]> + Send + Sync>;

/// It stays readable if it is deleted, or if another is renamed over it.
pub struct OpenFile {
    pub path: PathBuf,
    /// Whether it is in a folder of the user's, and not in the Hub cache.
    pub may_change: bool,
    file: File,
}

impl OpenFile {
    pub fn new(path: &Path, may_change: bool) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            may_change,
            file: File::open(path).map_err(|error| Error::file(path, error))?,
        })
    }

    pub fn size(&self) -> Result<usize> {
        let metadata = self.file.metadata().map_err(|error| self.error(error))?;
        Ok(metadata.len() as usize)
    }

    pub fn fill(&self, buffer: &mut [u8], start: usize) -> Result<()> {
        (self.file.read_exact_at(buffer, start as u64)).map_err(|error| self.error(error))
    }

    /// A map saves a copy, but touching one whose file was cut short kills the process.
    #[allow(unsafe_code)]
    pub fn read(&self, range: &Range<usize>) -> Result<Bytes> {
        if self.may_change {
            let mut bytes = vec![0; range.len()];
            (bytes.par_chunks_mut(CHUNK_BYTES).enumerate())
                .try_for_each(|(at, chunk)| self.fill(chunk, range.start + at * CHUNK_BYTES))?;
            return Ok(Box::new(bytes));
        }
        let mut options = MmapOptions::new();
        options.offset(range.start as u64).len(range.len());
        // SAFETY: the map is read-only, and the Hub cache never rewrites a file in place.
        let map = unsafe { options.map(&self.file) };
        Ok(Box::new(map.map_err(|error| self.error(error))?))
    }

    pub fn changed(&self) -> Error {
        Error::Checkpoint(format!("{} {CHANGED}", self.path.display()))
    }

    fn error(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => self.changed(),
            _ => Error::file(&self.path, error),
        }
    }
}
