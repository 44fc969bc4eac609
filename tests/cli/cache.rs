//! The cache on disk as processes share it, and `vlrig cache`.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Scratch, fixture};

fn entries(scratch: &Scratch, action: &[&str]) -> [u64; 2] {
    let shown = scratch.run(&[&["cache", "--json"], action].concat()).json();
    [0, 1].map(|kind| shown["kinds"][kind]["entries"].as_u64().unwrap())
}

#[test]
fn a_repeated_question_needs_no_model_and_the_cache_can_be_trimmed() {
    let scratch = Scratch::new();
    let ask = || {
        scratch
            .ask(&[
                &fixture("sample.mp4"),
                "Where is the cat?",
                "--harness",
                "clip-knn",
                "--pool",
                "9",
            ])
            .json()
    };
    let (first, second) = (ask(), ask());
    let (fresh, cached) = (&first["calls"][0], &second["calls"][0]);
    assert_eq!(
        (fresh["cached"].as_bool(), cached["cached"].as_bool()),
        (Some(false), Some(true))
    );
    for key in ["token_ids", "logprobs", "prompt_tokens", "visual_tokens"] {
        assert_eq!(fresh[key], cached[key]);
    }
    assert!(
        ["embed", "vision", "prefill", "prepare_images"]
            .iter()
            .all(|stage| second["timings"][stage] == 0.0),
        "{second}"
    );

    scratch.write("cache/vlrig/notes.txt", "not ours");
    assert_eq!(entries(&scratch, &[]), [10, 1]);
    assert_eq!(entries(&scratch, &["trim", "--max-mib", "1"]), [10, 1]);
    assert_eq!(entries(&scratch, &["clear", "replies"]), [10, 0]);
    assert_eq!(entries(&scratch, &["trim", "--max-mib", "0"]), [0, 0]);
    assert!(scratch.path("cache/vlrig/notes.txt").exists());
    scratch
        .run(&["cache", "clear", "weights"])
        .fails_with(2, &["\"weights\"", "replies"]);
}

#[test]
fn processes_that_share_the_cache_or_die_writing_it_leave_it_right() {
    let (scratch, video) = (Scratch::new(), fixture("sample.mp4"));
    let question = [
        video.as_str(),
        "Where is the cat?",
        "--harness",
        "clip-knn",
        "--pool",
        "120",
    ];
    let chosen = |result: Value| {
        (
            result["calls"][0]["frame_times"].clone(),
            result["calls"][0]["logprobs"].clone(),
        )
    };
    let expected = chosen(
        scratch
            .ask(&[&question[..], &["--no-cache"]].concat())
            .json(),
    );

    let mut doomed = scratch
        .ask_command(&question)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while !scratch.path("cache/vlrig/v1/embeddings").exists()
        && doomed.try_wait().unwrap().is_none()
    {
        thread::sleep(Duration::from_millis(1));
    }
    doomed.kill().unwrap();
    doomed.wait().unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(chosen(scratch.ask(&question).json()), expected));
        }
    });
    let last = scratch.ask(&question).json();
    assert_eq!(last["embedded"]["images_computed"], 0);
    assert_eq!(chosen(last), expected);
}
