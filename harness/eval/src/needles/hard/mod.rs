//! Draws a video of the hard benchmark: short shots that each have a word, and long takes.
//!
//! Each question brings a scene of one or two shots. Filler makes up the rest of the time, and all
//! are shuffled. A question's four options are each on screen once, so a word gives nothing away
//! until its place is known: the answer is on the needle, and the others are on filler.

use std::ops::Range;

use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::mark::{Mark, OPTION_WORDS, WORDS};
use super::plan::{Inset, LETTERS, MARGIN, Needle, Plan, Shot, answer_of, middle, scatter, stream};
use super::subject::{PHOTOGRAPHS, SYMBOLS, Subject};
use super::subtitles::{Cue, TOPICS};
use super::{FPS, HEIGHT, INSET_SIZE, Kind, Recipe, WIDTH};
use crate::error::{Error, Result};

/// How many questions about one video can have a subject, a topic and options of their own.
const MAX_DISTINCT: usize = 20;
const MIN_SHOT: u32 = 2 * FPS;
/// Two of these and one of the shortest fit in the time that each question has.
const MAX_SHOT: u32 = 4 * FPS;
const INSET_FRAMES: u32 = 3 * FPS;
/// One pace for every shot, so that motion does not tell a take from the others.
const SWEEP: u32 = 10 * FPS;
/// The takes get one part in this many of the time that the questions leave.
const TAKE_PARTS: u32 = 4;
/// A take has an inset that no question names for every so many frames.
const FRAMES_PER_DECOY: u32 = 30 * FPS;
const MAX_DECOY_INSETS: u32 = 3;
/// At most one filler shot in this many shows a subject.
const DECOY_EVERY: usize = 4;

/// Shots that stay together. Until they are placed, each starts at frame 0.
struct Scene {
    shots: Vec<Shot>,
    /// Its needle is the last shot, or that shot's first inset.
    question: Option<Question>,
}

struct Question {
    number: u64,
    kind: Kind,
    /// The subject or the topic. Without one, the question states a time.
    clue: Option<&'static str>,
    options: Vec<Mark>,
    answer: usize,
}

/// What a video has not used yet, in random order. A subject or a topic is dealt once, so that
/// naming it names one moment.
struct Dealer {
    rng: ChaCha8Rng,
    subjects: Vec<&'static Subject>,
    topics: Vec<&'static str>,
    /// For the lines that no question asks about.
    other_topics: Vec<&'static str>,
    options: Vec<&'static str>,
}

pub fn check(kinds: &[Kind], questions: u32) -> Result<()> {
    if kinds.is_empty() {
        return Err(Error::Usage("--kinds is empty; name at least one".into()));
    }
    if questions as usize > MAX_DISTINCT && !kinds.contains(&Kind::Time) {
        return Err(Error::Usage(format!(
            "--questions {questions} is more than a video has subjects or topics for; give at most \
             {MAX_DISTINCT} and more --videos, or add time to --kinds"
        )));
    }
    Ok(())
}

pub fn draw(recipe: &Recipe, kinds: &[Kind], video: u32) -> Plan {
    let kinds = Vec::from_iter(Kind::ALL.into_iter().filter(|kind| kinds.contains(kind)));
    let mut dealer = Dealer::new(stream(recipe.seed, "hard video", video.into()));
    let first = u64::from(video) * u64::from(recipe.questions);
    let mut scenes: Vec<_> = (first..first + u64::from(recipe.questions))
        .map(|number| {
            let kind = kinds[(number % kinds.len() as u64) as usize];
            dealer.scene(number, kind, answer_of(recipe.seed, number))
        })
        .collect();

    let shots = Vec::from_iter(scenes.iter_mut().flat_map(|scene| &mut scene.shots));
    let mut spare = recipe.seconds * FPS - shots.iter().map(|it| it.frames.end).sum::<u32>();
    let takes = Vec::from_iter(shots.into_iter().filter(|shot| !shot.insets.is_empty()));
    let extra = spare / TAKE_PARTS / takes.len().max(1) as u32;
    for take in takes {
        dealer.lengthen(take, extra);
        spare -= extra;
    }

    let questions = scenes.iter().filter_map(|scene| scene.question.as_ref());
    let wrong = questions.flat_map(|question| {
        let answer = question.options[question.answer];
        question
            .options
            .iter()
            .copied()
            .filter(move |&it| it != answer)
    });
    let filler = dealer.filler(spare, wrong.collect());
    scenes.extend(filler.into_iter().map(|shot| Scene {
        shots: vec![shot],
        question: None,
    }));
    dealer.place(scenes)
}

impl Dealer {
    fn new(mut rng: ChaCha8Rng) -> Self {
        // Dealt from the end, so the questions get the photographs first.
        let mut subjects = shuffled(&SYMBOLS, &mut rng);
        subjects.extend(shuffled(&PHOTOGRAPHS, &mut rng));
        let mut topics = shuffled(TOPICS, &mut rng);
        Self {
            rng,
            subjects,
            other_topics: topics.split_off(MAX_DISTINCT),
            topics,
            options: Vec::new(),
        }
    }

    /// A question and its shots. It states a time if the kind has run out of subjects or topics.
    fn scene(&mut self, number: u64, kind: Kind, answer: usize) -> Scene {
        if self.options.is_empty() {
            self.options = shuffled(OPTION_WORDS, &mut self.rng);
        }
        let words = self.options.drain(..LETTERS.len());
        let options = Vec::from_iter(words.map(Mark::Word));
        let mark = options[answer];
        let (subject, topic) = match kind {
            Kind::Subject | Kind::Inset | Kind::After => (self.subjects.pop(), None),
            Kind::Subtitle => (None, self.topics.pop()),
            Kind::Time => (None, None),
        };
        let shots = match (kind, subject) {
            (Kind::Inset, Some(subject)) => {
                let mut take = self.shot(INSET_FRAMES + 2 * MARGIN);
                take.insets.push(self.inset(subject, mark));
                vec![take]
            }
            (Kind::After, Some(_)) => vec![self.short(subject, None), self.short(None, Some(mark))],
            _ => vec![self.short(subject, Some(mark))],
        };
        let clue = subject.map(|subject| subject.name).or(topic);
        let question = Some(Question {
            number,
            kind: clue.map_or(Kind::Time, |_| kind),
            clue,
            options,
            answer,
        });
        Scene { shots, question }
    }

    fn shot(&mut self, length: u32) -> Shot {
        Shot {
            frames: 0..length,
            subject: None,
            mark: None,
            insets: Vec::new(),
            sweep: SWEEP,
            seed: self.rng.random(),
        }
    }

    fn short(&mut self, subject: Option<&'static Subject>, mark: Option<Mark>) -> Shot {
        let length = self.rng.random_range(MIN_SHOT..=MAX_SHOT);
        Shot {
            subject,
            mark,
            ..self.shot(length)
        }
    }

    /// `lengthen` gives it its frames.
    fn inset(&mut self, subject: &'static Subject, mark: Mark) -> Inset {
        let left = self.rng.random_range(0..=WIDTH - INSET_SIZE.0);
        let top = self.rng.random_range(0..=HEIGHT - INSET_SIZE.1);
        Inset {
            frames: 0..0,
            subject,
            mark,
            corner: (left, top),
        }
    }

    /// Gives a take its length and its decoys, and scatters its insets.
    fn lengthen(&mut self, take: &mut Shot, extra: u32) {
        take.frames.end += extra;
        for _ in 0..MAX_DECOY_INSETS.min(extra / FRAMES_PER_DECOY) {
            if let Some(subject) = self.subjects.pop() {
                let word = WORDS[self.rng.random_range(0..WORDS.len())];
                take.insets.push(self.inset(subject, Mark::Word(word)));
            }
        }
        let (count, lengths) = (take.insets.len() as u32, INSET_FRAMES..INSET_FRAMES + 1);
        let mut windows = scatter(count, lengths, take.frames.end, &mut self.rng);
        windows.shuffle(&mut self.rng);
        for (inset, frames) in take.insets.iter_mut().zip(windows) {
            inset.frames = frames;
        }
    }

    /// Short shots of `total` frames in all. They show the wrong options first, and then the
    /// subjects that are left, as far as there are shots.
    fn filler(&mut self, mut total: u32, wrong: Vec<Mark>) -> Vec<Shot> {
        let mut shots = Vec::new();
        while total > MAX_SHOT {
            let length = self
                .rng
                .random_range(MIN_SHOT..=MAX_SHOT.min(total - MIN_SHOT));
            shots.push(self.shot(length));
            total -= length;
        }
        shots.push(self.shot(total));
        let decoys = shots.len() / DECOY_EVERY;
        let mut unused = shots.iter_mut();
        for (mark, shot) in shuffled(wrong, &mut self.rng).into_iter().zip(&mut unused) {
            shot.mark = Some(mark);
        }
        for shot in unused.take(decoys) {
            shot.subject = self.subjects.pop();
        }
        shots
    }

    /// Puts the scenes in random order, and adds what depends on it: the remaining words, the
    /// subtitles and the questions' times.
    fn place(mut self, scenes: Vec<Scene>) -> Plan {
        let rng = &mut self.rng;
        // In turn, so that no two shots in a row have the same one.
        let mut words = shuffled(WORDS, rng).into_iter().map(Mark::Word).cycle();
        let (mut plan, mut reached, mut has_line) = (Plan::default(), 0, false);
        for Scene { shots, question } in shuffled(scenes, rng) {
            let subtitle = question.as_ref().filter(|it| it.kind == Kind::Subtitle);
            let topic = subtitle.and_then(|question| question.clue);
            let mut needle = 0..0;
            for mut shot in shots {
                let placed = |frames: &Range<u32>| reached + frames.start..reached + frames.end;
                needle = placed(shot.insets.first().map_or(&shot.frames, |it| &it.frames));
                shot.frames = placed(&shot.frames);
                reached = shot.frames.end;
                if shot.insets.is_empty() {
                    shot.mark = shot.mark.or_else(|| words.next());
                    has_line = !has_line || topic.is_some();
                    if has_line {
                        let other = self.other_topics[rng.random_range(0..self.other_topics.len())];
                        plan.cues
                            .push(Cue::new(&shot.frames, topic.unwrap_or(other), rng));
                    }
                }
                plan.shots.push(shot);
            }
            plan.needles
                .extend(question.map(|it| it.needle(needle, rng)));
        }
        plan.needles.sort_by_key(|needle| needle.number);
        plan
    }
}

impl Question {
    fn needle(self, frames: Range<u32>, rng: &mut impl Rng) -> Needle {
        let clue = self.clue.map_or_else(|| middle(&frames), str::to_owned);
        // A frame at a window's very end counts as evidence, so it ends before the next shot's.
        let window = [f64::from(frames.start), f64::from(frames.end) - 0.5];
        Needle {
            number: self.number,
            frames,
            window: window.map(|frame| frame / f64::from(FPS)),
            question: self.kind.question(&clue, rng),
            options: self.options,
            answer: self.answer,
            tags: vec![self.kind.name()],
            // A search for the subject would find the shot before the needle.
            about: self.clue.filter(|_| self.kind != Kind::After),
        }
    }
}

fn shuffled<T>(items: impl IntoIterator<Item = T>, rng: &mut impl Rng) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.shuffle(rng);
    items
}

#[cfg(test)]
mod tests;
