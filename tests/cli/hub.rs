//! Downloads, against a stand-in for the Hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use crate::support::{Run, Scratch, fixture};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves the tiny checkpoints as `tiny/NAME` and their adapters as `adapters/NAME`, and refuses
/// the rest as the Hub does.
pub struct Hub {
    pub endpoint: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = hub.requests.clone();
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| respond(stream, &requests))
        });
        hub
    }

    pub fn run(&self, mut command: std::process::Command) -> Run {
        Run::of(
            command
                .env("HF_ENDPOINT", &self.endpoint)
                .env_remove("HF_HUB_OFFLINE"),
        )
    }

    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn respond(mut stream: TcpStream, requests: &Mutex<Vec<String>>) {
    let head: Vec<_> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    requests.lock().unwrap().push(head[0].clone());
    let path: Vec<_> = head[0].split(' ').nth(1).unwrap().split('/').collect();
    let (status, header, body) = match path[1..] {
        [
            owner @ ("tiny" | "adapters"),
            name,
            "resolve",
            _,
            ref file @ ..,
        ] => {
            let (file, tag) = (file.join("/"), file.join("-"));
            match fs::read(fixture(&format!("{owner}/{name}/{file}"))) {
                Ok(body) => (200, format!("ETag: \"{name}-{tag}\""), body),
                Err(_) => (404, "X-Error-Code: EntryNotFound".into(), Vec::new()),
            }
        }
        ["gated", ..] => (401, "X-Error-Code: GatedRepo".into(), Vec::new()),
        _ => (
            401,
            "X-Error-Message: Invalid username or password.".into(),
            Vec::new(),
        ),
    };
    let length = body.len();
    write!(stream, "HTTP/1.1 {status} -\r\n{header}\r\nX-Repo-Commit: {COMMIT}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n").unwrap();
    if head[0].starts_with("GET") {
        stream.write_all(&body).unwrap();
    }
}

#[test]
fn a_sharded_model_downloads_once_and_answers_as_its_folder_does() {
    let (hub, scratch) = (Hub::start(), Scratch::new());
    let tokens = |model: &str| {
        hub.run(scratch.ask_command(&["Hello", "--model", model, "--no-cache"]))
            .json()["calls"][0]["logprobs"]
            .clone()
    };
    let downloaded = tokens("tiny/idefics3@v1");
    let requests = hub.take_requests();
    assert!(
        requests[0].contains("/v1/config.json") && requests.last().unwrap().contains(COMMIT),
        "{requests:?}"
    );
    assert_eq!(tokens("tiny/idefics3@v1"), downloaded);
    assert_eq!(tokens(&fixture("tiny/idefics3")), downloaded);
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn a_text_embedder_is_downloaded_and_carried_with_its_pooling_and_prompts() {
    let (hub, scratch) = (Hub::start(), Scratch::new());
    let cosines = |name: &str| {
        let doctor =
            scratch.with_tiny_models(&["doctor", "--json"], &[], &["--text-embedder", name]);
        let report = hub.run(doctor).json();
        let mut checks = report["checks"].as_array().unwrap().iter();
        let check = checks.find(|check| check["name"] == "sentence").unwrap();
        check["detail"].as_str().unwrap().replacen(name, "", 1)
    };
    let expected = cosines(&fixture("tiny/bert-cls"));
    assert_eq!(cosines("tiny/bert-cls"), expected);
    hub.take_requests();
    assert_eq!(cosines("tiny/bert-cls"), expected);
    assert_eq!(hub.take_requests(), [""; 0]);

    let pull = ["pull", "tiny/bert-cls", "--out", "carried", "--json"];
    hub.run(scratch.command(&pull)).json();
    assert_eq!(cosines("carried/tiny--bert-cls"), expected);
}

#[test]
fn refusals_get_one_line_with_the_remedy() {
    let (hub, scratch) = (Hub::start(), Scratch::new());
    let ask = |more: &[&str]| hub.run(scratch.ask_command(&[&["Hello", "--model"], more].concat()));
    ask(&["gated/model"]).fails_with(
        1,
        &["is gated", "https://huggingface.co/gated/model", "HF_TOKEN"],
    );
    ask(&["nobody/model"]).fails_with(1, &["nobody/model", "check the name"]);
    ask(&["tiny/absent"]).fails_with(1, &["tiny/absent", "check the name"]);

    hub.take_requests();
    ask(&["tiny/smolvlm", "--offline"]).fails_with(1, &["vlrig pull tiny/smolvlm"]);
    assert_eq!(hub.take_requests(), [""; 0]);
    ask(&["tiny/siglip"]).fails_with(1, &["not supported"]);
    assert!(
        hub.take_requests()
            .iter()
            .all(|request| request.contains("config.json"))
    );
}
