//! One video's questions and timeline, drawn from the seed.
//!
//! A video has one short shot for each ten seconds, amid plain filler. Some of those shots are
//! needles, and most of the others are decoys: filler with a mark that is drawn without regard to
//! any answer, so that seeing one says nothing for or against an option.

use std::ops::Range;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::mark::{Kind, Mark};
use super::subject::{SUBJECTS, Subject};
use super::{FPS, Recipe};

pub const SLOT_SECONDS: u32 = 10;
const NEEDLE_FRAMES: Range<u32> = 4 * FPS..6 * FPS + 1;
/// The least plain filler around a short shot, in frames.
const MARGIN: u32 = FPS;
const DECOY_SHARE: f64 = 0.7;
/// One question in this many states a time.
const TIMED_EVERY: u64 = 3;
const LETTERS: [char; 4] = ['A', 'B', 'C', 'D'];

pub struct Plan {
    /// They cover the video, in order.
    pub shots: Vec<Shot>,
    needles: Vec<Needle>,
}

pub struct Shot {
    pub frames: Range<u32>,
    /// `None` is filler.
    pub subject: Option<&'static Subject>,
    pub mark: Option<Mark>,
    /// Decides how the shot looks. Footage therefore changes no question.
    pub seed: u64,
}

struct Needle {
    /// Counted through all videos.
    number: u64,
    frames: Range<u32>,
    /// Without one, the question states a time.
    subject: Option<&'static Subject>,
    kind: Kind,
    options: Vec<Mark>,
    answer: usize,
}

/// Independent random numbers for each purpose and index, so that more videos leave the first
/// ones as they were.
fn stream(seed: u64, purpose: &str, index: u64) -> ChaCha8Rng {
    let name = format!("needles {seed} {purpose} {index}");
    ChaCha8Rng::from_seed(blake3::hash(name.as_bytes()).into())
}

/// Each four questions in a row, counted through all videos, have each letter once.
fn answer_of(seed: u64, question: u64) -> usize {
    let mut answers = [0, 1, 2, 3];
    answers.shuffle(&mut stream(seed, "letters", question / 4));
    answers[(question % 4) as usize]
}

/// `count` windows in `total` frames. The spare frames are shared out at random: in equal slots the
/// windows would keep clear of the very times that evenly spaced frames fall on.
fn scatter(count: u32, total: u32, rng: &mut ChaCha8Rng) -> Vec<Range<u32>> {
    let lengths: Vec<_> = (0..count)
        .map(|_| rng.random_range(NEEDLE_FRAMES))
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
    pub fn draw(recipe: &Recipe, video: u32) -> Self {
        let rng = &mut stream(recipe.seed, "video", video.into());
        let (total, slots) = (recipe.seconds * FPS, recipe.seconds / SLOT_SECONDS);
        let mut windows = scatter(slots, total, rng);
        windows.shuffle(rng);
        let spare = windows.split_off(recipe.questions as usize);

        // A subject appears once at most, so that naming it names one shot.
        let mut subjects: Vec<_> = SUBJECTS.iter().collect();
        subjects.shuffle(rng);
        let numbers = u64::from(video) * u64::from(recipe.questions)..;
        let needles: Vec<_> = numbers
            .zip(windows)
            .map(|(number, frames)| {
                let is_timed = number % TIMED_EVERY == TIMED_EVERY - 1;
                let subject = if is_timed { None } else { subjects.pop() };
                // Filler has coloured shapes of its own, so a time asks only for text.
                let kinds = match subject {
                    Some(_) => &[Kind::Word, Kind::Number, Kind::Colour][..],
                    None => &[Kind::Word, Kind::Number],
                };
                let kind = kinds[rng.random_range(0..kinds.len())];
                Needle {
                    number,
                    frames,
                    subject,
                    kind,
                    options: kind.sample(LETTERS.len(), rng),
                    answer: answer_of(recipe.seed, number),
                }
            })
            .collect();

        let options: Vec<_> = needles.iter().flat_map(|needle| &needle.options).collect();
        let mut inserts: Vec<_> = needles
            .iter()
            .map(|needle| {
                let mark = needle.options[needle.answer];
                (needle.frames.clone(), needle.subject, Some(mark))
            })
            .collect();
        for frames in spare {
            let decoy = options.choose(rng).filter(|_| rng.random_bool(DECOY_SHARE));
            inserts.push((frames, None, decoy.map(|&&mark| mark)));
        }
        inserts.sort_by_key(|(frames, ..)| frames.start);

        let mut shot = |frames, subject, mark| Shot {
            frames,
            subject,
            mark,
            seed: rng.random(),
        };
        let (mut shots, mut reached) = (Vec::new(), 0);
        for (frames, subject, mark) in inserts {
            shots.push(shot(reached..frames.start, None, None));
            reached = frames.end;
            shots.push(shot(frames, subject, mark));
        }
        shots.push(shot(reached..total, None, None));
        Self { shots, needles }
    }

    /// The video's line in the dataset.
    pub fn record(&self, key: &str) -> Value {
        let qa = Value::from_iter(self.needles.iter().map(Needle::record));
        json!({ "key": key, "type": "needle", "qa": qa })
    }
}

impl Needle {
    fn record(&self) -> Value {
        let Range { start, end } = self.frames;
        let (kind, clue) = (self.kind.name(), self.subject.map_or("time", |_| "subject"));
        let mut question = match (self.subject, self.kind) {
            (Some(Subject { name, .. }), Kind::Colour) => {
                format!("What color is the square on the picture of the {name}?")
            }
            (Some(Subject { name, .. }), _) => {
                format!("What {kind} is written on the picture of the {name}?")
            }
            (None, _) => {
                let middle = (start + end + FPS) / (2 * FPS);
                format!("What {kind} is on screen at {}?", clock(middle))
            }
        };
        for (letter, option) in LETTERS.iter().zip(&self.options) {
            question += &format!("\n({letter}) {option}");
        }
        json!({
            "uid": self.number.to_string(),
            "question": question,
            "answer": LETTERS[self.answer],
            "question_type": [clue, kind],
            "time_reference": format!("{}-{}", clock(start / FPS), clock(end.div_ceil(FPS))),
            "window_s": ([start, end].map(|frame| f64::from(frame) / f64::from(FPS))),
            "label_origin": "generated",
        })
    }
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
    fn shots_cover_a_video_of_any_allowed_length() {
        for seconds in (10..200).chain([super::super::MAX_SECONDS]) {
            let recipe = Recipe {
                seconds,
                questions: seconds / SLOT_SECONDS,
                ..Recipe::default()
            };
            let mut reached = 0;
            for Shot { frames, .. } in Plan::draw(&recipe, seconds).shots {
                assert!(frames.start == reached && frames.len() >= MARGIN as usize);
                reached = frames.end;
            }
            assert_eq!(reached, seconds * FPS);
        }
    }

    /// Each rule is tried on 6,000 questions, where chance is 1,500 with a deviation of 34.
    #[test]
    fn neither_the_options_nor_the_decoys_give_the_answer_away() {
        let mut right = [0; 3];
        for video in 0..1000 {
            let Plan { shots, needles } = Plan::draw(&Recipe::default(), video);
            for needle in &needles {
                let others = || shots.iter().filter(|shot| shot.frames != needle.frames);
                let seen = |&i: &usize| {
                    let is_option = |shot: &&Shot| shot.mark == Some(needle.options[i]);
                    others().filter(is_option).count()
                };
                let guesses = [
                    (0..4).min_by_key(|&i| needle.options[i].to_string()),
                    (0..4).max_by_key(seen),
                    (0..4).min_by_key(seen),
                ];
                for (count, guess) in right.iter_mut().zip(guesses) {
                    *count += usize::from(guess == Some(needle.answer));
                }
            }
        }
        assert!(right.iter().all(|n| n.abs_diff(1500) < 120), "{right:?}");
    }

    /// Six needles of 5 s cover a sixth of 180 s: 167 of 1,000 videos, with a deviation of 12.
    #[test]
    fn a_round_time_is_as_likely_in_a_needle_as_any_other() {
        for seconds in [30, 45, 60, 90, 93, 150] {
            let covers = |video: &u32| {
                let needles = Plan::draw(&Recipe::default(), *video).needles;
                needles
                    .iter()
                    .any(|needle| needle.frames.contains(&(seconds * FPS)))
            };
            let count = (0..1000).filter(covers).count();
            assert!(count.abs_diff(167) < 45, "{count} at {seconds} s");
        }
    }

    #[test]
    fn clocks_gain_hours() {
        assert_eq!([83, 3600].map(clock), ["01:23", "01:00:00"]);
    }
}
