//! Search and pages for harnesses: Serper, a local corpus, and guarded fetching.
//!
//! Nothing here opens a connection or reads a corpus until a script calls for it. A
//! [`Error::Refused`] is something that the model can mend with another query or URL; anything
//! wrong with a service, a key or the corpus fails the question.

mod abandoned;
mod address;
mod bucket;
mod call;
mod corpus;
mod document;
mod error;
mod fetch;
mod found;
mod html;
mod listings;
mod pictures;
#[cfg(test)]
mod properties;
mod routes;
mod serper;
mod settings;
mod status;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use url::Url;
use vlrig_media::encode_jpeg;
use vlrig_models::{Engine, Image};
use vlrig_providers::Semaphore;

use abandoned::Abandoned;
use bucket::Bucket;
use corpus::{Corpus, Folder};
use document::{Document, Format};
use fetch::{Fetcher, Wanted};
use routes::{Route, Routes};
use serper::Serper;

pub use address::Allowance;
pub use call::{PendingCall, Request};
pub use error::Error;
pub use found::{Found, Hit, Page, one_line};
pub use settings::WebSettings;
pub use status::check_web;

const LARGEST_PAGE: usize = 8 << 20;
/// Google reads 32 words of a query.
const LONGEST_QUERY: usize = 2000;
const LONGEST_LENT_SIDE: u32 = 2048;
const LENT_QUALITY: u8 = 90;

/// Made on first use. A failure is not remembered, so the next use tries again.
struct Lazy<T>(OnceLock<T>, Mutex<()>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(OnceLock::new(), Mutex::new(()))
    }
}

impl<T> Lazy<T> {
    fn get<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let _alone = self.1.lock().unwrap_or_else(PoisonError::into_inner);
        match self.0.get() {
            Some(made) => Ok(made),
            None => make().map(|made| self.0.get_or_init(|| made)),
        }
    }
}

/// A variable that is set to something, less the line end that a file may have left on it.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// A variable that is fit to send in a header. The error does not repeat it.
fn credential(name: &str) -> Result<Option<String>, String> {
    match variable(name) {
        Some(value) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => Err(format!(
            "{name} holds a space or another character that no key has; set it to the key alone"
        )),
        value => Ok(value),
    }
}

/// What a [`Web`] depends on in an engine: being offline, the cache folder and the embedder.
type Surroundings = (bool, Option<PathBuf>, String);

pub struct Web {
    settings: WebSettings,
    surroundings: Surroundings,
    routes: Routes,
    turns: Semaphore,
    corpus: Option<Folder>,
    serper: Lazy<Serper>,
    bucket: Lazy<Bucket>,
    fetcher: Lazy<Fetcher>,
}

impl Web {
    /// One serves all runners with these settings, such as a search's many candidates.
    pub fn shared(settings: &WebSettings, engine: &Engine) -> Result<Arc<Self>, String> {
        static ALL: Mutex<Vec<Arc<Web>>> = Mutex::new(Vec::new());
        let own = engine.settings();
        let surroundings = (own.offline, own.cache_dir.clone(), own.embedder.clone());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same =
            |web: &&Arc<Web>| web.settings == *settings && web.surroundings == surroundings;
        if let Some(web) = all.iter().find(is_same) {
            return Ok(web.clone());
        }
        settings.check()?;
        let web = Arc::new(Self {
            settings: settings.clone(),
            surroundings,
            routes: Routes::new(settings, own.offline),
            turns: Semaphore::new(settings.concurrency),
            corpus: (settings.corpus.clone()).map(|folder| Folder::new(folder, engine)),
            serper: Lazy::default(),
            bucket: Lazy::default(),
            fetcher: Lazy::default(),
        });
        all.push(web.clone());
        Ok(web)
    }

    /// What `webServices` returns: which functions are available, and why any is not.
    pub fn services(&self) -> serde_json::Value {
        self.routes.for_script()
    }

    /// The corpus, if `route` leads to it.
    fn local(&self, route: &Route) -> Result<Option<Arc<Corpus>>, Error> {
        match route.usable()? {
            Route::Corpus => self.corpus(),
            _ => Ok(None),
        }
    }

    fn corpus(&self) -> Result<Option<Arc<Corpus>>, Error> {
        let corpus = self.corpus.as_ref().map(Folder::current);
        corpus.transpose().map_err(Error::Unusable)
    }

    fn serper(&self) -> Result<&Serper, Error> {
        (self.serper.get(|| Serper::new(&self.settings))).map_err(Error::Unusable)
    }

    fn bucket(&self) -> Result<&Bucket, String> {
        self.bucket.get(|| Bucket::new(&self.settings))
    }

    fn fetcher(&self) -> Result<&Fetcher, Error> {
        let make = || Fetcher::new(self.settings.allow_private.clone());
        self.fetcher.get(make).map_err(Error::Failed)
    }

    fn text_search(
        &self,
        query: &str,
        kind: &str,
        engine: &Engine,
        abandoned: &Abandoned,
    ) -> Result<Found, Error> {
        let (local, types) = (
            self.local(&self.routes.text_search)?,
            self.routes.search_types(),
        );
        if !types.contains(&kind) {
            return Err(Error::Refused(format!(
                "there is no search type \"{kind:.40}\"; there are {}",
                types.join(", ")
            )));
        }
        if query.trim().is_empty() || query.chars().nth(LONGEST_QUERY).is_some() {
            return Err(Error::Refused(format!(
                "a query must have from 1 to {LONGEST_QUERY} characters"
            )));
        }
        self.with_pictures(match local {
            Some(corpus) if kind == "images" => {
                corpus.search_pictures(|| engine.embed_texts(&[query.into()]), engine)?
            }
            Some(corpus) => corpus.search_pages(query, engine)?,
            None => self.serper()?.search(query, kind, abandoned)?,
        })
    }

    fn image_search(
        &self,
        image: Image,
        engine: &Engine,
        abandoned: &Abandoned,
    ) -> Result<Found, Error> {
        if let Some(corpus) = self.local(&self.routes.image_search)? {
            let hits = corpus.search_pictures(|| engine.embed_images(&[image]), engine)?;
            return self.with_pictures(hits);
        }
        let (serper, bucket) = (self.serper()?, self.bucket().map_err(Error::Unusable)?);
        // Encoded anew, so that neither the file's name nor its metadata leaves the machine.
        let jpeg = encode_jpeg(&image.shrunk_to(LONGEST_LENT_SIDE).pixels()?, LENT_QUALITY)
            .map_err(|error| Error::Failed(format!("cannot encode the picture: {error}")))?;
        let hits = bucket.lend(jpeg, |url| serper.lens(url, abandoned));
        self.with_pictures(hits.map_err(Error::Unusable)??)
    }

    fn with_pictures(&self, mut hits: Vec<Hit>) -> Result<Found, Error> {
        let mut dropped = Vec::new();
        if hits.iter().any(|hit| !hit.picture_urls.is_empty()) {
            let timeout = Duration::from_secs_f64(self.settings.picture_timeout);
            dropped = pictures::attach(&mut hits, self.fetcher()?, timeout);
        }
        Ok(Found::Hits { hits, dropped })
    }

    fn visit(&self, url: &str, engine: &Engine, abandoned: &Abandoned) -> Result<Found, Error> {
        let route = self.routes.visit.usable()?;
        let url = address::parse(url).map_err(Error::Refused)?;
        let refused =
            |cause: String| Error::Refused(format!("cannot visit {:.200}: {cause}", url.as_str()));
        let saved = self.corpus()?.map(|corpus| corpus.page(&url, engine));
        let page = match saved.transpose()?.flatten() {
            Some(page) => page,
            None if *route == Route::Corpus || url.scheme() == corpus::SCHEME => {
                let cause = "the corpus has no such page; use a URL that a search gave";
                return Err(refused(cause.into()));
            }
            None => {
                // Serper looks names up itself, but is not asked for what is plainly private.
                self.settings.allow_private.admit(&url).map_err(refused)?;
                let page = match route {
                    Route::Fetch => self.fetch_page(self.fetcher()?, &url),
                    _ => self.serper()?.scrape(&url, abandoned)?,
                };
                page.and_then(Page::with_content).map_err(refused)?
            }
        };
        Ok(Found::Page(page.cut_to(self.settings.page_characters)))
    }

    fn fetch_page(&self, fetcher: &Fetcher, url: &Url) -> Result<Page, String> {
        let wanted = Wanted {
            accept: "text/html, application/xhtml+xml, text/*;q=0.8, application/json;q=0.5",
            largest_bytes: LARGEST_PAGE,
            timeout: Duration::from_secs_f64(self.settings.page_timeout),
        };
        let fetched = fetcher.get(url, &wanted)?;
        let mut fields = fetched.content_type.split(';').map(str::trim);
        let format = match fields.next().unwrap_or_default() {
            "text/html" | "application/xhtml+xml" | "" => Format::Html,
            "text/markdown" => Format::Markdown,
            kind if kind.starts_with("text/")
                || kind.ends_with("json")
                || kind.ends_with("xml") =>
            {
                Format::Text
            }
            kind => {
                return Err(format!(
                    "it is {:.60}, and only text and HTML are read",
                    kind.escape_debug().to_string()
                ));
            }
        };
        let charset = fields.find_map(|field| field.strip_prefix("charset="));
        let charset = charset.map(|label| label.trim_matches('"'));
        let document = Document::read(&fetched.body, format, charset)?;
        Ok(Page::new(fetched.url, &document.title, document.text))
    }
}
