//! What the clients of hosted models and of the web share.

mod secrets;
mod transport;
mod wait;

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, redirect};
use tokio::runtime::Runtime;
use url::{Url, form_urlencoded};

pub use secrets::Secrets;
pub use transport::{Fault, LARGEST_BODY, Response, Transport};
pub use wait::asked_wait;

/// How often a wait asks whether it is still wanted.
pub const POLL: Duration = Duration::from_millis(200);

/// The settings of every client, to be finished by [`build`].
pub fn client() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("vlrig/", env!("CARGO_PKG_VERSION")))
        // A redirect would take a request, and perhaps its key, to a place that nobody checked.
        .redirect(redirect::Policy::none())
        // Minutes pass between requests, with no runtime awake to see a kept connection close.
        .pool_max_idle_per_host(0)
}

pub fn build(client: ClientBuilder) -> Result<Client, String> {
    client.build().map_err(|error| not_set_up(&error))
}

/// It has no threads of its own, and runs only while a caller blocks on it.
pub fn runtime() -> Result<Runtime, String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.map_err(|error| not_set_up(&error))
}

fn not_set_up(error: &dyn Error) -> String {
    format!("cannot set up HTTP: {}", root_cause(error))
}

/// The outer errors say only that a request failed.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

pub fn percent_decoded(text: &str) -> String {
    // `url` decodes only queries, where these two characters have meanings of their own.
    let query = format!("={}", text.replace('+', "%2B").replace('&', "%26"));
    let pairs = form_urlencoded::parse(query.as_bytes());
    pairs.map(|(_, value)| value).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_percent_signs_are_decoded() {
        assert_eq!(
            super::percent_decoded("a+b&c=d%20%C3%A9%zz"),
            "a+b&c=d é%zz"
        );
        assert_eq!(super::percent_decoded(""), "");
    }
}
