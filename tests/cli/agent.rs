//! The built-in agent, with a scripted backbone on loopback and the tiny perception models.

mod code;
mod local;
mod mistakes;
mod tools;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::mock::{Request, Server, Step, completion};
use crate::support::{Run, Scratch, fixture};
use crate::tool::with_tiny_perception;

const QUESTION: &str = "Which saucer is nearest?";

fn call(name: &str, arguments: Value) -> Step {
    completion("", &[(name, arguments)])
}

fn say(text: &str) -> Step {
    completion(text, &[])
}

fn script(source: &str) -> Step {
    say(&format!("Here it is.\n```js\n{source}\n```"))
}

fn turns_taken(request: &Request) -> usize {
    let messages = request.body["messages"].as_array().unwrap().iter();
    messages
        .filter(|message| message["role"] == "assistant")
        .count()
}

fn is_agent(request: &Request) -> bool {
    request.body["tools"].is_array()
}

fn pictures_in(request: &Request) -> usize {
    request.body.to_string().matches("data:image/").count()
}

/// A folder in which the agent is asked about `wide.png`, 150 by 67 pixels.
struct Asking {
    scratch: Scratch,
    server: Server,
}

impl Asking {
    /// The agent's turns follow `turns`, whose last repeats. Its coder and summariser are `helper`.
    fn new(turns: Vec<Step>, helper: impl Fn(&Request) -> Step + Send + Sync + 'static) -> Self {
        Self::answering(move |request| match is_agent(request) {
            true => turns[turns_taken(request).min(turns.len() - 1)].clone(),
            false => helper(request),
        })
    }

    fn unaided(turns: Vec<Step>) -> Self {
        Self::new(turns, |_| say("Nobody should have asked."))
    }

    fn answering(answer: impl Fn(&Request) -> Step + Send + Sync + 'static) -> Self {
        let scratch = Scratch::new();
        for name in ["wide.png", "tall.png"] {
            scratch.write(
                name,
                fs::read(fixture(&format!("pictures/{name}"))).unwrap(),
            );
        }
        let server = Server::answering(answer);
        Self { scratch, server }
    }

    fn command(&self, start: &[&str], flags: &[&str]) -> Command {
        // The tiny segmenter's masks all overlap, which would leave one object of each search.
        let defaults = [
            ["--harness", "agent"],
            ["--frames", "32"],
            ["--segmenter", "none"],
        ];
        let flags = [&["--model", "openai:scripted"], flags].concat();
        let mut command = self.scratch.with_tiny_models(start, &defaults, &flags);
        with_tiny_perception(&mut command);
        self.server
            .host_models(&mut command)
            .env_remove("SERPER_API_KEY");
        command
    }

    fn run(&self, flags: &[&str]) -> Run {
        Run::of(
            self.command(&["ask", "--json", "wide.png"], flags)
                .arg(QUESTION),
        )
    }

    #[track_caller]
    fn ask(&self, flags: &[&str]) -> Value {
        self.run(flags).json()
    }

    fn agent_requests(&self) -> Vec<Request> {
        self.server
            .requests()
            .into_iter()
            .filter(is_agent)
            .collect()
    }

    /// The results of the calls, as the model last read them.
    fn observations(&self) -> Vec<String> {
        let last = self.agent_requests().pop().unwrap();
        let messages = last.body["messages"].as_array().unwrap().iter();
        let results = messages.filter(|message| message["role"] == "tool");
        results
            .map(|message| message["content"].as_str().unwrap().to_owned())
            .collect()
    }
}

fn field<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    let entries = list.as_array().unwrap().iter();
    entries.map(|entry| entry[key].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn memory_does_not_leak_between_questions() {
    let asking = Asking::new(
        vec![
            call("code", json!({"objective": "look around"})),
            call("ground", json!({"image": "image_1", "query": "cat"})),
            call("zoom", json!({"image": "image_1", "box": [0, 0, 500, 500]})),
            say("<answer>done</answer>"),
        ],
        |_| {
            script("print(typeof found_cat, typeof image_2, globalThis.mark); globalThis.mark = 1;")
        },
    );
    let row = |id| json!({"id": id, "question": format!("Is it {id}?"), "answer": "done", "media": "wide.png"});
    let rows = ["one", "two", "three"].map(|id| row(id).to_string());
    asking.scratch.write("set.jsonl", rows.join("\n"));
    let mut eval = asking.command(&["eval", "set.jsonl", "--out", "run", "--json"], &[]);
    assert_eq!(Run::of(&mut eval).json()["correct"], 3);

    let last = asking.agent_requests().into_iter();
    let last = last.filter(|request| turns_taken(request) == 3);
    let last = Vec::from_iter(last.map(|request| request.body["messages"].to_string()));
    assert_eq!(last.len(), 3);
    for messages in last {
        assert_holds(
            &messages,
            &["undefined undefined undefined", "image_3 is the part"],
        );
        assert_eq!(messages.matches("Is it ").count(), 1);
        assert!(!messages.contains("found_cat_2") && !messages.contains("image_4"));
    }
}

#[test]
fn a_tool_that_is_turned_off_or_has_no_model_is_not_offered_and_the_run_says_so() {
    let asking = Asking::unaided(vec![call("depth", json!({"image": "image_1"})), say("Yes")]);
    let run = asking.run(&["--param", "zoom=false", "--depth-model", "none"]);
    let tools = &run.json()["details"]["tools"];
    assert_eq!(tools["offered"], json!(["ground", "ocr", "camera", "code"]));
    assert_holds(
        &run.stderr,
        &[
            "not offered: zoom (its param",
            "depth (depth_model is none)",
            "text_search",
        ],
    );
    let request = asking.agent_requests().remove(0).body;
    assert_eq!(request["tools"].as_array().unwrap().len(), 4);
    assert!(!request["messages"][0].to_string().contains("- depth"));
    assert_holds(
        &asking.observations()[0],
        &["Error: there is no tool \"depth\"; there are ground,"],
    );
}

#[test]
fn a_named_model_that_is_missing_fails_the_question() {
    let asking = Asking::unaided(vec![
        call("ground", json!({"image": "image_1", "query": "cat"})),
        say("No"),
    ]);
    let run = asking.run(&["--grounder", "nobody/nothing"]);
    let outcome: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!((run.code, &outcome["status"]), (Some(1), &json!("failed")));
    assert_holds(&run.stderr, &["nobody/nothing"]);
}

#[test]
fn doctor_asks_a_hosted_backbone_through_its_service() {
    let asking = Asking::answering(|_| say("Crimson"));
    let report = Run::of(&mut asking.command(&["doctor", "--json"], &[])).json();
    assert_holds(
        &report["checks"].to_string(),
        &["openai:scripted: calls a red frame", "Crimson"],
    );
}
