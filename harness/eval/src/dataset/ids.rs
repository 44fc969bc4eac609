//! Files that list questions by id.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::Dataset;
use super::rows::{self, Place, plain_id, scalar};
use crate::error::{Error, Result};
use crate::text::quoted;

/// For each of the dataset's questions, whether the file lists it. It lists at least one.
pub fn read(file: &Path, dataset: &Dataset) -> Result<Vec<bool>> {
    let questions = dataset.questions.iter().enumerate();
    let positions: HashMap<_, _> = questions.map(|(at, it)| (it.id.as_str(), at)).collect();
    let position = |id: &str| positions.get(plain_id(id)).copied();
    let text = rows::read_text(file)?;
    let first = text.trim_start().lines().next().unwrap_or_default();
    let (unit, entries) = match first.starts_with('[') && position(first.trim()).is_none() {
        true => ("item", array(file, &text)?),
        false => (
            "line",
            text.lines().map(|line| line.trim().to_owned()).collect(),
        ),
    };

    let mut is_listed = vec![false; dataset.questions.len()];
    let mut first_unknown = None;
    let mut unknown = 0;
    for (index, entry) in entries.iter().enumerate() {
        // A column saved by a spreadsheet has a header, quotes and empty cells.
        let cell = entry
            .trim_matches([',', ';', '\t'])
            .trim_matches('"')
            .trim();
        match position(entry).or_else(|| position(cell)) {
            Some(position) => is_listed[position] = true,
            None if cell.is_empty() || cell.starts_with('#') || cell.eq_ignore_ascii_case("id") => {
            }
            None => {
                first_unknown.get_or_insert((index + 1, entry));
                unknown += 1;
            }
        }
    }
    if let Some((number, id)) = first_unknown {
        let more = match unknown - 1 {
            0 => String::new(),
            more => format!(" (nor are {more} more)"),
        };
        return Err(Place { file, unit, number }.error(format!(
            "{} is not an id in {}{more}; list one id a line, such as {}",
            quoted(id),
            dataset.path.display(),
            quoted(dataset.questions.first().map_or("", |it| &it.id))
        )));
    }
    if !is_listed.contains(&true) {
        return Err(Error::Input(format!(
            "{}: it lists no ids; write one a line",
            file.display()
        )));
    }
    Ok(is_listed)
}

fn array(file: &Path, text: &str) -> Result<Vec<String>> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::Input(format!(
            "{}: not a JSON array of ids: {cause}; correct it",
            file.display()
        ))
    };
    let items: Vec<Value> = serde_json::from_str(text).map_err(|cause| refuse(&cause))?;
    let ids = items.iter().map(scalar).collect::<Option<_>>();
    ids.ok_or_else(|| refuse(&"an item is neither text nor a number"))
}
