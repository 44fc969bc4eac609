//! Downloads, against a stand-in for the Hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Run, Scratch, fixture};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong with one download of weights.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// After a third of what is left.
    Breaks,
    Stalls,
    /// With this header.
    Limited(&'static str),
    IgnoresRange,
    Corrupts,
}

/// Serves the tiny checkpoints as `tiny/NAME`, their adapters as `adapters/NAME` and GGUF files as
/// `gguf/NAME`, and refuses the rest as the Hub does.
pub struct Hub {
    pub endpoint: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    pub fn start() -> Self {
        Self::with_faults(&[])
    }

    fn with_faults(faults: &[Fault]) -> Self {
        let mut faults = Vec::from_iter(faults.iter().rev().copied());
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
                .for_each(|stream| respond(stream, &requests, &mut faults))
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

    /// Where each download of weights began.
    fn take_starts(&self) -> Vec<usize> {
        let is_download = |it: &&String| it.starts_with("GET") && it.contains("model.safetensors ");
        let start = |request: &String| request.rsplit(' ').next().unwrap().parse().unwrap();
        self.take_requests()
            .iter()
            .filter(is_download)
            .map(start)
            .collect()
    }

    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn respond(mut stream: TcpStream, requests: &Mutex<Vec<String>>, faults: &mut Vec<Fault>) {
    let head: Vec<_> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let start = (head
        .iter()
        .find_map(|line| line.strip_prefix("range: bytes=")))
    .map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
    requests
        .lock()
        .unwrap()
        .push(format!("{} from {start}", head[0]));
    let is_download = head[0].starts_with("GET") && head[0].contains("model.safetensors ");
    let fault = faults.pop_if(|_| is_download);
    let path: Vec<_> = head[0].split(' ').nth(1).unwrap().split('/').collect();
    let (mut status, header, mut body) = match path[1..] {
        _ if let Some(Fault::Limited(header)) = fault => (429, header.into(), Vec::new()),
        ["api", "models", "gguf", _, "revision", _] => {
            let files = [
                "model-Q4_K_M.gguf",
                "model-Q8_0.gguf",
                "mmproj-F16.gguf",
                "../mmproj-BF16.gguf",
            ];
            let listing =
                json!({"sha": COMMIT, "siblings": files.map(|it| json!({"rfilename": it}))});
            (
                200,
                "Content-Type: application/json".into(),
                listing.to_string().into(),
            )
        }
        [
            owner @ ("tiny" | "adapters" | "gguf"),
            name,
            "resolve",
            _,
            ref file @ ..,
        ] => match fs::read(fixture(&format!("{owner}/{name}/{}", file.join("/")))) {
            Ok(body) => {
                let hash =
                    String::from_iter(Sha256::digest(&body).iter().map(|it| format!("{it:02x}")));
                (200, format!("ETag: \"{hash}\""), body)
            }
            Err(_) => (404, "X-Error-Code: EntryNotFound".into(), Vec::new()),
        },
        ["gated", ..] => (401, "X-Error-Code: GatedRepo".into(), Vec::new()),
        _ => (
            401,
            "X-Error-Message: Invalid username or password.".into(),
            Vec::new(),
        ),
    };
    if status == 200 && start > 0 && fault != Some(Fault::IgnoresRange) {
        (status, body) = (206, body.split_off(start));
    }
    let length = body.len();
    match fault {
        Some(Fault::Breaks | Fault::Stalls) => body.truncate(length / 3),
        Some(Fault::Corrupts) => body[length / 2] ^= 1,
        _ => {}
    }
    write!(stream, "HTTP/1.1 {status} -\r\n{header}\r\nX-Repo-Commit: {COMMIT}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n").unwrap();
    if head[0].starts_with("GET") {
        // A client that wants only a file's header hangs up.
        _ = stream.write_all(&body);
    }
    if fault == Some(Fault::Stalls) {
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(600));
            drop(stream);
        });
    }
}

#[test]
fn a_download_resumes_after_a_break_or_a_stall_and_waits_when_it_is_told_to() {
    use Fault::*;
    let whole = fs::read(fixture("tiny/smolvlm/model.safetensors")).unwrap();
    let (third, more) = (
        whole.len() / 3,
        whole.len() / 3 + (whole.len() - whole.len() / 3) / 3,
    );
    let limited = Limited("RateLimit: \"resolvers\";r=0;t=1");
    for (faults, starts) in [
        (&[Breaks, Stalls, limited][..], &[0, third, more, more][..]),
        (&[Breaks, IgnoresRange], &[0, third]),
        (&[Corrupts], &[0, 0]),
    ] {
        let (hub, scratch) = (Hub::with_faults(faults), Scratch::new());
        let mut pull = scratch.command(&["pull", "tiny/smolvlm", "--out", "out", "--json"]);
        pull.env("HF_HUB_DOWNLOAD_TIMEOUT", "2");
        let run = hub.run(pull);
        assert_eq!(
            run.stderr.contains("Waiting 1 s"),
            faults.contains(&limited),
            "{run:?}"
        );
        assert!(fs::read(scratch.path("out/tiny--smolvlm/model.safetensors")).unwrap() == whole);
        assert_eq!(hub.take_starts(), starts);
    }

    // What has arrived is kept for the next run.
    let hub = Hub::with_faults(&[Breaks, Limited("Retry-After: 3600")]);
    let scratch = Scratch::new();
    let pull = || hub.run(scratch.command(&["pull", "tiny/smolvlm", "--json"]));
    let failed = pull();
    assert!(
        failed.code == Some(1) && format!("{failed:?}").contains("3600 s"),
        "{failed:?}"
    );
    pull().json();
    assert_eq!(hub.take_starts(), [0, third, third]);
}

#[test]
fn a_hub_id_downloads_one_quantisation_and_its_tower() {
    let (hub, scratch) = (Hub::start(), Scratch::new());
    let ask =
        |model: &str| hub.run(scratch.ask_command(&["Hello", "--model", model, "--no-cache"]));
    let tokens = |model: &str| ask(model).json()["calls"][0]["logprobs"].clone();
    let offline = scratch.ask(&["Hello", "--model", "gguf/qwen3-vl:Q8_0"]);
    offline.fails_with(1, &["`vlrig pull gguf/qwen3-vl:Q8_0`"]);
    let plan = [
        "doctor",
        "--plan",
        "--gpu-gib",
        "12",
        "--json",
        "--model",
        "gguf/qwen3-vl:Q8_0",
    ];
    hub.run(scratch.command(&plan)).json();
    assert!(!scratch.path("hf/hub/models--gguf--qwen3-vl/blobs").exists());

    let expected = tokens(&fixture("gguf/qwen3-vl/model-Q8_0.gguf"));
    assert_eq!(tokens("gguf/qwen3-vl:q8_0"), expected);
    let is_other = |request: &String| request.contains("Q4_K_M") || request.contains("BF16");
    assert!(!hub.take_requests().iter().any(is_other));
    assert_eq!(tokens("gguf/qwen3-vl:Q8_0"), expected);
    assert_eq!(hub.take_requests(), [""; 0]);
    ask("gguf/qwen3-vl:Q6_K").fails_with(1, &["choose one", "Q4_K_M, Q8_0"]);

    hub.run(scratch.command(&["pull", "gguf/qwen3-vl:Q8_0", "--out", "out", "--json"]))
        .json();
    assert_eq!(tokens("out/gguf--qwen3-vl--Q8_0"), expected);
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
