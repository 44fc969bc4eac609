//! Drives headless Chromium by the DevTools protocol, over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

/// Only so that a hung browser fails its test.
const PATIENCE: Duration = Duration::from_secs(180);

/// An open page. Every step fails if the page has logged, thrown or requested anything.
pub struct Browser {
    chromium: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    sent: u64,
    url: String,
    complaints: Vec<String>,
    profile: TempDir,
}

impl Browser {
    pub fn open(page: &Path, fragment: &str) -> Self {
        Self::visit(&format!("file://{}", page.display()), fragment)
    }

    /// If `url` ends with a slash, the page may request what is under it.
    pub fn visit(url: &str, fragment: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        // Chromium reads descriptor 3 and writes 4. Its sandbox refuses to run as root.
        let launch = r#"[ "$(id -u)" != 0 ] || set -- --no-sandbox "$@"; exec chromium "$@" 3<&0 4>&1 </dev/null >&2"#;
        let mut chromium = Command::new("sh")
            .args([
                "-c",
                launch,
                "sh",
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-sync",
            ])
            .args(["--remote-debugging-pipe", "--window-size=1280,900"])
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(profile.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let (output, (sender, messages)) = (
            BufReader::new(chromium.stdout.take().unwrap()),
            mpsc::channel(),
        );
        thread::spawn(move || {
            let mut lines = output.split(0).map_while(Result::ok);
            _ = lines.try_for_each(|line| sender.send(serde_json::from_slice(&line).unwrap()));
        });
        let mut browser = Self {
            chromium,
            messages,
            session: None,
            sent: 0,
            url: url.into(),
            complaints: Vec::new(),
            profile,
        };

        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attached = browser.call(
            "Target.attachToTarget",
            json!({ "targetId": target["targetId"], "flatten": true }),
        );
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            json!({ "enabled": true }),
        );
        browser.call(
            "Page.navigate",
            json!({ "url": format!("{}#{fragment}", browser.url) }),
        );
        browser.eval("document.readyState === 'complete' || new Promise((done) => addEventListener('load', () => done()))");
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut request = json!({ "id": self.sent, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        _ = self
            .chromium
            .stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{request}\0").as_bytes());
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).unwrap_or_else(|error| {
                let log = fs::read_to_string(self.profile.path().join("log")).unwrap();
                panic!("chromium did not answer {method} ({error}); `.ci/install test` installs it\n{log}")
            });
            if message["id"] == self.sent {
                assert!(message["error"].is_null(), "{request}: {message}");
                return message["result"].take();
            }
            let is_foreign = |url: &str| {
                let is_under = self.url.ends_with('/') && url.starts_with(&self.url);
                !(url.starts_with("data:")
                    || url.starts_with("blob:")
                    || url == self.url
                    || is_under)
            };
            let is_complaint = match message["method"].as_str().unwrap_or_default() {
                "Runtime.exceptionThrown"
                | "Runtime.consoleAPICalled"
                | "Log.entryAdded"
                | "Page.javascriptDialogOpening" => true,
                "Network.requestWillBeSent" => message["params"]["request"]["url"]
                    .as_str()
                    .is_some_and(is_foreign),
                _ => false,
            };
            if is_complaint {
                self.complaints.push(message.to_string());
            }
        }
    }

    /// Runs `script` and lets the page react. Returns its value, and what the page complained of.
    pub fn attempt(&mut self, script: &str) -> (Value, Vec<String>) {
        let mut evaluate = |script: &str| {
            self.call(
                "Runtime.evaluate",
                json!({ "expression": script, "returnByValue": true, "awaitPromise": true }),
            )
        };
        let mut answer = evaluate(script);
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        evaluate(
            "new Promise((done) => setTimeout(() => requestAnimationFrame(() => setTimeout(done))))",
        );
        (
            answer["result"]["value"].take(),
            std::mem::take(&mut self.complaints),
        )
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let (value, complaints) = self.attempt(script);
        assert!(complaints.is_empty(), "after {script}: {complaints:#?}");
        value
    }

    /// The text of each element that fits.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!(
            "Array.from(document.querySelectorAll({}), (element) => element.textContent)",
            json!(selector)
        );
        serde_json::from_value(self.eval(&script)).unwrap()
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.eval(&format!(
            "document.querySelector({}).click()",
            json!(selector)
        ));
    }

    #[track_caller]
    pub fn go(&mut self, fragment: &str) {
        self.eval(&format!("location.hash = {}", json!(fragment)));
    }

    /// Sets a filter as a user would.
    #[track_caller]
    pub fn choose(&mut self, name: &str, value: &str) {
        self.eval(&format!(
            "{{ const field = document.querySelector('[name={name}]'); field.value = {}; \
             for (const kind of ['input', 'change']) field.dispatchEvent(new Event(kind)); }}",
            json!(value)
        ));
    }

    #[track_caller]
    pub fn press(&mut self, key: &str) {
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({ "type": kind, "key": key }),
            );
        }
        self.eval("0");
    }

    /// Opens every disclosure, and those inside them.
    #[track_caller]
    pub fn unfold(&mut self) {
        while self.eval("Array.from(document.querySelectorAll('details:not([open])'), (fold) => fold.open = true).length") != 0 {}
    }

    pub fn resize(&mut self, width: u32) {
        let size =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
        self.eval("0");
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe closes.
    fn drop(&mut self) {
        drop(self.chromium.stdin.take());
        if thread::panicking() {
            _ = self.chromium.kill();
        }
        _ = self.chromium.wait();
    }
}
