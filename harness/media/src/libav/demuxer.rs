//! Opens a container and reads one stream's packets.
//!
//! libav is handed an open file and never learns its name, so a name cannot be taken for a URL or
//! a pattern. Three fences keep content from naming other resources: only self-contained formats
//! are admitted, the callback for opening more files refuses, and no protocol is allowed.

use std::ffi::{CStr, c_char, c_int};
use std::io::{self, Read, Seek};
use std::ptr;

use ffmpeg_next::format::context::{Input, StreamIo};
use ffmpeg_next::format::stream::Disposition;
use ffmpeg_next::{self as av, Dictionary, Packet, ffi, media, packet::Ref};

use super::payload::WithoutPayload;
use super::{StreamInfo, check, initialise};
use crate::error::{Fault, check_pixels};
use crate::framing;
use crate::limits::MAX_PIXELS;
use crate::source::Source;

const BUFFER_BYTES: usize = 1 << 16;
/// A demuxer may recover from bad data, but one that keeps failing is making no progress.
const MAX_CONSECUTIVE_ERRORS: usize = 1000;

/// The families of container that need different treatment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// MP4 and QuickTime, whose tables describe every sample.
    Mp4,
    /// AVI, which stores times in decoding order only.
    Avi,
    /// MPEG transport and program streams, whose clock may jump.
    Broadcast,
    /// A codec's own stream, with no timestamps.
    Elementary,
    Flv,
    Matroska,
    /// GIF and APNG, where each frame is painted over those before it.
    Animation,
    Other,
}

impl Container {
    /// Gives `None` for formats that are not admitted, among them every kind of playlist.
    fn of_demuxer(names: &str) -> Option<Self> {
        Some(match names.split(',').next()? {
            "mov" => Self::Mp4,
            "avi" => Self::Avi,
            "mpegts" | "mpeg" => Self::Broadcast,
            "h264" | "hevc" | "m4v" | "mpegvideo" | "vc1" => Self::Elementary,
            "flv" | "live_flv" => Self::Flv,
            "matroska" => Self::Matroska,
            "gif" | "apng" => Self::Animation,
            "asf" | "av1" | "dv" | "h263" | "ivf" | "mxf" | "nut" | "obu" | "ogg" | "rm"
            | "wtv" | "yuv4mpegpipe" => Self::Other,
            "aac" | "ac3" | "aiff" | "amr" | "ape" | "au" | "caf" | "dts" | "eac3" | "flac"
            | "loas" | "mp3" | "tta" | "w64" | "wav" | "wv" => Self::Other,
            _ => return None,
        })
    }

    /// Whether packets carry the times at which they are shown, and can be sought by them.
    pub fn has_presentation_times(self) -> bool {
        matches!(
            self,
            Self::Mp4 | Self::Matroska | Self::Flv | Self::Broadcast
        )
    }

    /// Whether reading can resume at any packet's byte position.
    pub fn seeks_by_byte(self) -> bool {
        matches!(self, Self::Broadcast | Self::Elementary | Self::Flv)
    }
}

pub struct Demuxer {
    input: Input,
    container: Container,
    selected: usize,
    sound_met: Option<usize>,
    gave_up: bool,
}

impl Demuxer {
    pub fn open(source: &Source) -> Result<Self, Fault> {
        let mut demuxer = Self::read_header(source.open()?, 0)?;
        demuxer.check_size()?;
        let analysed = demuxer.analyse();
        demuxer.check_size()?;
        analysed.map(|()| demuxer)
    }

    /// Reads no packets, and so knows only what the header says.
    pub fn open_header(source: &Source) -> Result<Self, Fault> {
        Self::read_header(source.open()?, 0)
    }

    /// Opens an MP4 whose packets will have true times, sizes and flags but meaningless data.
    pub fn open_tables(source: &Source) -> Result<Self, Fault> {
        let payload = framing::mp4_payload(source)?;
        let file = WithoutPayload::new(source.open()?, source.length(), payload);
        Self::read_header(file, ffi::AVFMT_FLAG_NOPARSE | ffi::AVFMT_FLAG_NOFILLIN)
    }

    fn read_header(file: impl Read + Seek + Send + 'static, flags: c_int) -> Result<Self, Fault> {
        initialise();
        let mut io = StreamIo::from_read_seek_with_capacity(file, BUFFER_BYTES)?;
        let (format, container) = probe(&mut io)?;
        // SAFETY: the context is checked for null before use. `io` outlives it: on failure
        // `avformat_open_input` frees the context first, and on success `Input` owns both.
        let input = unsafe {
            let mut context = ffi::avformat_alloc_context();
            if context.is_null() {
                return Err(Fault::OutOfMemory);
            }
            (*context).pb = io.as_mut_ptr();
            (*context).flags |= ffi::AVFMT_FLAG_CUSTOM_IO | flags;
            (*context).io_open = Some(refuse_to_open);
            (*context).protocol_whitelist = ffi::av_strdup(c"none".as_ptr());
            check(ffi::avformat_open_input(
                &mut context,
                c"".as_ptr(),
                format,
                ptr::null_mut(),
            ))?;
            Input::wrap_with_custom_io(context, io)
        };
        Ok(Self {
            input,
            container,
            selected: 0,
            sound_met: None,
            gave_up: false,
        })
    }

    /// Has libav decode a little of each stream to learn what the header leaves out.
    fn analyse(&mut self) -> Result<(), Fault> {
        let limit = MAX_PIXELS.to_string();
        // SAFETY: libav expects one dictionary for each present stream and may replace them; each
        // is released to it and owned again exactly once.
        let code = unsafe {
            let mut options: Vec<_> = (0..self.input.nb_streams())
                .map(|_| Dictionary::from_iter([("max_pixels", limit.as_str())]).disown())
                .collect();
            let list = if options.is_empty() {
                ptr::null_mut()
            } else {
                options.as_mut_ptr()
            };
            let code = ffi::avformat_find_stream_info(self.input.as_mut_ptr(), list);
            options
                .into_iter()
                .for_each(|used| drop(Dictionary::own(used)));
            code
        };
        check(code)?;
        Ok(())
    }

    fn check_size(&self) -> Result<(), Fault> {
        self.best_video()
            .map_or(Ok(()), |video| check_pixels(video.size.0, video.size.1))
    }

    pub fn container(&self) -> Container {
        self.container
    }

    fn streams(&self, medium: media::Type) -> impl DoubleEndedIterator<Item = StreamInfo> {
        (0..self.input.nb_streams() as usize)
            .filter_map(|index| self.input.stream(index))
            .filter(move |stream| stream.parameters().medium() == medium)
            .filter(|stream| !stream.disposition().contains(Disposition::ATTACHED_PIC))
            .map(|stream| StreamInfo::new(&stream))
    }

    /// The video a player would show; the first, among equals.
    pub fn best_video(&self) -> Option<StreamInfo> {
        self.streams(media::Type::Video).rev().max_by_key(|stream| {
            let area = u64::from(stream.size.0) * u64::from(stream.size.1);
            (
                area > 0,
                !stream.has_picture_codec(),
                stream.is_decodable(),
                stream.is_default,
                area,
            )
        })
    }

    /// The sound a player would play; the first, among equals.
    pub fn best_sound(&self) -> Option<StreamInfo> {
        // A broadcast may announce a track that it never carries, which then has no sample rate.
        self.streams(media::Type::Audio)
            .filter(|stream| stream.sample_rate > 0)
            .rev()
            .max_by_key(|stream| (stream.is_decodable(), stream.is_default))
    }

    pub fn sounds(&self) -> Vec<StreamInfo> {
        self.streams(media::Type::Audio).collect()
    }

    pub fn subtitles(&self) -> Vec<StreamInfo> {
        self.streams(media::Type::Subtitle).collect()
    }

    /// Restricts reading to one stream. Each other is stepped over once it has been met.
    pub fn select(&mut self, index: usize) {
        self.selected = index;
    }

    pub fn selected_stream(&self) -> Result<StreamInfo, Fault> {
        let stream = self.input.stream(self.selected).ok_or(Fault::Changed)?;
        Ok(StreamInfo::new(&stream))
    }

    /// The first unselected sound track met in reading, even one too late to notice on opening.
    pub fn sound_met(&self) -> Option<usize> {
        self.sound_met
    }

    /// Stops reading a stream that was not selected, now that it has shown itself.
    fn dismiss(&mut self, index: usize) {
        if let Some(mut stream) = self.input.stream_mut(index) {
            if stream.parameters().medium() == media::Type::Audio {
                self.sound_met.get_or_insert(index);
            }
            // SAFETY: the stream belongs to the context, which is borrowed exclusively.
            unsafe { (*stream.as_mut_ptr()).discard = ffi::AVDiscard::AVDISCARD_ALL };
        }
    }

    /// The seconds that the header promises for the selected stream, if it makes a promise.
    ///
    /// Another stream may outlast this one, so the length of the whole counts only if there is no
    /// other, or if the file seems to be `cut_short`.
    pub fn declared_duration(&self, cut_short: bool) -> Option<f64> {
        // SAFETY: reads a plain field of the live context.
        let method = unsafe { (*self.input.as_ptr()).duration_estimation_method };
        if method != ffi::AVDurationEstimationMethod::AVFMT_DURATION_FROM_STREAM {
            return None;
        }
        let stream = self.input.stream(self.selected)?;
        // libav shortens a cut AVI's duration to match, but not its count of ticks.
        if cut_short && self.container == Container::Avi && stream.frames() > 0 {
            Some(stream.frames() as f64 * f64::from(stream.time_base()))
        } else if stream.duration() > 0 {
            Some(stream.duration() as f64 * f64::from(stream.time_base()))
        } else {
            let whole = self.input.duration() as f64 / f64::from(ffi::AV_TIME_BASE);
            ((cut_short || self.input.nb_streams() == 1) && whole > 0.0).then_some(whole)
        }
    }

    /// The next packet of the selected stream, or `None` at the end of what can be read.
    pub fn read(&mut self) -> Result<Option<Packet>, Fault> {
        self.read_among(&[self.selected])
    }

    /// As [`Self::read`], but of any of these streams.
    pub fn read_among(&mut self, streams: &[usize]) -> Result<Option<Packet>, Fault> {
        let mut errors = 0;
        while errors < MAX_CONSECUTIVE_ERRORS {
            let mut packet = Packet::empty();
            match packet.read(&mut self.input) {
                Ok(()) if !streams.contains(&packet.stream()) => self.dismiss(packet.stream()),
                // An empty packet repeats the frame before it, but would tell a decoder to finish.
                Ok(()) if packet.size() == 0 => {}
                Ok(()) => return Ok(Some(packet)),
                Err(error) => {
                    self.check_device()?;
                    if error == av::Error::Eof {
                        return Ok(None);
                    }
                    errors += 1;
                }
            }
        }
        self.gave_up = true;
        Ok(None)
    }

    /// Whether reading ended at data that made no sense, rather than at the end of the file.
    pub fn gave_up(&self) -> bool {
        self.gave_up
    }

    /// A failing disk must be an error; it would otherwise pass for a shorter file.
    fn check_device(&self) -> Result<(), Fault> {
        // SAFETY: `pb` was set when opening and lives as long as the context.
        match check(unsafe { (*(*self.input.as_ptr()).pb).error }) {
            Err(av::Error::Other { errno }) => Err(io::Error::from_raw_os_error(errno).into()),
            _ => Ok(()),
        }
    }

    /// Asks for the keyframe at or before a timestamp. Where it lands needs checking.
    pub fn seek_to_time(&mut self, timestamp: i64) -> bool {
        self.seek(timestamp, ffi::AVSEEK_FLAG_BACKWARD)
    }

    pub fn seek_to_byte(&mut self, position: i64) -> bool {
        self.seek(position, ffi::AVSEEK_FLAG_BYTE)
    }

    fn seek(&mut self, target: i64, flags: c_int) -> bool {
        let stream = self.selected as c_int;
        let exists = self.selected < self.input.nb_streams() as usize;
        // SAFETY: the context is live and has this stream.
        exists && unsafe { ffi::av_seek_frame(self.input.as_mut_ptr(), stream, target, flags) >= 0 }
    }
}

/// Whether an edit list keeps the packet only for other frames to refer to.
pub fn is_edited_out(packet: &Packet) -> bool {
    // SAFETY: reads a plain field of the live packet; the safe accessor hides this flag.
    unsafe { (*packet.as_ptr()).flags & ffi::AV_PKT_FLAG_DISCARD != 0 }
}

/// Identifies the format without running its demuxer.
fn probe(io: &mut StreamIo) -> Result<(*const ffi::AVInputFormat, Container), Fault> {
    let mut format = ptr::null();
    // SAFETY: `io` is live; on success `format` points to a static description with a name.
    let names = unsafe {
        let (nameless, no_log) = (c"".as_ptr(), ptr::null_mut());
        check(ffi::av_probe_input_buffer2(
            io.as_mut_ptr(),
            &mut format,
            nameless,
            no_log,
            0,
            0,
        ))
        .map_err(|_| Fault::Unrecognised)?;
        CStr::from_ptr((*format).name).to_string_lossy()
    };
    Ok((
        format,
        Container::of_demuxer(&names).ok_or(Fault::Unrecognised)?,
    ))
}

extern "C" fn refuse_to_open(
    _: *mut ffi::AVFormatContext,
    _: *mut *mut ffi::AVIOContext,
    _: *const c_char,
    _: c_int,
    _: *mut *mut ffi::AVDictionary,
) -> c_int {
    ffi::AVERROR(av::error::EPERM)
}
