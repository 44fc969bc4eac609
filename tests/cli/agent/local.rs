//! The loop on models in this process, whose calls are held to the tools' schemas.

use super::*;
use crate::support::with_downloads;

const OFFERED: [&str; 6] = ["ground", "zoom", "ocr", "depth", "camera", "code"];

fn ask(scratch: &Scratch, model: &str, flags: &[&str]) -> Value {
    let picture = fixture("pictures/wide.png");
    let start = ["ask", "--json", &picture, QUESTION, "--harness", "agent"];
    let flags = [&["--model", model, "--param", "firstCall=always"], flags].concat();
    let mut command = scratch.with_tiny_models(&start, &[], &flags);
    Run::of(with_tiny_perception(&mut command).env_remove("SERPER_API_KEY")).json()
}

#[test]
fn each_family_makes_a_valid_call_and_reads_the_conversation_once() {
    for family in ["qwen3-vl", "qwen3.5", "gemma4", "gemma3"] {
        let flags = ["--param", "iterations=1", "--max-tokens", "900"];
        let outcome = ask(&Scratch::new(), &fixture(&format!("tiny/{family}")), &flags);
        let (step, calls) = (&outcome["steps"][0], outcome["calls"].as_array().unwrap());
        assert!(
            OFFERED.contains(&step["title"].as_str().unwrap()),
            "{family}: {step}"
        );
        assert!(
            !step["text"].as_str().unwrap().contains("must be"),
            "{family}: {step}"
        );
        let tokens = |call: &Value, key: &str| call[key].as_u64().unwrap();
        let opening = tokens(&calls[0], "prompt_tokens");
        let reused = tokens(calls.last().unwrap(), "reused_tokens");
        assert!(
            reused * 10 >= opening * 9,
            "{family}: {reused} of {opening}"
        );
    }
}

#[test]
fn a_model_too_small_for_the_tools_is_asked_the_bare_question_and_the_run_says_so() {
    let scratch = Scratch::new();
    scratch.copy_model("qwen3-vl", "short");
    scratch.edit_json("short/config.json", |config| {
        config["text_config"]["max_position_embeddings"] = 400.into();
    });
    let outcome = ask(&scratch, "short", &["--max-tokens", "4"]);
    assert_eq!(field(&outcome["steps"], "title"), ["context", "answer"]);
    assert_holds(&outcome["logs"].to_string(), &["asked without tools"]);
    assert_eq!(
        field(&outcome["calls"], "prompt"),
        [format!("[user]\n<picture>{QUESTION}")]
    );
}

#[test]
fn real_smolvlm_makes_valid_calls_and_answers() {
    let scratch = Scratch::new();
    let video = fixture("sample.mp4");
    let mut command = scratch.command(&[
        "ask",
        "--json",
        &video,
        "What is shown?",
        "--harness",
        "agent",
    ]);
    command.args([
        "--device",
        "cpu",
        "--frames",
        "2",
        "--param",
        "iterations=2",
    ]);
    with_tiny_perception(&mut command).args(["--no-cache", "--param", "code=false"]);
    let outcome = Run::of(with_downloads(&mut command).env_remove("SERPER_API_KEY")).json();
    let first = &outcome["steps"][0];
    assert!(
        OFFERED.contains(&first["title"].as_str().unwrap()),
        "{outcome}"
    );
    assert_eq!(first["failed"], false, "{outcome}");
    assert_ne!(outcome["answer"], "Unanswered.");
    assert!(outcome["calls"][1]["reused_tokens"].as_u64().unwrap() > 0);
}
