//! A table of embeddings that stays in its file, since a prompt touches few of its rows.
//!
//! Nothing else is read from a checkpoint once it has loaded. Each row is compared with a checksum
//! from that time, so a file that was overwritten since gives an error and never another result.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::gguf::Encoding;
use super::open_file::OpenFile;
use super::tensor_files::Stored;
use crate::types::Result;

/// How many rows one thread reads at once for their checksums.
const CHUNK_ROWS: usize = 256;

/// Where a tensor lies in its file.
pub struct Extent {
    pub file: Arc<OpenFile>,
    pub range: Range<usize>,
    pub encoding: Encoding,
}

pub struct StoredTable {
    hidden_size: usize,
    row_bytes: usize,
    place: Place,
}

enum Place {
    /// With a checksum for each row, or with none if the file cannot change.
    File(Extent, Vec<u64>),
    /// One from a pickle, or one that an adapter has changed.
    Memory(Stored),
}

fn checksum(row: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(row);
    hasher.finish()
}

impl StoredTable {
    pub(super) fn in_memory(stored: Stored, hidden_size: usize) -> Self {
        Self {
            hidden_size,
            row_bytes: hidden_size * stored.dtype.size_in_bytes(),
            place: Place::Memory(stored),
        }
    }

    pub(super) fn in_file(extent: Extent, hidden_size: usize) -> Result<Self> {
        let Extent {
            file,
            range,
            encoding,
        } = &extent;
        let row_bytes = encoding.bytes(hidden_size).unwrap_or(0).max(1);
        let chunk_bytes = CHUNK_ROWS * row_bytes;
        let sum_chunk = |start: usize| -> Result<Vec<u64>> {
            let mut chunk = vec![0; chunk_bytes.min(range.end - start)];
            file.fill(&mut chunk, start)?;
            Ok(chunk.chunks(row_bytes).map(checksum).collect())
        };
        let mut checksums = Vec::new();
        if file.may_change {
            let starts = range.clone().into_par_iter().step_by(chunk_bytes);
            checksums = starts.map(sum_chunk).collect::<Result<Vec<_>>>()?.concat();
        }
        Ok(Self {
            hidden_size,
            row_bytes,
            place: Place::File(extent, checksums),
        })
    }

    /// Each id must be within the table.
    pub fn rows(&self, ids: &[u32]) -> Result<Stored> {
        let mut bytes = vec![0; ids.len() * self.row_bytes];
        for (row, &id) in bytes.chunks_mut(self.row_bytes).zip(ids) {
            let start = id as usize * self.row_bytes;
            match &self.place {
                Place::File(Extent { file, range, .. }, checksums) => {
                    file.fill(row, range.start + start)?;
                    if (checksums.get(id as usize)).is_some_and(|&sum| sum != checksum(row)) {
                        return Err(file.changed());
                    }
                }
                Place::Memory(stored) => {
                    row.copy_from_slice(&stored.bytes[start..][..self.row_bytes]);
                }
            }
        }
        let encoding = match &self.place {
            Place::File(extent, _) => extent.encoding,
            Place::Memory(stored) => Encoding::Float(stored.dtype),
        };
        Ok(encoding
            .decode(Box::new(bytes), self.hidden_size)?
            .into_stored())
    }
}
