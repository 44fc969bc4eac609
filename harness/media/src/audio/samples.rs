//! Decoded sound, of which all but the last few minutes can lie in a temporary file.
//!
//! The file has no name, so it goes with the process however that ends. It is read and not mapped,
//! because mapped pages count as the process's own memory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Fault, Result};
use crate::libav::SAMPLE_RATE;

/// Five minutes, or 19 MB.
const MAX_HELD: usize = 300 * SAMPLE_RATE as usize;
/// A minute. Those who measure blocks by the second rely on whole seconds.
const BLOCK: usize = 60 * SAMPLE_RATE as usize;
const BYTES: usize = size_of::<f32>();

/// Mono sound at [`SAMPLE_RATE`], which is read by ranges.
#[derive(Debug, Default)]
pub struct Samples {
    /// The media file, for errors.
    path: PathBuf,
    /// Where to spill. Without one, everything is held.
    folder: Option<PathBuf>,
    file: Option<File>,
    /// How many are in the file. The held ones follow them.
    spilled: usize,
    held: Vec<f32>,
}

impl Samples {
    pub fn len(&self) -> usize {
        self.spilled + self.held.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Those of `range` that exist.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<f32>> {
        self.fetch(range).map_err(|fault| fault.at(&self.path))
    }

    pub(crate) fn new(path: &Path, folder: Option<&Path>) -> Self {
        Self {
            path: path.into(),
            folder: folder.map(PathBuf::from),
            ..Self::default()
        }
    }

    /// No samples, to be kept as these are.
    pub(crate) fn blank(&self) -> Self {
        Self::new(&self.path, self.folder.as_deref())
    }

    /// Ranges that cover `length` samples, each small enough to read at once.
    pub(crate) fn blocks(length: usize) -> impl Iterator<Item = Range<usize>> {
        (0..length)
            .step_by(BLOCK)
            .map(move |start| start..length.min(start + BLOCK))
    }

    pub(crate) fn fetch(&self, range: Range<usize>) -> std::result::Result<Vec<f32>, Fault> {
        let end = range.end.min(self.len());
        let start = range.start.min(end);
        let mut bytes = vec![0; BYTES * end.min(self.spilled).saturating_sub(start)];
        if let Some(file) = &self.file {
            (file.read_exact_at(&mut bytes, (BYTES * start) as u64))
                .map_err(|cause| self.cannot_spill(cause))?;
        }
        let spilled = bytes.as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it));
        let held = start.saturating_sub(self.spilled)..end.saturating_sub(self.spilled);
        Ok(spilled.chain(self.held[held].iter().copied()).collect())
    }

    pub(crate) fn extend(
        &mut self,
        samples: impl ExactSizeIterator<Item = f32>,
    ) -> std::result::Result<(), Fault> {
        if self.held.len() + samples.len() > MAX_HELD {
            self.spill().map_err(|cause| self.cannot_spill(cause))?;
        }
        (self.held.try_reserve(samples.len())).map_err(|_| Fault::OutOfMemory)?;
        self.held.extend(samples);
        Ok(())
    }

    /// Adds silence until there are at least `length`.
    pub(crate) fn pad_to(&mut self, length: usize) -> std::result::Result<(), Fault> {
        Self::blocks(length.saturating_sub(self.len()))
            .try_for_each(|block| self.extend(block.map(|_| 0.0)))
    }

    /// All of them, if they were given no folder.
    pub(crate) fn into_held(self) -> Vec<f32> {
        self.held
    }

    fn spill(&mut self) -> io::Result<()> {
        let Some(folder) = &mut self.folder else {
            return Ok(());
        };
        let mut file = match &self.file {
            Some(file) => file,
            None => {
                let made =
                    fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
                // A cache that cannot be written must not cost the answer.
                self.file.insert(made.or_else(|_| {
                    *folder = std::env::temp_dir();
                    tempfile::tempfile_in(&folder)
                })?)
            }
        };
        for block in self.held.chunks(BLOCK) {
            let bytes: Vec<_> = block.iter().map(|sample| sample.to_ne_bytes()).collect();
            file.write_all(bytes.as_flattened())?;
        }
        self.spilled += self.held.len();
        self.held.clear();
        Ok(())
    }

    fn cannot_spill(&self, cause: io::Error) -> Fault {
        let folder = self.folder.clone().unwrap_or_default();
        Fault::CannotSpill { folder, cause }
    }
}

impl From<Vec<f32>> for Samples {
    fn from(held: Vec<f32>) -> Self {
        Self {
            held,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_silence_is_not_held() {
        let folder = tempfile::tempdir().unwrap();
        let mut samples = Samples::new("a.wav".as_ref(), Some(folder.path()));
        samples.pad_to(3 * MAX_HELD).unwrap();
        assert_eq!(samples.len(), 3 * MAX_HELD);
        assert!(samples.held.capacity() < 2 * MAX_HELD);
    }

    #[test]
    fn a_failed_write_names_the_folder_and_a_remedy() {
        let read_only = tempfile::NamedTempFile::new().unwrap();
        let mut samples = Samples::new("a.wav".as_ref(), Some("/cache".as_ref()));
        samples.file = Some(File::open(read_only.path()).unwrap());
        let message = samples.pad_to(2 * MAX_HELD).unwrap_err().to_string();
        assert!(message.contains("in /cache: ") && message.contains("--cache-dir"));
    }
}
