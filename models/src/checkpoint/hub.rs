//! Downloads from the Hugging Face Hub into its standard cache.

use std::path::PathBuf;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError};

use super::{ADAPTER_CONFIG, Access, CONFIG};
use crate::types::{Error, Event, Observer, Result, Unit};

/// Smaller files arrive before a bar could be read.
const REPORT_FROM_BYTES: u64 = 8 << 20;

pub struct Repository {
    client: HFClientSync,
    id: String,
    /// A commit once `open` returns, so that all files come from one snapshot.
    pub revision: String,
    access: Access,
    observer: Observer,
}

impl Repository {
    /// Resolves `OWNER/NAME[@REVISION]` to a snapshot's folder, preferring one that is cached.
    pub fn open(name: &str, access: Access, observer: &Observer) -> Result<(Self, PathBuf)> {
        let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if id.split('/').count() != 2 || !id.split('/').chain(revision.split('/')).all(is_word) {
            return Err(Error::Checkpoint(format!(
                "{name}: no such folder; give a folder that holds {CONFIG}, or a Hub id of the form OWNER/NAME"
            )));
        }
        let client = HFClient::builder().retry_max_attempts(3).build_sync();
        let client = client.map_err(|error| {
            Error::Checkpoint(format!(
                "cannot set up downloads: {error}; check HF_ENDPOINT"
            ))
        })?;
        let mut repository = Self {
            client,
            id: id.into(),
            revision: revision.into(),
            access,
            observer: observer.clone(),
        };
        let mut folder = repository
            .download(CONFIG)
            .or_else(|error| match error {
                HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. } => {
                    repository.download(ADAPTER_CONFIG).or(Err(error))
                }
                _ => Err(error),
            })
            .map_err(|error| repository.explain(CONFIG, &error))?;
        folder.pop();
        if access == Access::Refresh {
            repository.access = Access::CacheFirst;
        }
        repository.revision = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Ok((repository, folder))
    }

    pub fn pinned_id(&self) -> String {
        format!("{}@{}", self.id, self.revision)
    }

    pub fn fetch(&self, file: &str) -> Result<()> {
        self.download(file)
            .map(drop)
            .map_err(|error| self.explain(file, &error))
    }

    pub fn fetch_if_present(&self, file: &str) -> Result<()> {
        match self.download(file) {
            Ok(_) | Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => {
                Ok(())
            }
            Err(error) => Err(self.explain(file, &error)),
        }
    }

    fn download(&self, file: &str) -> Result<PathBuf, HFError> {
        let (owner, name) = hf_hub::split_id(&self.id);
        let repository = self.client.model(owner, name);
        let request = || {
            repository
                .download_file()
                .filename(file)
                .revision(&self.revision)
        };
        let cached = request().local_files_only(true).send();
        let absent = matches!(cached, Err(HFError::LocalEntryNotFound { .. }));
        if self.access == Access::Refresh || self.access == Access::CacheFirst && absent {
            let task = format!("Downloading {}/{file}", self.id);
            return request()
                .progress(Reporter {
                    task,
                    observer: self.observer.clone(),
                })
                .send();
        }
        cached
    }

    fn explain(&self, file: &str, error: &HFError) -> Error {
        let id = &self.id;
        let access = format!(
            "accept its terms at https://huggingface.co/{id} and set HF_TOKEN to a token of that account"
        );
        let remedy = match error {
            HFError::AuthRequired { context } | HFError::Forbidden { context }
                if context.error_code.as_deref() == Some("GatedRepo") =>
            {
                format!("the repository is gated; {access}")
            }
            // The Hub answers alike for private repositories and those that do not exist.
            HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
                format!(
                    "no such folder, and the Hub has no such model or refuses access; check the name or, if it is gated or private, {access}"
                )
            }
            HFError::EntryNotFound { .. } if file == CONFIG => {
                format!(
                    "no such folder, and the Hub has no such model at revision {}; check the name",
                    self.revision
                )
            }
            HFError::EntryNotFound { .. } => format!(
                "the repository has no {file}; choose one in transformers' format, with safetensors weights"
            ),
            HFError::LocalEntryNotFound { .. } => {
                let revision = if self.revision == "main" {
                    String::new()
                } else {
                    format!("@{}", self.revision)
                };
                format!(
                    "{file} is not in {} and downloads are off; run `vlrig pull {id}{revision}` where there is a network, or give a folder",
                    hf_hub::resolve_cache_dir().display()
                )
            }
            other => {
                let cause = other.to_string().replace(['\n', '\r'], " ");
                format!(
                    "cannot download {file} ({cause}); check the network and disk space, or give a folder that holds the model"
                )
            }
        };
        Error::Checkpoint(format!("{id}: {remedy}"))
    }
}

struct Reporter {
    task: String,
    observer: Observer,
}

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        let (done, total) = match event {
            DownloadEvent::Start { total_bytes, .. } => (0, *total_bytes),
            DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            } => (*bytes_completed, *total_bytes),
            DownloadEvent::Progress { files } => files
                .first()
                .map_or((0, 0), |file| (file.bytes_completed, file.total_bytes)),
            DownloadEvent::Complete => return,
        };
        if total >= REPORT_FROM_BYTES {
            (self.observer)(Event::Progress {
                task: &self.task,
                done,
                total,
                unit: Unit::Bytes,
            });
        }
    }
}
