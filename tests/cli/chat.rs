//! `chat` and `measure` in a harness, on a local model.

mod hosted;

use std::process::Command;

use serde_json::{Value, json};

use crate::script::Rig;
use crate::support::{Run, fixture};

/// A harness about a picture, whose `answer` has this body and returns its value as `details`.
fn chatting(body: &str) -> Rig {
    let source = format!(
        r#"import {{ chat, generate, measure, RequestError, score }} from "vlrig";
const side = {{ enum: ["left", "right"] }};
const tools = [{{ name: "look", description: "Looks again.", parameters: {{ type: "object", properties: {{ side }}, required: ["side"] }} }}];
async function details(item, picture, messages) {{
{body}
}}
export async function answer(item) {{
  const [picture] = item.media;
  const messages = [{{ role: "system", content: "Be brief." }}, {{ role: "user", content: [...item.media, item.question] }}];
  return {{ reply: "done", details: await details(item, picture, messages) }};
}}
"#
    );
    Rig::with_harness(&source).about(&[Rig::PICTURE])
}

/// With room for a call in the reply.
fn ask(rig: &Rig, model: &str) -> Command {
    rig.command(&["--model", model, "--max-tokens", "150"])
}

const ONE_ROUND: &str = r#"
const sizes = [await measure(messages, { tools })];
const first = await chat(messages, { tools, toolChoice: "required" });
messages.push({ role: "assistant", content: first.text, calls: first.calls });
for (const call of first.calls) messages.push({ role: "tool", call, content: ["Here:", picture.resize(20)] });
sizes.push(await measure(messages, { tools }));
return { sizes, replies: [first, await chat(messages, { tools, toolChoice: "none", maxTokens: 5 })] };"#;

#[test]
fn every_family_calls_a_tool_and_goes_on_from_its_result() {
    let rig = chatting(&ONE_ROUND.replace(r#""required""#, r#"{ name: "look" }"#));
    for name in ["qwen3-vl-tools", "qwen3.5-tools", "gemma4-tools", "smolvlm"] {
        let model = fixture(&format!("tiny/{name}"));
        let outcome = Run::of(&mut ask(&rig, &model)).json();
        let (sizes, replies) = (&outcome["details"]["sizes"], &outcome["details"]["replies"]);
        let side = replies[0]["calls"][0]["arguments"]["side"]
            .as_str()
            .unwrap();
        assert!(["left", "right"].contains(&side));
        assert_eq!(
            (&replies[0]["malformed"], &replies[1]["calls"]),
            (&Value::Null, &json!([]))
        );
        let calls = outcome["calls"].as_array().unwrap();
        assert_eq!(calls.len(), 2);
        for (turn, call) in calls.iter().enumerate() {
            assert_eq!(sizes[turn]["tokens"], call["prompt_tokens"]);
            assert_eq!(sizes[turn]["tokens"], replies[turn]["promptTokens"]);
            assert_eq!(sizes[turn]["exact"], true);
            assert_eq!(sizes[turn]["native"], name != "smolvlm");
        }
        let count = |turn: usize, key| calls[turn][key].as_u64().unwrap();
        assert!(count(1, "reused_tokens") + 32 > count(0, "prompt_tokens"));
        let asked = format!("[system]\nBe brief.\n\n[user]\n<picture>{}", Rig::QUESTION);
        assert_eq!(calls[0]["prompt"], format!("[tools: look]\n\n{asked}"));
        assert_eq!(calls[0]["reply"], format!(r#"→ look {{"side":"{side}"}}"#));
        assert_eq!(
            calls[1]["prompt"],
            "[the first 3 turns of call 1]\n\n[result of look]\nHere:<picture>"
        );

        let again = Run::of(&mut ask(&rig, &model)).json();
        assert_eq!(again["details"], outcome["details"]);
        assert_eq!(again["calls"][1]["cached"], true);
    }
}

#[test]
fn a_chat_of_one_message_is_generate() {
    let rig = chatting(
        "return [(await chat(messages.slice(1))).text, await generate(messages[1].content)];",
    );
    let outcome = rig.ok(&["--no-cache"]);
    assert_eq!(outcome["details"][0], outcome["details"][1]);
    assert_eq!(
        outcome["calls"][0]["token_ids"],
        outcome["calls"][1]["token_ids"]
    );
}

#[test]
fn measure_counts_what_chat_would_refuse() {
    let rig = chatting(
        r#"const long = [{ role: "user", content: [picture, "9 ".repeat(2000)] }];
const refusal = await chat(long).catch((error) => error instanceof RequestError && error.message);
return { refusal, long: await measure(long), many: await measure([...messages, ...messages]) };"#,
    );
    let details = &rig.ok(&["--frames", "1"])["details"];
    let (tokens, refusal) = (
        &details["long"]["tokens"],
        details["refusal"].as_str().unwrap(),
    );
    assert_eq!(details["long"]["context"], 2048);
    assert!(
        refusal.contains(&format!("has {tokens} tokens")),
        "{refusal}"
    );
    assert!(details["many"]["tokens"].is_u64());
    let error =
        chatting("return chat([...messages, ...messages]);").harness_error(&["--frames", "1"]);
    assert!(
        error.contains("2 images exceeds the frame budget"),
        "{error}"
    );
}

#[test]
fn a_wrong_argument_is_named_and_can_be_caught() {
    let cases = [
        ("'Hi'", "TypeError: chat: messages must be an array"),
        ("[]", "RangeError: chat: there must be at least one message"),
        (
            "[{ role: 'robot' }]",
            "TypeError: chat: messages[0].role must be",
        ),
        (
            "[{ role: 'system', content: picture }]",
            "TypeError: chat: messages[0].content[0] must be a text",
        ),
        (
            "[{ role: 'tool', content: 'x' }]",
            "TypeError: chat: messages[0].call must be an object",
        ),
        (
            "messages, { tool: [] }",
            "TypeError: chat: there is no option \"tool\"",
        ),
        (
            "messages, { tools, toolChoice: 'look' }",
            "TypeError: chat: toolChoice must be",
        ),
        (
            "messages, { tools, toolChoice: { name: 'peek' } }",
            "RequestError: the chosen tool \"peek\"",
        ),
        (
            "messages, { tools: [{ name: 'a b' }] }",
            "RequestError: \"a b\" cannot name a tool",
        ),
        (
            "messages, { tools: [...tools, { name: 'odd', parameters: { properties: { a: { type: 'colour' } } } }] }",
            "RequestError: the schema of the tool odd cannot be used",
        ),
    ];
    let calls = cases.map(|(arguments, _)| format!("chat({arguments}).catch(String)"));
    let outcome = chatting(&format!("return Promise.all([{}]);", calls.join(",\n"))).ok(&[]);
    for (index, (_, start)) in cases.iter().enumerate() {
        let error = outcome["details"][index].as_str().unwrap();
        assert!(error.starts_with(start), "{error}");
    }
}
