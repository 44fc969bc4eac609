//! Sends each call to its back end, which is set up on first use.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use serde_json::{Value, json};
use vlrig_media::encode_jpeg;
use vlrig_models::{Engine, Image, Role};
use vlrig_providers::Semaphore;

use crate::bucket::Bucket;
use crate::call::{PendingCall, Request};
use crate::corpus::{Corpus, Folder};
use crate::error::Error;
use crate::fetch::Fetcher;
use crate::results::{CORPUS_SCHEME, Found, Hit, Page};
use crate::routes::{Route, Routes};
use crate::serper::Serper;
use crate::settings::WebSettings;
use crate::{address, pictures};

/// Google reads 32 words of a query.
const MAX_QUERY_CHARS: usize = 2000;
const MAX_UPLOAD_SIDE: u32 = 2048;
const UPLOAD_QUALITY: u8 = 90;

/// What a [`Web`] depends on in an engine: being offline, the cache folder and the embedder.
type EngineKey = (bool, Option<PathBuf>, String);

/// The back ends of `textSearch`, `imageSearch` and `visit`.
pub struct Web {
    settings: WebSettings,
    engine_key: EngineKey,
    routes: Routes,
    permits: Semaphore,
    corpus: Option<Folder>,
    serper: OnceCell<Serper>,
    bucket: OnceCell<Bucket>,
    fetcher: OnceCell<Fetcher>,
}

impl Web {
    /// One serves all runners with these settings, such as a search's many candidates.
    pub fn shared(settings: &WebSettings, engine: &Engine) -> Result<Arc<Self>, String> {
        static ALL: Mutex<Vec<Arc<Web>>> = Mutex::new(Vec::new());
        let own = engine.settings();
        let engine_key = (
            own.offline,
            own.cache_dir.clone(),
            own.model_name(Role::Embedder).to_owned(),
        );
        let mut all = ALL.lock();
        let is_same = |web: &&Arc<Web>| web.settings == *settings && web.engine_key == engine_key;
        if let Some(web) = all.iter().find(is_same) {
            return Ok(web.clone());
        }
        settings.check()?;
        let web = Arc::new(Self {
            settings: settings.clone(),
            engine_key,
            routes: Routes::new(settings, own.offline),
            permits: Semaphore::new(settings.concurrency),
            corpus: (settings.corpus.clone()).map(|folder| Folder::new(folder, engine)),
            serper: OnceCell::default(),
            bucket: OnceCell::default(),
            fetcher: OnceCell::default(),
        });
        all.push(web.clone());
        Ok(web)
    }

    /// What `webServices` repermits: which functions are available, and why any is not.
    pub fn services(&self) -> Value {
        self.routes.for_script()
    }

    /// The back end that serves `request`: `serper`, `corpus`, `fetch` or `off`.
    pub fn backend(&self, request: &Request) -> &'static str {
        match request {
            Request::TextSearch { .. } => self.routes.text_search.name(),
            Request::ImageSearch(_) => self.routes.image_search.name(),
            Request::Visit(_) => self.routes.visit.name(),
        }
    }

    /// The call begins once fewer than `concurrency` others are under way. It ends early if
    /// `engine`'s token is cancelled.
    pub fn start(self: Arc<Self>, request: Request, engine: &Engine) -> Result<PendingCall, Error> {
        let uploads =
            matches!(request, Request::ImageSearch(_)) && self.routes.image_search == Route::Serper;
        PendingCall::spawn(engine, uploads, move |engine| {
            let (_permit, started) = (self.permits.acquire(), Instant::now());
            (self.serve(request, engine), started.elapsed())
        })
    }

    /// What results depend on, for the record of a run; null if nothing is configured. A key that
    /// merely lies in the environment counts only if `is_used`. This reads the corpus, unless its
    /// digest is cached, and from then on this process does not follow changes to it.
    pub fn identity(&self, is_used: impl FnOnce() -> bool) -> Value {
        let settings = &self.settings;
        let is_configured = settings.corpus.is_some()
            || settings.serper == Some(true)
            || settings.fetch
            || !settings.summariser.is_empty();
        if !(is_configured || self.routes.text_search == Route::Serper && is_used()) {
            return Value::Null;
        }
        let mut identity = json!({
            "summariser": Some(&settings.summariser).filter(|name| !name.is_empty()),
            "page_characters": settings.page_characters,
        });
        if let Some(address) = vlrig_providers::address(&settings.summariser) {
            identity["summariser_address"] = address.into();
        }
        let keys = ["text_search", "image_search", "visit"];
        for (key, (_, route)) in keys.into_iter().zip(self.routes.all()) {
            identity[key] = route.name().into();
        }
        // One that cannot be read fails the questions that use it, with the reason.
        let digest = |folder: &Folder| folder.pin().unwrap_or_else(|_| "unreadable".into());
        identity["corpus"] = json!(self.corpus.as_ref().map(digest));
        identity
    }

    fn serve(&self, request: Request, engine: &Engine) -> Result<Found, Error> {
        // It may have been cancelled while it waited for a permit.
        if engine.cancellation().is_cancelled() {
            return Err(Error::CANCELLED);
        }
        match request {
            Request::TextSearch { query, kind } => self.text_search(&query, &kind, engine),
            Request::ImageSearch(image) => self.image_search(image, engine),
            Request::Visit(url) => self.visit(&url, engine),
        }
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
        (self.serper.get_or_try_init(|| Serper::new(&self.settings))).map_err(Error::Unusable)
    }

    fn bucket(&self) -> Result<&Bucket, String> {
        self.bucket.get_or_try_init(|| Bucket::new(&self.settings))
    }

    fn fetcher(&self) -> Result<&Fetcher, Error> {
        let make = || Fetcher::new(self.settings.allow_private.clone());
        self.fetcher.get_or_try_init(make).map_err(Error::Failed)
    }

    fn text_search(&self, query: &str, kind: &str, engine: &Engine) -> Result<Found, Error> {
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
        if query.trim().is_empty() || query.chars().nth(MAX_QUERY_CHARS).is_some() {
            return Err(Error::Refused(format!(
                "a query must have from 1 to {MAX_QUERY_CHARS} characters"
            )));
        }
        self.with_pictures(match local {
            Some(corpus) if kind == "images" => {
                corpus.search_pictures(|| engine.embed_texts(&[query.into()]), engine)?
            }
            Some(corpus) => corpus.search_pages(query, engine)?,
            None => self.serper()?.search(query, kind, engine.cancellation())?,
        })
    }

    fn image_search(&self, image: Image, engine: &Engine) -> Result<Found, Error> {
        if let Some(corpus) = self.local(&self.routes.image_search)? {
            let hits = corpus.search_pictures(|| engine.embed_images(&[image]), engine)?;
            return self.with_pictures(hits);
        }
        let (serper, bucket) = (self.serper()?, self.bucket().map_err(Error::Unusable)?);
        // Encoded anew, so that neither the file's name nor its metadata leaves the machine.
        let jpeg = encode_jpeg(&image.shrunk_to(MAX_UPLOAD_SIDE).pixels()?, UPLOAD_QUALITY)
            .map_err(|error| Error::Failed(format!("cannot encode the picture: {error}")))?;
        let hits = bucket.with_signed_url(jpeg, |url| serper.lens(url, engine.cancellation()));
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

    fn visit(&self, url: &str, engine: &Engine) -> Result<Found, Error> {
        let route = self.routes.visit.usable()?;
        let url = address::parse(url).map_err(Error::Refused)?;
        let refused =
            |cause: String| Error::Refused(format!("cannot visit {:.200}: {cause}", url.as_str()));
        let saved = self.corpus()?.map(|corpus| corpus.page(&url, engine));
        let page = match saved.transpose()?.flatten() {
            Some(page) => page,
            None if *route == Route::Corpus || url.scheme() == CORPUS_SCHEME => {
                let cause = "the corpus has no such page; use a URL that a search gave";
                return Err(refused(cause.into()));
            }
            None => {
                // Serper looks names up itself, but is not asked for what is plainly private.
                self.settings.allow_private.admit(&url).map_err(refused)?;
                let page = match route {
                    Route::Fetch => {
                        let timeout = Duration::from_secs_f64(self.settings.page_timeout);
                        self.fetcher()?.page(&url, timeout)
                    }
                    _ => self.serper()?.scrape(&url, engine.cancellation())?,
                };
                page.and_then(Page::with_content).map_err(refused)?
            }
        };
        Ok(Found::Page(page.cut_to(self.settings.page_characters)))
    }
}

/// One line on which back end serves each web function, and why any is off. It is an error if one
/// that the settings ask for cannot work. This indexes the corpus, but opens no connection.
pub fn check_web(settings: &WebSettings, engine: &Engine) -> Result<String, String> {
    let web = Web::shared(settings, engine)?;
    let mut groups: Vec<(Vec<&str>, String)> = Vec::new();
    if web.routes.image_search == Route::Serper {
        web.bucket()?;
    }
    for (function, route) in web.routes.all() {
        let detail = match (route, &web.corpus) {
            (Route::Broken(reason), _) => return Err(reason.clone()),
            (Route::Off(reason), _) => format!("off ({reason})"),
            (Route::Corpus, Some(folder)) => {
                format!("the corpus {}", folder.current()?.describe(engine)?)
            }
            (Route::Fetch, _) => "fetched from this machine".into(),
            _ => "Serper (not tried, since that spends credit)".into(),
        };
        match groups.iter_mut().find(|(_, known)| *known == detail) {
            Some((functions, _)) => functions.push(function),
            None => groups.push((vec![function], detail)),
        }
    }
    let line = |(functions, detail): (Vec<&str>, _)| format!("{}: {detail}", functions.join(", "));
    Ok(Vec::from_iter(groups.into_iter().map(line)).join("; "))
}
