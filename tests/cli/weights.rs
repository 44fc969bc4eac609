//! Weights as people download them and as trainers leave them, whole and damaged.

use std::fs;

use serde_json::{Value, json};

use crate::hub::Hub;
use crate::support::{Run, Scratch, fixture};

fn logprobs(run: Run) -> Value {
    run.json()["calls"][0]["logprobs"].clone()
}

fn ask(scratch: &Scratch, model: &str) -> Run {
    let picture = fixture("pictures/wide.png");
    scratch.ask(&[&picture, "What?", "--harness", "uniform", "--model", model])
}

/// Changes the header of a safetensors file, and then its data.
fn edit_tensors(scratch: &Scratch, file: &str, edit: impl FnOnce(&mut Value, &mut [u8])) {
    let mut bytes = fs::read(scratch.path(file)).unwrap();
    let end = 8 + u64::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
    let mut header: Value = serde_json::from_slice(&bytes[8..end]).unwrap();
    edit(&mut header, &mut bytes[end..]);
    let header = header.to_string();
    let length = (header.len() as u64).to_le_bytes();
    scratch.write(file, [&length, header.as_bytes(), &bytes[end..]].concat());
}

#[test]
fn a_damaged_or_inconsistent_quantised_checkpoint_gets_one_line() {
    const UP: &str = "model.text_model.layers.0.mlp.up_proj";
    let scratch = Scratch::new();
    let fill = |name: &'static str, byte: u8| {
        move |header: &mut Value, data: &mut [u8]| {
            let start = header[format!("{UP}.{name}")]["data_offsets"][0]
                .as_u64()
                .unwrap();
            data[start as usize..][..4].fill(byte);
        }
    };
    let rename = |name: &'static str| {
        move |header: &mut Value, _: &mut [u8]| {
            header["other"] = (header
                .as_object_mut()
                .unwrap()
                .remove(&format!("{UP}.{name}")))
            .unwrap();
        }
    };
    let fails = |format: &str, edit: &dyn Fn(&mut Value, &mut [u8]), expected: &str| {
        scratch.copy_model(&format!("../quantized/{format}"), "model");
        edit_tensors(&scratch, "model/model.safetensors", edit);
        ask(&scratch, "model").fails_with(1, &["model.safetensors", UP, expected]);
    };
    fails("awq", &fill("scales", 0xff), "not finite");
    fails("fp8-block", &fill("weight", 0x7f), "not finite");
    fails("gptq", &fill("g_idx", 9), "g_idx");
    fails("compressed-awq", &fill("weight_shape", 1), "does not fit");
    fails("gptq", &rename("qzeros"), "lacks its scales or its qzeros");
    fails("fp8-channel", &rename("weight_scale"), "lacks its scales");
    let reshape =
        |header: &mut Value, _: &mut [u8]| header[format!("{UP}.scales")]["shape"] = json!([3, 64]);
    fails("awq", &reshape, "not of the method");

    for (config, expected) in [
        (json!({"quant_method": "gptq"}), "does not fit"),
        (
            json!({"quant_method": "fp8"}),
            "not of the method in config.json",
        ),
        (
            json!({"quant_method": "awq", "version": "GEMV"}),
            "AWQ's gemv layout",
        ),
        (
            json!({"quant_method": "bitsandbytes"}),
            "bitsandbytes, which is not supported",
        ),
        (
            json!({"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}),
            "openai:NAME",
        ),
    ] {
        scratch.copy_model("../quantized/awq", "model");
        scratch.edit_json("model/config.json", |it| it["quantization_config"] = config);
        ask(&scratch, "model").fails_with(1, &[expected]);
    }
    scratch.copy_model("../quantized/fp8-block", "model");
    scratch.edit_json("model/config.json", |it| {
        it["quantization_config"] = Value::Null
    });
    ask(&scratch, "model").fails_with(1, &["F8_E4M3", "quantization_config"]);
}

#[test]
fn a_gguf_model_is_named_by_its_file_or_folder_and_its_faults_get_one_line() {
    const MODEL: &str = "m/model-Q8_0.gguf";
    let scratch = Scratch::new();
    scratch.copy_model("../gguf/qwen3-vl", "m");
    let expected = logprobs(ask(&scratch, MODEL));
    assert_eq!(
        ["m", "m:q8_0"].map(|name| logprobs(ask(&scratch, name))),
        [expected.clone(), expected]
    );
    ask(&scratch, "m:Q4_K_M").fails_with(1, &["choose one", "Q8_0"]);
    ask(&scratch, "m/mmproj-F16.gguf").fails_with(1, &["is a vision tower"]);
    ask(&scratch, "m/absent.gguf").fails_with(1, &["no such file"]);

    let whole = fs::read(scratch.path(MODEL)).unwrap();
    let at = |text: &str| {
        whole
            .windows(text.len())
            .position(|it| it == text.as_bytes())
            .unwrap()
            + text.len()
    };
    let with = |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    for (bytes, expected) in [
        (b"<!DOCTYPE html>".to_vec(), "not a GGUF file"),
        (whole[..3000].to_vec(), "cut short"),
        (whole[..whole.len() - 200].to_vec(), "cut short"),
        (with(8, &[0xff; 8]), "damaged"),
        (with(24, &[0xff; 6]), "damaged"),
        // A tensor's type follows its rank and its two sizes.
        (
            with(at("blk.0.attn_q.weight") + 20, &[21]),
            "IQ3, which is not supported",
        ),
        (with(at("qwen3vl") - 3, b"4xy"), "openai:NAME"),
        (with(at("block_count") + 4, &[3]), "layers.2"),
        (
            with(at("block_count") + 4, &[1]),
            "unused, among them layers.1",
        ),
    ] {
        scratch.write(MODEL, bytes);
        ask(&scratch, MODEL).fails_with(1, &["model-Q8_0.gguf", expected]);
    }
    scratch.write(MODEL, &whole);
    fs::copy(
        fixture("gguf/gemma3/mmproj-F16.gguf"),
        scratch.path("m/mmproj-F16.gguf"),
    )
    .unwrap();
    ask(&scratch, MODEL).fails_with(1, &["\"gemma3\" vision tower of mmproj-F16.gguf"]);
    fs::remove_file(scratch.path("m/mmproj-F16.gguf")).unwrap();
    ask(&scratch, MODEL).fails_with(1, &["no mmproj file"]);
}

#[test]
fn sharded_pickles_answer_as_their_safetensors_do() {
    let scratch = Scratch::new();
    let (pickled, original) = (fixture("tiny/smolvlm-pickled"), fixture("tiny/smolvlm"));
    scratch.copy_model("smolvlm", "tuned");
    fs::remove_file(scratch.path("tuned/model.safetensors")).unwrap();
    for file in fs::read_dir(pickled).unwrap().flatten() {
        fs::copy(file.path(), scratch.path("tuned").join(file.file_name())).unwrap();
    }
    assert_eq!(
        logprobs(ask(&scratch, "tuned")),
        logprobs(ask(&scratch, &original))
    );
}

/// Only the weights and the config of a tiny checkpoint.
fn bare(scratch: &Scratch, tiny: &str, name: &str) {
    for file in ["config.json", "model.safetensors"] {
        let bytes = fs::read(fixture(&format!("tiny/{tiny}/{file}"))).unwrap();
        scratch.write(&format!("{name}/{file}"), bytes);
    }
}

#[test]
fn a_checkpoint_takes_what_it_lacks_from_its_base() {
    let (hub, scratch, base) = (Hub::start(), Scratch::new(), fixture("tiny/qwen3-vl"));
    let expected = logprobs(ask(&scratch, &base));
    bare(&scratch, "qwen3-vl", "alone");
    ask(&scratch, "alone").fails_with(1, &["tokenizer.json is missing", "_name_or_path"]);
    let name_base =
        |name: &str| scratch.edit_json("alone/config.json", |it| it["_name_or_path"] = json!(name));
    name_base(&fixture("tiny/gemma3"));
    ask(&scratch, "alone").fails_with(1, &["tokenizer.json is missing"]);
    name_base(&base);
    let run = ask(&scratch, "alone");
    assert!(run.stderr.contains("takes tokenizer.json"), "{run:?}");
    assert_eq!(logprobs(run), expected);
    scratch
        .run(&["pull", "alone", "--out", "carried", "--json"])
        .json();
    scratch.edit_json("carried/alone/config.json", |it| {
        it["_name_or_path"] = Value::Null
    });
    assert_eq!(logprobs(ask(&scratch, "carried/alone")), expected);

    // Trainer leaves the processor, or only a model card, above its checkpoints.
    scratch.copy_model("qwen3-vl", "output");
    bare(&scratch, "qwen3-vl", "output/checkpoint-500");
    assert_eq!(logprobs(ask(&scratch, "output/checkpoint-500")), expected);
    scratch.write(
        "other/README.md",
        "---\r\nbase_model:\r\n- tiny/qwen3-vl\r\n---\r\n# Mine",
    );
    bare(&scratch, "qwen3-vl", "other/checkpoint-9");
    let picture = fixture("pictures/wide.png");
    let arguments = [
        &picture,
        "What?",
        "--harness",
        "uniform",
        "--model",
        "other/checkpoint-9",
    ];
    assert_eq!(logprobs(hub.run(scratch.ask_command(&arguments))), expected);
    assert!(
        !hub.take_requests()
            .iter()
            .any(|it| it.starts_with("GET") && it.contains(".safetensors"))
    );
}

#[test]
fn a_whisper_fine_tune_takes_its_tokens_from_its_base() {
    let (scratch, base) = (Scratch::new(), fixture("tiny/whisper"));
    bare(&scratch, "whisper", "tuned");
    scratch.edit_json("tuned/config.json", |it| it["_name_or_path"] = json!(base));
    scratch.write("tuned/generation_config.json", r#"{"max_length": 448}"#);
    let heard = |model: &str| {
        let sound = fixture("speech/short.opus");
        let run = scratch.run(&["transcribe", &sound, "--speech-model", model, "--json"]);
        run.json()["segments"].clone()
    };
    let expected = heard(&base);
    assert!(expected.as_array().is_some_and(|it| !it.is_empty()));
    assert_eq!(heard("tuned"), expected);
}

#[test]
fn a_run_stores_its_quantisation_and_resumes_under_no_other() {
    let scratch = Scratch::new();
    scratch.write(
        "set.jsonl",
        r#"{"id": 1, "question": "What?", "answer": "that"}"#,
    );
    let eval = |more: &[&str]| {
        let start = [
            "eval",
            "set.jsonl",
            "--harness",
            "blind",
            "--out",
            "run",
            "--json",
        ];
        Run::of(&mut scratch.with_tiny_models(&start, &[["--max-tokens", "2"]], more))
    };
    eval(&["--quantize", "INT8"]).json();
    eval(&[]).fails_with(1, &["quantize is", "int8"]);
    assert_eq!(eval(&["--quantize", "int3"]).code, Some(2));
}
