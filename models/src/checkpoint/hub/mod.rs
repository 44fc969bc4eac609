//! Downloads from the Hugging Face Hub into its standard cache.

mod cache;
mod download;
mod http;

use std::io::Read;
use std::path::PathBuf;
use std::sync::OnceLock;

use cache::{Cache, is_plain};
use download::Remote;
use http::{Failure, Http};
use serde::Deserialize;

use super::{ADAPTER_CONFIG, Access, CONFIG};
use crate::types::{Error, Event, Observer, Result, Unit};

/// Smaller files arrive before a bar could be read.
const REPORT_FROM_BYTES: u64 = 8 << 20;

pub struct Repository {
    id: String,
    /// What to give `vlrig pull`.
    asked: String,
    /// A commit once it is open, so that all files come from one snapshot.
    pub revision: String,
    cache: Cache,
    /// Made on first use, so that a model that is downloaded needs no client.
    http: OnceLock<Http>,
    access: Access,
    observer: Observer,
}

impl Repository {
    fn new(name: &str, access: Access, observer: &Observer) -> Result<Self> {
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
        Ok(Self {
            id: id.into(),
            asked: name.into(),
            revision: revision.into(),
            cache: Cache::of(id),
            http: OnceLock::new(),
            access,
            observer: observer.clone(),
        })
    }

    /// Resolves `OWNER/NAME[@REVISION]` to a snapshot with a config, preferring one that is cached.
    pub fn open(name: &str, access: Access, observer: &Observer) -> Result<Self> {
        let repository = Self::new(name, access, observer)?;
        let configs = [CONFIG, ADAPTER_CONFIG];
        let has_one = |files: &[String]| files.iter().any(|it| configs.contains(&it.as_str()));
        let commit = match repository.cached(has_one) {
            Some(commit) => commit,
            None if access == Access::Offline => return Err(repository.not_cached(CONFIG)),
            None => (repository.download(CONFIG))
                .or_else(|failure| match failure {
                    Failure::Absent(_) => repository.download(ADAPTER_CONFIG).or(Err(failure)),
                    _ => Err(failure),
                })
                .map_err(|failure| repository.explain(CONFIG, failure))?,
        };
        repository.at(commit)
    }

    /// As [`Self::open`], with the names of its files. Those in the cache serve if they `suffice`.
    /// `asked` is the name as the user gave it.
    pub fn open_listed(
        (name, asked): (&str, &str),
        suffice: impl Fn(&[String]) -> bool,
        access: Access,
        observer: &Observer,
    ) -> Result<(Self, Vec<String>)> {
        #[derive(Deserialize)]
        struct Listing {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let repository = Self {
            asked: asked.into(),
            ..Self::new(name, access, observer)?
        };
        if let Some(commit) = repository.cached(suffice) {
            let files = repository.cache.files(&commit);
            return Ok((repository.at(commit)?, files));
        }
        if access == Access::Offline {
            return Err(repository.not_cached("this GGUF file"));
        }
        let list = || -> Result<Listing, Failure> {
            let (http, mut path) = (repository.http()?, vec!["api", "models"]);
            path.extend(repository.id.split('/'));
            path.extend(["revision", &repository.revision]);
            let listing: Listing = http.retrying(|_| Ok(http.get(&path, 0)?.json()?))?;
            match is_plain(&listing.sha) {
                true => Ok(listing),
                false => Err(Failure::Lasting("its list of files names no commit".into())),
            }
        };
        let listing = list().map_err(|failure| repository.explain(CONFIG, failure))?;
        let files = listing.siblings.into_iter().map(|it| it.rfilename);
        let files = files.filter(|file| is_plain(file)).collect();
        Ok((repository.at(listing.sha)?, files))
    }

    fn cached(&self, suffice: impl Fn(&[String]) -> bool) -> Option<String> {
        let commit = self.cache.commit(&self.revision);
        commit.filter(|it| self.access != Access::Refresh && suffice(&self.cache.files(it)))
    }

    fn at(self, commit: String) -> Result<Self> {
        (self.cache.note_commit(&self.revision, &commit))
            .map_err(|error| self.explain(CONFIG, error.into()))?;
        Ok(Self {
            revision: commit,
            ..self
        })
    }

    pub fn folder(&self) -> PathBuf {
        self.cache.snapshot(&self.revision)
    }

    pub fn pinned_id(&self) -> String {
        format!("{}@{}", self.id, self.revision)
    }

    pub fn fetch(&self, file: &str) -> Result<()> {
        self.fetch_if_present(file)?;
        match self.access {
            _ if self.folder().join(file).is_file() => Ok(()),
            Access::Offline if !self.cache.is_known_absent(&self.revision, file) => {
                Err(self.not_cached(file))
            }
            _ => Err(self.explain(file, Failure::Absent(None))),
        }
    }

    pub fn fetch_if_present(&self, file: &str) -> Result<()> {
        if self.access == Access::Offline
            || self.folder().join(file).is_file()
            || self.cache.is_known_absent(&self.revision, file)
        {
            return Ok(());
        }
        match self.download(file) {
            Ok(_) | Err(Failure::Absent(_)) => Ok(()),
            Err(failure) => Err(self.explain(file, failure)),
        }
    }

    /// Gives `read` the file's size and its bytes as they arrive, for as long as it reads them.
    pub fn peek<T>(
        &self,
        file: &str,
        read: impl Fn(&mut dyn Read, u64) -> std::io::Result<T>,
    ) -> Result<T> {
        let peek = || {
            let (http, path) = (self.http()?, self.path(&self.revision, file));
            let size = Remote::ask(http, &path)?.size;
            http.retrying(|_| {
                read(&mut http.get(&path, 0)?, size).map_err(|error| match error.kind() {
                    std::io::ErrorKind::InvalidData => Failure::Lasting(error.to_string()),
                    _ => Failure::Passing(error.to_string(), None),
                })
            })
        };
        peek().map_err(|failure| self.explain(file, failure))
    }

    fn http(&self) -> Result<&Http, Failure> {
        if let Some(http) = self.http.get() {
            return Ok(http);
        }
        let http = Http::new(&self.observer)?;
        Ok(self.http.get_or_init(|| http))
    }

    fn path<'a>(&'a self, revision: &'a str, file: &'a str) -> Vec<&'a str> {
        let repository = self.id.split('/').chain(["resolve", revision]);
        repository.chain(file.split('/')).collect()
    }

    /// Gives the commit that the file is from.
    fn download(&self, file: &str) -> Result<String, Failure> {
        let http = self.http()?;
        let remote =
            Remote::ask(http, &self.path(&self.revision, file)).inspect_err(|failure| {
                if let Failure::Absent(Some(commit)) = failure
                    && is_plain(commit)
                {
                    _ = self.cache.note_absent(commit, file);
                }
            })?;
        let task = format!("Downloading {}/{file}", self.id);
        let report = |done| {
            if remote.size >= REPORT_FROM_BYTES {
                (self.observer)(Event::Progress {
                    task: &task,
                    done,
                    total: remote.size,
                    unit: Unit::Bytes,
                });
            }
        };
        let path = self.path(&remote.commit, file);
        remote.download((http, &path), (&self.cache, file), report)?;
        Ok(remote.commit.clone())
    }

    fn not_cached(&self, file: &str) -> Error {
        let (id, name) = (&self.id, &self.asked);
        Error::Checkpoint(format!(
            "{id}: {file} is not in {} and downloads are off; run `vlrig pull {name}` where there is a network, or give a folder",
            cache::root().display()
        ))
    }

    fn explain(&self, file: &str, failure: Failure) -> Error {
        let id = &self.id;
        let access = format!(
            "accept its terms at https://huggingface.co/{id} and set HF_TOKEN to a token of that account"
        );
        let remedy = match failure {
            Failure::Gated => format!("the repository is gated; {access}"),
            Failure::Refused => format!(
                "no such folder, and the Hub has no such model or refuses access; check the name or, if it is gated or private, {access}"
            ),
            Failure::Absent(_) if file == CONFIG => format!(
                "no such folder, and the Hub has no such model at revision {}; check the name, and for GGUF files add the quantisation, as in {id}:Q4_K_M",
                self.revision
            ),
            Failure::Absent(_) => format!(
                "the repository has no {file}; choose one in transformers' format, or for GGUF files add the quantisation, as in {id}:Q4_K_M"
            ),
            Failure::Passing(cause, _) | Failure::Lasting(cause) => format!(
                "cannot download {file} ({}); check the network and disk space and run this again, which resumes, or give a folder that holds the model",
                cause.replace(['\n', '\r'], " ")
            ),
        };
        Error::Checkpoint(format!("{id}: {remedy}"))
    }
}
