//! `vlrig transcribe`: what is said in a recording, and when.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;
use vlrig_models::{Role, SpeechOptions};

use crate::config::{Config, UsageError};
use crate::output::{Terminal, transcript};

#[derive(Args)]
pub struct Arguments {
    /// A video or a sound file
    media: PathBuf,
    /// The language spoken, such as en or de [default: detected]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// How to print the transcript, without --json
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    /// A line for each segment
    #[default]
    Text,
    /// SubRip subtitles
    Srt,
}

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let started = Instant::now();
    let engine = config.open_engine([], terminal.observer())?;
    let source = engine.open(&arguments.media)?;
    let mut options = SpeechOptions::default();
    options.language = arguments.language;
    let transcript = match engine.transcribe(&source, &options) {
        Err(error) if error.is_request_fault() => return Err(UsageError(error.to_string()).into()),
        other => other?,
    };

    let measured = engine.prosody(&source)?;
    let mut prosody = json!(measured);
    prosody["phrases"] = json!(config.engine.protocol.prosody.phrases(&measured));

    let mut warnings = source.media().warnings();
    if transcript.segments.is_empty() {
        let lacking = if source.has_sound() {
            "speech"
        } else {
            "sound"
        };
        warnings.push(format!(
            "{}: it has no {lacking}",
            arguments.media.display()
        ));
    }
    warnings.iter().for_each(|warning| terminal.warn(warning));
    let mut timings = json!(engine.timings());
    timings["total"] = json!(started.elapsed().as_secs_f64());
    let object = json!({
        "text": transcript.text,
        "language": transcript.language,
        "segments": transcript.segments,
        "prosody": prosody,
        "cached": transcript.cached,
        "warnings": warnings,
        "timings": timings,
        "speech_model": config.engine.model_name(Role::SpeechModel),
        "device": config.engine.device.to_string(),
    });
    let text = match arguments.format {
        Format::Text => transcript::text(&transcript.segments),
        Format::Srt => transcript::srt(&transcript.segments),
    };
    terminal.result(&object, &text)
}
