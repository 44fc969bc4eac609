//! Serper's search, Lens and scraping, with the tries that a busy service needs.
//!
//! Serper reports an error as `{"message", "statusCode"}`. Its status alone does not say whose
//! fault it is: no credit is a 400, and a page that its scraper cannot read is a 500.

pub mod response;

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tracing::info;
use url::Url;
use vlrig_providers::http::{Response, Secrets, Transport, TransportError, retry_after};

use crate::env::{SERPER_KEY, credential};
use crate::error::Error;
use crate::results::{Hit, MAX_HITS, Page};
use crate::settings::WebSettings;
use response::LENS;

pub use response::SEARCH_TYPES;

/// Lens often finds nothing in a picture that it has only just fetched.
const MAX_LENS_TRIES: usize = 4;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub fn key() -> Result<String, String> {
    credential(SERPER_KEY)?
        .ok_or_else(|| format!("serper = true under [web] needs a key; set {SERPER_KEY}"))
}

pub struct Serper {
    search_url: Url,
    scrape_url: Url,
    searcher: Transport,
    scraper: Transport,
    key: String,
    settings: WebSettings,
}

#[derive(Clone, Copy)]
enum Operation<'a> {
    /// Of this type.
    Search(&'a str),
    /// About the picture at this signed URL.
    Lens(&'a Url),
    Scrape,
}

/// What is wrong with one try.
struct FailedTry {
    problem: String,
    blame: Blame,
    /// Whether another try may go better, after the wait that the service asks for.
    retry: Option<Option<Duration>>,
}

#[derive(Clone, Copy)]
enum Blame {
    /// The query or the page, of which the model can choose another.
    Request,
    Service,
    /// The key, the credit or the settings, which later questions share.
    Setup,
}

impl Serper {
    /// Opens no connection.
    pub fn new(settings: &WebSettings) -> Result<Self, String> {
        let key = key()?;
        let mut value =
            HeaderValue::from_str(&key).map_err(|_| format!("{SERPER_KEY} is not a key"))?;
        value.set_sensitive(true);
        let mut headers = HeaderMap::new();
        headers.insert("x-api-key", value);
        let open = |url: &str| {
            let url = Url::parse(url).map_err(|error| error.to_string())?;
            Ok::<_, String>((Transport::new(&url, headers.clone())?, url))
        };
        let (searcher, search_url) = open(&settings.serper_url)?;
        let (scraper, scrape_url) = open(&settings.scrape_url)?;
        Ok(Self {
            search_url,
            scrape_url,
            searcher,
            scraper,
            key,
            settings: settings.clone(),
        })
    }

    /// `kind` is one of [`SEARCH_TYPES`].
    pub fn search(
        &self,
        query: &str,
        kind: &str,
        cancellation: &CancellationToken,
    ) -> Result<Vec<Hit>, Error> {
        let body = json!({ "q": query, "num": MAX_HITS });
        let reply = self.ask(Operation::Search(kind), &body, cancellation)?;
        Ok(response::hits(kind, &reply))
    }

    pub fn lens(&self, picture: &Url, cancellation: &CancellationToken) -> Result<Vec<Hit>, Error> {
        let body = json!({ "url": picture.as_str() });
        for asked in 0..MAX_LENS_TRIES {
            if asked > 0 {
                self.pause(
                    Duration::from_secs_f64(self.settings.retry_wait),
                    cancellation,
                )?;
            }
            let hits = response::hits(
                LENS,
                &self.ask(Operation::Lens(picture), &body, cancellation)?,
            );
            if !hits.is_empty() {
                return Ok(hits);
            }
        }
        Ok(Vec::new())
    }

    /// The inner error says what is wrong with this page.
    pub fn scrape(
        &self,
        url: &Url,
        cancellation: &CancellationToken,
    ) -> Result<Result<Page, String>, Error> {
        match self.ask(
            Operation::Scrape,
            &json!({ "url": url.as_str() }),
            cancellation,
        ) {
            Ok(reply) => Ok(Ok(response::page(url, &reply))),
            Err(Error::Refused(cause)) => Ok(Err(cause)),
            Err(denial) => Err(denial),
        }
    }

    /// Neither the reply nor an error holds a secret.
    fn ask(
        &self,
        operation: Operation,
        body: &Value,
        cancellation: &CancellationToken,
    ) -> Result<Value, Error> {
        let secrets = self.secrets(operation);
        let (mut tries, mut wait) = (1, Duration::from_secs_f64(self.settings.retry_wait));
        loop {
            let failed = match self.post(operation, body, cancellation) {
                Ok(mut response) if response.status == 200 && response.body.is_object() => {
                    secrets.redact_json(&mut response.body);
                    return Ok(response.body);
                }
                Ok(response) => operation.rejected(&response, &secrets),
                Err(error) => operation.unanswered(error, &secrets)?,
            };
            let problem = &failed.problem;
            let message = match failed.retry {
                Some(Some(asked)) if asked > MAX_RETRY_AFTER => format!(
                    "Serper {problem}; it asks for a wait of {} s, so try again later",
                    asked.as_secs()
                ),
                Some(asked) if tries < self.settings.tries => {
                    let pause = asked.unwrap_or(wait);
                    info!(retry = tries, wait = ?pause, "retrying a request to Serper");
                    self.pause(pause, cancellation)?;
                    (tries, wait) = (tries + 1, wait * 2);
                    continue;
                }
                _ if tries > 1 => format!("after {tries} tries, Serper {problem}"),
                _ => format!("Serper {problem}"),
            };
            return Err(match failed.blame {
                Blame::Request => Error::Refused(message),
                Blame::Service => Error::Failed(message),
                Blame::Setup => Error::Unusable(message),
            });
        }
    }

    fn pause(&self, time: Duration, cancellation: &CancellationToken) -> Result<(), Error> {
        (self.searcher.pause(time, cancellation)).ok_or(Error::CANCELLED)
    }

    fn post(
        &self,
        operation: Operation,
        body: &Value,
        cancellation: &CancellationToken,
    ) -> Result<Response, TransportError> {
        let (kind, seconds) = match operation {
            Operation::Scrape => {
                let timeout = Duration::from_secs_f64(self.settings.page_timeout);
                return self
                    .scraper
                    .post(&self.scrape_url, body, timeout, cancellation);
            }
            Operation::Search(kind) => (kind, self.settings.search_timeout),
            Operation::Lens(_) => (LENS, self.settings.page_timeout),
        };
        let mut url = self.search_url.clone();
        url.set_path(&format!("{}/{kind}", url.path().trim_end_matches('/')));
        (self.searcher).post(&url, body, Duration::from_secs_f64(seconds), cancellation)
    }

    fn secrets(&self, operation: Operation) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add(&self.key);
        if let Operation::Lens(picture) = operation {
            let as_sent = picture.query().unwrap_or_default().split('&');
            for ((name, decoded), pair) in picture.query_pairs().zip(as_sent) {
                if ["Credential", "Signature", "Token"]
                    .iter()
                    .any(|end| name.ends_with(end))
                {
                    secrets.add(&decoded);
                    secrets.add(pair.split_once('=').unwrap_or_default().1);
                }
            }
        }
        secrets
    }
}

impl Operation<'_> {
    fn url_key(self) -> &'static str {
        match self {
            Self::Scrape => "scrape_url",
            _ => "serper_url",
        }
    }

    fn rejected(self, response: &Response, secrets: &Secrets) -> FailedTry {
        let (status, own) = (response.status, response.body["message"].as_str());
        let says = |words| own.is_some_and(|message| message.to_lowercase().contains(words));
        // The scraper passes on what a site answered, and any of these may be the site's.
        let is_of_page = matches!(self, Self::Scrape) && own.is_some() && !says("unauthorized");
        let is_busy = matches!(status, 429 | 500 | 502..=504);
        let (blame, remedy) = match (status, self) {
            _ if status == 402 || says("credits") => (Blame::Setup, "; top up the account".into()),
            (401 | 403, _) if !is_of_page => (Blame::Setup, format!("; check {SERPER_KEY}")),
            (429, _) => (Blame::Service, "; lower concurrency under [web]".into()),
            (400..=499, _) if is_of_page => (Blame::Request, String::new()),
            (500, Self::Scrape) if says("scraping failed") => (Blame::Request, String::new()),
            (400, Self::Search(_)) if says("query") => (Blame::Request, String::new()),
            (400, Self::Search(_)) if own.is_some() => (Blame::Service, String::new()),
            (400, Self::Lens(_)) => (
                Blame::Service,
                "; check that the bucket can be reached from the internet".into(),
            ),
            (500.., _) => (Blame::Service, String::new()),
            _ => (
                Blame::Setup,
                format!("; check {} under [web]", self.url_key()),
            ),
        };
        let said = secrets.quote(&own.map_or_else(|| response.text(), String::from));
        let may_pass = is_busy && !matches!(blame, Blame::Setup);
        FailedTry {
            problem: format!("answered HTTP {status}: {said}{remedy}"),
            blame,
            retry: may_pass.then(|| retry_after(&response.headers)),
        }
    }

    fn unanswered(self, error: TransportError, secrets: &Secrets) -> Result<FailedTry, Error> {
        let passing = |problem| FailedTry {
            problem,
            blame: Blame::Service,
            retry: Some(None),
        };
        Ok(match error {
            TransportError::Cancelled => return Err(Error::CANCELLED),
            TransportError::Unreachable(cause) => passing(format!(
                "cannot be reached: {}; check the network and {} under [web]",
                secrets.quote(&cause),
                self.url_key()
            )),
            TransportError::Broken(cause) => {
                passing(format!("broke off the exchange: {}", secrets.quote(&cause)))
            }
            TransportError::TimedOut(limit) => {
                passing(format!("timed out after {} s", limit.as_secs_f64()))
            }
            TransportError::TooLarge => FailedTry {
                problem: "sent more than can be read".into(),
                blame: match self {
                    Self::Scrape => Blame::Request,
                    _ => Blame::Service,
                },
                retry: None,
            },
        })
    }
}
