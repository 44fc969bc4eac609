//! A script's requests to the web, each noted in the trace.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlrig_web::{Error, Found, PendingCall, Request, Web, one_line};

use crate::host::{CANCELLED, Denial, Host, Started};
use crate::outcome::Phase;
use crate::protocol::HandleId;
use crate::runner::Runner;

/// Each leaves up to ten decoded pictures in the host, where the script's limit does not reach.
const MAX_PICTURE_SEARCHES: usize = 32;

/// An import or a call of one of the functions, as opposed to the same word in a sentence.
static USES_WEB: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\b(textSearch|imageSearch|webServices)\b|\bvisit\(|import\s*\{[^}]*\bvisit\b")
        .expect("the pattern is valid")
});

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WebRequest {
    TextSearch { query: String, kind: String },
    ImageSearch(HandleId),
    Visit(String),
}

/// One `textSearch`, `imageSearch` or `visit`, whatever came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WebCall {
    pub phase: Phase,
    /// `text_search`, `image_search` or `visit`.
    pub call: String,
    /// `serper`, `corpus`, `fetch` or `off`.
    pub backend: String,
    /// The query, the picture's size or the URL.
    pub input: String,
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub search_type: Option<String>,
    /// Of each hit, or of the page.
    pub urls: Vec<String>,
    /// The length of the page's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub characters: Option<usize>,
    /// For each result's picture that could not be had, its URL and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_pictures: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub seconds: f64,
}

/// A call that is under way. Dropping it abandons the call.
pub struct Browsing {
    record: Box<WebCall>,
    /// A call that is refused at once is still traced in its turn.
    call: Result<PendingCall, Denial>,
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(message) => Self::Refused(message),
            Error::Failed(message) => Self::Failed(message),
            Error::Unusable(message) => Self::Unusable(message),
            Error::Engine(error) => error.into(),
        }
    }
}

impl Runner {
    /// What the results of the web functions depend on, as [`Web::identity`] gives it.
    pub fn web_identity(&self) -> Value {
        let harness = self.harness();
        let is_used = || {
            harness.files().any(|(_, source)| USES_WEB.is_match(source))
                || (harness.library().into_iter()).any(|(_, source)| USES_WEB.is_match(source))
        };
        Web::shared(&self.limits().web, self.engine())
            .map_or(Value::Null, |web| web.identity(is_used))
    }
}

impl Host<'_> {
    pub fn web_services(&self) -> Result<Value, String> {
        Ok(Web::shared(&self.limits.web, self.engine)?.services())
    }

    pub fn start_browsing(&mut self, request: WebRequest) -> Result<Started, Denial> {
        let web = Web::shared(&self.limits.web, self.engine).map_err(Denial::Unusable)?;
        let request = match request {
            WebRequest::TextSearch { query, kind } => Request::TextSearch { query, kind },
            WebRequest::ImageSearch(id) => Request::ImageSearch(self.handles.image(id)?.clone()),
            WebRequest::Visit(url) => Request::Visit(url),
        };
        let (call, input, search_type, gives_pictures) = match &request {
            Request::TextSearch { query, kind } => (
                "text_search",
                query.clone(),
                Some(one_line(kind, 40)),
                kind == "images",
            ),
            Request::ImageSearch(image) => {
                let (width, height) = image.size();
                ("image_search", format!("{width}x{height}"), None, true)
            }
            Request::Visit(url) => ("visit", url.clone(), None, false),
        };
        let record = Box::new(WebCall {
            phase: self.phase,
            call: call.into(),
            backend: web.backend(&request).into(),
            input: one_line(&input, 2000),
            search_type,
            urls: Vec::new(),
            characters: None,
            dropped_pictures: Vec::new(),
            error: None,
            seconds: 0.0,
        });
        self.picture_searches += usize::from(gives_pictures);
        let call = if gives_pictures && self.picture_searches > MAX_PICTURE_SEARCHES {
            Err(Denial::Refused(format!(
                "a question may make {MAX_PICTURE_SEARCHES} searches that give pictures"
            )))
        } else {
            Ok(web.start(request, self.engine)?)
        };
        Ok(Started::Browsing(Browsing { record, call }))
    }

    /// Waits for the call, adds it to the trace and gives what the script receives.
    pub fn finish_browsing(&mut self, browsing: Browsing) -> Result<Value, Denial> {
        let (result, time) = match browsing.call {
            Ok(call) => {
                let done = call.wait_or_cancel(self.watch.cancelled);
                let (result, time) = done.ok_or_else(|| Denial::Failed(CANCELLED.into()))?;
                (result.map_err(Denial::from), time)
            }
            Err(denial) => (Err(denial), Duration::ZERO),
        };
        let mut record = *browsing.record;
        record.seconds = time.as_secs_f64();
        let result = result.and_then(|found| self.describe_found(found, &mut record));
        if let Err(
            Denial::Refused(error)
            | Denial::Unsuited(error)
            | Denial::Forbidden(error)
            | Denial::OverLimit(error)
            | Denial::Failed(error)
            | Denial::Unusable(error),
        ) = &result
        {
            record.error = Some(error.clone());
        }
        self.trace.web.push(record);
        result
    }

    fn describe_found(&mut self, found: Found, record: &mut WebCall) -> Result<Value, Denial> {
        match found {
            Found::Page(page) => {
                if page.is_from_corpus() {
                    record.backend = "corpus".into();
                }
                record.urls.push(page.url.clone());
                record.characters = Some(page.text.chars().count());
                Ok(json!(page))
            }
            Found::Hits { hits, dropped } => {
                record.dropped_pictures = dropped;
                let mut described = Vec::new();
                for hit in hits {
                    let mut description = json!(hit);
                    if let Some(image) = hit.image {
                        description["image"] = self.handles.add_pixels(image)?;
                    }
                    record.urls.push(hit.url);
                    described.push(description);
                }
                Ok(json!({ "hits": described }))
            }
        }
    }
}
