//! Encodes sound as AAC in one or two channels, which every player and browser plays.

use std::io;
use std::ptr::NonNull;

use ffmpeg_next::format::{Sample, sample};
use ffmpeg_next::{ChannelLayout, Dictionary, Rational, codec, encoder, ffi, frame};

use super::muxer::{Muxer, next_packet};
use super::{check, lacking};
use crate::error::Fault;

const BIT_RATE_PER_CHANNEL: usize = 96_000;
const PLANAR: Sample = Sample::F32(sample::Type::Planar);

/// Encodes one track of a [`Muxer`]. Its samples are pairs, which are equal if the track is mono.
pub struct AacEncoder {
    encoder: encoder::audio::Encoder,
    track: usize,
    layout: ChannelLayout,
    resampler: NonNull<ffi::SwrContext>,
    /// Too few for a frame.
    pending: Vec<[f32; 2]>,
    encoded: i64,
}

impl AacEncoder {
    pub const RATE: i32 = 48_000;

    pub fn new(is_mono: bool, muxer: &mut Muxer) -> io::Result<Self> {
        let codec = encoder::find_by_name("aac").ok_or_else(|| lacking("encoder", "aac"))?;
        let layout = ChannelLayout::default(if is_mono { 1 } else { 2 });
        let mut setup = codec::Context::new_with_codec(codec).encoder().audio()?;
        setup.set_rate(Self::RATE);
        setup.set_format(PLANAR);
        setup.set_channel_layout(layout);
        setup.set_bit_rate(BIT_RATE_PER_CHANNEL * layout.channels() as usize);
        setup.set_time_base(Rational(1, Self::RATE));
        setup.set_flags(codec::Flags::GLOBAL_HEADER);
        let encoder = setup.open_with(Dictionary::from_iter([("aac_coder", "fast")]))?;
        let track = muxer.add_encoded(&encoder, encoder.time_base())?;
        // SAFETY: the context is checked for null before use.
        let resampler = unsafe {
            let context = NonNull::new(ffi::swr_alloc()).ok_or(io::ErrorKind::OutOfMemory)?;
            // Left alone, a mix to floats is not normalised and surround sound exceeds full scale.
            ffi::av_opt_set_double(context.as_ptr().cast(), c"rematrix_maxval".as_ptr(), 1.0, 0);
            context
        };
        Ok(Self {
            encoder,
            track,
            layout,
            resampler,
            pending: Vec::new(),
            encoded: 0,
        })
    }

    /// Gives a decoded frame at the track's rate and in its channels.
    pub fn convert(&mut self, input: &mut frame::Audio) -> Result<Vec<[f32; 2]>, Fault> {
        let mut output = frame::Audio::empty();
        output.set_format(PLANAR);
        output.set_rate(Self::RATE as u32);
        // SAFETY: the context and both frames are live, and an unspecified layout owns no memory.
        unsafe {
            let (context, from, to) = (
                self.resampler.as_ptr(),
                input.as_mut_ptr(),
                output.as_mut_ptr(),
            );
            ffi::av_channel_layout_default(&raw mut (*to).ch_layout, self.layout.channels());
            let layout = &raw mut (*from).ch_layout;
            if (*layout).order == ffi::AVChannelOrder::AV_CHANNEL_ORDER_UNSPEC {
                ffi::av_channel_layout_default(layout, (*layout).nb_channels);
            }
            // A closed context takes its settings from the frames, and an open one refuses a change.
            if ffi::swr_convert_frame(context, to, from) < 0 {
                ffi::swr_close(context);
                check(ffi::swr_convert_frame(context, to, from))?;
            }
        }
        if output.samples() == 0 {
            return Ok(Vec::new());
        }
        let (left, right) = (output.plane::<f32>(0), output.plane(output.planes() - 1));
        let finite = |sample: f32| if sample.is_finite() { sample } else { 0.0 };
        Ok((left.iter().zip(right))
            .map(|(&left, &right)| [left, right].map(finite))
            .collect())
    }

    /// How many samples have been written.
    pub fn written(&self) -> i64 {
        self.encoded + self.pending.len() as i64
    }

    pub fn write(
        &mut self,
        samples: impl Iterator<Item = [f32; 2]>,
        muxer: &mut Muxer,
    ) -> io::Result<()> {
        let frame_size = self.encoder.frame_size() as usize;
        for sample in samples {
            self.pending.push(sample);
            if self.pending.len() == frame_size {
                self.encode(muxer)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, muxer: &mut Muxer) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.encode(muxer)?;
        }
        self.encoder.send_eof()?;
        self.drain(muxer)
    }

    fn encode(&mut self, muxer: &mut Muxer) -> io::Result<()> {
        let mut frame = frame::Audio::new(PLANAR, self.pending.len(), self.layout);
        frame.set_rate(Self::RATE as u32);
        frame.set_pts(Some(self.encoded));
        for channel in 0..frame.planes() {
            for (to, from) in frame
                .plane_mut::<f32>(channel)
                .iter_mut()
                .zip(&self.pending)
            {
                *to = from[channel];
            }
        }
        self.encoded = self.written();
        self.pending.clear();
        self.encoder.send_frame(&frame)?;
        self.drain(muxer)
    }

    fn drain(&mut self, muxer: &mut Muxer) -> io::Result<()> {
        while let Some(packet) = next_packet(&mut self.encoder)? {
            muxer.write(self.track, packet)?;
        }
        Ok(())
    }
}

impl Drop for AacEncoder {
    fn drop(&mut self) {
        // SAFETY: the context came from `swr_alloc`, and is freed once.
        unsafe { ffi::swr_free(&mut self.resampler.as_ptr()) }
    }
}
