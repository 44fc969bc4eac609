//! What `index`, `find`, `ask` and `chat` share: going through files and folders, where one file
//! that cannot be read stops nothing.

use std::path::PathBuf;

use anyhow::{Result, bail};
use vlrig_models::{Engine, Error, Index, Library, MediaFile};

use crate::config::UsageError;
use crate::output::Terminal;

/// Tells the user of each problem as it comes, and keeps them for the JSON.
pub struct Walk<'a> {
    terminal: &'a Terminal,
    pub warnings: Vec<String>,
    /// The files in folders that could not be read.
    pub skipped: Vec<PathBuf>,
}

impl<'a> Walk<'a> {
    pub fn new(terminal: &'a Terminal) -> Self {
        Self {
            terminal,
            warnings: Vec::new(),
            skipped: Vec::new(),
        }
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.terminal.warn(&warning);
            self.warnings.push(warning);
        }
    }

    pub fn list(&mut self, paths: &[PathBuf]) -> Result<Vec<MediaFile>> {
        let Library {
            files, problems, ..
        } = Library::list(paths);
        problems.into_iter().for_each(|problem| self.warn(problem));
        if files.is_empty() {
            let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
            let problem = format!(
                "no video, sound or picture is in {}; give another folder, or name a file that has an unusual extension",
                names.join(" or ")
            );
            return Err(UsageError(problem).into());
        }
        Ok(files)
    }

    /// `None` for a file in a folder that is at fault itself. A file that the user named must work.
    pub fn or_skip<T>(&mut self, file: &MediaFile, result: Result<T, Error>) -> Result<Option<T>> {
        match result {
            Err(error @ (Error::Media(_) | Error::File(_) | Error::Request(_)))
                if file.is_listed =>
            {
                self.warn(format!("skipped {error}"));
                self.skipped.push(file.path.clone());
                Ok(None)
            }
            other => Ok(Some(other?)),
        }
    }

    /// Indexes what is new. The files that could be read are returned beside their indexes.
    pub fn index(
        &mut self,
        engine: &Engine,
        files: Vec<MediaFile>,
    ) -> Result<(Vec<MediaFile>, Vec<Index>)> {
        let (counter, total) = (self.terminal.counter("Indexing"), files.len());
        let mut indexed = (Vec::new(), Vec::new());
        for (done, file) in files.into_iter().enumerate() {
            if total > 1 {
                counter.set(done, total, &file.path.display().to_string());
            }
            if let Some(index) = self.or_skip(&file, engine.keep_index(&file))? {
                index.warnings().iter().for_each(|it| self.warn(it.clone()));
                indexed.extend([(file, index)]);
            }
        }
        counter.set(total, total, "");
        if total > 0 && indexed.0.is_empty() {
            bail!("none of the files could be read");
        }
        Ok(indexed)
    }
}
