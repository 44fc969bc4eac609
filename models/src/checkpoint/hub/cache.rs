//! One repository's folder in the Hugging Face cache, laid out as huggingface_hub lays it out.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::{env, io};

use walkdir::WalkDir;

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn home() -> PathBuf {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = caches.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    variable("HF_HOME").map_or_else(|| caches.join("huggingface"), PathBuf::from)
}

pub fn root() -> PathBuf {
    let given = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
    given.map_or_else(|| home().join("hub"), PathBuf::from)
}

/// Whether a name from the server stays within the folder that it is joined to.
pub fn is_plain(name: &str) -> bool {
    let mut parts = Path::new(name).components();
    !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
}

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn of(id: &str) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        Self {
            folder: root().join(&name),
            locks: root().join(".locks").join(name),
        }
    }

    /// The commit that `revision` was when it was last downloaded.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let noted = fs::read_to_string(self.folder.join("refs").join(revision));
        (noted.ok().map(|commit| commit.trim().into()))
            .or_else(|| self.snapshot(revision).is_dir().then(|| revision.into()))
    }

    pub fn note_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        if revision == commit || self.commit(revision).is_some_and(|known| known == commit) {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        let whole = tempfile::NamedTempFile::new_in(made_parent(&path)?)?.into_temp_path();
        // Made anew, so that it gets the usual permissions.
        fs::remove_file(&whole).and_then(|()| fs::write(&whole, commit))?;
        whole.persist(path).map_err(|error| error.error)
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn files(&self, commit: &str) -> Vec<String> {
        let snapshot = self.snapshot(commit);
        let entries = WalkDir::new(&snapshot).into_iter().flatten();
        let files = entries.filter(|entry| entry.path().is_file());
        (files.filter_map(|it| Some(it.path().strip_prefix(&snapshot).ok()?.to_str()?.into())))
            .collect()
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    pub fn is_known_absent(&self, commit: &str, file: &str) -> bool {
        self.absence(commit, file).is_file()
    }

    pub fn note_absent(&self, commit: &str, file: &str) -> io::Result<()> {
        let path = self.absence(commit, file);
        made_parent(&path).and_then(|_| fs::write(&path, ""))
    }

    pub fn blob(&self, etag: &str) -> io::Result<PathBuf> {
        let path = self.folder.join("blobs").join(etag);
        made_parent(&path)?;
        Ok(path)
    }

    /// Held while a blob is written. It is the lock that huggingface_hub takes.
    pub fn lock(&self, etag: &str) -> io::Result<File> {
        let path = self.locks.join(format!("{etag}.lock"));
        let file = made_parent(&path).and_then(|_| File::create(&path))?;
        file.lock().map(|()| file)
    }

    /// Puts a blob into a snapshot. On a file system without links, it is moved there.
    pub fn link(&self, etag: &str, commit: &str, file: &str) -> io::Result<()> {
        let path = self.snapshot(commit).join(file);
        let up = "../".repeat(1 + Path::new(file).components().count());
        made_parent(&path)?;
        // A link may be left from a blob that was deleted.
        _ = fs::remove_file(&path);
        std::os::unix::fs::symlink(format!("{up}blobs/{etag}"), &path)
            .or_else(|_| fs::rename(self.blob(etag)?, &path))
    }
}

fn made_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map(|()| parent)
}
