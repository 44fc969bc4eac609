//! A transcript as plain lines, or as SubRip subtitles.

use vlrig_media::export::{self, one_line};
use vlrig_models::Segment;

pub fn text(segments: &[Segment]) -> String {
    let lines = segments.iter().map(|segment| one_line(&segment.text));
    Vec::from_iter(lines).join("\n")
}

pub fn srt(segments: &[Segment]) -> String {
    export::subrip(
        segments
            .iter()
            .map(|it| (it.start, it.end, it.text.as_str())),
    )
}
