//! The web functions of the host API. Every address that a test could reach is its own loopback server.

mod corpus;
mod fetch;
mod lens;
mod runs;
mod serper;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::mock::{ClosedPort, Server};
use crate::processes::wait_for;
use crate::serve::rig::{Served, asking};
use crate::support::{Run, Scratch, fixture};

const KEY: &str = "serper-key-0123456789abcdef";

/// A harness whose `details` are the value of `expression`. `tried` gives a refusal as its message.
fn harness(expression: &str) -> String {
    format!(
        r#"import {{ imageSearch, RequestError, summarise, textSearch, visit, webServices }} from "vlrig";
const tried = (call) => call.catch((error) => {{
  if (error instanceof RequestError) return error.message;
  throw error;
}});
export async function answer({{ question, media: [picture] }}) {{
  return {{ reply: "A", details: await ({expression}) }};
}}
"#
    )
}

fn picture(name: &str) -> Vec<u8> {
    fs::read(fixture(&format!("pictures/{name}"))).unwrap()
}

/// A folder with `web.toml`, in which commands run online.
struct Browser {
    scratch: Scratch,
    variables: Vec<(&'static str, String)>,
    /// Stands for Serper where a test has none.
    _nowhere: ClosedPort,
}

impl Browser {
    /// With no key, and these lines under `[web]`.
    fn new(settings: &str) -> Self {
        Self::with(None, settings)
    }

    fn with_serper(server: &Server, settings: &str) -> Self {
        Self::with(Some(&server.url), settings).setting("SERPER_API_KEY", KEY)
    }

    fn with(serper: Option<&str>, settings: &str) -> Self {
        let (scratch, nowhere) = (Scratch::new(), ClosedPort::new());
        let url = serper.unwrap_or(&nowhere.url);
        scratch.write(
            "web.toml",
            format!("[web]\nserper_url = '{url}'\nscrape_url = '{url}/scrape'\nretry_wait = 0.01\n{settings}"),
        );
        Self {
            scratch,
            variables: Vec::new(),
            _nowhere: nowhere,
        }
    }

    fn setting(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn command(&self, start: &[&str], flags: &[&str]) -> Command {
        let defaults = [["--config", "web.toml"], ["--harness", "web.js"]];
        let mut command = self.scratch.with_tiny_models(start, &defaults, flags);
        let inherited = "HF_HUB_OFFLINE AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY \
            AWS_SESSION_TOKEN GOOGLE_APPLICATION_CREDENTIALS NO_PROXY no_proxy";
        for name in inherited.split_whitespace() {
            command.env_remove(name);
        }
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Asks about the picture of the cat.
    fn run(&self, expression: &str, flags: &[&str]) -> Run {
        self.scratch.write("web.js", harness(expression));
        let cat = fixture("pictures/cat.jpg");
        Run::of(&mut self.command(&["ask", "--json", &cat, "What is it?"], flags))
    }

    #[track_caller]
    fn value(&self, expression: &str) -> Value {
        self.run(expression, &[]).json()["details"].take()
    }

    /// Asserts that the question fails, although the script catches what it can.
    #[track_caller]
    fn fails(&self, call: &str, words: &[&str]) -> Run {
        let run = self.run(&format!("{call}.catch(() => 'caught')"), &[]);
        run.fails_with(1, words);
        let result: Value = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!(result["status"], "failed");
        assert_eq!(result["web"][0]["error"], result["error"]);
        assert!(!run.stdout.contains(KEY) && !run.stderr.contains(KEY));
        run
    }
}

/// The field of each hit.
fn each<'a>(found: &'a Value, field: &str) -> Vec<&'a str> {
    let hits = found["hits"].as_array().unwrap().iter();
    hits.map(|hit| hit[field].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(
        text.as_str().is_some_and(|text| text.contains(words)),
        "{words:?} is not in {text}"
    );
}

#[test]
fn nothing_is_on_until_it_is_configured() {
    let browser = Browser::new("");
    let found = browser.value(
        "Promise.all([webServices(), ...[textSearch('a'), imageSearch(picture), visit('corpus:///a')].map(tried)])",
    );
    assert_eq!(found[0]["searchTypes"], serde_json::json!([]));
    for (i, function) in ["textSearch", "imageSearch", "visit"].iter().enumerate() {
        assert_eq!(found[0][function]["available"], false);
        assert_eq!(found[0][function]["reason"], found[i + 1]);
        assert_says(&found[i + 1], "SERPER_API_KEY");
    }
}

#[test]
fn what_was_asked_for_and_cannot_work_fails_the_question() {
    Browser::new("serper = true").fails("textSearch('a')", &["SERPER_API_KEY"]);
    let misspelt = Browser::new("corpus = 'gone'").run("0", &[]);
    misspelt.fails_with(2, &["gone", "not a folder"]);
}

#[test]
fn wrong_settings_and_arguments_are_named() {
    for (line, words) in [
        ("fetcher = true", "fetcher"),
        ("api_key = 'hidden'", "api_key"),
        ("tries = 0", "tries = 0"),
        ("page_timeout = -1", "page_timeout"),
        ("allow_private = ['10.0.0.0/8']", "10.0.0.0/8"),
        ("allow_private = 'all'", "true, false, or a list"),
        ("bucket = 'https://example.org/b'", "s3://NAME"),
        (
            "bucket_endpoint = 'http://me:hidden@host'",
            "bucket_endpoint",
        ),
    ] {
        let run = Browser::new(line).run("0", &[]);
        run.fails_with(2, &["web.toml", "[web]", words]);
        assert!(!run.stderr.contains("hidden"));
    }
    let errors = Browser::new("").value(
        "Promise.all([textSearch(1), textSearch('a', { kind: 'news' }), imageSearch('a'), visit([])].map((call) => call.catch(String)))",
    );
    for (i, words) in ["query", "options", "image", "url"].iter().enumerate() {
        assert_says(&errors[i], "TypeError");
        assert_says(&errors[i], words);
    }
}

#[test]
fn the_summariser_is_the_loaded_model_unless_another_is_named() {
    let summary = "summarise(['Sum up', picture], { maxTokens: 3 })";
    let tokens = |run: Run| run.json()["calls"][0]["token_ids"].take();
    let (other, browser) = (fixture("tiny/qwen3-vl"), Browser::new(""));
    let own = tokens(browser.run(summary, &[]));
    let others = tokens(browser.run(summary, &["--model", &other]));
    assert_ne!(own, others);
    let named = Browser::new(&format!("summariser = '{other}'"));
    assert_eq!(tokens(named.run(summary, &[])), others);

    let server = Server::start([crate::mock::completion("A cat.", &[])]);
    let hosted = Browser::new("summariser = 'openai:small'")
        .setting("OPENAI_BASE_URL", &format!("{}/v1", server.url));
    let result = hosted.run(summary, &[]).json();
    assert_eq!(result["details"], "A cat.");
    assert_eq!(result["calls"][0]["prompt"], "Sum up<picture>");
    assert_eq!(server.requests()[0].body["model"], "small");
}

#[test]
fn doctor_names_each_back_end_and_calls_none() {
    let server = Server::start([crate::mock::respond(200, &[], "{}")]);
    let check = |browser: Browser| {
        browser.scratch.write("web.js", harness("0"));
        browser.scratch.write("pages/a.txt", "A cat");
        let run = Run::of(&mut browser.command(&["doctor", "--json"], &[]));
        assert!(!run.stdout.contains(KEY));
        let report: Value = serde_json::from_str(&run.stdout).unwrap();
        let mut checks = report["checks"].as_array().unwrap().iter();
        checks.find(|check| check["name"] == "web").unwrap().clone()
    };
    let both = check(Browser::with_serper(
        &server,
        "serper = true\ncorpus = 'pages'",
    ));
    assert_eq!(both["ok"], true);
    assert_says(&both["detail"], "textSearch, visit: Serper");
    assert_says(
        &both["detail"],
        "imageSearch: the corpus pages (pages: 1, pictures: 0)",
    );
    let keyless = check(Browser::new("serper = true"));
    assert_eq!(keyless["ok"], false);
    assert_says(&keyless["detail"], "SERPER_API_KEY");
    assert!(server.requests().is_empty());
}

#[test]
fn pull_carries_the_summariser() {
    let other = fixture("tiny/qwen3-vl");
    let browser = Browser::new(&format!("summariser = '{other}'"));
    Run::of(&mut browser.command(&["pull", "--json", "--offline", "--out", "carried"], &[])).json();
    let tokens = |flags: &[&str]| {
        let run = browser.run("summarise('Sum up', { maxTokens: 3 })", flags);
        run.json()["calls"][0]["token_ids"].take()
    };
    assert_eq!(tokens(&["--config", "carried/models.toml"]), tokens(&[]));
}

#[test]
fn a_server_gives_its_harnesses_the_corpus_and_follows_it() {
    let scratch = Scratch::new();
    scratch.write("pages/old.txt", "A zebra");
    scratch.write(
        "mine.js",
        r#"import { textSearch } from "vlrig";
export const answer = async ({ question }) => (await textSearch(question)).hits[0].url;"#,
    );
    let served = Served::within(scratch, &["--harness", "mine.js", "--corpus", "pages"]);
    let reply = || served.chat(&asking("mine", &[], "zebras")).text();
    assert_eq!(reply(), "corpus:///old.txt");
    let page = |name: &str| served.scratch.path("pages").join(name);
    fs::rename(page("old.txt"), page("new.txt")).unwrap();
    wait_for("the new page", || {
        (reply() == "corpus:///new.txt").then_some(())
    });
}
