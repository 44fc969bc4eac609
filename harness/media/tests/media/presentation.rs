//! Frames keep their shape, their transparency and their colours, or are refused.

use std::fs;

use vlrig_media::{Media, RgbImage, Treatment};

use crate::fixtures::{ffmpeg, video};

/// How many pixels of the middle row, and of the middle column, are bright.
fn bright_extent(frame: &RgbImage) -> [usize; 2] {
    let (width, height) = frame.dimensions();
    [
        (0..width)
            .filter(|&x| frame[(x, height / 2)][0] > 180)
            .count(),
        (0..height)
            .filter(|&y| frame[(width / 2, y)][0] > 180)
            .count(),
    ]
}

#[test]
fn a_square_stays_square_when_the_frames_change_shape() {
    let folder = tempfile::tempdir().unwrap();
    let (part, whole) = (folder.path().join("part.ts"), folder.path().join("a.ts"));
    let mut bytes = Vec::new();
    // The last has wide pixels, and so the first one's shape.
    for (shown, stored) in [
        ("320:180", 320),
        ("180:320", 180),
        ("640:180", 640),
        ("320:180", 160),
    ] {
        let source = format!("color=white:s=96x96:r=5:d=1,pad={shown}:-1:-1,scale={stored}:ih");
        ffmpeg(&format!("-y -f lavfi -i {source} -c:v libx264"), &part, "");
        bytes.extend(fs::read(&part).unwrap());
    }
    fs::write(&whole, bytes).unwrap();
    let media = Media::open(&whole).unwrap();
    assert!(media.treatments().contains(&Treatment::Compositing));
    let mut reader = video(&media).reader().unwrap();
    for (index, side) in [(2, 96), (7, 54), (12, 48), (17, 96)] {
        let frame = reader.read(index).unwrap();
        assert_eq!(frame.dimensions(), (320, 180));
        let extent = bright_extent(&frame);
        assert!(
            extent.iter().all(|it| it.abs_diff(side) <= 2),
            "frame {index}: {extent:?}"
        );
    }
}

#[test]
fn a_transparent_webm_is_shown_over_white_in_any_order() {
    for codec in ["libvpx-vp9", "libvpx"] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.webm");
        let black_to = "lum=16:cb=128:cr=128:a='255*lt(X,2*N)'";
        let source = format!("color=s=96x32:r=10:d=4,format=yuva420p,geq={black_to}");
        ffmpeg(
            &format!("-f lavfi -i {source} -c:v {codec} -g 15 -auto-alt-ref 0"),
            &path,
            "",
        );
        let media = Media::open(&path).unwrap();
        assert_eq!(media.treatments(), [Treatment::Compositing]);
        let mut reader = video(&media).reader().unwrap();
        for index in [5, 6, 39, 20, 0, 33] {
            let [clear, _] = bright_extent(&reader.read(index).unwrap());
            assert_eq!(clear, 96 - 2 * index, "{codec}: frame {index}");
        }
    }
}

#[test]
fn dolby_vision_is_refused_only_if_its_base_picture_has_false_colours() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.mp4");
    ffmpeg("-f lavfi -i color=s=32x32:d=1 -c:v libx264", &path, "");
    let plain = fs::read(&path).unwrap();
    let at = plain.windows(4).rposition(|it| it == b"pasp").unwrap();
    for (profile, is_refused) in [(5, true), (8, false)] {
        let mut bytes = plain.clone();
        bytes[at..at + 8].copy_from_slice(&[b'd', b'v', b'c', b'C', 1, 0, profile << 1, 5]);
        fs::write(&path, bytes).unwrap();
        let media = Media::open(&path).unwrap();
        let error = video(&media).reader().unwrap().read(0).err();
        assert_eq!(
            error.is_some_and(|it| it.to_string().contains("Dolby Vision")),
            is_refused
        );
    }
}
