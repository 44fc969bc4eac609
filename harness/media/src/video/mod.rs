//! Exact frames from a video, by index or by time.
//!
//! Opening lists the packets without decoding them (`scan`) and works out which frame each holds
//! and when it is shown (`index`). From then on the container's timestamps are not trusted: a
//! reader finds its place by byte position (`packets`), stamps each packet with its frame's index,
//! and knows the frames that leave the decoder by that stamp (`cursor`). Only the wanted ones are
//! turned into RGB (`render`).

mod clock;
mod codec;
mod cursor;
mod index;
mod packets;
mod render;
mod scan;
mod tone;

use image::RgbImage;

pub(crate) use scan::Scan;

use crate::audio::Track;
use crate::error::{Fault, Result};
use crate::libav::StreamInfo;
use crate::limits::MAX_VIDEO_HOURS;
use crate::source::{Source, Warning};
use cursor::Cursor;
use index::Index;
use render::{Geometry, Renderer};

/// A video's frame index. It holds no open file and no decoder, so share it freely and give each
/// thread a [`reader`](Self::reader).
pub struct Video {
    source: Source,
    index: Index,
    geometry: Geometry,
    sound: Option<Track>,
}

impl Video {
    /// The displayed width of the first frame, at which every frame is delivered.
    pub fn width(&self) -> u32 {
        self.geometry.displayed().0
    }

    /// The displayed height of the first frame, at which every frame is delivered.
    pub fn height(&self) -> u32 {
        self.geometry.displayed().1
    }

    /// Seconds from the start of the first frame to the end of the last.
    pub fn duration(&self) -> f64 {
        self.index.duration()
    }

    /// Whether there is a sound track, be it silent.
    pub fn has_audio(&self) -> bool {
        self.sound.is_some()
    }

    /// The number of frames shown; at least 1.
    pub fn frame_count(&self) -> usize {
        self.index.frame_count()
    }

    /// Seconds from the first frame to this one, rising strictly. An index past the end counts as
    /// the last.
    pub fn time_of(&self, index: usize) -> f64 {
        self.index.time_of(index)
    }

    /// The last frame that starts at or before a time, or the first if none does.
    ///
    /// A time within a microsecond of a frame's start counts as that start.
    pub fn index_at(&self, seconds: f64) -> usize {
        self.index.frame_at(seconds)
    }

    /// The first frame of each of `count` equal runs; every frame if there are fewer.
    pub fn evenly(&self, count: usize) -> Vec<usize> {
        let count = count.min(self.frame_count());
        (0..count)
            .map(|step| step * self.frame_count() / count)
            .collect()
    }

    /// Opens the file for decoding. Readers are independent of one another.
    pub fn reader(&self) -> Result<FrameReader<'_>> {
        let cursor =
            Cursor::new(&self.source, &self.index).map_err(|fault| fault.at(self.source.path()))?;
        Ok(FrameReader {
            video: self,
            cursor,
            renderer: Renderer::new(self.geometry),
        })
    }

    pub(crate) fn open(
        source: Source,
        stream: &StreamInfo,
        mut scan: Scan,
        sound: Option<&StreamInfo>,
    ) -> std::result::Result<Self, Fault> {
        let sound = sound.map(|sound| sound.index).or(scan.sound_met);
        let splices = std::mem::take(&mut scan.splices);
        let (cut_short, promised) = (scan.cut_short, scan.declared_duration);
        let mut index = Index::build(scan, stream)?;
        let hours = index.duration() / 3600.0;
        if hours > f64::from(MAX_VIDEO_HOURS) {
            return Err(Fault::TooLong(hours.ceil()));
        }

        // A stream that was cut from a longer one may begin with frames that cannot be decoded.
        let (first, frame) = Cursor::new(&source, &index)?.into_first_frame()?;
        index.drop_first(first);
        let geometry = Geometry::new(stream, &frame)?;

        // Some headers count from the container's zero, others from the first frame.
        let found = index.duration() + index.origin().max(0.0);
        if cut_short || promised.is_some_and(|promised| promised > found + 1.0) {
            source.warn_cut_short(index.duration());
        }
        if !splices.is_empty() {
            source.warn(
                Warning::TimestampJump,
                "its timestamps jump, as when recordings are joined; the parts are played back to back",
            );
        }
        let sound = sound.map(|stream| Track {
            stream,
            origin: Some(index.origin()),
            splices,
            duration: index.duration(),
        });
        Ok(Self {
            source,
            index,
            geometry,
            sound,
        })
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    pub(crate) fn sound_track(&self) -> Option<&Track> {
        self.sound.as_ref()
    }
}

impl std::fmt::Debug for Video {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Video")
            .field("source", &self.source)
            .field("size", &self.geometry.displayed())
            .field("frame_count", &self.frame_count())
            .field("duration", &self.duration())
            .finish_non_exhaustive()
    }
}

/// Decodes the frames of one [`Video`].
pub struct FrameReader<'a> {
    video: &'a Video,
    cursor: Cursor<'a>,
    renderer: Renderer,
}

impl FrameReader<'_> {
    /// Decodes a frame. Any order of indices gives the same pixels; ascending order is fastest.
    ///
    /// A frame that is too damaged to decode is replaced by the last good one, with a
    /// [warning](crate::Media::warnings). An index past the end is an error.
    pub fn read(&mut self, index: usize) -> Result<RgbImage> {
        let count = self.video.frame_count();
        let pixels = match index < count {
            true => self
                .cursor
                .frame(index)
                .and_then(|frame| self.renderer.render(frame)),
            false => Err(Fault::NoSuchFrame { index, count }),
        };
        pixels.map_err(|fault| fault.at(self.video.source.path()))
    }
}
