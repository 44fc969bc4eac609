//! Rows of named values, from JSON, JSON Lines, a table, a workbook or Parquet.

mod guard;
mod json;
mod parquet;
mod records;
mod row;
mod stream;
mod table;
mod workbook;

use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;

use serde_json::{Map, Value};

pub use json::whole_object;
pub use row::{Place, Row, plain_id, scalar};
pub use stream::{RowOffset, Stream, reread};
pub use workbook::EXTENSIONS as WORKBOOK_EXTENSIONS;

use crate::error::{Error, Result};

const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_ROW_BYTES: usize = 4 << 20;
const MAX_ROWS: usize = 5_000_000;
const MAX_COLUMNS: usize = 1000;
const HOLDS_NUL: &str = "it holds a NUL character, as binary files do; save the file as UTF-8 (from a spreadsheet, as CSV UTF-8)";
const NOT_UTF_8: &str =
    "this is not UTF-8 text; save the file as UTF-8 (from a spreadsheet, as CSV UTF-8)";

/// Takes each row in turn, and says whether to go on.
pub type Visit<'a, 'b> = &'b mut dyn FnMut(Row<'a>) -> Result<ControlFlow<()>>;

/// Finds the rows in a text of some other layout, each with its number.
pub type Unpack<'u> = &'u dyn Fn(&str) -> Option<Unpacked>;

pub struct Unpacked {
    /// What the numbers count, such as "line".
    pub unit: &'static str,
    pub rows: Vec<(usize, Map<String, Value>)>,
}

/// Visits the rows of a file. A table's header is the line that holds the most of `columns`.
pub fn read<'a>(
    path: &'a Path,
    columns: &[&str],
    unpack: Unpack,
    visit: Visit<'a, '_>,
) -> Result<()> {
    let bytes = read_bytes(path)?;
    if bytes.starts_with(b"PAR1") || has_extension(path, &["parquet"]) {
        drop(bytes);
        return parquet::read(path, visit);
    }
    if workbook::is_workbook(&bytes) {
        return workbook::read(path, &bytes, columns, visit);
    }
    let text = decode(path, bytes)?;
    // Rows take memory once they are kept, so a file that could have too many is first only counted.
    if line_breaks(&text).max(text.matches('{').count()) >= MAX_ROWS {
        let mut count = 0;
        read_from(path, &text, columns, &mut |_| {
            count += 1;
            match count > MAX_ROWS {
                true => Err(too_many_rows(path)),
                false => Ok(ControlFlow::Continue(())),
            }
        })?;
    }
    let Some(Unpacked { unit, rows }) = unpack(&text) else {
        return read_from(path, &text, columns, visit);
    };
    for (number, fields) in rows {
        let place = Place {
            file: path,
            unit,
            number,
        };
        if visit(Row::from_fields(place, fields.into_iter().collect())?)?.is_break() {
            break;
        }
    }
    Ok(())
}

fn read_from<'a>(path: &'a Path, text: &str, columns: &[&str], visit: Visit<'a, '_>) -> Result<()> {
    let is_json = match text.trim_start().chars().next() {
        None => return Ok(()),
        Some('{') => true,
        // A table's title can start so too.
        Some('[') => !has_extension(path, &["csv", "tsv"]),
        Some(_) => false,
    };
    if is_json {
        return json::read(path, text, visit);
    }
    match table::Header::find(text, columns) {
        Some(header) => table::read(path, text, header, visit),
        None if has_extension(path, &["json", "jsonl"]) => json::read(path, text, visit),
        None => Err(Error::Input(format!(
            "{}: no header row was found; start the file with the columns' names, such as {}",
            path.display(),
            columns[..columns.len().min(3)].join(",")
        ))),
    }
}

/// A file's text, or a workbook's first column, with every line ending in `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    match read_bytes(path)? {
        bytes if workbook::is_workbook(&bytes) => workbook::first_column(path, &bytes),
        bytes => decode(path, bytes),
    }
}

/// A JSON file of a known shape, which a benchmark keeps beside its questions.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&json::without_nan(&read_text(path)?))
        .map_err(|cause| Error::Input(format!("{}: {cause}; download it again", path.display())))
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let failed = |cause| Error::file(path, cause);
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    if size > MAX_FILE_BYTES {
        return Err(too_large(path));
    }
    // A pipe has no size to check beforehand.
    let mut bytes = Vec::with_capacity(size as usize);
    let mut limited = file.take(MAX_FILE_BYTES + 1);
    limited.read_to_end(&mut bytes).map_err(failed)?;
    match limited.limit() {
        0 => Err(too_large(path)),
        _ => Ok(bytes),
    }
}

fn decode(path: &Path, bytes: Vec<u8>) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        let at = text.find(['\0', char::REPLACEMENT_CHARACTER]).unwrap_or(0);
        let line = 1 + line_breaks(&text[..at]);
        let cause = if malformed { NOT_UTF_8 } else { HOLDS_NUL };
        return Err(Place::line(path, line).error(cause));
    }
    Ok(table::text(&text))
}

fn line_breaks(text: &str) -> usize {
    text.matches('\n').count()
}

fn too_large(path: &Path) -> Error {
    Error::Input(format!(
        "{}: it holds more than the limit of {} MiB; split it, and keep media in files of their own",
        path.display(),
        MAX_FILE_BYTES >> 20
    ))
}

fn too_many_rows(path: &Path) -> Error {
    Error::Input(format!(
        "{}: it has more than the limit of {MAX_ROWS} rows; split it",
        path.display()
    ))
}

fn row_too_long(place: Place, limit: usize) -> Error {
    place.error(format!(
        "the row is longer than the limit of {} MiB; shorten it, or close its quotes and brackets",
        limit >> 20
    ))
}
