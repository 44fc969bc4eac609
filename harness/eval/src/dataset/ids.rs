//! Files that list questions by id.

use std::collections::HashMap;
use std::ops::ControlFlow;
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
    let (unit, entries) = match column(file) {
        Some(found) => found,
        None => list(file, |line| position(line).is_some())?,
    };

    let mut is_listed = vec![false; dataset.questions.len()];
    let mut first_unknown = None;
    let mut unknown = 0;
    for (number, entry) in &entries {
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
                first_unknown.get_or_insert((*number, entry));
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

/// What the numbers count, and each entry with its number.
type Entries = (&'static str, Vec<(usize, String)>);

/// The ids of a table that has other columns too. A pipe can be read only once, so it is a list.
fn column(file: &Path) -> Option<Entries> {
    const NAMES: [&str; 3] = ["id", "question_id", "q_uid"];
    let (mut unit, mut entries) = ("line", Vec::new());
    let file = Some(file).filter(|it| it.is_file())?;
    rows::read(file, &NAMES, &|_| None, &mut |row| {
        let column = row.either(&NAMES);
        if !row.has(column) || row.is_text && row.columns().count() == 1 && row.place.unit == "line"
        {
            return Err(row.missing(column));
        }
        unit = row.place.unit;
        entries.extend(row.optional(column)?.map(|id| (row.place.number, id)));
        Ok(ControlFlow::Continue(()))
    })
    .ok()?;
    Some((unit, entries))
}

/// Lines, a JSON array, or the keys of a JSON object.
fn list(file: &Path, is_id: impl Fn(&str) -> bool) -> Result<Entries> {
    let text = rows::read_text(file)?;
    let first = text.trim_start().lines().next().unwrap_or_default();
    let (unit, entries) = match rows::whole_object(&text) {
        Some(object) => ("key", object.into_iter().map(|(key, _)| key).collect()),
        None if first.starts_with('[') && !is_id(first.trim()) => ("item", array(file, &text)?),
        None => (
            "line",
            Vec::from_iter(text.lines().map(|line| line.trim().to_owned())),
        ),
    };
    let mut entries = Vec::from_iter((1..).zip(entries));
    // A title may stand above the header.
    let is_header = |(_, line): &(usize, String)| {
        line.trim_matches([',', ';', '\t', '"'])
            .eq_ignore_ascii_case("id")
    };
    if let Some(header) = entries.iter().position(is_header)
        && !entries[..header].iter().any(|(_, line)| is_id(line))
    {
        entries.drain(..header);
    }
    Ok((unit, entries))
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
