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
    assert_eq!(shown(&[]), (r#""clip-knn""#.into(), 4));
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
