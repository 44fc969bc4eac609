//! What searches and visits give, whichever back end served them.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_json::{Map, Value};
use unicode_normalization::UnicodeNormalization;
use vlrig_models::Image;

pub const MOST_HITS: usize = 10;

/// Longer pages that use these words are about challenges, not made of one.
const LONGEST_CHALLENGE: usize = 4000;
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

/// Saved logs have these, and what is left of one would join the next word.
static COLOUR_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[A-Za-z]").expect("the pattern is valid"));

pub enum Found {
    Hits {
        hits: Vec<Hit>,
        /// For each picture that was left out, its URL and why.
        dropped: Vec<String>,
    },
    Page(Page),
}

#[derive(Default, Serialize)]
pub struct Hit {
    pub title: String,
    pub url: String,
    pub snippet: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// Texts by name, in the order in which they are worth reading.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub facts: Map<String, Value>,
    /// Where its picture may be fetched, best first.
    #[serde(skip)]
    pub picture_urls: Vec<String>,
    #[serde(skip)]
    pub image: Option<Image>,
}

#[derive(Serialize)]
pub struct Page {
    pub url: String,
    pub title: String,
    pub text: String,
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
        if self.text.chars().nth(LONGEST_CHALLENGE - 1).is_none() {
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
        self.url.starts_with(crate::corpus::SCHEME)
    }

    pub(crate) fn cut_to(mut self, characters: usize) -> Self {
        if let Some((end, _)) = self.text.char_indices().nth(characters) {
            self.text.truncate(end);
            self.truncated = true;
        }
        self
    }
}

/// In composed Unicode, and with no control characters but line ends and tabs.
pub fn plain(text: &str) -> String {
    let is_shown = |c: &char| !c.is_control() || matches!(c, '\n' | '\t');
    let text = COLOUR_CODE.replace_all(text, "");
    let shown = String::from_iter(text.chars().filter(is_shown).nfc());
    shown.trim().into()
}

/// The first `characters` of `text`, with single spaces and nothing that a terminal would obey.
pub fn one_line(text: &str, characters: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let spaced =
        (words.filter(|word| !word.is_empty())).flat_map(|word| " ".chars().chain(word.chars()));
    spaced.skip(1).take(characters).collect()
}
