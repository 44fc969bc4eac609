//! Which back end serves each function, or why none does.

use serde_json::{Value, json};

use crate::error::Error;
use crate::settings::{BucketUrl, WebSettings};
use crate::{bucket, corpus, serper};

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Serper,
    Corpus,
    /// From this machine.
    Fetch,
    /// Nobody asked for it.
    Off(String),
    /// The user asked for Serper, and a credential is missing.
    Broken(String),
}

impl Route {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Serper | Self::Broken(_) => "serper",
            Self::Corpus => "corpus",
            Self::Fetch => "fetch",
            Self::Off(_) => "off",
        }
    }

    /// A script may go on without what is off, but not without what the user counts on.
    pub fn usable(&self) -> Result<&Self, Error> {
        match self {
            Self::Off(reason) => Err(Error::Refused(reason.clone())),
            Self::Broken(reason) => Err(Error::Unusable(reason.clone())),
            _ => Ok(self),
        }
    }
}

pub struct Routes {
    pub text_search: Route,
    pub image_search: Route,
    /// For a URL that the corpus does not hold.
    pub visit: Route,
}

impl Routes {
    pub fn new(settings: &WebSettings, offline: bool) -> Self {
        let wanted = settings.uses_serper();
        let local = |reason: &str| match &settings.corpus {
            Some(_) => Route::Corpus,
            None => Route::Off(reason.into()),
        };
        let text_search = match serper::key() {
            _ if offline => {
                local("vlrig is offline (--offline or HF_HUB_OFFLINE); give --corpus DIR")
            }
            Ok(_) if wanted => Route::Serper,
            Err(reason) if wanted => Route::Broken(reason),
            _ if settings.serper.is_some() => {
                local("Serper is off; set serper = true under [web], or give --corpus DIR")
            }
            _ => local("no search is configured; set SERPER_API_KEY, or give --corpus DIR"),
        };
        let image_search = match (&text_search, &settings.bucket) {
            (Route::Serper, Some(bucket)) => (BucketUrl::parse(bucket))
                .and_then(|url| bucket::check_credentials(&url))
                .map_or_else(Route::Broken, |()| Route::Serper),
            (Route::Serper | Route::Broken(_), None) => local(
                "Lens reads a picture from a public URL; set bucket under [web], or give --corpus DIR",
            ),
            (other, _) => other.clone(),
        };
        let visit = match &text_search {
            _ if settings.fetch && !offline => Route::Fetch,
            Route::Off(reason) if !offline => {
                Route::Off(format!("{reason}, or set fetch = true under [web]"))
            }
            other => other.clone(),
        };
        Self {
            text_search,
            image_search,
            visit,
        }
    }

    pub fn all(&self) -> [(&'static str, &Route); 3] {
        [
            ("textSearch", &self.text_search),
            ("imageSearch", &self.image_search),
            ("visit", &self.visit),
        ]
    }

    pub fn search_types(&self) -> &'static [&'static str] {
        match self.text_search {
            Route::Serper | Route::Broken(_) => &serper::SEARCH_TYPES,
            Route::Off(_) => &[],
            _ => &corpus::SEARCH_TYPES,
        }
    }

    /// What `webServices` returns.
    pub fn for_script(&self) -> Value {
        let mut services = json!({});
        for (function, route) in self.all() {
            services[function] = match route {
                Route::Off(reason) => json!({ "available": false, "reason": reason }),
                // A harness that did without it would score silently worse; using it fails loudly.
                _ => json!({ "available": true }),
            };
        }
        services["searchTypes"] = json!(self.search_types());
        services
    }
}
