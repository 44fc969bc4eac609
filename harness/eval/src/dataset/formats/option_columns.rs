//! Options that have a column each, and columns that look like options but are not read as such.

use std::sync::LazyLock;

use regex::Regex;

use super::media_columns::names_media;
use crate::dataset::options_within;
use crate::dataset::rows::{Row, plain_id, scalar};
use crate::error::Result;
use crate::text::{pattern, quoted};

/// Columns whose lists are known to be something else.
const READ: [&str; 7] = [
    "question",
    "answer",
    "tags",
    "tag",
    "evidence",
    "alternative_gt_answers",
    "answer_eval",
];

/// A run of columns such as `choice1`, `choice2`… or `Option A`, `Option B`….
struct Family {
    first: String,
    /// Whether its name says that it holds options.
    is_options: bool,
    cells: Vec<String>,
}

/// The cells of the columns that hold an option each, without blank ones at the end.
pub(super) fn read(row: &Row) -> Result<Vec<String>> {
    let mut all = families(row)?
        .into_iter()
        .filter(|it| it.is_options && !it.cells.is_empty());
    let Some(family) = all.next() else {
        return Ok(Vec::new());
    };
    match all.find(|other| other.cells.len() > 1 && other.cells != family.cells) {
        Some(other) => Err(row.error(format!(
            "the columns from {} and from {} give different options; keep one set",
            quoted(&family.first),
            quoted(&other.first)
        ))),
        None => Ok(family.cells),
    }
}

fn families(row: &Row) -> Result<Vec<Family>> {
    static OPTIONS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:a|(?:(?:answer|mc|mcq)_?)?(?:option|choice|candidate|alternative)s?|opt?|cand)?[_.]?$",
        )
    });
    let mut families = Vec::new();
    for first in row.columns() {
        let Some((prefix, start)) = first.split_at_checked(first.len().saturating_sub(1)) else {
            continue;
        };
        let column = |place: usize| match (start, place) {
            ("0", _) => format!("{prefix}{place}"),
            ("1", _) => format!("{prefix}{}", place + 1),
            // A spreadsheet's 27th letter makes too many, which is refused later.
            (_, 26) => format!("{prefix}aa"),
            _ => format!("{prefix}{}", char::from(b'a' + place as u8)),
        };
        let is_first =
            matches!(start, "a" | "0") || start == "1" && !row.has(&format!("{prefix}0"));
        // One may be missing, which is refused later as an empty option.
        let goes_on = |place: &usize| row.has(&column(*place)) || row.has(&column(place + 1));
        if !is_first || !goes_on(&1) || first == "aa" {
            continue;
        }
        let is_options = OPTIONS.is_match(prefix);
        let mut cells = Vec::new();
        for place in (0..if start == "a" { 27 } else { usize::MAX }).take_while(goes_on) {
            cells.push(match row.optional(&column(place)) {
                Err(_) if !is_options => String::new(),
                cell => cell?.unwrap_or_default(),
            });
        }
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        families.push(Family {
            first: first.into(),
            is_options,
            cells,
        });
    }
    Ok(families)
}

/// Whether a column's name says that it holds an option, or several.
fn names_options(column: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"option|choice|^(?:opts|alts|endings|possible_answers|\(?[a-z][.):])$")
    });
    NAME.is_match(column)
}

/// What a column would offer as options: a list, an object by letter or number, or lettered text.
fn items(row: &Row, column: &str) -> Vec<String> {
    let value = row.value(column).ok().flatten();
    if let Some(object) = value.and_then(|it| it.as_object()) {
        let is_keyed = ["A", "a", "0", "1"]
            .iter()
            .any(|key| object.contains_key(*key));
        return object
            .values()
            .filter(|_| is_keyed)
            .filter_map(scalar)
            .collect();
    }
    if !names_options(column) {
        return row.list(column, &['|']).unwrap_or_default();
    }
    match options_within(value.and_then(|it| it.as_str()).unwrap_or_default()) {
        lettered if lettered.len() > 1 => lettered,
        _ => row.list(column, &['|', '\n', ';', ',']).unwrap_or_default(),
    }
}

/// Refuses a question that would be asked as an open one, if it seems to have options after all.
pub(super) fn check_open(row: &Row, answer: &str) -> Result<()> {
    static RIVAL: LazyLock<Regex> =
        LazyLock::new(|| pattern("^(?:distractor|foil|(?:wrong|incorrect|false)_?answer)"));
    if row.has("options") {
        return Ok(());
    }
    let unread = row
        .columns()
        .filter(|it| !READ.contains(it) && !names_media(it));
    let unread = Vec::from_iter(unread);
    let lists = unread.iter().map(|&column| {
        let is_keyed = row
            .value(column)
            .is_ok_and(|it| it.is_some_and(|it| it.is_object()));
        (column.to_owned(), items(row, column), is_keyed)
    });
    // Such as `first_option` and `second_option`, or `(A)` and `(B)`, which are no numbered run.
    let loose = Vec::from_iter(unread.iter().filter(|it| names_options(it)));
    let loose = loose.first().map(|first| {
        let cells = loose
            .iter()
            .filter_map(|it| row.optional(it).ok().flatten());
        (first.to_string(), cells.collect(), true)
    });
    let spread = families(row)?
        .into_iter()
        .filter(|it| !it.is_options && !names_media(&it.first));
    let spread = spread.map(|it| (it.first, it.cells, true));
    for (column, cells, is_keyed) in spread.chain(lists).chain(loose) {
        // Beside an ordinary list, a bare "a" or "b" is more likely an answer than a letter.
        let letter = match is_keyed || answer.starts_with('(') {
            true => answer.trim_matches(['(', ')', '.']).to_uppercase(),
            false => answer.to_owned(),
        };
        let is_letter = matches!(*letter.as_bytes(), [letter @ b'A'..=b'Z'] if usize::from(letter - b'A') < cells.len());
        let is_position = is_keyed
            && plain_id(answer)
                .parse()
                .is_ok_and(|it: usize| it <= cells.len())
            && cells.iter().all(|it| it.parse::<f64>().is_err());
        let is_among = cells.iter().any(|it| it.eq_ignore_ascii_case(answer));
        let is_rival = RIVAL.is_match(&column) && !cells.is_empty();
        if is_rival
            || cells.len() > 1 && (names_options(&column) || is_letter || is_position || is_among)
        {
            return Err(row.error(format!(
                "the column {} seems to hold options; name their columns A, B, ... or list them in `options`, or leave `options` empty for an open question",
                quoted(&column)
            )));
        }
    }
    Ok(())
}
