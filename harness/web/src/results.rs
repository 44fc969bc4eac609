//! What searches and visits give, whichever back end served them.

use serde::Serialize;
use serde_json::{Map, Value};
use vlrig_models::Image;

use crate::text::one_line;

pub const MAX_HITS: usize = 10;
/// The scheme of the URLs of a corpus's pages.
pub const CORPUS_SCHEME: &str = "corpus";

/// Longer pages that use these words are about challenges, not made of one.
const MAX_CHALLENGE_CHARS: usize = 4000;
const CHALLENGE_MARKERS: [&str; 14] = [
    "just a moment...",
    "checking your browser",
    "checking if the site connection is secure",
    "enable javascript and cookies to continue",
    "attention required! | cloudflare",
    "verify you are human",
    "verify you are a human",
    "verifying you are human",
    "are you a robot",
    "you're not a robot",
    "you are not a robot",
    "unusual traffic from your computer",
    "complete the captcha",
    "pardon our interruption",
];

/// The result of a call.
pub enum Found {
    /// Of a search.
    Hits {
        /// At most ten, best first.
        hits: Vec<Hit>,
        /// For each picture that was left out, its URL and why.
        dropped: Vec<String>,
    },
    /// Of a visit.
    Page(Page),
}

/// One result of a search, which serialises as scripts see it. Each text is one line.
#[derive(Default, Serialize)]
pub struct Hit {
    /// The page's title, or the name of a picture that has no page.
    pub title: String,
    /// Empty if there is no page to visit.
    pub url: String,
    /// The passage that matches best.
    pub snippet: String,
    /// The site or the publisher, if it is known.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// Texts by name, in the order in which they are worth reading.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub facts: Map<String, Value>,
    /// Where its picture may be fetched, best first.
    #[serde(skip)]
    pub(crate) picture_urls: Vec<String>,
    /// Its picture, if it has one that could be had.
    #[serde(skip)]
    pub image: Option<Image>,
}

/// A visited page, which serialises as scripts see it.
#[derive(Serialize)]
pub struct Page {
    /// After redirects.
    pub url: String,
    /// Empty if it has none.
    pub title: String,
    /// What a reader sees, without markup.
    pub text: String,
    /// Whether the text was cut to `page_characters`.
    pub truncated: bool,
}

impl Page {
    pub(crate) fn new(url: impl Into<String>, title: &str, text: String) -> Self {
        Self {
            url: url.into(),
            title: one_line(title, 300),
            text,
            truncated: false,
        }
    }

    /// Refuses what a site sent in place of its content.
    pub(crate) fn with_content(self) -> Result<Self, String> {
        if self.text.chars().nth(MAX_CHALLENGE_CHARS - 1).is_none() {
            let words = one_line(&format!("{} {}", self.title, self.text), usize::MAX);
            let words = words.to_lowercase().replace('…', "...").replace('’', "'");
            if CHALLENGE_MARKERS.iter().any(|text| words.contains(text)) {
                return Err("the site sent a bot challenge in place of the page".into());
            }
        }
        if self.text.trim().is_empty() {
            return Err("the page has no text, perhaps because a script writes it".into());
        }
        Ok(self)
    }

    /// Whether the corpus served it, as it does a saved page whatever the back end.
    pub fn is_from_corpus(&self) -> bool {
        self.url.starts_with(CORPUS_SCHEME)
    }

    pub(crate) fn cut_to(mut self, characters: usize) -> Self {
        if let Some((end, _)) = self.text.char_indices().nth(characters) {
            self.text.truncate(end);
            self.truncated = true;
        }
        self
    }
}
