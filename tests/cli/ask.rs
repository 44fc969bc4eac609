//! `vlrig ask`: its output, its caches and its errors.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Run, Scratch, fixture, with_downloads};

#[test]
fn the_real_models_find_the_astronaut_and_name_her_suit() {
    let scratch = Scratch::new();
    let video = fixture("sample.mp4");
    let mut command = scratch.command(&[
        "ask",
        &video,
        "What color is the astronaut's suit?",
        "--frames",
        "1",
        "--pool",
        "10",
        "--harness",
        "clip-knn",
    ]);
    command.args([
        "--option", "white", "--option", "blue", "--option", "orange", "--option", "green",
    ]);
    let run = Run::of(with_downloads(&mut command).arg("--no-cache"));
    // She is on screen from 36 to 48 s, and the pool has a frame every 6.
    let expected = ["C. orange\nFrames: 0:36.0\n", "C. orange\nFrames: 0:42.0\n"];
    assert!(
        run.code == Some(0) && expected.contains(&run.stdout.as_str()),
        "{run:?}"
    );
}

#[test]
fn a_second_question_embeds_no_frame_again() {
    let scratch = Scratch::new();
    fs::copy(fixture("sample.mp4"), scratch.path("renamed.mp4")).unwrap();
    scratch.copy_model("siglip", "other");
    scratch.edit_json("other/processor_config.json", |config| {
        config["image_processor"]["resample"] = json!(3)
    });
    let computed = |video: &str, more: &[&str]| {
        let result = scratch
            .ask(&[&[video, "--harness", "clip-knn", "--pool", "9"], more].concat())
            .json();
        result["embedded"]["images_computed"].as_u64().unwrap()
    };
    assert_eq!(computed(&fixture("sample.mp4"), &["Where is the cat?"]), 9);
    assert_eq!(computed("renamed.mp4", &["Where is the cup?"]), 0);
    assert_eq!(
        computed("renamed.mp4", &["Where is the cup?", "--no-cache"]),
        9
    );
    assert_eq!(
        computed("renamed.mp4", &["Where is the cup?", "--embedder", "other"]),
        9
    );
    assert_eq!(
        computed(
            "renamed.mp4",
            &["Where is the cup?", "--cache-dir", "elsewhere"]
        ),
        9
    );
}

#[test]
fn a_cache_that_cannot_be_written_costs_one_warning() {
    let scratch = Scratch::new();
    scratch.write("file", "");
    let run = scratch.ask(&[
        &fixture("sample.mp4"),
        "Where?",
        "--harness",
        "clip-knn",
        "--pool",
        "9",
        "--cache-dir",
        "file/cache",
    ]);
    assert_eq!(run.json()["status"], "ok");
    assert_eq!(
        run.stderr
            .matches("warning: cannot write to the cache")
            .count(),
        1,
        "{run:?}"
    );
}

#[test]
fn a_model_that_cannot_be_used_gets_one_line_with_the_remedy() {
    let scratch = Scratch::new();
    let ask = |model: &str| scratch.ask(&["Hello", "--model", model]);
    ask("./absent").fails_with(1, &["./absent", "no such folder", "Hub id"]);
    ask("owner/absent").fails_with(1, &["owner/absent", "vlrig pull"]);
    ask(&fixture("tiny/siglip")).fails_with(1, &["\"siglip\"", "--model", "idefics3"]);

    let damaged = |damage: &dyn Fn(), words: &[&str]| {
        scratch.copy_model("smolvlm", "model");
        damage();
        ask("model").fails_with(1, words);
    };
    let configure = |edit: fn(&mut Value)| scratch.edit_json("model/config.json", edit);
    damaged(
        &|| configure(|config| config["model_type"] = json!("llava")),
        &["\"llava\" is not supported", "idefics3"],
    );
    damaged(
        &|| configure(|config| config["text_config"]["num_hidden_layers"] = json!(3)),
        &["layers.2", "missing"],
    );
    damaged(
        &|| configure(|config| config["text_config"]["num_hidden_layers"] = json!(1)),
        &["layers.1", "unused"],
    );
    damaged(
        &|| configure(|config| config["text_config"]["hidden_size"] = json!(64)),
        &["has shape", "config.json"],
    );
    damaged(
        &|| configure(|config| config["text_config"]["num_attention_heads"] = json!(0)),
        &["config.json"],
    );
    damaged(
        &|| scratch.write("model/config.json", "{"),
        &["config.json"],
    );
    damaged(
        &|| fs::remove_file(scratch.path("model/tokenizer.json")).unwrap(),
        &["tokenizer.json is missing"],
    );
    let cut = || {
        fs::File::options()
            .write(true)
            .open(scratch.path("model/model.safetensors"))
            .unwrap()
            .set_len(50_000)
            .unwrap()
    };
    damaged(&cut, &["model.safetensors", "again"]);
}

#[test]
fn a_prompt_longer_than_the_context_is_refused() {
    let run = Scratch::new().ask(&[
        &fixture("sample.mp4"),
        "What?",
        "--harness",
        "direct",
        "--frames",
        "400",
    ]);
    run.fails_with(1, &["the prompt has", "is 2048", "--frames"]);
}

#[test]
#[cfg(not(feature = "cuda"))]
fn cuda_in_a_cpu_build_is_refused() {
    Scratch::new()
        .ask(&["Hello", "--device", "cuda"])
        .fails_with(1, &["no CUDA support", "--device cpu"]);
}

#[test]
fn mistakes_in_the_arguments_are_named() {
    let scratch = Scratch::new();
    scratch
        .ask(&[&fixture("sample.mp4")])
        .fails_with(2, &["question is missing"]);
    scratch.ask(&[" "]).fails_with(2, &["question is empty"]);
    scratch
        .ask(&["Hello", "--device", "tpu"])
        .fails_with(2, &["\"tpu\"", "cuda:N"]);
    scratch
        .ask(&["Hello", "--script-timeout", "nan"])
        .fails_with(2, &["out of range"]);
    scratch
        .ask(&["Hello", "--param", "absent=1"])
        .fails_with(2, &["absent"]);
    scratch
        .ask(&["absent.mp4", "Hello"])
        .fails_with(1, &["absent.mp4"]);
    assert_eq!(scratch.ask(&["Hello", "--frames", "0"]).code, Some(2));
}

#[test]
fn a_reply_that_the_token_limit_cut_is_said_to_be_cut() {
    let picture = fixture("pictures/wide.png");
    let run = Scratch::new().ask(&[&picture, "What is this?", "--harness", "direct"]);
    assert_eq!(run.json()["calls"][0]["finish_reason"], "length");
    assert!(
        run.stderr
            .contains("cut at the token limit; raise --max-tokens"),
        "{run:?}"
    );
}
