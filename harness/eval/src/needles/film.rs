//! Renders a plan's shots and encodes them.

use std::fs::File;
use std::path::Path;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use vlrig_media::VideoWriter;

use super::filler::{Filler, Frames};
use super::mark::{Mark, stamp};
use super::plan::Plan;
use super::{FPS, HEIGHT, WIDTH};
use crate::error::Result;
use crate::storage::write_error;

/// Writes the video to `draft`, on its way to `path`, and tells `advance` the number of frames in
/// each finished shot.
pub fn shoot(
    plan: &Plan,
    filler: &Filler,
    draft: &Path,
    path: &Path,
    advance: &mut impl FnMut(u32),
) -> Result<()> {
    let unwritten = |error| write_error(path, error);
    let mut writer = File::create(draft)
        .and_then(|file| VideoWriter::new(file, (WIDTH, HEIGHT), FPS as u16))
        .map_err(unwritten)?;
    for shot in &plan.shots {
        let length = shot.frames.end - shot.frames.start;
        let mut frames: Frames = match shot.subject {
            Some(subject) => {
                let frame = subject.shot();
                Box::new(move |index| Ok(frame(index as f32 / length as f32)))
            }
            None => filler.shot(length, &mut ChaCha8Rng::seed_from_u64(shot.seed))?,
        };
        let plate = shot.mark.map(Mark::plate);
        for index in 0..length {
            let mut frame = frames(index)?;
            if let Some(plate) = &plate {
                stamp(&mut frame, plate);
            }
            writer.write(&frame).map_err(unwritten)?;
        }
        advance(length);
    }
    writer.finish().map_err(unwritten)
}
