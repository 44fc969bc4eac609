//! Extracting the final answer from a reply, and reading it as a count, a measurement, or yes or no.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::normalize::tokens;
use crate::dataset::question::whole;
use crate::text::pattern;

/// What follows a model's thinking.
pub fn strip_thinking(reply: &str) -> &str {
    let after = reply.rsplit("</think>").next().unwrap_or(reply);
    after.split("<think>").next().unwrap_or(after)
}

/// The last `\boxed{}` or `<answer>`, or else all that follows the thinking. A closing tag may have
/// been cut off by the token limit.
pub fn final_answer(reply: &str) -> &str {
    static MARKED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?is)\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}|<answer>(.*?)</answer>|",
            r"<\|begin_of_box\|>(.*?)<\|end_of_box\|>|<answer>([^<]+)$"
        ))
    });
    let inside = |text| {
        let last = MARKED.captures_iter(text).last();
        let inside = last.and_then(|found| found.iter().skip(1).flatten().next());
        inside.map_or(text, |inside| inside.as_str())
    };
    // A tag may hold a box.
    inside(inside(strip_thinking(reply)))
}

/// The last number. A hyphen after a word or a number is no sign, and a fraction is no number.
pub fn measurement(text: &str) -> Option<f64> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?:(?:^|[^\w-])(?<sign>[-−]))?",
            r"(?<digits>(?:[0-9]{1,3}(?:,[0-9]{3})+(?-u:\b)|[0-9]+)(?:\.[0-9]+)?|\B\.[0-9]+)",
            r"(?<denominator>(?:/|\}\{)[0-9]+)?"
        ))
    });
    let last = NUMBER.captures_iter(final_answer(text)).last()?;
    let size: f64 = last["digits"].replace(',', "").parse().ok()?;
    let sign = last.name("sign").map_or(1.0, |_| -1.0);
    (size.is_finite() && last.name("denominator").is_none()).then_some(sign * size)
}

/// As [`measurement`], where "1.5 thousand" is 1500.
pub fn scaled_measurement(text: &str) -> Option<f64> {
    static SCALED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)(?:[0-9][0-9,]*)?\.?[0-9]+(?: (?:hundred|thousand|(?:m|b|tr)illion)\b)+")
    });
    let in_digits = |found: &Captures| tokens(&found[0].to_lowercase()).join(" ");
    measurement(&SCALED.replace_all(text, in_digits))
}

/// The last number, if it is whole.
pub fn count(text: &str) -> Option<u64> {
    measurement(text).and_then(whole)
}

/// What `read` makes of the word or two after the last "Answer:", or else of the whole reply. So
/// an explanation that follows the answer does not replace it.
pub fn announced_first<T>(reply: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    static CUE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\banswer(?: is\b:?|[ *]*:)[ *]*"));
    static SHORT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^(?:(?:yes|no)\**,|-?\w+(?:[.,][0-9]+)*(?: \pL+)?\**(?:[.!](?:\s|$)| *(?:\r?\n|$)))",
        )
    });
    let text = final_answer(reply);
    let cue = CUE.find_iter(text).last();
    let short = cue.and_then(|cue| SHORT.find(&text[cue.end()..]));
    (short.and_then(|short| read(short.as_str()))).or_else(|| read(reply))
}

/// As [`yes_or_no`], where an echo of "Yes or no?" and the "no" of "no idea" are no answer, and the
/// "no" of "no one" or "no leash" gives way to an outright yes.
pub fn meant_yes_or_no(text: &str) -> Option<bool> {
    static IDIOM: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^\W*yes or no\s*[?:]|\bno (?:idea|clue|doubt|(?:way|means) (?:to|of)|one (?:can|knows))\b",
        )
    });
    static DETERMINER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)\bno[ -](?:(?<clause>or|and|but|yes|i|it|he|she|they|there|the|this|that|because|if|for)\b|\pL)",
        )
    });
    let text = IDIOM.replace_all(final_answer(text), "");
    if !exclaims_yes(&text) {
        return yes_or_no(&text);
    }
    let keep_answers = |found: &Captures| match found.name("clause") {
        Some(_) => found[0].to_owned(),
        None => "other".into(),
    };
    yes_or_no(&DETERMINER.replace_all(&text, keep_answers))
}

/// Whether "yes" stands as a clause of its own.
pub fn exclaims_yes(text: &str) -> bool {
    static YES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)(?:^|[.,:;!?\n—]|\b(?:but|so))[\s*]*yes\**(?:[.,:;!]|\s*$)")
    });
    YES.is_match(text)
}

/// The opening word if it is one of the two, or else the only one of them that occurs.
pub fn yes_or_no(text: &str) -> Option<bool> {
    let text = final_answer(text).to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    match (&words[..], words.contains(&"yes"), words.contains(&"no")) {
        (["yes", "or" | "and" | "no", ..] | ["no", "or" | "and" | "yes", ..], true, true) => None,
        (["yes", ..], ..) => Some(true),
        (["no", ..], ..) => Some(false),
        (_, yes, no) => (yes != no).then_some(yes),
    }
}

/// The share of the tolerances 5%, 10%… 50% that `given` meets. Around zero they are absolute.
pub fn relative_accuracy(given: f64, truth: f64) -> f64 {
    let error = (given - truth).abs() / if truth == 0.0 { 1.0 } else { truth.abs() };
    // Without the slack, rounding would decide an error of exactly 20%.
    let met = (1..=10).filter(|&step| error <= f64::from(step) / 20.0 + 1e-9);
    met.count() as f64 / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_the_last_whole_number() {
        let cases = [
            ("There are 3 cats and 12 dogs.", Some(12)),
            (r"\boxed{7}, seen from 2 sides", Some(7)),
            (r"\boxed{\text{7}} of 9", Some(7)),
            ("<think>maybe 4</think> 1,204", Some(1204)),
            ("<answer>5.0</answer> 6", Some(5)),
            ("3-5", Some(5)),
            ("1,2,3", Some(3)),
            ("1,2345", Some(2345)),
            ("I counted them.14", Some(14)),
            ("共有8个", Some(8)),
            ("0", Some(0)),
            ("seven", None),
            ("2.5", None),
            ("about .5", None),
            ("3/4", None),
            (r"\boxed{\frac{3}{4}}", None),
            ("it is -3", None),
            ("<think>4", None),
            ("99999999999999999999", None),
        ];
        for (reply, wanted) in cases {
            assert_eq!(count(reply), wanted, "{reply}");
        }
    }

    #[test]
    fn yes_or_no_needs_an_opening_or_an_only_word() {
        let replies = [
            "**Yes**, there is no doubt.",
            "No.",
            "I would say yes",
            "Nobody knows",
            "Yes or no",
            "It may be yes, it may be no",
        ];
        let wanted = [Some(true), Some(false), Some(true), None, None, None];
        assert_eq!(replies.map(yes_or_no), wanted);
    }

    #[test]
    fn a_no_before_a_noun_gives_way_to_an_outright_yes() {
        let cases = [
            ("No one is outside, but yes, there is a dog.", Some(true)),
            ("No-one holds it. **Yes**, it is loose.", Some(true)),
            ("There is no leash, so yes.", Some(true)),
            ("No doubt about it: yes.", Some(true)),
            ("Yes or no? No.", Some(false)),
            ("No one is outside.", Some(false)),
            ("No it is not. A cat, yes.", Some(false)),
            ("There is no light, so I cannot say yes.", None),
            ("The first, yes, but the second, no.", None),
            ("Yes, or no.", None),
        ];
        for (reply, wanted) in cases {
            assert_eq!(meant_yes_or_no(reply), wanted, "{reply}");
        }
    }

    #[test]
    fn tolerances_are_met_at_their_edges() {
        let pairs = [(5.0, 5.0), (6.0, 5.0), (7.5, 5.0), (7.6, 5.0), (0.3, 0.0)];
        let scores = pairs.map(|(given, truth)| relative_accuracy(given, truth));
        assert_eq!(scores, [1.0, 0.7, 0.1, 0.0, 0.5]);
    }
}
