//! `transcribe` and `prosody`: what is said in a medium, and how.

use serde::Serialize;
use vlrig_models::{Channel, SpeechOptions};

use super::Host;
use super::api::{Api, Pending};
use super::error::HostError;
use super::handles::HandleId;
use crate::trace::{AudioCall, AudioResult, Event};

/// `passages` in `programs/library/speech.js` divides a longer segment, and harnesses quote its parts.
const MAX_PASSAGE_SECONDS: f64 = 10.0;

pub fn register(api: &mut Api) {
    api.awaited("transcribe", transcribe);
    api.awaited("prosody", prosody);
    #[cfg(test)]
    api.types.add::<Transcript>().add::<Prosody>();
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct Transcript {
    text: String,
    /// A code such as "en"; null if nothing is said.
    language: Option<String>,
    /// Sentences or phrases, in order.
    segments: Vec<SpokenSegment>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct SpokenSegment {
    #[serde(flatten)]
    whole: Spoken,
    words: Vec<Spoken>,
}

/// Times are in seconds, on the same clock as a frame's `time`.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct Spoken {
    start: f64,
    end: f64,
    text: String,
}

fn transcribe(host: &mut Host, medium: HandleId) -> Result<Pending<Transcript>, HostError> {
    let source = host.handles.audible(medium)?.clone();
    Ok(Pending::blocking(
        move |engine| engine.transcribe(&source, &SpeechOptions::default()),
        move |host, transcript, seconds| {
            let spoken = |start, end, text| Spoken { start, end, text };
            let segments = transcript.segments.into_iter().map(|segment| {
                let words = segment.words.into_iter();
                SpokenSegment {
                    whole: spoken(segment.start, segment.end, segment.text),
                    words: words.map(|it| spoken(it.start, it.end, it.text)).collect(),
                }
            });
            let segments = Vec::from_iter(segments);
            if let Some(medium) = host.handles.origin(medium).medium() {
                segments.iter().for_each(|it| give(host, medium, it));
            }
            let result = AudioResult::Transcribe {
                words: segments.iter().map(|segment| segment.words.len()).sum(),
                cached: transcript.cached,
            };
            record(host, result, seconds);
            Ok(Transcript {
                text: transcript.text,
                language: transcript.language,
                segments,
            })
        },
    ))
}

/// Notes that the script has this segment's text, and so may quote it.
fn give(host: &mut Host, medium: usize, SpokenSegment { whole, words }: &SpokenSegment) {
    let mut add =
        |span, text: &str| (host.handles.passages).add(medium, Channel::Speech, span, text);
    add([whole.start, whole.end], &whole.text);
    let parts = ((whole.end - whole.start) / MAX_PASSAGE_SECONDS).ceil() as usize;
    let parts = parts.min(words.len());
    for part in (0..parts).filter(|_| parts > 1) {
        let run = &words[part * words.len() / parts..(part + 1) * words.len() / parts];
        let text = Vec::from_iter(run.iter().map(|word| word.text.as_str())).join(" ");
        add([run[0].start, run[run.len() - 1].end], &text);
    }
}

/// A feature is null where there is nothing to measure it on, as in silence.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
struct Prosody {
    /// The mean, in semitones above 27.5 Hz.
    pitch: Option<f64>,
    /// The standard deviation, in semitones.
    pitch_variation: Option<f64>,
    /// About 1 for speech at an ordinary level; it doubles with every 9 dB.
    loudness: Option<f64>,
    /// Roughly syllables a second.
    rate: Option<f64>,
    /// The mean gap between stretches of voice, in seconds.
    pause: Option<f64>,
    /// False for silence, noise and steady tones, which have no phrases.
    voice: bool,
    /// The features that are unusually low or high, such as "high pitch" or "slow speech".
    phrases: Vec<String>,
}

fn prosody(host: &mut Host, medium: HandleId) -> Result<Pending<Prosody>, HostError> {
    let source = host.handles.audible(medium)?.clone();
    Ok(Pending::blocking(
        move |engine| engine.prosody(&source),
        |host, features, seconds| {
            let phrases = host.protocol.prosody.phrases(&features);
            let prosody = Prosody {
                pitch: features.pitch,
                pitch_variation: features.pitch_variation,
                loudness: features.loudness,
                rate: features.rate,
                pause: features.pause,
                voice: features.voice,
                phrases: phrases.into_iter().map(String::from).collect(),
            };
            let phrases = prosody.phrases.clone();
            record(host, AudioResult::Prosody { phrases }, seconds);
            Ok(prosody)
        },
    ))
}

pub fn record(host: &mut Host, heard: AudioResult, seconds: f64) {
    host.recorder.push(Event::Audio(AudioCall {
        phase: host.phase,
        heard,
        seconds,
    }));
}
