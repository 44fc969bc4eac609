//! The web in evaluations and searches.

use serde_json::json;

use super::serper::error;
use super::*;
use crate::mock::respond;

impl Browser {
    fn with_questions(self, count: usize, expression: &str) -> Self {
        let row = |n| {
            format!(
                "{}\n",
                json!({"id": n, "question": format!("Cat {n}"), "options": ["a", "b"], "answer": "A"})
            )
        };
        self.scratch
            .write("set.jsonl", String::from_iter((0..count).map(row)));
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
    for (flags, words) in [
        (&["--corpus", "other"][..], "web.corpus is"),
        (&[], "web is"),
    ] {
        let run = browser.eval(flags);
        assert!(run.code != Some(0) && run.stderr.contains(words), "{run:?}");
    }

    // As a release without the web wrote it.
    browser.scratch.edit_json("run/run.json", |manifest| {
        manifest["settings"]
            .as_object_mut()
            .unwrap()
            .remove("web")
            .unwrap();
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
    browser
        .scratch
        .write("web.js", "export const answer = () => 'A';");
    browser.eval(&[]).json();
    browser.setting("SERPER_API_KEY", KEY).eval(&[]).json();
}

#[test]
fn a_search_has_serper_only_if_the_config_says_so() {
    for (settings, is_reached) in [("", false), ("serper = true", true)] {
        let server = Server::start([respond(200, &[], "{}")]);
        let browser = Browser::with_serper(&server, settings)
            .with_questions(12, "tried(textSearch(question))");
        let start = ["search", "set.jsonl", "--out", "out", "--generations", "1"];
        let run = Run::of(&mut browser.command(&start, &["--proposer-command", "true"]));
        assert!(run.stderr.contains("Generation"), "{run:?}");
        assert_eq!(!server.requests().is_empty(), is_reached);
    }
}

#[test]
fn a_run_does_not_go_on_with_another_back_end() {
    let server = Server::start([respond(200, &[], "{}")]);
    let browser = Browser::with_serper(&server, "").with_questions(1, "textSearch(question)");
    browser.scratch.write("pages/page.txt", "A cat");
    browser.eval(&[]).json();
    let run = browser.eval(&["--corpus", "pages"]);
    let words = r#"web.text_search is "serper", not "corpus""#;
    assert!(run.code != Some(0) && run.stderr.contains(words), "{run:?}");
}

/// Edits the corpus in the middle of a question, which then looks for the edit for a while.
fn editing_its_corpus(looks: u32) -> (Browser, String) {
    let browser = Browser::new("corpus = 'pages'\nfetch = true\nallow_private = ['127.0.0.1']");
    browser.scratch.write("pages/old.txt", "A zebra");
    let folder = browser.scratch.path("pages");
    let site = Server::answering(move |_| {
        fs::rename(folder.join("old.txt"), folder.join("new.txt")).ok();
        std::thread::sleep(std::time::Duration::from_millis(100));
        respond(200, &[], "Done")
    });
    let expression = format!(
        "(async () => {{
  const found = async () => (await textSearch('zebra')).hits[0].title;
  const before = await found();
  for (let i = 0; i < {looks} && before === await found(); i++) await visit('{}');
  return [before, await found()];
}})()",
        site.url
    );
    (browser, expression)
}

#[test]
fn a_process_follows_changes_to_the_corpus_unless_a_run_has_recorded_it() {
    let (browser, expression) = editing_its_corpus(300);
    assert_eq!(browser.value(&expression), json!(["old", "new"]));

    let (browser, expression) = editing_its_corpus(10);
    let browser = browser.with_questions(1, &expression);
    browser.eval(&[]).json();
    let item: Value = serde_json::from_str(&browser.read("run/items.jsonl")).unwrap();
    assert_eq!(item["details"], json!(["old", "old"]));
}
