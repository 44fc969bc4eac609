//! Reads a model's reply: which option it chooses, or which labels it names.

mod choice;
mod labels;
mod prose;
mod spelling;

pub use choice::parse_choice;
pub use labels::{lists_labels, parse_labels};
pub use spelling::normal_label;

use crate::item::Item;

/// The letter and text of each option that the reply names; of one at most, unless they are labels.
pub fn chosen_options<'a>(reply: &str, item: &'a Item) -> Vec<(char, &'a String)> {
    let lettered: Vec<_> = ('A'..).zip(&item.options).collect();
    let Some(labelling) = &item.labelling else {
        let letter = parse_choice(reply, &item.options);
        return lettered
            .into_iter()
            .filter(|(other, _)| Some(*other) == letter)
            .collect();
    };
    let named = parse_labels(reply, &item.options).into_iter();
    named
        .take(labelling.most)
        .map(|index| lettered[index])
        .collect()
}
