//! What a summary says, against values worked out by hand.

use super::*;

#[test]
fn tags_and_baselines() {
    let tagged = |id, reply, answer, tags| with(question(id, reply, answer), "tags", tags);
    let scratch = Scratch::with_questions(&[
        tagged(1, "C", "C", json!(["colour", "easy"])),
        tagged(2, "A", "C", json!(["colour"])),
        with(question(3, "B", "B"), "options", json!(["yes", "no"])),
        json!({"id": 4, "question": "Say Paris.", "answer": "paris"}),
    ]);
    let summary = scratch.eval(&[]).json();
    assert_eq!(
        pick(&summary, &["score", "chance", "best_constant"]),
        json!([0.75, 0.25, 0.5])
    );
    assert_eq!(
        pick(&summary["tags"]["colour"], &["questions", "score"]),
        json!([2, 0.5])
    );
    assert_eq!(
        pick(&summary["tags"]["easy"], &["questions", "score"]),
        json!([1, 1.0])
    );
    let text = scratch
        .run(&[
            "score",
            "set.jsonl",
            "--predictions",
            "run/items.jsonl",
            "--out",
            "again",
        ])
        .stdout;
    assert!(
        text.contains("75.0% (3 of 4 correct), 95% interval 30.1 to 95.4"),
        "{text}"
    );
}

#[test]
fn rotating_the_options_takes_away_what_a_favourite_letter_gains() {
    let scratch = Scratch::with_questions(&[question(1, "A", "A"), question(2, "blue", "C")]);
    assert_eq!(scratch.eval(&["--out", "plain"]).json()["score"], 1.0);
    let summary = scratch.eval(&["--rotate-options"]).json();
    assert_eq!(
        pick(
            &summary,
            &[
                "items",
                "correct",
                "score",
                "all_rotations",
                "best_constant"
            ]
        ),
        json!([8, 5, 0.625, 0.5, 0.25])
    );
    let items = scratch.items("run");
    assert_eq!(
        ["2", "2#r1", "2#r2", "2#r3"].map(|id| items[id]["prediction"].as_str().unwrap()),
        ["C", "B", "A", "D"]
    );
    // Eight items, but only two questions' worth of evidence.
    assert!(summary["interval"][0].as_f64().unwrap() < 0.15);
}

#[test]
fn evidence_is_seen_or_missed() {
    let hidden = |id, reply, window| {
        with(
            with(question(id, reply, "A"), "media", json!("clip.mp4")),
            "evidence",
            json!([window]),
        )
    };
    let scratch = Scratch::with_questions(&[
        hidden(1, "A", [1.0, 3.5]),
        hidden(2, "B", [2.2, 2.2]),
        hidden(3, "B", [7.0, 9.0]),
        with(question(4, "A", "A"), "media", json!("clip.mp4")),
    ]);
    scratch.copy_clip("clip.mp4");
    scratch.write(
        "looks.js",
        r#"import { generate } from "vlrig";
        import { answer as echo } from "./echo.js";
        export async function answer(item) {
          await generate(item.media[0].framesAt([2, 3]));
          await generate(item.media[0].framesAt([3]));
          return echo(item);
        }"#,
    );
    let expected = json!({
        "items": 3, "visibility": 2.0 / 3.0, "mean_frames_inside": 1.0, "median_miss": 4.0,
        "frame_visibility": 2.0 / 3.0, "quote_visibility": 0.0,
        "score_when_seen": 0.5, "score_when_missed": 0.0,
    });
    assert_eq!(
        scratch.eval(&["--harness", "looks.js"]).json()["evidence"],
        expected
    );

    let oracle = scratch.eval(&["--harness", "oracle", "--frames", "2", "--out", "oracle"]);
    assert_eq!(oracle.json()["evidence"]["visibility"], 1.0);
    assert!(
        oracle.stderr.contains("1 questions have no evidence"),
        "{oracle:?}"
    );
    let items = scratch.items("oracle");
    let times = ["3", "4"].map(|id| items[id]["calls"][0]["frame_times"].clone());
    assert_eq!(json!(times), json!([[7.5, 8.5], [2.5, 7.5]]));

    fs::remove_file(scratch.path("clip.mp4")).unwrap();
    let blind = scratch
        .eval(&["--harness", "blind", "--out", "blind"])
        .json();
    assert_eq!(
        json!([
            blind["evidence"]["visibility"],
            blind["cost"]["answer"]["visual_tokens"]
        ]),
        json!([0.0, 0.0])
    );

    scratch.write_lines("set.jsonl", &many(1));
    scratch
        .eval(&["--harness", "oracle", "--out", "none"])
        .fails_with(2, &["no evidence windows"]);
}

#[test]
fn evidence_past_the_end_of_the_video_is_warned_of() {
    let windows = [[9.0, 10.5], [10.5, 10.5], [8.0, 12.0], [2000.0, 3000.0]];
    let row = |(id, window)| {
        let row = with(question(id, "A", "A"), "media", json!("clip.mp4"));
        with(row, "evidence", json!([[1.0, 2.0], window]))
    };
    let scratch = Scratch::with_questions(&Vec::from_iter(windows.iter().enumerate().map(row)));
    scratch.copy_clip("clip.mp4");
    let run = scratch.eval(&[]);
    assert_eq!(run.json()["media_warnings"], 3);
    let warning = r#"clip.mp4 ends at 10.0 s, but the evidence of question "3" is at 2000-3000 s"#;
    assert!(run.stderr.contains(warning), "{run:?}");
    assert_eq!(scratch.items("run")["0"]["warnings"], json!(null));
}

#[test]
fn recognition_is_a_mean_over_tasks_with_f1_beside_it() {
    let scratch = Scratch::new();
    let rows = |task: &str, labels: &[&str]| {
        let row = |(n, label)| json!({"video_id": format!("{task}/clip{n}x.mp4"), "label": label, "label_set": ["happy", "sad", "fear", "anger"]});
        scratch.write(
            &format!("mme/{task}.json"),
            Value::from_iter(labels.iter().enumerate().map(row)).to_string(),
        );
    };
    rows("ER_Lab", &["sad", "sad", "sad", "fear"]);
    rows("ML_ER", &["fear,anger"]);
    let ids = |out: &str| {
        scratch
            .lines(&format!("{out}/questions.jsonl"))
            .into_iter()
            .map(|row| row["id"].clone())
    };
    scratch.write("silent.js", "export const answer = () => '';");
    scratch.run(&["eval", "mme", "--harness", "silent.js", "--out", "listed"]);
    let score = |out: &str, replies: [&str; 5]| {
        let row = |(id, reply)| json!({"id": id, "reply": format!("<answer>{reply}</answer>")});
        scratch.write_lines(
            "replies.jsonl",
            &ids("listed").zip(replies).map(row).collect::<Vec<_>>(),
        );
        scratch
            .run(&[
                "score",
                "mme",
                "--predictions",
                "replies.jsonl",
                "--out",
                out,
                "--json",
            ])
            .json()
    };

    let summary = score(
        "a",
        ["sadness", "happy", "happy", "happy", "fear, angry, sad"],
    );
    assert_eq!(
        pick(&summary, &["score", "f1", "best_constant", "chance"]),
        json!([0.625, 0.525, 0.875, 0.5])
    );
    assert_eq!(
        pick(&summary["tasks"], &["seen", "held_out", "pooled"]),
        json!([0.25, 1.0, 0.4])
    );

    // The one item of the second task weighs as much as the other four, and cannot show its variance.
    score("b", ["sadness", "happy", "happy", "happy", "fear, happy"]);
    let compared = scratch.run(&["compare", "a", "b", "--json"]).json();
    assert_eq!(
        pick(&compared, &["difference", "interval", "only_a"]),
        json!([-0.25, [-1.0, 1.0], 1])
    );
}
