//! What is derived from a corpus, as entries of the cache's kind `corpus`.
//!
//! An entry is a [`Pack`] named by all that it depends on, so it is never changed, only replaced.
//! A cache that cannot be written costs time, not answers.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use tantivy::directory::{Directory, OwnedBytes};
use vlrig_models::{Engine, Event, Observer, trim_cache};

use super::pack::Pack;

/// Goes into every entry's name. Raise it when reading, indexing or packing changes.
const VERSION: u32 = 2;
const KIND: &str = "corpus";
const VALUE: &str = "value";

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

    fn place(&self, key: &str) -> Option<(PathBuf, String)> {
        let name = blake3::hash(format!("{VERSION} {key}").as_bytes()).to_string();
        let kind = self.root.as_ref()?.join("v1").join(KIND);
        Some((kind.join(&name[..2]), name))
    }

    /// Held while an entry is made, so that shards which start together make it once. Where the
    /// file system has no locks they each make it, and the last rename wins.
    pub fn lock(&self, key: &str) -> Option<File> {
        let (folder, _) = self.place(key)?;
        fs::create_dir_all(&folder).ok()?;
        File::open(folder).ok().filter(|file| file.lock().is_ok())
    }

    pub fn get(&self, key: &str) -> Option<Pack> {
        let (folder, name) = self.place(key)?;
        let file = File::open(folder.join(name)).ok()?;
        // Trimming goes by this time. A read-only cache still serves without it.
        let _ = file.set_modified(SystemTime::now());
        Pack::open(file)
    }

    pub fn put(&self, key: &str, files: impl Iterator<Item = io::Result<(PathBuf, OwnedBytes)>>) {
        let (Some(root), Some((folder, name))) = (&self.root, self.place(key)) else {
            return;
        };
        let write = || -> io::Result<()> {
            fs::create_dir_all(&folder)?;
            // Made as an ordinary file, so that the umask decides who shares the cache.
            let mut file =
                tempfile::Builder::new().make_in(&folder, |path| File::create_new(path))?;
            Pack::write(files, &mut file)?;
            if file.as_file().metadata()?.len() > self.budget {
                return Err(io::Error::other("it is larger than disk_cache_mib"));
            }
            file.persist(folder.join(name))?;
            trim_cache(root, Some(KIND), self.budget).map_err(io::Error::other)
        };
        if let Err(error) = write() {
            self.warning.call_once(|| {
                let message = format!(
                    "cannot keep the corpus's index in {}: {error}; it will be built again next time",
                    root.display()
                );
                (self.observer)(Event::Warning(&message));
            });
        }
    }

    pub fn get_value(&self, key: &str) -> Option<Vec<u8>> {
        self.get(key)?.atomic_read(Path::new(VALUE)).ok()
    }

    pub fn put_value(&self, key: &str, value: Vec<u8>) {
        self.put(
            key,
            [Ok((VALUE.into(), OwnedBytes::new(value)))].into_iter(),
        );
    }
}
