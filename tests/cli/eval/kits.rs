//! Other kits' predictions, as they write them. The rows are invented.

use super::*;

/// Two tasks whose questions repeat, so that only a video or a number tells them apart.
fn mvbench() -> Scratch {
    let row = |video, answer| json!({"video": video, "question": "Which way?", "candidates": ["up", "down"], "answer": answer});
    let scratch = Scratch::new();
    scratch.write("d/action_count.json", json!([{"video": "c.mp4", "question": "How many?", "candidates": ["1", "2"], "answer": "2"}]).to_string());
    scratch.write(
        "d/moving_direction.json",
        json!([row("a.mp4", "up"), row("b.mp4", "down")]).to_string(),
    );
    scratch
}

impl Scratch {
    /// Each id's prediction.
    fn predicted(&self, dataset: &str, files: &[&str]) -> Value {
        _ = fs::remove_dir_all(self.path("run"));
        let mut command = self.command(&["score", dataset, "--out", "run", "--json"]);
        Run::of(command.args(files.iter().flat_map(|file| ["--predictions", file]))).json();
        (self.items("run").into_iter())
            .map(|(id, item)| (id, item["prediction"].clone()))
            .collect()
    }
}

#[test]
fn replies_without_ids_are_matched_by_their_texts() {
    let scratch = mvbench();
    let wanted =
        json!({"action_count_0": "B", "moving_direction_0": "A", "moving_direction_1": "B"});

    let log = |doc: Value, reply: &str| json!({"doc_id": 0, "doc": doc, "target": "up", "resps": [[reply]], "filtered_resps": [reply]});
    let way =
        |video| json!({"video": video, "question": "Which way?", "candidates": ["up", "down"]});
    let count = json!({"video": "c.mp4", "question": "How many?", "candidates": ["1", "2"]});
    scratch.write(
        "old/a.json",
        json!({"args": {}, "logs": [log(way("b.mp4"), "B"), log(way("a.mp4"), "A")]}).to_string(),
    );
    scratch.write(
        "old/b.json",
        json!({"args": {}, "logs": [log(count, "2")]}).to_string(),
    );
    scratch.write("old/results.json", r#"{"results": {}}"#);
    assert_eq!(scratch.predicted("d", &["old"]), wanted);

    let sample = |number: u32, input: &str, reply: &str| json!({"doc_id": number, "target": "up", "input": input, "filtered_resps": reply, "accuracy": {"pred_answer": "Z"}});
    let way = "Question:Which way?\nOption:\n(A) up\n(B) down\nOnly the letter.";
    scratch.write_lines(
        "samples_mvbench_moving_direction.jsonl",
        &[sample(1, way, "(B)"), sample(0, way, "(A)")],
    );
    scratch.write_lines(
        "b.jsonl",
        &[sample(0, "Question:How many?\nOption:\n(A) 1\n(B) 2", "B")],
    );
    assert_eq!(
        scratch.predicted("d", &["samples_mvbench_moving_direction.jsonl", "b.jsonl"]),
        wanted
    );

    scratch.copy("tests/fixtures/workbooks/predictions.xlsx", "kit.xlsx");
    assert_eq!(scratch.predicted("d", &["kit.xlsx"]), wanted);

    for (rows, words) in [
        ("question,prediction\nWhich way?,A\n", "several videos"),
        (
            "question,prediction\nWhich colour?,A\n",
            "no question with its text",
        ),
        (
            "question,prediction\nHow many?,A\nHow many?,B\n",
            "an earlier row",
        ),
    ] {
        scratch.write("p.csv", rows);
        let run = scratch.run(&["score", "d", "--predictions", "p.csv", "--out", "bad"]);
        assert!(run.code == Some(1) && run.stderr.contains(words), "{run:?}");
    }
}

#[test]
fn submissions_are_read_as_their_benchmarks_define_them() {
    let scratch = Scratch::new();
    let qa = json!([{"uid": 55, "question": "Which?\n(A) up\n(B) down", "answer": "B"}]);
    scratch.write("lv.jsonl", json!({"key": "a_b", "qa": qa}).to_string());
    scratch.write("lv-answers.json", r#"{"55": "B"}"#);
    scratch.write("plain.csv", "ID;Prediction\na_b_55;down\n");
    for file in ["lv-answers.json", "plain.csv"] {
        assert_eq!(
            scratch.predicted("lv.jsonl", &[file]),
            json!({"a_b_55": "B"})
        );
    }

    let questions = json!([{"question_id": "001-1", "question": "Which?", "options": ["A. up", "B. down"], "answer": "A", "response": "B."}]);
    scratch.write(
        "mme.json",
        json!([{"video_id": "001", "questions": questions}]).to_string(),
    );
    assert_eq!(
        scratch.predicted("mme.json", &["mme.json"]),
        json!({"001-1": "B"})
    );

    scratch.write("val.csv", "video_id,frame_count,question,answer,qid,type,a0,a1,a2,a3,a4\n7,1,why,hop,1,CW,sit,run,hop,eat,nap\n");
    scratch.write("gsub_val.json", r#"{"7": {"location": {"1": [[1, 5]]}}}"#);
    scratch.write("options.json", r#"{"7_1": {"prediction": 2, "answer": 2}}"#);
    scratch.write("spans.json", r#"{"7_1": [2.0, 4.5]}"#);
    assert_eq!(
        scratch.predicted("val.csv", &["spans.json", "options.json"]),
        json!({"7_1": "C"})
    );
    assert_eq!(scratch.items("run")["7_1"]["score"], 1.0);

    scratch.write(
        "sta.txt",
        "AB 1 3##a person sits.\nAB 4 6##a person sits down.\n",
    );
    scratch.write("sta.json", r#"{"AB.mp4>>>a person sits down.>>>[4, 6]": "4 - 5 seconds", "AB.mp4>>>a person sits.>>>[1, 3]": "1-2"}"#);
    assert_eq!(
        scratch.predicted("sta.txt", &["sta.json"]),
        json!({"AB_0": "1-2", "AB_1": "4-5"})
    );
}
