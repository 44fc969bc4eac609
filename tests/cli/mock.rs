//! A stand-in for a web service on loopback, which plays a script or answers through a closure.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

#[derive(Clone)]
pub enum Step {
    Respond {
        status: u16,
        headers: String,
        body: Vec<u8>,
    },
    /// Closes the connection part of the way through a reply.
    BreakOff,
    Hang,
    /// Sends a byte at a time for as long as the client listens.
    Trickle,
}

/// `headers` are whole lines, such as `Retry-After: 1`.
pub fn respond(status: u16, headers: &[&str], body: impl ToString) -> Step {
    respond_with_bytes(status, headers, body.to_string())
}

pub fn respond_with_bytes(status: u16, headers: &[&str], body: impl Into<Vec<u8>>) -> Step {
    Step::Respond {
        status,
        headers: headers.iter().flat_map(|line| [*line, "\r\n"]).collect(),
        body: body.into(),
    }
}

/// A reply of Chat Completions that says `text` and calls each `(name, arguments)`.
pub fn completion(text: &str, calls: &[(&str, Value)]) -> Step {
    let call = |(index, (name, arguments)): (usize, &(&str, Value))| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        json!({"id": format!("call_{index}"), "type": "function", "function": function})
    };
    let mut message = json!({"role": "assistant", "content": (!text.is_empty()).then_some(text)});
    let mut finish = "stop";
    if !calls.is_empty() {
        message["tool_calls"] = calls.iter().enumerate().map(call).collect();
        finish = "tool_calls";
    }
    let body = json!({
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    });
    respond(200, &[], body)
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The method and the path, such as `POST /v1/chat/completions`.
    pub target: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    /// Null unless the body is JSON.
    pub body: Value,
    pub bytes: Vec<u8>,
    pub arrived: Instant,
}

impl Request {
    pub fn method(&self) -> &str {
        self.target.split_once(' ').unwrap().0
    }

    /// With its query.
    pub fn path(&self) -> &str {
        self.target.split_once(' ').unwrap().1
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Answers each request with the next step, and repeats the last.
    pub fn start(steps: impl Into<Vec<Step>>) -> Self {
        let (steps, played) = (steps.into(), AtomicUsize::new(0));
        Self::answering(move |_| steps[played.fetch_add(1, SeqCst).min(steps.len() - 1)].clone())
    }

    /// Each request has a thread of its own, so `answer` may wait for another to arrive.
    pub fn answering(answer: impl Fn(&Request) -> Step + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let (answer, requests) = (Arc::new(answer), server.requests.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (answer, requests) = (answer.clone(), requests.clone());
                thread::spawn(move || {
                    let request = read_request(&stream)?;
                    requests.lock().unwrap().push(request.clone());
                    // The client may hang up at any point, and several tests expect it to.
                    play(&answer(&request), stream).ok()
                });
            }
        });
        server
    }

    /// Points `command` at this server for all hosted models, without the user's own accounts.
    pub fn host_models<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for name in [
            "OPENAI_API_KEY",
            "OPENAI_ORG_ID",
            "OPENAI_PROJECT_ID",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_AUTH_TOKEN",
        ] {
            command.env_remove(name);
        }
        command
            .env("OPENAI_BASE_URL", format!("{}/v1", self.url))
            .env("ANTHROPIC_BASE_URL", &self.url)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = (reader.by_ref().lines().map_while(Result::ok))
        .take_while(|line| !line.is_empty())
        .collect();
    let headers: HashMap<_, _> = (head.iter().filter_map(|line| line.split_once(": ")))
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let length = headers.get("content-length");
    let mut bytes = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut bytes).ok()?;
    Some(Request {
        target: head.first()?.trim_end_matches(" HTTP/1.1").to_owned(),
        headers,
        body: serde_json::from_slice(&bytes).unwrap_or_default(),
        bytes,
        arrived: Instant::now(),
    })
}

fn play(step: &Step, mut stream: TcpStream) -> io::Result<()> {
    const UNFINISHED: &[u8] = b"HTTP/1.1 200 -\r\nContent-Length: 1000000\r\n\r\n{";
    match step {
        Step::Respond {
            status,
            headers,
            body,
        } => {
            let head = format!(
                "HTTP/1.1 {status} -\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            stream.write_all(&[head.as_bytes(), body].concat())
        }
        Step::BreakOff => stream.write_all(UNFINISHED),
        Step::Hang => stream.read_to_end(&mut Vec::new()).map(drop),
        Step::Trickle => {
            stream.write_all(UNFINISHED)?;
            loop {
                thread::sleep(Duration::from_millis(50));
                stream.write_all(b" ")?;
            }
        }
    }
}

/// A port that refuses connections, and that no other test can take while this lives.
pub struct ClosedPort {
    pub url: String,
    _holders: (TcpListener, TcpStream),
}

impl ClosedPort {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        Self {
            url: format!("http://{}", stream.local_addr().unwrap()),
            _holders: (listener, stream),
        }
    }
}
