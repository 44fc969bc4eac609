//! Config files: their place among the layers, and what they refuse.

use crate::support::{Scratch, fixture};

#[test]
fn flags_beat_the_file_which_beats_the_preset() {
    let scratch = Scratch::new();
    scratch.write(
        "run.toml",
        "\u{feff}# Saved on Windows\r\n\r\nharness = 'Uniform'\r\nframes = 3\r\n",
    );
    let shown = |more: &[&str]| {
        let result = scratch
            .ask(&[&[&fixture("sample.mp4"), "What?", "--device", "cpu"], more].concat())
            .json();
        (
            result["harness"].to_string(),
            result["calls"][0]["frame_times"].as_array().unwrap().len(),
        )
    };
    assert_eq!(shown(&[]).0, r#""auto""#);
    assert_eq!(
        shown(&["--harness", "clip-knn"]),
        (r#""clip-knn""#.into(), 4)
    );
    assert_eq!(shown(&["--config", "run.toml"]), (r#""Uniform""#.into(), 3));
    assert_eq!(
        shown(&["--config", "run.toml", "--frames", "2"]),
        (r#""Uniform""#.into(), 2)
    );
}

#[test]
fn paths_are_relative_to_the_file_and_params_merge_by_name() {
    let scratch = Scratch::new();
    scratch.write(
        "project/mine.js",
        "import { settings } from 'vlrig';
         export const params = { a: { type: 'integer', default: 0 }, b: { type: 'integer', default: 0 } };
         export const answer = () => `${settings(params).a} ${settings(params).b}`;",
    );
    scratch.write(
        "project/run.toml",
        "harness = 'mine.js'\n[params]\na = 1\nb = 2\n",
    );
    let result = scratch
        .ask(&["What?", "--config", "project/run.toml", "--param", "b=5"])
        .json();
    assert_eq!(result["answer"], "1 5");
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let scratch = Scratch::new();
    for (text, words) in [
        (
            "pool = 8\nframe = 4\n",
            &["run.toml:2", "unknown field `frame`", "`frames`"][..],
        ),
        ("frames = 0\n", &["run.toml:1", "frames = 0"]),
        ("frames = 'many'\n", &["run.toml:1", "many"]),
        ("\nmodel = \n", &["run.toml:2"]),
        ("version = 2\n", &["run.toml", "version = 2", "upgrade"]),
        ("device = 'gpu'\n", &["run.toml", "\"gpu\""]),
    ] {
        scratch.write("run.toml", text);
        scratch
            .ask(&["What?", "--config", "run.toml"])
            .fails_with(2, words);
    }
    scratch
        .ask(&["What?", "--config", "absent.toml"])
        .fails_with(2, &["absent.toml"]);
}

#[test]
fn a_bad_value_is_refused_although_a_flag_covers_it() {
    let scratch = Scratch::new();
    for (text, words) in [
        ("\nframes = 70000\n", &["run.toml:2", "70000"][..]),
        ("\nscript_timeout = 0\n", &["run.toml:2", "out of range"]),
        ("\ngrounder = 3\n", &["run.toml:2", "a string"]),
        ("\nkv_cache_mib = 0\n", &["run.toml:2", "nonzero"]),
        ("[prosody]\npich = [1, 2]\n", &["run.toml:2", "`pitch`"]),
        ("\nobserver = 1\n", &["run.toml:2", "unknown field"]),
    ] {
        scratch.write("run.toml", text);
        let flags = "cache show --config run.toml --frames 2 --script-timeout 1 --grounder none";
        (scratch.run(&Vec::from_iter(flags.split(' ')))).fails_with(2, words);
    }
}

#[test]
fn a_switch_in_the_file_holds_without_its_flag() {
    let scratch = Scratch::new();
    scratch.write("project/run.toml", "cache_dir = 'kept'");
    let show = || scratch.run(&["cache", "show", "--config", "project/run.toml", "--json"]);
    assert_eq!(show().json()["path"], "project/kept");
    scratch.write("project/run.toml", "cache_dir = 'kept'\nno_cache = true");
    assert_eq!(show().code, Some(2));
}

#[test]
fn every_built_in_table_is_a_valid_config_file() {
    let scratch = Scratch::new();
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs")).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path().display().to_string());
    let tables = Vec::from_iter(paths.filter(|path| path.ends_with(".toml")));
    assert!(tables.len() > 3);
    for path in tables {
        (scratch.run(&["harness", "list", "--json", "--config", &path])).json();
    }
}
