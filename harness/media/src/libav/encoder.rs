//! Encodes frames. MPEG-4 Part 2 is what libav can write without any other library.

use std::collections::VecDeque;
use std::fs::File;
use std::io;

use ffmpeg_next::format::Pixel;
use ffmpeg_next::software::scaling;
use ffmpeg_next::{Codec, Dictionary, Rational, codec, color, encoder, frame};
use image::RgbImage;

use super::lacking;
use super::muxer::{Muxer, next_packet};

/// From 1 to 31; this keeps the edges of text clean.
const QUANTISER: i32 = 4;
const KEYFRAME_SECONDS: u32 = 4;

/// Encodes a silent video. Keyframes come at a fixed interval, whatever the frames show, and the
/// same frames give the same bytes with the same libav.
pub struct VideoWriter {
    muxer: Muxer,
    encoder: VideoEncoder,
    written: i64,
}

impl VideoWriter {
    /// Begins a video in an empty file. Fails with [`io::ErrorKind::Unsupported`] if the linked
    /// libav was built without the encoder or the muxer.
    pub fn new(file: File, size: (u32, u32), fps: u16) -> io::Result<Self> {
        let mut muxer = Muxer::new(file)?;
        let mut setup = setup(mpeg4()?, size, Rational::new(1, fps.into()), fps.into())?;
        setup.set_qmin(QUANTISER);
        setup.set_qmax(QUANTISER);
        setup.set_flags(codec::Flags::GLOBAL_HEADER | codec::Flags::BITEXACT);
        let mut options = Dictionary::new();
        // No cut scores this high, so none gets a keyframe of its own.
        options.set("sc_threshold", "1000000000");
        // Each thread would encode a slice of its own, and the bytes depend on their number.
        options.set("threads", "1");
        let encoder = VideoEncoder::new(setup.open_with(options)?, size, &mut muxer)?;
        muxer.start()?;
        Ok(Self {
            muxer,
            encoder,
            written: 0,
        })
    }

    /// Adds a frame, which must have the video's size.
    pub fn write(&mut self, pixels: &RgbImage) -> io::Result<()> {
        (self.encoder).write(pixels, self.written..self.written + 1, &mut self.muxer)?;
        self.written += 1;
        Ok(())
    }

    /// Writes the index, without which the file cannot be played.
    pub fn finish(mut self) -> io::Result<()> {
        self.encoder.finish(&mut self.muxer)?;
        self.muxer.finish()
    }
}

/// Encodes one track of a [`Muxer`].
pub struct VideoEncoder {
    encoder: encoder::video::Encoder,
    track: usize,
    scaler: scaling::Context,
    rgb: frame::Video,
    /// Of the frames that the encoder holds. Without B-frames, they leave in order.
    durations: VecDeque<i64>,
}

impl VideoEncoder {
    /// Ticks a second in a clip. The usual frame rates divide it, and MPEG-4 allows little more.
    pub const CLIP_RATE: i32 = 60_000;

    /// Adds a track in H.264, which browsers play, or in MPEG-4 if libav was built without x264.
    pub fn for_clip(size: (u32, u32), fps: f64, muxer: &mut Muxer) -> io::Result<Self> {
        let x264 = encoder::find_by_name("libx264");
        let even = (size.0.next_multiple_of(2), size.1.next_multiple_of(2));
        let (tick, fps) = (Rational(1, Self::CLIP_RATE), fps.clamp(1.0, 240.0));
        let mut setup = setup(x264.map_or_else(mpeg4, Ok)?, even, tick, fps as u32)?;
        setup.set_frame_rate(Some(Rational::from(fps)));
        // An MP4 states the matrix only along with these.
        setup.set_color_primaries(color::Primaries::BT709);
        setup.set_color_transfer_characteristic(color::TransferCharacteristic::BT709);
        setup.set_flags(codec::Flags::GLOBAL_HEADER);
        let mut options = Dictionary::new();
        if x264.is_some() {
            options.set("preset", "veryfast");
            options.set("crf", "18");
        } else {
            setup.set_qmin(QUANTISER);
            setup.set_qmax(QUANTISER);
        }
        Self::new(setup.open_with(options)?, size, muxer)
    }

    fn new(
        encoder: encoder::video::Encoder,
        (width, height): (u32, u32),
        muxer: &mut Muxer,
    ) -> io::Result<Self> {
        let (from, to, flags) = (Pixel::RGB24, Pixel::YUV420P, scaling::Flags::BILINEAR);
        let coded = (encoder.width(), encoder.height());
        Ok(Self {
            track: muxer.add_encoded(&encoder, encoder.time_base())?,
            scaler: scaling::Context::get(from, width, height, to, coded.0, coded.1, flags)?,
            rgb: frame::Video::new(from, width, height),
            durations: VecDeque::new(),
            encoder,
        })
    }

    /// Adds a frame that is shown during these ticks. It must have the video's size.
    pub fn write(
        &mut self,
        pixels: &RgbImage,
        ticks: std::ops::Range<i64>,
        muxer: &mut Muxer,
    ) -> io::Result<()> {
        if pixels.dimensions() != (self.rgb.width(), self.rgb.height()) {
            let cause = "a frame differs in size from its video";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let stride = self.rgb.stride(0);
        let rows = pixels.chunks_exact(3 * pixels.width() as usize);
        for (padded, row) in self.rgb.data_mut(0).chunks_mut(stride).zip(rows) {
            padded[..row.len()].copy_from_slice(row);
        }
        // A new one each time, since the encoder may keep the last.
        let mut frame = frame::Video::empty();
        self.scaler.run(&self.rgb, &mut frame)?;
        frame.set_pts(Some(ticks.start));
        self.durations.push_back(ticks.end - ticks.start);
        self.encoder.send_frame(&frame)?;
        self.drain(muxer)
    }

    pub fn finish(mut self, muxer: &mut Muxer) -> io::Result<()> {
        self.encoder.send_eof()?;
        self.drain(muxer)
    }

    fn drain(&mut self, muxer: &mut Muxer) -> io::Result<()> {
        while let Some(mut packet) = next_packet(&mut self.encoder)? {
            packet.set_duration(self.durations.pop_front().unwrap_or(1));
            muxer.write(self.track, packet)?;
        }
        Ok(())
    }
}

fn mpeg4() -> io::Result<Codec> {
    encoder::find_by_name("mpeg4").ok_or_else(|| lacking("encoder", "mpeg4"))
}

fn setup(
    codec: Codec,
    (width, height): (u32, u32),
    tick: Rational,
    fps: u32,
) -> io::Result<encoder::video::Video> {
    let mut setup = codec::Context::new_with_codec(codec).encoder().video()?;
    setup.set_width(width);
    setup.set_height(height);
    setup.set_format(Pixel::YUV420P);
    // What swscale converts to unless told otherwise.
    setup.set_colorspace(color::Space::SMPTE170M);
    setup.set_color_range(color::Range::MPEG);
    setup.set_time_base(tick);
    setup.set_gop(KEYFRAME_SECONDS * fps);
    setup.set_max_b_frames(0);
    Ok(setup)
}
