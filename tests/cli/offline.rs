//! Working without a network: `pull`, `--offline` and `doctor`.

use std::process::Command;

use crate::hub::Hub;
use crate::support::{Run, Scratch, fixture};

const MODELS: [&str; 8] = [
    "--model",
    "tiny/qwen3-vl-published",
    "--embedder",
    "tiny/clip-published",
    "--speech-model",
    "tiny/whisper",
    "--text-embedder",
    "none",
];

/// The same command in a network namespace of its own, where not even loopback is up.
fn without_network(command: &Command) -> Option<Command> {
    let isolate = ["--net", "--map-root-user"];
    if !Command::new("unshare")
        .args(isolate)
        .arg("true")
        .output()
        .is_ok_and(|output| output.status.success())
    {
        assert!(
            std::env::var_os("CI").is_none(),
            "CI must be able to make a network namespace"
        );
        eprintln!("skipped: this system does not let `unshare` make a network namespace");
        return None;
    }
    let mut isolated = Command::new("unshare");
    isolated
        .args(isolate)
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => isolated.env(name, value),
            None => isolated.env_remove(name),
        };
    }
    Some(isolated)
}

#[test]
fn pulled_models_answer_where_there_is_no_network() {
    let (hub, online, air_gapped) = (Hub::start(), Scratch::new(), Scratch::new());
    let carried = air_gapped.path("carried");
    let pulled = hub
        .run(
            online.command(
                &[
                    &["pull", "--json", "--out", carried.to_str().unwrap()],
                    &MODELS[..],
                ]
                .concat(),
            ),
        )
        .json();
    assert_eq!(pulled["models"][1]["revision"].as_str().unwrap().len(), 40);
    hub.take_requests();

    let video = fixture("clip.mp4");
    let question = [
        "ask",
        &video,
        "What is shown?",
        "--json",
        "--no-cache",
        "--max-tokens",
        "4",
    ];
    let from_cache = || online.command(&[&question[..], &MODELS].concat());
    let expected = hub.run(from_cache()).json()["calls"][0]["logprobs"].clone();
    assert_eq!(hub.take_requests(), [""; 0]);

    // Not told that it is offline, it must still not wait for the Hub.
    let mut unaware = from_cache();
    unaware
        .env_remove("HF_HUB_OFFLINE")
        .env("HF_ENDPOINT", &hub.endpoint);
    let from_folder =
        air_gapped.command(&[&question[..], &["--config", "carried/models.toml"]].concat());
    for mut isolated in [from_cache(), unaware, from_folder]
        .iter()
        .filter_map(without_network)
    {
        assert_eq!(
            Run::of(&mut isolated).json()["calls"][0]["logprobs"],
            expected
        );
    }
}

#[test]
fn pull_fetches_what_the_default_harness_needs_and_no_more_for_another() {
    let (hub, scratch) = (Hub::start(), Scratch::new());
    let pull = |models: usize, more: &[&str]| {
        let start = ["pull", "--json", "--out", "carried"];
        hub.run(scratch.command(&[&start, &MODELS[..2 * models], more].concat()))
    };
    let count = |run: Run| run.json()["models"].as_array().unwrap().len();
    pull(2, &[]).fails_with(1, &["openai/whisper-base"]);
    pull(3, &[]).fails_with(1, &["sentence-transformers/"]);
    assert_eq!(count(pull(2, &["--harness", "clip-knn"])), 2);
    assert_eq!(count(pull(4, &[])), 3);
    let carried = std::fs::read_to_string(scratch.path("carried/models.toml")).unwrap();
    assert!(carried.contains("text_embedder = \"none\""), "{carried}");
}

#[test]
fn a_missing_file_is_named_with_the_command_that_gets_it() {
    let (hub, scratch) = (Hub::start(), Scratch::new());
    let ask = || {
        Run::of(
            scratch
                .ask_command(&["Hello", "--model", "tiny/gemma3@v2"])
                .env("HF_ENDPOINT", &hub.endpoint),
        )
    };
    ask().fails_with(1, &["config.json", "`vlrig pull tiny/gemma3@v2`"]);
    assert_eq!(hub.take_requests(), [""; 0]);

    let pulled = hub
        .run(scratch.command(&["pull", "tiny/gemma3@v2", "--json"]))
        .json();
    ask().json();
    std::fs::remove_file(format!(
        "{}/model.safetensors",
        pulled["models"][0]["path"].as_str().unwrap()
    ))
    .unwrap();
    hub.take_requests();
    ask().fails_with(1, &["model.safetensors", "`vlrig pull tiny/gemma3@"]);
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn doctor_runs_every_part_and_names_the_broken_one() {
    let scratch = Scratch::new();
    scratch.copy_model("gemma4", "model");
    scratch.copy_model("bert", "bert");
    let (clip, whisper) = (fixture("tiny/clip"), fixture("tiny/whisper"));
    let doctor = |more: &[&str]| {
        let models = ["doctor", "--json", "--model", "model", "--embedder", &clip];
        scratch.run(&[&models, more].concat())
    };
    let checked = |more: &[&str]| {
        let healthy = doctor(more).json();
        assert!(healthy["device"]["free_bytes"].as_u64().unwrap() > 0);
        let checks = healthy["checks"].as_array().unwrap().iter();
        Vec::from_iter(checks.map(|check| check["name"].as_str().unwrap())).join(" ")
    };
    let all = ["--speech-model", &whisper, "--text-embedder", "bert"];
    assert_eq!(
        checked(&all),
        "device kernels harness web media embedder model speech sentence cache"
    );
    // Only the default harness is known to need the other two, which are not downloaded.
    assert_eq!(
        checked(&["--harness", "clip-knn"]),
        "device kernels harness web media embedder model cache"
    );
    doctor(&[]).fails_with(1, &["broken: speech, sentence\n"]);

    scratch.write("model/model.safetensors", "cut short");
    scratch.write("bert/model.safetensors", "cut short");
    let broken = doctor(&all);
    broken.fails_with(1, &["broken: model, sentence\n"]);
    assert!(broken.stdout.contains("model.safetensors"), "{broken:?}");
}
