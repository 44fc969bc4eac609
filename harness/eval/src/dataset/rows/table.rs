//! Rows from CSV and its relatives, as spreadsheets save them.

use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::records::{Record, Records, reader};
use super::row::{column_name, column_names};
use super::{
    MAX_ROW_BYTES, MAX_ROWS, Place, Row, RowOffset, Visit, line_breaks, row_too_long, too_many_rows,
};
use crate::dataset::inline;
use crate::error::Result;

/// How far down the header may be, below titles, notes and Excel's `sep=` line.
pub const MAX_LINES_TO_HEADER: usize = 30;

#[derive(Clone, Copy)]
pub struct Header {
    pub offset: usize,
    pub separator: u8,
}

impl Header {
    /// The line and separator that give the most of `columns`, and at least one.
    pub fn find(text: &str, columns: &[&str]) -> Option<Self> {
        let text = &text[..text.floor_char_boundary(MAX_ROW_BYTES)];
        let (mut best, mut most, mut offset) = (None, 0, 0);
        for line in text.split_inclusive('\n').take(MAX_LINES_TO_HEADER) {
            for separator in *b",;\t|" {
                let names = names(line, separator);
                let known = columns
                    .iter()
                    .filter(|it| names.iter().any(|name| name == *it));
                let known = known.count();
                if known > most {
                    (best, most) = (Some(Self { offset, separator }), known);
                }
            }
            offset += line.len();
        }
        best
    }
}

/// The columns that a header line names.
pub fn names(line: &str, separator: u8) -> Vec<String> {
    let cells = reader(line.as_bytes(), separator).into_records().next();
    let cells = cells.and_then(Result::ok).unwrap_or_default();
    cells.iter().map(column_name).collect()
}

pub fn read<'a>(path: &'a Path, text: &str, header: Header, visit: Visit<'a, '_>) -> Result<()> {
    let (above, text) = text.split_at(header.offset);
    let start = Place::line(path, 1 + line_breaks(above));
    let records = Records::new(text.as_bytes(), start, header.separator, MAX_ROW_BYTES);
    read_records(records, header.separator, None, visit)
}

/// The first record is the header. If that has a bookmark, each row is given one.
pub fn read_records<'a>(
    mut records: Records<'a, impl Read>,
    separator: u8,
    header: Option<RowOffset>,
    visit: Visit<'a, '_>,
) -> Result<()> {
    let Some(Record { place, cells, .. }) = records.next()? else {
        return Ok(());
    };
    let names = cells.clone();
    let mut named: Vec<_> = names.iter().collect();
    while named.pop_if(|name| name.trim().is_empty()).is_some() {}
    let columns = column_names(place, named.into_iter())?;

    let pictures = columns.iter().position(|name| name == inline::COLUMN);
    let (mut first_width, mut count) = (None, 0);
    while let Some(record) = records.next()? {
        let Record { place, cells, .. } = record;
        let is_blank = |cell: &str| cell.trim().is_empty();
        // Tables that were joined repeat their header.
        if cells.iter().all(is_blank) || *cells == names {
            continue;
        }
        // A separator may end every row. In one row alone, it shows that the cells have shifted.
        let width = *first_width.get_or_insert(cells.len());
        if cells.len() > names.len().max(width) || !cells.iter().skip(names.len()).all(is_blank) {
            return Err(place.error(format!(
                "the row has {} cells, but the header has {}; put quotes around text that holds {:?}",
                cells.len(),
                names.len(),
                char::from(separator)
            )));
        }
        let picture_bytes = pictures.and_then(|at| cells.get(at)).map_or(0, str::len);
        if cells.as_slice().len() - picture_bytes > MAX_ROW_BYTES {
            return Err(row_too_long(place, MAX_ROW_BYTES));
        }
        count += 1;
        if count > MAX_ROWS {
            return Err(too_many_rows(place.file));
        }
        let value = |cell: &str| match cell {
            "" => Value::Null,
            _ => Value::from(text(cell)),
        };
        let values = cells.iter().take(columns.len()).map(value).collect();
        let mut row = Row::from_cells(place, columns.clone(), values);
        row.bookmark = header.map(|header| RowOffset {
            offset: header.offset + record.offset,
            separator,
        });
        if visit(row)?.is_break() {
            break;
        }
    }
    Ok(())
}

/// With every line ending in `\n`.
pub fn text(cell: &str) -> String {
    match cell.contains('\r') {
        true => cell.replace("\r\n", "\n").replace('\r', "\n"),
        false => cell.into(),
    }
}
