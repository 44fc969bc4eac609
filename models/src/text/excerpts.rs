//! The parts of a long text that an embedder must not miss.
//!
//! It reads a few dozen tokens, while a question may follow a hint, instructions or earlier turns.

use std::sync::LazyLock;

use regex::Regex;

use crate::types::Result;

/// More than any embedder reads.
const MAX_EXCERPT_BYTES: usize = 2048;
const QUESTION_MARKS: [char; 3] = ['?', '？', '؟'];

static SENTENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s).*?(?:[.?!؟]+["'”’)]*\s|[。？！\n]|$)"#).expect("the pattern is valid")
});

/// `text` alone if it `fits`. Otherwise three parts: `text`, of which the embedder reads the start;
/// its last question; and its last sentence, which also stands in for a missing question.
pub fn excerpts(text: &str, fits: impl Fn(&str) -> Result<bool>) -> Result<Vec<&str>> {
    if fits(text)? {
        return Ok(vec![text]);
    }
    let sentences = || {
        let all = SENTENCE.find_iter(text).map(|found| found.as_str().trim());
        all.filter(|sentence| sentence.contains(char::is_alphanumeric))
    };
    let last = sentences().last().unwrap_or(text);
    let question = sentences().filter(|it| it.contains(QUESTION_MARKS)).last();
    Ok(vec![
        text,
        longest_end(question.unwrap_or(last), &fits)?,
        longest_end(last, &fits)?,
    ])
}

/// As much of the end of `sentence` as fits, in whole words where the script has spaces.
fn longest_end(sentence: &str, fits: impl Fn(&str) -> Result<bool>) -> Result<&str> {
    let from = sentence.ceil_char_boundary(sentence.len().saturating_sub(MAX_EXCERPT_BYTES));
    let sentence = &sentence[from..];
    // Scripts without spaces start at Thai.
    let breaks = sentence.rmatch_indices(|it: char| it.is_whitespace() || it >= '\u{e00}');
    let mut longest = None;
    for start in breaks.map(|(start, _)| start).chain([0]) {
        let end = sentence[start..].trim_start();
        if !fits(end)? {
            break;
        }
        longest = Some(end);
    }
    Ok(longest.unwrap_or(sentence))
}
