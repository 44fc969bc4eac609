//! `vlrig frames`: decoded pictures and sound as files, to check what the models are given.

use std::collections::BTreeSet;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use image::ImageFormat;
use serde_json::json;
use vlrig_media::{Media, RgbImage, Video, export, read_ahead};

use super::args::seconds;
use crate::config::Config;
use crate::output::format::clock;
use crate::output::{OutFolder, Terminal};

#[derive(Args)]
pub struct Arguments {
    /// A video or a picture
    media: PathBuf,
    /// A time, in seconds or as [H:]M:SS [default: --frames evenly spaced ones]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    at: Vec<f64>,
    /// The folder to write to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Also save the sound as 16 kHz mono, in audio.wav
    #[arg(long)]
    audio: bool,
}

/// A frame's time, which a picture lacks, and its file.
type Saved = (Option<f64>, PathBuf);

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let Arguments {
        media: path,
        at,
        out,
        audio,
    } = &arguments;
    let media = Media::open(path)?;
    let out = &OutFolder::open(out, "--out", "frames", std::slice::from_ref(path))?;
    let mut warnings = Vec::new();
    let (size, duration, has_audio, saved) = match &media {
        Media::Video(video) => {
            let late = at.iter().filter(|&&time| time > video.duration());
            warnings.extend(late.map(|time| {
                format!(
                    "{} ends at {:.2} s, so --at {time} gives its last frame",
                    path.display(),
                    video.duration()
                )
            }));
            let saved = save_frames(video, at, config.engine.protocol.frames, out)?;
            (
                Some((video.width(), video.height())),
                Some(video.duration()),
                video.has_audio(),
                saved,
            )
        }
        Media::Picture(picture) => {
            let file = out.draft("picture.png", |file| save(picture.pixels(), file))?;
            (
                Some((picture.width(), picture.height())),
                None,
                false,
                vec![(None, file); at.len().max(1)],
            )
        }
        Media::Sound(sound) if *audio => (None, Some(sound.duration()), true, Vec::new()),
        _ => bail!(
            "{} has sound but no picture; add --audio to save the sound",
            path.display()
        ),
    };
    let samples = match audio {
        true => media.audio_track(config.engine.protocol.audio_track)?,
        false => None,
    };
    let audio_file = samples
        .map(|samples| out.draft("audio.wav", |file| save_sound(&samples, file)))
        .transpose()?;
    out.publish(false)?;
    if *audio && audio_file.is_none() {
        warnings.push(format!("{} has no sound to save", path.display()));
    }
    warnings.extend(media.warnings());
    warnings.iter().for_each(|warning| terminal.warn(warning));

    let frames: Vec<_> = saved
        .iter()
        .map(|(time, file)| json!({"time": time, "path": file.to_string_lossy()}))
        .collect();
    let object = json!({
        "width": size.map(|size| size.0),
        "height": size.map(|size| size.1),
        "duration": duration,
        "has_audio": has_audio,
        "frames": frames,
        "audio": audio_file.as_deref().map(Path::to_string_lossy),
        "warnings": warnings,
    });
    let line = |(time, file): Saved| {
        format!(
            "{}{}",
            time.map(|time| clock(time) + "\t").unwrap_or_default(),
            file.display()
        )
    };
    let lines: Vec<_> = saved
        .into_iter()
        .chain(audio_file.map(|file| (None, file)))
        .map(line)
        .collect();
    terminal.result(&object, &lines.join("\n"))
}

fn save_frames(video: &Video, times: &[f64], evenly: usize, out: &OutFolder) -> Result<Vec<Saved>> {
    let indices: Vec<_> = match times {
        [] => video.evenly(evenly),
        times => times.iter().map(|&time| video.index_at(time)).collect(),
    };
    let name = |index: usize| format!("frame-{index:07}.png");
    let distinct = Vec::from_iter(BTreeSet::from_iter(indices.iter().copied()));
    let stretches = distinct.chunk_by(|&a, &b| video.stretch_of(a) == video.stretch_of(b));
    let worker = |threads| {
        let mut open = None;
        move |&index: &usize| -> Result<Vec<u8>> {
            let reader = match &mut open {
                Some(reader) => reader,
                closed => closed.insert(video.reader_with_threads(threads)?),
            };
            let mut png = Cursor::new(Vec::new());
            reader.read(index)?.write_to(&mut png, ImageFormat::Png)?;
            Ok(png.into_inner())
        }
    };
    let bytes = video.width() as usize * video.height() as usize;
    read_ahead(&Vec::from_iter(stretches), bytes, worker, |encoded| {
        distinct.iter().zip(encoded).try_for_each(|(&index, png)| {
            let write = |file: &Path| {
                fs::write(file, png?).with_context(|| format!("cannot write {}", file.display()))
            };
            out.draft(&name(index), write).map(drop)
        })
    })?;
    Ok(indices
        .into_iter()
        .map(|index| (Some(video.time_of(index)), out.path().join(name(index))))
        .collect())
}

fn save(pixels: &RgbImage, file: &Path) -> Result<()> {
    pixels
        .save(file)
        .with_context(|| format!("cannot write {}", file.display()))
}

fn save_sound(samples: &[f32], file: &Path) -> Result<()> {
    export::write_wav(samples, file).with_context(|| format!("cannot write {}", file.display()))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::{clock, seconds};

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_printed_time_is_read_back(time in 0.0..200_000.0) {
            prop_assert!((seconds(&clock(time)).unwrap() - time).abs() < 0.0501);
        }

        #[test]
        fn any_text_is_a_time_or_is_refused(text in "[-+ ]?[0-9.]{0,3}(e30[6-9]|inf|é)?(:[0-9.]{0,2}){0,3}") {
            prop_assert!(seconds(&text).ok().is_none_or(|time| time.is_finite() && time >= 0.0));
        }
    }
}
