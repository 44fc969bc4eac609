//! When two short texts say the same: spelling, punctuation and the forms of numbers.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use crate::text::pattern;

const SMALL: [&str; 20] = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
];
const TENS: [&str; 8] = [
    "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety",
];

/// Without LaTeX, and with one form of each letter, quote and dash.
pub fn plain(text: &str) -> String {
    static REWRITES: LazyLock<[(Regex, &str); 11]> = LazyLock::new(|| {
        [
            // NFKC alone would make 102 of 10², and 11/2 of 1½.
            ("[⁰¹²³⁴-⁹⁻]+", "^$0"),
            ("[¼-¾⅐-⅞]", " $0"),
            ("[’‘′ʼ]", "'"),
            ("[“”″«»「」]", "\""),
            ("[\u{200b}\u{2060}]", ""),
            ("[−–‐‑]", "-"),
            (r"\\(?:text|math)[a-z]*\{([^{}]*)\}", "$1"),
            (r"\\[dt]?frac\{(\w+)\}\{(\w+)\}", "$1/$2"),
            (r"\^\{?\\circ\}?", "°"),
            (
                r"\$([^$\s](?:[^$]*[^$\s])?)\$|\{(,)\}|\\([%$])|\\[()\[\]!]|\*\*",
                "$1$2$3",
            ),
            (r"\\[,; ]", " "),
        ]
        .map(|(from, to)| (pattern(from), to))
    });
    let rewrite =
        |text: String, (from, to): &(Regex, &str)| from.replace_all(&text, *to).into_owned();
    let text = REWRITES.iter().fold(text.to_owned(), rewrite);
    text.nfkc()
        .map(|c| if c == '⁄' { '/' } else { c })
        .collect()
}

/// The words of a [`plain`] text, without the punctuation around them.
fn words(text: &str) -> Vec<&str> {
    let mut open_quotes = 0;
    let bare = |word| {
        let word: &str = word;
        // A sign or a point before a number is part of it.
        let rest = word.trim_start_matches(|c| "\"'([*_`¿¡".contains(c));
        open_quotes += word[..word.len() - rest.len()].matches(['"', '\'']).count();
        let core = rest.trim_end_matches(|c| "\"')]*_`.,;:!?。".contains(c));
        let tail = &rest[core.len()..];
        // So is a quote after it that closes nothing: feet or inches.
        let is_unit = open_quotes == 0 && core.ends_with(|c: char| c.is_ascii_digit());
        open_quotes = open_quotes.saturating_sub(tail.matches(['"', '\'']).count());
        let unit = tail.len() - tail.trim_start_matches(['"', '\'']).len();
        &rest[..core.len() + if is_unit { unit } else { 0 }]
    };
    let words = text.split_whitespace().map(bare);
    words.filter(|word| !word.is_empty()).collect()
}

/// Lower-case words, without a leading article or the punctuation around them.
pub fn normal_text(text: &str) -> String {
    // Before these a capital A is a key, a blood group or a grade.
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^(?:(?:minor|major)(?: (?:chord|scale|key|triad))?|flat|sharp|natural|positive|negative|plus|minus|levels?|.|(?:flat|sharp) m\w+|(?:and|or|to) .*)$",
        )
    });
    let text = plain(text);
    let words = words(&text);
    let is_article = match words[..] {
        ["A", _, ..] => !NAMED.is_match(&words[1..].join(" ")),
        [first, _, ..] => ["a", "an", "the"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(first)),
        _ => false,
    };
    words[usize::from(is_article)..].join(" ").to_lowercase()
}

pub fn is_equivalent(one: &str, other: &str) -> bool {
    let whole = |text| tokens(&words(&plain(text)).join(" ").to_lowercase());
    let normal = tokens(&normal_text(one));
    let theirs = tokens(&normal_text(other));
    let is_same =
        normal == theirs || is_fraction_of(&normal, &theirs) || is_fraction_of(&theirs, &normal);
    !normal.is_empty() && (is_same || whole(one) == whole(other))
}

/// Whether these are `1/4` and `0.25`. Two fractions may be dates or metres, and must be spelt alike.
fn is_fraction_of(fraction: &[String], decimal: &[String]) -> bool {
    let ([fraction], [decimal]) = (fraction, decimal) else {
        return false;
    };
    let number = |text: &str| text.parse::<f64>().ok();
    let value = (fraction.split_once('/')).and_then(|(a, b)| Some(number(a)? / number(b)?));
    decimal.contains('.') && value.is_some() && value == number(decimal)
}

/// The words, numbers and symbols of a lower-case text, with each number in one form.
pub fn tokens(text: &str) -> Vec<String> {
    static HYPHEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\w)-(\p{L}{2})"));
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"[\p{L}\p{M}]+(?:'\p{L}+)*|[0-9]+(?:[:/][0-9]+|(?:\.[0-9]+){2,})+|",
            r"(?<number>(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)?|\B\.[0-9]+)|\S"
        ))
    });
    let text = HYPHEN.replace_all(text, "$1 $2");
    let token = |found: regex::Captures| match (&found[0], found.name("number")) {
        ("percent", _) => "%".into(),
        ("degrees", _) => "°".into(),
        ("&", _) => "and".into(),
        (number, Some(_)) => digits(number),
        (other, None) => other.to_owned(),
    };
    let all = TOKEN.captures_iter(&text).map(token);
    with_digits(Vec::from_iter(all.filter(|token| token != ",")))
}

/// As text, so that no length loses a digit. Leading zeros stay, since 007 is a name.
fn digits(number: &str) -> String {
    let number = number.replace(',', "");
    let (whole, part) = number.split_once('.').unwrap_or((&number, ""));
    let whole = if whole.is_empty() { "0" } else { whole };
    match part.trim_end_matches('0') {
        "" => whole.to_owned(),
        part => format!("{whole}.{part}"),
    }
}

/// Turns "two hundred and five" into 205, and "one two" into two numbers.
fn with_digits(tokens: Vec<String>) -> Vec<String> {
    let (mut all, mut rest) = (Vec::new(), &tokens[..]);
    while let Some(first) = rest.first() {
        let (token, length) = spelled(rest, &[("thousand", 1000), ("hundred", 100)]).map_or_else(
            || (first.clone(), 1),
            |(value, length)| (value.to_string(), length),
        );
        all.push(token);
        rest = &rest[length..];
    }
    all
}

/// The number that `words` begin with, and how many words it takes.
fn spelled(words: &[String], scales: &[(&str, usize)]) -> Option<(usize, usize)> {
    let among = |names: &[&str], at: usize| {
        names
            .iter()
            .position(|it| words.get(at).is_some_and(|word| word == it))
    };
    let Some((&(name, scale), smaller)) = scales.split_first() else {
        let units = among(&SMALL[1..10], 1).map_or(0, |place| place + 1);
        let tens = among(&TENS, 0).map(|place| (20 + 10 * place + units, 1 + units.min(1)));
        return tens.or(among(&SMALL, 0).map(|value| (value, 1)));
    };
    let (value, length) = spelled(words, smaller)?;
    if among(&[name], length).is_none() {
        return Some((value, length));
    }
    let next = length + 1 + usize::from(among(&["and"], length + 1).is_some());
    Some(match spelled(&words[next..], smaller) {
        Some((rest, more)) => (value * scale + rest, next + more),
        None => (value * scale, length + 1),
    })
}

/// The only number, clock time or fraction in `text`, unless it is a pronoun or part of a name, a
/// formula or a larger amount.
pub fn sole_number(text: &str) -> Option<String> {
    static PART_OF_MORE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)\b(?:no|the|this|that|which|each|any)(?: \w+)? one\b|\bone of\b|",
            r"\b(?:minus|negative|half|(?:third|quarter|fourth|fifth|tenth|dozen)s?|[mb]illion|squared|cubed|root)\b|",
            r"(?:[-<>≤≥≠+^√/]\s?|[a-z]\(?|sqrt\{)[0-9]|[0-9](?:[+^π\\]|[dkxy]\b)"
        ))
    });
    let mut numbers = tokens(&normal_text(text));
    numbers.retain(|token| token.starts_with(|c: char| c.is_ascii_digit()));
    (numbers.pop()).filter(|_| numbers.is_empty() && !PART_OF_MORE.is_match(text))
}
