//! Makes strangers' text safe to show to a model or in a terminal.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

/// Saved logs have these, and what is left of one would join the next word.
static COLOUR_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[A-Za-z]").expect("the pattern is valid"));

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
