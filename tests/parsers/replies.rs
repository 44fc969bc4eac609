//! Which option or labels a reply names.

use std::collections::HashSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use serde_json::Value;
use vlrig_runtime::{parse_choice, parse_labels};

use crate::mutation::mutated;

const RECORDED: &str = include_str!("../../harness/runtime/tests/fixtures/answers.jsonl");
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "A", "B", "I", "Z", "a", " ", "\n", ".", ",", ":", ")", "(", " or ", " and ", "not ", " is correct", "Answer: ",
    "the answer is ", "option ", "<answer>", "</answer>", "<ANSWER>", "<think>", "</think>", "\\boxed{", "}", "**",
    "\"final_answer\": \"", "\"", "答案是", "、", "。", "İ", "ß", "ﬁ", "Ｂ", "K", "é", "\u{301}", "🙂", "happy", "red",
];
/// None is within another, and none is a word of the sentences below.
#[rustfmt::skip]
const THINGS: &[&str] = &[
    "A red bicycle", "wooden ladder", "Vitamin D", "12", "3.5%", "$2,000", "İstanbul", "café au lait", "自行车",
    "the dog's bowl", "X-ray", "1:05",
];
#[rustfmt::skip]
const LABELS: &[&str] = &["anger", "happy", "Doubt/Confusion", "positive", "very positive", "fear", "愤怒", "to leave"];
#[rustfmt::skip]
const STATEMENTS: &[&str] = &[
    "@", "@.", "(@)", "**@**", "Answer: @", "The answer is @.", "I choose @", "<answer>@</answer>", "\\boxed{@}",
    "{\"final_answer\": \"@\"}", "答案是@",
];

fn some_of(texts: &'static [&str]) -> impl Strategy<Value = Vec<String>> {
    let chosen = subsequence(texts, 2..=texts.len()).prop_shuffle();
    chosen.prop_map(|texts| texts.into_iter().map(Into::into).collect())
}

fn soup(most: usize) -> impl Strategy<Value = String> {
    vec(select(WORDS), 0..most).prop_map(|words| words.concat())
}

fn wild_reply() -> impl Strategy<Value = String> {
    let recorded = RECORDED.lines().map(|line| {
        let case: Value = serde_json::from_str(line).unwrap();
        case["reply"].as_str().unwrap().into()
    });
    let mutated = mutated(recorded.collect(), WORDS);
    let mutated = mutated.prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    prop_oneof![mutated, soup(24), any::<String>()]
}

fn letter(index: usize) -> char {
    char::from(b'A' + index as u8)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_reply_names_only_what_was_offered(reply in wild_reply(), options in vec(soup(4), 0..30)) {
        if let Some(chosen) = parse_choice(&reply, &options) {
            prop_assert!(('A'..='Z').take(options.len()).any(|offered| offered == chosen));
        }
        let named = parse_labels(&reply, &options);
        prop_assert!(named.iter().all(|&index| index < options.len()));
        prop_assert_eq!(HashSet::<_>::from_iter(&named).len(), named.len());
    }

    #[test]
    fn an_option_is_found_by_its_letter_or_its_text(
        options in some_of(THINGS), chosen: Index, statement in select(STATEMENTS), form in 0..3usize,
    ) {
        let index = chosen.index(options.len());
        let (letter, text) = (letter(index), &options[index]);
        let name = &[letter.to_string(), text.clone(), format!("{letter}. {text}")][form];
        let reply = statement.replace('@', name);
        prop_assert_eq!(parse_choice(&reply, &options), Some(letter), "{}", reply);
    }

    #[test]
    fn thinking_changes_nothing(thought in wild_reply(), reply in wild_reply(), options in some_of(THINGS)) {
        // A combining mark could join the tag's last character.
        let thoughtful = format!("<think>{thought} </think> {reply}");
        prop_assert_eq!(parse_choice(&thoughtful, &options), parse_choice(&format!(" {reply}"), &options));
        prop_assert_eq!(parse_labels(&thoughtful, &options), parse_labels(&format!(" {reply}"), &options));
    }

    #[test]
    fn a_correction_wins_and_a_hedge_chooses_nothing(options in some_of(THINGS), first: Index, step: Index) {
        let count = options.len();
        let first = first.index(count);
        let (one, other) = (letter(first), letter((first + 1 + step.index(count - 1)) % count));
        let corrected = format!("The answer is {one}. No, the answer is {other}.");
        prop_assert_eq!(parse_choice(&corrected, &options), Some(other));
        prop_assert_eq!(parse_choice(&format!("The answer is {one} or {other}."), &options), None);
    }

    #[test]
    fn listed_labels_come_back_in_their_order(
        labels in some_of(LABELS), picks in vec(any::<Index>(), 1..4), before in wild_reply(),
        separator in select(&[", ", ";", "、", "\n"][..]), shouted: bool,
    ) {
        let before = before.replace("think", "");
        let mut wanted = Vec::from_iter(picks.iter().map(|pick| pick.index(labels.len())));
        let list = Vec::from_iter(wanted.iter().map(|&index| &*labels[index])).join(separator);
        let list = if shouted { list.to_uppercase() } else { list };
        let mut seen = HashSet::new();
        wanted.retain(|&index| seen.insert(index));
        prop_assert_eq!(parse_labels(&format!("{before} <answer>{list}</answer>"), &labels), wanted);
    }
}
