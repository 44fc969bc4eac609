//! `parse_choice` on replies of many shapes. The expected options in `answers.jsonl` and here are
//! model-labelled.

use serde_json::Value;
use vlrig_runtime::parse_choice;

const THINGS: &[&str] = &[
    "A red bicycle",
    "A wooden ladder",
    "A blue umbrella",
    "A cardboard box",
];
const COLOURS: &[&str] = &["Red", "Red and white", "Blue", "None"];
const NUMBERS: &[&str] = &["2", "3", "12", "20"];
const VITAMINS: &[&str] = &["Vitamin D", "Vitamin C", "Vitamin A", "Vitamin B"];
const TEN: &[&str] = &[
    "Piano", "Violin", "Cello", "Flute", "Tuba", "Harp", "Drums", "Guitar", "Oboe", "Banjo",
];

/// Each case is a reply and its letter, or `-` for none.
fn check(options: &[&str], cases: &[(&str, char)]) {
    let options: Vec<_> = options.iter().map(|&text| text.to_owned()).collect();
    let wrong: Vec<_> = cases
        .iter()
        .map(|&(reply, expected)| {
            (
                reply,
                expected,
                parse_choice(reply, &options).unwrap_or('-'),
            )
        })
        .filter(|(_, expected, parsed)| expected != parsed)
        .collect();
    assert!(wrong.is_empty(), "(reply, expected, parsed): {wrong:?}");
}

pub fn recorded_replies_parse_as_labelled() {
    for line in include_str!("../fixtures/answers.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let options = case["options"].as_object().unwrap().values();
        let options: Vec<_> = options.map(|text| text.as_str().unwrap()).collect();
        let expected = case["expected"].as_str().unwrap_or("-").parse().unwrap();
        check(&options, &[(case["reply"].as_str().unwrap(), expected)]);
    }
}

pub fn statements_are_found_in_any_dress() {
    check(
        THINGS,
        &[
            ("(b)", 'B'),
            ("[C]", 'C'),
            ("answer: c", 'C'),
            ("ANSWER = D", 'D'),
            ("Answer - B", 'B'),
            ("Answer B", 'B'),
            ("### Answer\nC. A blue umbrella", 'C'),
            ("The correct answer is:\n\n**B. A wooden ladder**", 'B'),
            ("The answer to the question is option A.", 'A'),
            ("Answer: A red bicycle", 'A'),
            ("Answer: A blue umbrella", 'C'),
            ("Answer: A\nExplanation: B is too heavy to carry.", 'A'),
            ("I'd go with (D).", 'D'),
            ("C is correct; A is a distraction.", 'C'),
            ("It's B.", 'B'),
            ("B because he climbs it", 'B'),
            ("A because he rides it", 'A'),
            ("I think it is option A given the wheels", 'A'),
            ("`D`", 'D'),
            ("\\boxed{B}", 'B'),
            ("\\(\\boxed{\\textbf{(D)}}\\)", 'D'),
            ("<answer>a blue umbrella</answer>", 'C'),
            ("<|begin_of_box|>A<|end_of_box|>", 'A'),
            ("{'answer': 'b'}", 'B'),
            (
                r#"{"final_answer": "A", "note": "at first I thought the answer is C"}"#,
                'A',
            ),
            ("He carries a wooden ladder across the yard.", 'B'),
            ("我选B", 'B'),
        ],
    );
}

pub fn corrections_and_denials_are_followed() {
    check(
        THINGS,
        &[
            ("The answer is B. On reflection, the answer is D.", 'D'),
            ("The answer is not A. It is C.", 'C'),
            ("Option A is wrong, so B.", 'B'),
            ("Answer: B, and C is never shown.", 'B'),
            ("He holds a blue umbrella, not a cardboard box.", 'C'),
            ("It is not B.", '-'),
        ],
    );
}

pub fn an_answer_stands_though_its_rivals_are_discussed() {
    check(
        &["red", "blue", "green", "black"],
        &[
            ("The car is blue, while the truck behind it is red.", 'B'),
            (
                "It is blue. Red is the truck's colour, and the bus is green.",
                'B',
            ),
            ("Blue. There is no sign of red, green or black paint.", 'B'),
            ("Although the truck is red, the car is blue.", 'B'),
            ("At first it looks red, but it is blue.", 'B'),
            (
                "It looks red in the shade. On reflection, the car is blue.",
                'B',
            ),
            (
                "The truck is red and the bus is green. Therefore the car is the blue one.",
                'B',
            ),
            ("The car is blue. Option A describes the truck.", 'B'),
            (
                "The frames show a red truck too. Option B fits the car.",
                'B',
            ),
            (
                "The car is blue.\nA. red: that is the truck\nC. green: that is the bus",
                'B',
            ),
            ("B. blue\n\nA. red is the truck\nC. green is the bus", 'B'),
            ("A. red\n\nB. blue is the truck\nC. green is the bus", 'A'),
            (
                "A. red - no\nB. blue - yes\nC. green - no\nD. black - no",
                'B',
            ),
            (
                "A. red\nB. blue\nC. green\nD. black\nIt must be:\nB. blue",
                'B',
            ),
            ("B fits best. C would need another car.", 'B'),
            (
                "The answer is B. Another possible answer is C, in poor light.",
                'B',
            ),
            (
                "The answer is B. If it were the truck, the answer would be A.",
                'B',
            ),
            ("There is no doubt about the blue paint.", 'B'),
            ("I cannot tell whether the car is red.", '-'),
            ("I do not see a red car.", '-'),
            ("I think it's A or B.", '-'),
            ("B. blue\nC. green", '-'),
            (
                "I cannot tell; the video shows vitamin C tablets but no car.",
                '-',
            ),
            ("The car parked at gate C is blue.", 'B'),
        ],
    );
    check(
        &["rising", "falling", "level"],
        &[
            (
                "The balloon is rising. If it were falling, the houses would grow. Nor does it stay level for long.",
                'A',
            ),
            (
                "Look at the houses. The balloon is rising. It is not falling or level.",
                'A',
            ),
        ],
    );
    check(
        &["sewing", "baking", "rowing"],
        &[(
            "The man is baking. He has no tools for sewing or rowing.",
            'B',
        )],
    );
    check(
        &["10 m", "20 m", "30 m", "40 m"],
        &[
            (
                "Let A be the start and B the end.\nFrom A to B is 4 s at 10 m/s.\n\n**D. 40 m**",
                'D',
            ),
            ("Given that each step is 10 m, four of them make 40 m.", 'D'),
            ("The gap between points A and B is 30 m.", 'C'),
            ("It is 20 m. At 40 m the sign would be unreadable.", 'B'),
        ],
    );
}

pub fn symbols_belong_to_an_options_text() {
    check(
        &["C", "C#", "C++", "Java"],
        &[
            ("C#", 'B'),
            ("**C#**", 'B'),
            ("It is written in C++.", 'C'),
            ("Answer: c#", 'B'),
            ("## C", 'C'),
        ],
    );
    check(
        &["E", "F♯", "B♭"],
        &[("The note is F#.", 'B'), ("The note is B♭.", 'C')],
    );
    check(
        &["2*3", "23", "3", "-3"],
        &[("23", 'B'), ("It is 2*3.", 'A'), ("It is −3.", 'D')],
    );
    check(&["Dijkstra", "A*"], &[("A*", 'B')]);
    check(&["Polish", "polish"], &[("polish", 'B')]);
    check(&["cold", "mild", "hot"], &[("At 15 °C it is mild.", 'B')]);
    check(&["Красный", "Синий"], &[("Ответ: синий", 'B')]);
}

pub fn hedges_and_lists_choose_nothing() {
    check(
        THINGS,
        &[
            ("The answer is A or B.", '-'),
            ("Answer: B, C", '-'),
            ("Answer: (B) or (C)", '-'),
            ("A\nB\nC\nD", '-'),
            (
                "A. A red bicycle\nB. A wooden ladder\nC. A blue umbrella",
                '-',
            ),
            ("It may be a red bicycle or a wooden ladder.", '-'),
            ("The answer is a mystery.", '-'),
            ("Answer: Definitely unclear", '-'),
            ("A man walks past at 9 A.M.", '-'),
            ("None of the above.", '-'),
        ],
    );
}

pub fn letters_and_texts_are_not_confused() {
    check(
        TEN,
        &[
            ("I cannot tell.", '-'),
            ("I'm not sure.", '-'),
            ("Answer: I think it is the cello", 'C'),
            ("The answer is I because of the reed.", 'I'),
            ("I. Oboe", 'I'),
        ],
    );
    check(
        VITAMINS,
        &[
            ("The answer is Vitamin A.", 'C'),
            ("The label says vitamin D", 'A'),
            ("C", 'C'),
        ],
    );
    check(
        COLOURS,
        &[
            ("The flag is red and white.", 'B'),
            ("Answer: red", 'A'),
            ("He looks bored.", '-'),
        ],
    );
    check(
        NUMBERS,
        &[
            ("There are 12 chairs.", 'C'),
            ("About 120.", '-'),
            ("At 3:20 or so", '-'),
            ("2.5", '-'),
        ],
    );
}

pub fn odd_input_is_harmless() {
    check(&[], &[("A", '-')]);
    check(
        &["", "İstanbul"],
        &[
            ("", '-'),
            ("İstanbul", 'B'),
            ("answer: é", '-'),
            ("答案", '-'),
        ],
    );
    check(&["same"; 30], &[("Z", 'Z'), ("answer: [", '-')]);
    check(THINGS, &[(&"answer: é A is ".repeat(2000), 'A')]);
}

#[test]
fn a_verdict_with_a_proviso_does_not_overrule_the_answer() {
    let options = ["the moon", "the sun", "a lamp"].map(String::from);
    for (reply, letter) in [
        ("B is correct. A is correct only at night.", 'B'),
        (
            "The answer is B. C is the right answer if it is indoors.",
            'B',
        ),
        ("B is correct. Wait, C is correct.", 'C'),
    ] {
        assert_eq!(parse_choice(reply, &options), Some(letter), "{reply}");
    }
}
