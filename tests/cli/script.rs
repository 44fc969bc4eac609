//! Runs `vlrig ask` on the tiny checkpoints with a harness that a test writes.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::{Run, Scratch};

/// A harness whose `answer` has this body, with the host API and the library in scope.
pub fn answering(body: &str) -> String {
    let body: String = body.lines().map(|line| format!("  {line}\n")).collect();
    format!(
        r#"import {{ embed, generate, nearest, RequestError, similarities }} from "vlrig";
import {{ keyframes }} from "vlrig/harnesses/aks";
import {{ lettered }} from "vlrig/prompt";
import {{ pool, uniform }} from "vlrig/video";

export async function answer(item, memory) {{
  const [video] = item.media;
{body}}}
"#
    )
}

/// A harness, and the media that it is asked about.
pub struct Rig {
    scratch: Scratch,
    harness: String,
    media: Vec<String>,
}

impl Rig {
    /// 100 frames of 64 by 48 pixels, in 10 s.
    pub const CLIP: &str = "harness/runtime/tests/fixtures/clip.mp4";
    /// Ten frames; frame n appears at n² / 10 s.
    pub const UNEVEN: &str = "harness/runtime/tests/fixtures/uneven.mp4";
    pub const SOUND: &str = "harness/runtime/tests/fixtures/tone.wav";
    pub const PICTURE: &str = "tests/fixtures/pictures/tall.png";
    pub const QUESTION: &str = "What color is the cat?";
    pub const MAX_TOKENS: usize = 3;

    pub fn built_in(name: &str) -> Self {
        let rig = Self {
            scratch: Scratch::new(),
            harness: name.into(),
            media: Vec::new(),
        };
        rig.about(&[Self::CLIP])
    }

    /// A folder whose `harness.js` is `source`.
    pub fn with_harness(source: &str) -> Self {
        let rig = Self::built_in("mine");
        rig.write("harness.js", source);
        rig
    }

    pub fn about(mut self, media: &[&str]) -> Self {
        let in_checkout = |name| format!("{}/{name}", env!("CARGO_MANIFEST_DIR"));
        self.media = media.iter().map(in_checkout).collect();
        self
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path(&self.harness)
    }

    pub fn write(&self, name: &str, text: &str) {
        self.scratch
            .write(&format!("{}/{name}", self.harness), text);
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        let max_tokens = Self::MAX_TOKENS.to_string();
        let mut command = self.scratch.with_tiny_models(
            &["ask", "--json", "--harness", &self.harness],
            &[["--max-tokens", &max_tokens]],
            flags,
        );
        command.args(&self.media).arg(Self::QUESTION);
        command
    }

    /// The outcome of a question that must be answered.
    #[track_caller]
    pub fn ok(&self, flags: &[&str]) -> Value {
        Run::of(&mut self.command(flags)).json()
    }

    /// The message of a question that must end as the harness's error.
    #[track_caller]
    pub fn harness_error(&self, flags: &[&str]) -> String {
        let run = self.failing(flags, 1);
        let outcome: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        assert_eq!(outcome["status"], "harness_error", "{run:?}");
        assert!(outcome["reply"].is_null());
        let error = outcome["error"].as_str().unwrap();
        assert!(run.stderr.contains(error), "{run:?}");
        error.to_owned()
    }

    /// The standard error of a run that must exit with `code`.
    #[track_caller]
    pub fn refusal(&self, flags: &[&str], code: i32) -> String {
        self.failing(flags, code).stderr
    }

    #[track_caller]
    fn failing(&self, flags: &[&str], code: i32) -> Run {
        let run = Run::of(&mut self.command(flags));
        assert_eq!(run.code, Some(code), "{run:?}");
        run
    }
}
