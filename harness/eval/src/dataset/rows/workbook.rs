//! Rows from Excel's and LibreOffice's workbooks.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::Path;

use calamine::{Data, ExcelDateTime, Reader, SheetType, SheetVisible, Sheets};
use serde_json::Value;

use super::guard::guarded;
use super::row::{column_name, column_names};
use super::table::{self, MAX_LINES_TO_HEADER};
use super::{MAX_COLUMNS, MAX_FILE_BYTES, Place, Row, Visit, too_large};
use crate::error::{Error, Result};
use crate::text::{listed, quoted};

pub const EXTENSIONS: [&str; 5] = ["xlsx", "xlsm", "xlsb", "xls", "ods"];
/// In these, a cell that shows 0:12 may mean seconds, which a spreadsheet takes for minutes.
const TIME_COLUMNS: [&str; 5] = ["start", "end", "start_time", "end_time", "evidence"];

/// The cells that hold anything, by row and column from 0.
type Cells = BTreeMap<u32, BTreeMap<u32, Data>>;

/// A zip archive, or the container of Excel 97.
pub fn is_workbook(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0")
}

/// Reads the one sheet that has the most of `columns`.
pub fn read<'a>(
    path: &'a Path,
    bytes: &[u8],
    columns: &[&str],
    visit: Visit<'a, '_>,
) -> Result<()> {
    let sheets = sheets(path, bytes)?;
    let headers = Vec::from_iter(sheets.iter().map(|(_, cells)| header(cells, columns)));
    let most = headers.iter().map(|it| it.0).max().unwrap_or(0);
    let best = Vec::from_iter((0..sheets.len()).filter(|&at| headers[at].0 == most));
    let refuse = |cause: String| Err(Error::Input(format!("{}: {cause}", path.display())));
    if most == 0 {
        let example = columns[..columns.len().min(3)].join(", ");
        return refuse(format!(
            "no sheet has a header row; start one with the columns' names, such as {example}"
        ));
    }
    if best.len() > 1 {
        let names = listed(best.iter().map(|&at| quoted(&sheets[at].0)));
        return refuse(format!(
            "the sheets {names} all hold such a table; save the one to read in a file of its own"
        ));
    }
    let (cells, top) = (&sheets[best[0]].1, headers[best[0]].1);
    let place = |row: u32| Place {
        file: path,
        unit: "row",
        number: row as usize + 1,
    };
    let names = Vec::from_iter(cells[&top].values().map(text));
    let columns = column_names(place(top), names.iter().map(String::as_str))?;
    for (&number, row) in cells.range(top..).skip(1) {
        if *row == cells[&top] {
            continue;
        }
        let value = |(at, column): (&u32, &String)| {
            match row.get(at) {
            Some(Data::DateTime(time)) if TIME_COLUMNS.contains(&&**column) && is_whole_minutes(time) => {
                Err(place(number).error(format!(
                    "`{column}` holds the time {}, which could be minutes or seconds; give it in seconds, or format the cell as text",
                    date_or_time(time)
                )))
            }
            cell => Ok(cell.map_or(Value::Null, |it| text(it).into())),
        }
        };
        let values = cells[&top]
            .keys()
            .zip(columns.iter())
            .map(value)
            .collect::<Result<_>>()?;
        if visit(Row::from_cells(place(number), columns.clone(), values))?.is_break() {
            break;
        }
    }
    Ok(())
}

/// The first cell of each row of the first sheet, as a line each.
pub fn first_column(path: &Path, bytes: &[u8]) -> Result<String> {
    let sheets = sheets(path, bytes)?;
    let rows = sheets.iter().take(1).flat_map(|(_, cells)| cells.values());
    Ok(rows
        .filter_map(|row| Some(text(row.values().next()?) + "\n"))
        .collect())
}

/// How many of `columns` the likeliest header has, and its row.
fn header(cells: &Cells, columns: &[&str]) -> (usize, u32) {
    let known = |(&number, row): (&u32, &BTreeMap<u32, Data>)| {
        let names = Vec::from_iter(row.values().map(|it| column_name(&text(it))));
        (
            columns
                .iter()
                .filter(|&it| names.iter().any(|name| name == it))
                .count(),
            number,
        )
    };
    let rows = cells.iter().take(MAX_LINES_TO_HEADER).map(known);
    rows.min_by_key(|(known, _)| std::cmp::Reverse(*known))
        .unwrap_or_default()
}

/// The visible sheets, each with its name.
fn sheets(path: &Path, bytes: &[u8]) -> Result<Vec<(String, Cells)>> {
    let mut room = MAX_FILE_BYTES as usize;
    let sheets = guarded(path, "workbook", "save it again, or as CSV UTF-8", || {
        let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes))?;
        let mut all = Vec::new();
        for sheet in workbook.sheets_metadata().to_vec() {
            if (sheet.typ, sheet.visible) != (SheetType::WorkSheet, SheetVisible::Visible) {
                continue;
            }
            let mut cells = Cells::new();
            let mut add = |(row, column): (u32, u32), data: Data| {
                let text = text(&data);
                if !text.trim().is_empty() && (column as usize) < MAX_COLUMNS {
                    // One shared text can fill any number of cells.
                    room = room.saturating_sub(text.len() + 2 * size_of::<Data>());
                    cells.entry(row).or_default().insert(column, data);
                }
                room > 0
            };
            // Cell by cell, since one stray cell far from the table would make a range huge.
            if let Sheets::Xlsx(workbook) = &mut workbook {
                let mut reader = workbook.worksheet_cells_reader(&sheet.name)?;
                while let Some(cell) = reader.next_cell()?
                    && add(cell.get_position(), cell.get_value().clone().into())
                {}
            } else {
                let range = workbook.worksheet_range(&sheet.name)?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, data) in range.used_cells() {
                    add((top + row as u32, left + column as u32), data.clone());
                }
            }
            all.push((sheet.name, cells));
        }
        Ok::<_, calamine::Error>(all)
    })?;
    if room == 0 {
        Err(too_large(path))
    } else {
        Ok(sheets)
    }
}

fn text(data: &Data) -> String {
    match data {
        Data::DateTime(time) => date_or_time(time),
        // A spreadsheet keeps 15 digits, and the rest is the noise of binary fractions.
        Data::Float(number) => (format!("{number:.14e}").parse())
            .unwrap_or(*number)
            .to_string(),
        other => table::text(&other.to_string()),
    }
}

fn milliseconds(time: &ExcelDateTime) -> u64 {
    (time.as_f64() * 86_400_000.0).round() as u64
}

fn is_whole_minutes(time: &ExcelDateTime) -> bool {
    milliseconds(time) > 0 && milliseconds(time).is_multiple_of(60_000)
}

fn date_or_time(time: &ExcelDateTime) -> String {
    let clock = |all: u64| {
        let (hours, minutes, seconds) = (all / 3_600_000, all / 60_000 % 60, all % 60_000);
        match seconds {
            0 => format!("{hours}:{minutes:02}"),
            _ => format!(
                "{hours}:{minutes:02}:{}{}",
                if seconds < 10_000 { "0" } else { "" },
                seconds as f64 / 1000.0
            ),
        }
    };
    if time.is_duration() || time.as_f64() < 1.0 {
        return clock(milliseconds(time));
    }
    let (year, month, day, ..) = time.to_ymd_hms_milli();
    match milliseconds(time) % 86_400_000 {
        0 => format!("{year}-{month:02}-{day:02}"),
        rest => format!("{year}-{month:02}-{day:02} {}", clock(rest)),
    }
}
