//! What `-v` and `RUST_LOG` print, and what they never do.

use serde_json::json;

use crate::mock::{Server, completion, respond};
use crate::script::{Rig, answering};
use crate::support::{Run, Scratch, fixture};

/// The standard error of a command that must succeed.
#[track_caller]
fn log_of(command: &mut std::process::Command) -> String {
    let run = Run::of(command);
    run.json();
    run.stderr
}

fn lines<'a>(log: &'a str, words: &str) -> Vec<&'a str> {
    log.lines().filter(|line| line.contains(words)).collect()
}

/// The number that `line` gives for `field`.
#[track_caller]
fn number(line: &str, field: &str) -> u64 {
    let (_, rest) = line.split_once(&format!(" {field}=")).expect(line);
    let digits = rest.split([' ', '}']).next().unwrap();
    digits.parse().expect(line)
}

const DECODER: &str = r#"stage="decoder""#;

#[test]
fn each_level_adds_lines_and_the_default_has_none() {
    let rig = Rig::built_in("clip-knn");
    let command = |flags: &[&str]| {
        rig.command(&[&["--no-cache", "--frames", "2", "--pool", "4"], flags].concat())
    };
    let quiet = log_of(&mut command(&[]));
    assert_eq!(lines(&quiet, "warning: ").len(), quiet.lines().count());

    let info = log_of(command(&[]).env("RUST_LOG", "info"));
    for model in ["tiny/siglip", "tiny/smolvlm"] {
        let span = format!("load{{model={:?}}}: close", fixture(model));
        assert!(info.contains(&span), "{info}");
    }
    for job in ["ingest", "answer"] {
        let span = format!(r#"{job}{{harness="clip-knn"}}: close"#);
        assert_eq!(lines(&info, &span).len(), 1, "{info}");
    }
    assert!(!info.contains("DEBUG"), "{info}");

    let run = Run::of(&mut command(&["-v"]));
    let (call, debug) = (&run.json()["calls"][0], &run.stderr);
    for words in [
        r#"stage="forward""#,
        r#"stage="vision""#,
        r#"call{name="generate"}: close"#,
    ] {
        assert!(debug.contains(words), "{words} is not in {debug}");
    }
    let steps = lines(debug, DECODER);
    let sum = |field| steps.iter().map(|step| number(step, field)).sum::<u64>();
    assert_eq!(call["prompt_tokens"], sum("prefill_tokens"));
    // The last token of a reply is chosen, but never run.
    assert_eq!(call["reply_tokens"], sum("decode_tokens") + 1);
    assert!(!debug.contains("TRACE"), "{debug}");

    let trace = log_of(&mut command(&["-vv"]));
    assert!(
        trace.contains("TRACE") && !trace.contains(Rig::QUESTION),
        "{trace}"
    );
}

#[test]
fn steps_show_the_batch_filling_the_kv_cache_and_being_preempted() {
    // The cache holds about 2,700 tokens: most of these prompts, but not their replies too.
    let rig = Rig::with_harness(&answering(
        r#"const schema = { type: "string", pattern: "^9{9000}$" };
const ask = (_, index) => generate(index + "9".repeat(290), { schema });
return String((await Promise.all(Array.from({ length: 8 }, ask))).length);"#,
    ));
    rig.write("small.toml", "kv_cache_mib = 1\nmax_batch = 8");
    let flags = ["-v", "--config", "mine/small.toml", "--max-tokens", "150"];
    let log = log_of(&mut rig.command(&flags));
    let steps = lines(&log, DECODER);
    let most = |field| steps.iter().map(|step| number(step, field)).max().unwrap();
    assert!(most("batch") > 1 && most("decode_tokens") > 1, "{log}");
    assert!(
        (most("kv_blocks_total") * 9 / 10..=most("kv_blocks_total"))
            .contains(&most("kv_blocks_used")),
        "{log}"
    );
    let preempted = lines(&log, "preempted a sequence").len() as u64;
    assert!(preempted > 0, "{log}");
    assert_eq!(most("preemptions"), preempted);
}

#[test]
fn a_run_names_each_item() {
    let scratch = Scratch::new();
    let item = json!({"id": "first", "media": fixture("pictures/tall.png"), "question": "What?", "answer": "cat"});
    scratch.write("items.jsonl", item.to_string());
    let arguments = ["items.jsonl", "--out", "run", "--max-tokens", "2"];
    let log = log_of(&mut scratch.with_tiny_models(&["-v", "eval", "--json"], &[], &arguments));
    assert_eq!(lines(&log, r#"item{id="first"}: close"#).len(), 1, "{log}");
}

#[test]
fn a_retry_is_logged_without_the_prompt_the_key_or_other_crates_lines() {
    let quoting = json!({"error": {"message": format!("too busy for {}", Rig::QUESTION)}});
    let server = Server::start([
        respond(503, &["retry-after-ms: 1"], quoting),
        completion("Grey.", &[]),
    ]);
    let rig = Rig::with_harness(&answering("return generate(item.question);"));
    let mut command = rig.command(&["--model", "openai:far"]);
    command
        .env("OPENAI_BASE_URL", format!("{}/hidden/v1", server.url))
        .env("OPENAI_API_KEY", "sk-hidden-key")
        .env("RUST_LOG", "trace");
    let log = log_of(&mut command);
    let [retry] = lines(&log, "retrying a request").try_into().expect(&log);
    assert_eq!(number(retry, "retry"), 1);
    let statuses = lines(&log, "post{")
        .into_iter()
        .map(|line| number(line, "status"));
    assert_eq!(Vec::from_iter(statuses), [503, 200]);
    for secret in ["hidden", Rig::QUESTION, "Grey"] {
        assert!(!log.contains(secret), "{log}");
    }
    let is_ours = |line: &str| line.contains(": close time.busy=") || line == retry;
    assert!(log.lines().all(is_ours), "{log}");
}
