//! Each benchmark, on stand-in videos that lie as its download leaves them. The rows are invented.

use super::*;

/// Replies with what it was given: the video's length and subtitles, after the question's last word.
const WITNESS: &str = r#"import { subtitles } from "vlrig";
export async function answer({ question, media: [video] }) {
  const cues = (await subtitles(video)).map(({ start, text }) => `${start} ${text}`);
  const reply = question.split("\n")[0].split(" ").at(-1).replaceAll("_", " ");
  return { reply, details: { seconds: Math.round(video.duration * 10) / 10, cues } };
}
"#;

impl Scratch {
    pub(super) fn with_videos(names: &[&str]) -> Self {
        let scratch = Self::new();
        scratch.write("witness.js", WITNESS);
        names.iter().for_each(|name| scratch.copy_clip(name));
        scratch
    }

    pub(super) fn witness(&self, dataset: &str, out: &str, flags: &[&str]) -> Run {
        let start = [
            "eval",
            dataset,
            "--harness",
            "witness.js",
            "--json",
            "--out",
            out,
        ];
        Run::of(&mut self.with_tiny_models(&start, &[], flags))
    }

    fn write_json(&self, name: &str, value: Value) {
        self.write(name, value.to_string());
    }

    fn json_file(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }
}

#[test]
fn mlvu_keeps_its_odd_rows_and_averages_its_tasks() {
    let scratch =
        Scratch::with_videos(&["d/MLVU/video/2_needle/v.mp4", "d/MLVU/video/3_ego/v.mp4"]);
    let row = |kind: &str, question: &str, candidates: [&str; 3], answer: &str| json!({"video": "v.mp4", "duration": 10, "question": question, "candidates": candidates, "answer": answer, "question_type": kind});
    let needles = json!([
        row("findNeedle", "", ["", "", ""], ""),
        row("findNeedle", "Say C", ["red", "tan", "red"], "red"),
        row("findNeedle", "Say A", ["red", "tan", "sky"], "a kite"),
        row("findNeedle", "Say B", ["red", "", "sky"], ""),
        row("findNeedle", "Say A", ["red", "tan", "sky"], "red"),
    ]);
    scratch.write_json("d/MLVU/json/2_needle.json", needles);
    scratch.write_json(
        "d/MLVU/json/3_ego.json",
        json!([row("ego", "Say A", ["2", "5", "9"], "5")]),
    );
    let run = scratch.witness("d", "run", &[]);
    let summary = run.json();
    assert_eq!(
        (&summary["items"], &summary["score"]),
        (&json!(5), &json!(0.375))
    );
    assert_eq!(summary["tasks"]["pooled"], 0.6);
    assert_eq!(scratch.items("run")["needle_2"]["score"], 0.0);
    for said in [
        "the row is skipped",
        "the last counts",
        "none of the options",
        "an option is empty",
    ] {
        assert!(run.stderr.contains(said), "{run:?}");
    }

    let hidden = json!([{"video": "v.mp4", "question": "Say B", "candidates": ["x", "y"], "question_type": "sportsQA", "question_id": "SP_0"}]);
    scratch.write_json("t/test_multi_choice_tasks.json", hidden);
    scratch.copy_clip("t/video/v.mp4");
    assert_eq!(scratch.witness("t", "test", &[]).json()["unscored"], 1);
    let submission = json!([{"question_id": "SP_0", "question_type": "sportsQA", "option": "B"}]);
    assert_eq!(scratch.json_file("test/submission.json"), submission);
}

#[test]
fn mvbench_shows_each_clip_of_the_right_source() {
    let scratch = Scratch::with_videos(&[
        "d/video/star/Charades_v1_480/AB.mp4",
        "d/video/data0613/clevrer/video_validation/video_1.mp4",
    ]);
    for folder in ["perception/videos", "tvqa/frames_fps3_hq/show_1"] {
        fs::create_dir_all(scratch.path(&format!("d/video/{folder}"))).unwrap();
    }
    scratch.ffmpeg("-f lavfi -i testsrc=s=64x48:d=2 d/video/perception/videos/video_1.mp4");
    scratch
        .ffmpeg("-f lavfi -i testsrc=s=64x48:r=3:d=6 d/video/tvqa/frames_fps3_hq/show_1/%05d.jpg");
    let row = |video: &str| json!({"video": video, "question": "Say A", "candidates": ["up", "down"], "answer": "up"});
    let clip = |video, start: f64, end: f64| {
        with(with(row(video), "start", start.into()), "end", end.into())
    };
    let tasks = [
        (
            "action_sequence",
            json!([clip("AB.mp4", 1.5, 4.0), clip("AB.mp4", 6.0, 30.0)]),
        ),
        (
            "moving_count",
            json!([with(row("video_1.mp4"), "candidates", json!(["up"]))]),
        ),
        (
            "state_change",
            json!([with(row("video_1.mp4"), "answer", "down".into())]),
        ),
        ("episodic_reasoning", json!([clip("show_1", 1.0, 5.0)])),
    ];
    for (task, rows) in tasks {
        scratch.write_json(&format!("d/json/{task}.json"), rows);
    }
    for _ in 0..2 {
        assert_eq!(scratch.witness("d", "run", &[]).json()["score"], 0.75);
    }
    let seconds = scratch
        .items("run")
        .into_iter()
        .map(|(id, item)| (id, item["details"]["seconds"].clone()));
    let wanted = json!({"action_sequence_0": 2.5, "action_sequence_1": 4, "episodic_reasoning_0": 4, "moving_count_0": 10, "state_change_0": 2});
    assert_eq!(Value::from_iter(seconds), wanted);

    let start = [
        "eval",
        "d",
        "--harness",
        "uniform",
        "--out",
        "seen",
        "--frames",
        "1",
        "--json",
    ];
    Run::of(&mut scratch.with_tiny_models(&start, &[["--max-tokens", "1"]], &[])).json();
    let report = scratch.run(&["report", "seen", "--json"]).json();
    assert_eq!(
        (&report["thumbnails"], &report["warnings"]),
        (&json!(5), &json!([]))
    );
}

#[test]
fn lvbench_finds_the_numbered_videos_of_its_script() {
    let scratch = Scratch::with_videos(&["d/scripts/videos/00000/00000001.mp4"]);
    let notes = json!({"url": "https://www.youtube.com/watch?v=a_b-c", "key": "00000001"});
    scratch.write_json("d/scripts/videos/00000/00000001.json", notes);
    let qa = json!([{"uid": "7", "question": "Say B\n(A) up\n(B) down", "answer": "B", "question_type": ["reasoning"], "time_reference": "00:01-00:02"}]);
    scratch.write_json(
        "d/data/video_info.meta.jsonl",
        json!({"key": "a_b-c", "qa": qa}),
    );
    for (dataset, out) in [("d", "one"), ("d/data/video_info.meta.jsonl", "two")] {
        assert_eq!(scratch.witness(dataset, out, &[]).json()["correct"], 1);
    }
}

#[test]
fn video_mme_runs_with_and_without_its_subtitles() {
    let scratch = Scratch::with_videos(&["d/data/abcdefghijk.mp4"]);
    let questions = json!([{"question_id": "001-1", "task_type": "OCR", "question": "Say A", "options": ["A. up", "B. down"], "answer": "A"}]);
    scratch.write_json(
        "d/videomme/test.json",
        json!([{"video_id": "001", "url": "abcdefghijk", "questions": questions}]),
    );
    scratch
        .witness("d", "with", &["--subtitles"])
        .fails_with(1, &["abcdefghijk.srt", "--no-subtitles"]);
    scratch.write(
        "d/subtitle/abcdefghijk.srt",
        "1\n00:00:04,000 --> 00:00:06,000\n<font color=\"white\">Mind the gap</font>\n",
    );
    scratch.write(
        "d/data/abcdefghijk.srt",
        "1\n00:00:01,000 --> 00:00:02,000\nA stray file\n",
    );
    for (out, flags, cues) in [
        ("with", &["--subtitles"][..], json!(["4 Mind the gap"])),
        ("without", &[], json!([])),
    ] {
        for _ in 0..2 {
            assert_eq!(scratch.witness("d", out, flags).json()["correct"], 1);
        }
        assert_eq!(scratch.items(out)["001-1"]["details"]["cues"], cues);
    }
    scratch
        .witness("d", "without", &["--subtitles"])
        .fails_with(1, &["subtitles is unset, not true"]);

    for (harness, flags, is_quoted, warnings) in [
        ("auto", &["--subtitles"][..], true, 0),
        ("auto", &[], false, 0),
        ("uniform-subtitles", &["--subtitles"], true, 0),
        ("uniform", &["--subtitles"], false, 1),
    ] {
        let out = format!("{harness}{}", flags.len());
        let start = [
            "eval",
            "d",
            "--harness",
            harness,
            "--out",
            &out,
            "--frames",
            "2",
            "--json",
        ];
        let summary =
            Run::of(&mut scratch.with_tiny_models(&start, &[["--max-tokens", "1"]], flags)).json();
        let quotes = scratch.items(&out)["001-1"]["calls"].to_string();
        assert_eq!(
            (quotes.contains("Mind the gap"), &summary["media_warnings"]),
            (is_quoted, &json!(warnings)),
            "{out}"
        );
        assert!(!quotes.contains("stray"));
    }
}

#[test]
fn long_video_bench_shifts_its_subtitles_and_writes_a_submission() {
    let scratch = Scratch::with_videos(&["d/videos/one.mp4", "d/videos/two.mp4"]);
    let clocked = json!([{"start": "00:00:03.000", "end": "00:00:04.000", "line": "too early"}, {"start": "00:01:42.000", "end": "00:01:43.500", "line": "hello"}]);
    scratch.write_json("d/subtitles/one_en.json", clocked);
    scratch.write_json(
        "d/subtitles/two_en.json",
        json!([{"timestamp": [3.5, null], "text": " goodbye"}]),
    );
    let row = |name: &str, offset: u32| {
        json!({
            "id": format!("{name}_0"), "video_id": name, "video_path": format!("{name}.mp4"), "subtitle_path": format!("{name}_en.json"),
            "question": "Say B", "candidates": ["up", "down", "left"], "question_category": "TOS", "duration_group": 15, "duration": 8.0,
            "starting_timestamp_for_subtitles": offset,
        })
    };
    let rows = [row("one", 100), row("two", 0)];
    scratch.write_json("d/lvb_test_wo_gt.json", json!(rows));
    scratch.write_json(
        "d/lvb_val.json",
        json!(rows.map(|row| with(row, "correct_choice", 1.into()))),
    );
    assert_eq!(
        scratch.witness("d/lvb_val.json", "val", &[]).json()["correct"],
        2
    );
    let items = scratch.items("val");
    assert_eq!(
        items["one_0"]["details"],
        json!({"seconds": 8, "cues": ["2 hello"]})
    );
    assert_eq!(items["two_0"]["details"]["cues"], json!(["3.5 goodbye"]));

    let summary = scratch
        .witness("d/lvb_test_wo_gt.json", "test", &["--no-subtitles"])
        .json();
    assert_eq!(
        (&summary["score"], &summary["unscored"]),
        (&Value::Null, &json!(2))
    );
    assert_eq!(scratch.items("test")["one_0"]["details"]["cues"], json!([]));
    assert_eq!(
        scratch.json_file("test/submission.json"),
        json!({"one_0": "B", "two_0": "B"})
    );
}

#[test]
fn next_qa_is_scored_on_options_and_next_gqa_on_their_grounding_too() {
    let scratch = Scratch::with_videos(&["d/NExTVideo/0101/77.mp4"]);
    let columns = "frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4";
    scratch.write(
        "d/dataset/nextqa/val.csv",
        format!("video,{columns}\n77,1,1,1,say C,2,4,TN,a,b,hop,d,e\n"),
    );
    let summary = scratch
        .witness("d/dataset/nextqa/val.csv", "qa", &[])
        .json();
    assert_eq!(summary["tags"]["kind:temporal"]["score"], 1.0);

    let rows = ["C,_2-4", "C,_4-9", "A,_2-3", "C"].iter().zip(1..);
    let rows: String = rows
        .map(|(reply, qid)| format!("77,1,1,1,\"say {reply}\",hop,{qid},CW,sit,run,hop,eat,nap\n"))
        .collect();
    let table = "d/datasets/nextgqa/test.csv";
    scratch.write(table, format!("video_id,{columns}\n{rows}"));
    scratch
        .witness(table, "gqa", &[])
        .fails_with(1, &["gsub_test.json", "--scorer choice"]);
    let location = Value::from_iter((1..=4).map(|qid| (qid.to_string(), json!([[1.0, 5.0]]))));
    scratch.write_json(
        "d/datasets/nextgqa/gsub_test.json",
        json!({"77": {"duration": 10, "location": location}}),
    );
    let summary = scratch.witness(table, "gqa", &[]).json();
    assert_eq!(summary["score"], 0.25);
    let wanted = json!({"accuracy": 0.75, "iop_0.3": 0.5, "iop_0.5": 0.5, "iou_0.3": 0.25, "iou_0.5": 0.25, "mean_iop": 0.55, "mean_iou": 0.21875});
    assert_eq!(summary["metrics"], wanted);
}

#[test]
fn ego_schema_scores_its_public_answers_and_submits_all() {
    let scratch = Scratch::with_videos(&["d/videos/u1.mp4", "d/videos/u2.mp4", "d/videos/u3.mp4"]);
    let row = |(id, reply): (&str, &str)| {
        (0..5).fold(
            json!({"q_uid": id, "question": format!("Say {reply}")}),
            |row, place| {
                with(
                    row,
                    &format!("option {place}"),
                    format!("c does thing {place}").into(),
                )
            },
        )
    };
    scratch.write_json(
        "d/questions.json",
        json!([("u1", "D"), ("u2", "E"), ("u3", "nothing")].map(row)),
    );
    scratch.write_json("d/subset_answers.json", json!({"u1": 3}));
    let summary = scratch.witness("d", "run", &[]).json();
    assert_eq!(
        ["score", "scored", "unscored"].map(|key| summary[key].as_f64().unwrap()),
        [1.0, 1.0, 2.0]
    );
    assert_eq!(
        scratch.json_file("run/submission.json"),
        json!({"u1": 3, "u2": 4, "u3": -1})
    );
    assert_eq!(
        fs::read_to_string(scratch.path("run/submission.csv")).unwrap(),
        "q_uid,answer\nu1,3\nu2,4\nu3,-1\n"
    );
    assert_eq!(
        scratch
            .witness("d", "public", &["--ids", "d/subset_answers.json"])
            .json()["items"],
        1
    );
    for (file, out) in [
        ("run/submission.json", "json"),
        ("run/submission.csv", "csv"),
        ("run", "folder"),
    ] {
        assert_eq!(
            scratch
                .run(&["score", "d", "--predictions", file, "--out", out, "--json"])
                .json()["correct"],
            1
        );
    }
    let search = ["search", "d", "--harness", "witness.js", "--out", "search"];
    Run::of(&mut scratch.with_tiny_models(&search, &[], &[]))
        .fails_with(2, &["needs answers", "--ids"]);
}

#[test]
fn charades_sta_is_scored_by_temporal_iou() {
    let scratch = Scratch::with_videos(&["d/Charades_v1_480/AB12C.mp4"]);
    scratch.write("d/charades_sta_test.txt", "AB12C 2.0 6.0##person at 2-4\r\n\r\nAB12C 1.0 5.0##person from_0:01_to_0:05\r\nAB12C 1.0 5.0##person sits.\r\n");
    let summary = scratch.witness("d", "run", &[]).json();
    assert_eq!(
        (&summary["score"], &summary["parse_failures"]),
        (&json!(0.5), &json!(1))
    );
    assert_eq!(
        summary["metrics"],
        json!({"iou_0.3": 2.0 / 3.0, "iou_0.5": 2.0 / 3.0, "iou_0.7": 1.0 / 3.0})
    );
}
