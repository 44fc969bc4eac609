//! One HTTP exchange, bounded in time and size, behind a blocking call.

use std::error::Error;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Url, redirect};
use serde_json::Value;
use tokio::runtime::{self, Runtime};

use super::endpoint::Endpoint;

/// Many times the longest reply that a model writes.
pub(super) const LARGEST_BODY: usize = 8 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Transport {
    http: reqwest::Client,
    runtime: Runtime,
    url: Url,
    timeout: Duration,
}

pub(super) struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    /// A body that is not JSON is held as a string.
    pub body: Value,
}

impl Response {
    /// JSON is written afresh, so that a key in it is escaped in the one way that `Secrets` knows.
    pub fn text(&self) -> String {
        (self.body.as_str()).map_or_else(|| self.body.to_string(), str::to_owned)
    }
}

pub(super) enum Fault {
    Unreachable(String),
    Broken(String),
    TimedOut(Duration),
    TooLarge,
}

impl Transport {
    pub fn new(endpoint: &Endpoint, timeout: Duration) -> Result<Self, String> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("vlrig/", env!("CARGO_PKG_VERSION")))
            .default_headers(endpoint.headers.clone())
            // A redirect would take the prompt, and perhaps the key, where the user did not send it.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            // Minutes pass between requests, with no runtime awake to see a kept connection close.
            .pool_max_idle_per_host(0);
        if endpoint.is_loopback() {
            // A cluster's `http_proxy` would look for the server on the proxy's own machine.
            builder = builder.no_proxy();
        }
        let failed = |error: &dyn Error| format!("cannot set up HTTP: {}", root_cause(error));
        Ok(Self {
            http: builder.build().map_err(|error| failed(&error))?,
            runtime: (runtime::Builder::new_current_thread().enable_all().build())
                .map_err(|error| failed(&error))?,
            url: endpoint.url.clone(),
            timeout,
        })
    }

    pub fn post(&self, body: &Value) -> Result<Response, Fault> {
        self.runtime.block_on(async {
            let exchange = tokio::time::timeout(self.timeout, self.exchange(body));
            exchange.await.unwrap_or(Err(Fault::TimedOut(self.timeout)))
        })
    }

    async fn exchange(&self, body: &Value) -> Result<Response, Fault> {
        let mut response = self.http.post(self.url.clone()).json(body).send().await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > LARGEST_BODY {
                return Err(Fault::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: serde_json::from_slice(&body)
                .unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
        })
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        if error.is_connect() {
            Self::Unreachable(root_cause(&error))
        } else {
            Self::Broken(root_cause(&error))
        }
    }
}

/// The outer errors say only that a request failed.
fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
