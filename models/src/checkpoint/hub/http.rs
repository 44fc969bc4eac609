//! Requests to the Hub, which time out, are tried again, and wait as long as it asks.

use std::error::Error as _;
use std::time::Duration;
use std::{fs, io, thread};

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{ACCEPT_ENCODING, RANGE};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};

use super::cache::{home, variable};
use crate::types::{Event, Observer};

/// In a row, with nothing gained between them.
const TRIES: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The Hub counts requests over five minutes.
const MAX_WAIT_SECONDS: u64 = 600;
const SILENT_SECONDS: f64 = 30.0;

pub enum Failure {
    /// The repository or revision lacks the file. The commit is given if the Hub named it.
    Absent(Option<String>),
    Gated,
    /// The Hub answers alike for private repositories and those that do not exist.
    Refused,
    /// Another try may succeed, after the wait that the Hub asked for if it did.
    Passing(String, Option<u64>),
    Lasting(String),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        // The address may be a signed one.
        let error = error.without_url();
        let causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let cause = (causes.last()).map_or_else(|| error.to_string(), ToString::to_string);
        match error.is_builder() || error.is_redirect() {
            true => Self::Lasting(cause),
            false => Self::Passing(cause, None),
        }
    }
}

/// Of the disk.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Lasting(error.to_string())
    }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub struct Http {
    endpoint: Url,
    token: Option<String>,
    /// It stops at a redirect to where a file is stored, as that one has the file's commit and hash.
    asking: Client,
    fetching: Client,
    observer: Observer,
}

impl Http {
    pub fn new(observer: &Observer) -> Result<Self, Failure> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let endpoint = (Url::parse(&endpoint).ok())
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| Failure::Lasting("HF_ENDPOINT is not an http or https URL".into()))?;
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|it| it.trim().parse().ok());
        let seconds = seconds.filter(|it| *it > 0.0).unwrap_or(SILENT_SECONDS);
        // The blocking client's limit is on each read, and not on the whole body.
        let client = |policy| {
            (Client::builder().timeout(Duration::from_secs_f64(seconds.min(86_400.0))))
                .user_agent(concat!("vlrig/", env!("CARGO_PKG_VERSION")))
                .redirect(policy)
                .build()
        };
        let origin = endpoint.origin();
        let within_hub = Policy::custom(move |attempt| {
            match attempt.url().origin() == origin && attempt.previous().len() < 10 {
                true => attempt.follow(),
                false => attempt.stop(),
            }
        });
        let stored = || {
            let path = variable("HF_TOKEN_PATH").map_or_else(|| home().join("token"), Into::into);
            fs::read_to_string(path).ok()
        };
        let token = (variable("HF_TOKEN").or_else(stored))
            .map(|token| token.trim().to_string())
            .filter(|it| !it.is_empty() && variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_none());
        Ok(Self {
            endpoint,
            token,
            asking: client(within_hub)?,
            fetching: client(Policy::default())?,
            observer: observer.clone(),
        })
    }

    pub fn head(&self, path: &[&str]) -> Result<Response, Failure> {
        send(self.request(&self.asking, Method::HEAD, path))
    }

    /// The body from byte `start` on, unless the server ignores that and answers 200.
    pub fn get(&self, path: &[&str], start: u64) -> Result<Response, Failure> {
        let request = self.request(&self.fetching, Method::GET, path);
        send(match start {
            0 => request,
            _ => request.header(RANGE, format!("bytes={start}-")),
        })
    }

    /// reqwest drops the token when it is redirected to another host.
    fn request(&self, client: &Client, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = (client.request(method, url)).header(ACCEPT_ENCODING, "identity");
        (self.token.iter()).fold(request, RequestBuilder::bearer_auth)
    }

    /// `attempt` sets its argument if it got further than the attempts before it.
    pub fn retrying<T>(
        &self,
        mut attempt: impl FnMut(&mut bool) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut failures = 0;
        loop {
            let mut gained = false;
            let (cause, asked) = match attempt(&mut gained) {
                Err(Failure::Passing(cause, asked)) => (cause, asked),
                settled => return settled,
            };
            failures = if gained { 1 } else { failures + 1 };
            thread::sleep(match asked {
                Some(seconds) if seconds > MAX_WAIT_SECONDS => {
                    let cause = format!("{cause}, and asks for a wait of {seconds} s");
                    return Err(Failure::Lasting(cause));
                }
                _ if failures == TRIES => return Err(Failure::Lasting(cause)),
                Some(seconds) => {
                    let note = format!("Waiting {seconds} s, as the Hub asks.");
                    (self.observer)(Event::Note(&note));
                    Duration::from_secs(seconds) + FIRST_WAIT
                }
                None => FIRST_WAIT * 3u32.pow(failures - 1),
            });
        }
    }
}

fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let response = request.send()?;
    let (status, code) = (response.status(), header(&response, "x-error-code"));
    let cause = format!("the Hub answered {status}");
    Err(match status {
        _ if status.is_success() || status.is_redirection() => return Ok(response),
        _ if code == Some("GatedRepo") => Failure::Gated,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Failure::Refused,
        StatusCode::NOT_FOUND => {
            Failure::Absent(header(&response, "x-repo-commit").map(Into::into))
        }
        StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => {
            Failure::Passing(cause, wait(&response))
        }
        _ if status.is_server_error() => Failure::Passing(cause, wait(&response)),
        _ => Failure::Lasting(cause),
    })
}

/// From `Retry-After: 55`, or from the Hub's own `RateLimit: "resolvers";r=0;t=55`.
fn wait(response: &Response) -> Option<u64> {
    let limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
    let own = header(response, "ratelimit").filter(|_| limited);
    let own = own.and_then(|it| {
        it.split(';')
            .find_map(|part| part.trim().strip_prefix("t="))
    });
    (own.or(header(response, "retry-after"))?.trim().parse()).ok()
}
