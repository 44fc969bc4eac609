//! The memory plan, and what it refuses. Everything here runs offline with an empty Hub cache.

use serde_json::{Value, json};

use crate::support::{Run, Scratch, fixture, with_downloads};

fn plan(scratch: &Scratch, arguments: &[&str]) -> Run {
    scratch.run(&[&["doctor", "--plan", "--json"], arguments].concat())
}

#[test]
fn a_small_card_gets_a_smaller_model_unless_one_is_named() {
    let scratch = Scratch::new();
    let model = |arguments: &[&str]| plan(&scratch, arguments).json()["model"].take();
    assert_eq!(model(&["--gpu-gib", "24"]), "Qwen/Qwen3-VL-8B-Instruct");
    assert_eq!(model(&["--gpu-gib", "16"]), "Qwen/Qwen3-VL-4B-Instruct");
    assert_eq!(model(&[]), "HuggingFaceTB/SmolVLM-256M-Instruct");

    let text = scratch.run(&["doctor", "--plan", "--gpu-gib", "12"]).stdout;
    assert!(
        text.contains("Using Qwen/Qwen3-VL-2B-Instruct, because"),
        "{text}"
    );
    for naming in [
        ["--preset", "long-video-paper"],
        ["--model", "Qwen/Qwen3-VL-8B-Instruct"],
    ] {
        let refused = plan(&scratch, &[&["--gpu-gib", "16"][..], &naming].concat());
        refused.fails_with(1, &["Qwen3-VL-8B-Instruct", "16.3 GiB", "--model"]);
        let printed: Value = serde_json::from_str(&refused.stdout).unwrap();
        assert_eq!(printed["ok"], false);
    }
}

#[test]
fn every_preset_has_a_plan_on_24_gib() {
    for preset in [
        "long-video-paper",
        "emotion-paper",
        "intent-paper",
        "agent-paper",
    ] {
        let plan = plan(&Scratch::new(), &["--gpu-gib", "24", "--preset", preset]).json();
        assert_eq!(plan["refused"], json!([]), "{preset}");
    }
}

#[test]
fn a_preset_keeps_the_embedder_that_it_had_on_each_device() {
    let scratch = Scratch::new();
    let (clip, siglip) = (
        "openai/clip-vit-base-patch32",
        "google/siglip-base-patch16-224",
    );
    let embedder = |flags: &[&str]| {
        // The preset's main model may be too large for this host.
        let printed: Value = serde_json::from_str(&plan(&scratch, flags).stdout).unwrap();
        let mut models = printed["models"].as_array().unwrap().iter();
        models.find(|it| it["role"] == "embedder").unwrap()["name"].clone()
    };
    assert_eq!(embedder(&["--gpu-gib", "24"]), siglip);
    for (preset, on_cpu) in [
        ("long-video-paper", clip),
        ("emotion-paper", siglip),
        ("intent-paper", siglip),
        ("agent-paper", siglip),
    ] {
        assert_eq!(embedder(&["--preset", preset, "--gpu-gib", "24"]), clip);
        assert_eq!(embedder(&["--preset", preset, "--device", "cpu"]), on_cpu);
    }
}

#[test]
fn a_config_alone_is_enough_for_a_plan() {
    let scratch = Scratch::new();
    let shape = std::fs::read(fixture("shapes/qwen3-vl-4b-instruct.json")).unwrap();
    let shape: Value = serde_json::from_slice(&shape).unwrap();
    scratch.write("mine/config.json", shape["config"].to_string());
    let [mine, published] = ["mine", "Qwen/Qwen3-VL-4B-Instruct"].map(|model| {
        let mut grant =
            plan(&scratch, &["--gpu-gib", "24", "--model", model]).json()["models"][0].take();
        grant["name"].take();
        grant
    });
    assert_eq!(mine, published);
}

#[test]
fn a_plan_that_cannot_work_names_the_setting() {
    let scratch = Scratch::new();
    plan(&scratch, &["--gpu-gib", "24", "--frames", "400"]).fails_with(1, &["lower --frames to"]);
    plan(&scratch, &["--gpu-gib", "24", "--model", "no/such"]).fails_with(1, &["no/such"]);
    for size in ["0", "-3", "NaN", "24GB", "1e30"] {
        let refused = plan(&scratch, &[&format!("--gpu-gib={size}")]);
        assert!(
            refused.code == Some(2) && refused.stderr.contains("such as 24"),
            "{refused:?}"
        );
    }
}

#[test]
fn settings_that_cannot_work_are_refused_before_a_download() {
    let (scratch, video) = (Scratch::new(), fixture("sample.mp4"));
    let ask = |config: &str, frames: &str| {
        scratch.write("tight.toml", config);
        scratch.run(&[
            "ask",
            &video,
            "What?",
            "--harness",
            "clip-knn",
            "--config",
            "tight.toml",
            "--frames",
            frames,
        ])
    };
    ask("memory_mib = 300", "4").fails_with(1, &["SmolVLM", "raise memory_mib"]);
    ask("model_memory_mib = 400", "4").fails_with(1, &["model_memory_mib is 400"]);
    ask("kv_cache_mib = 64", "40").fails_with(1, &["40 frames", "raise kv_cache_mib"]);
    // With room, it gets as far as the download.
    ask("kv_cache_mib = 64", "4").fails_with(1, &["downloads are off"]);
}

#[test]
fn real_models_take_turns_under_a_budget_and_answer_the_same() {
    let (scratch, video) = (Scratch::new(), fixture("speech/late.mkv"));
    let ask = |config: &str| {
        scratch.write("budget.toml", config);
        let mut command =
            scratch.command(&["ask", "--json", "--no-cache", &video, "What is said?"]);
        command.args(
            "--config budget.toml --harness speech-knn --frames 1 --pool 2 --max-tokens 8"
                .split(' '),
        );
        Run::of(with_downloads(
            command.args(["--speech-model", "openai/whisper-tiny"]),
        ))
    };
    let (roomy, tight) = (ask(""), ask("memory_mib = 1000"));
    assert!(
        tight.stderr.contains("to make room for") && !roomy.stderr.contains("to make room for"),
        "{tight:?}"
    );
    let calls = |run: &Run| {
        run.json()["calls"]
            .as_array()
            .unwrap()
            .iter()
            .map(|call| json!([call["prompt"], call["token_ids"]]))
            .collect::<Vec<_>>()
    };
    assert_eq!(calls(&tight), calls(&roomy));
}
