//! What the clients of hosted models and of the web share.

mod retry_after;
mod secrets;
mod transport;

use std::error::Error;
use std::net::IpAddr;

use reqwest::{Client, ClientBuilder, redirect};
use tokio::runtime::Runtime;
use url::Url;

pub use retry_after::retry_after;
pub use secrets::Secrets;
pub use transport::{Accumulate, MAX_BODY_BYTES, Response, Transport, TransportError};

/// The settings of every client, to be finished by [`build`].
pub fn client() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("vlrig/", env!("CARGO_PKG_VERSION")))
        // A redirect would take a request, and perhaps its key, to a place that nobody checked.
        .redirect(redirect::Policy::none())
        // Minutes pass between requests, with no runtime awake to see a kept connection close.
        .pool_max_idle_per_host(0)
}

/// An error gives the cause, such as a system without certificates.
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

/// Whether the URL names this machine, as far as can be told without a look-up.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
