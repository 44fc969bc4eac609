//! A dataset's rows, in JSON Lines, JSON and CSV, and the clocks in them.

use std::collections::HashSet;
use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};
use vlrig_eval::dataset::Dataset;
use vlrig_eval::{Answer, Question};

use crate::mutation::mutated;

/// Starts and ends with a letter, so that trimming changes nothing, and has no option's letter.
const TEXT: &str = r#"[m-z]{2}[m-z ,;|\t\n"'\\\[\]{}=é猫🙂]{0,16}[m-z]"#;
#[rustfmt::skip]
const WORDS: &[&str] = &[
    ",", ";", "\t", "|", "\"", "\"\"", "'", "\\", "\n", "\r", "\r\n", "\u{feff}", "\u{a0}", "[", "]", "{", "}", "(", ")",
    ":", "-", "–", " to ", "null", "true", "[]", "{}", "1e999", "-0", "nan", "inf", "7.0", "18446744073709551616",
    "\\ud800", "A", "Z", "(B) ", "C. ", "\\n(D) x", "é", "İ", "answer", "options", "noun", "labels", "evidence",
];
#[rustfmt::skip]
const SAMPLES: &[&str] = &[
    "Quiz\n\nID;Question;A;B;C;Answer;Video;Evidence;Tags\n1;\"Who; \"\"me\"\"?\";x;y;;B;a.mp4;0:12-0:18;t|u\n2;Why?;x;y;z;z;b.mp4;[1, 2];\n",
    "id,question,options,answer,noun,labels\n7.0,How?,\"['sad', 'glad', 'mad']\",sad|mad,emotion,1 to 2\n8,What?,,one|two,,\n",
    r#"{"id": 1, "question": "Who?\n(A) me\n(B) you", "answer": "(B)", "media": ["a.mp4"], "evidence": [[1, 2.5], "1:00-1:01:00"]}
{"id": "b", "question": "Q", "options": {"A": "x", "B": "y"}, "answer": "A. x", "group": 3, "evidence": {"start": 1, "end": "2s"}}"#,
    r#"{"key": "k", "type": "tv", "qa": [{"uid": "1", "question": "Who?\n(A) a\n(B) b\n(C) c\n(D) d", "answer": "D", "question_type": ["x"], "time_reference": "00:15-01:19"}]}"#,
    r#"[{"video_id": "001", "videoID": "v", "question_id": "001-1", "duration": "short", "task_type": "t", "question": "Q?", "options": ["A. x.", "B. y."], "answer": "B"}]"#,
    r#"[{"video": "v.mp4", "duration": 5, "question": "Q?", "candidates": ["x", "y"], "answer": "y", "question_type": "needle"}]"#,
    "video_id,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4\n12,9,4,3,why,2,5,CW,p,q,r,s,t\n",
];

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<Question>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    let read = Dataset::read(&path).map(|dataset| dataset.questions);
    read.map_err(|error| error.to_string())
}

fn questions() -> impl Strategy<Value = Vec<Question>> {
    let one = (TEXT, vec(TEXT, 2..5), any::<Index>());
    vec(one, 1..5).prop_map(|rows| {
        let question = |(id, (text, options, right)): (usize, (String, Vec<String>, Index))| {
            let letter = char::from(b'A' + right.index(options.len()) as u8);
            let mut question = Question::new(format!("q{id}"), text, Answer::Choice(letter));
            question.options = options;
            question
        };
        rows.into_iter().enumerate().map(question).collect()
    })
}

fn letter(question: &Question) -> String {
    json!(question.answer)["choice"].as_str().unwrap().into()
}

fn object(question: &Question) -> Value {
    let Question {
        id,
        question: text,
        options,
        ..
    } = question;
    json!({"id": id, "question": text, "options": options, "answer": letter(question)})
}

/// As RFC 4180 has it, with any separator.
fn table(questions: &[Question], separator: &str, quotes_all: bool) -> String {
    let cell =
        |text: &str| match quotes_all || text.contains(['"', '\n']) || text.contains(separator) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.into(),
        };
    let line =
        |cells: &[&str]| Vec::from_iter(cells.iter().map(|it| cell(it))).join(separator) + "\n";
    let mut text = line(&["ID", "Question", "Answer", "A", "B", "C", "D"]);
    for question in questions {
        let letter = letter(question);
        let mut cells = vec![&*question.id, &question.question, &letter];
        cells.extend(question.options.iter().map(String::as_str));
        cells.resize(7, "");
        text += &line(&cells);
    }
    text
}

/// Seconds, and a way to write them.
fn clock() -> impl Strategy<Value = (f64, String)> {
    (0..40 * 3600u32, select(&["", ".5", ".25"][..]), 0..4usize).prop_map(|(whole, part, form)| {
        let (minutes, seconds) = (whole / 60, whole % 60);
        let forms = [
            format!("{whole}{part}"),
            format!("{whole}{part}s"),
            format!("{minutes}:{seconds:02}{part}"),
            format!("{:02}:{:02}:{seconds:02}{part}", minutes / 60, minutes % 60),
        ];
        (forms[0].parse().unwrap(), forms[form].clone())
    })
}

#[test]
fn the_samples_are_read_before_they_are_damaged() {
    for sample in SAMPLES {
        read("set.txt", sample).unwrap();
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_way_of_saving_gives_the_same_questions(
        questions in questions(), separator in select(&[",", ";", "\t", "|"][..]), quotes_all: bool,
        line_end in select(&["\n", "\r\n", "\r"][..]), mark in select(&["", "\u{feff}"][..]),
        title in select(&["", "Quiz, 2nd draft\n\n"][..]),
    ) {
        let objects = Vec::from_iter(questions.iter().map(object));
        for (name, text) in [
            ("set.jsonl", objects.iter().map(|row| format!("{row}\n")).collect()),
            ("set.json", serde_json::to_string_pretty(&objects).unwrap()),
            ("set.csv", title.to_owned() + &table(&questions, separator, quotes_all)),
        ] {
            let saved = mark.to_owned() + &text.replace('\n', line_end);
            prop_assert_eq!(read(name, &saved), Ok(questions.clone()), "{:?}", saved);
        }
    }

    #[test]
    fn a_file_cut_short_is_refused_or_gives_its_first_rows(questions in questions(), end: Index) {
        let text = String::from_iter(questions.iter().map(|it| format!("{}\n", object(it))));
        let kept = &text.as_bytes()[..end.index(text.len())];
        if let Ok(read) = read("set.jsonl", kept) {
            prop_assert!(questions.starts_with(&read));
            prop_assert_eq!(read.len(), kept.trim_ascii_end().split(|&byte| byte == b'\n').count());
        }
    }

    #[test]
    fn a_damaged_file_gives_sound_questions_or_one_line_that_names_it(
        bytes in mutated(SAMPLES.iter().map(|&sample| sample.into()).collect(), WORDS),
        name in select(&["set.csv", "set.jsonl", "set.txt"][..]),
    ) {
        let shown = String::from_utf8_lossy(&bytes);
        let questions = match read(name, &bytes) {
            Ok(questions) => questions,
            Err(error) => {
                let is_one_line = !error.contains(char::is_control) && error.len() < 2000;
                prop_assert!(error.contains(name) && is_one_line, "{:?} from {:?}", error, shown);
                return Ok(());
            }
        };
        let ids = HashSet::<_>::from_iter(questions.iter().map(|question| &question.id));
        prop_assert!(!ids.is_empty() && ids.len() == questions.len(), "{:?}", shown);
        for question in &questions {
            if let Answer::Choice(letter) = question.answer {
                let offered = ('A'..='Z').take(question.options.len());
                prop_assert!(offered.into_iter().any(|it| it == letter), "{:?}", shown);
            }
            let is_window = |&[start, end]: &[f64; 2]| 0.0 <= start && start <= end;
            prop_assert!(question.evidence.iter().all(is_window), "{:?}", shown);
            // A run must be able to read back what it stores.
            let stored = serde_json::from_str::<Question>(&json!(question).to_string());
            prop_assert_eq!(&stored.unwrap(), question);
        }
    }

    #[test]
    fn clocks_are_read_as_their_seconds(
        pairs in vec((clock(), clock()), 1..4), dash in select(&["-", " - ", "–", " to "][..]),
        between in select(&[";", ", ", "\n"][..]),
    ) {
        let window = |((start, from), (end, to)): &((f64, String), (f64, String))| ([*start, *end], format!("{from}{dash}{to}"));
        let (windows, texts): (Vec<[f64; 2]>, Vec<_>) = pairs.iter().map(window).unzip();
        let row = json!({"id": 1, "question": "q", "answer": "a", "evidence": texts.join(between)});
        match read("set.jsonl", row.to_string()) {
            Ok(questions) => prop_assert_eq!(&questions[0].evidence, &windows),
            Err(error) => {
                prop_assert!(error.contains("ends before it starts"), "{}", error);
                prop_assert!(windows.iter().any(|[start, end]| end < start));
            }
        }
    }
}
