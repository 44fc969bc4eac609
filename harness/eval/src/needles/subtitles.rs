//! The lines of a video's subtitles, and the SRT that holds them.

use std::ops::Range;

use rand::Rng;

use super::FPS;

/// None is a subject or a mark, so only the subtitles can match it.
pub const TOPICS: [&str; 40] = [
    "airport",
    "birthday",
    "budget",
    "computer",
    "contract",
    "dentist",
    "dinosaur",
    "earthquake",
    "election",
    "elephant",
    "factory",
    "festival",
    "football",
    "harvest",
    "holiday",
    "hospital",
    "insurance",
    "inventor",
    "kitchen",
    "laundry",
    "library",
    "lottery",
    "marathon",
    "mountain",
    "museum",
    "newspaper",
    "password",
    "pension",
    "pirate",
    "prison",
    "railway",
    "restaurant",
    "soldier",
    "strike",
    "teacher",
    "theater",
    "traffic",
    "village",
    "volcano",
    "wedding",
];
const SENTENCES: [&str; 6] = [
    "Now we turn to the {}.",
    "Nobody asked about the {}.",
    "There is more news about the {}.",
    "I keep thinking of the {}.",
    "Have you heard about the {}?",
    "That was before the {} came up.",
];

pub struct Cue {
    pub frames: Range<u32>,
    pub text: String,
}

impl Cue {
    /// A line that keeps a frame clear of its shot's cuts, so that it is never over another word.
    pub fn new(shot: &Range<u32>, topic: &str, rng: &mut impl Rng) -> Self {
        Self {
            frames: shot.start + 1..shot.end - 1,
            text: SENTENCES[rng.random_range(0..SENTENCES.len())].replace("{}", topic),
        }
    }
}

pub fn srt(cues: &[Cue]) -> String {
    let block = |(number, Cue { frames, text }): (u32, &Cue)| {
        let [start, end] = [frames.start, frames.end].map(timestamp);
        format!("{number}\n{start} --> {end}\n{text}\n\n")
    };
    (1..).zip(cues).map(block).collect()
}

fn timestamp(frame: u32) -> String {
    let (seconds, millis) = (frame / FPS, frame % FPS * 1000 / FPS);
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!("{hours:02}:{minutes:02}:{seconds:02},{millis:03}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cues_are_numbered_from_one_and_timed_in_milliseconds() {
        let cues = [(1..14, "One."), (18_309..18_320, "Two?")].map(|(frames, text)| Cue {
            frames,
            text: text.into(),
        });
        assert_eq!(
            srt(&cues),
            "1\n00:00:00,200 --> 00:00:02,800\nOne.\n\n2\n01:01:01,800 --> 01:01:04,000\nTwo?\n\n"
        );
    }
}
