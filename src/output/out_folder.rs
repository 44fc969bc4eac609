//! A folder that a command's results go to, which may hold the user's own files too.
//!
//! A hidden list in it has the digest and name of each file that the command wrote there. Only a
//! file that still matches its line is ever replaced or removed. Results are made in a hidden
//! folder first, so that a refusal or a failure changes nothing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::config::UsageError;

pub struct OutFolder {
    path: PathBuf,
    /// The flag that named it.
    flag: &'static str,
    list: PathBuf,
    drafts: PathBuf,
    /// Canonical. An earlier result that is read now is not replaced either.
    inputs: Vec<PathBuf>,
    _lock: File,
}

impl OutFolder {
    pub fn open(
        path: &Path,
        flag: &'static str,
        command: &str,
        inputs: &[PathBuf],
    ) -> Result<Self> {
        let drafts = path.join(format!(".vlrig-{command}-drafts"));
        let open = || {
            fs::create_dir_all(path)?;
            let lock = File::open(path)?;
            // Commands that share the folder take turns, where its file system can lock it.
            _ = lock.lock();
            // What an interrupted command left.
            _ = fs::remove_dir_all(&drafts);
            fs::create_dir(&drafts).map(|()| lock)
        };
        let problem = || format!("cannot write to {}; choose another {flag}", path.display());
        Ok(Self {
            _lock: open().with_context(problem)?,
            path: path.into(),
            flag,
            list: path.join(format!(".vlrig-{command}")),
            drafts,
            inputs: inputs.iter().flat_map(fs::canonicalize).collect(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// For what another crate writes.
    pub fn drafts(&self) -> &Path {
        &self.drafts
    }

    /// Has `write` make the file `name` at the path that it is given. Returns where
    /// [`Self::publish`] will put it.
    pub fn draft(&self, name: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        write(&self.drafts.join(name)).map(|()| self.path.join(name))
    }

    /// Puts all the drafts in place, or none. With `alone`, the command's earlier files go.
    pub fn publish(&self, alone: bool) -> Result<()> {
        let flag = self.flag;
        let listed = fs::read_to_string(&self.list).unwrap_or_default();
        let listed: HashSet<_> = listed.lines().collect();
        let is_input = |file: &Path| {
            file.canonicalize()
                .is_ok_and(|it| self.inputs.contains(&it))
        };
        let failed =
            |file: &Path| format!("cannot write {}; choose another {flag}", file.display());

        let (mut names, mut moves, mut added) = (HashSet::new(), Vec::new(), String::new());
        for draft in WalkDir::new(&self.drafts) {
            let draft = draft?.into_path();
            if draft.is_dir() {
                continue;
            }
            let name = draft.strip_prefix(&self.drafts)?.to_owned();
            let new = line(&self.drafts, &name).with_context(|| failed(&draft))?;
            let (file, old) = (self.path.join(&name), line(&self.path, &name));
            names.insert(name);
            if old.as_ref() == Some(&new) {
                fs::remove_file(&draft).with_context(|| failed(&draft))?;
                continue;
            }
            let is_ours = old.is_some_and(|old| listed.contains(old.as_str()));
            if file.symlink_metadata().is_ok() && (!is_ours || is_input(&file)) {
                let what = match is_ours {
                    true => "is being read",
                    false => "vlrig did not write as it is",
                };
                let file = file.display();
                let problem = format!(
                    "a result would replace {file}, which {what}; move it, or choose another {flag}"
                );
                return Err(UsageError(problem).into());
            }
            if !listed.contains(new.as_str()) {
                added += &format!("{new}\n");
            }
            moves.push((draft, file));
        }

        // The list comes first, so that an interruption leaves no file that is not on it.
        let list = File::options().create(true).append(true).open(&self.list);
        (list.and_then(|mut list| list.write_all(added.as_bytes())))
            .with_context(|| failed(&self.list))?;
        for (draft, file) in moves {
            let folder = file.parent().map_or(Ok(()), fs::create_dir_all);
            (folder.and_then(|()| fs::rename(draft, &file))).with_context(|| failed(&file))?;
        }
        if alone {
            // Names come from the folder and not from the list, which anyone may have written.
            for entry in fs::read_dir(&self.path)? {
                let name = PathBuf::from(entry?.file_name());
                let (file, end) = (self.path.join(&name), format!("  {}", name.display()));
                let is_earlier = !names.contains(&name)
                    && listed.iter().any(|line| line.ends_with(&end))
                    && line(&self.path, &name).is_some_and(|it| listed.contains(it.as_str()));
                if is_earlier && !is_input(&file) {
                    fs::remove_file(&file).with_context(|| failed(&file))?;
                }
            }
        }
        Ok(())
    }
}

impl Drop for OutFolder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.drafts);
    }
}

/// A file's line in the list. `None` for anything but a plain file that can be read.
fn line(folder: &Path, name: &Path) -> Option<String> {
    let path = folder.join(name);
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(path).ok()?).ok()?;
    Some(format!("{}  {}", hasher.finalize(), name.display()))
}
