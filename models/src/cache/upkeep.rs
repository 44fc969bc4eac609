//! Measuring and trimming the cache on disk. Both are safe while other processes use it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use serde::Serialize;

use super::CacheKind;
use crate::types::{Error, Result};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CacheUsage {
    pub kind: &'static str,
    pub entries: usize,
    pub bytes: u64,
}

/// When it was last used, its size and its path.
type Entry = (SystemTime, u64, PathBuf);

/// A folder that is not there is empty, and a file that vanishes was another process's to remove.
fn list(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => Ok(listing?.flatten().collect()),
    }
}

pub(super) fn entries(shard: &Path) -> io::Result<Vec<Entry>> {
    let describe = |entry: fs::DirEntry| {
        let stat = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((stat.modified().ok()?, stat.len(), entry.path()))
    };
    Ok(list(shard)?.into_iter().filter_map(describe).collect())
}

/// Keeps the most recently used entries that fit in `budget`.
pub(super) fn keep_newest(mut entries: Vec<Entry>, budget: u64) -> io::Result<()> {
    entries.sort_unstable();
    let mut kept = 0;
    for (_, bytes, path) in entries.into_iter().rev() {
        kept += bytes;
        // Even an empty file left by a kill goes when nothing may stay.
        if (kept > budget || budget == 0)
            && let Err(error) = fs::remove_file(path)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}

fn all_entries(root: &Path, kind: CacheKind) -> Result<Vec<Entry>> {
    let folder = kind.folder(root);
    let read = || {
        let shards = list(&folder)?
            .into_iter()
            .filter(|shard| shard.file_type().is_ok_and(|kind| kind.is_dir()));
        shards
            .map(|shard| entries(&shard.path()))
            .collect::<io::Result<Vec<_>>>()
    };
    read()
        .map(|shards| shards.concat())
        .map_err(|error| Error::file(&folder, error))
}

/// What the cache under `root` holds, by kind.
pub fn cache_usage(root: &Path) -> Result<Vec<CacheUsage>> {
    let usage = |kind: CacheKind| {
        let entries = all_entries(root, kind)?;
        Ok(CacheUsage {
            kind: kind.name(),
            entries: entries.len(),
            bytes: entries.iter().map(|(_, bytes, _)| bytes).sum(),
        })
    };
    CacheKind::ALL.into_iter().map(usage).collect()
}

/// Removes the entries unused for longest until at most `bytes` remain, of one kind or of all but
/// the library.
pub fn trim_cache(root: &Path, kind: Option<&str>, bytes: u64) -> Result<()> {
    let kinds: Vec<_> = CacheKind::ALL
        .into_iter()
        .filter(|known| kind.map_or(*known != CacheKind::Library, |kind| kind == known.name()))
        .collect();
    if kinds.is_empty() {
        return Err(Error::Request(format!(
            "{:?} is not a kind of entry; use one of: {}",
            kind.unwrap_or_default(),
            CacheKind::ALL.map(CacheKind::name).join(", ")
        )));
    }
    let entries = kinds
        .into_iter()
        .map(|kind| all_entries(root, kind))
        .collect::<Result<Vec<_>>>()?;
    keep_newest(entries.concat(), bytes)
        .map_err(|error| Error::file(root, format!("cannot remove an entry: {error}")))
}
