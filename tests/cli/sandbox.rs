//! Scripts that misbehave end their question, say why and where, and leave nothing running.

#[cfg(target_os = "linux")]
mod process;

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::script::{Rig, answering};

/// Runs `body` as `answer`, and checks that it fails for `cause`, quoting the line marked `// <-`.
#[track_caller]
fn assert_ends(body: &str, flags: &[&str], cause: &str) {
    let source = answering(body);
    let error = Rig::with_harness(&source).harness_error(flags);
    let headline = error.lines().next().unwrap();
    assert!(headline.contains(cause), "{error}");
    if let Some((text, line)) = source
        .lines()
        .zip(1..)
        .find(|(text, _)| text.ends_with("// <-"))
    {
        assert!(
            headline.starts_with(&format!("harness.js:{line}: ")),
            "line {line}: {error}"
        );
        assert!(error.contains(text.trim()), "{error}");
    }
}

const BRIEF: &[&str] = &["--script-timeout", "1"];
const PATIENT: &[&str] = &["--script-timeout", "120"];

#[test]
fn an_endless_loop_times_out_at_its_line() {
    assert_ends(
        "console.log(1);\nlet turns = 0;\nwhile (true) turns++; // <-",
        BRIEF,
        "timed out after 1 s",
    );
}

#[test]
fn a_timeout_cannot_be_caught() {
    assert_ends(
        "try {\n  for (;;) {} // <-\n} catch {}\nreturn 'fine';",
        BRIEF,
        "timed out",
    );
}

#[test]
fn a_loop_that_swallows_the_interrupt_times_out() {
    assert_ends(
        "for (;;) new Promise(() => { for (;;) {} }); // <-",
        BRIEF,
        "timed out",
    );
}

#[test]
fn a_native_function_that_ignores_the_interrupt_is_killed() {
    assert_ends(r#"new Array(4e9).join("");"#, BRIEF, "timed out");
}

#[test]
fn endless_promises_and_backtracking_time_out() {
    assert_ends("for (;;) await null;", BRIEF, "timed out");
    assert_ends(
        r#"/(a+)+$/.test("a".repeat(60) + "b"); // <-"#,
        BRIEF,
        "timed out",
    );
}

#[test]
fn endless_allocation_runs_out_of_memory() {
    assert_ends(
        "const kept = [];\nfor (;;) kept.push(new Uint8Array(1 << 20)); // <-",
        PATIENT,
        "out of memory",
    );
    assert_ends(
        "let text = 'x';\nfor (;;) text += text; // <-",
        PATIENT,
        "memory",
    );
}

#[test]
fn running_out_of_memory_cannot_be_caught() {
    assert_ends(
        "try { new ArrayBuffer(2 ** 30); } catch {}\nreturn 'fine';",
        &[],
        "out of memory",
    );
}

#[test]
fn endless_recursion_overflows_the_stack() {
    assert_ends(
        "const down = (n) => down(n + 1) + 1; // <-\ndown(0);",
        &[],
        "recursion",
    );
    assert_ends(
        "const down = async () => await down(); // <-\nawait down();",
        &[],
        "recursion",
    );
}

#[test]
fn what_is_thrown_is_reported() {
    assert_ends(
        "await null;\nthrow new RangeError('no frames'); // <-",
        &[],
        "RangeError: no frames",
    );
    assert_ends("item.question.shout(); // <-", &[], "not a function");
    assert_ends("throw { code: 7 };", &[], r#"threw {"code":7}"#);
}

#[test]
fn an_error_in_the_library_is_placed_at_its_caller() {
    assert_ends("lettered(Array(27).fill('x')); // <-", &[], "27 options");
}

#[test]
fn wrong_arguments_are_named() {
    assert_ends(
        "video.frames([video.frameCount]); // <-",
        &[],
        "must be from 0 to 99, not 100",
    );
    assert_ends(
        "video.framesAt([NaN]); // <-",
        &[],
        "finite number, not NaN",
    );
    assert_ends(
        "await generate([await embed('x'), 'x']); // <-",
        &[],
        "an image or a video, not an instance of Embeddings",
    );
    assert_ends(
        "await generate([{ kind: 'frame', index: 0 }]); // <-",
        &[],
        "a text, an image or a video",
    );
    assert_ends(
        "await generate('x', { max_tokens: 1 }); // <-",
        &[],
        "no option \"max_tokens\"",
    );
    assert_ends(
        "await nearest(embed('x'), embed('y'), 1); // <-",
        &[],
        "await missing",
    );
}

#[test]
fn a_promise_that_never_settles_is_noticed_without_waiting() {
    assert_ends("await new Promise(() => {});", PATIENT, "never settle");
}

#[test]
fn an_unhandled_rejection_spoils_the_reply() {
    assert_ends(
        "Promise.reject(new Error('lost')); // <-\nreturn 'fine';",
        &[],
        "unhandled rejection",
    );
}

#[test]
fn a_rejection_may_be_handled_late() {
    let body = "const early = Promise.reject(new Error('kept'));
await generate('Hello');
return early.catch((error) => error.message);";
    assert_eq!(Rig::with_harness(&answering(body)).ok(&[])["reply"], "kept");
}

#[test]
fn a_wrong_return_value_is_described() {
    assert_ends("", &[], "not undefined");
    assert_ends(
        "return { answer: 'A' };",
        &[],
        "not an object with keys [answer]",
    );
    assert_ends("return { reply: generate('x') };", &[], "await missing");
    assert_ends(
        "const details = {};\ndetails.self = details;\nreturn { reply: 'A', details };",
        &[],
        "circular",
    );
}

#[test]
fn a_harness_that_cannot_load_says_why() {
    let refusal = |source| Rig::with_harness(source).refusal(BRIEF, 1);
    let error = refusal("export function answer() {\n  return 1 +* 2;\n}");
    assert!(
        error.contains("harness.js:2: SyntaxError") && error.contains("1 +* 2"),
        "{error}"
    );
    assert!(refusal("export const reply = 1;").contains("`answer` must be a function"));
    assert!(refusal("const a = 1;\nwhile (a) {}").contains("harness.js:2: the script timed out"));
}

#[test]
fn a_flood_of_logs_is_cut_short() {
    let body = "console.log('x'.repeat(1e6));\nfor (let i = 1; i < 1500; i++) console.log(i, { i });\nreturn 'fine';";
    let outcome = Rig::with_harness(&answering(body)).ok(PATIENT);
    let logs = outcome["logs"].as_array().unwrap();
    assert!(logs[0].as_str().unwrap().len() < 5000);
    assert_eq!(logs[1], r#"1 {"i":1}"#);
    assert_eq!(logs[1000..], ["(500 more lines were dropped)"]);
    assert_ends("for (;;) console.log('again'); // <-", BRIEF, "timed out");
}

#[test]
fn huge_messages_are_refused() {
    assert_ends("return 'x'.repeat(17 << 20);", PATIENT, "limit of 16 MiB");
    assert_ends(
        "await generate('x'.repeat(17 << 20)).catch(() => {});\nreturn 'fine';",
        PATIENT,
        "limit of 16 MiB",
    );
}

#[test]
fn endless_calls_reach_the_call_limit() {
    let body = "const one = await embed('x');\nfor (;;) await similarities(one, one).catch(() => {}); // <-";
    assert_ends(body, PATIENT, "limit of 1000 calls");
}

#[test]
fn exceeding_k_cannot_be_caught() {
    let body = "try {\n  await generate([...video.frames([0, 1, 2]), 'x']); // <-\n} catch {}\nreturn 'fine';";
    assert_ends(
        body,
        &["--frames", "2"],
        "3 images exceeds the frame budget of K = 2",
    );
}

#[test]
fn k_holds_for_each_request_and_max_tokens_for_each_reply() {
    let body = "const shown = video.frames([0, 1]);
await generate([...shown, 'Hello'], { maxTokens: 1 });
return generate([...shown, 'Hello'], { maxTokens: 1000 });";
    let outcome = Rig::with_harness(&answering(body)).ok(&["--frames", "2"]);
    let tokens = |call: usize| {
        outcome["calls"][call]["token_ids"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([tokens(0), tokens(1)], [1, Rig::MAX_TOKENS]);
}

#[test]
fn a_refused_request_can_be_caught_and_is_logged() {
    let too_long = "generate('one two three '.repeat(30000))";
    let error = Rig::with_harness(&answering(&format!("await {too_long};"))).harness_error(&[]);
    assert!(
        error.starts_with("harness.js:")
            && error.contains("RequestError")
            && error.lines().count() == 1,
        "{error}"
    );

    let body =
        format!("return {too_long}.catch((error) => String(error instanceof RequestError));");
    let outcome = Rig::with_harness(&answering(&body)).ok(&[]);
    assert_eq!(outcome["reply"], "true");
    assert!(
        outcome["logs"][0]
            .as_str()
            .unwrap()
            .starts_with("RequestError")
    );
}

#[test]
fn imports_stay_within_the_folder() {
    let rig = Rig::with_harness("");
    fs::write(rig.folder().join("../outside.js"), "export default 1;").unwrap();
    fs::write(rig.folder().join("labels.json"), "{}").unwrap();
    symlink("../outside.js", rig.folder().join("link.js")).unwrap();
    symlink("..", rig.folder().join("up")).unwrap();
    symlink("labels.json", rig.folder().join("labels.txt")).unwrap();
    let absolute = rig.folder().parent().unwrap().join("outside.js");

    for (specifier, reason) in [
        ("../outside.js", "outside the harness's folder"),
        ("./sub/../../outside.js", "outside the harness's folder"),
        (absolute.to_str().unwrap(), "outside the harness's folder"),
        ("./link.js", "leads outside"),
        ("./up/outside.js", "leads outside"),
        ("./labels.json", "only .js"),
        ("./labels.txt", "only .js"),
        ("./missing.js", "no such file"),
        ("node:fs", "no such module"),
        ("vlrig/host/channel", "no such module"),
    ] {
        rig.write(
            "harness.js",
            &format!("// First line.\nimport '{specifier}';"),
        );
        let error = rig.refusal(&[], 1);
        let headline = format!("harness.js:2: cannot import \"{specifier}\"");
        assert!(
            error.contains(&headline) && error.contains(reason),
            "{error}"
        );
    }
    assert_ends(
        "await import('../outside.js').catch(() => {}); // <-\nreturn 'fine';",
        &[],
        "outside",
    );
}

#[test]
fn a_script_has_no_clock_and_learns_no_file_name() {
    let body = "return { reply: '', details: { item, globals: [typeof Date, typeof performance, typeof setTimeout] } };";
    let details = &Rig::with_harness(&answering(body)).ok(&[])["details"];
    assert_eq!(
        details["globals"],
        json!(["undefined", "undefined", "undefined"])
    );
    let video = json!({
        "kind": "video", "width": 64, "height": 48, "start": 0, "duration": 10, "frameCount": 100, "fps": 10, "hasAudio": false,
    });
    assert_eq!(
        details["item"],
        json!({ "question": Rig::QUESTION, "options": [], "media": [video], "history": [] })
    );
}

#[test]
fn memory_is_read_only_and_holds_only_what_survives_json() {
    let harness = |memory| {
        format!(
            "export const ingest = () => ({memory});\n{}",
            answering("memory.seen[0].n = 2;")
        )
    };
    assert!(
        Rig::with_harness(&harness("{ seen: [{ n: 1 }] }"))
            .harness_error(&[])
            .contains("read-only")
    );
    let error = Rig::with_harness(&harness("{ seen: new Map() }")).harness_error(&[]);
    assert!(error.contains("Map under \"seen\""), "{error}");
}
