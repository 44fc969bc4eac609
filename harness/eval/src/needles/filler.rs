//! The haystack: cuts from the user's footage, or drawn scenery without any.

use std::path::PathBuf;

use image::imageops::{self, FilterType};
use rand::Rng;
use rand::seq::IndexedRandom;
use vlrig_media::{Media, RgbImage, Video};

use super::scenery::Scenery;
use super::{FPS, HEIGHT, WIDTH};
use crate::error::{Error, Result};

/// A shot's frames, by their index in it.
pub type Frames<'a> = Box<dyn FnMut(u32) -> Result<RgbImage> + 'a>;

/// Holds only videos.
pub struct Filler(Vec<Media>);

impl Filler {
    pub fn open(footage: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| match Media::open(path).map_err(unreadable)? {
            media @ Media::Video(_) => Ok(media),
            _ => Err(Error::Input(format!(
                "{}: is not a video; give --footage moving pictures, or leave it out",
                path.display()
            ))),
        };
        footage.iter().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.0.iter().flat_map(Media::warnings).collect()
    }

    /// A shot of any length. Every second of the footage is as likely to start it, and it loops at
    /// a file's end. Drawn scenery pans there and back, for `sweep` frames each way.
    pub fn shot(&self, sweep: u32, rng: &mut impl Rng) -> Result<Frames<'_>> {
        let videos: Vec<&Video> = self.0.iter().filter_map(as_video).collect();
        let Ok(&video) = videos.choose_weighted(rng, |video| playing_time(video)) else {
            let scenery = Scenery::new(rng);
            return Ok(Box::new(move |index| {
                let phase = index % (2 * sweep);
                Ok(scenery.frame(phase.min(2 * sweep - phase) as f32 / sweep as f32))
            }));
        };
        let start = rng.random_range(0.0..playing_time(video));
        let mut reader = video.reader().map_err(unreadable)?;
        Ok(Box::new(move |index| {
            let time = (start + f64::from(index) / f64::from(FPS)) % playing_time(video);
            Ok(fill(reader.read(video.index_at(time)).map_err(unreadable)?))
        }))
    }
}

fn as_video(media: &Media) -> Option<&Video> {
    match media {
        Media::Video(video) => Some(video),
        _ => None,
    }
}

/// Never zero, though a video of one frame may say so.
fn playing_time(video: &Video) -> f64 {
    video.duration().max(1.0 / f64::from(FPS))
}

/// Crops the middle to the benchmark's shape, and scales it to its size.
fn fill(frame: RgbImage) -> RgbImage {
    let (width, height) = frame.dimensions();
    if (width, height) == (WIDTH, HEIGHT) {
        return frame;
    }
    let kept = |side: u32, other: u32, ratio: f32| ((other as f32 * ratio) as u32).clamp(1, side);
    let shape = WIDTH as f32 / HEIGHT as f32;
    let size = (kept(width, height, shape), kept(height, width, 1.0 / shape));
    let (left, top) = ((width - size.0) / 2, (height - size.1) / 2);
    let middle = imageops::crop_imm(&frame, left, top, size.0, size.1);
    imageops::resize(&*middle, WIDTH, HEIGHT, FilterType::Triangle)
}

/// The cause already names the file and the remedy.
fn unreadable(error: vlrig_media::Error) -> Error {
    Error::File(error.to_string())
}
