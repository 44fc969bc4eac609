//! Fetches a URL that a model or a search result chose, within limits of place, size and time.
//!
//! A name's addresses are checked inside the client's own resolver, so those that pass are the ones
//! connected to, and a name that changes its answer gains nothing. Redirects are followed here, one
//! checked hop at a time. No proxy is used, since it would resolve names out of our sight.

use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, LOCATION};
use reqwest::{Client, Response};
use tokio::runtime::Runtime;
use url::Url;
use vlrig_providers::http::{self, root_cause};

use crate::address::{self, AllowPrivate, NotPublic};
use crate::document::{Document, Format};
use crate::results::Page;

const MAX_REDIRECTS: usize = 5;
const MAX_PAGE_BYTES: usize = 8 << 20;

pub struct Fetcher {
    guarded: Client,
    /// For the hosts that the user allows.
    unguarded: Client,
    allow_private: AllowPrivate,
    runtime: Runtime,
}

pub struct FetchOptions {
    pub accept: &'static str,
    pub max_bytes: usize,
    /// From the first look-up to the last byte, redirects included.
    pub timeout: Duration,
}

pub struct Fetched {
    /// After redirects.
    pub url: Url,
    pub content_type: String,
    pub body: Vec<u8>,
}

struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            if !found.iter().all(|found| address::is_public(found.ip())) {
                return Err(NotPublic(name.as_str().into()).into());
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

impl Fetcher {
    pub fn new(allow_private: AllowPrivate) -> Result<Self, String> {
        let client = || {
            http::client()
                .no_proxy()
                // Whatever features another crate turns on, no body grows after it is measured.
                .no_gzip()
                .no_deflate()
                .no_brotli()
                .no_zstd()
        };
        Ok(Self {
            guarded: http::build(client().dns_resolver(PublicOnly))?,
            unguarded: http::build(client())?,
            allow_private,
            runtime: http::runtime()?,
        })
    }

    /// An error says what is wrong with the URL or its site.
    pub fn get(&self, url: &Url, options: &FetchOptions) -> Result<Fetched, String> {
        let fetching =
            async { tokio::time::timeout(options.timeout, self.follow(url, options)).await };
        self.runtime.block_on(fetching).unwrap_or_else(|_| {
            Err(format!(
                "it timed out after {} s",
                options.timeout.as_secs_f64()
            ))
        })
    }

    /// The text of an HTML, Markdown or plain page.
    pub fn page(&self, url: &Url, timeout: Duration) -> Result<Page, String> {
        let options = FetchOptions {
            accept: "text/html, application/xhtml+xml, text/*;q=0.8, application/json;q=0.5",
            max_bytes: MAX_PAGE_BYTES,
            timeout,
        };
        let fetched = self.get(url, &options)?;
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

    async fn follow(&self, url: &Url, options: &FetchOptions) -> Result<Fetched, String> {
        let mut url = url.clone();
        for hop in 0..=MAX_REDIRECTS {
            let response = self.send(&url, options).await.map_err(|cause| match hop {
                0 => cause,
                _ => format!("after a redirect, {cause}"),
            })?;
            let location = header(&response, LOCATION.as_str());
            if !response.status().is_redirection() || location.is_empty() {
                return read(url, response, options.max_bytes).await;
            }
            url = (url.join(&location)).map_err(|_| "it redirects to something that is no URL")?;
        }
        Err(format!("it redirects more than {MAX_REDIRECTS} times"))
    }

    async fn send(&self, url: &Url, options: &FetchOptions) -> Result<Response, String> {
        // A number never reaches the resolver.
        self.allow_private.admit(url)?;
        let client = match self.allow_private.covers(url) {
            true => &self.unguarded,
            false => &self.guarded,
        };
        let request = (client.get(url.clone()))
            .header(ACCEPT, options.accept)
            .header(ACCEPT_ENCODING, "identity");
        request.send().await.map_err(|error| root_cause(&error))
    }
}

async fn read(url: Url, mut response: Response, max_bytes: usize) -> Result<Fetched, String> {
    if !response.status().is_success() {
        return Err(format!("the site answered {}", response.status()));
    }
    let encoding = header(&response, CONTENT_ENCODING.as_str()).to_lowercase();
    if ["gzip", "deflate", "br", "zstd", "compress"]
        .iter()
        .any(|name| encoding.contains(name))
    {
        return Err("the site sent a compressed body, although none was asked for".into());
    }
    let too_large = || format!("it is larger than the limit of {} MiB", max_bytes >> 20);
    if response.content_length() > Some(max_bytes as u64) {
        return Err(too_large());
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
        if body.len() + chunk.len() > max_bytes {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Fetched {
        url,
        content_type: header(&response, CONTENT_TYPE.as_str()).to_lowercase(),
        body,
    })
}

fn header(response: &Response, name: &str) -> String {
    let value = response.headers().get(name);
    String::from_utf8_lossy(value.map_or(&[], |value| value.as_bytes())).into_owned()
}
