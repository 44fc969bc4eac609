//! Runs of harnesses that use tools, on tables that hold their pictures.

use std::fs;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Run, Scratch, fixture};

/// Uses the tool that the question names, and says which tools it had, as the agent does.
const USER: &str = r#"import { depth, ground, ocr, perceptionTools, step } from "vlrig";
export async function answer({ question, media: [picture] }) {
  if (question === "ground") await ground(picture, "cat");
  if (question === "depth") await depth(picture);
  if (question === "ocr") await ocr(picture);
  step({ title: question, input: { n: 1 }, text: "done", images: [picture] });
  const { reason } = perceptionTools().camera;
  return { reply: "ok", details: { tools: reason ? { offered: [], withheld: { camera: reason } } : { offered: ["camera"], withheld: {} } } };
}
"#;

/// A row for each question. Each PNG is another, since `padding` follows its end.
fn table(questions: &[&str], padding: usize) -> String {
    let png = fs::read(fixture("pictures/tall.png")).unwrap();
    // Whole groups of three bytes, so that the texts can be joined.
    let tail = "QUJD".repeat(padding / 3);
    let row = |(number, question): (usize, &&str)| {
        let mut png = [&png[..], &number.to_le_bytes()].concat();
        png.resize(png.len().next_multiple_of(3), 0);
        format!(
            "{number}\t{question}\tok\t{}{tail}\n",
            BASE64_STANDARD.encode(png)
        )
    };
    let rows = String::from_iter(questions.iter().enumerate().map(row));
    format!("index\tquestion\tanswer\timage\n{rows}")
}

fn with_table(questions: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("set.tsv", table(questions, 0));
    scratch.write("user.js", USER);
    scratch
}

fn eval(scratch: &Scratch, flags: &[&str]) -> Run {
    let tiny = ["owlv2", "depth-anything-v2"].map(|name| fixture(&format!("tiny/{name}")));
    let defaults = [
        ["--out", "run"],
        ["--max-tokens", "2"],
        ["--grounder", &tiny[0]],
        ["--depth-model", &tiny[1]],
        ["--segmenter", "none"],
        ["--camera-model", "none"],
    ];
    let start = [
        "eval",
        "set.tsv",
        "--json",
        "--harness",
        "user.js",
        "--scorer",
        "exact",
    ];
    Run::of(&mut scratch.with_tiny_models(&start, &defaults, flags))
}

fn manifest(scratch: &Scratch, run: &str) -> Value {
    serde_json::from_str(&scratch.text(&format!("{run}/run.json"))).unwrap()
}

#[test]
fn memory_does_not_grow_with_a_tables_pictures() {
    const PICTURE_BYTES: usize = 1 << 20;
    let peak_kib = |rows: usize| {
        let scratch = Scratch::with_questions(&[]);
        scratch.write("set.tsv", table(&vec!["Say ok"; rows], PICTURE_BYTES));
        let start = [
            "eval",
            "set.tsv",
            "--harness",
            "echo.js",
            "--out",
            "run",
            "--jobs",
            "2",
        ];
        let mut command = scratch.with_tiny_models(&start, &[], &[]);
        let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = quiet.env("TMPDIR", scratch.path("")).spawn().unwrap();
        let mut peak = 0;
        while child.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
            peak = line.map_or(peak, |it| it.trim_end_matches("kB").trim().parse().unwrap());
            thread::sleep(Duration::from_millis(5));
        }
        let summary: Value = serde_json::from_str(&scratch.text("run/summary.json")).unwrap();
        assert_eq!(summary["correct"], rows);
        let mut left = fs::read_dir(scratch.path("")).unwrap().flatten();
        assert!(!left.any(|file| file.file_name().to_string_lossy().starts_with("vlrig-")));
        peak
    };
    let (few, many): (usize, usize) = (peak_kib(12), peak_kib(112));
    // The hundred more pictures are 100 MiB.
    assert!(
        few > 0 && many < few + (20 << 10),
        "{few} KiB, then {many} KiB"
    );
}

#[test]
fn steps_and_their_pictures_are_stored_and_merged() {
    let scratch = with_table(&["ground", "look"]);
    for (shard, out) in [("1/2", "one"), ("2/2", "two")] {
        eval(&scratch, &["--shard", shard, "--out", out]).json();
    }
    scratch
        .run(&["merge", "one", "two", "--out", "run", "--json"])
        .json();
    let item = &scratch.items("run")["0"];
    assert_eq!(item["perceived"][0]["call"], "ground");
    let step = &item["steps"][0];
    assert_eq!(
        (&step["title"], &step["input"]),
        (&json!("ground"), &json!({"n": 1}))
    );
    let jpeg = format!("run/pictures/{}.jpg", step["pictures"][0].as_str().unwrap());
    assert!(image::open(scratch.path(&jpeg)).unwrap().height() <= 448);
    assert_eq!(eval(&scratch, &[]).json()["correct"], 2);

    // A picture's name is its content.
    scratch.write("set.tsv", table(&["ground", "look"], 3));
    eval(&scratch, &[]).fails_with(1, &["question \"0\" has media"]);
}

#[test]
fn only_the_perception_models_that_were_used_bind_a_run() {
    let scratch = with_table(&["ground", "ocr", "depth"]);
    let shard = |number: usize, flags: &[&str]| {
        let (shard, out) = (format!("{number}/3"), format!("part{number}"));
        eval(
            &scratch,
            &[&["--shard", &shard, "--out", &out], flags].concat(),
        )
    };
    shard(1, &["--depth-model", "nobody/nothing"]).json();
    let first = manifest(&scratch, "part1");
    let roles = Vec::from_iter(first["models"].as_object().unwrap().keys());
    assert_eq!(
        roles,
        [
            "model",
            "embedder",
            "speech_model",
            "text_embedder",
            "grounder",
            "segmenter"
        ]
    );
    assert!(first["models"]["grounder"]["revision"].is_string());
    scratch.write("side.toml", "depth_side = 28");
    shard(1, &["--config", "side.toml"]).json();
    shard(1, &["--grounder", &fixture("tiny/sam3")]).fails_with(1, &["grounder", "owlv2"]);
    shard(1, &["--grounder", "none"]).fails_with(1, &["grounder is", "not none"]);
    shard(1, &["--segmenter", &fixture("tiny/sam")]).fails_with(1, &["segmenter is none"]);
    shard(2, &[]).json();
    shard(2, &["--ocr-model", "other/reader"]).fails_with(1, &["ocr_model is none"]);
    shard(3, &["--config", "side.toml"]).json();
    shard(3, &[]).fails_with(1, &["depth_side is 28, not unset"]);

    let merge = ["merge", "part1", "part2", "part3", "--out", "run", "--json"];
    scratch.run(&merge).json();
    eval(&scratch, &[]).fails_with(1, &["depth_side is 28, not unset"]);
    eval(&scratch, &["--config", "side.toml"]).json();
}

#[test]
fn shards_that_used_other_perception_settings_do_not_merge() {
    let scratch = with_table(&["look", "depth", "depth"]);
    scratch.write("side.toml", "depth_side = 28");
    let metric = fixture("tiny/depth-anything-v2-metric");
    let shards: [(&str, &str, &[&str]); 4] = [
        ("1/3", "one", &[]),
        ("2/3", "two", &[]),
        ("3/3", "side", &["--config", "side.toml"]),
        ("3/3", "model", &["--depth-model", &metric]),
    ];
    for (shard, out, flags) in shards {
        eval(
            &scratch,
            &[&["--shard", shard, "--out", out], flags].concat(),
        )
        .json();
    }
    for (third, words) in [
        ("side", "depth_side is unset, not 28"),
        ("model", "depth_model is"),
    ] {
        let merge = scratch.run(&["merge", "one", "two", third, "--out", "run"]);
        merge.fails_with(1, &[words]);
    }
}

#[test]
fn withheld_tools_are_told_once_and_a_run_does_not_go_on_with_others() {
    let scratch = with_table(&["a", "b", "c"]);
    let run = eval(&scratch, &[]);
    let withheld = json!({"camera": "camera_model is none"});
    assert_eq!(run.json()["tools"]["withheld"], withheld);
    assert_eq!(manifest(&scratch, "run")["tools"]["withheld"], withheld);
    assert_eq!(
        run.stderr,
        "warning: tools withheld: camera (camera_model is none)\n"
    );

    let items = scratch.text("run/items.jsonl");
    scratch.write("run/items.jsonl", items.lines().next().unwrap());
    let camera = ["--camera-model", &fixture("tiny/da3")];
    let refused = eval(&scratch, &camera);
    assert_eq!((refused.code, scratch.items("run").len()), (Some(1), 1));
    let words = "the tool camera is withheld (camera_model is none), not offered";
    assert!(refused.stderr.contains(words), "{refused:?}");
    assert_eq!(eval(&scratch, &[]).json()["correct"], 3);

    eval(&scratch, &["--shard", "1/2", "--out", "one"]).json();
    eval(
        &scratch,
        &[camera, ["--shard", "2/2"], ["--out", "two"]].concat(),
    )
    .json();
    let merge = scratch.run(&["merge", "one", "two", "--out", "whole"]);
    merge.fails_with(1, &[words]);
}
