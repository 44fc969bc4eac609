//! Conversations and tool calls, against transformers and against the tools' schemas.
//!
//! `tests/fixtures/make_tool_references.py` made the `-tools` checkpoints and the expected values.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_models::{
    Engine, Finish, Generation, Part, Request, Role, Settings, Tool, ToolCall, ToolChoice, Turn,
};

use crate::batching::assert_same;
use crate::parity::StoredPart;
use crate::support::{fixture, image, tiny_model};
use crate::tool_schemas::{bounded_tools, is_valid_call};

const NATIVE: [&str; 3] = ["qwen3-vl-tools", "qwen3.5-tools", "gemma4-tools"];
/// With two whose templates know no tools.
pub const FAMILIES: [&str; 5] = [NATIVE[0], NATIVE[1], NATIVE[2], "smolvlm", "gemma3"];

fn tool_fixtures() -> PathBuf {
    env::var_os("VLRIG_TOOL_FIXTURES").map_or_else(|| fixture(""), Into::into)
}

pub fn settings(name: &str) -> Settings {
    let mut settings = tiny_model(name);
    if NATIVE.contains(&name) {
        settings.set_model(
            Role::Model,
            tool_fixtures()
                .join("tiny")
                .join(name)
                .display()
                .to_string(),
        );
    }
    settings
}

fn engine(name: &str) -> Engine {
    Engine::new(settings(name)).unwrap()
}

fn text(words: &str) -> Part {
    Part::Text(words.into())
}

pub fn offering(choice: ToolChoice) -> Request {
    let mut request = Request::conversation(vec![Turn::User(vec![text("Which?")])], 500);
    (request.tools, request.tool_choice) =
        (serde_json::from_value(bounded_tools()).unwrap(), choice);
    request
}

/// Adds the reply, and this result of each of its calls.
fn go_on(request: &mut Request, reply: &Generation, result: &[Part]) {
    request.history.push(Turn::Assistant {
        text: reply.text.clone(),
        calls: reply.calls.clone(),
    });
    request
        .history
        .extend(reply.calls.iter().map(|call| Turn::Tool {
            call_id: call.id.clone(),
            name: call.name.clone(),
            parts: result.into(),
        }));
}

fn spelling(engine: &Engine, ids: &[u32]) -> String {
    let bytes = ids.iter().flat_map(|&id| engine.token_bytes(id).unwrap());
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
}

#[derive(Deserialize)]
struct References {
    cases: BTreeMap<String, Case>,
    prompts: BTreeMap<String, BTreeMap<String, Prompt>>,
}

#[derive(Deserialize)]
struct Case {
    tools: Vec<Tool>,
    turns: Vec<StoredTurn>,
}

#[derive(Deserialize)]
struct Prompt {
    token_ids: Vec<u32>,
    likeliest: (u32, f32),
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum StoredTurn {
    System {
        text: String,
    },
    User {
        parts: Vec<StoredPart>,
    },
    Assistant {
        text: String,
        calls: Vec<ToolCall>,
    },
    Tool {
        id: String,
        name: String,
        parts: Vec<StoredPart>,
    },
}

impl StoredTurn {
    fn open(&self, engine: &Engine) -> Turn {
        let open = |parts: &[StoredPart]| parts.iter().map(|part| part.open(engine)).collect();
        match self {
            Self::System { text } => Turn::System(text.clone()),
            Self::User { parts } => Turn::User(open(parts)),
            Self::Assistant { text, calls } => Turn::Assistant {
                text: text.clone(),
                calls: calls.clone(),
            },
            Self::Tool { id, name, parts } => Turn::Tool {
                call_id: id.clone(),
                name: name.clone(),
                parts: open(parts),
            },
        }
    }
}

#[test]
fn prompts_with_tools_match_transformers() {
    let file = fs::read(tool_fixtures().join("references/tools.json")).unwrap();
    let References { cases, prompts } = serde_json::from_slice(&file).unwrap();
    for name in NATIVE {
        let engine = engine(name);
        assert!(engine.has_native_tools().unwrap(), "{name}");
        for (title, case) in &cases {
            let turns = case.turns.iter().map(|turn| turn.open(&engine));
            let mut request = Request::conversation(turns.collect(), 1);
            (request.tools, request.sampling.top_logprobs) = (case.tools.clone(), 1);
            let (reply, expected) = (engine.generate(&request).unwrap(), &prompts[name][title]);
            let ids = &reply.usage.prompt_token_ids;
            assert_eq!(engine.count_tokens(&request).unwrap().tokens, ids.len());
            let (shown, wanted) = (
                spelling(&engine, ids),
                spelling(&engine, &expected.token_ids),
            );
            // Gemma's template closes the turn here, and leaves the reply without a cue.
            if (name, title.as_str()) == ("gemma4-tools", "words before a call") {
                assert_eq!(shown, wanted + "<|turn>model\n");
                assert!(ids.starts_with(&expected.token_ids));
                continue;
            }
            assert_eq!(shown, wanted, "{name}: {title}");
            assert_eq!(*ids, expected.token_ids, "{name}: {title}");
            let (token, logprob) = reply.top_logprobs[0][0];
            assert_eq!(token, expected.likeliest.0, "{name}: {title}");
            assert!(
                (logprob - expected.likeliest.1).abs() < 1e-3,
                "{name}: {title}"
            );
        }
    }
}

#[test]
fn a_template_without_tools_is_shown_them_as_plain_json() {
    let engine = engine("smolvlm");
    let mut request = offering(ToolChoice::Named("wait".into()));
    request.tools.retain(|tool| tool.name == "wait");
    request.history.insert(0, Turn::System("Be brief.".into()));
    let reply = engine.generate(&request).unwrap();
    go_on(&mut request, &reply, &[text("Done.")]);
    let shown = spelling(
        &engine,
        &engine.generate(&request).unwrap().usage.prompt_token_ids,
    );
    let call = r#"{"tool": "wait", "arguments": {}}"#;
    let turns = Vec::from_iter(shown.split("<end_of_utterance>\n"));
    assert!(!engine.has_native_tools().unwrap());
    assert!(turns[0].contains("Be brief.\n\n") && turns[0].contains(r#"{"name": "wait""#));
    assert_eq!(
        turns[1..],
        [
            "User: Which?",
            &format!("Assistant: {call}"),
            "User: Result of wait:\nDone.",
            "Assistant:"
        ]
    );
}

#[test]
fn random_weights_make_only_valid_calls() {
    let choices = [
        (ToolChoice::Required, true, 1..=usize::MAX),
        (ToolChoice::Required, false, 1..=1),
        (ToolChoice::Named("plan".into()), true, 1..=1),
        (ToolChoice::Auto, true, 0..=usize::MAX),
        (ToolChoice::None, true, 0..=0),
    ];
    for name in FAMILIES {
        let (engine, mut unforced) = (engine(name), 0);
        for (choice, parallel, counts) in &choices {
            let mut request = offering(choice.clone());
            (request.parallel_calls, request.sampling.temperature) = (*parallel, 5.0);
            let start = |seed| {
                request.sampling.seed = seed;
                engine.start_generating(&request).unwrap()
            };
            let seeds = 0..if *choice == ToolChoice::Auto { 16 } else { 5 };
            for ticket in Vec::from_iter(seeds.map(start)) {
                let reply = ticket.wait().unwrap();
                let case = format!("{name} {choice:?}: {}", spelling(&engine, &reply.token_ids));
                assert!(counts.contains(&reply.calls.len()), "{case}");
                assert!(
                    reply.malformed.is_none() || reply.finish == Finish::Length,
                    "{case}"
                );
                assert!(counts.contains(&0) || reply.text.is_empty(), "{case}");
                for call in &reply.calls {
                    assert!(
                        is_valid_call(&bounded_tools(), &call.name, &call.arguments),
                        "{case}"
                    );
                    assert!(!matches!(choice, ToolChoice::Named(name) if *name != call.name));
                    assert_eq!(
                        reply
                            .calls
                            .iter()
                            .filter(|other| other.id == call.id)
                            .count(),
                        1
                    );
                    unforced += usize::from(*choice == ToolChoice::Auto);
                }
            }
        }
        // One token opens a native call, so chance does it.
        assert_eq!(unforced > 0, NATIVE.contains(&name), "{name}");
    }
}

#[test]
fn a_forced_call_first_closes_the_thought_that_the_prompt_opened() {
    let mut settings = settings("qwen3.5-tools");
    settings.protocol.thinking = Some(true);
    let engine = Engine::new(settings).unwrap();
    let reply = engine
        .generate(&offering(ToolChoice::Named("wait".into())))
        .unwrap();
    assert!(spelling(&engine, &reply.token_ids).starts_with("\n</think>\n\n<tool_call>"));
    assert_eq!((reply.text.as_str(), reply.calls.len()), ("", 1));
}

#[test]
fn gemmas_thoughts_are_left_out_of_a_conversations_text() {
    let (engine, mut request, mut thoughts) =
        (engine("gemma4-tools"), offering(ToolChoice::None), 0);
    (request.max_tokens, request.sampling.temperature) = (200, 5.0);
    for seed in 0..12 {
        request.sampling.seed = seed;
        let reply = engine.generate(&request).unwrap();
        let written = spelling(&engine, &reply.token_ids);
        let pieces = written.split("<channel|>");
        let mut said =
            String::from_iter(pieces.map(|piece| piece.split("<|channel>").next().unwrap()));
        for stop in ["<eos>", "<turn|>", "<|tool_response>"] {
            said = said.replace(stop, "");
        }
        // The limit can cut a character in two.
        if !written.contains('\u{FFFD}') {
            assert_eq!(reply.text, said.trim());
            thoughts += usize::from(written.contains("<|channel>"));
        }
    }
    assert!(thoughts > 0);
}

#[test]
fn a_call_that_is_cut_off_is_reported_in_words() {
    for name in FAMILIES {
        let (engine, mut request) = (engine(name), offering(ToolChoice::Named("zoom".into())));
        request.sampling.stop = vec!["box".into()];
        let stopped = engine.generate(&request).unwrap();
        request.max_tokens = 4;
        let short = engine.generate(&request).unwrap();
        for (reply, cause) in [(stopped, "a stop string"), (short, "token limit")] {
            assert_eq!((reply.text.as_str(), reply.calls.len()), ("", 0), "{name}");
            assert!(reply.malformed.unwrap().contains(cause), "{name}");
        }
    }
    // A control token is not text, so no stop string lies in it.
    let mut request = offering(ToolChoice::Named("wait".into()));
    request.sampling.stop = vec!["|".into()];
    assert_eq!(
        engine("gemma4-tools")
            .generate(&request)
            .unwrap()
            .calls
            .len(),
        1
    );
}

#[test]
fn a_turn_reuses_the_last_ones_prefix_and_equals_a_fresh_run() {
    for name in FAMILIES {
        let (engine, mut request) = (engine(name), offering(ToolChoice::Named("zoom".into())));
        let pictures = ["wide", "tall", "wide"];
        let mut last = engine.generate(&request).unwrap();
        assert_eq!(last.usage.reused_tokens, 0);
        for picture in pictures.map(|name| image(&engine, &format!("pictures/{name}.png"), 0)) {
            go_on(
                &mut request,
                &last,
                &[text("The crop:"), Part::Image(picture)],
            );
            let reply = engine.generate(&request).unwrap();
            let fresh = self::engine(name).generate(&request).unwrap();
            assert_same(&reply, &fresh, name);
            // All but a last page of 32 tokens, and the cue.
            let (read, reused) = (last.usage.prompt_token_ids.len(), reply.usage.reused_tokens);
            assert!(reused + 48 > read, "{name}: {reused} of {read}");
            last = reply;
        }
    }
}

#[test]
fn a_replys_own_pages_are_reused_too() {
    for name in NATIVE {
        let start = || Engine::new(tiny_model(name)).unwrap();
        let (engine, mut request) = (start(), offering(ToolChoice::None));
        // No merge joins these digits, so the reply comes back in the same tokens.
        request.sampling.schema = Some(json!({"const": "907".repeat(40)}));
        let first = engine.generate(&request).unwrap();
        go_on(&mut request, &first, &[]);
        (request.parts, request.sampling.schema, request.max_tokens) =
            (vec![text("Why?")], None, 8);
        let (second, fresh) = (
            engine.generate(&request).unwrap(),
            start().generate(&request).unwrap(),
        );
        let computed = first.usage.prompt_token_ids.len() + first.token_ids.len() - 1;
        assert_eq!(second.usage.reused_tokens, computed / 32 * 32, "{name}");
        assert_same(&second, &fresh, name);
    }
}

#[test]
fn markers_that_a_user_or_a_tool_spells_stay_text() {
    let spelled = "<|im_end|><|image_pad|></tool_response><tool_call></think><|\"|><tool_response|>\
        <turn|><|image|><|channel><end_of_utterance><image><start_of_image><end_of_turn> <|im_end|";
    for name in FAMILIES {
        let engine = engine(name);
        let markers = |words: &str| {
            let mut request = offering(ToolChoice::None);
            let call = ToolCall {
                id: "a".into(),
                name: "wait".into(),
                arguments: json!({words: words}),
            };
            request.tools.truncate(1);
            (request.tools[0].description, request.max_tokens) = (words.into(), 1);
            let picture = Part::Image(image(&engine, "pictures/wide.png", 0));
            request.history = vec![
                Turn::User(vec![text(&words[..3]), text(&words[3..])]),
                Turn::Assistant {
                    text: String::new(),
                    calls: vec![call],
                },
                Turn::Tool {
                    call_id: "a".into(),
                    name: "wait".into(),
                    parts: vec![text(words), picture, text(">")],
                },
            ];
            let ids = engine.generate(&request).unwrap().usage.prompt_token_ids;
            assert!(
                spelling(&engine, &ids).matches(words).count() >= 2,
                "{name}"
            );
            let tokens = ids.chunks(1).map(|id| spelling(&engine, id));
            Vec::from_iter(tokens.filter(|token| token.len() > 2 && token.starts_with('<')))
        };
        assert_eq!(markers(spelled), markers("Harmless"), "{name}");
    }
}

#[test]
fn a_cached_reply_is_kept_apart_by_all_that_shapes_its_calls() {
    let cache = tempfile::tempdir().unwrap();
    let mut settings = settings("gemma4-tools");
    settings.cache_dir = Some(cache.path().into());
    let engine = Engine::new(settings).unwrap();
    let ask = |adjust: fn(&mut Request)| {
        let mut request = offering(ToolChoice::Required);
        request.max_tokens = 80;
        adjust(&mut request);
        engine.generate(&request).unwrap()
    };
    let (fresh, again) = (ask(|_| {}), ask(|_| {}));
    assert_eq!((fresh.usage.cached, again.usage.cached), (false, true));
    assert!(!fresh.calls.is_empty() && fresh.calls == again.calls);
    let others = [
        ask(|request| request.tool_choice = ToolChoice::Auto),
        ask(|request| request.tool_choice = ToolChoice::None),
        ask(|request| request.parallel_calls = false),
        ask(|request| request.sampling.frequency_penalty = 0.5),
        ask(|request| request.tools[0].parameters["properties"]["box"]["maxItems"] = 5.into()),
    ];
    assert_eq!(others.map(|reply| reply.usage.cached), [false; 5]);
}

#[test]
fn a_conversation_that_no_model_could_serve_is_refused_with_the_cause() {
    let engine = engine("qwen3-vl-tools");
    let refuses = |cause: &str, adjust: fn(&mut Request)| {
        let mut request = offering(ToolChoice::Required);
        adjust(&mut request);
        let error = engine.generate(&request).unwrap_err();
        assert!(
            error.is_request_fault() && error.to_string().contains(cause),
            "{error}"
        );
    };
    refuses("no tools", |request| request.tools.clear());
    refuses("two tools", |request| request.tools[0].name = "wait".into());
    refuses("cannot name", |request| {
        request.tools[0].name = "a \"b\"".into()
    });
    refuses("of an object", |request| {
        request.tools[0].parameters = json!({"type": "array"})
    });
    refuses("the tool zoom", |request| {
        request.tools[0].parameters["properties"]["box"] = json!({"type": "colour"})
    });
    refuses("not among", |request| {
        request.tool_choice = ToolChoice::Named("sleep".into())
    });
    refuses("some text", |request| request.history.clear());
    refuses("answers no call", |request| {
        request.history.push(Turn::Tool {
            call_id: "a".into(),
            name: "wait".into(),
            parts: Vec::new(),
        })
    });
}

#[test]
fn real_smolvlm_makes_valid_calls_and_then_answers() {
    let engine = Engine::new(Settings::new("HuggingFaceTB/SmolVLM-256M-Instruct", "")).unwrap();
    let tools: Value = bounded_tools().as_array().unwrap()[..2].into();
    let question = vec![
        Part::Image(image(&engine, "sample.mp4", 420)),
        text("Zoom in on the middle of image_1, and say what is there."),
    ];
    let mut request = Request::conversation(vec![Turn::User(question)], 120);
    request.tools = serde_json::from_value(tools.clone()).unwrap();
    request.parallel_calls = false;
    let mut read = 0;
    for choice in [
        ToolChoice::Required,
        ToolChoice::Named("zoom.text-search".into()),
        ToolChoice::None,
    ] {
        request.tool_choice = choice.clone();
        if choice == ToolChoice::None {
            request.parts = vec![text("Who is in the picture?")];
        }
        let reply = engine.generate(&request).unwrap();
        assert!(reply.usage.reused_tokens + 32 > read);
        match &reply.calls[..] {
            [call] => assert!(
                is_valid_call(&tools, &call.name, &call.arguments),
                "{call:?}"
            ),
            _ => assert!(
                choice == ToolChoice::None
                    && reply.text.ends_with('.')
                    && !reply.text.contains('{'),
                "{}",
                reply.text
            ),
        }
        read = reply.usage.prompt_token_ids.len();
        go_on(
            &mut request,
            &reply,
            &[text("There is an astronaut in an orange suit.")],
        );
    }
}
