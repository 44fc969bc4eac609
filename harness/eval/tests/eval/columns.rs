//! Media and options under other names than ours are read or refused, and never dropped.

use serde_json::{Value, json};
use vlrig_eval::dataset::Dataset;

use crate::common::{Folder, assert_starts, dataset, refusal, stored};

fn row(mut fields: Value) -> String {
    let row = fields.as_object_mut().unwrap();
    for (column, value) in [("id", "q"), ("question", "Which?"), ("answer", "blue")] {
        row.entry(column).or_insert(value.into());
    }
    fields.to_string()
}

#[test]
fn media_are_found_under_any_name() {
    let cases = [
        (json!({"video_name": "a.mp4"}), json!(["a.mp4"])),
        (json!({"File": "clips\\a.MOV"}), json!(["clips/a.MOV"])),
        (
            json!({"stimulus": "a.png", "notes": "See b"}),
            json!(["a.png"]),
        ),
        (
            json!({"meta": {"source": ["a.wav"], "year": 2020}}),
            json!(["a.wav"]),
        ),
        (
            json!({"image_1": "a.png", "image_2": "b.png", "image_3": null}),
            json!(["a.png", "b.png"]),
        ),
        (
            json!({"video": "a.mp4", "audio_path": "a.wav"}),
            json!(["a.mp4", "a.wav"]),
        ),
        (
            json!({"video_id": 7, "filename": "b.mp4", "answer_image": "c.png"}),
            json!(["b.mp4"]),
        ),
        (json!({"videoID": "7.0"}), json!(["7"])),
    ];
    for (fields, media) in cases {
        let read = dataset("q.jsonl", row(fields.clone()));
        assert_eq!(stored(&read)[0]["media"], media, "{fields}");
        assert!(read.warnings[0].contains("is read as media"), "{fields}");
    }
}

#[test]
fn other_files_are_not_shown() {
    let cases = [
        (json!({"media": "", "video_name": "a.mp4"}), Value::Null),
        (json!({"image": null, "solution": "a.png"}), Value::Null),
        (json!({"img": "", "solution": "a.png"}), Value::Null),
        (
            json!({"answer": "x.png", "A": "x.png", "B": "y.png"}),
            Value::Null,
        ),
        (
            json!({"video": "v/a.mp4", "video_name": "a.mp4", "video_url": "https://example.org/b.mp4"}),
            json!(["v/a.mp4"]),
        ),
    ];
    for (fields, media) in cases {
        let read = dataset("q.jsonl", row(fields.clone()));
        assert_eq!(
            (&stored(&read)[0]["media"], read.warnings),
            (&media, vec![]),
            "{fields}"
        );
    }
    assert_starts(
        &refusal("q.jsonl", row(json!({"after": "a.png", "before": "b.png"}))),
        r#"q.jsonl, line 1: "after" and "before" both name media files"#,
    );
}

#[test]
fn media_that_are_not_named_as_files_are_refused_by_column() {
    let cases = [
        ("youtube_id", json!("abc")),
        ("video_key", json!("abc")),
        ("frames_dir", json!("frames/abc")),
        ("coco_image_id", json!(12)),
        ("image_base64", json!("aGVsbG8=")),
        ("decoded_image", json!({"bytes": "aGVsbG8=", "path": null})),
        ("stimulus", json!("data:image/png;base64,aGVsbG8=")),
        ("meta", json!({"video": "abc"})),
    ];
    for (column, value) in cases {
        let wanted = format!("q.jsonl, line 1: the column {column:?} seems to refer to media");
        assert_starts(&refusal("q.jsonl", row(json!({ column: value }))), &wanted);
        dataset("q.jsonl", row(json!({ column: value, "media": "" })));
    }
    let about =
        json!({"video_caption": "A cat", "has_image": true, "num_frames": 8, "youtube_id": ""});
    assert!(dataset("q.jsonl", row(about)).warnings.is_empty());
}

#[test]
fn a_name_may_lack_its_extension() {
    let folder = Folder::new();
    for name in ["7.mp4", "7.srt", "8.mp4", "8.png"] {
        folder.write(name, "x");
    }
    let read = Dataset::read(&folder.write("q.jsonl", row(json!({"video_id": 7})))).unwrap();
    let media = read.media_folder(None).unwrap();
    assert_eq!(media.locate("7").unwrap(), folder.path().join("7.mp4"));
    let ambiguity = folder.relative(media.locate("8").unwrap_err());
    assert_starts(&ambiguity, r#""8" could be any of 8.mp4, 8.png"#);
}

#[test]
fn options_are_read_from_any_run_of_columns_named_so() {
    for columns in [
        "a0,a1",
        "choice1,choice2",
        "Choice 0,Choice 1",
        "optionA,optionB",
        "opa,opb",
        "answer_choice_1,answer_choice_2",
        "1,2",
    ] {
        let read = dataset(
            "q.csv",
            format!("id,question,{columns},answer\n1,Which?,red,blue,blue\n"),
        );
        let wanted = json!([{"id": "1", "question": "Which?", "options": ["red", "blue"], "answer": {"choice": "B"}}]);
        assert_eq!(stored(&read), wanted, "{columns}");
    }
    let written = json!({"question": "Is it (A) red or (B) blue?", "answer": "B"});
    assert_eq!(
        stored(&dataset("q.jsonl", row(written)))[0]["answer"],
        json!({"choice": "B"})
    );
}

#[test]
fn what_may_be_options_is_refused_by_name() {
    let cases = [
        ("ans0", json!({"ans0": "red", "ans1": "blue"})),
        (
            "ending1",
            json!({"ending1": "red", "ending2": "blue", "answer": 1}),
        ),
        (
            "sol_a",
            json!({"sol_a": "red", "sol_b": "blue", "answer": "B"}),
        ),
        ("mc_options", json!({"mc_options": ["red", "tan"]})),
        ("alternatives", json!({"alternatives": "red|blue"})),
        (
            "mc",
            json!({"mc": {"A": "red", "B": "blue"}, "answer": "A"}),
        ),
        ("(a)", json!({"(A)": "red", "(B)": "blue", "answer": "B"})),
        (
            "option_a_text",
            json!({"option_a_text": "red", "option_b_text": "blue"}),
        ),
        (
            "first_choice",
            json!({"first_choice": "red", "second_choice": "blue", "answer": 2}),
        ),
        ("endings", json!({"endings": ["red", "blue"], "answer": 1})),
        (
            "replies",
            json!({"replies": ["red", "blue"], "answer": "(b)"}),
        ),
        (
            "mc",
            json!({"mc": {"a": "red", "b": "blue"}, "answer": "b"}),
        ),
        (
            "answer_choices",
            json!({"answer_choices": "A. red B. blue", "answer": "B"}),
        ),
        ("possible_answers", json!({"possible_answers": "red, blue"})),
        ("distractor", json!({"distractor": "red"})),
    ];
    for (column, mut fields) in cases {
        let wanted = format!("q.jsonl, line 1: the column {column:?} seems to hold options");
        assert_starts(&refusal("q.jsonl", row(fields.clone())), &wanted);
        fields["options"] = Value::Null;
        assert!(
            dataset("q.jsonl", row(fields)).questions[0]
                .options
                .is_empty()
        );
    }
    dataset(
        "q.jsonl",
        row(json!({"topics": ["art", "law"], "answer": "a"})),
    );
    let unrelated = json!({"x1": 5, "x2": 9, "topics": ["art", "law"], "answer": 2});
    assert!(dataset("q.jsonl", row(unrelated)).warnings.is_empty());
}

#[test]
fn a_question_about_part_of_a_video_is_not_taken_for_mlvus() {
    let row = json!({"video": "a.mp4", "question": "Which?", "candidates": ["x", "y"], "answer": "x", "start": 1, "end": 5});
    let read = dataset("q.json", row.to_string());
    assert_eq!(read.format.to_string(), "vlrig");
    assert_eq!(stored(&read)[0]["clip"], json!({"start": 1.0, "end": 5.0}));
}

#[test]
fn the_bars_of_a_formula_do_not_separate_answers() {
    let accepted = |cell: &str| {
        let read = dataset("q.csv", format!("id,question,answer\n1,Which?,{cell}\n"));
        stored(&read)[0]["answer"]["texts"].clone()
    };
    for whole in [
        "|x|",
        "2|x|",
        "|a| + |b|",
        "y = |x| + 1",
        "ln|x|+C",
        "P(A|B)",
        "{x | x > 0}",
        "a || b",
        "|0⟩",
    ] {
        assert_eq!(accepted(whole), json!([whole]));
    }
    for (cell, wanted) in [
        ("exit | way out", json!(["exit", "way out"])),
        ("exit|way out|", json!(["exit", "way out"])),
        ("A+|A plus|-1", json!(["A+", "A plus", "-1"])),
        ("f(x)|g(x)", json!(["f(x)", "g(x)"])),
        ("['|x|' 'abs(x)']", json!(["|x|", "abs(x)"])),
    ] {
        assert_eq!(accepted(cell), wanted);
    }
}

#[test]
fn texts_that_go_with_a_question_are_put_before_it() {
    let cases = [
        (json!({"hint": "Look up"}), "Hint: Look up\n"),
        (
            json!({"Context": "At sea", "hint": "Up"}),
            "Context: At sea\nHint: Up\n",
        ),
        (json!({"passage_text": "Once"}), "Passage: Once\n"),
        (json!({"subtitles": ["Hi", "Bye"]}), "Subtitles: Hi\nBye\n"),
        (json!({"hint1": "Up", "hint2": 5}), "Hint: Up\nHint: 5\n"),
        (json!({"hint": " ", "context": null, "subtitles": true}), ""),
        (json!({"context": "a.png"}), ""),
        (
            json!({"caption": "Blue", "explanation": "Blue", "context_length": 9}),
            "",
        ),
    ];
    for (fields, before) in cases {
        let read = dataset("q.jsonl", row(fields));
        assert_eq!(read.questions[0].question, format!("{before}Which?"));
    }
    let table = "id,question,A,B,answer,passage\n1,Which?,x,y,A,Once\n2,Which?,x,y,B,\n";
    let texts = dataset("q.csv", table)
        .questions
        .into_iter()
        .map(|it| it.question);
    assert_eq!(Vec::from_iter(texts), ["Passage: Once\nWhich?", "Which?"]);
    let message = refusal("q.jsonl", row(json!({"subtitle": "subs/a.srt"})));
    assert_starts(&message, "q.jsonl, line 1: `subtitle` names a file");
}

#[test]
fn bounds_in_an_unknown_unit_are_refused_unless_they_are_the_evidence() {
    let cases = [
        (json!({"clip_end_sec": 48}), "`clip_end_sec` is"),
        (json!({"startFrame": 7}), "`startframe` is"),
        (json!({"begin": "00:00:12,500"}), "`begin` is"),
        (json!({"time_range": "40-48"}), "`time_range` is"),
        (json!({"segment": [40, 48]}), "`segment` is"),
    ];
    for (mut fields, named) in cases {
        fields["media"] = "a.mp4".into();
        let message = refusal("q.jsonl", row(fields.clone()));
        assert!(
            message.contains(named) && message.contains("give the seconds"),
            "{message}"
        );
        fields["media"] = "a.png".into();
        assert_eq!(dataset("q.jsonl", row(fields)).questions.len(), 1);
    }
    for mut fields in [
        json!({"start": 40, "end": "0:48", "span": [40, 48], "evidence": "40-48"}),
        json!({"evidence": {"start": 40, "end": 48}}),
        json!({"start": null, "end": ""}),
        json!({"timestamp": "2024-01-05", "segment": 3, "answer_start": 7}),
    ] {
        fields["media"] = "a.mp4".into();
        assert_eq!(dataset("q.jsonl", row(fields)).questions[0].clip, None);
    }
}
