//! Our own format, clean and as people save it.

use std::fs::File;

use serde_json::{Value, json};
use vlrig_eval::dataset::{Dataset, Format};

use crate::common::{Folder, assert_starts, dataset, refusal, stored};

const CSV: &str = "id,question,answer,media,A,B,C,tags,evidence
7,\"Café, or tea?\",B,clips/a.mp4,café,tea,,drink|easy,12.5-18
8,Who enters?,C,b.mp4,cook,nurse,pilot,,0:05-0:09; 1:00:00-1:00:02
";

fn clean() -> Value {
    json!([
        {"id": "7", "question": "Café, or tea?", "options": ["café", "tea"], "answer": {"choice": "B"},
         "media": ["clips/a.mp4"], "group": "clips/a.mp4", "tags": ["drink", "easy"], "evidence": [[12.5, 18.0]]},
        {"id": "8", "question": "Who enters?", "options": ["cook", "nurse", "pilot"], "answer": {"choice": "C"},
         "media": ["b.mp4"], "group": "b.mp4", "evidence": [[5.0, 9.0], [3600.0, 3602.0]]},
    ])
}

/// The one question of a row that has an id and a question besides `fields`.
fn question(fields: Value) -> Value {
    stored(&dataset("q.jsonl", row(fields)))[0].clone()
}

fn row(mut fields: Value) -> String {
    fields["id"] = json!("q");
    fields
        .as_object_mut()
        .unwrap()
        .entry("question")
        .or_insert(json!("Which?"));
    fields.to_string()
}

#[test]
fn joined_files_may_each_have_a_byte_order_mark() {
    let joined = |mark: &str| {
        let line = |id| json!({"id": id, "question": "Which?", "answer": "a"});
        stored(&dataset(
            "q.jsonl",
            format!("{mark}{}\r\n{mark}{}\r\n", line(1), line(2)),
        ))
    };
    assert_eq!(joined("\u{feff}"), joined(""));
    assert_eq!(joined("")[1]["id"], "2");
}

#[test]
fn tables_read_alike_however_they_were_saved() {
    let separated = |by: &str| {
        let hidden = CSV.replace("é, ", "é~").replace(
            "0:05-0:09; 1:00:00-1:00:02",
            "\"0:05-0:09; 1:00:00-1:00:02\"",
        );
        hidden.replace(',', by).replace("é~", "é, ")
    };
    let texts = [
        CSV.to_owned(),
        format!("\u{feff}{CSV}"),
        CSV.replace('\n', "\r\n"),
        CSV.replace('\n', "\r"),
        CSV.replace('\n', "\n\n,,,,,,,,\n  \n"),
        CSV.replace('\n', ",,\n"),
        separated(";"),
        separated("\t"),
        format!("sep=;\n{}", separated(";")),
        format!("[Draft] Question,set 3,,\n\n{CSV}"),
        CSV.replace(
            "id,question,answer,media,A,B,C",
            " ID ,Question,ANSWER,Video,Option A,option_b,Option C",
        ),
        CSV.replace("A,B,C", "Option 1,Option 2,Option 3"),
        CSV.replace("Who enters", "Who\u{a0}enters"),
        CSV.replace('\n', ",note\n"),
        CSV.replace("\n7,", "\n7.0,")
            .replace("?\",B,", "?\",b,")
            .replace("?,C,", "?,Pilot,"),
        CSV.replace("cook,nurse,pilot", "(A) cook,(B) nurse,(C) pilot"),
        CSV.replace("clips/", r".\clips\")
            .replace("drink|easy", "\"['drink', 'easy']\""),
    ];
    for text in texts {
        let read = dataset("q.csv", &text);
        assert_eq!(stored(&read), clean(), "{text}");
        assert_eq!((read.format, read.warnings), (Format::Vlrig, vec![]));
    }
    let utf16: Vec<_> = format!("\u{feff}{CSV}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(stored(&dataset("q.txt", utf16)), clean());
}

#[test]
fn json_reads_as_lines_or_as_an_array() {
    let rows = json!([
        {"id": 7.0, "question": "Café, or tea?\nA. café\nB. tea\n", "answer": "(B)", "media": "clips/a.mp4",
         "tags": "drink, easy", "evidence": [12.5, 18]},
        {"ID": 8, "question": "Who enters?", "options": {"A": "cook", "B": "nurse", "C": "pilot"},
         "answer": "C. pilot", "media": ["b.mp4"], "group": null, "evidence": [[5, 9], "1:00:00 - 1:00:02"]},
    ]);
    for text in [
        format!("{}\r\n\r\n{}", rows[0], rows[1]),
        rows.to_string(),
        format!("{rows:#}"),
    ] {
        assert_eq!(stored(&dataset("q.json", &text)), clean(), "{text}");
    }
}

#[test]
fn an_answer_names_an_option_by_letter_or_text() {
    let cases = [
        (json!(["red", "blue"]), json!("Option b"), "B"),
        (json!(["red", "blue"]), json!("b) Blue."), "B"),
        (json!(["red", "blue"]), json!(["blue"]), "B"),
        (json!(["a dog", "a cat"]), json!("A cat"), "B"),
        (json!(["3", "1", "2"]), json!(2), "C"),
        (json!([3, 1, 2]), json!("2.0"), "C"),
        (json!(["B", "A"]), json!("(B)"), "B"),
        (json!(["B", "A"]), json!("A. B"), "A"),
        (json!(["A", "B", "AB", "O"]), json!("B"), "B"),
        (json!(["Polish", "polish"]), json!("polish"), "B"),
        (json!([true, false]), json!("FALSE"), "B"),
    ];
    for (options, answer, letter) in cases {
        let read = question(json!({"options": options, "answer": answer}));
        assert_eq!(
            read["answer"],
            json!({"choice": letter}),
            "{options} {answer}"
        );
    }
}

#[test]
fn a_doubtful_answer_is_refused() {
    let cases = [
        (
            json!(["red", "blue", "tan"]),
            json!(2),
            "\"2\" is no option's text, and as a position",
        ),
        (
            json!(["B", "A"]),
            json!("B"),
            "\"B\" could be option B or option A; write \"B. A\" or \"A. B\"",
        ),
        (
            json!(["red", "red"]),
            json!("red"),
            "\"red\" could be option A or option B",
        ),
        (
            json!(["red", "blue"]),
            json!("A. blue"),
            "\"A. blue\" matches no option",
        ),
        (
            json!(["red", "blue"]),
            json!("C"),
            "\"C\" matches no option; give a letter from A to B",
        ),
    ];
    for (options, answer, cause) in cases {
        let message = refusal(
            "q.jsonl",
            row(json!({"options": options, "answer": answer})),
        );
        assert_starts(&message, &format!("q.jsonl, line 1: the answer {cause}"));
    }
}

#[test]
fn letters_come_off_only_when_all_options_carry_them_in_order() {
    for options in [
        json!(["A. Lincoln", "G. Ford"]),
        json!(["A.D. 79", "B.C. 44"]),
    ] {
        assert_eq!(
            question(json!({"options": options, "answer": "A"}))["options"],
            options
        );
    }
}

#[test]
fn a_question_without_options_is_open() {
    let read = dataset(
        "q.csv",
        "id,question,answer,media\n1,Who?,cat|kitten,a.png;b.png\n2,Where?,\"[1, 2]\",\n3,Grade?,B,\n",
    );
    assert_eq!(
        stored(&read),
        json!([
            {"id": "1", "question": "Who?", "answer": {"texts": ["cat", "kitten"]}, "media": ["a.png", "b.png"], "group": "a.png"},
            {"id": "2", "question": "Where?", "answer": {"texts": ["[1, 2]"]}},
            {"id": "3", "question": "Grade?", "answer": {"texts": ["B"]}},
        ])
    );
    assert!(read.warnings[0].contains("line 4: the answer is a letter, but no options"));
    assert_eq!(
        question(json!({"answer": [3, "a|b"]}))["answer"],
        json!({"texts": ["3", "a|b"]})
    );
}

#[test]
fn a_noun_makes_a_labelling_question() {
    let read = question(
        json!({"options": ["happy", "Fear", "calm"], "noun": "emotions", "labels": "1-3", "answer": "fear; Happiness, FEAR"}),
    );
    assert_eq!(read["answer"], json!({"labels": ["Fear", "happy"]}));
    assert_eq!(
        read["labelling"],
        json!({"noun": "emotions", "fewest": 1, "most": 3})
    );
    let many: Vec<_> = (0..40).map(|n| format!("label {n}")).collect();
    let read = question(json!({"options": many, "noun": "intent", "answer": "label 39"}));
    assert_eq!(
        read["labelling"],
        json!({"noun": "intent", "fewest": 1, "most": 1})
    );
}

#[test]
fn a_bad_value_is_refused_with_its_cause() {
    let many: Vec<_> = (0..27).collect();
    let cases = [
        (
            json!({"answer": "A", "options": many}),
            "a lettered question takes 2 to 26 options, and this has 27",
        ),
        (
            json!({"answer": "A", "options": ["x", "", "y"]}),
            "option B is empty",
        ),
        (
            json!({"answer": "A", "options": "x, y"}),
            "`options` holds the one option \"x, y\"",
        ),
        (
            json!({"answer": ["A", "B"], "options": ["x", "y"]}),
            "a lettered question takes one answer",
        ),
        (
            json!({"gold": "x"}),
            "there is no `answer`; rename \"gold\"",
        ),
        (
            json!({"answer": "x", "Answer": "y"}),
            "two columns are named `answer`",
        ),
        (
            json!({"answer": "x", "evidence": [9, 5]}),
            "`evidence` \"[9,5]\" ends before it starts",
        ),
        (
            json!({"answer": "x", "evidence": "12,500-18,500"}),
            "`evidence` \"12,500-18,500\" is not a time window",
        ),
        (
            json!({"answer": "x", "evidence": "0:10-0:75"}),
            "`evidence` \"0:10-0:75\" is not a time window",
        ),
        (
            json!({"answer": "z", "options": ["x", "y"], "noun": "mood"}),
            "the label \"z\" is not among",
        ),
        (
            json!({"answer": "x", "options": ["x", "y"], "noun": "mood", "labels": "3-Jan"}),
            "`labels` is \"3-Jan\"",
        ),
    ];
    for (fields, cause) in cases {
        assert_starts(
            &refusal("q.jsonl", row(fields)),
            &format!("q.jsonl, line 1: {cause}"),
        );
    }
}

#[test]
fn a_broken_file_is_refused_at_its_line() {
    let table = |rows: &str| refusal("q.csv", format!("Title\r\nid,question,answer\r\n{rows}"));
    assert_starts(
        &table("1,\"Two\nlines?\",x\n\n1.0,Who?,y\n"),
        "q.csv, line 6: the id \"1\" is also on line 3",
    );
    assert_starts(
        &table("1,Who, then?,x\n"),
        "q.csv, line 3: the row has 4 cells, but the header has 3",
    );
    assert_starts(
        &table("1,Who?,\"x\n2,Why?,y\n"),
        "q.csv, line 3: a quote does not enclose",
    );
    assert_starts(&table(""), "q.csv: it holds no questions");
    assert_starts(
        &refusal("q.csv", "1,Who?,x\n"),
        "q.csv: no header row was found",
    );
    assert_starts(
        &refusal("q.csv", b"id,question,answer\n1,Caf\xe9?,x\n"),
        "q.csv, line 2: this is not UTF-8 text; save the file as UTF-8",
    );

    assert_starts(
        &refusal("q.json", "[{\n\"id\": None}]"),
        "q.json, line 2: not a valid JSON object: expected value at \"None}]\"",
    );
    let good = row(json!({"answer": "x"}));
    assert_starts(
        &refusal("q.json", format!("[\n{good},\n\n{good}]")),
        "q.json, line 4: the id \"q\" is also on line 2",
    );
    assert_starts(
        &refusal("q.json", format!("[{good},\n")),
        "q.json, line 2: the list has no closing",
    );
    assert_starts(
        &refusal("q.jsonl", format!("{good}\n{{'id': 1}}")),
        "q.jsonl, line 2: not a valid JSON object",
    );
    assert_starts(
        &refusal("q.jsonl", format!("{good}\n{{\"id\": 1")),
        "q.jsonl, line 2: the JSON object does not end",
    );
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let long = "x".repeat(4 << 20);
    assert_starts(
        &refusal("q.jsonl", row(json!({"answer": long}))),
        "q.jsonl, line 1: the row is longer than the limit of 4 MiB",
    );
    assert_starts(
        &refusal("q.csv", format!("id,question,answer\n1,Who?,{long}")),
        "q.csv, line 2: the row is longer",
    );
    let folder = Folder::new();
    let path = folder.write("q.csv", "");
    File::create(&path).unwrap().set_len((2 << 30) + 1).unwrap();
    assert_starts(
        &folder.relative(Dataset::read(&path).unwrap_err()),
        "q.csv: it holds more than the limit of 2048 MiB",
    );
}
