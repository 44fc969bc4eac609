//! Thins the silence that pads a short window to 30 s.
//!
//! Whisper cannot do without it: cut off, it repeats and misspells words. But neighbouring ticks of
//! silence differ little, so the encoder computes one in every few, and repeats that one wherever it
//! is attended to.

use candle_core::{Device, Tensor};

use crate::arch::speech::TICKS_PER_SECOND;
use crate::types::Result;

const STRIDE: usize = 7;
/// The silence just after the sound is kept whole, and so is the window's edge.
const AFTER_SOUND: usize = TICKS_PER_SECOND;
const AT_EDGE: usize = 10;

pub struct ThinnedPadding {
    /// The ticks that are computed.
    pub kept: Tensor,
    /// For each of the window's ticks, the place in `kept` of the one that stands for it.
    pub nearest: Tensor,
}

impl ThinnedPadding {
    /// `None` if the sound leaves too little of the window to thin.
    pub fn new(sound: usize, window: usize, device: &Device) -> Result<Option<Self>> {
        let padding = sound + AFTER_SOUND..window.saturating_sub(AT_EDGE);
        if padding.len() < TICKS_PER_SECOND {
            return Ok(None);
        }
        let stand_in = |tick: usize| match padding.contains(&tick) {
            true => (tick - (tick - padding.start) % STRIDE + STRIDE / 2).min(padding.end),
            false => tick,
        };
        let (mut kept, mut nearest) = (Vec::new(), Vec::new());
        for tick in (0..window).map(|tick| stand_in(tick) as u32) {
            if kept.last() != Some(&tick) {
                kept.push(tick);
            }
            nearest.push(kept.len() as u32 - 1);
        }
        Ok(Some(Self {
            kept: Tensor::new(kept, device)?,
            nearest: Tensor::new(nearest, device)?,
        }))
    }
}

/// `rows` with one for each of the window's ticks.
pub fn restore(rows: Tensor, padding: Option<&ThinnedPadding>) -> Result<Tensor> {
    Ok(match padding {
        Some(padding) => rows.index_select(&padding.nearest, 0)?,
        None => rows,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sound_stands_for_itself_and_silence_for_its_near_neighbours() {
        for sound in (0..1380).step_by(23) {
            let padding = ThinnedPadding::new(sound, 1500, &Device::Cpu)
                .unwrap()
                .unwrap();
            let [kept, nearest] =
                [padding.kept, padding.nearest].map(|it| it.to_vec1::<u32>().unwrap());
            assert!(kept.len() <= sound + 61 + (1500 - sound) / STRIDE);
            assert_eq!(nearest.len(), 1500);
            for (tick, &place) in nearest.iter().enumerate() {
                let reach = if tick < sound + AFTER_SOUND {
                    0
                } else {
                    STRIDE / 2
                };
                assert!((kept[place as usize] as usize).abs_diff(tick) <= reach);
            }
        }
        assert!(
            ThinnedPadding::new(1450, 1500, &Device::Cpu)
                .unwrap()
                .is_none()
        );
    }
}
