//! Brings high-dynamic-range and wide-gamut video to the BT.709 that models were trained on.
//!
//! The curve is fixed. It ignores brightness metadata and the content of other frames, so that a
//! frame's pixels do not depend on where decoding began.

use crate::libav::{Colour, Primaries, Transfer};

/// The brightness of white paper in HDR (ITU-R BT.2408), which is 1.0 in linear light below.
const REFERENCE_WHITE_NITS: f32 = 203.0;
/// HLG is relative to the display; this is the one it is graded on.
const HLG_PEAK_NITS: f32 = 1000.0;
/// Light up to here is kept as it is, and all that is brighter shares the rest of the range.
const KNEE: f32 = 0.7;
/// The display gamma of standard video (ITU-R BT.1886).
const GAMMA: f32 = 2.4;
/// Entries in each table: enough for 12-bit video.
const STEPS: usize = 4096;

type Matrix = [[f32; 3]; 3];

const IDENTITY: Matrix = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
const FROM_BT2020: Matrix = [
    [1.6605, -0.5876, -0.0728],
    [-0.1246, 1.1329, -0.0083],
    [-0.0182, -0.1006, 1.1187],
];
const FROM_DISPLAY_P3: Matrix = [
    [1.2249, -0.2249, 0.0],
    [-0.0421, 1.0421, 0.0],
    [-0.0196, -0.0786, 1.0983],
];
const BT2020_LUMINANCE: [f32; 3] = [0.2627, 0.6780, 0.0593];

pub struct ToneMap {
    colour: Colour,
    gamut: Matrix,
    to_linear: Vec<f32>,
    /// These two are indexed by a square root, to spend their entries on the dark end.
    hlg_gain: Vec<f32>,
    to_display: Vec<u8>,
}

impl ToneMap {
    /// Gives `None` for video that is standard already.
    pub fn new(colour: Colour) -> Option<Self> {
        let gamut = match (colour.primaries, colour.transfer) {
            (Primaries::Standard, Transfer::Standard) => return None,
            (Primaries::Standard, _) => IDENTITY,
            (Primaries::Bt2020, _) => FROM_BT2020,
            (Primaries::DisplayP3, _) => FROM_DISPLAY_P3,
        };
        Some(Self {
            colour,
            gamut,
            to_linear: table(|signal| match colour.transfer {
                Transfer::Standard => signal.powf(GAMMA),
                Transfer::Pq => pq_to_nits(signal) / REFERENCE_WHITE_NITS,
                Transfer::Hlg => hlg_to_scene_light(signal),
            }),
            // A display raises HLG's luminance to the power of 1.2.
            hlg_gain: table(|root| root.powf(0.4) * HLG_PEAK_NITS / REFERENCE_WHITE_NITS),
            to_display: table(|root| (root.powf(2.0 / GAMMA) * 255.0).round() as u8),
        })
    }

    pub fn serves(&self, colour: Colour) -> bool {
        self.colour == colour
    }

    /// Maps packed little-endian 16-bit RGB to packed 8-bit RGB.
    pub fn apply(&self, deep: &[u8]) -> Vec<u8> {
        let pixels = deep.as_chunks::<2>().0.as_chunks::<3>().0;
        let mapped: Vec<_> = pixels
            .iter()
            .map(|pixel| self.map(pixel.map(u16::from_le_bytes)))
            .collect();
        mapped.into_flattened()
    }

    fn map(&self, signal: [u16; 3]) -> [u8; 3] {
        let light = signal.map(|value| self.to_linear[usize::from(value) * STEPS / (1 << 16)]);
        let mut gain = match self.colour.transfer {
            Transfer::Hlg => look_up_root(&self.hlg_gain, dot(BT2020_LUMINANCE, light)),
            _ => 1.0,
        };
        let light = self.gamut.map(|row| dot(row, light));
        // One gain for all three channels keeps the hue.
        let peak = gain * light[0].max(light[1]).max(light[2]);
        if self.colour.transfer != Transfer::Standard && peak > KNEE {
            let (excess, room) = (peak - KNEE, 1.0 - KNEE);
            gain *= (KNEE + room * excess / (room + excess)) / peak;
        }
        light.map(|value| look_up_root(&self.to_display, value * gain))
    }
}

fn table<T>(function: impl Fn(f32) -> T) -> Vec<T> {
    (0..STEPS)
        .map(|step| function(step as f32 / (STEPS - 1) as f32))
        .collect()
}

fn look_up_root<T: Copy>(table: &[T], value: f32) -> T {
    table[(value.clamp(0.0, 1.0).sqrt() * (STEPS - 1) as f32 + 0.5) as usize]
}

fn dot(a: [f32; 3], b: [f32; 3]) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// The electro-optical transfer function of SMPTE ST 2084.
fn pq_to_nits(signal: f32) -> f32 {
    let (m1, m2) = (2610.0 / 16384.0, 2523.0 / 32.0);
    let (c1, c2, c3) = (3424.0 / 4096.0, 2413.0 / 128.0, 2392.0 / 128.0);
    let power = signal.powf(1.0 / m2);
    10_000.0 * ((power - c1).max(0.0) / (c2 - c3 * power)).powf(1.0 / m1)
}

/// The inverse of HLG's opto-electronic transfer function (ITU-R BT.2100).
fn hlg_to_scene_light(signal: f32) -> f32 {
    let (a, b, c) = (0.178_832_77, 0.284_668_92, 0.559_910_7);
    if signal <= 0.5 {
        signal * signal / 3.0
    } else {
        (((signal - c) / a).exp() + b) / 12.0
    }
}
