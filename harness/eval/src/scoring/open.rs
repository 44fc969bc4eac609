//! Reading the reply to an open question.
//!
//! One statement is taken from a reply, so that naming several answers is no way to hit one.

use std::iter::successors;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::extract;
use super::normalize::{is_equivalent, normal_text, plain, sole_number, tokens};
use crate::text::pattern;

static CORRECTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)\b(?:wait|actually|or (?:maybe|perhaps)|on reflection|correction)\b|^or\b")
});
static HEDGE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)\?|\b(?:maybe|perhaps|possibly|might|could|unsure|unclear|not sure|cannot|can't)\b",
    )
});
/// A denial or an alternative.
static DOUBT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)n't|\?|\b(?:no|not|none|nothing|nobody|cannot|unable|never|neither|n?or|but|except|if|whether|",
        r"doubt|unclear|unlikely|than|one of)\b"
    ))
});

/// The normal form of the accepted answer that `reply` gives, or else of what it says instead.
pub fn read(reply: &str, accepted: &[String]) -> Option<String> {
    let said = plain(extract::final_answer(&with_usual_tags(reply)));
    let (statement, is_all) = statement(said.trim());
    let verdict = match is_all {
        true => conclusion(statement),
        false => conclusion(&said).or_else(|| key_sentence(&said)),
    };
    let verdict = verdict.filter(|it| !HEDGE.is_match(it));
    let is_given = |answer: &&String| {
        [extract::strip_thinking(reply), &said, statement]
            .iter()
            .any(|text| is_equivalent(text, answer))
            || opens_with(statement, answer)
            || is_all && asserts(statement, answer)
            || verdict.is_some_and(|it| is_equivalent(it, answer) || asserts(it, answer))
            || is_equivalent(answer, "yes") && says_yes(if is_all { statement } else { &said })
    };
    let given = accepted.iter().find(is_given);
    let normal = normal_text(given.map_or(if is_all { statement } else { &said }, String::as_str));
    (!normal.is_empty()).then_some(normal)
}

/// `reply` with `<think>` and `<answer>` for other spellings of them, and without code fences or
/// the token that ends a turn.
fn with_usual_tags(reply: &str) -> String {
    static REWRITES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (r"(?i)<(/?)(?:thinking|thought|reasoning)>", "<${1}think>"),
            (
                r"(?i)<(/?)final[_ ]?answer>|\[(/?)answer\]",
                "<${1}${2}answer>",
            ),
            (r"\n#### (-?[0-9][0-9.,]*)\s*$", "<answer>$1</answer>"),
            (
                r"(?m)^```[a-z]+\n|<\|(?:im_end|endoftext|eot_id)\|>|<end_of_turn>|</s>",
                "",
            ),
        ]
        .map(|(from, to)| (pattern(from), to))
    });
    REWRITES.iter().fold(reply.to_owned(), |text, (from, to)| {
        from.replace_all(&text, *to).into_owned()
    })
}

/// The sentence that holds the answer, and whether it is announced as that or is all there is.
fn statement(text: &str) -> (&str, bool) {
    static CUE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?i)(?:\b|_)answer(?:(?: to (?:the|this|your) question)? (?:is|(?:would|should|must) be)\b:?|\s*[:=]| - )|answer["']\s*:|答案[是为:]:?|(?m:^#+ (?:final )?answer$)"#,
        )
    });
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"^(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([-.0-9]+))\s*(?:\}|,\s*["'])"#)
    });
    if let Some(cue) = CUE.find_iter(text).last() {
        let rest = text[cue.end()..].trim_start();
        let field = FIELD
            .captures(rest)
            .and_then(|it| it.iter().skip(1).flatten().next());
        return (
            field.map_or_else(|| first_sentence(rest).0, |it| it.as_str()),
            true,
        );
    }
    let (first, rest) = first_sentence(text);
    match text.rsplit_once('\n') {
        _ if rest.is_empty() => (first, true),
        Some((_, last)) if is_prose(first) && !is_prose(last) && !last.starts_with(['-', '*']) => {
            (last, false)
        }
        _ if is_prose(first_sentence(rest).0) && !CORRECTION.is_match(rest) => (first, false),
        _ => (text, false),
    }
}

/// What follows "so" or "therefore" in the last sentence.
fn conclusion(text: &str) -> Option<&str> {
    static CUE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)(?:^|[.!,;]\s|\n)\s*(?:so|therefore|thus|hence|overall|altogether|in (?:total|all|conclusion|summary))\b[,:]?\s*",
        )
    });
    let (sentence, rest) = first_sentence(&text[CUE.find_iter(text).last()?.end()..]);
    (rest.is_empty() && !sentence.starts_with("far ")).then_some(sentence)
}

/// The only sentence that reads a text out, or else a first one on which the rest only enlarges.
fn key_sentence(text: &str) -> Option<&str> {
    static READS: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i)\b(?:says|reads)\b|""#));
    static ENLARGES: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:It|Its|They|Their|This|That|He|She|I can|You can)\b"));
    static REVISES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)\b(?:but|however|although|instead|also|another|other|more|or|wrong|so|therefore)\b",
        )
    });
    let (first, rest) = first_sentence(text.trim());
    if CORRECTION.is_match(text) || HEDGE.is_match(text) || REVISES.is_match(rest) {
        return None;
    }
    let all = successors(Some((first, rest)), |(_, rest)| {
        (!rest.is_empty()).then(|| first_sentence(rest))
    });
    let mut reading = all.map(|it| it.0).filter(|it| READS.is_match(it));
    match (reading.next(), reading.next()) {
        (None, _) => {
            let has_number = tokens(&rest.to_lowercase())
                .iter()
                .any(|it| it.starts_with(|c: char| c.is_ascii_digit()));
            (ENLARGES.is_match(rest) && is_prose(rest) && !has_number).then_some(first)
        }
        (only, None) => only,
        _ => None,
    }
}

fn is_prose(text: &str) -> bool {
    text.split_whitespace().nth(3).is_some()
}

fn first_sentence(text: &str) -> (&str, &str) {
    // The full stop of "Dr." or of an initial ends nothing.
    static END: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\b(?<short>\p{Lu}|Dr|Mrs?|Ms|Mt|St)\. |[.!] |[\n。]|,? because ")
    });
    // That of "U.S." does, before a word with which sentences begin.
    static OPENER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:Its?|The[ny]?|There|This|That|I|You)\b"));
    let cut = |found: Captures| {
        let end = found.get(0)?;
        let (before, rest) = (&text[..end.start()], text[end.end()..].trim_start());
        match found.name("short") {
            Some(short) => (before.ends_with('.') && OPENER.is_match(rest))
                .then(|| (&text[..short.end()], rest)),
            None => Some((before, rest)),
        }
    };
    END.captures_iter(text).find_map(cut).unwrap_or((text, ""))
}

/// "Yes, there is a cat", or "B) the nurse".
fn opens_with(statement: &str, answer: &str) -> bool {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:(?i:(yes|no|true|false))(?:[,;:—]| -| (?:it|there|they|he|she)\b)|\(?([A-Z])[).] )\s*(?<hedge>or\b|and no\b|(?:yes|no)\W*$)?",
        )
    });
    let found = OPENING
        .captures(statement)
        .filter(|it| it.name("hedge").is_none());
    let word = found.and_then(|it| it.get(1).or(it.get(2)));
    word.is_some_and(|word| is_equivalent(word.as_str(), answer))
}

/// "No one is outside, but yes, there is a dog."
fn says_yes(text: &str) -> bool {
    let is_firm = !HEDGE.is_match(text) && !CORRECTION.is_match(text);
    is_firm && extract::exclaims_yes(text) && extract::meant_yes_or_no(text) == Some(true)
}

/// "There are 3 cats" or "The sign says exit", with no denial, bound or alternative.
fn asserts(sentence: &str, answer: &str) -> bool {
    static BOUND: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\b(?:least|most|over|under|up to)\b"));
    static VERB: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)^(?:(?:in|from|based on|looking at) (?:the|this) \w+, )?",
            r"(?:it's|[^,;]*?\b(?:is|are|was|were|says|reads)):? "
        ))
    });
    static FILLER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)(?: in (?:colou?r|shape|(?:the|this) (?:image|picture|photo|video|clip|scene)))+\W*$",
        )
    });
    let is_count = sole_number(sentence).is_some_and(|it| tokens(&normal_text(answer)) == [it]);
    let ends_so = VERB.find(sentence).is_some_and(|lead| {
        let rest = &sentence[lead.end()..];
        let is_same =
            is_equivalent(rest, answer) || is_equivalent(&FILLER.replace(rest, ""), answer);
        is_same && !DOUBT.is_match(lead.as_str())
    });
    ends_so
        || is_count && !DOUBT.is_match(sentence) && !BOUND.is_match(sentence)
        || quotation(sentence).is_some_and(|it| is_equivalent(it, answer))
}

/// The only text that a sentence reads out, as in: The sign says "EXIT" in green.
fn quotation(sentence: &str) -> Option<&str> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r#"(?i)^(?<lead>[^"]*?\b(?:says?|reads?|spells|shows|displays|words?|text|is|are|"#,
            r#"labell?ed|marked|titled|called|named)[:,]? )(?:"(?<double>[^"]+)"|'(?<single>[^']+)')(?<tail>[^"]*)$"#
        ))
    });
    static ANOTHER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i:\b(?:says|reads|while|whereas)\b)|\b\p{Lu}{2,}\b|\B'\w"));
    let found = QUOTED.captures(sentence)?;
    let is_firm = |part: &str| !DOUBT.is_match(part) && !HEDGE.is_match(part);
    let text = found.name("double").or(found.name("single"))?;
    (is_firm(&found["lead"]) && is_firm(&found["tail"]) && !ANOTHER.is_match(&found["tail"]))
        .then_some(text.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdicts are model-labelled.
    fn check(wanted: bool, cases: &[(&str, &str)]) {
        let is_right =
            |answer: &str, reply| read(reply, &[answer.into()]) == Some(normal_text(answer));
        let misread = cases
            .iter()
            .filter(|(answer, reply)| is_right(answer, reply) != wanted);
        assert_eq!(Vec::from_iter(misread), [&("", ""); 0]);
    }

    #[test]
    fn a_right_answer_is_found_in_any_dress() {
        check(
            true,
            &[
                ("exit", "<answer>exit</answer>"),
                ("exit", "It may be open. <ANSWER> Exit"),
                ("exit", "<|begin_of_box|>EXIT<|end_of_box|>"),
                ("exit", "Answer: exit"),
                ("exit", "It is green.\n\n**Final answer:** \"Exit\"."),
                ("exit", "The answer is stop. No, the answer is exit."),
                (
                    "exit",
                    "```json\n{\"answer\": \"exit\", \"why\": \"It is lit.\"}\n```",
                ),
                ("exit", "The sign says “EXIT”."),
                ("exit", "Exit. The letters are lit in green."),
                ("exit", "Exit, because the letters are lit."),
                ("exit", "I read the letters above the door.\n\nExit"),
                ("exit", "<final_answer>exit</final_answer>"),
                ("exit", "[ANSWER]exit[/ANSWER]"),
                ("exit", "<thinking>Stop?</thinking>exit<|im_end|>"),
                ("exit", "```text\nexit\n```"),
                ("exit", "The answer would be 「exit」\u{200b}."),
                ("exit", "Answer - exit"),
                ("42", "6 * 7 = 42\n#### 42"),
                ("42", "x = 42"),
                ("42", r"\fbox{42}"),
                ("0.25", "1/4"),
                ("1/2", "0.50"),
                ("(1, 2)", "(1,2)"),
                ("rock and roll", "Rock & roll"),
                ("yes", "Yes it is."),
                ("1", "There is just one."),
                ("red", "The left one is red."),
                ("42", r"\boxed{42}"),
                ("42", r"<answer>So $\boxed{\text{42}}$.</answer>"),
                ("42", r#"{"final_answer": 42}"#),
                ("42", "forty-two"),
                ("1/2", r"\boxed{\frac{1}{2}}"),
                ("1/2", "½"),
                ("don't walk", "Don’t walk"),
                ("café", "cafe\u{301}"),
                ("abc 1", "ＡＢＣ　１"),
                ("T-shirt", "a t shirt"),
                ("St. Louis", "The answer is St. Louis."),
                ("3", "3.0"),
                ("3.50", "3.5"),
                ("0.5", ".5"),
                ("1000", "1,000"),
                ("1205", "one thousand two hundred and five"),
                ("2", "Two."),
                ("two", "2"),
                ("3", "There are three cats."),
                ("-4", "−4"),
                ("50%", "50 percent"),
                ("5 kg", "5kg"),
                ("90°", r"$90^\circ$"),
                ("5'", "5′"),
                ("5", "\"5\""),
                ("yes", "Yes, there is a cat."),
                ("no", "No, no cat is there."),
                ("A minor", "a minor"),
                ("A cat", "the cat"),
                ("a minor", "minor"),
                ("exit", "The sign reads \"EXIT\" in green letters."),
                ("exit", "The word 'Exit' is written above the door."),
                ("exit", "The sign over the door says “EXIT” in capitals."),
                ("exit", "There is a green sign above a door. It says EXIT."),
                ("no entry", "It is labelled \"No entry\" in red."),
                ("red", "The car in the picture is red in color."),
                ("red", "In this image, the car is red."),
                ("red", "The car is red. It is parked by a tree."),
                (
                    "red",
                    "The light is dim. The roof is clear.\nTherefore, the car is red.",
                ),
                ("red", "It matches the fire engine, so it is red."),
                (
                    "3",
                    "One is on the sofa and two on the floor. So there are 3 cats in total.",
                ),
                ("3", "I see 1 here and 2 there. In total: three."),
                ("yes", "No one is outside, but yes, there is a dog."),
                ("yes", "No doubt about it: yes."),
                ("no", "The leash hangs on its hook. So, no."),
            ],
        );
    }

    #[test]
    fn scale_words_are_part_of_their_number() {
        check(
            true,
            &[
                ("1000000", "1 million"),
                ("1 million", "1,000,000"),
                ("1500000000", "1.5 billion"),
                ("1.5 billion", "1500 Million"),
                ("2000", "2 thousand"),
                ("200", "There are two hundred sheep."),
                ("100", "A hundred."),
                ("500000", "It holds half a million litres."),
                ("24", "two dozen"),
                ("$2 million", "$2M"),
                ("10000", "It costs $10k."),
            ],
        );
        check(
            false,
            &[
                ("1", "1 million"),
                ("1000000", "1 billion"),
                ("1000000", "over a million"),
                ("1000000", "half a million"),
                ("1000000", "a third of a million"),
                ("3000000", "2 to 3 million"),
                ("100", "a few hundred"),
                ("3", "3 hundreds"),
                ("4", "4K"),
                ("5000000", "5m"),
            ],
        );
    }

    #[test]
    fn an_abbreviation_needs_no_dots_unless_it_spells_a_word() {
        check(
            true,
            &[
                ("U.S.", "US"),
                ("US", "The U.S."),
                ("u.s.", "It is the US."),
                ("US", "U. S."),
                ("US", "U.S. The flag has stars and stripes."),
                ("U.S.A.", "usa"),
                ("U.S. Army", "US army"),
                ("Washington, D.C.", "Washington DC"),
                ("J. K. Rowling", "JK Rowling"),
                ("9 a.m.", "9am"),
                ("9 PM", "9p.m."),
                ("PhD", "Ph.D."),
                ("about us", "ABOUT US"),
            ],
        );
        check(
            false,
            &[
                ("U.S.", "us"),
                ("U.S.", "Us."),
                ("us", "U.S."),
                ("W.H.O.", "Who?"),
                ("U.S.", "U.K."),
                ("US", "U.S. Army"),
                ("9 a.m.", "9 pm"),
            ],
        );
    }

    #[test]
    fn an_intervals_brackets_count() {
        check(
            true,
            &[
                ("[0, 1)", "[0,1)"),
                ("[0, 100)", "The range is [0,100)."),
                ("[0, 1)", r"\boxed{\left[0, 1.0\right)}"),
                ("(-∞, 2] ∪ (3, 4)", r"$(-\infty,2]\cup(3,4)$"),
                ("(1, 2)", "1, 2"),
                ("(4, 3)", "[4, 3]"),
                ("(1, 2, 3)", "[1, 2, 3]"),
                ("(red, blue)", "[red, blue]"),
            ],
        );
        check(
            false,
            &[
                ("[0, 1)", "[0, 1]"),
                ("[0, 1)", "(0, 1]"),
                ("[0, 1)", "0, 1"),
                ("[0, 1]", "The answer is [0, 1)."),
                ("(0, 1)", "[0, 1]"),
                ("(a, b]", "(a, b)"),
                (r"[0, 2\pi)", r"[0, 2\pi]"),
                ("[1, ∞)", "(1, ∞)"),
                ("1", "[1, ∞)"),
                ("(0, 1) ∪ [2, 3)", "(0, 1] ∪ [2, 3)"),
            ],
        );
    }

    #[test]
    fn a_near_miss_or_a_hedge_is_wrong() {
        check(
            false,
            &[
                ("A minor", "minor"),
                ("minor", "A minor"),
                ("A positive", "positive"),
                ("A flat major", "flat major"),
                ("5'", "5\""),
                ("5'", "5"),
                ("C", "C#"),
                ("C", "C++"),
                ("102", "10²"),
                ("11/2", "1½"),
                ("7", "007"),
                ("1.2", "1.2.0"),
                ("100", "1"),
                ("3", "-3"),
                ("3", "3.5"),
                ("3", "3:00"),
                ("3", "3 or 4"),
                ("3", "3 million"),
                ("3", "more than 3"),
                ("3", "There are not 3 cats."),
                (
                    "3",
                    "There are 3 cats on the sofa. Two more lie on the floor.",
                ),
                ("1", "One of the cats."),
                ("1", "The one on the left"),
                ("1", "The red one."),
                ("1", "one third"),
                ("2", "CO2"),
                ("2", r"2\pi"),
                ("2", "2x"),
                ("3", "x/3"),
                ("3", "≥3"),
                ("3", "Up to 3"),
                ("3", "All except 3"),
                ("3", "3 squared"),
                ("5", r"\sqrt{5}"),
                ("5", "sqrt(5)"),
                ("12", "1,2"),
                ("3/4", "6/8"),
                ("red", "None of them is red."),
                ("red", "I doubt it is red."),
                ("9007199254740993", "9007199254740992"),
                ("red", "dark red"),
                ("red", "red or blue"),
                ("red", "red\nblue\ngreen"),
                ("red", "It is not red."),
                ("red", "I cannot tell whether it is red."),
                ("red", "Red. Wait, it is blue after all."),
                ("red", "<answer>red</answer> <answer>blue</answer>"),
                ("red", "<think>Answer: red"),
                ("yes", "Yes, or no."),
                ("no", "No idea."),
                ("no", "Yes, there is no doubt."),
                ("no", "No one is outside, but yes, there is a dog."),
                ("yes", "It is dark, so I cannot say yes."),
                ("yes", "Perhaps, yes."),
                ("yes", "The first is, yes, but the second, no."),
                ("exit", "The sign reads \"EXIT\" or \"EDIT\"."),
                ("exit", "The sign does not say \"EXIT\" anywhere."),
                ("exit", "It might be the word \"EXIT\" in green."),
                ("exit", "The sign beside \"EXIT\" is blank."),
                ("exit", "One says \"EXIT\" and the next says stop."),
                ("exit", "The left says EXIT. The right says STOP."),
                ("exit", "The sign says EXIT. No, that is wrong."),
                ("red", "The car is red in part."),
                ("red", "The car is red. The bus is blue."),
                ("red", "The car is red. It could be orange too."),
                ("red", "It is dark outside. So maybe it is red."),
                ("red", "It is dark outside. So it is not red."),
                ("red", "The car is red. It is lit oddly, so it is blue."),
                ("3", "I will count them. So far I see 3 cats."),
                ("3", "I see 3 cats. So there are 3 or 4."),
                ("3", "There are 3 cats. They sit with 2 kittens."),
                ("3", "There are over 3 cats."),
            ],
        );
    }
}
