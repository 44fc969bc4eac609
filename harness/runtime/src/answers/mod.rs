//! Reads a model's reply: which option it chooses, or which labels it names.

mod choice;
mod labels;
mod prose;
mod spelling;

pub use choice::parse_choice;
pub use labels::{lists_labels, parse_labels};
pub use spelling::normal_label;
