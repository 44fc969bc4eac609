//! What is derived from a corpus, kept under the cache's kind `corpus`.
//!
//! An entry is a folder of plain files, such as a tantivy index, named by all that it depends on.
//! The cache counts and trims each file singly, so an entry has a checksum of the whole: one that
//! is partly trimmed, half written or damaged is a miss. It is read into memory at once, so what
//! other processes then do to the files cannot affect a search.
//!
//! A cache that cannot be written costs time, not answers.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use vlrig_models::{Engine, Event, Observer, trim_cache};

/// Goes into every entry's name. Raise it when reading or indexing changes.
const VERSION: u32 = 2;
const KIND: &str = "corpus";
const CHECKSUM: &str = "checksum";
const VALUE: &str = "value";

/// The bytes of an entry's files, by their names.
pub type Contents = BTreeMap<PathBuf, Vec<u8>>;

pub struct IndexCache {
    /// `None` keeps nothing.
    root: Option<PathBuf>,
    budget: u64,
    observer: Observer,
    warning: Once,
}

impl IndexCache {
    pub fn new(engine: &Engine) -> Self {
        let settings = engine.settings();
        Self {
            root: settings.cache_dir.clone(),
            budget: settings.disk_cache_bytes,
            observer: settings.observer.clone(),
            warning: Once::new(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.root.is_some()
    }

    /// The entry for `key`, which `build` makes if it is not there whole.
    pub fn get_or_build<E>(
        &self,
        key: &str,
        build: impl FnOnce() -> Result<Contents, E>,
    ) -> Result<Contents, E> {
        let Some(root) = &self.root else {
            return build();
        };
        let name = blake3::hash(format!("{VERSION} {key}").as_bytes()).to_string();
        let kind = root.join("v1").join(KIND);
        let folder = kind.join(name);
        // Shards that start together build it once. Where the file system has no locks, each does.
        let _lock = (fs::create_dir_all(&folder).and_then(|()| File::open(&folder)))
            .and_then(|file| file.lock().map(|()| file));
        if let Ok(Some(contents)) = read(&folder, key) {
            return Ok(contents);
        }
        let contents = build()?;
        let keep = || {
            if contents
                .values()
                .map(|bytes| bytes.len() as u64)
                .sum::<u64>()
                > self.budget
            {
                return Err(io::Error::other("it is larger than disk_cache_mib"));
            }
            write(&folder, key, &contents)?;
            trim_cache(root, Some(KIND), self.budget).map_err(io::Error::other)?;
            remove_empty_folders(&kind)
        };
        if let Err(error) = keep() {
            self.warning.call_once(|| {
                let message = format!(
                    "cannot keep the corpus's index in {}: {error}; it will be built again next time",
                    root.display()
                );
                (self.observer)(Event::Warning(&message));
            });
        }
        Ok(contents)
    }

    /// As [`Self::get_or_build`], for an entry of one file.
    pub fn value<E>(
        &self,
        key: &str,
        build: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let contents = self.get_or_build(key, || Ok([(VALUE.into(), build()?)].into()))?;
        Ok(contents.into_values().next().unwrap_or_default())
    }
}

fn checksum(key: &str, contents: &Contents) -> Vec<u8> {
    let mut hasher = blake3::Hasher::new();
    for (name, bytes) in contents {
        hasher.update(format!("{key} {} {}\n", name.display(), blake3::hash(bytes)).as_bytes());
    }
    hasher.finalize().to_string().into()
}

fn read(folder: &Path, key: &str) -> io::Result<Option<Contents>> {
    let mut contents = Contents::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let mut file = File::open(entry.path())?;
        file.read_to_end(contents.entry(entry.file_name().into()).or_default())?;
        // Trimming goes by this time. A read-only cache still serves without it.
        let _ = file.set_modified(SystemTime::now());
    }
    let stored = contents.remove(Path::new(CHECKSUM));
    Ok((stored == Some(checksum(key, &contents))).then_some(contents))
}

fn write(folder: &Path, key: &str, contents: &Contents) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // An earlier index's files have other names. One that stays only makes the entry a miss.
    for entry in fs::read_dir(folder)? {
        let _ = fs::remove_file(entry?.path());
    }
    for (name, bytes) in contents {
        fs::write(folder.join(name), bytes)?;
    }
    fs::write(folder.join(CHECKSUM), checksum(key, contents))
}

/// Trimming removes only files. A folder that is locked is about to be filled.
fn remove_empty_folders(kind: &Path) -> io::Result<()> {
    for folder in fs::read_dir(kind)?.flatten().map(|entry| entry.path()) {
        if let Ok(file) = File::open(&folder)
            && !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
        {
            // This fails for a folder that holds anything.
            let _ = fs::remove_dir(folder);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    use super::*;

    fn cache(root: &Path, budget: u64) -> IndexCache {
        IndexCache {
            root: Some(root.into()),
            budget,
            observer: Arc::new(|event| panic!("{event:?}")),
            warning: Once::new(),
        }
    }

    /// Whether the entry had to be built.
    fn builds(cache: &IndexCache, key: &str) -> bool {
        let contents = Contents::from([("a".into(), vec![1; 500]), ("b".into(), key.into())]);
        let mut built = false;
        let got = cache.get_or_build(key, || {
            built = true;
            Ok::<_, ()>(contents.clone())
        });
        assert_eq!(got, Ok(contents));
        built
    }

    fn folders(root: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(root.join("v1").join(KIND)).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn an_entry_with_any_file_lost_or_damaged_is_built_again() {
        let root = tempfile::tempdir().unwrap();
        let cache = cache(root.path(), 1 << 20);
        assert!(builds(&cache, "key") && !builds(&cache, "key"));
        for name in ["a", "b", CHECKSUM] {
            let file = folders(root.path())[0].join(name);
            fs::remove_file(&file).unwrap();
            assert!(builds(&cache, "key") && !builds(&cache, "key"), "{name}");
            fs::write(&file, "yek").unwrap();
            assert!(builds(&cache, "key") && !builds(&cache, "key"), "{name}");
        }
    }

    #[test]
    fn callers_that_start_together_build_once() {
        let (root, count) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    count.fetch_add(builds(&cache(root.path(), 1 << 20), "key").into(), SeqCst)
                });
            }
        });
        assert_eq!(count.into_inner(), 1);
    }

    #[test]
    fn a_full_cache_drops_the_older_entry_and_its_folder() {
        let root = tempfile::tempdir().unwrap();
        // Room for one entry and its checksum.
        let cache = cache(root.path(), 500 + 3 + 64);
        assert!(builds(&cache, "old"));
        for entry in fs::read_dir(&folders(root.path())[0]).unwrap() {
            let file = File::open(entry.unwrap().path()).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        assert!(builds(&cache, "new") && !builds(&cache, "new"));
        assert_eq!(folders(root.path()).len(), 1);
    }
}
