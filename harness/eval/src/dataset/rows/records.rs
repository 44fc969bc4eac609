//! A table's records, read from a stream, each with its line and its offset.

use std::io::{self, ErrorKind, Read};

use csv::{Reader, ReaderBuilder, StringRecord};
use regex::Regex;

use super::{HOLDS_NUL, NOT_UTF_8, Place, line_breaks, row_too_long};
use crate::error::Result;

/// The most that the parser reads beyond a record's end.
const READ_AHEAD: usize = 64 << 10;

pub fn reader<R: Read>(source: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(source)
}

pub struct Record<'a, 'r> {
    pub place: Place<'a>,
    /// From the start of the stream.
    pub offset: u64,
    pub cells: &'r StringRecord,
}

pub struct Records<'a, R> {
    reader: Reader<TeeReader<R>>,
    cells: StringRecord,
    next: Place<'a>,
    /// The parser accepts any quoting, so a stray quote would silently swallow the rows after it.
    well_quoted: Regex,
}

impl<'a, R: Read> Records<'a, R> {
    /// `start` is where `source` begins. A record longer than `limit` is refused before it is held.
    pub fn new(source: R, start: Place<'a>, separator: u8, limit: usize) -> Self {
        let sep = format!(r"\x{separator:02x}");
        let cell = format!(r#"(?:"(?:[^"]|"")*" *| *(?:[^" {sep}][^{sep}]*)?)"#);
        let tee = TeeReader {
            source,
            bytes: Vec::new(),
            used: 0,
            limit,
        };
        Self {
            reader: reader(tee, separator),
            cells: StringRecord::new(),
            next: start,
            well_quoted: Regex::new(&format!("^{cell}(?:{sep}{cell})*$")).expect("a valid pattern"),
        }
    }

    pub fn next(&mut self) -> Result<Option<Record<'a, '_>>> {
        let offset = self.reader.position().byte();
        let found = self.reader.read_record(&mut self.cells);
        let length = (self.reader.position().byte() - offset) as usize;
        let TeeReader {
            bytes, used, limit, ..
        } = self.reader.get_mut();
        let blank = bytes[*used..].iter().take_while(|it| b"\r\n".contains(it));
        let mut place = self.next;
        place.number += blank.filter(|&&byte| byte == b'\n').count();
        match found.as_ref().map_err(csv::Error::kind) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(csv::ErrorKind::Io(error)) if error.kind() == ErrorKind::FileTooLarge => {
                return Err(row_too_long(place, *limit));
            }
            Err(csv::ErrorKind::Io(error)) => return Err(place.error(error)),
            Err(_) => return Err(place.error(NOT_UTF_8)),
        }
        let read = str::from_utf8(&bytes[*used..][..length]).map_err(|_| place.error(NOT_UTF_8))?;
        *used += length;
        self.next.number += line_breaks(read);
        let record = read.trim_matches(['\r', '\n']);
        if record.len() > *limit {
            return Err(row_too_long(place, *limit));
        }
        if record.contains('\0') {
            return Err(place.error(HOLDS_NUL));
        }
        if record.contains('"') && !self.well_quoted.is_match(record) {
            return Err(place.error(
                "a quote does not enclose its whole cell; close it, put no space before it, and double the quotes inside",
            ));
        }
        let cells = &self.cells;
        Ok(Some(Record {
            place,
            offset,
            cells,
        }))
    }
}

/// Keeps the bytes of the record that is being parsed.
struct TeeReader<R> {
    source: R,
    bytes: Vec<u8>,
    /// How many of `bytes` belong to earlier records.
    used: usize,
    limit: usize,
}

impl<R: Read> Read for TeeReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.used));
        if self.bytes.len() > self.limit + READ_AHEAD {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let count = self.source.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}
