//! Renders a plan's shots and encodes them.

use std::fs::File;
use std::path::Path;

use image::imageops;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use vlrig_media::VideoWriter;

use super::filler::{Filler, Frames};
use super::mark::{INSET_TEXT_SIZE, TEXT_SIZE, stamp};
use super::plan::{Inset, Plan, Shot};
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
        let mut frames = render(shot, filler)?;
        for index in 0..length {
            writer.write(&frames(index)?).map_err(unwritten)?;
        }
        advance(length);
    }
    writer.finish().map_err(unwritten)
}

fn render<'a>(shot: &'a Shot, filler: &'a Filler) -> Result<Frames<'a>> {
    let length = shot.frames.end - shot.frames.start;
    let mut ground: Frames = match shot.subject {
        Some(subject) => {
            let frame = subject.shot();
            Box::new(move |index| Ok(frame(index as f32 / length as f32)))
        }
        None => filler.shot(shot.sweep, &mut ChaCha8Rng::seed_from_u64(shot.seed))?,
    };
    let plate = shot.mark.map(|mark| mark.plate(TEXT_SIZE));
    let marked = |inset: &Inset| {
        let mut picture = inset.subject.inset();
        stamp(&mut picture, &inset.mark.plate(INSET_TEXT_SIZE));
        picture
    };
    let pictures = Vec::from_iter(shot.insets.iter().map(marked));
    Ok(Box::new(move |index| {
        let mut frame = ground(index)?;
        if let Some(plate) = &plate {
            stamp(&mut frame, plate);
        }
        for (inset, picture) in shot.insets.iter().zip(&pictures) {
            if inset.frames.contains(&index) {
                let (left, top) = inset.corner;
                imageops::replace(&mut frame, picture, left.into(), top.into());
            }
        }
        Ok(frame)
    }))
}

#[cfg(test)]
mod tests {
    use super::super::{INSET_SIZE, Kind, Recipe, hard};
    use super::*;

    fn take() -> Shot {
        let recipe = Recipe {
            questions: 1,
            ..Recipe::default()
        };
        let mut shots = hard::draw(&recipe, &[Kind::Inset], 0).shots.into_iter();
        shots.find(|shot| !shot.insets.is_empty()).unwrap()
    }

    #[test]
    fn an_inset_shows_its_word_during_its_frames_and_no_others() {
        let (take, filler) = (take(), Filler::open(&[]).unwrap());
        let mut frames = render(&take, &filler).unwrap();
        for inset in &take.insets {
            let plate = inset.mark.plate(INSET_TEXT_SIZE);
            let (width, height) = plate.dimensions();
            let left = inset.corner.0 + (INSET_SIZE.0 - width) / 2;
            let top = inset.corner.1 + INSET_SIZE.1 - 12 - height;
            let shows = |index| {
                let frame = frames(index).unwrap();
                imageops::crop_imm(&frame, left, top, width, height).to_image() == plate
            };
            let (start, end) = (inset.frames.start, inset.frames.end);
            let shown = [start - 1, start, end - 1, end].map(shows);
            assert_eq!(shown, [false, true, true, false]);
        }
    }

    #[test]
    fn a_take_keeps_moving_and_turns_without_a_cut() {
        let (mut take, filler) = (take(), Filler::open(&[]).unwrap());
        take.insets.clear();
        let mut frames = render(&take, &filler).unwrap();
        for turn in [1, 2, 15].map(|turns| turns * take.sweep) {
            let [before, at, after] = [turn - 1, turn, turn + 1].map(|it| frames(it).unwrap());
            assert!(before != at && before == after);
        }
    }
}
