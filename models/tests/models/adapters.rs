//! LoRA adapters against PEFT, and heads that were trained apart from their embeddings.
//!
//! `tests/fixtures/make_adapters.py` made the adapters and the expected values.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use candle_core::{Device, Tensor, safetensors};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use vlrig_models::{Engine, Part, Request, Role, Settings, SpeechOptions, with_adapter};

use crate::gpu::emulated_engine;
use crate::parity::{Generations, reference};
use crate::support::{fixture, model, tiny};

const ADAPTER: &str = "adapter_model.safetensors";
const WEIGHTS: &str = "model.safetensors";

type Tensors = HashMap<String, Tensor>;

fn expected() -> BTreeMap<String, Generations> {
    #[derive(Deserialize)]
    struct References {
        adapters: BTreeMap<String, Generations>,
    }
    reference::<References>("adapters").adapters
}

/// A copy of a fixture's folder, in which the tensors of `file` are edited.
fn edited(folder: &str, file: &str, edit: impl FnOnce(Tensors) -> Tensors) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(fixture(folder)).unwrap().flatten() {
        let bytes = fs::read(entry.path()).unwrap();
        fs::write(copy.path().join(entry.file_name()), bytes).unwrap();
    }
    let path = copy.path().join(file);
    let tensors = safetensors::load(&path, &Device::Cpu).unwrap();
    safetensors::save(&edit(tensors), path).unwrap();
    copy
}

fn name(folder: &TempDir) -> String {
    folder.path().display().to_string()
}

fn edit_json(path: &Path, edit: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    edit(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

fn request() -> Request {
    Request::new(vec![Part::Text("What is 12 + 7?".into())], 4)
}

fn logprobs(model: &str) -> Vec<f32> {
    let engine = Engine::new(Settings::new(model, "")).unwrap();
    engine.generate(&request()).unwrap().logprobs
}

#[test]
fn each_adapter_gives_what_peft_gives_and_its_base_does_not() {
    for (adapter, mut expected) in expected() {
        assert_eq!(expected.differences(false).len(), 2, "{adapter}");
        let folder = model(&format!("adapters/{adapter}"));
        expected.model = with_adapter(&model(&expected.model), &folder);
        for reference_kernels in [false, true] {
            assert_eq!(expected.differences(reference_kernels), [""; 0]);
        }
    }
}

#[test]
fn the_names_of_other_versions_mean_the_same() {
    let old_gemma = [
        ("model.language_model.", "language_model.model."),
        ("model.vision_tower.", "vision_tower.vision_model."),
        ("model.multi_modal_projector.", "multi_modal_projector."),
        ("lm_head.", "language_model.lm_head."),
    ];
    let published_paddle = [
        ("model.language_model.", "model."),
        ("model.projector.", "mlp_AR."),
        ("model.visual.", "visual."),
    ];
    let text_only_class = [("model.language_model.", "model.")];
    let wrapped = [("lm_head.", "lm_head.modules_to_save.")];
    for (adapter, renames) in [
        ("tied-lora", &old_gemma[..]),
        ("saved", &old_gemma[..]),
        ("renamed", &published_paddle[..]),
        ("embeddings", &text_only_class[..]),
        ("biases", &wrapped[..]),
    ] {
        let rename = |(key, tensor): (String, Tensor)| {
            let key = key.strip_prefix("base_model.model.").unwrap();
            let renamed = (renames.iter())
                .find_map(|(new, old)| Some(format!("{old}{}", key.strip_prefix(new)?)));
            let key = renamed.as_deref().unwrap_or(key);
            (format!("base_model.model.{key}"), tensor)
        };
        let folder = edited(&format!("adapters/{adapter}"), ADAPTER, |tensors| {
            tensors.into_iter().map(rename).collect()
        });
        let mut expected = expected().remove(adapter).unwrap();
        expected.model = with_adapter(&model(&expected.model), &name(&folder));
        assert_eq!(expected.differences(false), [""; 0]);
    }
}

#[test]
fn an_emulated_gpu_runs_the_adapter() {
    let adapted = with_adapter(&model("tiny/gemma3"), &model("adapters/tied-lora"));
    let (engine, _) = emulated_engine(Settings::new(&adapted, ""), |_, _| {});
    let first = engine.generate(&request()).unwrap().logprobs[0];
    let [wanted, base] = [adapted, model("tiny/gemma3")].map(|name| logprobs(&name)[0]);
    assert!((first - wanted).abs() < 0.15, "{first}, not {wanted}");
    assert!(
        (first - wanted).abs() < (first - base).abs() / 4.0,
        "{first} {wanted} {base}"
    );
}

#[test]
fn an_embedders_adapter_changes_only_its_own_tower() {
    let weights = safetensors::load(fixture("tiny/siglip").join(WEIGHTS), &Device::Cpu).unwrap();
    let layer = "vision_model.encoder.layers.0.mlp.fc1";
    let (outputs, inputs) = weights[&format!("{layer}.weight")].dims2().unwrap();
    let factor = |name: &str, shape: (usize, usize)| {
        let values = Vec::from_iter((0..shape.0 * shape.1).map(|at| (at as f32).sin()));
        let tensor = Tensor::from_vec(values, shape, &Device::Cpu).unwrap();
        (format!("base_model.model.{layer}.{name}.weight"), tensor)
    };
    let adapter = edited("adapters/head", ADAPTER, |_| {
        [
            factor("lora_A", (2, inputs)),
            factor("lora_B", (outputs, 2)),
        ]
        .into()
    });
    let base = model("tiny/siglip");
    let [adapted, plain] = [with_adapter(&base, &name(&adapter)), base].map(|embedder| {
        let engine = Engine::new(Settings::new("", embedder)).unwrap();
        let picture = crate::support::image(&engine, "pictures/wide.png", 0);
        [
            engine.embed_images(&[picture]),
            engine.embed_texts(&["a cat".into()]),
        ]
        .map(|set| engine.vectors(&set.unwrap()).unwrap())
    });
    assert_ne!(adapted[0], plain[0]);
    assert_eq!(adapted[1], plain[1]);
}

/// A tied checkpoint that also stores `head`: its embeddings, with each row moved on by `shift`.
fn with_head(base: &str, head: &str, shift: i32) -> TempDir {
    edited(&format!("tiny/{base}"), WEIGHTS, |mut tensors| {
        let mut all = tensors.iter();
        let table = all.find(|(name, _)| name.ends_with(".embed_tokens.weight"));
        let moved = table.unwrap().1.roll(shift, 0).unwrap();
        tensors.insert(head.into(), moved);
        tensors
    })
}

fn untie(folder: &TempDir) {
    edit_json(&folder.path().join("config.json"), |config| {
        config["tie_word_embeddings"] = json!(false);
    });
}

#[test]
fn a_stored_head_is_used_if_it_differs_from_the_embeddings() {
    for (base, head) in [
        ("qwen3.5", "lm_head.weight"),
        ("qwen3-vl-published", "lm_head.weight"),
        ("gemma3", "lm_head.weight"),
        ("gemma3-published", "language_model.lm_head.weight"),
        ("gemma4", "lm_head.weight"),
    ] {
        let plain = logprobs(&model(&format!("tiny/{base}")));
        let (copied, trained) = (with_head(base, head, 0), with_head(base, head, 1));
        assert_eq!(logprobs(&name(&copied)), plain, "{base}");
        let [of_copied, of_trained] = [&copied, &trained].map(|folder| {
            let engine = Engine::new(Settings::new(name(folder), "")).unwrap();
            engine.revision(Role::Model).unwrap()
        });
        assert!(!of_copied.contains("lm_head") && of_trained.contains("lm_head"));
        let said_to_be_tied = logprobs(&name(&trained));
        untie(&trained);
        assert_eq!(said_to_be_tied, logprobs(&name(&trained)), "{base}");
        assert_ne!(said_to_be_tied, plain, "{base}");
    }
}

#[test]
fn whisper_uses_a_trained_head_too() {
    let hear = |speech_model: String| {
        let mut settings = tiny();
        settings.set_model(Role::SpeechModel, speech_model);
        let engine = Engine::new(settings).unwrap();
        let source = engine.open(&fixture("speech/short.opus")).unwrap();
        (engine.transcribe(&source, &SpeechOptions::default())).unwrap()
    };
    let trained = with_head("whisper", "proj_out.weight", 1);
    let said_to_be_tied = hear(name(&trained));
    untie(&trained);
    assert_eq!(said_to_be_tied, hear(name(&trained)));
    assert_ne!(said_to_be_tied, hear(model("tiny/whisper")));
}
