//! Rotating a question's options without changing what any of them means.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Answer, Question};
use crate::text::pattern;

static LETTER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b[A-Za-z]\b"));

/// Every other rotation of a multiple-choice question.
pub fn rotations(question: &Question) -> Vec<Question> {
    let (Answer::Choice(right), options) = (&question.answer, &question.options) else {
        return Vec::new();
    };
    let movable = movable(options);
    let references: Vec<_> = (options.iter()).map(|it| reference(it, options)).collect();
    let rotated = |turn: usize| {
        let mut order = Vec::from_iter(0..options.len());
        order[movable.clone()].rotate_left(turn);
        let moved = |letter: char| {
            let place = order.iter().position(|&old| old == index(letter));
            let first = letter as u8 - index(letter) as u8;
            place.map_or(letter, |place| char::from(first + place as u8))
        };
        let reworded = |&old: &usize| {
            let (letters, rest) = options[old].split_at(references[old]);
            let reletter = |found: &Captures| String::from_iter(found[0].chars().map(moved));
            format!("{}{rest}", LETTER.replace_all(letters, reletter))
        };
        let mut rotated = question.clone();
        rotated.id = format!("{}#r{turn}", question.id);
        rotated.options = order.iter().map(reworded).collect();
        rotated.answer = Answer::Choice(moved(*right));
        rotated
    };
    (1..movable.len()).map(rotated).collect()
}

fn index(letter: char) -> usize {
    usize::from(letter.to_ascii_uppercase() as u8 - b'A')
}

/// "None of the above" stays, and so does all that it must not come to cover.
fn movable(options: &[String]) -> Range<usize> {
    static PLACED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)\b(?:of the|(?:all|both)(?: the| of)?|none(?: of)?)(?: (?:options|answers|choices))?(?: listed)? ",
            r"(?:(?<later>below|following)|above|previous|preceding|prior|foregoing|aforementioned)\b|^(?:全部)?(?:以上|上述)"
        ))
    });
    // These may name options in a way that cannot be reworded, so nothing moves.
    static PINS_ALL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)^(?:both|n?either) \(?[1-9]\)? (?:and|n?or) \(?[1-9]\b|^same as \(?[a-z]\W*$|^[a-z][和与或、][a-z]|",
            r"\b(?:first|second|third|last)(?: two| three)? (?:option|choice|answer)s?\b"
        ))
    });
    let mut range = 0..options.len();
    for (place, option) in options.iter().enumerate() {
        match PLACED.captures(option) {
            Some(found) if found.name("later").is_some() => range.start = place + 1,
            Some(_) => range.end = range.end.min(place),
            None if PINS_ALL.is_match(option) => range.end = 0,
            None => {}
        }
    }
    range
}

/// The length of the start of `option` that names other options by letter, as "Both A and B" does.
fn reference(option: &str, options: &[String]) -> usize {
    static NAMING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)^(?:\W*\b(?:(?<pair>both|n?either)|only|and|n?or|but|not|all|of|except|",
            r"options?|choices?|answers?|are|is|as well as|(?:in)?correct|true|false|right|wrong|[a-z])\b)+\W*"
        ))
    });
    let Some(found) = NAMING.captures(option) else {
        return 0;
    };
    let letters = Vec::from_iter(LETTER.find_iter(&found[0]).map(|it| it.as_str()));
    // Beside an option such as "Point B" or "B only", the letter B is a figure's. An "A" with words
    // after it may be an article, but then the other letters tell.
    let names_option = |letter: &&str| {
        let other = letter.chars().next().and_then(|it| options.get(index(it)));
        other.is_some_and(|other| {
            let mut own = LETTER.find_iter(other).filter(|it| it.as_str() == *letter);
            own.all(|it| letter.eq_ignore_ascii_case("a") && it.end() < other.len())
        })
    };
    let is_whole = found[0].len() == option.len() || found.name("pair").is_some();
    match is_whole && letters.len() > 1 && letters.iter().all(names_option) {
        true => found[0].len(),
        false => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rotation's options and answer, if the last option is right.
    fn rotated(options: &str) -> Vec<String> {
        let options: Vec<_> = options.split('|').map(String::from).collect();
        let right = char::from(b'@' + options.len() as u8);
        let mut question = Question::new("q", "Which?", Answer::Choice(right));
        question.options = options;
        let shown = |it: Question| {
            let Answer::Choice(letter) = it.answer else {
                unreachable!()
            };
            format!("{} = {letter}", it.options.join("|"))
        };
        rotations(&question).into_iter().map(shown).collect()
    }

    #[test]
    fn options_keep_their_meaning() {
        let cases: &[(&str, &[&str])] = &[
            (
                "above it|below it|in it",
                &["below it|in it|above it = B", "in it|above it|below it = A"],
            ),
            (
                "A cat|a dog|Both A and B",
                &[
                    "a dog|Both C and A|A cat = B",
                    "Both B and C|A cat|a dog = A",
                ],
            ),
            (
                "tea|milk|(a) & (b)",
                &["milk|(c) & (a)|tea = B", "(b) & (c)|tea|milk = A"],
            ),
            (
                "tea|milk|Neither A nor B has a lid|None of the above",
                &[
                    "milk|Neither C nor A has a lid|tea|None of the above = D",
                    "Neither B nor C has a lid|tea|milk|None of the above = D",
                ],
            ),
            (
                "tea|milk|All of the above.|water",
                &["milk|tea|All of the above.|water = D"],
            ),
            (
                "None of the following|tea|milk",
                &["None of the following|milk|tea = B"],
            ),
            ("茶|奶|以上都不对", &["奶|茶|以上都不对 = C"]),
            ("tea|milk|Both 1 and 2", &[]),
            ("tea|milk|The first two options", &[]),
            ("tea|milk|Same as A", &[]),
            ("茶|奶|A和B都对", &[]),
            (
                "tea|milk|All of the aforementioned",
                &["milk|tea|All of the aforementioned = C"],
            ),
            (
                "tea|milk|A as well as B are wrong",
                &[
                    "milk|C as well as A are wrong|tea = B",
                    "B as well as C are wrong|tea|milk = A",
                ],
            ),
            (
                "Point A|Point B|Both A and B",
                &[
                    "Point B|Both A and B|Point A = B",
                    "Both A and B|Point A|Point B = A",
                ],
            ),
            (
                "A only|B only|A and B",
                &["B only|A and B|A only = B", "A and B|A only|B only = A"],
            ),
            ("iron|Vitamins A and B", &["Vitamins A and B|iron = A"]),
        ];
        for (options, wanted) in cases {
            assert_eq!(rotated(options), *wanted, "{options}");
        }
    }
}
