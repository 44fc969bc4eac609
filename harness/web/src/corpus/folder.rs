//! A corpus as its folder now is. A process that lives long, such as a server, follows its changes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use vlrig_models::Engine;

use super::Corpus;
use super::cache::IndexCache;
use super::files::Files;

/// The folder is left alone for this many times as long as the last look at it took.
const REST_FACTOR: u32 = 20;

pub struct Folder {
    path: PathBuf,
    cache: Arc<IndexCache>,
    seen: Mutex<Option<Seen>>,
}

struct Seen {
    corpus: Arc<Corpus>,
    /// [`Files::stamp`] at the last look.
    stamp: Option<blake3::Hash>,
    /// `None` is never.
    next_look: Option<Instant>,
}

impl Folder {
    pub fn new(path: PathBuf, engine: &Engine) -> Self {
        Self {
            path,
            cache: Arc::new(IndexCache::new(engine)),
            seen: Mutex::default(),
        }
    }

    pub fn current(&self) -> Result<Arc<Corpus>, String> {
        self.look(false)
    }

    /// The digest of the corpus, which from now on stays as it is: a run that has recorded the
    /// digest must not answer from other pages.
    pub fn pin(&self) -> Result<String, String> {
        Ok(self.look(true)?.files.digest.clone())
    }

    fn look(&self, pin: bool) -> Result<Arc<Corpus>, String> {
        let mut seen = self.seen.lock();
        let started = Instant::now();
        if let Some(seen) = &*seen
            && seen.next_look.is_none_or(|time| !pin && started < time)
        {
            return Ok(seen.corpus.clone());
        }
        let known = seen.as_ref();
        let known = known.and_then(|seen| Some((seen.stamp?, &*seen.corpus.files.digest)));
        let (files, took) = Files::list(&self.path, &self.cache, known)?;
        let stamp = files.stamp;
        let corpus = match seen.take() {
            Some(seen) if seen.corpus.files.digest == files.digest => seen.corpus,
            _ => Arc::new(Corpus::new(files, self.cache.clone())),
        };
        *seen = Some(Seen {
            corpus: corpus.clone(),
            stamp,
            next_look: (!pin).then(|| Instant::now() + took * REST_FACTOR),
        });
        Ok(corpus)
    }
}
