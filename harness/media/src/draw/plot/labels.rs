//! Where each view's number goes: clear of what is drawn, and nearer to its view than to another.

use std::f32::consts::TAU;

use super::{DOT, FIELD, LABEL, LEFT, Point, TOP, towards};
use crate::text;

/// The room left between a label and its view. Past the first, a line joins the two.
const GAPS: [f32; 3] = [DOT + 3.0, DOT + 18.0, DOT + 34.0];
const DIRECTIONS: u8 = 16;

/// A view on the page.
#[derive(Clone, Copy)]
pub struct Mark {
    pub dot: Point,
    /// Of its arrow, or the dot again if it has none.
    pub tip: Point,
}

pub struct Label {
    /// The first of the views that it names.
    pub view: usize,
    pub text: String,
    pub centre: Point,
    /// Half its width and height.
    half: Point,
    /// From its view to its edge, if the two are far apart.
    pub leader: Option<[Point; 2]>,
}

fn distance(a: Point, b: Point) -> f32 {
    (a.0 - b.0).hypot(a.1 - b.1)
}

/// Points a few pixels apart on a line.
fn along(from: Point, to: Point) -> impl Iterator<Item = Point> {
    let steps = (distance(from, to) / 4.0).ceil().max(1.0);
    (0..=steps as u16).map(move |step| {
        let share = f32::from(step) / steps;
        (
            from.0 + share * (to.0 - from.0),
            from.1 + share * (to.1 - from.1),
        )
    })
}

/// Views that hide each other share a label: the indices under each label, in order.
fn gather(marks: &[Mark]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (view, mark) in marks.iter().enumerate() {
        let hides =
            |other: Mark| distance(other.dot, mark.dot).max(distance(other.tip, mark.tip)) < DOT;
        match groups.iter_mut().find(|group| hides(marks[group[0]])) {
            Some(group) => group.push(view),
            None => groups.push(vec![view]),
        }
    }
    groups
}

/// Such as `1-4,7`.
fn numbers(views: &[usize]) -> String {
    let runs = views.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{}-{}", first + 1, last + 1),
        [first, second] => format!("{},{}", first + 1, second + 1),
        _ => (run[0] + 1).to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

impl Label {
    /// The label `gap` away from `anchor`, in the direction `angle`.
    fn beside(view: usize, text: &str, anchor: Point, angle: f32, gap: f32) -> Self {
        let half = (text::width(text, LABEL) / 2.0, 0.35 * LABEL);
        let edge = towards(anchor, angle, gap);
        let to_centre = (half.0 / angle.sin().abs()).min(half.1 / angle.cos().abs());
        Self {
            view,
            text: text.into(),
            centre: towards(edge, angle, to_centre),
            half,
            leader: (gap > GAPS[0]).then(|| [anchor, towards(edge, angle, -2.0)]),
        }
    }

    /// From its edge to that of a box around `centre`; zero where they overlap.
    fn clearance(&self, centre: Point, half: Point) -> f32 {
        let across = (centre.0 - self.centre.0).abs() - self.half.0 - half.0;
        let down = (centre.1 - self.centre.1).abs() - self.half.1 - half.1;
        across.max(0.0).hypot(down.max(0.0))
    }

    fn distance_to(&self, point: Point) -> f32 {
        self.clearance(point, (0.0, 0.0))
    }

    fn is_in_field(&self) -> bool {
        let inside = |centre: f32, half: f32, start: f32| {
            (start + half + 2.0..start + FIELD - half - 2.0).contains(&centre)
        };
        inside(self.centre.0, self.half.0, LEFT) && inside(self.centre.1, self.half.1, TOP)
    }
}

/// Each label in turn takes the least faulty of the places around its dot and its arrow's tip.
/// The tip is what tells apart views that only turned.
pub fn place(marks: &[Mark]) -> Vec<Label> {
    let arrows = Vec::from_iter(marks.iter().flat_map(|mark| along(mark.dot, mark.tip)));
    let path = Vec::from_iter(
        marks
            .windows(2)
            .flat_map(|pair| along(pair[0].dot, pair[1].dot)),
    );
    let mut labels: Vec<Label> = Vec::new();
    for group in gather(marks) {
        let (view, text) = (group[0], numbers(&group));
        let others = (0..marks.len()).filter(|other| !group.contains(other));
        let others = Vec::from_iter(others.map(|other| marks[other]));
        let cost = |label: &Label, at_tip: bool, gap: f32| {
            let touches =
                |points: &[Point], room| points.iter().any(|&at| label.distance_to(at) < room);
            let crowds = |other: &Label| label.clearance(other.centre, other.half) < 6.0;
            let end = |mark: &Mark| if at_tip { mark.tip } else { mark.dot };
            let rivals = |other: &Mark| match label.leader {
                Some(_) => distance(end(other), end(&marks[view])) < DOT,
                None => {
                    label
                        .distance_to(end(other))
                        .min(label.distance_to(other.dot))
                        < gap + 2.0
                }
            };
            let faults = [
                (!label.is_in_field() || labels.iter().any(crowds), 100.0),
                (touches(&arrows, DOT + 1.0), 40.0),
                (others.iter().any(rivals), 20.0),
                (touches(&path, 3.0), 5.0),
                (at_tip, 3.0),
            ];
            let penalties = faults.iter().filter(|fault| fault.0).map(|fault| fault.1);
            penalties.sum::<f32>() + gap / 2.0
        };
        let mut places = Vec::new();
        for (at_tip, anchor) in [(false, marks[view].dot), (true, marks[view].tip)] {
            for (gap, step) in GAPS
                .iter()
                .flat_map(|&gap| (0..DIRECTIONS).map(move |step| (gap, step)))
            {
                // Of equally good places the first wins, and that is on the right.
                let angle = TAU * (0.25 + f32::from(step) / f32::from(DIRECTIONS));
                let label = Label::beside(view, &text, anchor, angle, gap);
                places.push((cost(&label, at_tip, gap), label));
            }
        }
        let best = places.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        labels.extend(best.map(|(_, label)| label));
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(x: f32, y: f32, degrees: f32) -> Mark {
        Mark {
            dot: (x, y),
            tip: towards((x, y), degrees.to_radians(), super::super::ARROW),
        }
    }

    /// The view whose `end` is nearest to each label.
    fn read(marks: &[Mark], end: fn(&Mark) -> Point) -> Vec<usize> {
        let nearest = |label: Label| {
            let gap = |view: &usize| label.distance_to(end(&marks[*view]));
            (0..marks.len())
                .min_by(|a, b| gap(a).total_cmp(&gap(b)))
                .unwrap()
        };
        place(marks).into_iter().map(nearest).collect()
    }

    #[test]
    fn a_walk_forward_is_numbered_at_its_dots_and_a_turn_at_its_tips() {
        let walk = [400.0, 365.0, 330.0, 280.0].map(|y| mark(300.0, y, 0.0));
        assert_eq!(read(&walk, |mark| mark.dot), [0, 1, 2, 3]);
        let turn = [0.0, 12.0, 90.0, -170.0].map(|degrees| mark(300.0, 300.0, degrees));
        assert_eq!(read(&turn, |mark| mark.tip), [0, 1, 2, 3]);
    }

    #[test]
    fn views_that_coincide_share_a_label() {
        let marks =
            [0, 0, 0, 1, 0, 0, 1, 1, 0].map(|at| mark(200.0 + 99.0 * at as f32, 300.0, 0.0));
        let texts = Vec::from_iter(place(&marks).into_iter().map(|label| label.text));
        assert_eq!(texts, ["1-3,5,6,9", "4,7,8"]);
    }
}
