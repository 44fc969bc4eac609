//! The web in evaluations and searches.

use serde_json::json;

use super::serper::error;
use super::*;
use crate::mock::respond;

impl Browser {
    fn with_questions(self, count: usize, expression: &str) -> Self {
        let row = |n| format!("{}\n", json!({"id": n, "question": format!("Cat {n}"), "options": ["a", "b"], "answer": "A"}));
        self.scratch.write("set.jsonl", String::from_iter((0..count).map(row)));
        self.scratch.write("web.js", harness(expression));
        self
    }

    fn eval(&self, flags: &[&str]) -> Run {
        Run::of(&mut self.command(&["eval", "set.jsonl", "--json", "--out", "run"], flags))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.scratch.path(name)).unwrap()
    }
}

#[test]
fn a_run_records_its_calls_and_goes_on_only_with_the_same_corpus() {
    let browser = Browser::new("").with_questions(1, "tried(textSearch(question))");
    for (name, text) in [("one", "A cat"), ("copy", "A cat"), ("other", "A dog")] {
        browser.scratch.write(&format!("{name}/page.txt"), text);
    }
    browser.eval(&["--corpus", "one"]).json();
    let item: Value = serde_json::from_str(&browser.read("run/items.jsonl")).unwrap();
    assert_eq!(item["web"][0]["urls"], json!(["corpus:///page.txt"]));
    browser.eval(&["--corpus", "copy"]).json();
    for (flags, words) in [(&["--corpus", "other"][..], "web.corpus is"), (&[], "web is")] {
        let run = browser.eval(flags);
        assert!(run.code != Some(0) && run.stderr.contains(words), "{run:?}");
    }

    // As a release without the web wrote it.
    browser.scratch.edit_json("run/run.json", |manifest| {
        manifest["settings"].as_object_mut().unwrap().remove("web").unwrap();
    });
    assert_eq!(browser.eval(&["--corpus", "other"]).json()["items"], 1);
}

#[test]
fn questions_that_a_service_failed_are_asked_again() {
    let server = Server::start([error(403, KEY), respond(200, &[], "{}")]);
    let browser = Browser::with_serper(&server, "").with_questions(1, "textSearch(question)");
    let run = browser.eval(&[]);
    let summary: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!((run.code, &summary["failed"]), (Some(1), &json!(1)));
    let kept = browser.read("run/items.jsonl") + &browser.read("run/run.json");
    assert!(kept.contains("[redacted]") && !kept.contains(KEY));
    assert_eq!(browser.eval(&[]).json()["correct"], 1);
}

#[test]
fn a_key_in_the_environment_does_not_stop_other_harnesses_resuming() {
    let browser = Browser::new("").with_questions(1, "0");
    browser.scratch.write("web.js", "export const answer = () => 'A';");
    browser.eval(&[]).json();
    browser.setting("SERPER_API_KEY", KEY).eval(&[]).json();
}

#[test]
fn a_search_has_serper_only_if_the_config_says_so() {
    for (settings, is_reached) in [("", false), ("serper = true", true)] {
        let server = Server::start([respond(200, &[], "{}")]);
        let browser = Browser::with_serper(&server, settings).with_questions(12, "tried(textSearch(question))");
        let start = ["search", "set.jsonl", "--out", "out", "--generations", "1"];
        let run = Run::of(&mut browser.command(&start, &["--proposer-command", "true"]));
        assert!(run.stderr.contains("Generation"), "{run:?}");
        assert_eq!(!server.requests().is_empty(), is_reached);
    }
}
