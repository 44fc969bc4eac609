//! The table of things that a script refers to by number, and what it is told about each.

use std::sync::Arc;

use serde_json::{Value, json};
use vlrig_media::{Media, Video};
use vlrig_models::{DepthMap, Embeddings, Image, Mask, Source, Trajectory};

use crate::protocol::HandleId;

/// Bounds the host's memory, which the script's own limit does not.
const MOST_HANDLES: usize = 200_000;
const MOST_HELD_BYTES: usize = 2 << 30;

#[derive(Clone)]
pub enum Held {
    Source(Source),
    Image(Image),
    Embeddings(Embeddings),
    /// With the image whose pixels it counts.
    Mask(Arc<(Image, Mask)>),
    Depth(DepthMap),
    Trajectory(Arc<Trajectory>),
}

/// Each `add` gives the description from which the script builds its handle. Errors are causes
/// for which the script is ended.
#[derive(Clone, Default)]
pub struct Handles {
    held: Vec<Held>,
    /// Those on this script's sheets. Each takes the room of a handle, and counts as one.
    thumbnails: usize,
    /// Of masks, depth maps and pixels that no file holds.
    bytes: usize,
}

impl Handles {
    /// Takes in another table's handles. Their ids grow by the number returned.
    pub fn append(&mut self, other: &Self) -> HandleId {
        let first = self.held.len();
        self.held.extend_from_slice(&other.held);
        first
    }

    /// Describes a medium without naming its file.
    pub fn add_medium(&mut self, source: &Source) -> Result<Value, String> {
        let description = match source.media() {
            Media::Picture(_) => {
                return self.add_image(source.image(0).ok_or("a picture has no image")?);
            }
            Media::Sound(_) => json!({ "kind": "sound" }),
            Media::Video(video) => {
                let (frames, duration) = (video.frame_count(), video.duration());
                json!({
                    "kind": "video",
                    "width": video.width(),
                    "height": video.height(),
                    "duration": duration,
                    "frameCount": frames,
                    "fps": if duration > 0.0 { frames as f64 / duration } else { 0.0 },
                    "hasAudio": video.has_audio(),
                })
            }
        };
        self.add(Held::Source(source.clone()), description)
    }

    pub fn add_image(&mut self, image: Image) -> Result<Value, String> {
        let (width, height) = image.size();
        let description = match image.time() {
            _ if image.thumbnails().is_some() => {
                json!({ "kind": "sheet", "width": width, "height": height })
            }
            Some(time) => json!({
                "kind": "frame",
                "index": image.index(),
                "time": time,
                "width": width,
                "height": height,
            }),
            None => json!({ "kind": "picture", "width": width, "height": height }),
        };
        self.add(Held::Image(image), description)
    }

    /// For a new sheet. A resized one shares its thumbnails, and is added as any other image.
    pub fn add_sheet(&mut self, sheet: Image) -> Result<Value, String> {
        self.thumbnails += sheet.thumbnails().map_or(0, <[_]>::len);
        self.add_image(sheet)
    }

    pub fn add_embeddings(&mut self, embeddings: Embeddings) -> Result<Value, String> {
        let description = json!({ "kind": "embeddings", "length": embeddings.len() });
        self.add(Held::Embeddings(embeddings), description)
    }

    /// For an image whose pixels are in memory.
    pub fn add_pixels(&mut self, image: Image) -> Result<Value, String> {
        let (width, height) = image.size();
        self.charge(3 * width as usize * height as usize)?;
        self.add_image(image)
    }

    pub fn charge(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        if self.bytes > MOST_HELD_BYTES {
            return Err(format!(
                "the script's masks, depth maps and drawn or fetched images exceed {} GiB",
                MOST_HELD_BYTES >> 30
            ));
        }
        Ok(())
    }

    pub fn add(&mut self, held: Held, mut description: Value) -> Result<Value, String> {
        if self.held.len() + self.thumbnails >= MOST_HANDLES {
            return Err(format!(
                "the script asked for more than {MOST_HANDLES} frames and images"
            ));
        }
        description["$handle"] = self.held.len().into();
        self.held.push(held);
        Ok(description)
    }

    pub fn video(&self, id: HandleId) -> Result<(&Source, &Video), String> {
        if let Some(Held::Source(source)) = self.held.get(id)
            && let Media::Video(video) = source.media()
        {
            return Ok((source, video));
        }
        Err(not_a("a video"))
    }

    /// A video or a sound file.
    pub fn audible(&self, id: HandleId) -> Result<&Source, String> {
        match self.held.get(id) {
            Some(Held::Source(source)) => Ok(source),
            _ => Err(not_a("a video or a sound")),
        }
    }

    pub fn image(&self, id: HandleId) -> Result<&Image, String> {
        match self.held.get(id) {
            Some(Held::Image(image)) => Ok(image),
            _ => Err(not_a("an image")),
        }
    }

    pub fn images(&self, ids: &[HandleId]) -> Result<Vec<Image>, String> {
        ids.iter().map(|&id| self.image(id).cloned()).collect()
    }

    pub fn mask(&self, id: HandleId) -> Result<&(Image, Mask), String> {
        match self.held.get(id) {
            Some(Held::Mask(mask)) => Ok(mask),
            _ => Err(not_a("a mask")),
        }
    }

    pub fn depth(&self, id: HandleId) -> Result<&DepthMap, String> {
        match self.held.get(id) {
            Some(Held::Depth(map)) => Ok(map),
            _ => Err(not_a("a depth map")),
        }
    }

    pub fn trajectory(&self, id: HandleId) -> Result<&Trajectory, String> {
        match self.held.get(id) {
            Some(Held::Trajectory(path)) => Ok(path),
            _ => Err(not_a("a trajectory")),
        }
    }

    pub fn embeddings(&self, id: HandleId) -> Result<&Embeddings, String> {
        match self.held.get(id) {
            Some(Held::Embeddings(embeddings)) => Ok(embeddings),
            _ => Err(not_a("embeddings")),
        }
    }
}

fn not_a(wanted: &str) -> String {
    format!("the script used as {wanted} something that vlrig did not give it as such")
}
