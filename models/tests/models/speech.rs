//! Whisper against transformers, and against itself under batching and caching.

#[path = "../../src/nn/mel.rs"]
mod mel;
mod real;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Barrier, Mutex};
use std::{fs, thread};

use serde::Deserialize;
use vlrig_media::{Media, SAMPLE_RATE};
use vlrig_models::{Engine, Event, Part, Request, Role, Settings, SpeechOptions, Transcript, Word};

use crate::gpu::emulated_engine;
use crate::support::{fixture, model, tiny};

const SECOND: usize = SAMPLE_RATE as usize;

#[derive(Deserialize)]
struct References {
    mel: Vec<Features>,
    windows: Vec<Window>,
}

#[derive(Deserialize)]
struct Features {
    bins: usize,
    samples: usize,
    step: usize,
    cells: Vec<f32>,
}

#[derive(Deserialize)]
struct Window {
    model: String,
    file: String,
    given_language: Option<String>,
    language: String,
    token_ids: Vec<u32>,
    words: Vec<Word>,
    /// The model stops part-way, so another window follows this one.
    heard_again: bool,
}

fn references() -> References {
    let path = std::env::var_os("VLRIG_SPEECH_REFERENCES")
        .map_or(fixture("references/whisper.json"), PathBuf::from);
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn settings(speech_model: &str) -> Settings {
    let mut settings = tiny();
    settings.set_model(Role::SpeechModel, model(speech_model));
    settings
}

fn recording(name: &str) -> PathBuf {
    fixture("speech").join(name)
}

fn samples(name: &str) -> Vec<f32> {
    let media = Media::open(&recording(name)).unwrap();
    media.audio().unwrap().unwrap()
}

/// In Sun's format, as 16-bit PCM.
fn save(samples: &[f32]) -> tempfile::TempPath {
    let header = [24, u32::MAX, 3, SAMPLE_RATE, 1].map(u32::to_be_bytes);
    let pcm = samples.iter().map(|x| (x * 32767.0).round() as i16);
    let pcm: Vec<_> = pcm.flat_map(i16::to_be_bytes).collect();
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&path, [b".snd", header.as_flattened(), &pcm].concat()).unwrap();
    path
}

fn transcribe(engine: &Engine, path: &Path, language: Option<&str>) -> Transcript {
    let mut options = SpeechOptions::default();
    options.language = language.map(String::from);
    let source = engine.open(path).unwrap();
    engine.transcribe(&source, &options).unwrap()
}

fn words(transcript: &Transcript) -> Vec<&Word> {
    let segments = transcript.segments.iter();
    segments.flat_map(|segment| &segment.words).collect()
}

fn token_ids(transcript: &Transcript) -> Vec<u32> {
    let segments = transcript.segments.iter();
    segments.flat_map(|it| it.token_ids.clone()).collect()
}

impl Window {
    fn transcribe(&self, engine: &Engine) -> Transcript {
        let language = self.given_language.as_deref();
        transcribe(engine, &recording(&self.file), language)
    }

    /// Our words leave out the pauses at their ends, so they lie within transformers'.
    fn assert_matches(&self) {
        let name = format!("{} on {}", self.model, self.file);
        let ours = self.transcribe(&Engine::new(settings(&self.model)).unwrap());
        assert_eq!(ours.language.as_ref(), Some(&self.language), "{name}");
        let mut ids = token_ids(&ours);
        assert_eq!(ids.len() > self.token_ids.len(), self.heard_again, "{name}");
        ids.truncate(self.token_ids.len());
        assert_eq!(ids, self.token_ids, "{name}");
        assert!(words(&ours).len() >= self.words.len(), "{name}");
        let mut same_times = 0;
        for (ours, theirs) in words(&ours).into_iter().zip(&self.words) {
            assert!(
                ours.text == theirs.text
                    && (ours.probability - theirs.probability).abs() < 1e-3
                    && theirs.start <= ours.start
                    && ours.end <= theirs.end,
                "{name}: {ours:?}, not {theirs:?}"
            );
            same_times += usize::from(ours.start == theirs.start);
            same_times += usize::from(ours.end == theirs.end);
        }
        assert!(same_times >= self.words.len(), "{name}: {ours:?}");
    }
}

fn windows(of_real_weights: bool) -> Vec<Window> {
    let mut windows = references().windows;
    windows.retain(|window| window.model.starts_with("tiny/") != of_real_weights);
    assert!(!windows.is_empty());
    windows
}

#[test]
fn mel_features_match_transformers() {
    for reference in references().mel {
        let signal: Vec<_> = (0..reference.samples as i64)
            .map(|at| (((at * at % 1009 - 504) * (at % 4001)) as f64 / 4e6) as f32)
            .collect();
        let cells = mel::log_mel(&signal, 1.0, 3000, reference.bins);
        let last_frame = &cells[cells.len() - reference.bins..];
        let kept = Vec::from_iter(cells.iter().step_by(reference.step).chain(last_frame));
        assert_eq!(kept.len(), reference.cells.len());
        for (ours, theirs) in kept.into_iter().zip(reference.cells) {
            assert!((ours - theirs).abs() < 1e-4, "{ours}, not {theirs}");
        }
    }
}

#[test]
fn tiny_whispers_match_transformers() {
    windows(false).iter().for_each(Window::assert_matches);
}

#[test]
fn an_emulated_gpu_hears_what_the_cpu_does() {
    let window = &windows(false)[0];
    let (engine, observed) = emulated_engine(settings(&window.model), |_, _| {});
    let transcript = window.transcribe(&engine);
    assert_eq!(transcript.language.as_ref(), Some(&window.language));
    // In bf16 a near tie may go the other way, and the texts then part.
    assert_eq!(token_ids(&transcript)[..8], window.token_ids[..8]);
    let gap = words(&transcript)[0].probability - window.words[0].probability;
    assert!(gap.abs() < 0.1 && observed.warnings().is_empty(), "{gap}");
    assert!(observed.replayed() > 0, "no step ran as a graph");
}

#[test]
fn windows_decoded_together_equal_those_decoded_alone() {
    let files = ["long.opus", "short.opus", "german.opus", "late.mkv"].map(recording);
    let mut one_at_a_time = settings("tiny/whisper");
    one_at_a_time.max_batch = Some(1);
    let engine = Engine::new(one_at_a_time).unwrap();
    let alone = files.each_ref().map(|file| transcribe(&engine, file, None));
    assert!(alone.iter().all(|it| !it.segments.is_empty()));

    let (engine, start) = (
        Engine::new(settings("tiny/whisper")).unwrap(),
        Barrier::new(4),
    );
    thread::scope(|scope| {
        for (file, expected) in files.iter().zip(&alone) {
            let (engine, start) = (&engine, &start);
            scope.spawn(move || {
                start.wait();
                assert_eq!(&transcribe(engine, file, None), expected);
            });
        }
    });
}

#[test]
fn a_reply_does_not_wait_for_a_long_transcript() {
    let progress = Arc::new(Mutex::new(Vec::new()));
    let (mut settings, seen) = (settings("tiny/whisper"), progress.clone());
    let (begun, has_begun) = std::sync::mpsc::channel();
    settings.observer = Arc::new(move |event| {
        if let Event::Progress { done, total, .. } = event {
            seen.lock().unwrap().push((done, total));
            if done > 0 {
                let _ = begun.send(());
            }
        }
    });
    let (engine, long) = (
        Engine::new(settings).unwrap(),
        save(&samples("long.opus").repeat(6)),
    );
    let request = Request::new(vec![Part::Text("What?".into())], 3);
    let expected = engine.generate(&request).unwrap().token_ids;
    thread::scope(|scope| {
        scope.spawn(|| transcribe(&engine, &long, None));
        has_begun.recv().unwrap();
        assert_eq!(engine.generate(&request).unwrap().token_ids, expected);
        let (done, total) = *progress.lock().unwrap().last().unwrap();
        assert!(done < total);
    });
    let progress = progress.lock().unwrap();
    let (done, total) = progress[progress.len() - 1];
    assert!(progress[0].0 == 0 && progress.is_sorted() && done == total);
}

#[test]
fn a_cached_transcript_equals_a_fresh_one_and_reads_no_sound() {
    let folder = tempfile::tempdir().unwrap();
    let run = |speech_model: &str, path: &Path, language| {
        let mut settings = settings(speech_model);
        settings.cache_dir = Some(folder.path().into());
        let engine = Engine::new(settings).unwrap();
        (transcribe(&engine, path, language), engine.timings())
    };
    let (short, renamed) = (recording("short.opus"), folder.path().join("renamed"));
    fs::copy(&short, &renamed).unwrap();
    let (mut fresh, timings) = run("tiny/whisper", &short, Some("de"));
    assert!(!fresh.cached && timings.transcribe > 0.0 && timings.prepare_sound > 0.0);
    let (cached, timings) = run("tiny/whisper", &renamed, Some("DE-at"));
    fresh.cached = true;
    assert_eq!(cached, fresh);
    assert_eq!(timings.transcribe + timings.prepare_sound, 0.0);

    for (speech_model, file, language) in [
        ("tiny/whisper", "short.opus", Some("en")),
        ("tiny/whisper-en", "short.opus", Some("en")),
        ("tiny/whisper", "short.opus", None),
        ("tiny/whisper", "german.opus", Some("de")),
    ] {
        assert!(!run(speech_model, &recording(file), language).0.cached);
    }
}

#[test]
fn a_stretch_is_heard_as_a_file_that_holds_only_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut settings = settings("tiny/whisper");
    settings.cache_dir = Some(folder.path().into());
    let (engine, speech) = (Engine::new(settings).unwrap(), samples("long.opus"));
    let (long, cut) = (save(&speech), save(&speech[10 * SECOND..18 * SECOND]));
    let [long, cut] = [&long, &cut].map(|path| engine.open(path).unwrap());
    let view = long.trimmed(10.0, Some(18.0)).unwrap();
    let [whole, view, cut] = [long, view, cut].map(|source| {
        let transcript = engine.transcribe(&source, &SpeechOptions::default());
        (transcript.unwrap(), engine.prosody(&source).unwrap())
    });
    assert_eq!(view, cut);
    assert!(!view.0.segments.is_empty() && view != whole);
}

#[test]
fn the_timings_are_whole_as_soon_as_a_transcript_is_given() {
    let engine = Engine::new(settings("tiny/whisper")).unwrap();
    for _ in 0..8 {
        transcribe(&engine, &recording("short.opus"), Some("en"));
        let at_once = engine.timings().transcribe;
        // The engine's thread answers this only between steps.
        engine.loaded_models().unwrap();
        assert!(at_once > 0.0);
        assert_eq!(at_once, engine.timings().transcribe);
    }
}

fn signal(seconds: usize, value: impl FnMut(f64) -> f64) -> Vec<f32> {
    let times = (0..seconds * SECOND).map(|at| at as f64 / SECOND as f64);
    times.map(value).map(|value| value as f32).collect()
}

fn sine(hertz: f64, time: f64) -> f64 {
    (std::f64::consts::TAU * hertz * time).sin()
}

/// White for a `memory` of 0, and a rumble as that nears 1.
fn noise(seconds: usize, level: f64, memory: f64) -> Vec<f32> {
    use rand::{Rng, SeedableRng};
    let (mut random, mut last) = (rand::rngs::StdRng::seed_from_u64(1), 0.0);
    signal(seconds, |_| {
        last = memory * last + (1.0 - memory * memory).sqrt() * random.random_range(-level..level);
        last
    })
}

#[test]
fn silence_tones_and_steady_noise_never_reach_the_model() {
    let engine = Engine::new(settings("tiny/whisper")).unwrap();
    let silence = || vec![0.0; 3 * SECOND];
    let sounds = [
        ("silence", silence()),
        ("an instant", vec![0.5; 100]),
        ("a tone", signal(9, |time| 0.5 * sine(440.0, time))),
        ("a sweep", signal(9, |time| 0.5 * sine(200.0 * time, time))),
        (
            "beeps",
            signal(9, |time| {
                0.5 * sine(880.0, time) * f64::from(time % 0.6 < 0.3)
            }),
        ),
        (
            "clicks",
            signal(9, |time| 0.8 * f64::from(time % 0.5 < 0.001)),
        ),
        ("hiss", noise(70, 0.3, 0.0)),
        ("rumble", noise(70, 0.3, 0.98)),
        (
            "late hiss",
            [silence(), noise(3, 0.3, 0.0), silence()].concat(),
        ),
    ];
    for (name, sound) in sounds {
        let transcript = transcribe(&engine, &save(&sound), None);
        assert_eq!(transcript, Transcript::default(), "{name}");
    }
    assert_eq!(engine.timings().transcribe, 0.0);
}
