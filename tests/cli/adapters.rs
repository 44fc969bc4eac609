//! The ways to give an adapter, and all that must know of it.

use std::fs;

use serde_json::{Value, json};

use crate::hub::Hub;
use crate::support::{Run, Scratch, fixture};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

fn copy_adapter(scratch: &Scratch, adapter: &str, folder: &str, base: &str) {
    for file in [CONFIG, WEIGHTS] {
        let bytes = fs::read(fixture(&format!("adapters/{adapter}/{file}"))).unwrap();
        scratch.write(&format!("{folder}/{file}"), bytes);
    }
    set(scratch, folder, "base_model_name_or_path", json!(base));
}

fn set(scratch: &Scratch, folder: &str, key: &str, value: Value) {
    scratch.edit_json(&format!("{folder}/{CONFIG}"), |config| config[key] = value);
}

/// It has a model in `base`, and an adapter for that in `tuned`.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.copy_model("qwen3-vl", "base");
    copy_adapter(&scratch, "patterns", "tuned", "base");
    scratch
}

fn command(scratch: &Scratch, arguments: &str) -> std::process::Command {
    let all = format!("ask Hello --harness direct --max-tokens 4 --json {arguments}");
    scratch.command(&Vec::from_iter(all.split(' ')))
}

fn ask(scratch: &Scratch, arguments: &str) -> Run {
    Run::of(&mut command(scratch, arguments))
}

fn logprobs(run: Run) -> Value {
    run.json()["calls"][0]["logprobs"].take()
}

#[test]
fn an_adapter_is_applied_wherever_it_lies() {
    let scratch = scratch();
    let reply = |arguments: &str| logprobs(ask(&scratch, &format!("{arguments} --no-cache")));
    let (tuned, base) = (reply("--model base --adapter tuned"), reply("--model base"));
    assert_ne!(tuned, base);

    scratch.copy_model("qwen3-vl", "beside");
    copy_adapter(&scratch, "patterns", "beside", "/gone/base");
    copy_adapter(&scratch, "patterns", "runs/nearby", "../../base");
    // Trainers leave a config with no weights, which may be that of a quantised base.
    copy_adapter(&scratch, "patterns", "qlora", "base");
    scratch.write("qlora/config.json", r#"{"quantization_config": {}}"#);
    scratch.write("runs/mine.toml", "model = '../base'\nadapter = 'nearby'");
    for arguments in [
        "--model tuned",
        "--adapter tuned",
        "--model beside",
        "--model beside --adapter ./beside",
        "--model base --adapter beside",
        "--model runs/nearby",
        "--model qlora",
        "--config runs/mine.toml",
    ] {
        assert_eq!(reply(arguments), tuned, "{arguments}");
    }
    assert_eq!(reply("--config runs/mine.toml --adapter none"), base);
}

#[test]
fn the_adapters_own_template_is_used() {
    let scratch = scratch();
    let template = fs::read_to_string(scratch.path("base/chat_template.jinja")).unwrap();
    let tokens = || {
        let mut reply = ask(&scratch, "--model tuned").json();
        reply["calls"][0]["prompt_tokens"].take().as_u64().unwrap()
    };
    let before = tokens();
    let own = json!({"chat_template": format!("Be brief. {template}")});
    scratch.write("tuned/chat_template.json", own.to_string());
    assert!(tokens() > before);
}

#[test]
fn caches_and_runs_tell_adapters_apart() {
    let scratch = scratch();
    let cached = |arguments| ask(&scratch, arguments).json()["calls"][0]["cached"].take();
    assert_eq!(cached("--model base"), false);
    assert_eq!(cached("--model base --adapter tuned"), false);
    assert_eq!(cached("--model tuned"), true);

    scratch.write("set.csv", "id,question,A,B,answer\n1,Which?,red,blue,A\n");
    let eval = |more: &str| {
        let all = format!("eval set.csv --harness direct --max-tokens 2 --out run --json {more}");
        scratch.run(&Vec::from_iter(all.split(' ')))
    };
    eval("--model base --adapter tuned").json();
    let manifest = fs::read(scratch.path("run/run.json")).unwrap();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap();
    assert_eq!(manifest["models"]["model"]["name"], "base + tuned");
    eval("--model base --adapter tuned").json();
    let is_refused = |more: &str, words: &str| {
        let run = eval(more);
        assert!(run.code != Some(0) && run.stderr.contains(words), "{run:?}");
    };
    is_refused("--model base", "model is base + tuned, not base");

    set(&scratch, "tuned", "lora_alpha", json!(5));
    assert_eq!(cached("--model tuned"), false);
    is_refused("--model base --adapter tuned", "the revision of model");
    let mut weights = fs::read(scratch.path(&format!("tuned/{WEIGHTS}"))).unwrap();
    *weights.iter_mut().nth_back(3).unwrap() ^= 1;
    scratch.write(&format!("tuned/{WEIGHTS}"), weights);
    assert_eq!(cached("--model tuned"), false);
}

#[test]
fn an_adapter_on_the_hub_downloads_once_and_is_carried_with_its_base() {
    let (hub, scratch) = (Hub::start(), scratch());
    let expected = logprobs(ask(&scratch, "--model tuned --no-cache"));
    let reply = |arguments: &str| logprobs(hub.run(command(&scratch, arguments)));
    assert_eq!(reply("--model adapters/patterns"), expected);
    hub.take_requests();
    assert_eq!(reply("--model adapters/patterns --no-cache"), expected);
    assert_eq!(reply("--model tiny/qwen3-vl --adapter tuned"), expected);
    assert_ne!(reply("--model tiny/qwen3-vl"), expected);
    assert_eq!(hub.take_requests(), [""; 0]);

    let pull = "pull --model tiny/qwen3-vl --adapter adapters/patterns --embedder tiny/siglip --harness direct --out carried --json";
    (hub.run(scratch.command(&Vec::from_iter(pull.split(' '))))).json();
    fs::remove_dir_all(scratch.path("hf")).unwrap();
    let carried = ask(&scratch, "--config carried/models.toml --no-cache");
    assert_eq!(logprobs(carried), expected);
}

#[test]
fn what_cannot_be_applied_is_refused_by_name() {
    for (key, value, words) in [
        ("peft_type", json!("IA3"), "IA3"),
        ("use_dora", json!(true), "use_dora"),
        ("lora_bias", json!(true), "lora_bias"),
        ("init_lora_weights", json!("pissa_niter_4"), "pissa"),
        ("layer_replication", json!([[0, 1]]), "layer_replication"),
        ("trainable_token_indices", json!([0]), "trainable_token"),
        ("alora_invocation_tokens", json!([5]), "alora"),
        ("target_parameters", json!(["weight"]), "target_parameters"),
        ("use_next_years", json!(true), "use_next_years"),
        ("alpha_pattern", json!({"(": 1}), "alpha_pattern"),
        ("r", json!(3), "the rank 3"),
        ("r", json!("two"), CONFIG),
        ("base_model_name_or_path", json!(null), "names no base"),
        ("base_model_name_or_path", json!("/gone/base"), "--adapter"),
        ("base_model_name_or_path", json!("tuned"), "config.json"),
        (
            "base_model_name_or_path",
            json!(fixture("tiny/smolvlm")),
            "which the base lacks",
        ),
    ] {
        let scratch = scratch();
        set(&scratch, "tuned", key, value);
        ask(&scratch, "--model tuned").fails_with(1, &["tuned", words]);
    }

    let scratch = scratch();
    let ask = |arguments| ask(&scratch, arguments);
    copy_adapter(&scratch, "tied-saved", "resized", &fixture("tiny/gemma4"));
    ask("--model resized").fails_with(1, &["lm_head.weight", "is for the shape"]);
    ask("--model openai:gpt --adapter tuned").fails_with(2, &["tuned", "openai:gpt"]);
    ask("--adapter base").fails_with(2, &["base has no adapter_config.json"]);

    copy_adapter(&scratch, "patterns", "base", "base");
    ask("--model base --adapter tuned").fails_with(1, &["holds an adapter too"]);
    scratch.write("base/non_lora_trainables.bin", "weights");
    ask("--model base").fails_with(1, &["non_lora_trainables.bin"]);
    fs::remove_file(scratch.path("base/non_lora_trainables.bin")).unwrap();

    let mut weights = fs::read(scratch.path(&format!("base/{WEIGHTS}"))).unwrap();
    let at = weights.windows(6).position(|it| it == b"lora_B").unwrap();
    weights[at + 5] = b'E';
    scratch.write(&format!("base/{WEIGHTS}"), &weights);
    ask("--model base").fails_with(1, &["not one of a pair"]);
    scratch.write(&format!("base/{WEIGHTS}"), &weights[..weights.len() / 2]);
    ask("--model base").fails_with(1, &[WEIGHTS]);
    fs::remove_file(scratch.path(&format!("base/{CONFIG}"))).unwrap();
    ask("--model base").fails_with(1, &["adapter_config.json is missing"]);
}

#[test]
fn an_adapter_is_planned_as_its_base_with_any_head_that_it_unties() {
    let scratch = Scratch::new();
    let bytes = |model: &str, device: &[&str]| {
        let plan =
            scratch.run(&[&["doctor", "--plan", "--json", "--model", model], device].concat());
        plan.json()["models"][0]["weights_bytes"].as_u64().unwrap()
    };
    let (gpu, base) = (["--gpu-gib", "24"], "Qwen/Qwen3-VL-4B-Instruct");
    copy_adapter(&scratch, "patterns", "layers", base);
    copy_adapter(&scratch, "tied-saved", "head", base);
    assert_eq!(bytes("layers", &gpu), bytes(base, &gpu));
    assert_eq!(bytes("head", &gpu) - bytes(base, &gpu), 2 * 151_936 * 2560);

    let base = fixture("tiny/qwen3-vl");
    copy_adapter(&scratch, "patterns", "small", &base);
    assert!(bytes("small", &[]) > bytes(&base, &[]));
}
