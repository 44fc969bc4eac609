//! Runs `vlrig ask` on the tiny checkpoints with a harness that a test writes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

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

/// A harness, the media that it is asked about and a cache of its own.
pub struct Rig {
    scratch: TempDir,
    harness: PathBuf,
    media: Vec<PathBuf>,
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
            scratch: TempDir::new().unwrap(),
            harness: name.into(),
            media: Vec::new(),
        };
        rig.about(&[Self::CLIP])
    }

    /// A folder whose `harness.js` is `source`.
    pub fn with_harness(source: &str) -> Self {
        let mut rig = Self::built_in("");
        rig.harness = rig.scratch.path().join("mine");
        rig.write("harness.js", source);
        rig
    }

    pub fn about(mut self, media: &[&str]) -> Self {
        self.media = media
            .iter()
            .map(|name| Path::new(env!("CARGO_MANIFEST_DIR")).join(name))
            .collect();
        self
    }

    pub fn folder(&self) -> &Path {
        &self.harness
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tiny");
        let mut command = Command::new(env!("CARGO_BIN_EXE_vlrig"));
        command
            .arg("ask")
            .args(&self.media)
            .arg(Self::QUESTION)
            .args(flags);
        command.arg("--harness").arg(&self.harness);
        command.arg("--model").arg(tiny.join("smolvlm"));
        command.arg("--embedder").arg(tiny.join("siglip"));
        command
            .arg("--cache-dir")
            .arg(self.scratch.path().join("cache"));
        command.args(["--json", "--offline", "--device", "cpu"]);
        command.args(["--max-tokens", &Self::MAX_TOKENS.to_string()]);
        command
    }

    /// The outcome of a question that must be answered.
    #[track_caller]
    pub fn ok(&self, flags: &[&str]) -> Value {
        let outcome: Value = serde_json::from_slice(&self.run(flags, 0).0).unwrap();
        assert_eq!(outcome["status"], "ok");
        outcome
    }

    /// The message of a question that must end as the harness's error.
    #[track_caller]
    pub fn harness_error(&self, flags: &[&str]) -> String {
        let (stdout, stderr) = self.run(flags, 1);
        let outcome: Value = serde_json::from_slice(&stdout).expect(&stderr);
        assert_eq!(outcome["status"], "harness_error", "{stderr}");
        assert!(outcome["reply"].is_null());
        let error = outcome["error"].as_str().unwrap();
        assert!(stderr.contains(error), "{stderr}");
        error.to_owned()
    }

    /// The standard error of a run that must exit with `status`.
    #[track_caller]
    pub fn refusal(&self, flags: &[&str], status: i32) -> String {
        self.run(flags, status).1
    }

    #[track_caller]
    fn run(&self, flags: &[&str], status: i32) -> (Vec<u8>, String) {
        let output = self.command(flags).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{stderr}");
        (output.stdout, stderr)
    }
}
