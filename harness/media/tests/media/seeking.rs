//! Frames are exact, whichever way they are reached.

use std::path::Path;

use serde_json::Value;
use vlrig_media::{Error, FrameReader, Media, RgbImage, Video};

use crate::fixtures::{self, check_each, convert, ffmpeg, scattered, video};

fn is_readable_video(_: &str, expected: &Value) -> bool {
    expected["kind"] == "video" && expected["behaviour"] != "error"
}

fn read_all(video: &Video) -> Vec<RgbImage> {
    let mut reader = video.reader().unwrap();
    (0..video.frame_count())
        .map(|index| reader.read(index).unwrap())
        .collect()
}

#[test]
fn reading_on_gives_the_frames_that_ffmpeg_gives() {
    check_each(
        |name, _| name.starts_with("motion_"),
        |path, _| {
            let options = "-fps_mode passthrough -sws_flags bilinear -pix_fmt rgb24 -f rawvideo -";
            let reference = ffmpeg("-i", path, options);
            let media = Media::open(path).unwrap();
            let frames = read_all(video(&media));
            assert_eq!(frames.len(), reference.len() / frames[0].len());
            for (index, (frame, reference)) in frames
                .iter()
                .zip(reference.chunks(frames[0].len()))
                .enumerate()
            {
                // Of an interlaced frame only the earlier field is sure to stay as it is.
                let step = 1 + usize::from(path.ends_with("motion_h264_interlaced.mp4"));
                let row = 3 * frame.width() as usize;
                let mut rows = frame.chunks(row).zip(reference.chunks(row)).step_by(step);
                assert!(rows.all(|(a, b)| a == b), "frame {index} differs");
                let time = video(&media).time_of(index);
                assert!(
                    (time - index as f64 / 25.0).abs() < 1e-9,
                    "frame {index} is at {time}"
                );
            }
        },
    );
}

fn check_seeking(path: &Path, _: &Value) {
    let media = Media::open(path).unwrap();
    let warnings = media.warnings();
    let frames = read_all(video(&media));
    let count = frames.len();
    let check = |order: &str, indices: &mut dyn Iterator<Item = usize>| {
        let mut reader = video(&media).reader().unwrap();
        for index in indices {
            assert!(
                reader.read(index).unwrap() == frames[index],
                "frame {index} differs, read {order}"
            );
        }
    };
    check(
        "at random",
        &mut scattered(count).take(12).map(|number| number % count),
    );
    check(
        "twice each",
        &mut (0..count).step_by(7).flat_map(|index| [index, index]),
    );
    check("sparsely", &mut (count / 3..count).step_by(31));
    if path
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .starts_with("motion_")
    {
        check("backwards", &mut (0..count).rev());
    }
    assert_eq!(media.warnings(), warnings);
}

#[test]
fn seeking_gives_the_frames_that_reading_on_gives() {
    check_each(is_readable_video, check_seeking);
}

#[test]
fn times_and_indices_are_inverse() {
    check_each(is_readable_video, |path, _| {
        let media = Media::open(path).unwrap();
        let video = video(&media);
        let last = video.frame_count() - 1;
        assert_eq!(video.time_of(0) > 0.0, path.ends_with("early_audio.mkv"));
        assert!(video.time_of(last) < video.duration());
        for index in 0..=last {
            let time = video.time_of(index);
            assert_eq!(video.index_at(time), index);
            assert_eq!(video.index_at(time - 1e-9), index);
            assert_eq!(video.index_at(time - 1e-4), index.saturating_sub(1));
        }
        let extremes = [-1.0, f64::NAN, video.duration(), f64::INFINITY];
        assert_eq!(
            extremes.map(|time| video.index_at(time)),
            [0, 0, last, last]
        );
    });
}

#[test]
fn evenly_spaced_frames_are_evenly_spaced_in_time() {
    check_each(
        |name, _| name.starts_with("variable_") || name == "held_last_frame.mp4",
        |path, _| {
            let media = Media::open(path).unwrap();
            let video = video(&media);
            let times = video.evenly(8).into_iter().map(|it| video.time_of(it));
            let tenths: Vec<_> = times.map(|time| (time * 10.0).round() as u32).collect();
            assert_eq!(tenths, [0, 10, 20, 30, 40, 50, 60, 70]);
        },
    );
}

#[test]
fn an_index_past_the_end_is_an_error_that_spoils_nothing() {
    let media = Media::open(&fixtures::path("single_frame.mp4")).unwrap();
    let mut reader = video(&media).reader().unwrap();
    assert!(
        reader
            .read(1)
            .unwrap_err()
            .to_string()
            .contains("no frame 1")
    );
    assert!(reader.read(0).is_ok());
}

#[test]
fn threads_share_a_video() {
    fn is_shareable<T: Send + Sync + 'static>() {}
    fn is_movable<T: Send>() {}
    is_shareable::<(Media, Error)>();
    is_movable::<FrameReader>();

    let media = Media::open(&fixtures::path("motion_hevc.mp4")).unwrap();
    let video = video(&media);
    let frames = read_all(video);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(read_all(video) == frames));
        }
    });
}

/// The bytes that `work` reads from files. Demuxing happens on the calling thread.
#[cfg(target_os = "linux")]
fn bytes_read<T>(work: impl FnOnce() -> T) -> (u64, T) {
    let total = || -> u64 {
        let report = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        report.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let before = total();
    let result = work();
    (total() - before, result)
}

#[test]
#[cfg(target_os = "linux")]
fn a_long_video_is_not_read_whole() {
    let scratch = tempfile::tempdir().unwrap();
    let clip = scratch.path().join("clip.mp4");
    let noise = "-f lavfi -i testsrc2=s=176x96:d=2,noise=alls=30:allf=t";
    ffmpeg(
        &format!("{noise} -c:v libx264 -preset superfast -g 25 -crf 8"),
        &clip,
        "",
    );
    let looped = scratch.path().join("looped.mp4");
    convert("-stream_loop 99 -i", &clip, "-c copy", &looped);
    for container in ["mp4", "mkv", "ts", "flv", "avi", "vob", "h264"] {
        let path = scratch.path().join(format!("long.{container}"));
        let filter = if matches!(container, "avi" | "vob") {
            "-bsf h264_mp4toannexb"
        } else {
            ""
        };
        convert("-i", &looped, &format!("-c copy {filter}"), &path);
        let size = path.metadata().unwrap().len();

        let (opening, media) = bytes_read(|| Media::open(&path).unwrap());
        let video = video(&media);
        assert_eq!(video.frame_count(), 5000, "{container}");
        if container == "mp4" {
            assert!(
                opening < size / 10,
                "opening read {opening} of {size} bytes"
            );
        }
        let mut reader = video.reader().unwrap();
        let (seeking, frames) =
            bytes_read(|| [4510, 1010, 3010].map(|index| reader.read(index).unwrap()));
        assert!(
            seeking < size / 10,
            "{container}: seeking read {seeking} of {size} bytes"
        );
        let original = reader.read(10).unwrap();
        assert!(frames.iter().all(|frame| *frame == original), "{container}");
        std::fs::remove_file(path).unwrap();
    }
}

#[test]
fn a_stretch_shows_the_frames_of_its_place_in_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.mp4");
    ffmpeg("-f lavfi -i testsrc=s=64x48:r=10:d=6 -g 12", &path, "");
    let media = Media::open(&path).unwrap();
    let frames = read_all(video(&media));
    for (seconds, shown, second_time) in [
        (2.0..3.0, 20..30, 0.1),
        (2.07..3.01, 20..31, 0.03),
        (5.5..6.0, 55..60, 0.1),
        (1.01..1.02, 10..11, 0.0),
    ] {
        let view = media.trimmed(seconds.clone()).unwrap();
        assert_eq!(view.start(), seconds.start);
        assert_eq!(view.duration(), seconds.end - seconds.start);
        let (part, count) = (video(&view), shown.len());
        assert!(read_all(part) == frames[shown], "{seconds:?}");
        assert!(part.time_of(0) == 0.0 && (part.time_of(1) - second_time).abs() < 1e-9);
        assert!((0..count).all(|index| part.index_at(part.time_of(index)) == index));
        assert_eq!([-1.0, 9.0].map(|it| part.index_at(it)), [0, count - 1]);
        assert!(part.reader().unwrap().read(count).is_err());
    }
    let inner = media.trimmed(1.0..5.0).unwrap().trimmed(1.0..2.0).unwrap();
    assert!(inner.start() == 2.0 && read_all(video(&inner)) == frames[20..30]);
    for (start, end) in [(-1.0, 2.0), (2.0, 2.0), (2.0, 7.0), (f64::NAN, 2.0)] {
        assert!(media.trimmed(start..end).is_none());
    }
}
