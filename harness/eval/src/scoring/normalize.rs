//! When two short texts say the same: spelling, punctuation and the forms of numbers.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use super::numerals::{digits, is_in_digits, is_scale, with_digits};
use crate::text::pattern;

/// Words that are another thing as initials: "us" is not "U.S.", though "US" is.
const ALSO_INITIALS: [&str; 12] = [
    "an", "as", "at", "in", "is", "it", "me", "no", "on", "or", "us", "who",
];

/// Two numbers or short formulas in brackets.
static PAIR: LazyLock<Regex> = LazyLock::new(|| {
    let end = r"((?:[^\pL,;()\[\]]|\\[a-z]+|inf(?:inity)?|pi|π|[a-zA-Z]\b)+)";
    pattern(&format!(r"([\[(]){end}[,;]{end}([\])])"))
});

/// Without LaTeX, and with one form of each letter, quote and dash.
pub fn plain(text: &str) -> String {
    static REWRITES: LazyLock<[(Regex, &str); 14]> = LazyLock::new(|| {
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
            (r"\\(?:left|right)\b", ""),
            (r"\\infty\b", "∞"),
            (r"\\cup\b", "∪"),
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

/// The same for two texts only if they are equivalent, since a score compares these.
pub fn normal_text(text: &str) -> String {
    if interval_brackets(text).is_empty() {
        return bare_text(text);
    }
    let words = plain(text).to_lowercase();
    Vec::from_iter(words.trim_end_matches('.').split_whitespace()).join(" ")
}

/// Lower-case words, without a leading article or the punctuation around them.
fn bare_text(text: &str) -> String {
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
    let have_same_ends = match [interval_brackets(one), interval_brackets(other)] {
        // A point or a list may be given without its brackets.
        [none, some] | [some, none] if none.is_empty() => {
            some.iter().all(|it| it == "()" || it == "[]")
        }
        [ours, theirs] => ours == theirs,
    };
    have_same_ends
        && (have_same_words(one, other) || have_same_words(&respelled(one), &respelled(other)))
}

/// Such as `[)`, for each pair that may be an interval. One that descends is a point or a list.
fn interval_brackets(text: &str) -> Vec<String> {
    let number = |end: &str| end.trim().parse::<f64>().ok();
    let descends = |pair: &Captures| {
        (number(&pair[2]).zip(number(&pair[3]))).is_some_and(|(start, end)| start > end)
    };
    let text = plain(text);
    let intervals = PAIR.captures_iter(&text).filter(|pair| !descends(pair));
    Vec::from_iter(intervals.map(|pair| format!("{}{}", &pair[1], &pair[4])))
}

/// With one spelling of each abbreviation, and with the ends of `[0,100)` set apart.
fn respelled(text: &str) -> String {
    static ABBREVIATION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i:(?:\b|[0-9])[a-z]{1,2}(?:\.[a-z]{1,2}\b)+\.?|\b[a-z](?:\. [a-z]\b)+\.?)|",
            r"\b[A-Z]{2,3}\b"
        ))
    });
    let respell = |found: &Captures| {
        let letters = found[0].replace(['.', ' '], "").to_lowercase();
        match ALSO_INITIALS.contains(&letters.as_str()) {
            true => Vec::from_iter(letters.chars().map(String::from)).join("."),
            false => letters,
        }
    };
    let text = plain(text);
    let text = PAIR.replace_all(&text, " ${1}${2}, ${3}${4} ");
    ABBREVIATION.replace_all(&text, respell).into_owned()
}

fn have_same_words(one: &str, other: &str) -> bool {
    let whole = |text| tokens(&words(&plain(text)).join(" ").to_lowercase());
    let normal = tokens(&bare_text(one));
    let theirs = tokens(&bare_text(other));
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
    // Without a currency, 5m may be metres and 4k a resolution.
    static SHORT_SCALE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(\p{Sc} ?[0-9][0-9.,]*) ?(k|mn?|bn?)\b"));
    let text = SHORT_SCALE.replace_all(text, |found: &Captures| match &found[2] {
        "k" => format!("{} thousand", &found[1]),
        "m" | "mn" => format!("{} million", &found[1]),
        _ => format!("{} billion", &found[1]),
    });
    let text = HYPHEN.replace_all(&text, "$1 $2");
    let token = |found: Captures| match (&found[0], found.name("number")) {
        ("percent", _) => "%".into(),
        ("degrees", _) => "°".into(),
        ("&", _) => "and".into(),
        (number, Some(_)) => digits(number),
        (other, None) => other.to_owned(),
    };
    let all = TOKEN.captures_iter(&text).map(token);
    with_digits(&Vec::from_iter(all.filter(|token| token != ",")))
}

/// The only number, clock time or fraction in `text`, unless it is a pronoun or part of a name, a
/// formula or a larger amount.
pub fn sole_number(text: &str) -> Option<String> {
    static PART_OF_MORE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)\b(?:no|the|this|that|which|each|any)(?: \w+)? one\b|\bone of\b|",
            r"(?:[-<>≤≥≠+^√/]\s?|[a-z]\(?|sqrt\{)[0-9]|[0-9](?:[+^π\\]|[dxy]\b)|(?:^|[^\p{Sc}0-9.,])[0-9.,]+k\b"
        ))
    });
    // Matched against the words that are left once amounts are in digits.
    static MODIFIER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:minus|negative|half|(?:third|quarter|fourth|fifth|tenth)s?|∞|infinity|squared|cubed|root)$",
        )
    });
    let mut numbers = tokens(&bare_text(text));
    let modifies = |word: &String| MODIFIER.is_match(word) || is_scale(word.trim_end_matches('s'));
    let is_part = PART_OF_MORE.is_match(text) || numbers.iter().any(modifies);
    numbers.retain(|token| is_in_digits(token));
    (numbers.pop()).filter(|_| numbers.is_empty() && !is_part)
}
