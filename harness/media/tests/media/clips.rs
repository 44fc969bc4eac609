//! A clip opens on the frame that was asked for, with its sound in step, here and in ffmpeg.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use vlrig_media::{Media, SAMPLE_RATE, cut_clip, subtitles};

use crate::fixtures::{check_each, convert, ffmpeg, video};

/// Keyframes are ten seconds apart.
const PICTURE: &str = "-f lavfi -i testsrc2=s=96x64:r=10:d=16";
const KEYFRAMES: &str = "-g 100 -keyint_min 100 -sc_threshold 0";
/// Silence, but for a beep from 13 s to 13.5 s.
const SOUND: &str = "-f lavfi -i aevalsrc='sin(3000*t)/2*between(t,13,13.5)':d=16:s=32000";

fn make(folder: &Path, name: &str, options: &str) -> PathBuf {
    let path = folder.join(name);
    ffmpeg(options, &path, "");
    path
}

fn cut(path: &Path, start: f64, end: f64) -> PathBuf {
    let out = path.with_extension("clip");
    cut_clip(&Media::open(path).unwrap(), start, end, &out).unwrap()
}

fn probe(path: &Path, streams: &str, fields: &str) -> String {
    let mut command = Command::new("ffprobe");
    command.args([
        "-v",
        "error",
        "-of",
        "default=nw=1:nk=1",
        "-select_streams",
        streams,
    ]);
    let output = command.args(["-show_entries", fields]).arg(path).output();
    vlrig_media::export::one_line(&String::from_utf8(output.unwrap().stdout).unwrap())
}

fn frames(path: &Path) -> Vec<Vec<u8>> {
    let pixels = ffmpeg(
        "-i",
        path,
        "-fps_mode passthrough -pix_fmt rgb24 -f rawvideo -",
    );
    pixels.chunks(96 * 64 * 3).map(<[u8]>::to_vec).collect()
}

/// The mean difference between two pictures' values.
fn distance(a: &[u8], b: &[u8]) -> f64 {
    let sum: f64 = a
        .iter()
        .zip(b)
        .map(|(a, b)| f64::from(a.abs_diff(*b)))
        .sum();
    sum / a.len() as f64
}

/// The second at which a file's sound first gets loud.
fn onset(path: &Path) -> f64 {
    let samples = Media::open(path).unwrap().audio().unwrap().unwrap();
    samples.iter().position(|it| it.abs() > 0.05).unwrap() as f64 / f64::from(SAMPLE_RATE)
}

fn assert_in_step(path: &Path, clip: &Path, start: f64) {
    let (found, expected) = (onset(clip), onset(path) - start);
    assert!(
        (found - expected).abs() < 0.005,
        "{path:?}: {found} for {expected}"
    );
}

#[test]
fn a_copy_starts_on_the_very_frame_between_keyframes() {
    let folder = tempfile::tempdir().unwrap();
    for (name, options, tag) in [
        ("a.mp4", "-c:v libx264", "avc1"),
        (
            "open.mp4",
            "-c:v libx264 -x264-params open-gop=1:b-adapt=0",
            "avc1",
        ),
        (
            "b.mkv",
            "-c:v libx264 -c:a ac3 -ac 6 -output_ts_offset 50",
            "avc1",
        ),
        ("c.ts", "-c:v libx264 -c:a mp2", "avc1"),
        ("d.flv", "-c:v libx264 -c:a aac", "avc1"),
        (
            "e.mov",
            "-c:v libx265 -x265-params log-level=none -c:a pcm_s16le",
            "hvc1",
        ),
        ("f.webm", "-c:v libvpx-vp9 -cpu-used 8 -c:a libopus", "vp09"),
    ] {
        let path = make(
            folder.path(),
            name,
            &format!("{PICTURE} {SOUND} {KEYFRAMES} {options}"),
        );
        let all = frames(&path);
        for (first, last) in [(0, 3), (99, 135), (100, 135), (123, 141), (128, 159)] {
            let start = first as f64 / 10.0;
            let clip = cut(&path, start + 0.04, last as f64 / 10.0 + 0.04);
            let (shown, wanted) = (frames(&clip), &all[first..=last]);
            assert!(shown.starts_with(wanted), "{name} from {first}");
            assert!(shown.len() <= wanted.len() + 4, "{name} from {first}");
            assert!(all[first..].starts_with(&shown), "{name} from {first}");
            if first == 123 {
                assert_in_step(&path, &clip, start);
                assert_eq!(
                    probe(&clip, "", "stream=codec_tag_string"),
                    format!("{tag} mp4a")
                );
            }
        }
    }
}

#[test]
fn what_cannot_be_copied_is_encoded_from_the_very_frame() {
    let folder = tempfile::tempdir().unwrap();
    for (name, options) in [
        ("a.avi", "-c:v mpeg4 -bf 2 -c:a pcm_s16le"),
        ("b.webm", "-c:v libvpx -cpu-used 8 -c:a libvorbis"),
        ("c.gif", ""),
    ] {
        let path = make(
            folder.path(),
            name,
            &format!("{PICTURE} {SOUND} {KEYFRAMES} {options}"),
        );
        let media = Media::open(&path).unwrap();
        let start = video(&media).time_of(123);
        let clip = cut(&path, start, start + 2.0);
        let (all, shown) = (frames(&path), frames(&clip));
        let away = |at: &usize| distance(&all[*at], &shown[0]);
        let nearest = (0..all.len()).min_by(|a, b| away(a).total_cmp(&away(b)));
        assert_eq!((nearest, shown.len()), (Some(123), 20), "{name}");
        if video(&media).has_audio() {
            assert_in_step(&path, &clip, start);
        }
    }
}

#[test]
fn a_copy_keeps_its_rotation_and_colours() {
    let folder = tempfile::tempdir().unwrap();
    let colours = "-color_primaries bt2020 -color_trc arib-std-b67 -colorspace bt2020nc";
    let upright = make(
        folder.path(),
        "a.mp4",
        &format!("{PICTURE} -vf setsar=2 {colours}"),
    );
    let path = folder.path().join("turned.mov");
    convert("-i", &upright, "-c copy -metadata:s:v rotate=90", &path);
    let fields = "stream=sample_aspect_ratio,color_space,color_transfer,color_primaries\
        :stream_side_data=rotation";
    let kept = probe(&cut(&path, 3.0, 4.0), "v", fields);
    assert_eq!(kept, "2:1 bt2020nc arib-std-b67 bt2020 90");
}

#[test]
fn sound_gives_a_clip_of_sound() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.wav", "b.mp3", "c.flac", "d.opus", "e.m4a"] {
        let path = make(folder.path(), name, SOUND);
        let clip = cut(&path, 12.25, 14.0);
        assert_eq!(clip, path.with_extension("clip.m4a"));
        assert_eq!(
            probe(&clip, "", "stream=codec_name,duration"),
            "aac 1.750000"
        );
        assert_in_step(&path, &clip, 12.25);
    }
}

#[test]
fn sound_before_or_after_the_picture_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let options = format!(
        "{SOUND} -itsoffset 13.2 {} -fps_mode passthrough",
        PICTURE.replace("d=16", "d=0.1")
    );
    let path = make(folder.path(), "a.mkv", &options);
    let across = cut(&path, 12.0, 13.3);
    assert_in_step(&path, &across, 12.0);
    assert!((video(&Media::open(&across).unwrap()).time_of(0) - 1.2).abs() < 0.01);
    assert_in_step(&path, &cut(&path, 12.0, 13.1), 12.0);
    assert!(onset(&cut(&path, 13.4, 20.0)) < 0.005);
}

#[test]
fn a_frame_that_is_held_fills_its_clip_and_no_more() {
    let folder = tempfile::tempdir().unwrap();
    let slides = "-vf select='lt(n,30)+not(mod(n,50))' -fps_mode vfr";
    let path = make(folder.path(), "a.mp4", &format!("{PICTURE} {slides}"));
    let all = frames(&path);
    for (start, end, first) in [(2.5, 4.5, 25), (6.0, 8.0, 30), (9.0, 11.0, 30)] {
        let clip = cut(&path, start, end);
        assert_eq!(probe(&clip, "", "stream=duration"), "2.000000", "{start}");
        assert!(distance(&frames(&clip)[0], &all[first]) < 8.0, "{start}");
    }
}

#[test]
fn sound_that_the_header_omits_is_found() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["very_late_audio.ts", "very_late_audio.mpg"] {
        let media = Media::open(&crate::fixtures::path(name)).unwrap();
        let clip = cut_clip(&media, 34.0, 38.0, &folder.path().join(name)).unwrap();
        assert_in_step(&crate::fixtures::path(name), &clip, 34.0);
    }
}

#[test]
fn a_joined_recording_is_cut_by_its_playing_time() {
    let folder = tempfile::tempdir().unwrap();
    let part = |name, picture, sound| {
        fs::read(make(
            folder.path(),
            name,
            &format!("{picture} {sound} -c:v libx264"),
        ))
    };
    let first = part(
        "a.ts",
        "-f lavfi -i color=s=96x64:r=10:d=16",
        "-f lavfi -i aevalsrc=0:d=16:s=32000",
    );
    let path = folder.path().join("joined.ts");
    fs::write(
        &path,
        [first.unwrap(), part("b.ts", PICTURE, SOUND).unwrap()].concat(),
    )
    .unwrap();
    let clip = cut(&path, 28.0, 30.0);
    assert!((onset(&clip) - 1.0).abs() < 0.005);
    assert!(distance(&frames(&clip)[0], &frames(&path)[280]) < 8.0);
}

#[test]
fn a_microphone_s_track_is_kept_and_a_dub_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let tracks = "-map 0 -map 1 -map 1 -map 1 -ac:a:1 2 -metadata:s:a:0 language=eng -metadata:s:a:2 language=fra";
    let path = make(
        folder.path(),
        "a.mkv",
        &format!("{PICTURE} {SOUND} {tracks} -c:a flac"),
    );
    assert_eq!(
        probe(&cut(&path, 12.0, 14.0), "a", "stream=channels"),
        "1 2"
    );
}

#[test]
fn no_file_is_replaced_or_left_half_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = make(folder.path(), "a.1.mp4", &format!("{PICTURE} {SOUND}"));
    let (bytes, media) = (fs::read(&path).unwrap(), Media::open(&path).unwrap());
    let out = path.with_extension("");
    assert_eq!(
        cut_clip(&media, -1.0, 99.0, &out).unwrap(),
        folder.path().join("a.1-2.mp4")
    );
    assert_eq!(fs::read(&path).unwrap(), bytes);

    for (start, end) in [(20.0, 30.0), (5.0, 4.0), (-2.0, -1.0), (f64::NAN, 1.0)] {
        let error = cut_clip(&media, start, end, &out).unwrap_err().to_string();
        assert!(error.contains("a.1.mp4: has nothing to play"), "{error}");
    }
    let error = cut_clip(&media, 1.0, 2.0, &folder.path().join("no/clip")).unwrap_err();
    assert!(
        error.to_string().contains("no/clip: cannot be written"),
        "{error}"
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn every_awkward_video_can_be_cut() {
    let is_video = |_: &str, it: &Value| it["kind"] == "video" && it["behaviour"] != "error";
    check_each(is_video, |path, _| {
        let (folder, media) = (tempfile::tempdir().unwrap(), Media::open(path).unwrap());
        let whole = video(&media);
        let first = whole.frame_count() / 2;
        let (start, end) = (
            whole.time_of(first),
            whole.duration().min(whole.time_of(first) + 0.5),
        );
        let clip = cut_clip(&media, start, end, &folder.path().join("clip")).unwrap();
        let clip = Media::open(&clip).unwrap();
        assert!(video(&clip).duration() > end - start - 0.002);
        let samples = |media: &Media| media.audio().unwrap().unwrap_or_default();
        let is_loud = |samples: &[f32]| samples.iter().any(|it| it.abs() > 0.05);
        let [from, to] = [start, end].map(|it| (it * f64::from(SAMPLE_RATE)) as usize);
        let was_loud = samples(&media).get(from..to).is_some_and(is_loud);
        assert!(!was_loud || is_loud(&samples(&clip)));
        assert!(subtitles::embedded(&media).is_ok());
        let wanted = whole.reader().unwrap().read(first).unwrap();
        let shown = video(&clip).reader().unwrap().read(0).unwrap();
        let (width, height) = wanted.dimensions();
        let shown = image::imageops::crop_imm(&shown, 0, 0, width, height).to_image();
        assert!(
            distance(&shown, &wanted) < 8.0,
            "{}",
            distance(&shown, &wanted)
        );
    });
}

#[test]
fn a_trimmed_view_is_cut_by_the_whole_file_s_times() {
    let folder = tempfile::tempdir().unwrap();
    let path = make(folder.path(), "a.mp4", &format!("{PICTURE} {SOUND}"));
    let (whole, all) = (Media::open(&path).unwrap(), frames(&path));
    for seconds in [0.0..15.0, 0.0..5.0, 10.0..13.0] {
        let view = whole.trimmed(seconds).unwrap();
        let clip = cut_clip(&view, 12.3, 14.0, &folder.path().join("clip")).unwrap();
        assert!(frames(&clip).starts_with(&all[123..140]));
        assert_in_step(&path, &clip, 12.3);
    }
}
