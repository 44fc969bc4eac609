//! `vlrig harness new`, `harness check` and `completions`.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Run, Scratch};

fn check(scratch: &Scratch, arguments: &[&str]) -> Run {
    let defaults = [["--max-tokens", "3"], ["--frames", "2"], ["--pool", "4"]];
    Run::of(&mut scratch.with_tiny_models(&["harness", "check"], &defaults, arguments))
}

#[test]
fn a_new_harness_answers_about_a_video_and_a_picture() {
    let scratch = Scratch::new();
    // With a built-in's name, which must not be what is checked.
    let made = scratch.run(&["harness", "new", "aks", "--json"]).json();
    assert_eq!(made["harness"], "./aks");
    let types = fs::read_to_string(scratch.path("aks/vlrig.d.ts")).unwrap();
    assert_eq!(types, scratch.run(&["harness", "api"]).stdout);
    assert!(scratch.path("aks/.vlrig/video.js").exists());

    scratch.write("aks/prompt.txt", "Look twice.");
    let checked = check(&scratch, &["./aks", "--json"]).json();
    assert_eq!(checked["files"], json!(["harness.js", "prompt.txt"]));
    let prompt = checked["trial"]["calls"][0]["prompt"].as_str().unwrap();
    let start = "Look twice.[0.0s]<frame 0.00s>[5.0s]<frame 5.00s>Question: ";
    assert!(prompt.starts_with(start), "{prompt}");

    let checked = check(&scratch, &["./aks", "--json", "--sample", "picture"]).json();
    let prompt = checked["trial"]["calls"][0]["prompt"].as_str().unwrap();
    assert!(prompt.starts_with("Look twice.<picture>"), "{prompt}");
}

#[test]
fn a_copy_of_any_built_in_loads_with_its_params() {
    let scratch = Scratch::new();
    let listed = scratch.run(&["harness", "list", "--json"]).json();
    for built_in in listed["harnesses"].as_array().unwrap() {
        let name = built_in["name"].as_str().unwrap();
        let folder = format!("copies/{name}");
        (scratch.run(&["harness", "new", &folder, "--from", name, "--json"])).json();
        // No model is named, and none can be downloaded.
        let load = |spec| scratch.run(&["harness", "check", spec, "--sample", "none", "--json"]);
        assert_eq!(load(&folder).json()["params"], load(name).json()["params"]);
    }
}

#[test]
fn nothing_is_overwritten() {
    let scratch = Scratch::new();
    scratch.write("mine/notes.txt", "mine");
    scratch.write("file", "mine");
    for name in ["mine", "file"] {
        (scratch.run(&["harness", "new", name])).fails_with(1, &[name, "already exists"]);
    }
    assert_eq!(fs::read_dir(scratch.path("mine")).unwrap().count(), 1);
    assert_eq!(fs::read(scratch.path("file")).unwrap(), b"mine");

    let run = scratch.run(&["harness", "new", "other", "--from", "nonesuch"]);
    assert_eq!((run.code, scratch.path("other").exists()), (Some(2), false));

    fs::create_dir(scratch.path("it's empty")).unwrap();
    let run = scratch.run(&["harness", "new", "it's empty"]);
    assert!(
        run.stdout.ends_with("check './it'\\''s empty'\n"),
        "{run:?}"
    );
}

#[test]
fn a_mistake_is_shown_at_its_line() {
    let scratch = Scratch::new();
    scratch.run(&["harness", "new", "mine", "--json"]).json();
    let source = fs::read_to_string(scratch.path("mine/harness.js")).unwrap();
    for (right, wrong, cause) in [
        ("const shown =", "const shown ==", "SyntaxError"),
        ("\"vlrig/prompt\"", "\"vlrig/promt\"", "no such module"),
        ("\"./prompt.txt\"", "\"./promt.txt\"", "no such file"),
        ("default: true", "default: 1", "must be true or false"),
        ("item.media", "item.medai", "TypeError"),
    ] {
        scratch.write("mine/harness.js", source.replace(right, wrong));
        let line = 1 + source.lines().position(|it| it.contains(right)).unwrap();
        let run = check(&scratch, &["mine"]);
        let place = format!("error: harness.js:{line}: ");
        assert_eq!(run.code, Some(1), "{run:?}");
        for part in [&place, cause, wrong] {
            assert!(run.stderr.contains(part), "{part} is not in {run:?}");
        }
    }
    scratch.write("mine/harness.js", source.replace("answer(", "anwser("));
    check(&scratch, &["mine"]).fails_with(1, &["harness.js", "`answer`", "a function"]);
}

#[test]
fn the_sample_has_one_right_answer() {
    let scratch = Scratch::new();
    scratch.write(
        "says.js",
        r#"import { settings } from "vlrig";
        export const params = { text: { type: "string", default: "" } };
        export const answer = () => settings(params).text;"#,
    );
    let verdicts = ["A", "B", "C", "D", "dunno"].map(|text| {
        let run = check(&scratch, &["says.js", "--param", &format!("text={text}")]);
        assert_eq!(run.code, Some(0), "{run:?}");
        run.stdout
    });
    let count = |words| verdicts.iter().filter(|it| it.contains(words)).count();
    let words = ["is right", "the answer is", "chooses none"];
    assert_eq!(words.map(count), [1, 3, 1]);
}

#[test]
fn bash_completes_commands_and_flags() {
    let scratch = Scratch::new();
    scratch.write("vlrig.bash", scratch.run(&["completions", "bash"]).stdout);
    let complete = |line: &str| {
        let script = r#"source "$0"; COMP_WORDS=(vlrig "$@"); COMP_CWORD=$#
            _vlrig vlrig "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", script]).arg(scratch.path("vlrig.bash"));
        Run::of(bash.args(line.split(' '))).stdout
    };
    assert_eq!(complete("transc"), "transcribe\n");
    assert_eq!(complete("harness ch"), "check\n");
    assert_eq!(complete("eval --sha"), "--shard\n");
    assert_eq!(complete("harness new --from clip-"), "clip-knn\n");

    for (shell, start) in [("zsh", "#compdef vlrig"), ("fish", "complete -c vlrig")] {
        assert!(scratch.run(&["completions", shell]).stdout.contains(start));
    }
}
