//! Rows from Parquet.

use std::fmt::Display;
use std::fs::File;
use std::path::Path;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use super::{
    MAX_FILE_BYTES, MAX_ROW_BYTES, MAX_ROWS, Place, Row, Visit, guard, row_too_long, too_large,
    too_many_rows,
};
use crate::error::{Error, Result};

pub fn read<'a>(path: &'a Path, visit: Visit<'a, '_>) -> Result<()> {
    let file = File::open(path).map_err(|cause| Error::file(path, cause))?;
    let reader = guarded(path, || SerializedFileReader::new(file))?;
    let metadata = reader.metadata();
    if metadata.file_metadata().num_rows() > MAX_ROWS as i64 {
        return Err(too_many_rows(path));
    }
    let groups = metadata.row_groups().iter();
    if groups
        .map(|it| i128::from(it.total_byte_size()))
        .sum::<i128>()
        > MAX_FILE_BYTES.into()
    {
        return Err(too_large(path));
    }

    let mut records = guarded(path, || reader.get_row_iter(None))?;
    let mut next = || {
        let record = records.next().transpose();
        record.map(|record| record.map(|it| it.to_json_value()))
    };
    let mut place = Place {
        file: path,
        unit: "row",
        number: 0,
    };
    // A dictionary can repeat one long text, so the stated sizes do not bound the values.
    let mut total = 0;
    while let Some(record) = guarded(path, &mut next)? {
        place.number += 1;
        let size = size_of_value(&record);
        total += size as u64;
        if size > MAX_ROW_BYTES {
            return Err(row_too_long(place, MAX_ROW_BYTES));
        }
        if total > MAX_FILE_BYTES {
            return Err(too_large(path));
        }
        if let Value::Object(fields) = record
            && visit(Row::from_fields(place, fields.into_iter().collect())?)?.is_break()
        {
            break;
        }
    }
    Ok(())
}

fn size_of_value(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of_value).sum(),
        Value::Object(fields) => fields.values().map(size_of_value).sum(),
        _ => 0,
    }
}

fn guarded<T, E: Display>(path: &Path, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
    guard::guarded(
        path,
        "Parquet file",
        "download it again, or save it as JSONL",
        call,
    )
}
