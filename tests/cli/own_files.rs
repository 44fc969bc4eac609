//! No command replaces or removes a file that vlrig did not write.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use walkdir::WalkDir;

use crate::support::{Run, Scratch, fixture};
use crate::tool;

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    for name in [
        "pictures/wide.png",
        "pictures/tall.png",
        "speech/short.opus",
        "clip.mp4",
    ] {
        let copy = name.rsplit('/').next().unwrap();
        scratch.write(copy, fs::read(fixture(name)).unwrap());
    }
    scratch
}

fn run(scratch: &Scratch, line: &str) -> Run {
    match &Vec::from_iter(line.split(' '))[..] {
        ["tool", arguments @ ..] => tool::run(scratch, arguments),
        arguments => Run::of(&mut scratch.with_tiny_models(arguments, &[], &["--json"])),
    }
}

/// What `out` holds, apart from vlrig's list.
fn contents(scratch: &Scratch) -> BTreeMap<PathBuf, Vec<u8>> {
    let all = WalkDir::new(scratch.path("out")).into_iter().flatten();
    all.filter(|entry| !entry.file_name().to_string_lossy().starts_with(".vlrig-"))
        .filter_map(|entry| Some((entry.path().into(), fs::read(entry.path()).ok()?)))
        .collect()
}

#[test]
fn a_result_in_the_place_of_a_users_file_or_link_is_refused_and_nothing_changes() {
    for (line, name) in [
        ("frames short.opus --audio", "audio.wav"),
        ("frames wide.png", "picture.png"),
        (
            "frames clip.mp4 --frames 3 --at 0 --at 1",
            "frame-0000000.png",
        ),
        ("tool zoom wide.png --box 0,0,9,9", "result.json"),
        ("tool segment wide.png --box 0,0,9,9", "overlay.png"),
        ("tool depth wide.png", "depth.npy"),
    ] {
        let (scratch, line) = (scratch(), format!("{line} --out out"));
        let path = scratch.path(&format!("out/{name}"));
        let refuses = || {
            let before = contents(&scratch);
            run(&scratch, &line).fails_with(2, &[name, "did not write", "--out"]);
            assert_eq!(contents(&scratch), before, "{line}");
            fs::remove_file(&path).unwrap();
        };
        scratch.write(&format!("out/{name}"), "mine");
        refuses();
        symlink(scratch.path("tall.png"), &path).unwrap();
        refuses();

        // Its own it replaces, until the user has edited them.
        run(&scratch, &line).json();
        run(&scratch, &line.replace("wide", "tall")).json();
        fs::write(&path, "edited").unwrap();
        refuses();
    }
}

#[test]
fn an_input_is_kept_even_if_vlrig_wrote_it() {
    let scratch = scratch();
    run(&scratch, "tool zoom wide.png --box 0,0,60,60 --out out").json();
    let zoom = || fs::read(scratch.path("out/zoom.png")).unwrap();
    let before = zoom();
    run(&scratch, "tool zoom out/zoom.png --box 0,0,9,9 --out out").fails_with(2, &["being read"]);
    run(&scratch, "tool depth out/zoom.png --out out").json();
    assert_eq!(zoom(), before);
}

#[test]
fn a_tool_leaves_none_of_its_earlier_results_and_all_of_the_users() {
    let scratch = scratch();
    let boxes = "--box 0,0,9,9 --box 5,5,20,20 --box 9,9,30,30";
    run(
        &scratch,
        &format!("tool segment wide.png {boxes} --out out"),
    )
    .json();
    run(&scratch, "frames wide.png --out out").json();
    scratch.write("out/mask-3.png", "edited");
    scratch.write("out/mask-9.png", "mine");
    run(&scratch, "tool segment tall.png --box 0,0,9,9 --out out").json();
    let names = "mask-1.png mask-3.png mask-9.png overlay.png picture.png result.json".split(' ');
    assert_eq!(
        Vec::from_iter(contents(&scratch).into_keys()),
        Vec::from_iter(names.map(|name| scratch.path("out").join(name)))
    );
}

#[test]
fn pull_keeps_a_users_weights_and_config() {
    let scratch = Scratch::new();
    scratch.copy_model("smolvlm", "vlm");
    scratch.copy_model("siglip", "embedder");
    let pull = || {
        scratch.run(&Vec::from_iter(
            "pull --model vlm --embedder embedder --harness clip-knn --out out --json".split(' '),
        ))
    };
    for name in ["out/vlm/model.safetensors", "out/models.toml"] {
        scratch.write(name, "mine");
        pull().fails_with(2, &[name, "did not write"]);
        assert_eq!(fs::read(scratch.path(name)).unwrap(), b"mine");
        fs::remove_file(scratch.path(name)).unwrap();
    }
    assert_eq!(pull().json()["models"][0]["path"], "out/vlm");

    scratch.edit_json("vlm/config.json", |config| config["newer"] = true.into());
    pull().json();
    let copied = fs::read_to_string(scratch.path("out/vlm/config.json"));
    assert!(copied.unwrap().contains("newer"));
}

#[test]
fn a_run_that_is_begun_again_keeps_what_its_user_put_there() {
    let scratch = Scratch::new();
    scratch.write(
        "set.jsonl",
        r#"{"id": 1, "question": "?", "answer": "a", "media": "gone.png"}"#,
    );
    scratch.write("mine.js", "export const answer = () => 'a';");
    let eval = || run(&scratch, "eval set.jsonl --harness mine.js --out out");
    assert_eq!(eval().code, Some(1));
    let added = [
        "out/harness/notes.md",
        "out/pictures/holiday.jpg",
        "out/.lock",
    ];
    added.iter().for_each(|name| scratch.write(name, "mine"));
    assert!(eval().stderr.contains("1 of 1 items failed"));

    scratch.write("out/harness/mine.js", "mine");
    eval().fails_with(1, &["out/harness/mine.js", "not as vlrig wrote it"]);
    for name in added.iter().chain(&["out/harness/mine.js"]) {
        assert_eq!(fs::read(scratch.path(name)).unwrap(), b"mine");
    }
}
