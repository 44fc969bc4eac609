//! Bad paths and damaged files end in an error or a warning, never in a hang or a panic.

use std::fs;
use std::path::Path;
use std::process::Command;

use vlrig_media::{Media, Result};

use crate::fixtures::{self, check_each, scattered, video};

fn refusal(path: &Path) -> String {
    Media::open(path).unwrap_err().to_string()
}

#[test]
fn paths_that_are_not_files_are_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let fifo = scratch.path().join("pipe.mp4");
    assert!(
        Command::new("mkfifo")
            .arg(&fifo)
            .status()
            .unwrap()
            .success()
    );
    assert!(refusal(&fifo).contains("is a pipe"));
    assert!(refusal(scratch.path()).contains("is a directory"));
    let missing = refusal(&scratch.path().join("two\nlines.mp4"));
    assert!(
        missing.contains("two lines.mp4: cannot be read"),
        "{missing}"
    );
}

#[test]
fn a_file_that_changes_after_opening_is_an_error() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("video.mp4");
    fs::copy(fixtures::path("control.mp4"), &path).unwrap();
    let media = Media::open(&path).unwrap();
    fs::copy(fixtures::path("av1.mp4"), &path).unwrap();
    assert!(
        video(&media)
            .reader()
            .err()
            .unwrap()
            .to_string()
            .contains("changed")
    );
    assert!(media.audio().unwrap_err().to_string().contains("changed"));
}

#[test]
fn a_lost_frame_repeats_the_one_before_with_a_warning() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("a.mp4");
    let source = "-f lavfi -i testsrc2=s=96x64:r=10:d=2 -c:v libx264 -bf 0 -g 10";
    fixtures::ffmpeg(source, &path, "");
    // Nothing refers to the frame before a keyframe, so no repair, which can vary, is compared.
    let packet = fixtures::ffmpeg(
        "-i",
        &path,
        "-c copy -bsf:v noise=amount=0:drop=abs(n-9) -map v -f data -",
    );
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(packet.len()).position(|it| it == packet);
    bytes[at.unwrap()..][..packet.len()].fill(0);
    fs::write(&path, bytes).unwrap();

    let holed = Media::open(&path).unwrap();
    let mut reader = video(&holed).reader().unwrap();
    let frames: Vec<_> = (0..20).map(|index| reader.read(index).unwrap()).collect();
    let repeats = (1..20).filter(|&index| frames[index] == frames[index - 1]);
    assert_eq!(Vec::from_iter(repeats), [9]);
    assert!(matches!(&holed.warnings()[..], [warning] if warning.contains("damaged near 0.9 s")));
}

#[test]
fn damage_gives_a_warning_and_spares_distant_frames() {
    let whole = Media::open(&fixtures::path("motion_h264.mp4")).unwrap();
    let mut bytes = fs::read(fixtures::path("motion_h264.mp4")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 3000].fill(0);
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("holed.mp4");
    fs::write(&path, bytes).unwrap();

    let holed = Media::open(&path).unwrap();
    assert_eq!(holed.warnings(), [""; 0]);
    let mut reader = video(&holed).reader().unwrap();
    let frames: Vec<_> = (0..100).map(|index| reader.read(index).unwrap()).collect();
    assert!(matches!(&holed.warnings()[..], [warning] if warning.contains("damaged near")));
    let mut reader = video(&whole).reader().unwrap();
    for index in (0..30).chain(72..100) {
        assert!(
            reader.read(index).unwrap() == frames[index],
            "frame {index} is far from the damage"
        );
    }
}

#[test]
fn a_video_that_lacks_over_a_second_of_its_declared_length_says_so() {
    let scratch = tempfile::tempdir().unwrap();
    let sources = "-f lavfi -i testsrc2=s=96x64:r=10:d=10 -f lavfi -i sine=d=10";
    for (name, options) in [
        ("a.mp4", "-movflags +faststart"),
        ("a.mov", "-movflags +faststart"),
        ("a.mkv", "-c:a aac"),
        ("a.webm", "-c:v libvpx"),
        ("a.avi", ""),
        ("a.flv", ""),
    ] {
        let path = scratch.path().join(name);
        fixtures::ffmpeg(&format!("{sources} {options}"), &path, "");
        let whole = fs::read(&path).unwrap();
        let check = |percent: usize| {
            fs::write(&path, &whole[..whole.len() * percent / 100]).unwrap();
            Media::open(&path).unwrap().check_length()
        };
        assert!(check(100).is_ok() && check(98).is_ok(), "{name}");
        let error = check(60).expect_err(name).to_string();
        assert!(error.contains("of the 10."), "{error}");

        // A download that reserved its space first.
        let file = fs::File::options().write(true).open(&path).unwrap();
        file.set_len(whole.len() as u64).unwrap();
        Media::open(&path).unwrap().check_length().expect_err(name);
    }
}

fn use_fully(path: &Path) -> Result<()> {
    let media = Media::open(path)?;
    if let Media::Video(video) = &media {
        let mut reader = video.reader()?;
        for index in [video.frame_count() / 2, video.frame_count() - 1, 0] {
            assert_eq!(video.index_at(video.time_of(index)), index);
            assert_eq!(
                reader.read(index)?.dimensions(),
                (video.width(), video.height())
            );
        }
    }
    media.audio().map(drop)
}

#[test]
fn mangled_files_are_read_or_refused() {
    check_each(
        |_, expected| expected["behaviour"] == "ok",
        |path, _| {
            let whole = fs::read(path).unwrap();
            let length = whole.len();
            let scratch = tempfile::NamedTempFile::new().unwrap();
            let flip = |seed: usize, span: usize| {
                let mut bytes = whole.clone();
                scattered(seed)
                    .take(12)
                    .for_each(|number| bytes[(number >> 8) % span] ^= number as u8);
                bytes
            };
            let cuts = [13, length / 2, length - 3].map(|end| whole[..end].to_vec());
            for bytes in cuts
                .into_iter()
                .chain([flip(length, length), flip(length + 1, length.min(600))])
            {
                fs::write(scratch.path(), bytes).unwrap();
                if let Err(error) = use_fully(scratch.path()) {
                    let message = error.to_string();
                    assert!(
                        message.starts_with(scratch.path().to_str().unwrap()),
                        "{message}"
                    );
                }
            }
        },
    );
}

#[test]
fn libav_prints_nothing() {
    let noisy = "broken::damage_gives_a_warning_and_spares_distant_frames";
    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            noisy,
            "expected::unreadable_files_get_a_cause_and_a_remedy",
        ])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("2 passed"));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
