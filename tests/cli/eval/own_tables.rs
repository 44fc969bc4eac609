//! A user's own table, as people save it.

use super::*;

impl Scratch {
    /// The questions that a run of `dataset` stores.
    fn questions_of(&self, dataset: &str) -> String {
        let out = format!("{dataset}.run");
        self.witness(dataset, &out, &[]).json();
        fs::read_to_string(self.path(&format!("{out}/questions.jsonl"))).unwrap()
    }
}

#[test]
fn untidy_tables_give_the_clean_ones_questions() {
    let scratch = Scratch::with_videos(&["v.mp4"]);
    let clean = "id,media,question,A,B,C,answer,start,end,evidence,tags,group\n\
        1,v.mp4,Say A,up,down,left,A,1.5,6,2.5-4,café,Set\n\
        2,v.mp4,Say B,0.3,7,,B,,,,café,Set\n\
        3,v.mp4,Say A,up,down,,B,2,,,café,Set\n";
    scratch.write("clean.csv", clean);
    scratch.write(
        "german.csv",
        "Media;Question;A;B;C;Answer;Start;End;Evidence;Tags;Group\n\
        v.mp4;Say A;up;down;left;A;1,5;6,0;2,5-4;cafe\u{301};Set\n\
        v.mp4;Say B;0.3;7;NaN;7,0;NaN;nan;NaN;CAFÉ;Set\n\
        v.mp4;Say A;up;down;;B;0:02;;;café;set\n",
    );
    scratch.write("python.jsonl", r#"{"media": "v.mp4", "question": "Say A", "A": "up", "B": "down", "C": "left", "answer": "A", "start": 1.5, "end": 6.0, "evidence": [2.5, 4], "tags": "café", "group": "Set"}
        {"media": "v.mp4", "question": "Say B", "options": "['0.3', '7', nan]", "answer": "B", "start": NaN, "end": NaN, "tags": "café", "group": "Set"}
        {"media": "v.mp4", "question": "Say A", "A": "up", "B": "down", "C": NaN, "answer": "B", "start": 2, "end": Infinity, "tags": "café", "group": "Set"}"#);
    for name in ["questions.xlsx", "questions.ods"] {
        scratch.copy(&format!("tests/fixtures/workbooks/{name}"), name);
    }
    let wanted = scratch.questions_of("clean.csv");
    let first: Value = serde_json::from_str(wanted.lines().next().unwrap()).unwrap();
    assert_eq!(
        (&first["clip"], &first["evidence"]),
        (&json!({"start": 1.5, "end": 6.0}), &json!([[1.0, 2.5]]))
    );
    let seconds = scratch
        .items("clean.csv.run")
        .into_values()
        .map(|it| it["details"]["seconds"].clone());
    assert_eq!(Value::from_iter(seconds), json!([4.5, 10, 8]));
    for name in [
        "german.csv",
        "python.jsonl",
        "questions.xlsx",
        "questions.ods",
    ] {
        assert_eq!(scratch.questions_of(name), wanted, "{name}");
    }

    scratch.write("ids.csv", "My choice\n\nNote;ID\nhard;1\n;3,0\n");
    scratch.write("one.csv", "My choice\nid\n1\n3\n");
    for (ids, out) in [("ids.csv", "a"), ("one.csv", "b")] {
        scratch.witness("clean.csv", out, &["--ids", ids]).json();
        assert_eq!(Vec::from_iter(scratch.items(out).into_keys()), ["1", "3"]);
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_its_cause() {
    let scratch = Scratch::with_videos(&["v.mp4"]);
    for (table, words) in [
        (
            "question;media;start\nWho?;v.mp4;1,500\n",
            &["`start` is \"1,500\""][..],
        ),
        (
            "question;media;evidence\nWho?;v.mp4;2,8\n",
            &["not a time window"],
        ),
        (
            "question,media,start,end\nWho?,v.mp4,5,2\n",
            &["not after the start"],
        ),
        (
            "question,media,start,evidence\nWho?,v.mp4,5,1-2\n",
            &["outside", "start of the file"],
        ),
        ("question,label\nWho?,Ada\n", &["rename \"label\""]),
        (
            "question,answer\nWho?,Ada\nWhy?,\n",
            &["line 3", "`answer` is empty"],
        ),
        (
            "question,A,B,C,answer\nWho?,x,y,z,1\nWhy?,x,y,z,2\n",
            &["from 0 or from 1"],
        ),
    ] {
        scratch.write("q.csv", table);
        scratch.witness("q.csv", "run", &[]).fails_with(1, words);
    }
    for (name, words) in [
        ("minutes.xlsx", &["row 2", "0:12", "minutes or seconds"][..]),
        ("two-sheets.xlsx", &["\"Easy\", \"Hard\""]),
    ] {
        scratch.copy(&format!("tests/fixtures/workbooks/{name}"), name);
        scratch.witness(name, "run", &[]).fails_with(1, words);
    }
    scratch.write(
        "cut.xlsx",
        &fs::read(scratch.path("minutes.xlsx")).unwrap()[..900],
    );
    scratch
        .witness("cut.xlsx", "run", &[])
        .fails_with(1, &["not a readable workbook"]);
}

#[test]
fn the_whole_file_tells_what_a_number_or_a_letter_stands_for() {
    let scratch = Scratch::with_videos(&["v.mp4"]);
    let row = |reply: &str, answer: u32| json!({"video_id": "v", "question": format!("Say {reply}\n(A) up\n(B) 2\n(C) left\nGive the letter."), "answer": answer});
    scratch.write_lines("zero.jsonl", &[row("A", 0), row("C", 2), row("B", 1)]);
    scratch.write_lines("one.jsonl", &[row("C", 3), row("B", 2), row("A", 1)]);
    scratch.write(
        "texts.csv",
        "media,question,A,B,C,answer\nv,Say B,1,0,2,0\nv,Say C,1,0,2,2\nv,Say A,1,0,2,1\n",
    );
    scratch.write(
        "letters.csv",
        "media,question,A,B,answer\nv,Say B,up,down,B\nv,Say A,B,A,A\nv,Say A,in,out,A\n",
    );
    for name in ["zero.jsonl", "one.jsonl", "texts.csv", "letters.csv"] {
        assert_eq!(
            scratch.witness(name, &format!("{name}.run"), &[]).json()["correct"],
            3,
            "{name}"
        );
    }
}

#[test]
fn a_table_without_answers_gets_replies_and_no_score() {
    let scratch = Scratch::with_videos(&["v.mp4"]);
    scratch.write(
        "q.csv",
        "question_id,media,question,A,B\nk,v.mp4,Say down,up,down\nm,v.mp4,Say =1+1,,\n",
    );
    for _ in 0..2 {
        let summary = scratch.witness("q.csv", "run", &[]).json();
        assert_eq!(
            (&summary["score"], &summary["unscored"], &summary["exports"]),
            (&Value::Null, &json!(2), &json!(["replies.csv"]))
        );
        assert_eq!(
            crate::support::line_count(&scratch.path("run/items.jsonl")),
            2
        );
    }
    let table = "\u{feff}id,media,question,status,prediction,reply\nk,v.mp4,Say down,ok,B,down\nm,v.mp4,Say =1+1,ok,,'=1+1\n";
    assert_eq!(
        fs::read_to_string(scratch.path("run/replies.csv")).unwrap(),
        table
    );
    assert_eq!(scratch.run(&["report", "run", "--json"]).json()["items"], 2);
}

#[test]
fn a_span_is_the_answer_to_a_question_of_when() {
    let scratch = Scratch::with_videos(&["v.mp4"]);
    scratch.write(
        "columns.csv",
        "media,question,start,end\nv.mp4,Say 2-4,2,6\n",
    );
    scratch.write(
        "clip.csv",
        "media,question,answer,start\nv.mp4,Say 1-3,0:02-0:06,1\n",
    );
    scratch.write(
        "object.jsonl",
        r#"{"media": "v.mp4", "question": "Say 2-4", "answer": {"start": 2, "end": 6}}"#,
    );
    for (name, flags) in [
        ("columns.csv", &["--scorer", "span"][..]),
        ("clip.csv", &["--scorer", "span"]),
        ("object.jsonl", &[]),
    ] {
        assert_eq!(
            scratch.witness(name, &format!("{name}.run"), flags).json()["score"],
            0.5,
            "{name}"
        );
    }
}
