//! The true labels of a labelling question.

use std::collections::{HashMap, HashSet};

use vlrig_runtime::normal_label;

use super::rows::Row;
use crate::error::Result;

const SEPARATORS: [char; 4] = [';', ',', '|', '\n'];

/// The distinct labels in a column, spelt as in `options` where they are among them.
pub fn read(row: &Row, column: &str, options: &[String]) -> Result<Vec<String>> {
    let spellings: HashMap<_, _> = options
        .iter()
        .rev()
        .map(|it| (normal_label(it), it))
        .collect();
    let mut seen = HashSet::new();
    let mut labels = Vec::new();
    for item in row.list(column, &[])? {
        // A label may itself hold a separator.
        let is_whole = spellings.contains_key(&normal_label(&item));
        for label in item.split(|c| !is_whole && SEPARATORS.contains(&c)) {
            let normal = normal_label(label);
            let spelt = spellings
                .get(&normal)
                .map_or(label.trim(), |it| it.as_str());
            if !normal.is_empty() && seen.insert(normal) {
                labels.push(spelt.to_owned());
            }
        }
    }
    match labels.is_empty() {
        true => Err(row.missing(column)),
        false => Ok(labels),
    }
}

/// The first label that is not among the options.
pub fn first_unknown<'a>(labels: &'a [String], options: &[String]) -> Option<&'a String> {
    let options: HashSet<_> = options.iter().collect();
    labels.iter().find(|label| !options.contains(label))
}
