//! The subtitles that a benchmark keeps apart from its videos.

use std::path::Path;

use serde::Deserialize;
use vlrig_media::subtitles::{self, Cue};

use super::evidence::seconds;
use super::rows::{self, has_extension};
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct SubtitleFile {
    pub name: String,
    /// The file's time at the video's start.
    pub offset: f64,
}

/// LongVideoBench has both kinds: YouTube's subtitles, and a transcriber's.
#[derive(Deserialize)]
#[serde(untagged)]
enum Line {
    Clocked {
        start: String,
        end: String,
        line: String,
    },
    /// The last may have no end.
    Timed {
        timestamp: (f64, Option<f64>),
        text: String,
    },
}

pub fn read(path: &Path, offset: f64) -> Result<Vec<Cue>> {
    if !has_extension(path, &["json"]) {
        return subtitles::read(path).map_err(|error| Error::File(error.to_string()));
    }
    let cue = |line| {
        let (start, end, text) = match line {
            Line::Clocked { start, end, line } => (seconds(&start), seconds(&end), line),
            Line::Timed { timestamp, text } => {
                (Some(timestamp.0), timestamp.1.or(Some(f64::MAX)), text)
            }
        };
        let (start, end) = start.zip(end).ok_or_else(|| {
            Error::Input(format!(
                "{}: a line's times cannot be read; download it again",
                path.display()
            ))
        })?;
        Ok(Cue {
            start: start - offset,
            end: end - offset,
            text: text.trim().into(),
        })
    };
    let lines: Vec<Line> = rows::read_json(path)?;
    Ok(subtitles::tidy(
        lines.into_iter().map(cue).collect::<Result<_>>()?,
    ))
}
