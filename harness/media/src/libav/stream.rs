//! What a container says about one of its streams, copied out so that it outlives the demuxer.

use std::ffi::CStr;

use ffmpeg_next::codec::{Id, Parameters, packet::side_data};
use ffmpeg_next::ffi::{AV_NOPTS_VALUE, AVFieldOrder, av_dict_get};
use ffmpeg_next::format::stream::{Disposition, Stream};
use ffmpeg_next::{Rational, decoder};
use image::metadata::Orientation;

/// What libav itself assumes of a stream that states no frame rate.
const DEFAULT_FRAME_RATE: f64 = 25.0;

pub struct StreamInfo {
    pub index: usize,
    pub parameters: Parameters,
    /// Seconds a tick; positive.
    pub time_base: Rational,
    pub is_default: bool,
    /// It comments on the programme, or describes it.
    pub is_commentary: bool,
    pub language: Option<String>,
    /// The tick at which it starts.
    pub start: Option<i64>,
    /// Its ICC profile.
    pub profile: Option<Vec<u8>>,
    /// The stored size, or zeros if unknown.
    pub size: (u32, u32),
    /// The container's pixel aspect, which overrides the codec's.
    pub pixel_aspect: Rational,
    pub orientation: Option<Orientation>,
    /// Nominal frames a second; positive.
    pub frame_rate: f64,
    /// Whether frames may be stored in another order than they are shown.
    pub reorders: bool,
    pub is_interlaced: bool,
    /// Dolby Vision's profile 5, whose base picture has false colours.
    pub needs_dolby_vision: bool,
    pub sample_rate: i32,
    pub channels: i32,
    /// Its rotation, mastering display and the like, as stored.
    pub(super) side_data: Vec<(side_data::Type, Vec<u8>)>,
    /// The number of frames and their length in ticks, where the header lists them.
    pub listed: Option<(u64, f64)>,
}

impl StreamInfo {
    pub(super) fn new(stream: &Stream) -> Self {
        let parameters = stream.parameters().clone();
        // SAFETY: both pointers come from live owners, which nothing changes during these reads.
        let (codec, aspect) = unsafe {
            (
                &*parameters.as_ptr(),
                (*stream.as_ptr()).sample_aspect_ratio,
            )
        };
        let is_positive = |ratio: &Rational| ratio.numerator() > 0 && ratio.denominator() > 0;
        let frame_rate = [stream.avg_frame_rate(), stream.rate()]
            .into_iter()
            .find(is_positive);
        Self {
            index: stream.index(),
            time_base: Some(stream.time_base())
                .filter(is_positive)
                .unwrap_or(Rational(1, 90_000)),
            is_default: stream.disposition().contains(Disposition::DEFAULT),
            is_commentary: (stream.disposition())
                .intersects(Disposition::COMMENT | Disposition::VISUAL_IMPAIRED),
            language: language(stream),
            start: Some(stream.start_time()).filter(|&start| start != AV_NOPTS_VALUE),
            profile: stream
                .side_data()
                .find(|data| data.kind() == side_data::Type::ICC_PROFILE)
                .map(|profile| profile.data().to_vec()),
            size: (codec.width.max(0) as u32, codec.height.max(0) as u32),
            pixel_aspect: aspect.into(),
            orientation: stream
                .side_data()
                .find(|data| data.kind() == side_data::Type::DisplayMatrix)
                .and_then(|matrix| orientation_of(matrix.data())),
            frame_rate: frame_rate.map_or(DEFAULT_FRAME_RATE, f64::from),
            reorders: codec.video_delay > 0,
            is_interlaced: !matches!(
                codec.field_order,
                AVFieldOrder::AV_FIELD_UNKNOWN | AVFieldOrder::AV_FIELD_PROGRESSIVE
            ),
            needs_dolby_vision: (stream.side_data())
                .any(|it| it.kind() == side_data::Type::DOVI_CONF && it.data().get(2) == Some(&5)),
            sample_rate: codec.sample_rate,
            channels: codec.ch_layout.nb_channels,
            side_data: Vec::from_iter(stream.side_data().map(|it| (it.kind(), it.data().to_vec()))),
            listed: (stream.frames() > 0)
                .then(|| (stream.frames() as u64, stream.duration() as f64)),
            parameters,
        }
    }

    pub fn codec(&self) -> Id {
        self.parameters.id()
    }

    /// Whether it is no commentary on `other`, and is not marked as in another language.
    pub fn accompanies(&self, other: &Self) -> bool {
        let languages = self.language.as_ref().zip(other.language.as_ref());
        !self.is_commentary && languages.is_none_or(|(own, others)| own == others)
    }

    pub fn is_decodable(&self) -> bool {
        decoder::find(self.codec()).is_some()
    }

    /// Whether the codec is one that cover art is stored in.
    pub fn has_picture_codec(&self) -> bool {
        matches!(self.codec(), Id::MJPEG | Id::PNG | Id::BMP)
    }

    /// The codec's configuration record.
    pub fn extradata(&self) -> &[u8] {
        // SAFETY: the parameters own `extradata_size` bytes there for as long as `self` lives.
        unsafe {
            let codec = &*self.parameters.as_ptr();
            match codec.extradata.is_null() {
                true => &[],
                false => std::slice::from_raw_parts(codec.extradata, codec.extradata_size as usize),
            }
        }
    }

    /// Multiplies before dividing, so that a time such as 0.3 s comes out as that very number.
    pub fn seconds(&self, ticks: f64) -> f64 {
        ticks * f64::from(self.time_base.numerator()) / f64::from(self.time_base.denominator())
    }

    pub fn ticks(&self, seconds: f64) -> f64 {
        seconds * f64::from(self.time_base.denominator()) / f64::from(self.time_base.numerator())
    }
}

/// The safe accessor takes a tag for UTF-8 without looking.
fn language(stream: &Stream) -> Option<String> {
    // SAFETY: the dictionary is null or live, and an entry's value is a C string that it owns.
    let tag = unsafe {
        let tags = (*stream.as_ptr()).metadata;
        let entry = av_dict_get(tags, c"language".as_ptr(), std::ptr::null(), 0);
        CStr::from_ptr(entry.as_ref()?.value)
    };
    Some(tag.to_string_lossy().to_lowercase()).filter(|tag| !["", "und"].contains(&tag.as_str()))
}

/// The quarter turn and mirroring nearest to a display matrix.
pub fn orientation_of(matrix: &[u8]) -> Option<Orientation> {
    let cells = matrix.as_chunks::<4>().0;
    let cell = |index: usize| {
        cells
            .get(index)
            .map(|&bytes| i64::from(i32::from_ne_bytes(bytes)))
    };
    // A stored point (x, y) is shown at (ax + cy, bx + dy), with y pointing down.
    let (a, b, c, d) = (cell(0)?, cell(1)?, cell(3)?, cell(4)?);
    Some(if a.abs() + d.abs() >= b.abs() + c.abs() {
        match (a < 0, d < 0) {
            (false, false) => Orientation::NoTransforms,
            (true, false) => Orientation::FlipHorizontal,
            (false, true) => Orientation::FlipVertical,
            (true, true) => Orientation::Rotate180,
        }
    } else {
        match (b < 0, c < 0) {
            (false, true) => Orientation::Rotate90,
            (true, false) => Orientation::Rotate270,
            (false, false) => Orientation::Rotate90FlipH,
            (true, true) => Orientation::Rotate270FlipH,
        }
    })
}
