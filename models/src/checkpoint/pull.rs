//! Gathering a model's files, for a machine that will have no network.

use std::fs;
use std::path::{Path, PathBuf};

use super::Checkpoint;
use crate::types::{Error, Result};

#[derive(Debug)]
#[non_exhaustive]
pub struct Pulled {
    /// The folder that now holds the model.
    pub folder: PathBuf,
    /// The Hub commit; `None` for a model that was a folder already.
    pub revision: Option<String>,
    pub bytes: u64,
}

impl Pulled {
    /// The name of one folder for a copy of `model`, such as `Qwen--Qwen3-VL-2B-Instruct`.
    pub fn folder_name(model: &str) -> String {
        let path = model.replace(" + ", "/");
        let parts = path
            .split(['/', '@', ':'])
            .filter(|part| !["", ".", ".."].contains(part));
        Vec::from_iter(parts).join("--")
    }
}

impl Checkpoint {
    /// Measures the files of a complete checkpoint, and copies them into `copy_to` if that is given.
    pub fn export(self, copy_to: Option<&Path>) -> Result<Pulled> {
        if self.has_adapter() {
            // Better refused here than on the machine that it is carried to.
            self.weights()?;
        }
        let (files, mut bytes) = (self.files()?, 0);
        for file in &files {
            let source = self.path(file)?;
            bytes += fs::metadata(&source)
                .map_err(|error| Error::file(&source, error))?
                .len();
            if let Some(folder) = copy_to {
                // By way of another name, so that an interrupted copy is never taken for the file.
                // A repository may keep a GGUF model in a folder, apart from its mmproj.
                let file = match self.gguf {
                    Some(_) => file.rsplit('/').next().unwrap_or(file),
                    None => file,
                };
                let (partial, target) = (folder.join(format!("{file}.partial")), folder.join(file));
                let copied = fs::create_dir_all(target.parent().unwrap_or(folder))
                    .and_then(|()| fs::copy(&source, &partial))
                    .and_then(|_| fs::rename(&partial, &target));
                copied.map_err(|error| {
                    Error::file(
                        &target,
                        format!("{error}; check the space and permissions there"),
                    )
                })?;
            }
        }
        let named = match self.adapter {
            Some(adapter) => *adapter,
            None => self,
        };
        Ok(Pulled {
            folder: copy_to.map_or(named.folder, Path::to_path_buf),
            revision: named.origin.map(|origin| origin.revision),
            bytes,
        })
    }
}
