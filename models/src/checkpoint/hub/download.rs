//! Brings one file into the cache. A download that breaks off goes on from where it stopped.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use reqwest::StatusCode;
use sha2::{Digest, Sha256};

use super::cache::{Cache, is_plain};
use super::http::{Failure, Http, header};

const BUFFER_BYTES: usize = 1 << 20;

/// What the Hub says of a file at some revision.
pub struct Remote {
    pub commit: String,
    pub size: u64,
    /// For a large file, its SHA-256.
    etag: String,
}

impl Remote {
    pub fn ask(http: &Http, path: &[&str]) -> Result<Self, Failure> {
        let response = http.retrying(|_| http.head(path))?;
        let either = |linked, own| header(&response, linked).or(header(&response, own));
        let is_name = |name: &&str| is_plain(name) && !name.contains('/');
        let read = || {
            let etag = either("x-linked-etag", "etag")?.trim_start_matches("W/");
            Some(Self {
                commit: header(&response, "x-repo-commit").filter(is_name)?.into(),
                size: either("x-linked-size", "content-length")?.parse().ok()?,
                etag: Some(etag.trim_matches('"')).filter(is_name)?.into(),
            })
        };
        read().ok_or_else(|| {
            Failure::Lasting("the answer lacks the Hub's headers, so check HF_ENDPOINT".into())
        })
    }

    /// `report` is told how many bytes there are so far.
    pub fn download(
        &self,
        (http, path): (&Http, &[&str]),
        (cache, file): (&Cache, &str),
        report: impl Fn(u64),
    ) -> Result<(), Failure> {
        let (_lock, blob) = (cache.lock(&self.etag)?, cache.blob(&self.etag)?);
        if cache.snapshot(&self.commit).join(file).is_file() {
            return Ok(());
        }
        if !blob.is_file() {
            let partial = blob.with_file_name(format!("{}.incomplete", self.etag));
            let mut furthest = fs::metadata(&partial).map_or(0, |it| it.len());
            report(0);
            http.retrying(|gained| {
                let result = self.append(http, path, &partial, &report);
                let now = fs::metadata(&partial)?.len();
                (*gained, furthest) = (now > furthest, furthest.max(now));
                result
            })?;
            fs::rename(&partial, &blob)?;
            report(self.size);
        }
        Ok(cache.link(&self.etag, &self.commit, file)?)
    }

    fn append(
        &self,
        http: &Http,
        path: &[&str],
        partial: &Path,
        report: impl Fn(u64),
    ) -> Result<(), Failure> {
        let mut file = File::options().create(true).append(true).open(partial)?;
        let mut done = file.metadata()?.len();
        if done < self.size {
            let mut body = http.get(path, done)?;
            if body.status() != StatusCode::PARTIAL_CONTENT {
                file.set_len(0)?;
                done = 0;
            }
            let mut buffer = vec![0; BUFFER_BYTES];
            while done < self.size {
                report(done);
                let broken = |cause: String| Failure::Passing(cause, None);
                let count = (body.read(&mut buffer))
                    .map_err(|_| broken("the connection broke or fell silent".into()))?;
                if count == 0 {
                    return Err(broken(format!("it ended at {done} of {} bytes", self.size)));
                }
                file.write_all(&buffer[..count])?;
                done += count as u64;
            }
        }
        if done != self.size || !self.has_its_hash(partial)? {
            file.set_len(0)?;
            return Err(Failure::Passing("it arrived damaged".into(), None));
        }
        Ok(file.sync_all()?)
    }

    fn has_its_hash(&self, path: &Path) -> std::io::Result<bool> {
        if self.etag.len() != 64 || !self.etag.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Ok(true);
        }
        let (mut file, mut hash) = (File::open(path)?, Sha256::new());
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        let digits = String::from_iter(hash.finalize().iter().map(|byte| format!("{byte:02x}")));
        Ok(digits.eq_ignore_ascii_case(&self.etag))
    }
}
