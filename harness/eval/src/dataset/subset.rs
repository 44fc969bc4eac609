//! A fixed random subset, drawn as published ones are: by pandas's `sample(n, random_state=42)`.

use rand_mt::Mt;

use super::Question;
use super::groups::gather;

const SEED: u32 = 42;

/// For each question, whether it is among the `size` drawn.
///
/// Where a score asks whether all the rows of a set are right, a set that lacked some would be too
/// easy. Such questions are drawn in whole groups, until there are at least `size`.
pub fn draw(questions: &[Question], size: usize) -> Vec<bool> {
    let units = match questions.iter().any(|question| !question.sets.is_empty()) {
        true => Vec::from_iter(
            gather(questions.iter().enumerate())
                .into_iter()
                .map(|it| it.1),
        ),
        false => Vec::from_iter((0..questions.len()).map(|position| vec![position])),
    };
    let (mut is_drawn, mut drawn) = (vec![false; questions.len()], 0);
    for unit in permutation(units.len()) {
        if drawn >= size {
            break;
        }
        drawn += units[unit].len();
        units[unit]
            .iter()
            .for_each(|&position| is_drawn[position] = true);
    }
    is_drawn
}

/// As NumPy's `RandomState.permutation`, which draws masked bits until they are in range.
fn permutation(count: usize) -> Vec<usize> {
    let (mut random, mut order) = (Mt::new(SEED), Vec::from_iter(0..count));
    for last in (1..count).rev() {
        let mask = (last + 1).next_power_of_two() - 1;
        let other = loop {
            let drawn = random.next_u32() as usize & mask;
            if drawn <= last {
                break drawn;
            }
        };
        order.swap(last, other);
    }
    order
}

#[cfg(test)]
mod tests {
    use crate::dataset::{Answer, Question};

    #[test]
    fn rows_that_must_all_be_right_are_drawn_together() {
        let row = |n: usize| Question {
            group: Some((n % 20).to_string()),
            sets: vec![format!("{} figure", n % 20)],
            ..Question::new(n.to_string(), "Is it?", Answer::YesNo(true))
        };
        let is_drawn = super::draw(&Vec::from_iter((0..60).map(row)), 10);
        assert_eq!(is_drawn.iter().filter(|&&it| it).count(), 12);
        assert_eq!(is_drawn[..40], is_drawn[20..]);
    }

    #[test]
    fn the_permutation_is_numpys() {
        let numpy = [1591, 943, 869, 162, 1271, 70, 247, 322];
        assert_eq!(super::permutation(1800)[..8], numpy);
    }
}
