//! Writes packets as an MP4. Those with negative times are decoded but, by an edit list, not shown.

use std::fs::File;
use std::io;

use ffmpeg_next::codec::{self, Id};
use ffmpeg_next::format::{self, context};
use ffmpeg_next::{self as av, Packet, Rational, encoder, ffi};

use super::{StreamInfo, initialise, lacking};

pub struct Muxer {
    output: context::Output,
    /// The unit of time in which each track's packets arrive.
    time_bases: Vec<Rational>,
}

impl Muxer {
    /// Begins in an empty file. Add the tracks, and then [`start`](Self::start).
    pub fn new(file: File) -> io::Result<Self> {
        initialise();
        let stream = context::StreamIo::from_write_seek(file)?;
        let output = format::output_to_stream(stream, None, Some("mp4"));
        Ok(Self {
            output: output.map_err(|_| lacking("muxer", "mp4"))?,
            time_bases: Vec::new(),
        })
    }

    /// Adds a track for an open encoder's packets, and gives its number.
    pub(super) fn add_encoded(
        &mut self,
        encoder: &codec::Context,
        time_base: Rational,
    ) -> io::Result<usize> {
        let mut track = self.output.add_stream_with(encoder)?;
        track.set_time_base(time_base);
        self.time_bases.push(time_base);
        Ok(track.index())
    }

    /// Adds a track for the packets of another file's video, and gives its number.
    pub fn add_copied(&mut self, stream: &StreamInfo) -> io::Result<usize> {
        let mut track = self.output.add_stream(None::<av::Codec>)?;
        track.set_parameters(stream.parameters.clone());
        track.set_time_base(stream.time_base);
        // SAFETY: the track and its parameters are live, and borrowed exclusively.
        unsafe {
            let track = track.as_mut_ptr();
            let codec = &mut *(*track).codecpar;
            // Each container has its own tags. Apple's players refuse libav's choice for HEVC.
            codec.codec_tag = match stream.codec() {
                Id::HEVC => u32::from_le_bytes(*b"hvc1"),
                _ => 0,
            };
            if stream.pixel_aspect.numerator() > 0 {
                codec.sample_aspect_ratio = stream.pixel_aspect.into();
            }
            (*track).sample_aspect_ratio = codec.sample_aspect_ratio;
        }
        add_side_data(&mut track, stream);
        self.time_bases.push(stream.time_base);
        Ok(track.index())
    }

    /// Adds a track whose packets are JPEG files, one for each unit of time, and gives its number.
    pub fn add_jpegs(
        &mut self,
        (width, height): (u32, u32),
        time_base: Rational,
    ) -> io::Result<usize> {
        let mut track = self.output.add_stream(None::<av::Codec>)?;
        track.set_time_base(time_base);
        // SAFETY: the track and its parameters are live, and borrowed exclusively.
        let codec = unsafe { &mut *(*track.as_mut_ptr()).codecpar };
        (codec.codec_type, codec.codec_id) = (av::media::Type::Video.into(), Id::MJPEG.into());
        (codec.width, codec.height) = (width as i32, height as i32);
        self.time_bases.push(time_base);
        Ok(track.index())
    }

    pub fn start(&mut self) -> io::Result<()> {
        self.output.write_header()?;
        Ok(())
    }

    pub fn write(&mut self, track: usize, mut packet: Packet) -> io::Result<()> {
        // The muxer chose its own unit of time when it wrote the header.
        let stream = self.output.stream(track).ok_or(av::Error::StreamNotFound)?;
        packet.rescale_ts(self.time_bases[track], stream.time_base());
        packet.set_stream(track);
        Ok(packet.write_interleaved(&mut self.output)?)
    }

    /// Writes the index, without which the file cannot be played.
    pub fn finish(mut self) -> io::Result<()> {
        Ok(self.output.write_trailer()?)
    }
}

/// The next packet that an encoder has ready.
pub(super) fn next_packet(encoder: &mut encoder::Encoder) -> io::Result<Option<Packet>> {
    let mut packet = Packet::empty();
    match encoder.receive_packet(&mut packet) {
        Ok(()) => Ok(Some(packet)),
        Err(av::Error::Eof) => Ok(None),
        Err(av::Error::Other { errno }) if errno == av::error::EAGAIN => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Stands in for the function that libav 8 lacks. There, side data is copied with the parameters.
#[allow(dead_code)]
unsafe fn av_stream_new_side_data(
    _: *mut ffi::AVStream,
    _: ffi::AVPacketSideDataType,
    _: usize,
) -> *mut u8 {
    std::ptr::null_mut()
}

fn add_side_data(track: &mut av::StreamMut, from: &StreamInfo) {
    // This shadows the stand-in, where libav has the function.
    #[allow(unused_imports)]
    use ffi::*;
    for (kind, bytes) in &from.side_data {
        // SAFETY: the track is live, and libav returns null or as many writable bytes as asked for.
        unsafe {
            let data = av_stream_new_side_data(track.as_mut_ptr(), (*kind).into(), bytes.len());
            if !data.is_null() {
                data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
        }
    }
}
