//! Which sound is heard. A "voice" here is a tone that comes and goes four times a second.

use std::f32::consts::TAU;
use std::fs;
use std::num::NonZeroU16;

use tempfile::TempDir;
use vlrig_media::{Media, SAMPLE_RATE};

use crate::fixtures::{ffmpeg, video};

const PICTURE: &str = "-f lavfi -i color=s=32x32:r=5:d=6";
const SECOND: usize = SAMPLE_RATE as usize;
const SILENCE: &str = "0";
/// The pitch of each track in turn.
const PITCHES: [f32; 3] = [300.0, 700.0, 1100.0];

fn hum(track: usize) -> String {
    format!("0.3*sin(2*PI*{}*t)", PITCHES[track])
}

fn voice(track: usize, from: u32, to: u32) -> String {
    format!("{}*gt(sin(8*PI*t),0)*between(t,{from},{to})", hum(track))
}

fn input(channels: &str) -> String {
    format!("-f lavfi -i aevalsrc='{channels}':d=6:s=32000")
}

fn make(name: &str, options: &str) -> (Media, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    ffmpeg(options, &path, "");
    (Media::open(&path).unwrap(), folder)
}

fn with_tracks(name: &str, tracks: &[&str], options: &str) -> (Media, TempDir) {
    let mut inputs: Vec<_> = tracks.iter().map(|track| input(track)).collect();
    inputs.extend((!name.ends_with("a")).then(|| PICTURE.to_owned()));
    let maps: Vec<_> = (0..inputs.len()).map(|it| format!("-map {it}")).collect();
    let (inputs, maps) = (inputs.join(" "), maps.join(" "));
    make(name, &format!("{inputs} {maps} -c:a aac {options}"))
}

/// The greatest amplitude that each pitch has in any twentieth of a second.
fn levels(samples: &[f32]) -> [f32; 3] {
    PITCHES.map(|pitch| {
        let amplitude = |window: &[f32]| {
            let phases = (0..).map(|at| TAU * pitch * at as f32 / SAMPLE_RATE as f32);
            let (sin, cos) = (window.iter().zip(phases)).fold((0.0, 0.0), |sums, (x, phase)| {
                (sums.0 + x * phase.sin(), sums.1 + x * phase.cos())
            });
            f32::hypot(sin, cos) / 400.0
        };
        samples.chunks(800).map(amplitude).fold(0.0, f32::max)
    })
}

/// The tracks that are in the sound at about their full strength, counting from 1.
fn heard(media: &Media, track: u16) -> Vec<usize> {
    let samples = media.audio_track(NonZeroU16::new(track)).unwrap().unwrap();
    let levels = levels(&samples);
    (1..=3).filter(|track| levels[track - 1] > 0.2).collect()
}

#[test]
fn a_voice_is_heard_whatever_its_track() {
    let (second, third) = (voice(1, 1, 5), voice(2, 1, 5));
    for name in ["a.mkv", "a.mp4", "a.mov", "a.ts", "a.mka", "a.m4a"] {
        let (media, _folder) = with_tracks(name, &[SILENCE, SILENCE, &third], "");
        assert_eq!(heard(&media, 0), [3], "{name}");
        assert_eq!(media.warnings(), [""; 0]);
    }
    let languages = "-metadata:s:a:0 language=eng -metadata:s:a:1 language=fre";
    let cases: [(&[&str], _, &[usize]); 5] = [
        (&[&hum(0), &second], "", &[1, 2]),
        (&[&voice(0, 0, 3), &voice(1, 3, 6)], "", &[1, 2]),
        (&[SILENCE, &second], languages, &[2]),
        (&[SILENCE, &hum(1)], "", &[2]),
        (&[&voice(0, 0, 6), &hum(1)], "", &[1]),
    ];
    for (tracks, options, expected) in cases {
        let (media, _folder) = with_tracks("a.mkv", tracks, options);
        assert_eq!(heard(&media, 0), expected, "{tracks:?}");
    }
}

#[test]
fn dubs_and_commentaries_are_not_mixed_in() {
    let in_turns = [&*voice(0, 0, 3), &voice(1, 3, 6)];
    for marks in [
        "-metadata:s:a:0 language=eng -metadata:s:a:1 language=fre",
        "-disposition:a:0 default -disposition:a:1 comment",
    ] {
        let (media, _folder) = with_tracks("a.mkv", &in_turns, marks);
        assert_eq!((heard(&media, 0), media.warnings()), (vec![1], vec![]));
    }
    let at_once = [&*voice(0, 0, 5), &voice(1, 1, 6)];
    let second_is_default = "-disposition:a:0 0 -disposition:a:1 default";
    let (media, _folder) = with_tracks("a.mkv", &at_once, second_is_default);
    assert_eq!(heard(&media, 0), [2]);
    assert!(media.warnings()[0].contains("--audio-track 1"));
}

#[test]
fn a_voice_is_heard_over_drums_and_a_dub_with_the_same_drums_is_not() {
    for drum in ["sin(2*PI*55*t)", "(2*random(0)-1)"] {
        let drums = format!("0.3*{drum}*gt(sin(8*PI*t),0)");
        let (media, _folder) = with_tracks("a.mkv", &[&drums, &voice(1, 0, 6)], "");
        assert_eq!((heard(&media, 0), media.warnings()), (vec![2], vec![]));

        let [original, dub] = [0, 1].map(|track| format!("{drums}+{}", voice(track, 0, 6)));
        let (media, _folder) = with_tracks("a.mkv", &[&original, &dub], "");
        assert_eq!(heard(&media, 0), [1], "{drum}");
    }
}

#[test]
fn a_chosen_track_is_heard_alone() {
    let (media, _folder) = with_tracks("a.mp4", &[&hum(0), &voice(1, 0, 6)], "");
    assert_eq!([1, 2].map(|track| heard(&media, track)), [[1], [2]]);
    let error = media.audio_track(NonZeroU16::new(3)).unwrap_err();
    let error = error.to_string();
    assert!(error.contains("a.mp4: has no sound track 3") && error.contains("1 to 2"));
}

#[test]
fn inverted_stereo_keeps_its_strength() {
    let (early, late) = (voice(0, 0, 3), voice(1, 3, 6));
    for (name, gain) in [
        ("a.wav", 1.0),
        ("a.flac", 0.9),
        ("a.m4a", 0.7),
        ("a.mp3", 1.0),
    ] {
        let (media, _folder) = make(name, &input(&format!("{early}|-{gain}*{early}")));
        assert_eq!(heard(&media, 0), [1], "{name}");
    }
    // An edit joins a sound recording to a miswired one.
    let (media, _folder) = make("a.wav", &input(&format!("{early}+{late}|{early}-{late}")));
    assert_eq!(heard(&media, 0), [1, 2]);
}

#[test]
fn stereo_that_is_merely_wide_is_the_mean_of_its_channels() {
    let (left, right) = (voice(0, 0, 4), voice(1, 2, 6));
    let (wide, _folder) = make("a.wav", &input(&format!("{left}|{right}")));
    let (mean, _other) = make("a.wav", &input(&format!("({left}+{right})/2")));
    let [wide, mean] = [wide, mean].map(|media| media.audio().unwrap().unwrap());
    assert!(wide.iter().zip(mean).all(|(a, b)| (a - b).abs() < 1e-3));
}

#[test]
fn sound_before_the_picture_is_kept_and_stays_in_step() {
    let sound = input(&format!("{}+{}", voice(0, 0, 1), voice(1, 2, 3)));
    for name in ["a.mkv", "a.mp4", "a.ts", "a.flv"] {
        let codecs = "-c:v libx264 -c:a aac -fps_mode passthrough";
        let (media, _folder) = make(name, &format!("{sound} -itsoffset 2 {PICTURE} {codecs}"));
        let video = video(&media);
        assert_eq!(
            (video.frame_count(), video.index_at(1.0)),
            (30, 0),
            "{name}"
        );
        assert!((video.duration() - 8.0).abs() < 0.1, "{name}: {video:?}");
        let samples = media.audio().unwrap().unwrap();
        let (before, after) = samples.split_at((video.time_of(0) * 16_000.0) as usize);
        let is_heard = |samples| levels(samples).map(|level| level > 0.2);
        assert_eq!(is_heard(before), [true, false, false], "{name}");
        assert_eq!(is_heard(&after[..2000]), [false, true, false], "{name}");
    }
}

#[test]
fn another_track_is_heard_if_the_default_is_empty_or_undecodable() {
    let tracks = [&*voice(0, 0, 6), &voice(1, 0, 6)];
    let (empty, garbled) = ("-filter:a:0 aselect=0", "-bsf:a:0 noise=amount=1");
    for name in ["a.mkv", "a.mka"] {
        let (media, _folder) = with_tracks(name, &tracks, empty);
        assert_eq!((heard(&media, 0), media.warnings()), (vec![2], vec![]));

        let (media, _folder) = with_tracks(name, &tracks, garbled);
        assert_eq!(heard(&media, 0), [2], "{name}");
        assert!(media.warnings()[0].contains("track 1 cannot be decoded"));
    }
    let (media, _folder) = with_tracks("a.mkv", &tracks[..1], garbled);
    let error = media.audio().map(drop).unwrap_err().to_string();
    assert!(error.contains("none of its sound"), "{error}");
}

#[test]
fn long_sound_is_the_same_on_disk_as_in_memory() {
    // The two are loud enough together to be turned down.
    let tracks = [format!("3*{}", hum(0)), voice(1, 0, 6)].map(|it| input(&it));
    let looped = "-map 0 -map 1 -filter:a aloop=52:192000 -c:a pcm_s16le";
    let (media, folder) = make("a.mka", &format!("{} {looped}", tracks.join(" ")));
    let held = media.audio().unwrap().unwrap();
    assert_eq!(held.len(), 318 * SECOND);
    assert_eq!(held.iter().fold(0.0, |peak, x| x.abs().max(peak)), 1.0);
    assert!(levels(&held[310 * SECOND..])[1] > 0.2);
    // The second folder cannot be made.
    for name in ["cache", "a.mka/cache"] {
        let cache = folder.path().join(name);
        let samples = media.samples(None, &cache).unwrap().unwrap();
        assert!(samples.read(0..usize::MAX).unwrap() == held);
        for start in [7, 295 * SECOND, 305 * SECOND] {
            let range = start..start + 10 * SECOND;
            assert!(samples.read(range.clone()).unwrap() == held[range]);
        }
        assert_eq!(fs::read_dir(cache).into_iter().flatten().count(), 0);
    }
}

/// A beep from 16 to 17 s, in 24 s. At 48 kHz that is whole packets, so a join has no overlap.
fn beep(rate: u32) -> String {
    format!(
        "-f lavfi -i aevalsrc='{}*between(t,16,17)':d=24:s={rate}",
        hum(0)
    )
}

/// The beep is where the whole file has it, to the millisecond that Matroska keeps times in.
fn check_stretch(media: &Media, start: usize, name: &str) {
    let whole = media.audio().unwrap().unwrap();
    let warnings = media.warnings();
    let view = media.trimmed(start as f64..start as f64 + 4.0).unwrap();
    let samples = view.audio().unwrap().unwrap();
    assert_eq!(
        (view.duration(), samples.len()),
        (4.0, 4 * SECOND),
        "{name}"
    );
    let onset = |samples: &[f32]| samples.iter().position(|&x| x > 0.15).expect(name);
    let (found, expected) = (onset(&samples), onset(&whole[start * SECOND..]));
    assert!(
        found.abs_diff(expected) <= 16,
        "{name}: {found}, not {expected}"
    );
    assert_eq!(view.warnings(), warnings);
}

#[test]
fn a_stretch_has_the_sound_of_its_place_in_the_file() {
    let sound = beep(44_100);
    for name in [
        "a.wav", "a.flac", "a.mp3", "a.m4a", "a.aac", "a.ogg", "a.opus", "a.wma",
    ] {
        let (media, _folder) = make(name, &sound);
        check_stretch(&media, 15, name);
    }
    for name in ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.mpg"] {
        let picture = "-f lavfi -i color=s=32x32:r=25:d=24";
        let (media, _folder) = make(name, &format!("{sound} {picture}"));
        check_stretch(&media, 15, name);
    }
    let (media, _folder) = make("a.flac", &beep(SAMPLE_RATE));
    let whole = media.audio().unwrap().unwrap();
    for (start, end) in [(0, 17), (2, 17), (16, 20)] {
        let view = media.trimmed(start as f64..end as f64).unwrap();
        assert!(view.audio().unwrap().unwrap() == whole[start * SECOND..end * SECOND]);
    }
}

#[test]
fn a_stretch_is_found_after_the_clock_restarts() {
    for picture in ["", "-f lavfi -i color=s=32x32:r=25:d=24"] {
        let (_, folder) = make("a.ts", &format!("{} {picture}", beep(48_000)));
        let path = folder.path().join("a.ts");
        fs::write(&path, fs::read(&path).unwrap().repeat(2)).unwrap();
        check_stretch(&Media::open(&path).unwrap(), 39, picture);
    }
}
