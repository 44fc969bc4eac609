//! Joins words and subtitle cues into passages of about a sentence.

use vlrig_media::subtitles::Cue;

use super::terms::is_unspaced;
use crate::types::{Channel, Entry, Transcript};

/// A longer pause ends a passage.
const MAX_PAUSE: f64 = 1.5;
/// A shorter sentence says too little to be found alone, and joins the next.
const MIN_SECONDS: f64 = 3.0;
const MAX_SECONDS: f64 = 12.0;

pub fn of_speech(transcript: &Transcript) -> Vec<Entry> {
    let mut passages = Vec::new();
    for segment in &transcript.segments {
        if segment.end - segment.start <= MAX_SECONDS || segment.words.is_empty() {
            let piece = (segment.start, segment.end, &*segment.text);
            add(&mut passages, Channel::Speech, 0, piece);
            continue;
        }
        for word in &segment.words {
            add(
                &mut passages,
                Channel::Speech,
                0,
                (word.start, word.end, &word.text),
            );
        }
    }
    passages
}

/// The cues within `duration` seconds from `offset`, timed from there, track by track.
pub fn cues(tracks: &[Vec<Cue>], offset: f64, duration: f64) -> impl Iterator<Item = Entry> {
    let all = tracks.iter().enumerate();
    let all = all.flat_map(|(track, cues)| cues.iter().map(move |cue| (track, cue)));
    all.filter(move |(_, cue)| cue.end > offset && cue.start - offset < duration)
        .map(move |(track, cue)| {
            let (start, end) = (
                (cue.start - offset).max(0.0),
                (cue.end - offset).min(duration),
            );
            Entry {
                source: Channel::Subtitle,
                track,
                start,
                end,
                time: start.midpoint(end),
                cut: false,
                text: cue.text.clone(),
            }
        })
}

pub fn of_subtitles(tracks: &[Vec<Cue>], offset: f64, duration: f64) -> Vec<Entry> {
    let mut passages = Vec::new();
    for cue in cues(tracks, offset, duration) {
        add(
            &mut passages,
            cue.source,
            cue.track,
            (cue.start, cue.end, &cue.text),
        );
    }
    passages
}

fn add(passages: &mut Vec<Entry>, source: Channel, track: usize, piece: (f64, f64, &str)) {
    let (start, end, text) = (piece.0, piece.1, piece.2.trim());
    let goes_on = |last: &&mut Entry| {
        let closed = last.text.trim_end_matches(['"', '”', '’', '»', ')', '」']);
        let is_whole = closed.ends_with(['.', '?', '!', '。', '？', '！', '؟', '।']);
        last.track == track
            && start - last.end <= MAX_PAUSE
            && end - last.start <= MAX_SECONDS
            && !(is_whole && last.end - last.start >= MIN_SECONDS)
    };
    match passages.last_mut().filter(goes_on) {
        _ if text.is_empty() => {}
        Some(last) => {
            if !text.starts_with(is_unspaced) {
                last.text.push(' ');
            }
            last.text.push_str(text);
            last.end = last.end.max(end);
            last.time = last.start.midpoint(last.end);
        }
        None => passages.push(Entry {
            source,
            track,
            start,
            end,
            time: start.midpoint(end),
            cut: false,
            text: text.into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passages(cues: &[(f64, f64, &str)], offset: f64) -> Vec<(f64, f64, String)> {
        let cue = |&(start, end, text): &(_, _, &str)| Cue {
            start,
            end,
            text: text.into(),
        };
        let found = of_subtitles(&[cues.iter().map(cue).collect()], offset, 60.0);
        Vec::from_iter(found.into_iter().map(|it| (it.start, it.end, it.text)))
    }

    #[test]
    fn a_passage_ends_with_its_sentence_or_at_a_pause() {
        let cues = [
            (0.0, 1.0, "Yes."),
            (1.0, 3.0, "The budget"),
            (3.0, 5.0, "is late."),
            (5.0, 7.0, "预算"),
            (7.0, 8.0, "晚了"),
            (20.0, 22.0, "Later"),
        ];
        let expected = [
            (0.0, 5.0, "Yes. The budget is late.".into()),
            (5.0, 8.0, "预算晚了".into()),
            (20.0, 22.0, "Later".into()),
        ];
        assert_eq!(passages(&cues, 0.0), expected);
    }

    #[test]
    fn a_stretch_has_its_own_cues_on_its_own_clock() {
        let cues = [
            (0.0, 9.0, "before"),
            (9.0, 12.0, "across"),
            (80.0, 82.0, "after"),
        ];
        assert_eq!(passages(&cues, 10.0), [(0.0, 2.0, "across".into())]);
    }
}
