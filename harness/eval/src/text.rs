//! Small helpers for patterns, names and messages.

use regex::Regex;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

/// Compiles a pattern that is written in the source.
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// A value as a message shows it: quoted, on one line, and cut short.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The first few of `items`, and how many more there are.
pub fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let more = items.len().saturating_sub(SHOWN);
    let shown = items.take(SHOWN).collect::<Vec<_>>().join(", ");
    match more {
        0 => shown,
        _ => format!("{shown} and {more} more"),
    }
}

/// An enum's variant by its serde name, in any letter case.
pub fn by_name<T: DeserializeOwned>(name: &str) -> Result<T, value::Error> {
    T::deserialize(name.to_lowercase().into_deserializer())
}

/// A number with a decimal point or a decimal comma. "1,500" could be either, and is none.
pub fn decimal(text: &str) -> Option<f64> {
    let could_be_thousands = text.split_once(',').is_some_and(|(whole, rest)| {
        rest.len() == 3 && whole.len() <= 3 && !whole.trim_start_matches('-').starts_with('0')
    });
    let number: f64 = text.replacen(',', ".", 1).parse().ok()?;
    (number.is_finite() && !could_be_thousands).then_some(number)
}
