//! The splits that published scores were measured on. Both were drawn with Python's `random`.

use std::collections::HashMap;

use rand_mt::Mt;
use vlrig_runtime::normal_label;

use super::formats::mme_emotion::SEEN_TASKS;
use super::groups::{self, Key};
use super::{Answer, Dataset, Duplicates, Question, Split};
use crate::error::{Error, Result};

/// The 20 of LVBench's 103 videos that the paper went without.
const OMITTED_VIDEOS: [&str; 20] = [
    "28CIeC8cZks",
    "xi6r3hZe5Tg",
    "t-RtDI2RWQs",
    "idZkam9zqAs",
    "xECIRjlxM3U",
    "tH_5YbklevQ",
    "uusf1qG_uZ4",
    "rSE2YPcv89U",
    "tKIFQI9cH2c",
    "vZV2WCKMsKs",
    "sk00epALZps",
    "gXnhqF0TqqI",
    "QgWRyDV9Ozs",
    "wNCPgIVz15c",
    "uW9mcG0rdLY",
    "vaL_vSdZKZo",
    "rk24OUu_kJQ",
    "wgBlACG927Y",
    "rp4NKWb7dXk",
    "vHlSoxg8WHo",
];
const LVBENCH_SEED: u32 = 42;
const LVBENCH_QUESTIONS: usize = 1232;
const LVBENCH_DEV: usize = 350;

const EMOTION_SEED: u32 = 20_260_907;
/// How many clips each split takes from each seen task.
const EMOTION_TARGETS: [(Split, usize); 3] = [
    (Split::Build, 130),
    (Split::Validation, 130),
    (Split::Reserved, 40),
];

/// Each question's split, if it is in one.
pub fn lvbench(dataset: &Dataset) -> Result<Vec<Option<Split>>> {
    let questions = &dataset.questions;
    let is_omitted = |it: &Question| {
        it.group
            .as_deref()
            .is_some_and(|key| OMITTED_VIDEOS.contains(&key))
    };
    let mut kept: Vec<_> = (0..questions.len())
        .filter(|&at| !is_omitted(&questions[at]))
        .collect();
    if kept.len() != LVBENCH_QUESTIONS {
        return Err(Error::Input(format!(
            "{}: the paper's split needs {LVBENCH_QUESTIONS} questions once its 20 omitted videos are set aside, but {} of {} are left; give LVBench's whole video_info.meta.jsonl, or use dev or held-out",
            dataset.path.display(),
            kept.len(),
            questions.len()
        )));
    }
    PythonRandom::new(LVBENCH_SEED).shuffle(&mut kept);
    let mut splits = vec![None; questions.len()];
    for (rank, position) in kept.into_iter().enumerate() {
        splits[position] = Some(match rank < LVBENCH_DEV {
            true => Split::PaperDev,
            false => Split::PaperHeldOut,
        });
    }
    Ok(splits)
}

/// Each question's split, if it is in one.
pub fn mme_emotion(questions: &[Question], duplicates: &Duplicates) -> Vec<Option<Split>> {
    let mut random = PythonRandom::new(EMOTION_SEED);
    let mut splits = vec![Split::Evaluation; questions.len()];
    let mut owners = HashMap::new();
    for task in SEEN_TASKS {
        let in_task = |it: &Question| it.task.as_ref().is_some_and(|own| own.name == task);
        let mut recordings =
            groups::gather(questions.iter().enumerate().filter(|it| in_task(it.1)));
        recordings.sort();
        random.shuffle(&mut recordings);
        let labels: Vec<_> = recordings
            .iter()
            .map(|(_, clips)| labels_of(questions, clips))
            .collect();
        let mut draw = Draw::new(&labels);
        for ((recording, clips), labels) in recordings.iter().zip(&labels) {
            let Some(split) = draw.place(clips.len(), labels) else {
                break;
            };
            owners.entry(*recording).or_insert(split);
            clips.iter().for_each(|&position| splits[position] = split);
        }
    }
    // Tasks are drawn apart but share recordings. Each stays in the split that drew it first.
    let unless_owned = |(question, split): (&Question, Split)| {
        owners
            .get(&Key::of(question))
            .is_none_or(|owner| *owner == split)
            .then_some(split)
    };
    let mut splits: Vec<_> = questions.iter().zip(splits).map(unless_owned).collect();
    // Clips have copies under other names too. Those stay in the first split that holds one.
    let mut keepers = HashMap::new();
    for split in EMOTION_TARGETS
        .map(|it| it.0)
        .into_iter()
        .chain([Split::Evaluation])
    {
        for (question, own) in questions.iter().zip(&mut splits) {
            if let Some(content) = duplicates.content(question).filter(|_| *own == Some(split)) {
                own.take_if(|_| *keepers.entry(content).or_insert(split) != split);
            }
        }
    }
    splits
}

/// How often each label is true among some clips, in order of first appearance.
type Tally = Vec<(String, usize)>;

fn labels_of(questions: &[Question], clips: &[usize]) -> Tally {
    let mut places = HashMap::new();
    let mut tally = Tally::new();
    for &position in clips {
        if let Answer::Labels(labels) = &questions[position].answer {
            for label in labels.iter().map(|label| normal_label(label)) {
                let place = *places.entry(label.clone()).or_insert(tally.len());
                if place == tally.len() {
                    tally.push((label, 0));
                }
                tally[place].1 += 1;
            }
        }
    }
    tally
}

/// One task's splits as they fill up.
#[derive(Default)]
struct Draw<'a> {
    overall: HashMap<&'a str, usize>,
    total: usize,
    sizes: [usize; 3],
    held: [HashMap<&'a str, usize>; 3],
}

impl<'a> Draw<'a> {
    fn new(recordings: &'a [Tally]) -> Self {
        let mut draw = Self::default();
        for (label, count) in recordings.iter().flatten() {
            *draw.overall.entry(label).or_default() += count;
            draw.total += count;
        }
        draw
    }

    /// Gives a recording to the split with room that most lacks its labels; the first on a tie.
    fn place(&mut self, clips: usize, labels: &'a Tally) -> Option<Split> {
        let lack = |index: usize| -> f64 {
            let of_label = |(label, count): &(String, usize)| {
                let due = EMOTION_TARGETS[index].1 * self.overall[label.as_str()];
                let held = self.held[index].get(label.as_str()).copied().unwrap_or(0);
                *count as f64 * (due as f64 / self.total as f64 - held as f64)
            };
            labels.iter().map(of_label).sum()
        };
        let index = (0..EMOTION_TARGETS.len())
            .filter(|&index| self.sizes[index] < EMOTION_TARGETS[index].1)
            .min_by(|&a, &b| lack(b).total_cmp(&lack(a)))?;
        self.sizes[index] += clips;
        for (label, count) in labels {
            *self.held[index].entry(label).or_default() += count;
        }
        Some(EMOTION_TARGETS[index].0)
    }
}

/// CPython's `random.Random`.
struct PythonRandom(Mt);

impl PythonRandom {
    fn new(seed: u32) -> Self {
        Self(Mt::new_with_key([seed]))
    }

    fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u32 + 1) as usize);
        }
    }

    /// Draws as many top bits as `bound` has, until they are below it.
    fn below(&mut self, bound: u32) -> u32 {
        loop {
            let drawn = self.0.next_u32() >> bound.leading_zeros();
            if drawn < bound {
                return drawn;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shuffle_is_cpythons() {
        let mut random = PythonRandom::new(42);
        assert_eq!(
            [random.0.next_u32(), random.0.next_u32()],
            [2746317213, 478163327]
        );
        let mut order: Vec<_> = (0..1232).collect();
        PythonRandom::new(42).shuffle(&mut order);
        assert_eq!(order[..5], [983, 880, 474, 730, 210]);
    }
}
