//! Lettered options: taking their letters off, and finding the one that an answer names.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::text::{decimal, quoted};

pub const MAX_OPTIONS: usize = 26;

/// What an answer means when it is one option's letter and another's text.
#[derive(Clone, Copy, PartialEq)]
pub enum Tie {
    Letter,
    /// The first option with that text.
    Text,
    LastText,
    Refuse,
}

pub fn letter(index: usize) -> char {
    char::from(b'A' + index as u8)
}

/// The index and the text of `(B) text`, `B. text`, `B) text` or `B: text`.
pub fn lettered(text: &str) -> Option<(usize, &str)> {
    let (letter, rest) = match text.as_bytes() {
        // An abbreviation, such as "A.D. 79".
        [_, b'.', next, b'.', ..] if next.is_ascii_alphabetic() => return None,
        [b'(', letter, b')', b'.' | b':', b' ', ..] => (letter, 4),
        [b'(', letter, b')', ..] => (letter, 3),
        [letter, b'.' | b')' | b':', ..] => (letter, 2),
        _ => return None,
    };
    let index = || usize::from(letter.to_ascii_uppercase() - b'A');
    letter
        .is_ascii_alphabetic()
        .then(|| (index(), text[rest..].trim()))
}

/// The text after an option's own letter.
pub fn after_letter(index: usize, option: &str) -> Option<&str> {
    lettered(option)
        .filter(|&(own, text)| own == index && !text.is_empty())
        .map(|it| it.1)
}

/// Takes the letters off, if all the options carry them in order.
pub fn unlettered(options: Vec<String>) -> Vec<String> {
    let texts = options.iter().enumerate();
    let texts = texts.map(|(index, option)| after_letter(index, option).map(str::to_owned));
    texts.collect::<Option<_>>().unwrap_or(options)
}

/// The stem and the options of a question whose last lines are lettered from A.
pub fn options_in_lines(question: &str) -> Option<(&str, Vec<String>)> {
    let mut stem = question;
    let mut options = Vec::new();
    let count = 1 + lettered(question.rsplit_once('\n')?.1.trim())?.0;
    for index in (0..count).rev() {
        let (above, line) = stem.rsplit_once('\n')?;
        options.push(after_letter(index, line.trim())?.to_owned());
        stem = above.trim_end();
    }
    options.reverse();
    (count > 1).then_some((stem, options))
}

/// The options of a question that letters them anywhere in its text: the longest run from A, or
/// the last of several, since an example of the reply's form may come first.
pub fn options_within(question: &str) -> Vec<String> {
    static MARK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|[\s>])\(?([A-Z])[.:)][ \t]").expect("a valid pattern"));
    let (mut best, mut run) = (Vec::new(), Vec::new());
    for mark in MARK.captures_iter(question) {
        let index = usize::from(mark[1].as_bytes()[0] - b'A');
        if index == 0 {
            run.clear();
        }
        if index == run.len() {
            run.extend(mark.get(0).map(|whole| whole.range()));
            if run.len() >= best.len() {
                best.clone_from(&run);
            }
        }
    }
    let ends = best.iter().skip(1).map(|next| next.start);
    let text = |(mark, end): (&Range<usize>, usize)| {
        let line = question[mark.end..end].lines().next().unwrap_or_default();
        line.trim().trim_end_matches([',', ';']).to_owned()
    };
    (best.iter().zip(ends.chain([question.len()])).map(text)).collect()
}

/// The letter of the option that `answer` names by its letter, its text, or both.
pub fn choose(answer: &str, options: &[String], tie: Tie) -> Result<char, String> {
    check(options)?;
    find(answer, options, tie)
}

/// As [`choose`], among 1 to 26 options that may be empty.
pub fn find(answer: &str, options: &[String], tie: Tie) -> Result<char, String> {
    let by_letter = named_letter(answer, options);
    let by_text = with_text(answer, options);
    let shown = || quoted(answer);
    let both = |index: usize| quoted(&format!("{}. {}", letter(index), options[index]));
    let index = match (by_letter, &by_text[..]) {
        (Some(index), texts) if texts.is_empty() || texts.contains(&index) => index,
        (Some(index), _) if tie == Tie::Letter => index,
        (_, &[index, ..]) if tie == Tie::Text => index,
        (_, &[.., index]) if tie == Tie::LastText => index,
        (None, &[index]) => index,
        (Some(first), &[second, ..]) | (None, &[first, second, ..]) => {
            return Err(format!(
                "the answer {} could be option {} or option {}; write {} or {}",
                shown(),
                letter(first),
                letter(second),
                both(first),
                both(second)
            ));
        }
        _ => {
            let cause = match answer.parse::<f64>() {
                Ok(_) => "is no option's text, and as a position it could count from 0 or from 1",
                Err(_) => "matches no option",
            };
            let last = letter(options.len() - 1);
            return Err(format!(
                "the answer {} {cause}; give a letter from A to {last}, or an option's text",
                shown()
            ));
        }
    };
    Ok(letter(index))
}

pub fn check(options: &[String]) -> Result<(), String> {
    if !(2..=MAX_OPTIONS).contains(&options.len()) {
        return Err(format!(
            "a lettered question takes 2 to {MAX_OPTIONS} options, and this has {}",
            options.len()
        ));
    }
    match options.iter().position(String::is_empty) {
        Some(index) => Err(format!("option {} is empty; fill it in", letter(index))),
        None => Ok(()),
    }
}

/// The option named by a letter. Any text after the letter must be that option's.
fn named_letter(answer: &str, options: &[String]) -> Option<usize> {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        let lead = r"(?:(?:the )?(?:option|choice|answer(?: is)?)[ :]+)?";
        let pattern =
            format!(r"(?is)^{lead}[(\[]?((?-u:[a-z]))(?:[)\]]|[)\]]?(?:[.:]| [-–])|$)(.*)$");
        Regex::new(&pattern).expect("a valid pattern")
    });
    let (letter, text) = match answer.len() {
        1 => (answer, ""),
        _ => NAMED
            .captures(answer)
            .map(|it| it.extract().1)
            .map(|[letter, text]| (letter, text))?,
    };
    let letter = letter.bytes().next().filter(u8::is_ascii_alphabetic)?;
    let index = usize::from(letter.to_ascii_uppercase() - b'A');
    let option = options.get(index)?;
    let text = text.trim();
    (matches!(text, "" | ".") || folded(text).eq(folded(option))).then_some(index)
}

/// The options that read as `answer`: exactly, or else but for case, spacing and a full stop, or
/// else as the same number.
fn with_text(answer: &str, options: &[String]) -> Vec<usize> {
    let number = decimal;
    let tests: [&dyn Fn(&str) -> bool; 3] = [
        &|option| option == answer,
        &|option| folded(option).eq(folded(answer)),
        &|option| number(answer).is_some_and(|it| number(option) == Some(it)),
    ];
    let matching = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..options.len())
            .filter(|&index| test(&options[index]))
            .collect()
    };
    tests
        .into_iter()
        .map(matching)
        .find(|found| !found.is_empty())
        .unwrap_or_default()
}

fn folded(text: &str) -> impl Iterator<Item = char> {
    let words = text.trim_end_matches('.').split_whitespace();
    words.flat_map(|word| word.chars().flat_map(char::to_lowercase).chain([' ']))
}
