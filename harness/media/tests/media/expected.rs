//! Every generated file against what its generator says of it.

use std::path::Path;

use serde_json::Value;
use vlrig_media::{Media, RgbImage, SAMPLE_RATE};

use crate::fixtures::{self, check_each};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn pixel(image: &RgbImage, x: f64, y: f64) -> [u8; 3] {
    image
        .get_pixel(
            (x * f64::from(image.width())) as u32,
            (y * f64::from(image.height())) as u32,
        )
        .0
}

fn check_picture(image: &RgbImage, probe: Option<&Value>, expected: &Value) {
    assert_eq!(expected["width"], image.width());
    assert_eq!(expected["height"], image.height());
    if let Some(probe) = probe {
        let found = pixel(image, number(&probe["x"]), number(&probe["y"]));
        for (channel, &value) in found.iter().enumerate() {
            let error = (f64::from(value) - number(&probe["rgb"][channel])).abs();
            assert!(
                error <= number(&expected["rgb_tolerance"]),
                "found {found:?} for {probe}"
            );
        }
    }
    if let Some(marked) = expected["marker_corner"].as_str() {
        let corners = [
            ("top-left", 0.1, 0.1),
            ("top-right", 0.9, 0.1),
            ("bottom-left", 0.1, 0.9),
            ("bottom-right", 0.9, 0.9),
        ];
        for (corner, x, y) in corners {
            let found = pixel(image, x, y);
            assert_eq!(
                found.iter().all(|&value| value > 220),
                corner == marked,
                "{corner} is {found:?}"
            );
        }
    }
}

fn loudness(samples: &[f32], time: f64) -> f32 {
    let at = |seconds: f64| (seconds * f64::from(SAMPLE_RATE)) as usize;
    let window = &samples[at(time - 0.1)..at(time + 0.1)];
    (window.iter().map(|sample| sample * sample).sum::<f32>() / window.len() as f32).sqrt()
}

fn check_duration(found: f64, expected: &Value) {
    assert!(
        (found - number(&expected["duration"])).abs() <= 0.25,
        "lasts {found} s"
    );
}

fn check_message(message: &str, path: &Path, expected: &Value) {
    assert!(message.starts_with(path.to_str().unwrap()), "{message}");
    assert!(
        message.contains("; ") && !message.contains('\n'),
        "{message}"
    );
    assert!(
        message.contains(expected["says"].as_str().unwrap_or("")),
        "{message}"
    );
}

fn check_readable(path: &Path, expected: &Value) {
    let media = Media::open(path).unwrap();
    let warnings = media.warnings();
    let should_warn = expected["behaviour"] != "ok" || expected["says"].is_string();
    assert_eq!(warnings.len(), usize::from(should_warn), "{warnings:?}");
    warnings
        .iter()
        .for_each(|warning| check_message(warning, path, expected));

    let probes = expected["probes"].as_array().unwrap();
    let audio = media.audio().unwrap();
    assert_eq!(expected["has_audio"], audio.is_some());
    let samples = audio.unwrap_or_default();
    match (&media, expected["kind"].as_str().unwrap()) {
        (Media::Picture(picture), "image") => {
            assert_eq!(
                picture.pixels().dimensions(),
                (picture.width(), picture.height())
            );
            probes
                .iter()
                .for_each(|probe| check_picture(picture.pixels(), Some(probe), expected));
        }
        (Media::Video(video), "video") => {
            check_duration(video.duration(), expected);
            assert_eq!(expected["has_audio"], video.has_audio());
            let mut reader = video.reader().unwrap();
            for probe in probes {
                let frame = reader.read(video.index_at(number(&probe["time"]))).unwrap();
                check_picture(&frame, Some(probe), expected);
            }
            let last = reader.read(video.frame_count() - 1).unwrap();
            assert_eq!(last.dimensions(), (video.width(), video.height()));
            check_picture(&last, None, expected);
        }
        (Media::Sound(sound), "sound") => {
            check_duration(sound.duration(), expected);
            check_duration(samples.len() as f64 / f64::from(SAMPLE_RATE), expected);
        }
        (found, kind) => panic!("expected {kind}, found {found:?}"),
    }
    for probe in expected["audio_probes"].as_array().unwrap() {
        let found = loudness(&samples, number(&probe["time"]));
        assert_eq!(probe["audible"], found > 0.01, "found {found} for {probe}");
    }
    assert_eq!(media.warnings(), warnings, "decoding met more trouble");
}

#[test]
fn readable_files_show_what_they_should() {
    check_each(
        |_, expected| expected["behaviour"] != "error",
        check_readable,
    );
}

#[test]
fn unreadable_files_get_a_cause_and_a_remedy() {
    check_each(
        |_, expected| expected["behaviour"] == "error",
        |path, expected| check_message(&Media::open(path).unwrap_err().to_string(), path, expected),
    );
}

#[test]
fn stereo_is_mixed_as_ffmpeg_mixes_it_for_whisper() {
    let path = fixtures::path("sound.flac");
    let reference = fixtures::ffmpeg("-i", &path, "-ac 1 -ar 16000 -f s16le -");
    let samples = Media::open(&path).unwrap().audio().unwrap().unwrap();
    assert_eq!(samples.len(), reference.len() / 2);
    for (sample, bytes) in samples.iter().zip(reference.as_chunks().0) {
        // The reference rounds to 16 bits after mixing and again after resampling.
        assert!((sample * 32768.0 - f32::from(i16::from_le_bytes(*bytes))).abs() <= 2.0);
    }
}
