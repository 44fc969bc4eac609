//! Exact frames from a video, by index or by time.
//!
//! Opening lists the packets without decoding them (`scan`) and works out which frame each holds
//! and when it is shown (`index`). From then on the container's timestamps are not trusted: a
//! reader finds its place by byte position (`packets`), stamps each packet with its frame's index,
//! and knows the frames that leave the decoder by that stamp (`cursor`). Only the wanted ones are
//! turned into RGB (`crate::render`). Callers number the frames at a steady rate (`timeline`).

mod clock;
mod codec;
mod cursor;
mod index;
mod packets;
mod scan;
mod timeline;

use std::ops::Range;
use std::sync::Arc;

use image::RgbImage;

pub(crate) use scan::Scan;

use crate::audio::{Clock, Tracks};
use crate::error::{Fault, Result, check_pixels};
use crate::framing;
use crate::libav::StreamInfo;
use crate::limits::MAX_VIDEO_HOURS;
use crate::picture::{Animation, Page};
use crate::read_ahead::CORES;
use crate::render::{Presentation, Renderer};
use crate::source::{MAX_MISSING, Source, Warning};
use crate::treatment::Treatment;
use cursor::Cursor;
use index::Index;
use timeline::Timeline;

/// Sound that leads the picture by fewer seconds is an encoder's padding or delay.
const MIN_LEAD: f64 = 0.15;

/// A video's frame index. It holds no open file and no decoder, so share it freely and give each
/// thread a [`reader`](Self::reader).
pub struct Video {
    source: Source,
    timeline: Arc<Timeline>,
    /// The seconds of the timeline that are shown, and its numbers for their frames.
    span: Range<f64>,
    numbers: Range<usize>,
    size: (u32, u32),
    frames: Arc<Frames>,
    tracks: Option<Tracks>,
}

enum Frames {
    Coded(Box<Index>, Presentation),
    Pages(Vec<Page>),
    Animation,
}

impl Video {
    /// The displayed width of the first frame, at which every frame is delivered.
    pub fn width(&self) -> u32 {
        self.size.0
    }

    /// The displayed height of the first frame, at which every frame is delivered.
    pub fn height(&self) -> u32 {
        self.size.1
    }

    /// Seconds from the start to the end of the last frame.
    pub fn duration(&self) -> f64 {
        self.span.end - self.span.start
    }

    /// Whether there is a sound track, be it silent.
    pub fn has_audio(&self) -> bool {
        self.tracks.is_some()
    }

    /// The number of frames shown; at least 1. Where the rate varies, a frame that is held counts
    /// as several, so that evenly spaced indices are evenly spaced in time.
    pub fn frame_count(&self) -> usize {
        self.numbers.len()
    }

    /// Seconds from the start to this frame, rising strictly. An index past the end counts as the
    /// last. The first frame is at 0 unless sound comes before it.
    pub fn time_of(&self, index: usize) -> f64 {
        let number = self.numbers.start + index.min(self.frame_count() - 1);
        let time = self.timeline.time_of(number);
        // A stretch may begin during its first frame, or end before the video's first.
        match self.span.contains(&time) {
            true => time - self.span.start,
            false => 0.0,
        }
    }

    /// The last frame that starts at or before a time, or the first if none does.
    ///
    /// A time within a microsecond of a frame's start counts as that start.
    pub fn index_at(&self, seconds: f64) -> usize {
        let number = self.timeline.number_at(self.span.start + seconds);
        (number.saturating_sub(self.numbers.start)).min(self.frame_count() - 1)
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
        self.reader_with_threads(*CORES)
    }

    /// Frames with different numbers here can be decoded apart, at no extra cost. It never falls as
    /// the index rises.
    pub fn stretch_of(&self, index: usize) -> usize {
        match &*self.frames {
            Frames::Coded(coded, _) => coded.entry_for(self.stored(index)),
            Frames::Pages(_) => self.stored(index),
            Frames::Animation => 0,
        }
    }

    fn stored(&self, index: usize) -> usize {
        (self.timeline).stored(self.numbers.start + index.min(self.frame_count() - 1))
    }

    /// As [`Self::reader`], for one of several that [share the cores](crate::read_ahead).
    pub fn reader_with_threads(&self, threads: usize) -> Result<FrameReader<'_>> {
        let decoding = match &*self.frames {
            Frames::Coded(index, presentation) => {
                let renderer = Box::new(Renderer::new(presentation.clone()));
                Cursor::new(&self.source, index).map(|mut cursor| {
                    cursor.threads = threads;
                    Decoding::Coded(Box::new(cursor), renderer)
                })
            }
            Frames::Pages(pages) => Ok(Decoding::Pages(pages)),
            Frames::Animation => {
                Animation::open(&self.source).map(|it| Decoding::Animation(Box::new(it)))
            }
        };
        Ok(FrameReader {
            video: self,
            decoding: decoding.map_err(|fault| fault.at(self.source.path()))?,
        })
    }

    /// `sound` is the one of `sounds` that a player would start with.
    pub(crate) fn open(
        source: Source,
        stream: &StreamInfo,
        mut scan: Scan,
        sound: Option<&StreamInfo>,
        sounds: &[StreamInfo],
    ) -> std::result::Result<Self, Fault> {
        let sound = sound.map(|sound| sound.index).or(scan.sound_met);
        let splices = std::mem::take(&mut scan.splices);
        let (cut_short, promised) = (scan.cut_short, scan.declared_duration);
        let mut index = Index::build(scan, stream)?;
        check_hours(index.duration())?;

        // A stream that was cut from a longer one may begin with frames that cannot be decoded.
        let (first, frame) = Cursor::new(&source, &index)?.into_first_frame()?;
        index.drop_first(first);
        let presentation = Presentation::new(stream, &frame)?;

        // Some headers count from the container's zero, others from the first frame.
        let declared = promised.map_or(0.0, |it| it - index.origin().max(0.0));
        let playable = playable_seconds(&source, &index)?;
        let missing = declared.max(index.duration()) - playable;
        if cut_short || missing > MAX_MISSING {
            source.warn_cut_short(playable, missing);
        }
        if !splices.is_empty() {
            source.warn(
                Warning::TimestampJump,
                "its timestamps jump, as when recordings are joined; the parts are played back to back",
            );
        }
        let starts = (sounds.iter()).filter_map(|it| Some(it.seconds(it.start? as f64)));
        let lead = index.origin() - starts.fold(f64::INFINITY, f64::min);
        if lead > MIN_LEAD {
            index.start_earlier(lead);
            check_hours(index.duration())?;
        }
        let clock = Clock {
            origin: Some(index.origin()),
            splices,
            duration: index.duration(),
            stretch: None,
        };
        let (timeline, size) = (index.timeline(), presentation.displayed());
        let frames = Frames::Coded(Box::new(index), presentation);
        Ok(Self {
            tracks: sound.map(|default| Tracks::new(sounds, default, clock)),
            ..Self::whole(source, timeline, size, frames)
        })
    }

    /// Shows each page for a second, on a sheet that has room for any of them.
    pub(crate) fn of_pages(source: Source, pages: Vec<Page>) -> std::result::Result<Self, Fault> {
        let sizes = pages.iter().map(|page| page.size);
        let size = sizes.fold((1, 1), |most, it| (it.0.max(most.0), it.1.max(most.1)));
        check_pixels(size.0, size.1)?;
        let times = (0..=pages.len()).map(|page| page as f64).collect();
        Self::silent(source, times, size, Frames::Pages(pages))
    }

    pub(crate) fn of_animation(
        source: Source,
        times: Vec<f64>,
    ) -> std::result::Result<Self, Fault> {
        let size = Animation::open(&source)?.size();
        let video = Self::silent(source, times, size, Frames::Animation)?;
        if framing::is_cut_short(&video.source)? {
            video.source.warn_cut_short(video.duration(), 0.0);
        }
        Ok(video)
    }

    fn silent(
        source: Source,
        times: Vec<f64>,
        size: (u32, u32),
        frames: Frames,
    ) -> std::result::Result<Self, Fault> {
        let timeline = Timeline::new(Arc::new(times));
        check_hours(timeline.duration())?;
        Ok(Self::whole(source, timeline, size, frames))
    }

    fn whole(source: Source, timeline: Timeline, size: (u32, u32), frames: Frames) -> Self {
        Self {
            source,
            span: 0.0..timeline.duration(),
            numbers: 0..timeline.count(),
            timeline: Arc::new(timeline),
            size,
            frames: Arc::new(frames),
            tracks: None,
        }
    }

    /// `stretch` is on the whole file's clock.
    pub(crate) fn trimmed(&self, stretch: Range<f64>) -> Self {
        Self {
            source: self.source.for_stretch(),
            timeline: self.timeline.clone(),
            numbers: self.timeline.numbers_in(&stretch),
            size: self.size,
            frames: self.frames.clone(),
            tracks: self.tracks().map(|it| it.trimmed(stretch.clone())),
            span: stretch,
        }
    }

    pub(crate) fn start(&self) -> f64 {
        self.span.start
    }

    pub(crate) fn treatments(&self) -> Vec<Treatment> {
        let Frames::Coded(index, presentation) = &*self.frames else {
            return vec![Treatment::Paging];
        };
        // Only decoding tells, so a few frames stand for all.
        let is_composited = Cursor::new(&self.source, index).is_ok_and(|mut cursor| {
            let mut frames = (0..16).map(|step| step * (index.frame_count() - 1) / 15);
            frames.any(|at| cursor.frame(at).is_ok_and(|it| presentation.composites(it)))
        });
        let all = [
            (is_composited, Treatment::Compositing),
            (
                self.timeline.count() != index.frame_count(),
                Treatment::SteadyRate,
            ),
            (self.timeline.time_of(0) > 0.0, Treatment::EarlyStart),
            (presentation.is_interlaced, Treatment::Deinterlacing),
            (presentation.profile.is_some(), Treatment::ColourProfile),
        ];
        Vec::from_iter(
            all.into_iter()
                .filter_map(|(applies, it)| applies.then_some(it)),
        )
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    pub(crate) fn origin(&self) -> f64 {
        match &*self.frames {
            Frames::Coded(index, _) => index.origin(),
            _ => 0.0,
        }
    }

    pub(crate) fn tracks(&self) -> Option<&Tracks> {
        self.tracks.as_ref()
    }
}

/// A table of frames may list some that were never written.
fn playable_seconds(source: &Source, index: &Index) -> std::result::Result<f64, Fault> {
    let last = index.frame_count() - 1;
    let found = match framing::ends_in_zeros(source)? {
        true => Cursor::new(source, index)?.frame(last)?.pts(),
        false => None,
    };
    Ok(match found.map(|stamp| stamp as usize) {
        Some(found) if found < last => index.time_of(found + 1),
        _ => index.duration(),
    })
}

fn check_hours(seconds: f64) -> std::result::Result<(), Fault> {
    match seconds / 3600.0 {
        hours if hours > f64::from(MAX_VIDEO_HOURS) => Err(Fault::TooLong(hours.ceil())),
        _ => Ok(()),
    }
}

impl std::fmt::Debug for Video {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Video")
            .field("source", &self.source)
            .field("size", &self.size)
            .field("frame_count", &self.frame_count())
            .field("duration", &self.duration())
            .finish_non_exhaustive()
    }
}

/// Decodes the frames of one [`Video`].
pub struct FrameReader<'a> {
    video: &'a Video,
    decoding: Decoding<'a>,
}

enum Decoding<'a> {
    Coded(Box<Cursor<'a>>, Box<Renderer>),
    Pages(&'a [Page]),
    Animation(Box<Animation<'a>>),
}

impl FrameReader<'_> {
    /// Decodes a frame. Any order of indices gives the same pixels; ascending order is fastest.
    ///
    /// A frame that is too damaged to decode is replaced by the last good one, with a
    /// [warning](crate::Media::warnings). An index past the end is an error.
    pub fn read(&mut self, index: usize) -> Result<RgbImage> {
        let (video, count) = (self.video, self.video.frame_count());
        let stored = video.stored(index);
        let pixels = match &mut self.decoding {
            _ if index >= count => Err(Fault::NoSuchFrame { index, count }),
            Decoding::Coded(cursor, renderer) => {
                cursor.frame(stored).and_then(|it| renderer.render(it))
            }
            Decoding::Pages(pages) => pages[stored].read(&video.source, video.size),
            Decoding::Animation(animation) => animation.read(stored),
        };
        pixels.map_err(|fault| fault.at(video.source.path()))
    }
}
