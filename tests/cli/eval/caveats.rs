//! What is no fault of the model is either kept out of its score, or counted beside it.

use super::*;
use crate::mock::{Server, respond};

fn about(id: &str, media: Value) -> Value {
    with(question(id, id, "A"), "media", media)
}

#[test]
fn settings_under_which_a_built_in_cannot_work_fail_its_items_until_they_are_mended() {
    let scratch = Scratch::with_questions(&[about("q", json!(["clip.mp4", "tall.png"]))]);
    scratch.copy_clip("clip.mp4");
    scratch.copy(Rig::PICTURE, "tall.png");
    scratch.write("calls.toml", "version = 1\nmax_calls = 1");
    scratch.copy_model("smolvlm", "short");
    scratch.edit_json("short/config.json", |config| {
        config["text_config"]["max_position_embeddings"] = json!(100);
    });
    for (flags, remedy) in [
        (&["--frames", "1"][..], "raise --frames"),
        (&["--frames", "20", "--model", "short"], "lower --frames"),
        (&["--config", "calls.toml"], "raise max_calls"),
    ] {
        let run = scratch.eval(&[&["--harness", "clip-knn", "--pool", "20"], flags].concat());
        assert_eq!(pick(&run.partial(), COUNTS), json!([1, 0, null, 0, 1]));
        assert!(run.stderr.contains(remedy), "{run:?}");
    }
    let mended = scratch.eval(&["--harness", "clip-knn", "--pool", "4", "--frames", "2"]);
    assert_eq!(mended.json()["scored"], 1);
}

#[test]
fn a_harness_that_needs_log_probabilities_fails_with_a_hosted_model() {
    let scratch = Scratch::with_questions(&many(2));
    let source = r#"import { score } from "vlrig";
        export const answer = async () => String(await score("Which?", ["A", "B"]));"#;
    scratch.write("echo.js", source);
    let server = Server::start([respond(500, &[], "")]);
    let run = Run::of(server.host_models(&mut scratch.eval_command(&["--model", "openai:mock"])));
    assert_eq!(run.partial()["failed"], 2);
    assert!(run.stderr.contains("a local --model"), "{run:?}");
}

#[test]
fn a_run_of_nothing_but_harness_errors_exits_1_and_is_asked_again() {
    let scratch = Scratch::with_questions(&["a", "b"].map(|id| question(id, "boom", "A")));
    let run = scratch.eval(&[]);
    assert_eq!(pick(&run.partial(), COUNTS), json!([2, 0, 0.0, 2, 0]));
    assert!(
        run.stderr.contains("every item of run is a harness error"),
        "{run:?}"
    );

    scratch.write("echo.js", "export const answer = () => 'A';");
    assert_eq!(scratch.eval(&[]).json()["score"], 1.0);
}

#[test]
fn cut_replies_and_media_warnings_are_counted_on_resuming_and_in_comparisons() {
    let scratch =
        Scratch::with_questions(&["cut", "whole", "late"].map(|id| question(id, id, "A")));
    let server = Server::answering(|request| {
        let is_whole = request.body["messages"].to_string().contains("Say whole");
        let finish = if is_whole { "stop" } else { "length" };
        let choice = json!({"message": {"content": "A"}, "finish_reason": finish});
        respond(200, &[], json!({"choices": [choice]}))
    });
    let flags = ["--harness", "direct", "--model", "openai:mock"];
    let eval = || Run::of(server.host_models(&mut scratch.eval_command(&flags))).json();
    let counts = ["truncated", "media_warnings"];
    assert_eq!(pick(&eval(), &counts), json!([2, 0]));

    let mut lines = scratch.lines("run/items.jsonl");
    lines.retain(|line| line["id"] != "late");
    lines[0]["warnings"] = json!(["clip.mp4: 3 frames are damaged"]);
    scratch.write_lines("run/items.jsonl", &lines);
    let resumed = eval();
    assert_eq!(pick(&resumed, &counts), json!([2, 1]));

    scratch.eval(&["--out", "echo"]).json();
    let compared = scratch.run(&["compare", "echo", "run", "--json"]);
    let keys = [
        "truncated_a",
        "truncated_b",
        "media_warnings_a",
        "media_warnings_b",
    ];
    assert_eq!(pick(&compared.json(), &keys), json!([0, 2, 0, 1]));
    scratch.run(&["report", "run", "--json"]).json();
    for text in [
        resumed["warnings"].to_string(),
        compared.stderr,
        scratch.text("run/report.html"),
    ] {
        for words in [
            "2 of 3 items had a reply cut",
            "raise --max-tokens",
            "1 of 3 items have warnings",
            "--ids",
        ] {
            assert!(text.contains(words), "{words}");
        }
    }
}
