//! The index of a medium: the frames where its picture changes, what is said, and its subtitles.
//!
//! `indexer` makes and stores a [`Table`] for each channel, and `search` scores their entries.

mod background;
mod indexer;
mod keyframes;
mod library;
mod passages;
mod pictures;
mod search;
mod spans;
mod table;
mod terms;

use std::sync::Arc;

pub use self::indexer::{index_images, index_source, keep_index, subtitles_digest, subtitles_of};
pub use self::library::{Library, MediaFile};
pub use self::search::find;
pub use self::spans::find_spans;
use self::table::Table;
use crate::cache::{CacheKind, DiskCache};
use crate::types::{Channel, Digest, Entry, Error, IndexWork, Result};

/// A searchable medium. Clones share their tables.
#[derive(Clone, Default)]
pub struct Index {
    tables: Vec<(Channel, Stored)>,
    duration: f64,
    warnings: Vec<String>,
    work: IndexWork,
}

#[derive(Clone)]
enum Stored {
    Held(Arc<Table>),
    /// Read for each search, so that a library of any size takes little memory.
    Kept {
        disk: Arc<DiskCache>,
        key: Digest,
        len: usize,
    },
}

impl Stored {
    fn len(&self) -> usize {
        match self {
            Self::Held(table) => table.len(),
            Self::Kept { len, .. } => *len,
        }
    }

    fn read(&self) -> Result<Arc<Table>> {
        let (disk, key) = match self {
            Self::Held(table) => return Ok(table.clone()),
            Self::Kept { disk, key, .. } => (disk, *key),
        };
        let bytes = disk.get_bytes(CacheKind::Library, key).ok_or_else(|| {
            disk.remove(CacheKind::Library, key);
            Error::File(
                "an index was damaged or removed; run the command again to make it anew".into(),
            )
        })?;
        Ok(Arc::new(Table(bytes)))
    }
}

impl Index {
    /// Those of all channels, in time order.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for (_, table) in &self.tables {
            entries.extend(table.read()?.entries()?);
        }
        entries.sort_by(|a, b| a.start.total_cmp(&b.start));
        Ok(entries)
    }

    /// How many entries the channel has.
    pub fn len(&self, channel: Channel) -> usize {
        self.table(channel).map_or(0, Stored::len)
    }

    /// In seconds; 0 for a picture.
    pub fn duration(&self) -> f64 {
        self.duration
    }

    pub fn work(&self) -> IndexWork {
        self.work
    }

    /// What is wrong with the file or with its subtitles.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether all of it is on disk, safe from eviction.
    pub fn is_kept(&self) -> bool {
        (self.tables.iter()).all(|(_, table)| matches!(table, Stored::Kept { .. }))
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let bytes = |(_, table): &(_, Stored)| match table {
            Stored::Held(table) => table.0.len(),
            Stored::Kept { .. } => 0,
        };
        self.tables.iter().map(bytes).sum()
    }

    fn table(&self, channel: Channel) -> Option<&Stored> {
        let found = self.tables.iter().find(|(its, _)| *its == channel);
        found.map(|(_, table)| table)
    }
}
