//! Options that have a column each, and columns that look like options but are not read as such.

use std::sync::LazyLock;

use regex::Regex;

use super::media_columns::names_media;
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
    let lists = unread.map(|column| {
        let object = row
            .value(column)
            .ok()
            .flatten()
            .and_then(|it| it.as_object());
        let cells = object
            .filter(|it| it.contains_key("A"))
            .map(|it| it.values().filter_map(scalar).collect());
        (
            column.to_owned(),
            cells.unwrap_or_else(|| row.list(column, &['|']).unwrap_or_default()),
            false,
        )
    });
    let spread = families(row)?
        .into_iter()
        .filter(|it| !it.is_options && !names_media(&it.first));
    let spread = spread.map(|it| (it.first, it.cells, true));
    for (column, cells, is_spread) in spread.chain(lists) {
        let is_letter = matches!(*answer.as_bytes(), [letter @ b'A'..=b'Z'] if usize::from(letter - b'A') < cells.len());
        let is_position = is_spread
            && plain_id(answer)
                .parse()
                .is_ok_and(|it: usize| it <= cells.len())
            && cells.iter().all(|it| it.parse::<f64>().is_err());
        let is_among = cells.iter().any(|it| it.eq_ignore_ascii_case(answer));
        let is_rival = RIVAL.is_match(&column) && !cells.is_empty();
        if is_rival
            || cells.len() > 1
                && (column.contains("option")
                    || column.contains("choice")
                    || is_letter
                    || is_position
                    || is_among)
        {
            return Err(row.error(format!(
                "the column {} seems to hold options; name their columns A, B, ... or list them in `options`, or leave `options` empty for an open question",
                quoted(&column)
            )));
        }
    }
    Ok(())
}
