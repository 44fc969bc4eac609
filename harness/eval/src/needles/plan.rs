//! One video's questions and timeline as plain data, and what both ways of drawing them share.

use std::ops::Range;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::FPS;
use super::mark::Mark;
use super::subject::Subject;
use super::subtitles::Cue;

/// The least video for each question.
pub const SLOT_SECONDS: u32 = 10;
/// The least frames around a scattered window.
pub const MARGIN: u32 = FPS;
pub const LETTERS: [char; 4] = ['A', 'B', 'C', 'D'];

#[derive(Default)]
pub struct Plan {
    /// They cover the video, in order.
    pub shots: Vec<Shot>,
    pub needles: Vec<Needle>,
    pub cues: Vec<Cue>,
}

pub struct Shot {
    pub frames: Range<u32>,
    /// `None` is filler.
    pub subject: Option<&'static Subject>,
    pub mark: Option<Mark>,
    pub insets: Vec<Inset>,
    /// How many frames drawn scenery pans for, before it pans back.
    pub sweep: u32,
    /// Decides how the shot looks. Footage therefore changes no question.
    pub seed: u64,
}

/// A small picture over a shot.
pub struct Inset {
    /// Counted from the start of the shot.
    pub frames: Range<u32>,
    pub subject: &'static Subject,
    pub mark: Mark,
    /// Left and top.
    pub corner: (u32, u32),
}

pub struct Needle {
    /// Counted through all videos.
    pub number: u64,
    pub frames: Range<u32>,
    /// The evidence, in seconds.
    pub window: [f64; 2],
    pub question: String,
    pub options: Vec<Mark>,
    pub answer: usize,
    pub tags: Vec<&'static str>,
    /// A phrase that a search should find the needle by.
    pub about: Option<&'static str>,
}

/// Independent random numbers for each purpose and index, so that more videos leave the first
/// ones as they were.
pub fn stream(seed: u64, purpose: &str, index: u64) -> ChaCha8Rng {
    let name = format!("needles {seed} {purpose} {index}");
    ChaCha8Rng::from_seed(blake3::hash(name.as_bytes()).into())
}

/// Each four questions in a row, counted through all videos, have each letter once.
pub fn answer_of(seed: u64, question: u64) -> usize {
    let mut answers = [0, 1, 2, 3];
    answers.shuffle(&mut stream(seed, "letters", question / 4));
    answers[(question % 4) as usize]
}

/// `count` windows in `total` frames. The spare frames are shared out at random: in equal slots the
/// windows would keep clear of the very times that evenly spaced frames fall on.
pub fn scatter(
    count: u32,
    lengths: Range<u32>,
    total: u32,
    rng: &mut ChaCha8Rng,
) -> Vec<Range<u32>> {
    let lengths: Vec<_> = (0..count)
        .map(|_| rng.random_range(lengths.clone()))
        .collect();
    let spare = total - MARGIN * (count + 1) - lengths.iter().sum::<u32>();
    let mut delays: Vec<_> = (0..count).map(|_| rng.random_range(0..=spare)).collect();
    delays.sort_unstable();
    let mut taken = 0;
    let window = |(length, delay): (u32, u32)| {
        taken += MARGIN + length;
        taken - length + delay..taken + delay
    };
    lengths.into_iter().zip(delays).map(window).collect()
}

impl Plan {
    /// The video's line in the dataset.
    pub fn record(&self, key: &str) -> Value {
        let qa = Value::from_iter(self.needles.iter().map(Needle::record));
        json!({ "key": key, "type": "needle", "qa": qa })
    }
}

impl Needle {
    fn record(&self) -> Value {
        let Range { start, end } = self.frames;
        let mut question = self.question.clone();
        for (letter, option) in LETTERS.iter().zip(&self.options) {
            question += &format!("\n({letter}) {option}");
        }
        let mut record = json!({
            "uid": self.number.to_string(),
            "question": question,
            "answer": LETTERS[self.answer],
            "question_type": self.tags,
            "time_reference": format!("{}-{}", clock(start / FPS), clock(end.div_ceil(FPS))),
            "window_s": self.window,
            "label_origin": "generated",
        });
        if let Some(about) = self.about {
            record["about"] = about.into();
        }
        record
    }
}

/// The whole second that is nearest the middle, as a clock.
pub fn middle(frames: &Range<u32>) -> String {
    clock((frames.start + frames.end + FPS) / (2 * FPS))
}

/// `MM:SS`, or `HH:MM:SS` from an hour on.
fn clock(seconds: u32) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, minutes, seconds) => format!("{minutes:02}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clocks_gain_hours() {
        assert_eq!([83, 3600].map(clock), ["01:23", "01:00:00"]);
    }
}
