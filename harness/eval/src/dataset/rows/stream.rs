//! Tables with pictures in them, which are too large to hold: a row at a time, from the file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use encoding_rs::Encoding;

use super::records::Records;
use super::table::{self, Header};
use super::{Place, Visit, has_extension, line_breaks};
use crate::dataset::inline;
use crate::error::{Error, Result};

const MAX_BYTES_WITH_PICTURES: usize = 128 << 20;
/// The header lies within these.
const HEAD_BYTES: u64 = 64 << 10;

/// Where a row of a streamed table begins.
#[derive(Clone, Copy, Debug)]
pub struct RowOffset {
    pub(super) offset: u64,
    pub(super) separator: u8,
}

pub struct Stream<'a> {
    file: File,
    header: RowOffset,
    start: Place<'a>,
}

impl<'a> Stream<'a> {
    /// `None` unless this is a table in UTF-8 with the columns `index` and `image`. A pipe is
    /// left unread, since its rows could not be found again.
    pub fn open(path: &'a Path, columns: &[&str]) -> Option<Self> {
        let (file, mut head) = (path.is_file().then(|| File::open(path))?.ok()?, Vec::new());
        (&file).take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        // Rows are found again by seeking, so the file's own offsets are needed and it is not decoded.
        let start = Encoding::for_bom(&head).map_or(0, |(_, length)| length);
        let head = head[start..].utf8_chunks().next()?.valid();
        // Each replacement keeps the offsets.
        let head = head.replace("\r\n", " \n").replace('\r', "\n");
        let is_json =
            head.trim_start().starts_with(['{', '[']) && !has_extension(path, &["csv", "tsv"]);
        let header = Header::find(&head, columns).filter(|_| !is_json)?;
        let (above, below) = head.split_at(header.offset);
        let names = table::names(below.lines().next()?, header.separator);
        let has = |column: &&str| names.iter().any(|name| name == column);
        ["index", inline::COLUMN].iter().all(has).then(|| Self {
            file,
            header: RowOffset {
                offset: (start + header.offset) as u64,
                separator: header.separator,
            },
            start: Place::line(path, 1 + line_breaks(above)),
        })
    }

    pub fn read(self, visit: Visit<'a, '_>) -> Result<()> {
        let records = records_from(self.file, self.start, self.header)?;
        table::read_records(records, self.header.separator, Some(self.header), visit)
    }
}

/// The cells of one row.
pub fn reread(path: &Path, row: RowOffset) -> Result<Vec<String>> {
    let file = File::open(path).map_err(|cause| Error::file(path, cause))?;
    let mut records = records_from(file, Place::line(path, 1), row)?;
    // What cannot be read there now is not the row that was.
    let record = records.next().ok().flatten();
    Ok((record
        .iter()
        .flat_map(|record| record.cells)
        .map(table::text))
    .collect())
}

fn records_from(mut file: File, start: Place, from: RowOffset) -> Result<Records<File>> {
    (file.seek(SeekFrom::Start(from.offset))).map_err(|cause| Error::file(start.file, cause))?;
    let limit = MAX_BYTES_WITH_PICTURES;
    Ok(Records::new(file, start, from.separator, limit))
}
