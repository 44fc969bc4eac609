//! Hosted models that reason, in every role and with the default limits.

mod failures;
pub mod services;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use self::services::{PROMPT_TOKENS, REPLY_TOKENS, Say, Service, turns};
use crate::mock::{Request, Server};
use crate::search::everything_in;
use crate::support::{Run, Scratch, fixture};
use crate::tool::with_tiny_perception;

/// More than the default limit of any reply but a proposer's.
const THINKS: u64 = 3000;

fn text(text: &str) -> Say {
    Say::Text(text.into())
}

/// A folder with one question, whose answer is B, about a picture or a video.
fn one_question(media: &str) -> Scratch {
    let scratch = Scratch::new();
    let row = json!({
        "id": "q", "question": "Which?", "options": ["red", "grey"], "answer": "B",
        "media": fixture(media),
    });
    scratch.write("set.jsonl", row.to_string());
    scratch
}

fn eval_command(scratch: &Scratch, server: &Server, model: &str, flags: &[&str]) -> Command {
    let start = [
        "eval",
        "set.jsonl",
        "--out",
        "run",
        "--json",
        "--device",
        "cpu",
    ];
    let flags = [&["--model", model], flags].concat();
    let defaults = [["--harness", "direct"], ["--pool", "4"]];
    let mut command = scratch.with_tiny_models(&start, &defaults, &flags);
    server.host_models(with_tiny_perception(&mut command));
    command
}

fn eval(scratch: &Scratch, server: &Server, model: &str, flags: &[&str]) -> Run {
    Run::of(&mut eval_command(scratch, server, model, flags))
}

fn item(scratch: &Scratch) -> Value {
    let lines = fs::read_to_string(scratch.path("run/items.jsonl")).unwrap();
    serde_json::from_str(lines.lines().last().unwrap()).unwrap()
}

/// Runs a harness whose `answer` has this body, and returns its value as `details`.
fn script(server: &Server, model: &str, body: &str) -> Run {
    let scratch = Scratch::new();
    let source = format!(
        r#"import {{ chat, generate, summarise }} from "vlrig";
const [tools, messages] = [[{{ name: "look" }}], [{{ role: "user", content: "Which?" }}]];
export const answer = async () => ({{ reply: "done", details: await (async () => {{ {body} }})() }});"#
    );
    scratch.write("mine.js", source);
    scratch.write("web.toml", format!("web.summariser = '{model}'"));
    let start = [
        "ask",
        "--json",
        "--harness",
        "mine.js",
        "--config",
        "web.toml",
    ];
    let picture = fixture("pictures/wide.png");
    let flags = ["--model", model, "--device", "cpu", &picture, "Which?"];
    Run::of(server.host_models(&mut scratch.with_tiny_models(&start, &[], &flags)))
}

fn last_body(server: &Server) -> Value {
    server.requests().pop().unwrap().body
}

/// Zooms twice, and then answers.
fn zooms(_: &Request, results: usize) -> Say {
    match results {
        0 | 1 => Say::Call(
            "zoom",
            json!({"image": "image_1", "box": [0, 0, 500, 500 + results]}),
        ),
        _ => text("<answer>B</answer>"),
    }
}

#[test]
fn the_agent_calls_tools_and_each_turns_reasoning_goes_back() {
    for service in Service::ALL {
        let (scratch, server) = (
            one_question("pictures/wide.png"),
            service.start(THINKS, zooms),
        );
        let run = eval(&scratch, &server, service.model(), &["--harness", "agent"]);
        assert_eq!(run.json()["correct"], 1, "{service:?}");
        let item = item(&scratch);
        let titles = item["steps"].as_array().unwrap().iter();
        let titles = Vec::from_iter(titles.map(|step| &step["title"]));
        assert_eq!(titles, ["zoom", "zoom", "answer"], "{service:?}");
        let call = &item["calls"][2];
        assert_eq!(
            json!([call["prompt_tokens"], call["reply_tokens"]]),
            json!([PROMPT_TOKENS, THINKS + REPLY_TOKENS]),
            "{service:?}"
        );

        let last = server.requests().pop().unwrap();
        let sent = last.body.to_string();
        assert!(
            sent.contains("sealed-0") && sent.contains("sealed-1"),
            "{service:?}"
        );
        assert_eq!(sent.matches("/9j/4").count(), 3, "{service:?}");
        assert!(!everything_in(&scratch.path("")).contains("sealed-"));
        if service == Service::OpenAi {
            assert_eq!(
                (last.path(), &last.body["store"]),
                ("/v1/responses", &json!(false))
            );
            let kinds = turns(&last.body)[2..5].iter().map(|item| &item["type"]);
            assert_eq!(
                Vec::from_iter(kinds),
                ["reasoning", "function_call", "function_call_output"]
            );
        }
    }
}

#[test]
fn a_changed_conversation_goes_on_with_the_reasoning_that_still_holds() {
    let body = r#"
const { calls } = await chat(messages, { tools, toolChoice: "required" });
messages.push({ role: "assistant", content: "Let me look.", calls }, { role: "tool", call: calls[0], content: "Grey." });
await chat(messages, { tools });
messages[0].content = "Which, again?";
return (await chat(messages, { tools })).text;"#;
    for service in Service::ALL {
        let server = service.start(THINKS, |_, results| match results {
            0 => Say::Call("look", json!({})),
            _ => text("B"),
        });
        let run = script(&server, service.model(), body);
        assert_eq!(run.json()["details"], "B", "{service:?}");
        let mut sent = server.requests().into_iter().map(|it| it.body.to_string());
        let second = sent.rfind(|body| !body.contains("again")).unwrap();
        assert!(second.contains("sealed-0") && second.contains("Let me look."));
        let is_bound = service == Service::Anthropic;
        assert_eq!(
            last_body(&server).to_string().contains("sealed-0"),
            !is_bound
        );
        assert_eq!(
            run.stderr.contains("refuses a forced tool_choice"),
            is_bound
        );
    }
}

#[test]
fn a_turn_without_calls_goes_back_as_it_came() {
    let body = r#"
const { text } = await chat(messages, { tools });
await chat([...messages, { role: "assistant", content: text }, { role: "user", content: "Sure?" }], { tools });"#;
    let server = Service::OpenAi.start(THINKS, |_, _| text("B"));
    script(&server, Service::OpenAi.model(), body).json();
    let input = &last_body(&server)["input"];
    assert_eq!(
        [&input[1]["encrypted_content"], &input[2]["phase"]],
        ["sealed-0", "final_answer"]
    );
}

#[test]
fn captions_and_answers_have_room_beyond_their_limits() {
    for service in Service::ALL {
        let server = service.start(THINKS, |request, _| {
            match request.body.to_string().contains("Describe this image") {
                true => text("A grey cat. It sits."),
                false => text("B"),
            }
        });
        let scratch = one_question("clip.mp4");
        let run = eval(
            &scratch,
            &server,
            service.model(),
            &["--harness", "caption-rag"],
        );
        let summary = run.json();
        assert_eq!(
            json!([summary["correct"], summary["truncated"]]),
            json!([1, 0]),
            "{service:?}"
        );
        let prompt = item(&scratch)["calls"][0]["prompt"].to_string();
        assert!(
            prompt.contains("A grey cat") && !prompt.contains("It sits"),
            "{prompt}"
        );
    }
}

#[test]
fn a_model_is_asked_without_room_only_until_it_is_seen_to_reason() {
    let server = Service::Gemini.start(THINKS, |_, _| text("B"));
    let body = "return [await generate('A'), await generate('B', { maxTokens: 1 })];";
    let outcome = script(&server, Service::Gemini.model(), body).json();
    assert_eq!(outcome["details"], json!(["B", "B"]));
    let asked = server.requests().into_iter();
    let asked = asked.map(|it| json!([it.body["max_tokens"], it.body["stream"]]));
    assert_eq!(
        Value::from_iter(asked),
        json!([[256, false], [32_256, true], [32_001, true]])
    );
    assert_eq!(
        outcome["calls"][0]["reply_tokens"],
        256 + THINKS + REPLY_TOKENS
    );
}

#[test]
fn a_judge_and_a_summariser_reason_and_keep_to_a_schema() {
    let schema = "{ type: 'object', properties: { verdict: { type: 'string', maxLength: 9 } } }";
    let summarise = format!("return summarise('Sum up', {{ schema: {schema} }});");
    for service in Service::ALL {
        let server = service.start(THINKS, |_, _| text(r#"{"verdict": "correct"}"#));
        let outcome = script(&server, service.model(), &summarise).json();
        assert_eq!(
            outcome["details"], r#"{"verdict": "correct"}"#,
            "{service:?}"
        );
        assert!(last_body(&server).to_string().contains("json_schema"));

        let scratch = Scratch::new();
        scratch.write(
            "set.jsonl",
            r#"{"id": 1, "question": "Where?", "answer": "Oslo"}"#,
        );
        scratch.write("said.js", "export const answer = () => 'Christiania';");
        let flags = [
            "--harness",
            "said.js",
            "--scorer",
            "judge",
            "--judge",
            service.model(),
        ];
        let summary = eval(&scratch, &server, "openai:unused", &flags).json();
        assert_eq!(summary["correct"], 1, "{service:?}");
    }
}

#[test]
fn an_effort_is_part_of_the_name_and_so_of_the_run() {
    let (chat, responses, messages) = (
        "/reasoning_effort",
        "/reasoning/effort",
        "/output_config/effort",
    );
    for (service, harness, effort, place, sent) in [
        (Service::OpenAi, "direct", "low", chat, "low"),
        (Service::OpenAi, "agent", "high", responses, "high"),
        (Service::OpenAi, "agent", "none", chat, "none"),
        (Service::Anthropic, "direct", "minimal", messages, "low"),
        (
            Service::Anthropic,
            "direct",
            "none",
            "/thinking/type",
            "disabled",
        ),
    ] {
        let thinks = if effort == "none" { 0 } else { THINKS };
        let server = service.start(thinks, |_, _| text("B"));
        let scratch = one_question("pictures/wide.png");
        let run = |model: &str| eval(&scratch, &server, model, &["--harness", harness]);
        let named = format!("{}@{effort}", service.model());
        assert_eq!(run(&named).json()["correct"], 1);
        let body = last_body(&server);
        assert_eq!(
            [&body["model"], body.pointer(place).unwrap()],
            ["thinker", sent]
        );
        // No reply was lost to finding out that the model reasons.
        assert_eq!(
            item(&scratch)["calls"][0]["reply_tokens"],
            thinks + REPLY_TOKENS
        );
        run(service.model()).fails_with(1, &[&format!("model is {named}, not")]);
    }
}

#[test]
fn room_is_kept_within_what_the_model_can_write() {
    let server = Service::Anthropic.start(60_000, |_, _| text("B"));
    let body = "return [await generate('A'), await generate('B')];";
    let outcome = script(&server, "anthropic:thinker@max", body).json();
    assert_eq!(outcome["details"], json!(["B", "B"]));
    let limits = server
        .requests()
        .into_iter()
        .map(|it| it.body["max_tokens"].clone());
    assert_eq!(Vec::from_iter(limits), [100_256, 64_000, 64_000]);
}

#[test]
fn the_papers_preset_has_a_judge_that_outlives_gpt_4o() {
    let server = Service::OpenAi.start(THINKS, |_, _| text(r#"{"verdict": "correct"}"#));
    let scratch = Scratch::new();
    let picture = fixture("pictures/wide.png");
    let table = format!("index\timage_path\tquestion\tanswer\n0\t{picture}\tWhere?\tOslo\n");
    scratch.write("MMSearch.tsv", table);
    scratch.write("replies.tsv", "index\tprediction\n0\tChristiania\n");
    let score = |flags: &str| {
        let line = format!(
            "score MMSearch.tsv --predictions replies.tsv --preset agent-paper --json {flags}"
        );
        Run::of(server.host_models(&mut scratch.command(&Vec::from_iter(line.split(' ')))))
    };
    assert_eq!(score("--out new").json()["correct"], 1);
    assert_eq!(last_body(&server)["model"], "gpt-5.5-2026-04-23");

    // A run under the paper's own judge stays as it is, and is not mixed with the new one.
    score("--out old --judge openai:gpt-4o").json();
    scratch.run(&["report", "old", "--json"]).json();
    let compared = scratch.run(&["compare", "old", "new", "--json"]);
    compared.json();
    assert!(compared.stderr.contains("openai:gpt-4o"), "{compared:?}");
}
