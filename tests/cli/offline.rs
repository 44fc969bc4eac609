//! Working without a network: `pull`, `--offline` and `doctor`.

use std::process::Command;

use crate::hub::Hub;
use crate::support::{Run, Scratch, fixture};

const MODELS: [&str; 4] = [
    "--model",
    "tiny/qwen3-vl-published",
    "--embedder",
    "tiny/clip-published",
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
    let doctor = || {
        scratch.run(&[
            "doctor",
            "--json",
            "--model",
            "model",
            "--embedder",
            &fixture("tiny/clip"),
        ])
    };
    let healthy = doctor().json();
    let names: Vec<_> = healthy["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|check| check["name"].as_str().unwrap())
        .collect();
    assert_eq!(
        names,
        [
            "device", "kernels", "harness", "web", "media", "embedder", "model", "cache"
        ]
    );
    assert!(healthy["device"]["free_bytes"].as_u64().unwrap() > 0);

    scratch.write("model/model.safetensors", "cut short");
    let broken = doctor();
    broken.fails_with(1, &["broken: model\n"]);
    assert!(broken.stdout.contains("model.safetensors"), "{broken:?}");
}
