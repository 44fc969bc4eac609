//! COCO's average precision for boxes, as pycocotools computes it for all areas.
//!
//! Boxes are matched once. A bootstrap then only changes how often each picture counts.

use std::collections::BTreeMap;

use super::boxes::{Detection, overlap};
use crate::dataset::boxes::{Boxes, Corners};
use crate::stats::mean;

/// As `numpy.linspace` gives them, which decides an overlap of exactly 0.9.
const OVERLAPS: [f64; 10] = [
    0.5,
    0.55,
    0.6,
    0.65,
    0.7,
    0.75,
    0.8,
    0.85,
    0.8999999999999999,
    0.95,
];
/// Places in [`OVERLAPS`].
pub const ALL: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9];
pub const AT_50: &[usize] = &[0];
pub const AT_75: &[usize] = &[5];

pub struct Picture<'a> {
    pub domain: Option<&'a str>,
    pub truth: &'a Boxes,
    /// The surest first.
    pub detections: &'a [Detection],
}

/// The classes of each domain.
pub struct Matched(Vec<Vec<Class>>);

struct Class {
    /// Each picture that has any, with how many true boxes it has.
    truths: Vec<(usize, f64)>,
    /// The picture of each detection, the surest first.
    ranked: Vec<usize>,
    /// For each overlap, the ranks of the detections that found a true box.
    hits: [Vec<usize>; 10],
}

/// A class's boxes in one picture.
#[derive(Default)]
struct ClassBoxes<'a> {
    truths: Vec<&'a Corners>,
    detections: Vec<&'a Detection>,
}

impl Matched {
    /// Equal scores rank in the order of the pictures.
    pub fn new<'a>(pictures: impl IntoIterator<Item = Picture<'a>>) -> Self {
        let mut domains = BTreeMap::<_, BTreeMap<_, BTreeMap<_, ClassBoxes>>>::new();
        for (place, picture) in pictures.into_iter().enumerate() {
            let classes = domains.entry(picture.domain).or_default();
            for (label, corners) in &picture.truth.objects {
                let boxes = classes.entry(label).or_default().entry(place);
                boxes.or_default().truths.push(corners);
            }
            for detection in picture.detections {
                let boxes = classes.entry(&detection.label).or_default().entry(place);
                boxes.or_default().detections.push(detection);
            }
        }
        let classes = |classes: BTreeMap<_, _>| classes.into_values().map(Class::new).collect();
        Self(domains.into_values().map(classes).collect())
    }

    /// The mean over domains of the mean over their classes that have a true box, where each
    /// picture counts `weights` times.
    pub fn score(&self, weights: &[f64], overlaps: &[usize]) -> Option<f64> {
        let of_domain = |classes: &Vec<Class>| {
            mean((classes.iter()).filter_map(|class| class.score(weights, overlaps)))
        };
        mean(self.0.iter().filter_map(of_domain))
    }
}

impl ClassBoxes<'_> {
    /// At each overlap, whether each detection takes a true box: the closest that is still free.
    fn hits(&self) -> Vec<[bool; 10]> {
        let mut taken = vec![[false; 10]; self.truths.len()];
        let take = |detection: &&Detection| {
            let overlaps = (self.truths.iter()).map(|truth| overlap(truth, &detection.corners));
            let near: Vec<_> = (overlaps.enumerate())
                .filter(|(_, overlap)| *overlap >= OVERLAPS[0])
                .collect();
            std::array::from_fn(|level| {
                let free = (near.iter()).filter(|(truth, overlap)| {
                    !taken[*truth][level] && *overlap >= OVERLAPS[level]
                });
                let closest = free.max_by(|a, b| a.1.total_cmp(&b.1));
                (closest.inspect(|(truth, _)| taken[*truth][level] = true)).is_some()
            })
        };
        self.detections.iter().map(take).collect()
    }
}

impl Class {
    fn new(pictures: BTreeMap<usize, ClassBoxes>) -> Self {
        let (mut truths, mut ranked) = (Vec::new(), Vec::new());
        for (picture, boxes) in pictures {
            if !boxes.truths.is_empty() {
                truths.push((picture, boxes.truths.len() as f64));
            }
            let scores = boxes.detections.iter().map(|detection| detection.score);
            ranked.extend((scores.zip(boxes.hits())).map(|(score, hits)| (score, picture, hits)));
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let ranks =
            |level: usize| Vec::from_iter((0..ranked.len()).filter(|&at| ranked[at].2[level]));
        Self {
            truths,
            hits: std::array::from_fn(ranks),
            ranked: ranked.iter().map(|(_, picture, _)| *picture).collect(),
        }
    }

    fn score(&self, weights: &[f64], overlaps: &[usize]) -> Option<f64> {
        let counts = self.truths.iter().map(|&(at, count)| weights[at] * count);
        let wanted = Some(counts.sum::<f64>()).filter(|&wanted| wanted > 0.0)?;
        let mut given = 0.0;
        let given_so_far = Vec::from_iter(self.ranked.iter().map(|&picture| {
            given += weights[picture];
            given
        }));
        let at_overlap = |&level: &usize| {
            let (mut found, mut curve) = (0.0, Vec::new());
            for &rank in &self.hits[level] {
                let weight = weights[self.ranked[rank]];
                if weight > 0.0 {
                    found += weight;
                    curve.push((found / wanted, found / given_so_far[rank]));
                }
            }
            area_under(curve)
        };
        mean(overlaps.iter().map(at_overlap))
    }
}

/// The mean, over 101 recalls, of the best precision at that recall or beyond.
fn area_under(mut curve: Vec<(f64, f64)>) -> f64 {
    let (mut best, mut sum) = (0.0_f64, 0.0);
    for step in (0..=100).rev() {
        let least = f64::from(step) * 0.01;
        while let Some((_, precision)) = curve.pop_if(|(recall, _)| *recall >= least) {
            best = best.max(precision);
        }
        sum += best;
    }
    sum / 101.0
}

/// A picture's own score. With nothing to find, that is whether nothing was found.
pub fn of_one(truth: &Boxes, detections: &[Detection]) -> f64 {
    let picture = Picture {
        domain: None,
        truth,
        detections,
    };
    let score = Matched::new([picture]).score(&[1.0], ALL);
    score.unwrap_or(f64::from(detections.is_empty()))
}
