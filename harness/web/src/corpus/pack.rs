//! An index as one file, so that it appears by one rename and the cache can count and trim it.
//!
//! The file holds the index's files end to end, a table of them in JSON, the table's length and a
//! checksum. It is read in place, and stays readable after another process has removed its name.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tantivy::HasLen;
use tantivy::directory::error::{DeleteError, LockError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    Directory, DirectoryLock, FileHandle, Lock, OwnedBytes, WatchCallback, WatchHandle, WritePtr,
};

#[derive(Clone, Debug)]
pub struct Pack {
    file: Arc<File>,
    table: BTreeMap<PathBuf, Range<usize>>,
}

impl Pack {
    pub fn write(
        files: impl Iterator<Item = io::Result<(PathBuf, OwnedBytes)>>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let (mut table, mut hasher) = (BTreeMap::new(), blake3::Hasher::new());
        let mut append = |bytes: &[u8]| {
            let start = hasher.count() as usize;
            hasher.update(bytes);
            out.write_all(bytes).map(|()| start..start + bytes.len())
        };
        for file in files {
            let (name, bytes) = file?;
            table.insert(name, append(&bytes)?);
        }
        let table = serde_json::to_vec(&table)?;
        append(&table)?;
        append(&(table.len() as u64).to_le_bytes())?;
        out.write_all(hasher.finalize().as_bytes())
    }

    /// `None` for a file that is cut short or damaged.
    pub fn open(file: File) -> Option<Self> {
        let (mut length, mut checksum) = ([0; 8], [0; 32]);
        let table_end = file.metadata().ok()?.len().checked_sub(8 + 32)?;
        file.read_exact_at(&mut length, table_end).ok()?;
        file.read_exact_at(&mut checksum, table_end + 8).ok()?;
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader((&file).take(table_end + 8)).ok()?;
        if hasher.finalize() != checksum {
            return None;
        }
        let length = u64::from_le_bytes(length);
        let start = table_end.checked_sub(length)?;
        let mut table = vec![0; length as usize];
        file.read_exact_at(&mut table, start).ok()?;
        Some(Self {
            table: serde_json::from_slice(&table).ok()?,
            file: Arc::new(file),
        })
    }
}

#[derive(Debug)]
struct Member(Arc<File>, Range<usize>);

impl HasLen for Member {
    fn len(&self) -> usize {
        self.1.len()
    }
}

impl FileHandle for Member {
    fn read_bytes(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        let mut bytes = vec![0; range.len()];
        (self.0).read_exact_at(&mut bytes, (self.1.start + range.start) as u64)?;
        Ok(OwnedBytes::new(bytes))
    }
}

fn read_only() -> io::Error {
    io::ErrorKind::ReadOnlyFilesystem.into()
}

impl Directory for Pack {
    fn get_file_handle(&self, path: &Path) -> Result<Arc<dyn FileHandle>, OpenReadError> {
        let range = self.table.get(path).cloned();
        let range = range.ok_or_else(|| OpenReadError::FileDoesNotExist(path.into()))?;
        Ok(Arc::new(Member(self.file.clone(), range)))
    }

    fn exists(&self, path: &Path) -> Result<bool, OpenReadError> {
        Ok(self.table.contains_key(path))
    }

    fn atomic_read(&self, path: &Path) -> Result<Vec<u8>, OpenReadError> {
        let bytes = self.open_read(path)?.read_bytes();
        let bytes = bytes.map_err(|error| OpenReadError::wrap_io_error(error, path.into()))?;
        Ok(bytes.to_vec())
    }

    fn delete(&self, path: &Path) -> Result<(), DeleteError> {
        Err(DeleteError::IoError {
            io_error: Arc::new(read_only()),
            filepath: path.into(),
        })
    }

    fn open_write(&self, path: &Path) -> Result<WritePtr, OpenWriteError> {
        Err(OpenWriteError::wrap_io_error(read_only(), path.into()))
    }

    fn atomic_write(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Err(read_only())
    }

    fn sync_directory(&self) -> io::Result<()> {
        Ok(())
    }

    /// Nothing changes, so there is nobody to keep out.
    fn acquire_lock(&self, _: &Lock) -> Result<DirectoryLock, LockError> {
        Ok(Box::new(()).into())
    }

    fn watch(&self, _: WatchCallback) -> tantivy::Result<WatchHandle> {
        Ok(WatchHandle::empty())
    }
}
