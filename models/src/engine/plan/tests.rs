//! Plans for the CUDA defaults, and the profiles that they rest on.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::Value;

use super::*;
use crate::arch::published;
use crate::checkpoint::{Access, Checkpoint};
use crate::engine::SmallerModels;
use crate::engine::{ConfigTable, DeviceChoice};
use crate::registry;

const QWEN: [&str; 3] = [
    "Qwen/Qwen3-VL-8B-Instruct",
    "Qwen/Qwen3-VL-4B-Instruct",
    "Qwen/Qwen3-VL-2B-Instruct",
];
fn defaults() -> Settings {
    let mut settings = Settings::from_table(&ConfigTable::defaults(DeviceChoice::Cuda(0))).unwrap();
    settings.smaller_models = Some(SmallerModels {
        names: QWEN[1..].iter().map(|&name| name.into()).collect(),
        protocol: settings.protocol.clone(),
    });
    settings.optional_models = Role::PERCEPTION.into();
    settings.offline = true;
    settings
}

fn on_card(settings: Settings, gibibytes: f64) -> MemoryPlan {
    plan_memory(settings, DeviceInfo::of_card(gibibytes), true).unwrap()
}

fn grant(plan: &MemoryPlan, role: Option<Role>) -> &Grant {
    plan.models.iter().find(|it| it.role == role).unwrap()
}

#[test]
fn every_card_from_12_gib_holds_the_default_work_within_its_budget() {
    for half_gibibytes in 24..=200 {
        let mut settings = defaults();
        (settings.second_models).extend((half_gibibytes % 3 == 0).then(|| QWEN[2].into()));
        let plan = on_card(settings, f64::from(half_gibibytes) / 2.0);
        assert!(plan.refused.is_empty(), "{plan:?}");
        assert!(
            plan.margin_bytes >= plan.device.total_bytes / 20,
            "{plan:?}"
        );
        assert!(
            plan.models[0].kv_cache_tokens >= 40 * 400 + 1024,
            "{plan:?}"
        );

        let resident = || plan.models.iter().filter(|grant| grant.resident);
        let activations = resident()
            .map(|grant| grant.activation_bytes)
            .max()
            .unwrap();
        assert!(resident().map(Grant::held_bytes).sum::<u64>() + activations <= plan.budget_bytes);
        for grant in &plan.models {
            assert!(grant.held_bytes() + grant.activation_bytes <= plan.budget_bytes);
            assert!(
                grant.visual_bytes >= grant.kv_cache_tokens as u64 * grant.visual_bytes_per_token
            );
        }
    }
}

#[test]
fn a_small_card_gets_the_largest_model_that_fits_whatever_the_frames() {
    for (gibibytes, model) in [
        (12.0, 2),
        (16.0, 1),
        (20.0, 1),
        (22.0, 0),
        (24.0, 0),
        (80.0, 0),
    ] {
        for frames in [1, 40, 400] {
            let mut settings = defaults();
            settings.protocol.frames = frames;
            let plan = on_card(settings, gibibytes);
            assert_eq!(
                (plan.model.as_str(), plan.notice.is_some()),
                (QWEN[model], model > 0)
            );
        }
    }
}

#[test]
fn speech_takes_turns_with_the_kv_pool_on_24_gib_and_stays_on_80() {
    let mut settings = defaults();
    settings.second_models.push(QWEN[1].into());
    let (small, large) = (on_card(settings.clone(), 24.0), on_card(settings, 80.0));
    let speech = grant(&small, Some(Role::SpeechModel));
    let beside_weights = small.budget_bytes - small.models[0].weights_bytes;
    assert!(!speech.resident && speech.held_bytes() + speech.activation_bytes <= beside_weights);
    assert!(grant(&small, Some(Role::Embedder)).resident && !grant(&small, None).resident);

    assert!(large.models.iter().all(|grant| grant.resident), "{large:?}");
    assert!(large.models[0].kv_cache_tokens > 100_000);
    for role in [Some(Role::OcrModel), None] {
        assert!((16_384..20_000).contains(&grant(&large, role).kv_cache_tokens));
    }
}

#[test]
fn quantised_models_fit_smaller_cards() {
    let plan = |quantize, model: &str, gibibytes| {
        let mut settings = defaults();
        (settings.protocol.quantize, settings.smaller_models) = (quantize, None);
        settings.set_model(Role::Model, model);
        settings.second_models.push(QWEN[2].into());
        let plan = on_card(settings, gibibytes);
        assert!(
            plan.refused.is_empty() && plan.models[0].kv_cache_tokens >= 40 * 400,
            "{plan:?}"
        );
        assert_eq!(grant(&plan, None).quantize, Quantize::None);
    };
    plan(Quantize::Int4, QWEN[0], 12.0);
    plan(Quantize::Int4, "Qwen/Qwen3-VL-30B-A3B-Instruct", 24.0);

    let mut settings = defaults();
    settings.protocol.quantize = Quantize::Int8;
    let plan = on_card(settings, 24.0);
    let roles = [Role::Model, Role::Embedder, Role::SpeechModel];
    assert_eq!(plan.model, QWEN[0]);
    assert!(
        roles.iter().all(|role| grant(&plan, Some(*role)).resident),
        "{plan:?}"
    );
}

#[test]
fn settings_that_cannot_work_name_what_to_change() {
    type Change = fn(&mut Settings);
    let cases: [(f64, Change, &str); 6] = [
        (12.0, |_| {}, "--model"),
        (24.0, |it| it.protocol.frames = 400, "lower --frames to 1"),
        (
            24.0,
            |it| it.kv_cache_bytes = Some(20 << 30),
            "lower kv_cache_mib",
        ),
        (
            24.0,
            |it| it.kv_cache_bytes = Some(1 << 30),
            "raise kv_cache_mib",
        ),
        (
            24.0,
            |it| it.memory_bytes = Some(8 << 30),
            "raise memory_mib",
        ),
        (
            24.0,
            |it| it.model_memory_bytes = Some(8 << 30),
            "model_memory_mib is 8192",
        ),
    ];
    for (gibibytes, change, remedy) in cases {
        let mut settings = defaults();
        settings.smaller_models = None;
        change(&mut settings);
        let refused = on_card(settings, gibibytes).refused;
        assert!(refused[0].reason.contains(remedy), "{refused:?}");
    }
}

fn fixtures(folder: &str) -> impl Iterator<Item = PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/fixtures")
        .join(folder);
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn open(folder: &Path) -> Checkpoint {
    Checkpoint::locate(
        folder.to_str().unwrap(),
        Access::Offline,
        &defaults().observer,
    )
    .unwrap()
}

fn profile_of(checkpoint: &Checkpoint) -> MemoryProfile {
    Role::ALL
        .iter()
        .find_map(|&role| registry::profile(checkpoint, role).ok())
        .unwrap()
}

/// A name with `{0..11}` in it stands for twelve tensors.
fn loaded_parameters(shape: &Value) -> f64 {
    let unused = "cam_enc. gs_head. gs_adapter. _aux. vision_model.head. packing_ objectness_";
    let layers = Regex::new(r"\{(\d+)\.\.(\d+)\}").unwrap();
    let count = |(name, dims): (&String, &Value)| {
        let copies = layers.captures(name).map_or(1.0, |range| {
            range[2].parse::<f64>().unwrap() + 1.0 - range[1].parse::<f64>().unwrap()
        });
        let dims = dims.as_array().unwrap().iter();
        copies * dims.map(|dim| dim.as_f64().unwrap()).product::<f64>()
    };
    let tensors = shape["tensors"].as_object().unwrap().iter();
    let loaded = tensors.filter(|(name, _)| unused.split(' ').all(|part| !name.contains(part)));
    loaded.map(count).sum()
}

#[test]
fn published_shapes_agree_with_the_true_configs_and_parameter_counts() {
    let mut seen = 0;
    for path in fixtures("shapes").filter(|path| path.extension().is_some_and(|it| it == "json")) {
        let shape: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let (id, folder) = (shape["id"].as_str().unwrap(), tempfile::tempdir().unwrap());
        fs::write(
            folder.path().join("config.json"),
            shape["config"].to_string(),
        )
        .unwrap();
        let [ours, theirs] =
            [published::shape(id).unwrap(), open(folder.path())].map(|it| profile_of(&it));
        let sizes = |it: &MemoryProfile| (it.parameters, it.activations, it.input_tokens);
        assert_eq!(sizes(&ours), sizes(&theirs), "{id}");

        let ratio = ours.parameters as f64 / loaded_parameters(&shape);
        let most = match ours.vlm() {
            Some(_) => 1.001,
            None => 1.06,
        };
        assert!((0.999..most).contains(&ratio), "{id}: {ratio}");
        seen += 1;
    }
    assert!(seen >= 10);
}

#[test]
fn each_vlm_has_about_the_parameters_that_its_config_implies() {
    let experts = ["qwen3-vl-moe", "qwen3.5-moe", "gemma4-moe"];
    let dense = [
        "qwen2.5-vl",
        "qwen3-vl",
        "qwen3.5",
        "gemma3",
        "gemma4",
        "smolvlm",
    ];
    for name in dense.into_iter().chain(experts) {
        let checkpoint = open(&fixtures("tiny").find(|path| path.ends_with(name)).unwrap());
        let stored = checkpoint.weights().unwrap().parameters();
        let ratio = profile_of(&checkpoint).parameters as f64 / stored as f64;
        assert!((0.95..1.1).contains(&ratio), "{name}: {ratio}");
    }
}
