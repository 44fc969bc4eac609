//! What counts as low and high for each feature, and the words for it.

use serde::{Deserialize, Serialize};

use super::Prosody;

/// The shares of a normal distribution below one standard deviation under and over its mean.
/// Quantiles, unlike the deviation itself, stay within the values of a skewed feature.
const QUANTILES: [f64; 2] = [0.16, 0.84];
/// Fewer values say too little about their tails.
const MIN_VALUES: usize = 10;

const NAMES: [&str; 5] = ["pitch", "pitch_variation", "loudness", "rate", "pause"];
/// They describe the sound, and leave its meaning to the model.
const PHRASES: [[&str; 2]; 5] = [
    ["low pitch", "high pitch"],
    ["flat pitch", "variable pitch"],
    ["quiet voice", "loud voice"],
    ["slow speech", "fast speech"],
    ["short pauses", "long pauses"],
];

/// For each feature of [`Prosody`], the values up to which it is low and from which it is high.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ProsodyNorms {
    pub pitch: [f64; 2],
    pub pitch_variation: [f64; 2],
    pub loudness: [f64; 2],
    pub rate: [f64; 2],
    pub pause: [f64; 2],
}

/// Fitted on read speech; `docs/internals/audio.md` has the recordings and the command.
impl Default for ProsodyNorms {
    fn default() -> Self {
        Self {
            pitch: [22.4, 35.6],
            pitch_variation: [2.19, 4.58],
            loudness: [0.655, 1.99],
            rate: [3.73, 5.37],
            pause: [0.065, 0.137],
        }
    }
}

impl ProsodyNorms {
    /// Cuts off about the lowest and highest sixth of the clips that have a voice. A feature keeps
    /// its default if fewer than ten clips have it, or if they hardly differ.
    pub fn fit(clips: &[Prosody]) -> Self {
        let defaults = Self::default().cuts();
        let [pitch, pitch_variation, loudness, rate, pause] = std::array::from_fn(|feature| {
            let voices = clips.iter().filter(|clip| clip.voice);
            let values = voices.filter_map(|clip| features(clip)[feature]);
            quantiles(values.collect()).unwrap_or(defaults[feature])
        });
        Self {
            pitch,
            pitch_variation,
            loudness,
            rate,
            pause,
        }
    }

    /// Refuses cut points with which a phrase could never apply, or both could.
    pub fn check(&self) -> Result<(), String> {
        match NAMES
            .into_iter()
            .zip(self.cuts())
            .find(|(_, cuts)| !usable(cuts))
        {
            Some((name, [low, high])) => Err(format!(
                "{name} = [{low}, {high}] is not a pair of cut points; give two finite numbers \
                 above 0, the lower first"
            )),
            None => Ok(()),
        }
    }

    /// A phrase for each feature that is low or high. Without a voice there are none.
    pub fn phrases(&self, prosody: &Prosody) -> Vec<&'static str> {
        let judged = features(prosody).into_iter().zip(self.cuts()).zip(PHRASES);
        let phrases = judged.filter_map(|((value, [low, high]), [below, above])| {
            let value = value.filter(|_| prosody.voice)?;
            (value <= low)
                .then_some(below)
                .or((value >= high).then_some(above))
        });
        phrases.collect()
    }

    fn cuts(&self) -> [[f64; 2]; 5] {
        [
            self.pitch,
            self.pitch_variation,
            self.loudness,
            self.rate,
            self.pause,
        ]
    }
}

fn features(clip: &Prosody) -> [Option<f64>; 5] {
    [
        clip.pitch,
        clip.pitch_variation,
        clip.loudness,
        clip.rate,
        clip.pause,
    ]
}

fn usable(&[low, high]: &[f64; 2]) -> bool {
    0.0 < low && low < high && high.is_finite()
}

fn quantiles(mut values: Vec<f64>) -> Option<[f64; 2]> {
    if values.len() < MIN_VALUES {
        return None;
    }
    values.sort_by(f64::total_cmp);
    let last = (values.len() - 1) as f64;
    Some(QUANTILES.map(|share| values[(share * last).round() as usize])).filter(usable)
}
