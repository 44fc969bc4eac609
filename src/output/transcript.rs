//! A transcript as plain lines, or as SubRip subtitles.

use vlrig_models::Segment;

pub fn text(segments: &[Segment]) -> String {
    let lines = segments.iter().map(|segment| one_line(&segment.text));
    Vec::from_iter(lines).join("\n")
}

pub fn srt(segments: &[Segment]) -> String {
    let entry = |(number, segment): (_, &Segment)| {
        subtitle(number, segment.start, segment.end, &segment.text)
    };
    Vec::from_iter((1..).zip(segments).map(entry)).join("\n")
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn subtitle(number: usize, start: f64, end: f64, text: &str) -> String {
    let [start, end] = [start, end].map(|seconds| {
        let ms = (seconds * 1000.0).round() as u64;
        let (hours, minutes, seconds) = (ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60);
        format!("{hours:02}:{minutes:02}:{seconds:02},{:03}", ms % 1000)
    });
    // SubRip has no escapes, and players read these as tags, styles and times.
    let text = one_line(text)
        .replace('<', "‹")
        .replace('>', "›")
        .replace('{', "(")
        .replace('}', ")");
    format!("{number}\n{start} --> {end}\n{text}\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_subtitle_carries_when_it_rounds_and_its_text_stays_text() {
        assert_eq!(
            super::subtitle(7, 59.9996, 3723.04, "a\n\n<b> --> {\\an8}"),
            "7\n00:01:00,000 --> 01:02:03,040\na ‹b› --› (\\an8)\n"
        );
    }
}
