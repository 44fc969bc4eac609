//! Reading the count that a reply states, among the other numbers that it mentions.
//!
//! A total or a conclusion beats what leads up to it, and a count of what the question asks about
//! beats a count of something else. A reply that leaves two candidates has no count.

use std::sync::LazyLock;

use regex::Regex;

use super::extract::final_answer;
use super::normalize::{plain, tokens};
use crate::text::pattern;

/// How many tokens on each side of a number tell what it counts.
const CONTEXT: usize = 8;

/// A number in a reply.
struct Mention {
    /// `None` for a fraction, a negative number or a bound.
    value: Option<u64>,
    sentence: usize,
    clause: usize,
    /// The token after it.
    next: String,
    /// How many words of its noun phrase the question asks about. `None` if it has no such phrase.
    relevance: Option<usize>,
    /// "In 3 rows", "2 times" or "4 each".
    is_aside: bool,
    /// "In total 5", "so 5" or "There are 5."
    is_conclusion: bool,
    /// "Or 4" or "2 more", which unsettle an earlier count.
    is_rival: bool,
    /// It stands as the "2." of a list does.
    is_marker: bool,
}

pub fn read(reply: &str, question: &str) -> Option<u64> {
    static NONE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)^\W*(?:none\W*$|there are (?:none|no)\b)"));
    let text = plain(final_answer(reply));
    let mut all = mentions(&text, &Subject::of(question));
    let listed = remove_markers(&mut all);
    if all.iter().any(|it| !it.is_aside) {
        all.retain(|it| !it.is_aside);
    } else if listed.is_some() {
        return listed;
    } else if all.is_empty() {
        return NONE.is_match(&text).then_some(0);
    }
    all.drain(..all.iter().rposition(|it| it.is_conclusion).unwrap_or(0));

    let best = all.iter().filter_map(|it| it.relevance).max();
    let is_relevant = |it: &Mention| it.relevance.is_none() || it.relevance == best;
    if let Some(total) = total(&all).filter(|it| is_relevant(it)) {
        return total.value;
    }
    all.retain(is_relevant);
    total(&all).or_else(|| unrivalled_first(&all))?.value
}

/// The last or the first, if it is the sum of the others and stands apart from them.
fn total(all: &[Mention]) -> Option<&Mention> {
    let mut ends = [all.split_last()?, all.split_first()?].into_iter();
    let found = ends.find(|(total, parts)| {
        let sum = (parts.iter()).try_fold(0, |sum: u64, it| sum.checked_add(it.value?));
        let is_apart = parts.iter().all(|it| it.clause != total.clause);
        parts.len() > 1 && is_apart && sum.is_some() && sum == total.value
    });
    found.map(|(total, _)| total)
}

fn unrivalled_first(all: &[Mention]) -> Option<&Mention> {
    let (first, rest) = all.split_first()?;
    let rivals = |it: &Mention| {
        let is_alike = it.next == first.next || it.relevance.min(first.relevance) > Some(0);
        let is_remark =
            it.sentence != first.sentence && (first.is_conclusion || it.value == first.value);
        it.is_rival || it.clause == first.clause || is_alike && !is_remark
    };
    (!rest.iter().any(rivals)).then_some(first)
}

/// Removes the 1, 2, 3 of a list or of counting aloud, and gives how far they go.
fn remove_markers(all: &mut Vec<Mention>) -> Option<u64> {
    let follows = |it: &Mention, length: u64| it.is_marker && it.value == Some(length + 1);
    let length = (all.iter()).fold(0, |length, it| length + u64::from(follows(it, length)));
    if length < 2 {
        return None;
    }
    let mut removed = 0;
    all.retain(|it| {
        let is_next = follows(it, removed);
        removed += u64::from(is_next);
        !is_next
    });
    Some(length)
}

/// What a question asks to count.
struct Subject {
    words: Vec<String>,
    is_per_group: bool,
}

impl Subject {
    fn of(question: &str) -> Self {
        static ASKS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"\b(?:how many|(?:count )?(?:the )?number of|count)(?: (?:of|all|the|these))* (.*)",
            )
        });
        let question = question.to_lowercase();
        let asked = (ASKS.captures(&question)).map_or(Vec::new(), |it| tokens(&it[1]));
        Self {
            words: noun_phrase(&asked).to_vec(),
            is_per_group: asked.iter().any(|it| it == "each" || it == "per"),
        }
    }

    fn has(&self, word: &str) -> bool {
        let is_plural = |one: &str, many: &str| matches!(many.strip_prefix(one), Some("s" | "es"));
        (self.words.iter()).any(|own| own == word || is_plural(own, word) || is_plural(word, own))
    }
}

/// The words with which `words` begin, up to a verb, a preposition or a mark.
fn noun_phrase(words: &[String]) -> &[String] {
    static END: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:\P{L}.*|is|are|was|were|has|have|do|does|did|can|there|here|that|which|and|or|but|so|",
            r"in|on|at|of|to|by|for|from|with|near|under|each|per|the|a|i|you|he|she|it|they|",
            r"more|others|total|altogether|visible|present|shown)$"
        ))
    });
    let length = words.iter().take(4).take_while(|it| !END.is_match(it));
    &words[..length.count()]
}

fn mentions(text: &str, subject: &Subject) -> Vec<Mention> {
    static REWRITES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            // Tags, boxes and points.
            (r"<[a-z][^<>]*>|[\[(][0-9. ]+(?:,[0-9. ]+)+[\])]", " "),
            (
                r"\b(?:no|the|this|that|which|each|any)(?: \pL+)? one\b|\bone (?:by one|of|at a time|another|can|could|may|might|would)\b",
                " it ",
            ),
            (r"(^|[\s(=])-([0-9])", "${1}minus $2"),
            // `tokens` drops commas.
            (r", ", " ; "),
        ]
        .map(|(from, to)| (pattern(from), to))
    });
    static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"[.!?]+(?:\s|$)|[\n。]"));
    let text = REWRITES
        .iter()
        .fold(text.to_lowercase(), |text, (from, to)| {
            from.replace_all(&text, *to).into_owned()
        });

    let (mut all, mut clause) = (Vec::<Mention>::new(), 0);
    for (sentence, words) in SENTENCE_END.split(&text).map(tokens).enumerate() {
        let mut is_cued = false;
        // The clause's first number that is no aside.
        let mut opening: Option<usize> = None;
        clause += 1;
        for (at, word) in words.iter().enumerate() {
            let next = words.get(at + 1).map_or("", String::as_str);
            match (word.as_str(), next, opening) {
                (";" | ":" | "(" | "—", ..) => (clause, opening) = (clause + 1, None),
                ("total" | "altogether", "" | ";" | ":" | "(" | "in" | "on", Some(opening)) => {
                    all[opening].is_conclusion = true;
                }
                ("answer" | "count", "is" | ":" | "\"", _)
                | ("so" | "therefore" | "thus" | "hence" | "overall" | "=", ..)
                | ("total" | "totals" | "totaling" | "totalling" | "altogether", ..)
                | ("makes" | "making" | "gives" | "leaves" | "leaving", ..)
                | ("actually" | "wait" | "correction", ..) => is_cued = true,
                _ => {
                    let Some(mut it) = mention(&words, at, subject, sentence, clause) else {
                        continue;
                    };
                    if !it.is_aside {
                        it.is_conclusion |= std::mem::take(&mut is_cued);
                        opening.get_or_insert(all.len());
                    }
                    all.push(it);
                }
            }
        }
    }
    all
}

/// `None` unless the word `at` is a number that may count something.
fn mention(
    words: &[String],
    at: usize,
    subject: &Subject,
    sentence: usize,
    clause: usize,
) -> Option<Mention> {
    // Each is matched against the number's surroundings, with @ in its place.
    static PATTERNS: LazyLock<[Regex; 9]> = LazyLock::new(|| {
        [
            r"(?:\b(?:image|picture|photo|figure|frame|row|column|shelf|step|not)|#) @|@ (?:st|nd|rd|th|d|%|°)(?: |$)|[0-9] [x×] @ (?:grid|array)|@ [x×] [0-9]+ (?:grid|array)",
            r"\b(?:the|this) \w+ @",
            r"\b(?:than|over|under|minus|negative) @|@ (?:(?:dozen|hundred|thousand|[mb]illion)s|thirds?|quarters?)\b",
            r"@ (?:(?:row|column|group|image|picture|photo|frame|time|second|minute|year|side|angle)s?|[ck]?m|kg)\b",
            r"\b(?:in|into|on|at|from|across|(?:out|rows|columns|groups) of)(?: the| all)? @",
            r"@(?: \pL+){0,3} (?:each|per)\b|\beach(?: \pL+){0,3} @",
            r"\b(?:or|maybe|perhaps|possibly|another|plus|additional)(?: \pL+)? @|@ (?:more|others)\b",
            r"^@ $|\b(?:there (?:are|is)|i (?:can )?(?:see|count|counted)|that(?:'s| is)|shows|contains)(?: about| approximately| exactly)? @",
            r"(?:^|[;0-9] )@ (?:$|[);:0-9])|: @ ;",
        ]
        .map(pattern)
    });
    static PLAIN_END: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:visible|present|shown|here)? ?(?:in (?:the|this) (?:image|picture|photo|video|scene))?$",
        )
    });
    let is_number = words[at].starts_with(|c: char| c.is_ascii_digit());
    if !is_number && words[at] != "no" {
        return None;
    }
    let before = &words[at.saturating_sub(CONTEXT)..at];
    let after = &words[at + 1..words.len().min(at + 1 + CONTEXT)];
    let around = format!("{} @ {}", before.join(" "), after.join(" "));
    let [name, noun, bound, unit, place, each, rival, stated, marker] =
        (PATTERNS.each_ref()).map(|it| it.is_match(around.trim_start()));
    let phrase = noun_phrase(after);
    let relevance = phrase.iter().filter(|word| subject.has(word)).count();
    let is_asked = relevance > 0;
    // "In this image 5 cats sit" names no image.
    let is_name = name && !(noun && !phrase.is_empty() && is_asked);
    let is_other_unit = unit && !is_asked && !subject.words.is_empty();
    if is_name || is_other_unit || !(is_number || stated && is_asked) {
        return None;
    }
    let value = if is_number {
        words[at].parse().ok()
    } else {
        Some(0)
    };
    let is_plain = relevance == phrase.len() && PLAIN_END.is_match(&after[relevance..].join(" "));
    Some(Mention {
        value: value.filter(|_| !bound),
        sentence,
        clause,
        next: after.first().cloned().unwrap_or_default(),
        relevance: (!phrase.is_empty()).then_some(relevance),
        is_aside: (unit || place) && !is_asked || each && !subject.is_per_group,
        is_conclusion: stated && is_plain && !rival,
        is_rival: rival,
        is_marker: marker,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counts are model-labelled.
    fn check(question: &str, cases: &[(&str, Option<u64>)]) {
        let all = (cases.iter()).map(|&(reply, wanted)| (reply, read(reply, question), wanted));
        let misread = Vec::from_iter(all.filter(|(_, read, wanted)| read != wanted));
        assert!(misread.is_empty(), "{question}: {misread:?}");
    }

    #[test]
    fn the_stated_count_beats_the_numbers_around_it() {
        let replies = [
            "12",
            "Twelve.",
            "There are a dozen apples.",
            r"\boxed{12}, seen from 2 sides",
            r#"{"count": 12, "confidence": 0.9}"#,
            "共有12个",
            "There are 12 apples, arranged in 3 rows.",
            "There are twelve apples in three rows of four.",
            "In 3 rows there are 12 apples.",
            "There are 12 apples in image 1.",
            "Image 2 shows 12 apples at 0:15.",
            "I see 12 apples. I counted them 2 times.",
            "I see 12 apples, 4 in each row.",
            "There are 12 apples in a 3x4 grid.",
            "There are 12 apples: 5 red and 7 green.",
            "There are 12 apples (5 red apples, 7 green apples).",
            "There are 12 apples. 3 of them are red.",
            "There are 12 apples, and one is cut.",
            "12 apples in total, 2 of them bruised.",
            "**12**\n\n1. red\n2. green",
            "There are 12 apples:\n1. A red apple\n2. A green apple\n3. And so on",
            "12 apples, at [10, 20, 30, 40] and (50, 60).",
            "The top has 5 apples. The bottom has 7 apples. The tray holds 12 apples.",
            "Left: 5\nRight: 7\nTotal: 12",
            "5 + 7 = 12",
            "3 rows of 4, so 12.",
            "Let me count them one by one. One can see 12 apples.",
            "There are 11 apples. Wait, there are 12.",
            "There are not 11 but 12.",
            "I see 13 shapes, but 1 is a pear. There are 12.",
        ];
        for question in ["How many apples are there?", "Count the apples.", "?"] {
            check(question, &replies.map(|reply| (reply, Some(12))));
        }
    }

    #[test]
    fn the_question_tells_which_count_is_meant() {
        let reply = "I see 3 green apples, 5 red apples and 1 pear, in 2 rows.";
        for (question, wanted) in [
            ("How many red apples are there?", Some(5)),
            ("Count the number of pears.", Some(1)),
            ("How many rows of fruit can you see?", Some(2)),
            ("How many apples are there?", None),
        ] {
            check(question, &[(reply, wanted)]);
        }
        check(
            "How many cats?",
            &[
                ("There are 3 cats and 12 dogs.", Some(3)),
                ("There are 2 cats and 3 dogs in total.", Some(2)),
                ("There are no cats, but 2 dogs.", Some(0)),
                ("There are no cats in image 1.", Some(0)),
                ("In this image 5 cats sit.", Some(5)),
                ("Let me count: 1, 2, 3, 4.", Some(4)),
                ("1 + 1 = 2", Some(2)),
                ("There are 1.5 million cats.", Some(1_500_000)),
                ("2 thousand", Some(2000)),
                ("I see a hundred cats and 3 dogs.", Some(100)),
            ],
        );
        let each = ("There are 4 apples in each of the 3 rows.", Some(4));
        check("How many apples are in each row?", &[each]);
    }

    #[test]
    fn a_hedge_or_a_part_is_no_count() {
        let replies = [
            "3 or 4",
            "3-5 cats",
            "Between 3 and 5 cats.",
            "There are 3 cats, or maybe 4.",
            "3. Or perhaps 4.",
            "More than 3 cats.",
            "2 on the left and 2 on the right.",
            "Left: 3\nRight: 2",
            "There are 3 cats on the sofa. Two more lie on the floor.",
            "There are 3 cats on the sofa. There are 2 cats on the floor.",
            "I cannot tell from image 1.",
            "I looked at 8 frames.",
            "2.5",
            "Two and a half cats.",
            "Over a million cats.",
            "A few hundred.",
            "3/4",
            "It is -3",
            "99999999999999999999",
            "<think>4",
        ];
        check("How many cats?", &replies.map(|reply| (reply, None)));
    }
}
