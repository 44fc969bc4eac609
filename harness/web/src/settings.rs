//! The `[web]` table of the config file. Credentials come from the environment, never from here.

use std::path::PathBuf;

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use url::Url;
use vlrig_models::ConfigTable;

use crate::address::AllowPrivate;
use crate::corpus::check_folder;
use crate::env::{SERPER_KEY, variable};

const MAX_SECONDS: f64 = 3600.0;

/// Where `textSearch`, `imageSearch` and `visit` look. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WebSettings {
    /// A folder of pages and pictures to search.
    pub corpus: Option<PathBuf>,
    /// Whether to use Serper. `None` does so if `SERPER_API_KEY` is set and there is no corpus.
    pub serper: Option<bool>,
    /// The address of Serper's search and Lens.
    pub serper_url: String,
    /// The address of Serper's scraper.
    pub scrape_url: String,
    /// Whether `visit` fetches pages from this machine.
    pub fetch: bool,
    /// The addresses that may be fetched although they are not public.
    pub allow_private: AllowPrivate,
    /// `s3://NAME[/PREFIX]` or `gs://NAME[/PREFIX]`, where pictures are put for Lens to read.
    pub bucket: Option<String>,
    /// The bucket's server, if it is not Amazon's or Google's own.
    pub bucket_endpoint: Option<String>,
    /// The region of an `s3://` bucket.
    pub bucket_region: Option<String>,
    /// The model behind `summarise`; empty for the loaded one.
    pub summariser: String,
    /// For each try of a text search.
    pub search_timeout: f64,
    /// For Lens, the bucket, and a page however it is fetched.
    pub page_timeout: f64,
    /// For each result's picture.
    pub picture_timeout: f64,
    /// How often a request is sent to a service that is busy or does not answer.
    pub tries: u8,
    /// The wait before the second try. It doubles for each one after.
    pub retry_wait: f64,
    /// A page's text is cut to this length.
    pub page_characters: usize,
    /// The most searches and visits under way in one process.
    pub concurrency: usize,
}

impl Default for WebSettings {
    fn default() -> Self {
        ConfigTable::default_section("web")
    }
}

impl WebSettings {
    /// Whether Serper is wanted, were vlrig online.
    pub fn uses_serper(&self) -> bool {
        // Whoever names a corpus may well want nothing to leave the machine.
        (self.serper).unwrap_or_else(|| variable(SERPER_KEY).is_some() && self.corpus.is_none())
    }

    /// Fails if a corpus is named and is not there.
    pub fn check_corpus(&self) -> Result<(), String> {
        self.corpus.as_deref().map_or(Ok(()), check_folder)
    }

    /// Names the first value that cannot work. It looks at no file and opens no connection.
    pub fn check(&self) -> Result<(), String> {
        let addresses = [
            ("serper_url", Some(&self.serper_url)),
            ("scrape_url", Some(&self.scrape_url)),
            ("bucket_endpoint", self.bucket_endpoint.as_ref()),
        ];
        for (key, address) in addresses {
            let is_plain = |url: Url| {
                let parts = [url.password(), url.query(), url.fragment()];
                matches!(url.scheme(), "http" | "https")
                    && url.username().is_empty()
                    && parts.iter().all(Option::is_none)
            };
            // The value is not repeated, since it may hold a password.
            if address.is_some_and(|address| !Url::parse(address).is_ok_and(is_plain)) {
                return Err(format!(
                    "{key} is not an http or https URL without credentials or a query; write it like https://HOST[:PORT]"
                ));
            }
        }
        let times = [
            ("search_timeout", self.search_timeout, 0.001),
            ("page_timeout", self.page_timeout, 0.001),
            ("picture_timeout", self.picture_timeout, 0.001),
            ("retry_wait", self.retry_wait, 0.0),
        ];
        let counts = [
            ("tries", self.tries.into(), 10),
            ("page_characters", self.page_characters, 4_000_000),
            ("concurrency", self.concurrency, 256),
        ];
        let times = times.map(|(key, value, least)| (key, value, least, MAX_SECONDS));
        let counts = counts.map(|(key, value, most)| (key, value as f64, 1.0, f64::from(most)));
        for (key, value, least, most) in times.into_iter().chain(counts) {
            if !(least..=most).contains(&value) {
                return Err(format!(
                    "{key} = {value} is out of range; give from {least} to {most}"
                ));
            }
        }
        let is_region = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if let Some(region) = self.bucket_region.as_ref().filter(|name| !is_region(name)) {
            return Err(format!(
                "bucket_region = {region:?} is not a region; write it like \"eu-west-1\""
            ));
        }
        self.bucket.as_deref().map(BucketUrl::parse).transpose()?;
        self.allow_private.check()
    }
}

/// The setting `bucket`, taken apart.
pub struct BucketUrl {
    pub is_google: bool,
    pub bucket: String,
    pub prefix: Path,
}

impl BucketUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let read = || {
            let (scheme, rest) = text.trim().split_once("://")?;
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            let is_name = (bucket.chars()).all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
            (matches!(scheme, "s3" | "gs") && is_name && !bucket.is_empty()).then_some(Self {
                is_google: scheme == "gs",
                bucket: bucket.into(),
                prefix: Path::parse(prefix).ok()?,
            })
        };
        read().ok_or_else(|| "bucket is not written as s3://NAME[/PREFIX] or gs://NAME[/PREFIX]; a server's address goes in bucket_endpoint".into())
    }
}
