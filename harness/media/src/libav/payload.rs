//! A file that only pretends to read its payload.
//!
//! libav has no call that lists an MP4's presentation times; they come only with packets. Its
//! demuxer takes them from the sample tables alone, so it yields the same times when the samples
//! are never fetched, and a long video is indexed without reading its gigabytes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

pub struct WithoutPayload {
    file: File,
    length: u64,
    position: u64,
    /// Ascending and disjoint.
    payload: Vec<Range<u64>>,
}

impl WithoutPayload {
    pub fn new(file: File, length: u64, payload: Vec<Range<u64>>) -> Self {
        Self {
            file,
            length,
            position: 0,
            payload,
        }
    }
}

impl Read for WithoutPayload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let next = self
            .payload
            .partition_point(|range| range.end <= self.position);
        let room = |end: u64| (end - self.position).min(buffer.len() as u64) as usize;
        let count = match self.payload.get(next) {
            // The buffer keeps whatever it held.
            Some(range) if range.start <= self.position => room(range.end),
            ahead => {
                let count = ahead.map_or(buffer.len(), |range| room(range.start));
                self.file.seek(SeekFrom::Start(self.position))?;
                self.file.read(&mut buffer[..count])?
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for WithoutPayload {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
        }
        .ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
