use std::collections::{BTreeMap, BTreeSet};
use std::f32::consts::TAU;
use std::path::{Path, PathBuf};

use super::*;
use crate::Media;

const RATE: f32 = SAMPLE_RATE as f32;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/fixtures/prosody/{name}"))
}

fn speech(name: &str) -> Vec<f32> {
    let media = Media::open(&fixture(&format!("{name}.opus"))).unwrap();
    media.audio().unwrap().unwrap()
}

fn semitones(hz: f32) -> f32 {
    12.0 * (hz / 27.5).log2()
}

fn contour(samples: &[f32]) -> Vec<Option<f32>> {
    let mut pitches = Vec::new();
    track(&samples.to_vec().into(), |frame, _, _| {
        pitches.push(frame.pitch)
    })
    .unwrap();
    pitches
}

fn noise(count: usize, amplitude: f32) -> impl Iterator<Item = f32> {
    let states = std::iter::successors(Some(1_u32), |state| {
        Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
    });
    let uniform = states.map(move |state| amplitude * (state as i32 as f32 / i32::MAX as f32));
    uniform.take(count)
}

/// Harmonics from the `first` up, shaped by two formants, in a little noise.
fn vowel(seconds: f32, first: usize, hz_at: impl Fn(f32) -> f32) -> Vec<f32> {
    let formant = |hz: f32, centre: f32| 1.0 / (1.0 + ((hz - centre) / 150.0).powi(2));
    let mut phase = 0.0;
    let sample = |(at, hiss): (usize, f32)| {
        let hz = hz_at(at as f32 / RATE);
        phase = (phase + TAU * hz / RATE) % TAU;
        let harmonic = |n: f32| {
            (n * phase).sin() * (1.0 + 3.0 * formant(n * hz, 700.0) + formant(n * hz, 1200.0)) / n
        };
        let harmonics = (first..=(4000.0 / hz) as usize).map(|n| harmonic(n as f32));
        0.05 * harmonics.sum::<f32>() + hiss
    };
    noise((seconds * RATE) as usize, 0.005)
        .enumerate()
        .map(sample)
        .collect()
}

#[test]
fn pitch_is_within_half_a_semitone_in_every_frame() {
    for base in [65.0, 90.0, 130.0, 210.0, 333.0, 520.0, 870.0] {
        // A telephone passes no fundamental.
        for first in [1, 2]
            .into_iter()
            .filter(|&first| first == 1 || base < 400.0)
        {
            let hz_at = |time: f32| base * (1.5 * (TAU * 2.0 * time).sin() / 12.0).exp2();
            let found = contour(&vowel(1.0, first, hz_at));
            for (frame, pitch) in found.iter().enumerate().take(97).skip(3) {
                let wanted = semitones(hz_at(frame as f32 / 100.0));
                let is_close = pitch.is_some_and(|pitch| (pitch - wanted).abs() < 0.5);
                assert!(
                    is_close,
                    "{base} Hz from harmonic {first}, frame {frame}: {pitch:?}"
                );
            }
        }
    }
}

#[test]
fn a_long_glide_has_its_mean_and_deviation() {
    // Long enough to be settled in several parts.
    let samples = vowel(9.0, 1, |time| 220.0 * (time / 9.0).exp2());
    assert_eq!(contour(&samples).len(), 900);
    let prosody = Prosody::measure(&samples);
    assert!((prosody.pitch.unwrap() - 42.0).abs() < 0.05, "{prosody:?}");
    assert!((prosody.pitch_variation.unwrap() - 12_f64.sqrt()).abs() < 0.05);
    assert_eq!(prosody.pause, None);
}

#[test]
fn pitch_agrees_with_pyin_on_real_speech() {
    let reference: serde_json::Value =
        serde_json::from_slice(&std::fs::read(fixture("pyin.json")).unwrap()).unwrap();
    let clips: BTreeMap<String, Vec<Option<f32>>> =
        serde_json::from_value(reference["semitones"].clone()).unwrap();
    assert_eq!(clips.len(), 3);
    for (name, theirs) in clips {
        let ours = contour(&speech(&name));
        let pairs = ours.iter().zip(&theirs);
        let mut errors: Vec<_> = pairs
            .filter_map(|(a, b)| Some((*a)? - (*b)?))
            .map(f32::abs)
            .collect();
        errors.sort_by(f32::total_cmp);
        let share = |count: usize, of: usize| count as f32 / of as f32;
        let median = errors[errors.len() / 2];
        let close = share(errors.partition_point(|&error| error < 1.0), errors.len());
        let [of_ours, of_theirs] =
            [&ours, &theirs].map(|track| share(errors.len(), track.iter().flatten().count()));
        println!(
            "{name}: median {median:.2}, close {close:.3}, voiced {of_ours:.3} {of_theirs:.3}"
        );
        // The two part by a semitone on fast glides, which pyin's flat window smooths more.
        assert!(median < 0.2 && close > 0.9, "{name}: {median}, {close}");
        let gross = errors
            .iter()
            .filter(|&&error| error > 12.0 * 1.2_f32.log2());
        assert!(share(gross.count(), errors.len()) < 0.01, "{name}");
        let highest = |track: &[Option<f32>]| track.iter().flatten().copied().fold(0.0, f32::max);
        assert!(
            highest(&ours) < highest(&theirs) + 6.0,
            "{name}: hiss has a pitch"
        );
        // pyin carries a voice on through consonants, and misses the first word of "cards".
        assert!(
            of_ours > 0.8 && of_theirs > 0.8,
            "{name}: {of_ours}, {of_theirs}"
        );
    }
}

#[test]
fn speech_played_higher_is_tracked_that_much_higher() {
    let samples = speech("../speech/short");
    let pitch = |shift: f32| {
        let step = (shift / 12.0).exp2();
        let places = (0..)
            .map(|at| at as f32 * step)
            .take_while(|&place| (place as usize) + 1 < samples.len());
        let between = |place: f32| {
            let (before, after) = (samples[place as usize], samples[place as usize + 1]);
            before + (after - before) * place.fract()
        };
        Prosody::measure(&places.map(between).collect::<Vec<_>>())
            .pitch
            .unwrap() as f32
    };
    // A woman's voice, raised up to a scream's 440 Hz.
    let errors = [3.0, 6.0, 8.0, 10.0, 12.0].map(|shift| pitch(shift) - pitch(0.0) - shift);
    assert!(errors.iter().all(|error| error.abs() < 0.5), "{errors:?}");
}

#[test]
fn the_manner_of_speaking_moves_the_right_phrase() {
    let phrases = |name| ProsodyNorms::default().phrases(&Prosody::measure(&speech(name)));
    let plain = phrases("plain");
    for (manner, wanted) in [
        ("higher", "high pitch"),
        ("lower", "low pitch"),
        ("faster", "fast speech"),
        ("slower", "slow speech"),
        ("louder", "loud voice"),
        ("quieter", "quiet voice"),
        ("halting", "long pauses"),
    ] {
        let found = phrases(manner);
        assert!(found.contains(&wanted), "{manner}: {found:?}");
        assert!(!plain.contains(&wanted), "{plain:?}");
    }
}

#[test]
fn gain_moves_only_loudness_and_silence_around_moves_nothing() {
    let samples = speech("reader");
    let plain = Prosody::measure(&samples);
    let close = |a: Option<f64>, b: Option<f64>| (a.unwrap() / b.unwrap() - 1.0).abs() < 0.03;
    let doubled = Prosody::measure(&Vec::from_iter(samples.iter().map(|sample| 2.0 * sample)));
    assert!(close(
        doubled.loudness,
        plain.loudness.map(|l| l * 4_f64.powf(0.33))
    ));
    assert!(close(doubled.pitch, plain.pitch) && close(doubled.rate, plain.rate));
    let padded = Prosody::measure(&[&[0.0; 16_000], &samples[..], &[0.0; 16_000]].concat());
    assert!(close(padded.loudness, plain.loudness) && close(padded.pitch, plain.pitch));
    assert!(close(padded.rate, plain.rate), "{padded:?} {plain:?}");
}

#[test]
fn what_is_no_voice_has_no_phrases() {
    let tone = |hz: f32| (0..32_000).map(move |at| 0.3 * (TAU * hz * at as f32 / RATE).sin());
    let beep = |hz| tone(hz).take(4000).chain([0.0; 2400]);
    let sounds: [(&str, Vec<f32>); 9] = [
        ("nothing", vec![]),
        ("one sample", vec![0.5]),
        ("silence", vec![0.0; 32_000]),
        ("an offset", vec![0.4; 32_000]),
        ("junk", [f32::NAN, f32::INFINITY, f32::MAX].repeat(5000)),
        ("noise", noise(32_000, 0.3).collect()),
        ("a tone", tone(440.0).collect()),
        (
            "a hum in noise",
            tone(100.0)
                .zip(noise(32_000, 0.1))
                .map(|(a, b)| a + b)
                .collect(),
        ),
        (
            "a tune",
            [262.0, 330.0, 392.0, 523.0]
                .into_iter()
                .flat_map(beep)
                .collect(),
        ),
    ];
    for (name, samples) in sounds {
        let prosody = Prosody::measure(&samples);
        assert!(
            ProsodyNorms::default().phrases(&prosody).is_empty(),
            "{name}: {prosody:?}"
        );
        assert_eq!(prosody.pitch.is_some(), name.starts_with("a "), "{name}");
    }
}

#[test]
fn every_phrase_fires_under_norms_fitted_to_skewed_values() {
    // Their mean is smaller than their standard deviation.
    let clip = |value| Prosody {
        pitch: value,
        pitch_variation: value,
        loudness: value,
        rate: value,
        pause: value,
        voice: true,
    };
    let clips = Vec::from_iter((0..101).map(|rank| clip(Some(1.1_f64.powi(rank)))));
    let norms = ProsodyNorms::fit(&[&clips[..], &[Prosody::default(); 50]].concat());
    norms.check().unwrap();
    let phrases = Vec::from_iter(clips.iter().flat_map(|clip| norms.phrases(clip)));
    assert_eq!(phrases.len(), 10 * 17);
    assert_eq!(BTreeSet::from_iter(phrases).len(), 10);
    assert_eq!(ProsodyNorms::fit(&clips[..3]), ProsodyNorms::default());
    assert_eq!(ProsodyNorms::fit(&[clips[0]; 20]), ProsodyNorms::default());
}

#[test]
fn given_norms_are_checked() {
    let read = |json: &str| serde_json::from_str::<ProsodyNorms>(json);
    ProsodyNorms::default().check().unwrap();
    assert!(read(r#"{"speed": [1, 2]}"#).is_err());
    for cuts in ["[5, 3]", "[4, 4]", "[-0.2, 0.9]"] {
        let norms = read(&format!(r#"{{"pause": {cuts}}}"#)).unwrap();
        assert!(norms.check().unwrap_err().starts_with("pause = "));
    }
}

#[test]
fn a_voice_across_two_blocks_measures_as_one_within_a_block() {
    let voice = speech("reader");
    let placed_at = |second: usize| {
        let mut samples = vec![0.0; 80 * 16_000];
        samples[second * 16_000..][..voice.len()].copy_from_slice(&voice);
        Prosody::measure(&samples)
    };
    assert!(placed_at(58).voice);
    assert_eq!(placed_at(58), placed_at(2));
}
