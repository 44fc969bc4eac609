//! The pages of a TIFF.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use image::{RgbImage, codecs::tiff::TiffDecoder};
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::{TiffResult, tags::Tag};

use super::{MAX_BYTES, display};
use crate::error::Fault;
use crate::render::centred;
use crate::source::{Source, Warning};

#[derive(Clone, Copy)]
pub struct Page {
    /// Where in the file it is described.
    directory: u64,
    /// As displayed.
    pub size: (u32, u32),
}

/// Leaves out thumbnails and masks. Empty if the first page is broken, or there is none but those.
pub fn list(source: &Source) -> Result<Vec<Page>, Fault> {
    let mut pages = Vec::new();
    let Ok(mut decoder) = Decoder::new(BufReader::new(source.open()?)) else {
        return Ok(pages);
    };
    let mut walk = || -> TiffResult<()> {
        loop {
            pages.extend(Page::at(&mut decoder)?);
            if !decoder.more_images() {
                return Ok(());
            }
            decoder.next_image()?;
        }
    };
    if let Err(error) = walk() {
        let page = pages.len() + 1;
        source.warn(
            Warning::CutShort,
            format_args!("cannot be read from page {page} on ({error}); get a fresh copy"),
        );
    }
    Ok(pages)
}

impl Page {
    fn at(decoder: &mut Decoder<BufReader<File>>) -> TiffResult<Option<Self>> {
        const THUMBNAIL_OR_MASK: u32 = 0b101;
        let mut tag = |tag| decoder.find_tag_unsigned::<u32>(tag).ok().flatten();
        let is_page = tag(Tag::NewSubfileType).unwrap_or(0) & THUMBNAIL_OR_MASK == 0;
        let is_turned = matches!(tag(Tag::Orientation), Some(5..=8));
        let (width, height) = decoder.dimensions()?;
        let page = decoder.ifd_pointer().map(|directory| Self {
            directory: directory.0,
            size: match is_turned {
                true => (height, width),
                false => (width, height),
            },
        });
        Ok(page.filter(|_| is_page))
    }

    /// The page in the middle of a white sheet that is at least as large.
    pub fn read(&self, source: &Source, size: (u32, u32)) -> Result<RgbImage, Fault> {
        let open = || Ok::<_, Fault>(BufReader::new(Redirected::new(source, self.directory)?));
        let page = display(TiffDecoder::new(open()?)?, || inks(open().ok()?))?;
        Ok(centred(page, size, [255; 3]))
    }
}

fn inks(file: BufReader<Redirected>) -> Option<Vec<u8>> {
    let mut limits = Limits::default();
    limits.decoding_buffer_size = MAX_BYTES as usize;
    let mut decoder = Decoder::new(file).ok()?.with_limits(limits);
    match decoder.read_image().ok()? {
        DecodingResult::U8(inks) => Some(inks),
        DecodingResult::U16(inks) => Some(inks.iter().map(|ink| (ink >> 8) as u8).collect()),
        _ => None,
    }
}

/// A TIFF whose header names any page as its first, since the `image` crate reads no other.
struct Redirected {
    file: File,
    header: Vec<u8>,
}

impl Redirected {
    fn new(source: &Source, directory: u64) -> Result<Self, Fault> {
        let (mut file, mut header) = (source.open()?, vec![0; 8]);
        file.read_exact(&mut header)?;
        file.rewind()?;
        // BigTIFF has a longer signature, and longer offsets.
        let width = if header[2..4].contains(&b'+') { 8 } else { 4 };
        header.truncate(width);
        match header[0] {
            b'I' => header.extend(&directory.to_le_bytes()[..width]),
            _ => header.extend(&directory.to_be_bytes()[8 - width..]),
        }
        Ok(Self { file, header })
    }
}

impl Read for Redirected {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let position = self.file.stream_position()? as usize;
        let count = self.file.read(buffer)?;
        let header = self.header.iter().skip(position);
        (buffer[..count].iter_mut().zip(header)).for_each(|(byte, new)| *byte = *new);
        Ok(count)
    }
}

impl Seek for Redirected {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.file.seek(target)
    }
}
