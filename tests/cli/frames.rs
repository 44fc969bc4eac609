//! `vlrig frames`. The media crate's own tests cover each kind of awkward file.

use std::process::Command;

use serde_json::json;

use crate::support::{Scratch, fixture};

#[test]
fn there_is_one_frame_for_each_time_in_the_order_given() {
    let scratch = Scratch::new();
    let times = ["--at", "0:50", "--at", "1.27", "--at", "50", "--at", "99"];
    let result = scratch
        .run(
            &[
                &["frames", &fixture("sample.mp4"), "--out", "out", "--json"],
                &times[..],
            ]
            .concat(),
        )
        .json();
    assert_eq!(
        [
            &result["width"],
            &result["height"],
            &result["duration"],
            &result["has_audio"]
        ],
        [&json!(640), &json!(360), &json!(60.0), &json!(false)]
    );
    let frames = result["frames"].as_array().unwrap();
    let shown: Vec<_> = frames
        .iter()
        .map(|frame| (frame["time"].as_f64().unwrap() * 10.0).round())
        .collect();
    assert_eq!(shown, [500.0, 12.0, 500.0, 599.0]);
    assert!(result["warnings"][0].as_str().unwrap().contains("--at 99"));

    // The cat is warm-coloured, and the rocket stands against a blue sky.
    let is_warm = |index: usize| {
        let picture = image::open(scratch.path(frames[index]["path"].as_str().unwrap()))
            .unwrap()
            .into_rgb8();
        assert_eq!(picture.dimensions(), (640, 360));
        picture
            .pixels()
            .map(|pixel| i64::from(pixel[0]) - i64::from(pixel[2]))
            .sum::<i64>()
            > 0
    };
    assert_eq!([0, 1].map(is_warm), [true, false]);
}

#[test]
fn a_picture_is_saved_as_it_is_displayed() {
    let scratch = Scratch::new();
    let source = fixture("pictures/tall.png");
    let result = scratch
        .run(&["frames", &source, "--out", "out", "--json"])
        .json();
    let saved = image::open(scratch.path(result["frames"][0]["path"].as_str().unwrap())).unwrap();
    assert!(saved == image::open(source).unwrap());
}

#[test]
fn sound_is_saved_as_16_khz_mono() {
    let scratch = Scratch::new();
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args("-v error -f lavfi -i sine=sample_rate=44100:duration=2 -ac 2".split(' '));
    assert!(
        ffmpeg
            .arg(scratch.path("tone.flac"))
            .status()
            .unwrap()
            .success()
    );
    scratch
        .run(&["frames", "tone.flac", "--out", "out"])
        .fails_with(1, &["tone.flac", "--audio"]);
    scratch
        .run(&["frames", "tone.flac", "--out", "out", "--audio", "--json"])
        .json();
    let mut saved = hound::WavReader::open(scratch.path("out/audio.wav")).unwrap();
    assert_eq!(
        (
            saved.spec().channels,
            saved.spec().sample_rate,
            saved.duration()
        ),
        (1, 16_000, 32_000)
    );
    assert!(saved.samples::<i16>().any(|sample| sample.unwrap() > 2000));
}

#[test]
fn bad_files_and_times_are_refused() {
    let scratch = Scratch::new();
    scratch.write("empty.mp4", "");
    scratch
        .run(&["frames", "empty.mp4", "--out", "out"])
        .fails_with(1, &["empty.mp4"]);
    for time in ["-1", "nan", "soon", "1:2:3:4"] {
        assert_eq!(
            scratch
                .run(&[
                    "frames",
                    &fixture("sample.mp4"),
                    "--out",
                    "out",
                    "--at",
                    time
                ])
                .code,
            Some(2)
        );
    }
}
