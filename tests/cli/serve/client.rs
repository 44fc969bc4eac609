//! OpenAI's own Python client. Its tests are in `openai_client.py`.

use std::process::Command;

use super::rig::Served;
use crate::support::{Run, Scratch, fixture};

#[test]
fn the_official_python_client_works() {
    let scratch = Scratch::new();
    scratch.write("key", "secret");
    let model = fixture("tiny/qwen3-vl");
    let served = Served::within(scratch, &["--model", &model, "--key-file", "key"]);
    let root = env!("CARGO_MANIFEST_DIR");
    let run = Run::of(
        Command::new(format!("{root}/.ci/client-python"))
            .arg(format!("{root}/tests/cli/serve/openai_client.py"))
            .env("VLRIG_URL", &served.url),
    );
    assert_eq!(run.code, Some(0), "{}\n{}", run.stderr, served.log());
    assert!(!run.stderr.contains("Ran 0 tests"));
}
