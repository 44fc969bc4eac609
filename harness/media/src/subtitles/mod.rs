//! Subtitles as plain, timed text, from a file's own tracks and from the files beside it.
//!
//! libav finds a track's packets, which hold the text itself. It does not read the files: its
//! WebVTT demuxer stops without an error at a `STYLE` block, and its SubRip demuxer skips times
//! that have no hours and loses lines that begin with a digit.

mod markup;
mod parse;
mod sidecars;

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use ffmpeg_next::codec::Id;

pub use sidecars::{among, beside};

use crate::error::{Fault, Result};
use crate::libav::{Demuxer, is_edited_out};
use crate::limits::{MAX_CUES, MAX_SUBTITLE_MIB};
use crate::media::Media;
use crate::source::{Source, Warning};

const MAX_BYTES: u64 = MAX_SUBTITLE_MIB << 20;
/// A line that returns within this many seconds has stayed on the screen.
const MAX_FLICKER: f64 = 0.02;

/// Text that is shown for a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Cue {
    /// Seconds since the start of the whole file.
    pub start: f64,
    /// Not before `start`.
    pub end: f64,
    /// As a player shows it, but on one line. It is not empty.
    pub text: String,
}

/// The cues of each text subtitle track that has any, sorted by their start.
///
/// No packet is read if there is no such track. If there are only others, such as the bitmaps of a
/// DVD, the media gets a [warning](Media::warnings).
pub fn embedded(media: &Media) -> Result<Vec<Vec<Cue>>> {
    let source = media.source();
    match media {
        Media::Picture(_) => Ok(Vec::new()),
        _ => read_tracks(source, media.origin()).map_err(|fault| fault.at(source.path())),
    }
}

/// The cues of a SubRip, WebVTT, ASS or SSA file, sorted by their start. Its format and encoding
/// are told from its content.
pub fn read(path: &Path) -> Result<Vec<Cue>> {
    match Source::new(path) {
        // Transcribers write one for a video in which nobody speaks.
        Err(Fault::Empty) => Ok(Vec::new()),
        source => source.and_then(read_file).map_err(|fault| fault.at(path)),
    }
}

fn read_file(source: Source) -> std::result::Result<Vec<Cue>, Fault> {
    if source.length() > MAX_BYTES {
        return Err(Fault::TooManySubtitles);
    }
    let mut bytes = Vec::new();
    source.open()?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let text = decode(&bytes).ok_or(Fault::NotText)?;
    // Some writers pad the file with zeros.
    let text = text.trim_end_matches('\0');
    if text.contains('\0') {
        return Err(Fault::NotText);
    }
    let mut cues = parse::cues(text)?;
    // Authors hide a line by giving it no length.
    cues.retain(|cue| cue.end != cue.start);
    Ok(tidy(cues))
}

/// Decodes as a browser does: by the byte-order mark, or else in the likeliest encoding.
fn decode(bytes: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let (text, _, is_malformed) = detector.guess(None, Utf8Detection::Allow).decode(bytes);
    (!is_malformed).then_some(text)
}

fn read_tracks(source: &Source, origin: f64) -> std::result::Result<Vec<Vec<Cue>>, Fault> {
    let mut demuxer = match Demuxer::open_header(source) {
        // An animated WebP, or a TIFF with pages.
        Err(Fault::Unrecognised) => return Ok(Vec::new()),
        opened => opened?,
    };
    let (streams, others): (Vec<_>, Vec<_>) = demuxer.subtitles().into_iter().partition(|it| {
        matches!(
            it.codec(),
            Id::MOV_TEXT | Id::SUBRIP | Id::TEXT | Id::WEBVTT | Id::ASS | Id::SSA
        )
    });
    if streams.is_empty() {
        if let Some(other) = others.first() {
            source.warn(
                Warning::UnreadableTrack,
                format_args!(
                    "its subtitles are in a format that is not read ({}); put an SRT file beside it",
                    other.codec().name()
                ),
            );
        }
        return Ok(Vec::new());
    }

    let indices = Vec::from_iter(streams.iter().map(|stream| stream.index));
    let mut tracks = vec![Vec::new(); streams.len()];
    let (mut count, mut bytes) = (0, 0);
    while let Some(packet) = demuxer.read_among(&indices)? {
        (count, bytes) = (count + 1, bytes + packet.size() as u64);
        if count > MAX_CUES || bytes > MAX_BYTES {
            return Err(Fault::TooManySubtitles);
        }
        let track = indices.partition_point(|&index| index < packet.stream());
        let stream = &streams[track];
        if let Some((ticks, data)) = packet.pts().zip(packet.data()) {
            let start = stream.seconds(ticks as f64) - origin;
            let end = start + stream.seconds(packet.duration() as f64);
            // A cue that an edit cuts into is flagged too, but is still shown.
            if !is_edited_out(&packet) || start < 0.0 {
                let text = text_in(data, stream.codec());
                tracks[track].push(Cue { start, end, text });
            }
        }
    }
    Ok((tracks.into_iter().map(tidy))
        .filter(|cues| !cues.is_empty())
        .collect())
}

/// The lines that a packet shows.
fn text_in(data: &[u8], codec: Id) -> String {
    let text = match (codec, data.split_first_chunk()) {
        // A length, the text, and then its styles.
        (Id::MOV_TEXT, Some((&length, rest))) => {
            &rest[..rest.len().min(u16::from_be_bytes(length).into())]
        }
        (Id::MOV_TEXT, None) => &[],
        _ => data,
    };
    // Containers prescribe Unicode.
    let (text, ..) = encoding_rs::UTF_8.decode(text);
    match codec {
        // The text follows the order, layer, style, speaker, three margins and effect.
        Id::ASS | Id::SSA => markup::without_overrides(text.splitn(9, ',').nth(8).unwrap_or("")),
        _ => markup::without_tags(&text),
    }
}

/// Sorts cues of several lines, and gives each line once for as long as it stays on the screen.
///
/// Rolling captions repeat the last lines of a cue at the top of the next, and typeset ones draw
/// the same text in several layers or in many short steps.
pub fn tidy(mut cues: Vec<Cue>) -> Vec<Cue> {
    cues.retain(|cue| !cue.text.is_empty() && (cue.start >= 0.0 || cue.end > 0.0));
    cues.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut tidied: Vec<Cue> = Vec::new();
    let mut latest = HashMap::new();
    // The cue before: its lines, its end, and which tidied cue has its last line.
    let (mut before, mut before_end, mut holder) = (Vec::new(), f64::MIN, 0);
    for cue in &cues {
        let (start, end) = (cue.start.max(0.0), cue.end.max(cue.start));
        let follows = |end: f64| start <= end + MAX_FLICKER;
        let lines = Vec::from_iter(cue.text.lines());
        // Captions roll through four rows at most.
        let repeated = (1..=lines.len().min(4))
            .rfind(|&count| follows(before_end) && before.ends_with(&lines[..count]))
            .unwrap_or(0);
        let text = lines[repeated..].join(" ");
        if !text.is_empty() {
            let shown = latest.get(&text).copied();
            holder = shown
                .filter(|&at: &usize| follows(tidied[at].end))
                .unwrap_or_else(|| {
                    latest.insert(text.clone(), tidied.len());
                    tidied.push(Cue { start, end, text });
                    tidied.len() - 1
                });
        }
        tidied[holder].end = tidied[holder].end.max(end);
        (before, before_end) = (lines, end);
    }
    tidied
}
