//! Draws a video of the easy benchmark. Published scores rest on it, so a seed must keep its plan:
//! take no random number more, fewer or in another order.
//!
//! A video has one short shot for each ten seconds, amid plain filler. Some of those shots are
//! needles, and most of the others are decoys: filler with a mark that is drawn without regard to
//! any answer, so that seeing one says nothing for or against an option.

use std::ops::Range;

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::mark::MarkKind;
use super::plan::{LETTERS, Needle, Plan, SLOT_SECONDS, Shot, answer_of, middle, scatter, stream};
use super::subject::{PHOTOGRAPHS, Subject};
use super::{FPS, Recipe};

const NEEDLE_FRAMES: Range<u32> = 4 * FPS..6 * FPS + 1;
const DECOY_SHARE: f64 = 0.7;
/// One question in this many states a time.
const TIMED_EVERY: u64 = 3;

pub fn draw(recipe: &Recipe, video: u32) -> Plan {
    let rng = &mut stream(recipe.seed, "video", video.into());
    let (total, slots) = (recipe.seconds * FPS, recipe.seconds / SLOT_SECONDS);
    let mut windows = scatter(slots, NEEDLE_FRAMES, total, rng);
    windows.shuffle(rng);
    let spare = windows.split_off(recipe.questions as usize);

    // A subject appears once at most, so that naming it names one shot.
    let mut subjects: Vec<_> = PHOTOGRAPHS.iter().collect();
    subjects.shuffle(rng);
    let numbers = u64::from(video) * u64::from(recipe.questions)..;
    let mut inserts = Vec::new();
    let needles: Vec<_> = numbers
        .zip(windows)
        .map(|(number, frames)| {
            let is_timed = number % TIMED_EVERY == TIMED_EVERY - 1;
            let subject = if is_timed { None } else { subjects.pop() };
            // Filler has coloured shapes of its own, so a time asks only for text.
            let kinds = match subject {
                Some(_) => &[MarkKind::Word, MarkKind::Number, MarkKind::Colour][..],
                None => &[MarkKind::Word, MarkKind::Number],
            };
            let kind = kinds[rng.random_range(0..kinds.len())];
            let options = kind.sample(LETTERS.len(), rng);
            let answer = answer_of(recipe.seed, number);
            inserts.push((frames.clone(), subject, Some(options[answer])));
            Needle {
                number,
                window: [frames.start, frames.end].map(|frame| f64::from(frame) / f64::from(FPS)),
                question: question(subject, kind, &frames),
                frames,
                options,
                answer,
                tags: vec![subject.map_or("time", |_| "subject"), kind.name()],
                about: None,
            }
        })
        .collect();

    let options: Vec<_> = needles.iter().flat_map(|needle| &needle.options).collect();
    for frames in spare {
        let decoy = options.choose(rng).filter(|_| rng.random_bool(DECOY_SHARE));
        inserts.push((frames, None, decoy.map(|&&mark| mark)));
    }
    inserts.sort_by_key(|(frames, ..)| frames.start);

    let mut shot = |frames: Range<u32>, subject, mark| Shot {
        sweep: frames.end - frames.start,
        frames,
        subject,
        mark,
        insets: Vec::new(),
        seed: rng.random(),
    };
    let (mut shots, mut reached) = (Vec::new(), 0);
    for (frames, subject, mark) in inserts {
        shots.push(shot(reached..frames.start, None, None));
        reached = frames.end;
        shots.push(shot(frames, subject, mark));
    }
    shots.push(shot(reached..total, None, None));
    Plan {
        shots,
        needles,
        cues: Vec::new(),
    }
}

/// Without a subject, it states a time.
fn question(subject: Option<&Subject>, kind: MarkKind, frames: &Range<u32>) -> String {
    match (subject, kind) {
        (Some(Subject { name, .. }), MarkKind::Colour) => {
            format!("What color is the square on the picture of the {name}?")
        }
        (Some(Subject { name, .. }), _) => {
            format!(
                "What {} is written on the picture of the {name}?",
                kind.name()
            )
        }
        (None, _) => format!("What {} is on screen at {}?", kind.name(), middle(frames)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::plan::MARGIN;
    use super::*;

    #[test]
    fn shots_cover_a_video_of_any_allowed_length() {
        for seconds in (10..200).chain([super::super::MAX_SECONDS]) {
            let recipe = Recipe {
                seconds,
                questions: seconds / SLOT_SECONDS,
                ..Recipe::easy()
            };
            let mut reached = 0;
            for Shot { frames, .. } in draw(&recipe, seconds).shots {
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
            let Plan { shots, needles, .. } = draw(&Recipe::easy(), video);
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
                let needles = draw(&Recipe::easy(), *video).needles;
                needles
                    .iter()
                    .any(|needle| needle.frames.contains(&(seconds * FPS)))
            };
            let count = (0..1000).filter(covers).count();
            assert!(count.abs_diff(167) < 45, "{count} at {seconds} s");
        }
    }
}
