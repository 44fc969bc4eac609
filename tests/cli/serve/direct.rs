//! The bare model.

use serde_json::{Value, json};

use super::rig::{Served, asking, picture, video, with};
use crate::support::fixture;

const QUESTION: &str = "What color is the cat?";

fn logprobs(choice: &Value) -> Vec<Value> {
    choice["logprobs"]["content"]
        .as_array()
        .cloned()
        .unwrap_or_default()
}

fn tools() -> Value {
    let parameters = json!({
        "type": "object",
        "properties": { "city": { "enum": ["Oslo", "Lima"] } },
        "required": ["city"],
        "additionalProperties": false,
    });
    json!([{ "type": "function", "function": { "name": "weather", "parameters": parameters } }])
}

#[test]
fn text_pictures_and_videos_get_the_reply_that_ask_gives() {
    for family in ["smolvlm", "qwen3-vl"] {
        let model = fixture(&format!("tiny/{family}"));
        let settings = ["--model", &model, "--no-cache", "--max-tokens", "6"];
        let served = Served::start(&settings);
        let (wide, clip) = (fixture("pictures/wide.png"), fixture("clip.mp4"));
        for (files, parts) in [
            (vec![], vec![]),
            (vec![wide.as_str()], vec![picture()]),
            (vec![clip.as_str(), wide.as_str()], vec![video(), picture()]),
        ] {
            let arguments = [&settings[..], &files, &[QUESTION, "--harness", "direct"]].concat();
            let call = served.scratch.ask(&arguments).json()["calls"][0].take();
            let request = with(
                &asking("direct", &parts, QUESTION),
                json!({ "logprobs": true }),
            );
            let completion = served.chat(&request).ok();
            let (choice, usage) = (&completion["choices"][0], &completion["usage"]);
            assert_eq!(choice["message"]["content"], call["reply"]);
            assert_eq!(choice["finish_reason"], call["finish_reason"]);
            assert_eq!(usage["prompt_tokens"], call["prompt_tokens"]);
            assert_eq!(
                usage["prompt_tokens_details"]["image_tokens"],
                call["visual_tokens"]
            );
            let (ours, theirs) = (logprobs(choice), call["logprobs"].as_array().unwrap());
            assert_eq!(
                json!([ours.len(), usage["completion_tokens"]]),
                json!([theirs.len(), theirs.len()])
            );
            for (ours, theirs) in ours.iter().zip(theirs) {
                assert!(
                    (ours["logprob"].as_f64().unwrap() - theirs.as_f64().unwrap()).abs() < 1e-4
                );
            }
        }
    }
}

#[test]
fn a_stream_adds_up_to_the_whole_reply_whether_cached_or_not() {
    let served = Served::start(&[]);
    let fields = json!({ "max_tokens": 24, "logprobs": true, "top_logprobs": 3 });
    let request = with(&asking("direct", &[picture()], QUESTION), fields);
    let streamed = with(
        &request,
        json!({ "stream": true, "stream_options": { "include_usage": true } }),
    );
    let (fresh, cached) = (
        served.chat(&streamed).chunks(),
        served.chat(&streamed).chunks(),
    );
    let whole = served.chat(&request).ok();
    let (expected, usage) = (&whole["choices"][0], &whole["usage"]);
    assert_eq!(
        usage["prompt_tokens_details"]["cached_tokens"],
        usage["prompt_tokens"]
    );
    for entry in logprobs(expected) {
        assert_eq!(entry["top_logprobs"].as_array().unwrap().len(), 3);
        assert_eq!(entry["top_logprobs"][0]["bytes"], entry["bytes"]);
    }

    for mut chunks in [fresh, cached] {
        assert!(chunks.iter().all(|chunk| chunk["id"] == chunks[0]["id"]));
        let last = chunks.pop().unwrap();
        assert_eq!(
            (&last["choices"], &last["usage"]["total_tokens"]),
            (&json!([]), &usage["total_tokens"])
        );
        let choices: Vec<_> = chunks.iter().map(|chunk| &chunk["choices"][0]).collect();
        let texts: Vec<_> = choices
            .iter()
            .filter_map(|choice| choice["delta"]["content"].as_str())
            .collect();
        assert!(texts.len() > 3);
        assert_eq!(texts.concat(), expected["message"]["content"]);
        assert_eq!(choices[0]["delta"]["role"], "assistant");
        assert_eq!(
            choices.last().unwrap()["finish_reason"],
            expected["finish_reason"]
        );
        assert_eq!(
            Vec::from_iter(choices.into_iter().flat_map(logprobs)),
            logprobs(expected)
        );
    }
}

#[test]
fn every_turn_of_a_conversation_reaches_the_model() {
    let served = Served::start(&[]);
    let turns = [
        ("system", "Be brief."),
        ("user", "Hello"),
        ("assistant", "Hi"),
        ("user", QUESTION),
    ];
    let prompt_tokens = |longer: Option<usize>| {
        let message = |(index, (role, text)): (usize, (&str, &str))| json!({ "role": role, "content": text.repeat(1 + usize::from(longer == Some(index))) });
        let messages = Value::from_iter(turns.into_iter().enumerate().map(message));
        let completion = served
            .chat(&json!({ "model": "direct", "messages": messages }))
            .ok();
        completion["usage"]["prompt_tokens"].as_u64().unwrap()
    };
    let usual = prompt_tokens(None);
    assert!((0..turns.len()).all(|turn| prompt_tokens(Some(turn)) > usual));
}

#[test]
fn seeds_choices_and_stop_strings_are_honoured() {
    let served = Served::start(&[]);
    let request = with(
        &asking("direct", &[], QUESTION),
        json!({ "temperature": 2, "max_tokens": 16 }),
    );
    let seeded = |seed: u64| served.chat(&with(&request, json!({ "seed": seed }))).text();
    let (first, second) = (seeded(5), seeded(6));
    assert_ne!(first, second);
    assert_ne!(served.chat(&request).text(), served.chat(&request).text());
    let both = served
        .chat(&with(&request, json!({ "seed": 5, "n": 2 })))
        .ok();
    let text = |index: usize| {
        both["choices"][index]["message"]["content"]
            .as_str()
            .unwrap()
    };
    assert_eq!([text(0), text(1)], [&first, &second]);

    let stop = first.chars().rfind(char::is_ascii_alphanumeric).unwrap();
    let stopped = served.chat(&with(&request, json!({ "seed": 5, "stop": stop })));
    assert_eq!(stopped.text(), first.split(stop).next().unwrap().trim());
    assert_eq!(stopped.ok()["choices"][0]["finish_reason"], "stop");
}

#[test]
fn a_reply_follows_its_schema() {
    let served = Served::start(&["--max-tokens", "200"]);
    let under = |schema: &Value| {
        let format =
            json!({ "type": "json_schema", "json_schema": { "name": "it", "schema": schema } });
        served.chat(&with(
            &asking("direct", &[], QUESTION),
            json!({ "response_format": format }),
        ))
    };
    let reply: Value =
        serde_json::from_str(&under(&tools()[0]["function"]["parameters"]).text()).unwrap();
    assert!(
        [json!({ "city": "Oslo" }), json!({ "city": "Lima" })].contains(&reply),
        "{reply}"
    );
    under(&json!({ "type": "cat" })).fails_with(400, "invalid_request", "schema");
}

#[test]
fn a_tool_is_called_alike_in_a_stream_and_its_result_goes_back() {
    for family in ["smolvlm", "qwen3-vl"] {
        let model = fixture(&format!("tiny/{family}"));
        let served = Served::start(&["--model", &model, "--max-tokens", "300", "--no-cache"]);
        let fields =
            json!({ "tools": tools(), "tool_choice": "required", "parallel_tool_calls": false });
        let request = with(&asking("direct", &[], "Is it raining?"), fields);
        let whole = served.chat(&request).ok();
        let (message, finish) = (
            &whole["choices"][0]["message"],
            &whole["choices"][0]["finish_reason"],
        );
        assert_eq!(
            (finish, &message["content"]),
            (&json!("tool_calls"), &Value::Null),
            "{whole}"
        );
        let call = &message["tool_calls"][0];
        assert_eq!(call["function"]["name"], "weather");
        let arguments = call["function"]["arguments"].as_str().unwrap();
        assert!(
            [r#"{"city":"Oslo"}"#, r#"{"city":"Lima"}"#].contains(&arguments),
            "{arguments}"
        );

        let chunks = served
            .chat(&with(&request, json!({ "stream": true })))
            .chunks();
        let deltas = Vec::from_iter(
            chunks
                .iter()
                .map(|chunk| chunk["choices"][0]["delta"].clone()),
        );
        let opening = json!({ "role": "assistant", "content": "" });
        let called = json!({ "tool_calls": [with(call, json!({ "index": 0 }))] });
        assert_eq!(deltas, [opening, called, json!({})]);

        let answer = |id: &Value| {
            let result = json!({ "role": "tool", "tool_call_id": id, "content": [picture()] });
            let messages = json!([request["messages"][0], message, result]);
            served.chat(&with(
                &request,
                json!({ "messages": messages, "tool_choice": "none", "max_tokens": 4 }),
            ))
        };
        let next = answer(&call["id"]).ok();
        assert!(next["choices"][0]["message"].get("tool_calls").is_none());
        assert_ne!(next["usage"]["prompt_tokens_details"]["image_tokens"], 0);
        let param = answer(&json!("other")).fails_with(400, "invalid_value", "is no call");
        assert_eq!(param, "messages[2].tool_call_id");
    }
}

#[test]
fn a_faulty_request_is_told_which_field_to_mend() {
    let served = Served::start(&[]);
    let request = asking("direct", &[], QUESTION);
    for (fields, code, words) in [
        (json!({ "temperature": 3 }), "invalid_value", "0 to 2"),
        (json!({ "temperature": "hot" }), "invalid_value", "hot"),
        (json!({ "max_tokens": 0 }), "invalid_value", "at least 1"),
        (json!({ "n": 17 }), "invalid_value", "1 to 16"),
        (json!({ "messages": [] }), "invalid_value", "at least one"),
        (
            json!({ "top_logprobs": 2 }),
            "invalid_value",
            "logprobs: true",
        ),
        (
            json!({ "model": "embedder" }),
            "invalid_value",
            "only embeds",
        ),
        (
            json!({ "logit_bias": { "1": 5 } }),
            "unsupported_parameter",
            "leave it out",
        ),
        (
            json!({ "temprature": 1 }),
            "unsupported_parameter",
            "leave it out",
        ),
    ] {
        let key = fields.as_object().unwrap().keys().next().unwrap().clone();
        assert_eq!(
            served
                .chat(&with(&request, fields))
                .fails_with(400, code, words),
            key
        );
    }
    // A stream that cannot begin has a status too.
    let long = with(
        &asking("direct", &[], &"cat ".repeat(3000)),
        json!({ "stream": true }),
    );
    served
        .chat(&long)
        .fails_with(400, "context_length_exceeded", "2048");
    let harmless =
        json!({ "user": "me", "store": false, "logit_bias": {}, "tools": null, "stop": [] });
    assert_eq!(
        served.chat(&with(&request, harmless)).text(),
        served.chat(&request).text()
    );

    served.post("/chat/completions", "{}").fails_with(
        404,
        "unknown_url",
        "end the base URL with /v1",
    );
    let wrong = served.get("/v1/embeddings");
    wrong.fails_with(405, "method_not_allowed", "GET");
    assert!(wrong.head.contains("allow: POST"), "{wrong:?}");
}
