//! Hosted proposers, against a stand-in for their services on loopback.

mod credentials;
mod failures;
mod reasoning;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::mock::{Request, Server, Step, respond};
use crate::support::{Run, Scratch, fixture};

const KEY: &str = "sk-test-4f9c2e71b8a05d36";
const OPENAI: &str = "openai:a-model";
const ANTHROPIC: &str = "anthropic:a-model";

/// Calls no model, and is always wrong.
const START: &str = "export function answer() {\n  return \"A\";\n}\n";
/// Always right.
const BETTER: &str = "export function answer({ question }) {\n  return question.at(-1);\n}\n";

/// A folder with questions about a picture, and the harness to start from.
struct Search {
    scratch: Scratch,
}

impl Search {
    fn new() -> Self {
        let scratch = Scratch::new();
        let mut rows = String::new();
        for number in 0..15 {
            let (letter, picture) = (["B", "C", "D"][number % 3], format!("{number}.png"));
            image::RgbImage::from_pixel(8, 8, [number as u8; 3].into())
                .save(scratch.path(&picture))
                .unwrap();
            let row = json!({
                "id": format!("q{number}"),
                "media": picture,
                "question": format!("Say {letter}"),
                "options": ["red", "green", "blue", "white"],
                "answer": letter,
            });
            rows += &format!("{row}\n");
        }
        scratch.write("set.jsonl", rows);
        scratch.write("start.js", START);
        Self { scratch }
    }

    /// One generation unless `flags` say otherwise. Both services' addresses are `url`, so that
    /// no test can reach a real one.
    fn command(&self, proposer: &str, url: &str, flags: &[&str]) -> Command {
        let line = "search set.jsonl --harness start.js --out out --candidates 1 --json";
        let mut command = self.scratch.command(&line.split(' ').collect::<Vec<_>>());
        command.args(["--model", &fixture("tiny/smolvlm"), "--proposer", proposer]);
        command.args(["--embedder", &fixture("tiny/siglip")]);
        if !flags.contains(&"--generations") {
            command.args(["--generations", "1"]);
        }
        command.args(flags);
        for service in ["OPENAI", "ANTHROPIC"] {
            command.env(format!("{service}_BASE_URL"), url);
            command.env(format!("{service}_API_KEY"), KEY);
        }
        command
    }

    fn run(&self, proposer: &str, server: &Server, flags: &[&str]) -> Run {
        Run::of(&mut self.command(proposer, &server.url, flags))
    }

    fn exchange(&self, generation: usize) -> Value {
        let path = format!("out/generations/{generation}/proposal.json");
        serde_json::from_slice(&fs::read(self.scratch.path(&path)).unwrap()).unwrap()
    }
}

fn proposal(name: &str, source: &str) -> String {
    let files = json!([{"path": "harness.js", "content": source}]);
    json!({"candidates": [{"name": name, "hypothesis": "Reading helps.", "files": files}]})
        .to_string()
}

/// A Chat Completions reply that used 1,000 and 200 tokens.
fn chat(message: Value, finish_reason: &str) -> Step {
    let usage = json!({
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 600},
        "completion_tokens": 200,
        "completion_tokens_details": {"reasoning_tokens": 150},
        "total_tokens": 1200,
    });
    let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason});
    respond(200, &[], json!({"choices": [choice], "usage": usage}))
}

fn says(text: &str) -> Step {
    chat(json!({"content": text, "refusal": null}), "stop")
}

fn improves() -> Step {
    says(&proposal("better", BETTER))
}

/// A Messages reply that used 1,000 and 200 tokens.
fn message(content: Value, stop_reason: &str) -> Step {
    let usage = json!({
        "input_tokens": 100,
        "cache_creation_input_tokens": 300,
        "cache_read_input_tokens": 600,
        "output_tokens": 200,
    });
    let body = json!({"content": content, "stop_reason": stop_reason, "usage": usage});
    respond(200, &[], body)
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn error(status: u16, headers: &[&str], code: &str, message: &str) -> Step {
    let error = json!({"message": message, "code": code});
    respond(status, headers, json!({"error": error}))
}

/// Asserts the exit status, and that the last line, after the search's notes, holds all of `words`.
#[track_caller]
fn assert_fails(run: &Run, code: i32, words: &[&str]) {
    let last = run.stderr.lines().last().unwrap_or_default();
    assert_eq!(run.code, Some(code), "{run:?}");
    for word in words {
        assert!(last.contains(word), "{word:?} is not in {last:?}");
    }
}

/// Runs a generation for each of `steps`, then one that succeeds. Each step must take one request
/// and be archived with its words.
fn assert_survives(proposer: &str, steps: &[(Step, &str)], flags: &[&str]) -> (Search, Value) {
    let last = match proposer {
        OPENAI => improves(),
        _ => message(json!([text_block(&proposal("better", BETTER))]), "end_turn"),
    };
    let script: Vec<_> = steps.iter().map(|(step, _)| step.clone()).collect();
    let (search, server) = (Search::new(), Server::start([script, vec![last]].concat()));
    let generations = (steps.len() + 1).to_string();
    let flags = [flags, &["--generations", &generations]].concat();
    let result = search.run(proposer, &server, &flags).json();
    for (generation, (_, words)) in (1..).zip(steps) {
        let problem = search.exchange(generation)["problem"].to_string();
        assert!(problem.contains(words), "{words:?} is not in {problem}");
    }
    assert_eq!(server.requests().len(), steps.len() + 1);
    assert_eq!(result["candidates"].as_array().unwrap().len(), 2);
    assert_eq!(result["champion"], "better");
    (search, result)
}

fn fields(request: &Request) -> Vec<&String> {
    request.body.as_object().unwrap().keys().collect()
}

fn first_block<'a>(turn: &'a Value, kind: &str) -> &'a Value {
    let mut blocks = turn["content"].as_array().unwrap().iter();
    blocks.find(|block| block["type"] == kind).unwrap()
}

/// A JPEG's first three bytes in base64.
const JPEG_START: &str = "/9j/";

#[test]
fn chat_completions_proposes_the_champion() {
    let (draft, reply) = (proposal("draft", START), proposal("better", BETTER));
    let server = Server::start([says(&format!("<think>{draft}</think>\n{reply}"))]);
    let (search, url) = (Search::new(), format!("{}/v1/", server.url));
    let result = Run::of(&mut search.command(OPENAI, &url, &[])).json();
    assert_eq!(result["champion"], "better");
    assert_eq!(result["proposer_tokens"], 1200);
    assert_eq!(search.exchange(1)["said"], reply);

    let [request] = &server.requests()[..] else {
        panic!("not one request")
    };
    assert_eq!(request.target, "POST /v1/chat/completions");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(request.headers["content-type"], "application/json");
    assert_eq!(
        fields(request),
        ["model", "messages", "max_tokens", "stream"]
    );
    assert_eq!(request.body["model"], "a-model");
    let turns = &request.body["messages"];
    assert_eq!([&turns[0]["role"], &turns[1]["role"]], ["system", "user"]);
    assert!((first_block(&turns[1], "text")["text"].as_str().unwrap()).contains(START));
    let image = first_block(&turns[1], "image_url")["image_url"]["url"].as_str();
    assert!((image.unwrap()).starts_with(&format!("data:image/jpeg;base64,{JPEG_START}")));
}

#[test]
fn messages_proposes_the_champion() {
    let reply = proposal("better", BETTER);
    let (head, tail) = reply.split_at(20);
    let thinking = json!({"type": "thinking", "thinking": proposal("draft", START)});
    let blocks = json!([thinking, text_block(head), text_block(tail)]);
    let (search, server) = (Search::new(), Server::start([message(blocks, "end_turn")]));
    let result = search.run(ANTHROPIC, &server, &[]).json();
    assert_eq!(result["champion"], "better");
    assert_eq!(result["proposer_tokens"], 1200);
    assert_eq!(search.exchange(1)["said"], reply);

    let [request] = &server.requests()[..] else {
        panic!("not one request")
    };
    assert_eq!(request.target, "POST /v1/messages");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(request.headers["anthropic-version"], "2026-10-21");
    assert_eq!(
        fields(request),
        ["model", "max_tokens", "messages", "system"]
    );
    let source = &first_block(&request.body["messages"][0], "image")["source"];
    assert_eq!(
        [&source["type"], &source["media_type"]],
        ["base64", "image/jpeg"]
    );
    assert!(source["data"].as_str().unwrap().starts_with(JPEG_START));
}

#[test]
fn unusable_chat_replies_are_archived_and_the_search_goes_on() {
    let whole = json!({"content": proposal("unwanted", BETTER)});
    let refusal = json!({"content": null, "refusal": "I will not."});
    let steps = [
        (chat(refusal, "stop"), "refused"),
        (chat(whole.clone(), "content_filter"), "refused"),
        (chat(whole, "length"), "cut off"),
        (chat(json!({"content": null}), "length"), "cut off"),
        (says("Try more frames!"), "JSON"),
        (error(400, &[], "content_filter", "Filtered."), "refused"),
        (respond(200, &[], "<html>\nSign in"), "<html> Sign in"),
        (respond(200, &[], json!({"choices": []})), "OPENAI_BASE_URL"),
        (respond(200, &[], " ".repeat(9 << 20)), "more than 8 MiB"),
    ];
    let (search, result) = assert_survives(OPENAI, &steps, &[]);
    assert_eq!(search.exchange(1)["said"], "I will not.");
    assert_eq!(search.exchange(5)["said"], "Try more frames!");
    assert_eq!(result["proposer_tokens"], 6 * 1200);
}

#[test]
fn unusable_messages_are_archived_and_the_search_goes_on() {
    let whole = || json!([text_block(&proposal("unwanted", BETTER))]);
    let steps = [
        (message(whole(), "refusal"), "refused"),
        (message(whole(), "max_tokens"), "cut off"),
        (message(whole(), "model_context_window_exceeded"), "cut off"),
        (message(json!([]), "end_turn"), "JSON"),
        (improves(), "ANTHROPIC_BASE_URL"),
    ];
    assert_survives(ANTHROPIC, &steps, &[]);
}

#[test]
fn a_search_in_which_no_proposal_arrives_fails_and_can_be_run_again() {
    let server = Server::start([says("No idea."), says("Still none."), improves()]);
    let search = Search::new();
    let run = || search.run(OPENAI, &server, &["--generations", "2"]);
    assert_fails(&run(), 1, &["no proposal ever arrived", "JSON"]);
    assert_eq!(run().json()["champion"], "better");
}

#[test]
fn tokens_are_counted_however_a_server_reports_them() {
    let reply = proposal("better", BETTER);
    let tokens = |usage: Value| {
        let choices = json!([{"message": {"content": [text_block(&reply)]}}]);
        let body = json!({"choices": choices, "usage": usage});
        let server = Server::start([respond(200, &[], body)]);
        // Too small for a picture, so that the turn is plain text.
        let flags = ["--proposer-context", "100"];
        let result = Search::new().run(OPENAI, &server, &flags).json();
        let turns = &server.requests()[0].body["messages"];
        let sent = [0, 1].map(|turn| turns[turn]["content"].as_str().unwrap().chars().count());
        (result["proposer_tokens"].clone(), sent)
    };
    let reasoning_apart = json!({"prompt_tokens": 70, "completion_tokens": 5, "total_tokens": 99});
    assert_eq!(tokens(reasoning_apart).0, 99);
    let (estimate, [system, user]) = tokens(Value::Null);
    let quarters = [system, user, reply.len()].map(|characters| characters.div_ceil(4));
    assert_eq!(estimate, quarters.iter().sum::<usize>());
}

#[test]
fn no_request_is_sent_that_could_pass_the_budget() {
    let choices = json!([{"message": {"content": proposal("better", BETTER)}}]);
    let usage = json!({"prompt_tokens": 90_000, "completion_tokens": 5000});
    let body = json!({"choices": choices, "usage": usage});
    let server = Server::start([respond(200, &[], body)]);
    let run = |budget| {
        let flags = ["--generations", "3", "--proposer-budget", budget];
        Search::new().run(OPENAI, &server, &flags)
    };
    assert_fails(&run("1000"), 1, &["budget of 1000"]);
    assert_eq!(server.requests().len(), 0);

    let result = run("100000").json();
    assert_eq!(server.requests().len(), 1);
    assert_eq!(result["champion"], "better");
    assert_eq!(result["proposer_tokens"], 95_000);
    assert!(result["stopped"].as_str().unwrap().contains("budget"));
}

#[test]
fn only_what_the_reviewer_approves_is_evaluated() {
    let verdict = |approved| {
        let verdict = json!({"name": "better", "approved": approved, "issues": ["It cheats."]});
        says(&json!({"verdicts": [verdict]}).to_string())
    };
    for (review, status, reason) in [
        (verdict(true), "promoted", ""),
        (verdict(false), "rejected", "It cheats."),
        (says("Looks fine."), "rejected", "no verdict"),
    ] {
        let server = Server::start([improves(), review]);
        let result = Search::new().run(OPENAI, &server, &["--reviewer"]).json();
        let candidate = &result["candidates"][1];
        assert_eq!(candidate["status"], status);
        assert_eq!(candidate["selection"].is_null(), status == "rejected");
        assert!(candidate["reason"].as_str().unwrap().contains(reason));
        assert_eq!(result["proposer_tokens"], 2400);
        let shown = server.requests()[1].body["messages"][1]["content"].to_string();
        assert!(shown.contains("+  return question.at(-1);"), "{shown}");
    }
}

#[test]
fn no_proposal_repair_or_review_request_holds_a_sealed_question() {
    let search = Search::new();
    let rows: String = super::questions(60)
        .iter()
        .map(|row| format!("{row}\n"))
        .collect();
    search.scratch.write("set.jsonl", rows);
    let server = Server::start([
        says(&proposal(
            "next",
            "export function answer(item) { throw new Error(item.question); }",
        )),
        says(&proposal("next", &super::knowing(8))),
        says(r#"{"verdicts": [{"name": "next-repaired", "approved": true}]}"#),
        says("Nothing more."),
    ]);
    let result = search
        .run(OPENAI, &server, &["--reviewer", "--generations", "2"])
        .json();
    assert_eq!(
        json!([result["champion"], server.requests().len()]),
        json!(["next-repaired", 4])
    );

    let sent: String = server
        .requests()
        .iter()
        .map(|request| request.body.to_string())
        .collect();
    let splits: Value =
        serde_json::from_slice(&fs::read(search.scratch.path("out/splits.json")).unwrap()).unwrap();
    let is_sent = |split: &str| {
        splits[split]
            .as_array()
            .unwrap()
            .iter()
            .any(|id| sent.contains(id.as_str().unwrap()))
    };
    assert_eq!(
        ["feedback", "selection", "sealed"].map(is_sent),
        [true, false, false]
    );
}
