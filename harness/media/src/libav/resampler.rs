//! Mixes decoded sound down to mono at the crate's sample rate.

use std::ptr;

use ffmpeg_next::ffi::{self, AVChannelOrder};
use ffmpeg_next::{format::Sample, frame};

use super::check;
use crate::error::Fault;

/// Samples a second in what [`Media::audio`](crate::Media::audio) returns.
pub const SAMPLE_RATE: u32 = 16_000;

/// Below this a few bytes of input would expand into gigabytes.
const MIN_SAMPLE_RATE: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    format: Sample,
    rate: u32,
    channels: i32,
    /// Which speakers the channels are for, or zero if that is unknown.
    speakers: u64,
}

impl Shape {
    fn of(frame: &frame::Audio) -> Self {
        // SAFETY: the frame is live, and `mask` is the union's member for the native order.
        let (channels, speakers) = unsafe {
            let layout = &(*frame.as_ptr()).ch_layout;
            let is_native = layout.order == AVChannelOrder::AV_CHANNEL_ORDER_NATIVE;
            (
                layout.nb_channels,
                if is_native { layout.u.mask } else { 0 },
            )
        };
        Self {
            format: frame.format(),
            rate: frame.rate(),
            channels,
            speakers,
        }
    }
}

/// Converts frames of one format, rate and channel layout.
pub struct Resampler {
    context: *mut ffi::SwrContext,
    shape: Shape,
}

impl Resampler {
    pub fn for_frame(frame: &frame::Audio) -> Result<Self, Fault> {
        let shape = Shape::of(frame);
        let Shape {
            channels,
            rate,
            speakers,
            ..
        } = shape;
        // swresample knows how to mix the usual layouts; the channels of others are averaged.
        let by_speaker = || (speakers != 0).then(|| Self::new(shape, None)).flatten();
        let mean = || Self::new(shape, Some(&[1.0 / f64::from(channels); 64]));
        (rate >= MIN_SAMPLE_RATE && (1..=64).contains(&channels))
            .then(|| by_speaker().or_else(mean))
            .flatten()
            .ok_or_else(|| Fault::Unsupported(format!("sound in {channels} channels at {rate} Hz")))
    }

    /// Gives half of the first channel less the second, if there are just two.
    pub fn for_difference(frame: &frame::Audio) -> Option<Self> {
        let shape = Some(Shape::of(frame)).filter(|shape| shape.channels == 2)?;
        Self::new(shape, Some(&[0.5, -0.5]))
    }

    /// Without `weights`, of which each channel must have one, it mixes by speaker.
    fn new(shape: Shape, weights: Option<&[f64]>) -> Option<Self> {
        let mut this = Self {
            context: ptr::null_mut(),
            shape,
        };
        // SAFETY: a zeroed layout is a valid unspecified one, and none of these owns memory. The
        // context is used only once allocated, and `weights` has one entry for each input channel.
        unsafe {
            let [mut input, mut mono]: [ffi::AVChannelLayout; 2] = std::mem::zeroed();
            ffi::av_channel_layout_default(&mut mono, 1);
            input.nb_channels = shape.channels;
            if weights.is_none() {
                check(ffi::av_channel_layout_from_mask(&mut input, shape.speakers)).ok()?;
            }
            check(ffi::swr_alloc_set_opts2(
                &mut this.context,
                &raw mut mono,
                ffi::AVSampleFormat::AV_SAMPLE_FMT_FLT,
                SAMPLE_RATE as i32,
                &raw mut input,
                shape.format.into(),
                shape.rate as i32,
                0,
                ptr::null_mut(),
            ))
            .ok()?;
            // Left alone, a mix to floats is not normalised and loud stereo exceeds full scale.
            ffi::av_opt_set_double(this.context.cast(), c"rematrix_maxval".as_ptr(), 1.0, 0);
            if let Some(weights) = weights {
                check(ffi::swr_set_matrix(
                    this.context,
                    weights.as_ptr(),
                    shape.channels,
                ))
                .ok()?;
            }
            check(ffi::swr_init(this.context)).ok()?;
        }
        Some(this)
    }

    pub fn accepts(&self, frame: &frame::Audio) -> bool {
        self.shape == Shape::of(frame)
    }

    /// Converts a frame that it [accepts](Self::accepts), or given `None` yields what it held back.
    pub fn convert(&mut self, frame: Option<&frame::Audio>) -> Result<Vec<f32>, Fault> {
        if frame.is_some_and(|frame| !self.accepts(frame)) {
            return Err(Fault::damaged("its sound changes format unannounced"));
        }
        // SAFETY: the frame has the shape that the context was made for, as just checked, and
        // the output has room for the `capacity` samples that libav is told of.
        unsafe {
            let (planes, count) = frame.map_or((ptr::null_mut(), 0), |frame| {
                (
                    (*frame.as_ptr()).extended_data,
                    (*frame.as_ptr()).nb_samples,
                )
            });
            let capacity = check(ffi::swr_get_out_samples(self.context, count))?;
            let mut samples = vec![0.0f32; capacity as usize];
            let mut output = samples.as_mut_ptr().cast::<u8>();
            let written = ffi::swr_convert(
                self.context,
                &raw mut output,
                capacity,
                planes.cast(),
                count,
            );
            samples.truncate(check(written)? as usize);
            Ok(samples)
        }
    }
}

impl Drop for Resampler {
    fn drop(&mut self) {
        // SAFETY: the context is null or came from `swr_alloc_set_opts2`, and is freed once.
        unsafe { ffi::swr_free(&mut self.context) }
    }
}
