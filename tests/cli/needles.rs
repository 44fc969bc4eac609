//! `vlrig needles`, checked against what `vlrig frames` finds in its videos.

use std::collections::BTreeSet;
use std::fs;

use image::{Rgb, RgbImage, imageops};
use serde_json::{Value, json};
use vlrig_eval::dataset::Dataset;
use vlrig_media::text;

use crate::support::{Run, Scratch, fixture};

const SMALL: &str = "--videos 1 --seconds 20 --questions 2";

fn needles(scratch: &Scratch, flags: &str) -> Run {
    let flags: Vec<_> = flags.split(' ').collect();
    scratch.run(&[&["needles", "--json"], &flags[..]].concat())
}

/// Generates a benchmark, and gives the lines of its dataset.
fn generate(scratch: &Scratch, out: &str, flags: &str) -> Vec<Value> {
    let result = needles(scratch, &format!("--out {out} {flags}")).json();
    let lines = fs::read_to_string(scratch.path(result["dataset"].as_str().unwrap())).unwrap();
    let parse = |line| serde_json::from_str(line).unwrap();
    lines.lines().map(parse).collect()
}

fn file_of(out: &str, video: &Value) -> String {
    format!("{out}/{}.mp4", video["key"].as_str().unwrap())
}

fn frames(scratch: &Scratch, file: &str, times: &[f64]) -> Vec<RgbImage> {
    let mut command = scratch.command(&["frames", file, "--out", "frames", "--json"]);
    command.args(times.iter().map(|time| format!("--at={time}")));
    let result = Run::of(&mut command).json();
    let open = |frame: &Value| image::open(scratch.path(frame["path"].as_str().unwrap())).unwrap();
    let saved = result["frames"].as_array().unwrap();
    saved.iter().map(|frame| open(frame).into_rgb8()).collect()
}

fn window(entry: &Value) -> [f64; 2] {
    serde_json::from_value(entry["window_s"].clone()).unwrap()
}

/// The stem, the options and the right one's position.
fn parts(entry: &Value) -> (&str, Vec<&str>, usize) {
    let mut lines = entry["question"].as_str().unwrap().lines();
    let stem = lines.next().unwrap();
    let options = lines.zip(["(A) ", "(B) ", "(C) ", "(D) "]);
    let options = options.map(|(line, label)| line.strip_prefix(label).unwrap());
    let answer = "ABCD".find(entry["answer"].as_str().unwrap()).unwrap();
    (stem, options.collect(), answer)
}

fn distance(a: &RgbImage, b: &RgbImage) -> f64 {
    let gaps = a.iter().zip(b.iter()).map(|(a, b)| a.abs_diff(*b));
    gaps.map(f64::from).sum::<f64>() / a.len() as f64
}

/// Whether the option stands at the bottom of the frame, in the middle.
fn shows(frame: &RgbImage, option: &str) -> bool {
    let square = |colour| RgbImage::from_pixel(110, 110, Rgb(colour));
    let (expected, bottom) = match option {
        "red" => (square([225, 20, 20]), 342),
        "green" => (square([20, 180, 40]), 342),
        "blue" => (square([20, 70, 235]), 342),
        "yellow" => (square([250, 230, 20]), 342),
        "purple" => (square([135, 30, 190]), 342),
        "pink" => (square([255, 150, 200]), 342),
        _ => {
            let mut plate =
                RgbImage::from_pixel(text::width(option, 72.0) as u32, 72, Rgb([255; 3]));
            text::draw(&mut plate, option, 72.0, (0.0, 0.0), [0; 3]);
            (plate, 348)
        }
    };
    let (width, height) = expected.dimensions();
    let found = imageops::crop_imm(frame, (640 - width) / 2, bottom - height, width, height);
    distance(&found.to_image(), &expected) < 6.0
}

fn seconds(clock: &str) -> f64 {
    let fields = clock.split(':').map(|field| field.parse::<f64>().unwrap());
    fields.fold(0.0, |total, field| total * 60.0 + field)
}

#[test]
fn each_window_shows_its_answer_when_easy_from_its_first_frame_to_its_last_and_no_longer() {
    let scratch = Scratch::new();
    let videos = generate(
        &scratch,
        "set",
        "--easy --videos 2 --seconds 70 --questions 6",
    );
    let (mut letters, mut uids, mut tags) = ([0; 4], BTreeSet::new(), Vec::new());
    for video in &videos {
        for entry in video["qa"].as_array().unwrap() {
            let ([start, end], (stem, options, answer)) = (window(entry), parts(entry));
            let times = [start - 0.01, start, end - 0.01, end];
            let shown =
                |frame: &RgbImage| Vec::from_iter((0..4).filter(|&i| shows(frame, options[i])));
            let found = frames(&scratch, &file_of("set", video), &times);
            assert_eq!(
                Vec::from_iter(found.iter().map(shown)),
                [vec![], vec![answer], vec![answer], vec![]],
                "{entry}"
            );

            let reference = entry["time_reference"].as_str().unwrap();
            let reference = Vec::from_iter(reference.split('-').map(seconds));
            assert_eq!(reference, [start.floor(), end.ceil()]);
            let stated = stem.trim_end_matches('?').split_once(" at ");
            assert_eq!(stated.is_some(), entry["question_type"][0] == "time");
            assert!(stated.is_none_or(|(_, at)| (start + 1.0..end - 1.0).contains(&seconds(at))));
            assert_eq!(entry["label_origin"], "generated");
            letters[answer] += 1;
            uids.insert(entry["uid"].as_str().unwrap());
            tags.extend(entry["question_type"].as_array().unwrap());
        }
    }
    assert_eq!((letters, uids.len()), ([3; 4], 12));
    let count = |wanted: &str| tags.iter().filter(|&&tag| tag == wanted).count();
    assert_eq!([count("subject"), count("time")], [8, 4]);
    assert!(
        ["word", "number", "color"]
            .map(count)
            .iter()
            .all(|&n| n > 0)
    );
}

#[test]
fn each_window_shows_its_answer_and_the_subtitles_lie_beside_the_video() {
    let scratch = Scratch::new();
    let flags = "--videos 1 --seconds 40 --questions 4 --kinds subject,after,subtitle,time";
    let video = &generate(&scratch, "set", flags)[0];
    let entries = video["qa"].as_array().unwrap();
    for (entry, tag) in entries.iter().zip(["subject", "after", "subtitle", "time"]) {
        assert_eq!(entry["question_type"], json!([tag]));
        let ([start, end], (_, options, answer)) = (window(entry), parts(entry));
        let times = [start - 0.01, start, end, end + 0.1].into_iter();
        let inside = times.zip([false, true, true, false]);
        let (times, expected): (Vec<_>, Vec<_>) = inside
            .filter(|(time, _)| (0.0..39.99).contains(time))
            .unzip();
        let found = frames(&scratch, &file_of("set", video), &times);
        let shown = found.iter().map(|frame| shows(frame, options[answer]));
        assert_eq!(Vec::from_iter(shown), expected, "{entry}");
    }

    let srt = fs::read_to_string(scratch.path("set/needles-0-000.srt")).unwrap();
    let topic = entries[2]["about"].as_str().unwrap();
    let (found, others): (Vec<_>, Vec<_>) = srt
        .split_terminator("\n\n")
        .partition(|cue| cue.contains(topic));
    assert!(found.len() == 1 && others.len() > 2, "{srt}");
    let [start, end] = window(&entries[2]);
    for time in found[0].lines().nth(1).unwrap().split(" --> ") {
        assert!(
            (start..end).contains(&seconds(&time.replace(',', "."))),
            "{srt}"
        );
    }
}

#[test]
fn the_default_asks_every_kind_and_a_reader_keeps_tags_and_evidence() {
    let scratch = Scratch::new();
    let video = &generate(&scratch, "set", "--videos 1 --seconds 50 --questions 5")[0];
    let dataset = Dataset::read(&scratch.path("set/needles.jsonl")).unwrap();
    let tags = Vec::from_iter(dataset.questions.iter().map(|it| it.tags.join(" ")));
    assert_eq!(tags, ["subject", "inset", "after", "subtitle", "time"]);
    for (index, question) in dataset.questions.iter().enumerate() {
        assert_eq!(question.evidence, [window(&video["qa"][index])]);
    }
}

#[test]
fn a_seed_repeats_its_videos_however_many_follow_and_another_has_other_keys() {
    let scratch = Scratch::new();
    let one = generate(&scratch, "one", SMALL);
    let two = generate(&scratch, "two", "--videos 2 --seconds 20 --questions 2");
    let other = generate(&scratch, "other", &format!("{SMALL} --seed 1"));
    assert_eq!(one[0], two[0]);
    let bytes = |out, video| fs::read(scratch.path(&file_of(out, video))).unwrap();
    assert!(bytes("one", &one[0]) == bytes("two", &two[0]));
    for video in [&two[1], &other[0]] {
        assert_ne!(video["key"], one[0]["key"]);
        assert_ne!(video["qa"][0]["question"], one[0]["qa"][0]["question"]);
    }
    let srt = |out: &str| fs::read(scratch.path(out).join("needles-0-000.srt")).unwrap();
    assert_eq!(srt("one"), srt("two"));
    assert_eq!(fs::read_dir(scratch.path("two")).unwrap().count(), 5);
}

#[test]
fn keyframes_come_every_four_seconds_whatever_the_cuts() {
    let scratch = Scratch::new();
    let file = file_of("set", &generate(&scratch, "set", SMALL)[0]);
    let facts = scratch.run(&["frames", &file, "--at", "0", "--out", "frames", "--json"]);
    assert_eq!(facts.json()["duration"], 20.0);
    // MP4's table of keyframes: a version, a count, and frame numbers from 1.
    let bytes = fs::read(scratch.path(&file)).unwrap();
    let table = bytes.windows(4).rposition(|name| name == b"stss").unwrap();
    let words = bytes[table + 8..].as_chunks().0.iter().take(6);
    let words = Vec::from_iter(words.map(|word| u32::from_be_bytes(*word)));
    assert_eq!(words, [5, 1, 21, 41, 61, 81]);
}

#[test]
fn footage_replaces_the_filler_and_changes_no_question() {
    let scratch = Scratch::new();
    let teal = |width, height| RgbImage::from_pixel(width, height, Rgb([0, 128, 128]));
    let file = fs::File::create(scratch.path("upright.mp4")).unwrap();
    let mut writer = vlrig_media::VideoWriter::new(file, (48, 100), 10).unwrap();
    (0..3).for_each(|_| writer.write(&teal(48, 100)).unwrap());
    assert!(writer.write(&teal(100, 48)).is_err());
    writer.finish().unwrap();

    let hard = generate(&scratch, "hard", &format!("{SMALL} --footage upright.mp4"));
    assert_eq!(hard, generate(&scratch, "hard-drawn", SMALL));
    let cut = generate(
        &scratch,
        "cut",
        &format!("{SMALL} --easy --footage upright.mp4"),
    );
    assert_eq!(cut, generate(&scratch, "drawn", &format!("{SMALL} --easy")));
    let [start, _] = window(&cut[0]["qa"][0]);
    let found = frames(&scratch, &file_of("cut", &cut[0]), &[0.0, 19.9, start]);
    let is_footage = |frame| distance(frame, &teal(640, 360)) < 6.0;
    assert_eq!(
        Vec::from_iter(found.iter().map(is_footage)),
        [true, true, false]
    );

    let drawn = frames(&scratch, &file_of("drawn", &cut[0]), &[0.0, 0.8]);
    assert!(distance(&drawn[0], &drawn[1]) > 0.5, "the scenery is still");
}

#[test]
fn bad_sizes_and_footage_are_refused_before_anything_is_written() {
    let scratch = Scratch::new();
    scratch.write("notes.mp4", "not a video");
    scratch.write("cat.jpg", fs::read(fixture("pictures/cat.jpg")).unwrap());
    for (flags, code, words) in [
        ("--seconds 59", 2, ["--seconds 59", "at least 60"]),
        ("--videos 0", 2, ["--videos 0", "1 to"]),
        ("--questions 0", 2, ["--questions 0", "1 to"]),
        ("--questions 4294967295", 2, ["--questions", "1 to 2160"]),
        ("--seconds 21601", 2, ["--seconds 21601", "1 to 21600"]),
        (
            "--kinds inset --questions 21",
            2,
            ["--questions 21", "at most 20"],
        ),
        ("--footage gone.mp4", 1, ["gone.mp4", "cannot be read"]),
        ("--footage notes.mp4", 1, ["notes.mp4", "MP4"]),
        ("--footage cat.jpg", 1, ["cat.jpg", "not a video"]),
    ] {
        needles(&scratch, &format!("--out set {flags}")).fails_with(code, &words);
        assert!(!scratch.path("set").exists(), "{flags}");
    }
    for (flags, word) in [
        ("--kinds speech", "subtitle"),
        ("--kinds time --easy", "--easy"),
    ] {
        let run = needles(&scratch, &format!("--out set {flags}"));
        assert!(run.code == Some(2) && run.stderr.contains(word), "{run:?}");
    }
    needles(&scratch, "--out cat.jpg").fails_with(1, &["cat.jpg", "another --out"]);
}

#[test]
fn no_file_is_overwritten() {
    for name in [
        "set/needles.jsonl",
        "set/needles-0-003.mp4",
        "set/needles-0-002.srt",
    ] {
        let scratch = Scratch::new();
        scratch.write(name, "mine");
        needles(&scratch, "--out set").fails_with(1, &[name, "already exists"]);
        assert_eq!(fs::read(scratch.path(name)).unwrap(), b"mine");
        assert_eq!(fs::read_dir(scratch.path("set")).unwrap().count(), 1);
    }
    let scratch = Scratch::new();
    scratch.write("set/notes.txt", "mine");
    let result = needles(&scratch, &format!("--out set {SMALL}")).json();
    assert_eq!(result["videos"], json!(["set/needles-0-000.mp4"]));
    assert_eq!(result["subtitles"], json!(["set/needles-0-000.srt"]));
    assert_eq!(fs::read(scratch.path("set/notes.txt")).unwrap(), b"mine");
}
