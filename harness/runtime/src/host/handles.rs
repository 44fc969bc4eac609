//! The table of things that a script refers to by number, and what it is told about each.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use vlrig_media::{Media, Video};
use vlrig_models::{
    DepthMap, DepthScale, Digest, Embeddings, Entry, Image, Index, Intrinsics, Mask, Source,
    Trajectory,
};

use super::quotes::Passages;

/// Bounds the host's memory, which the script's own limit does not.
const MAX_HANDLES: usize = 200_000;
const MAX_HELD_BYTES: usize = 2 << 30;

/// A place in the table.
pub type HandleId = usize;

/// What `adopt` in `programs/host/values.js` builds a handle from. `info` has its `kind` and fields.
#[derive(Serialize)]
pub struct Handle<T> {
    #[serde(flatten)]
    info: T,
    #[serde(rename = "$handle")]
    id: HandleId,
}

/// Describes a medium or an image without naming its file.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MediaInfo {
    #[serde(rename_all = "camelCase")]
    Video {
        width: u32,
        height: u32,
        start: f64,
        duration: f64,
        frame_count: usize,
        fps: f64,
        has_audio: bool,
    },
    Sound {
        start: f64,
        duration: f64,
    },
    Frame {
        index: usize,
        time: f64,
        width: u32,
        height: u32,
    },
    Picture {
        width: u32,
        height: u32,
    },
    Sheet {
        width: u32,
        height: u32,
    },
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "depth")]
pub struct DepthInfo {
    unit: DepthScale,
    intrinsics: Option<Intrinsics>,
}

#[derive(Clone)]
pub enum Resource {
    Source(Source),
    Image(Image),
    Embeddings(Embeddings, Space),
    Index(Arc<HeldIndex>),
    /// With the image whose pixels it counts.
    Mask(Arc<(Image, Mask)>),
    Depth(DepthMap),
    Trajectory(Arc<Trajectory>),
}

/// Which model made some vectors. Those of different models cannot be compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Embedder,
    Sentences,
}

pub struct HeldIndex {
    pub index: Index,
    /// Of any subtitle files that were beside its medium.
    pub subtitles: Option<Digest>,
    /// In time order, once a script has asked for some.
    pub entries: OnceLock<Vec<Entry>>,
}

/// Where among the item's media a resource comes from. The resource cannot tell, since one file may
/// be given twice, and a memory serves many items.
#[derive(Clone, Default)]
pub enum Origin {
    #[default]
    Elsewhere,
    Medium(usize),
    /// That of each thumbnail.
    Sheet(Arc<[Option<usize>]>),
}

impl Origin {
    pub fn medium(&self) -> Option<usize> {
        match self {
            Self::Medium(medium) => Some(*medium),
            _ => None,
        }
    }

    fn moved_to(&self, medium: usize) -> Self {
        match self {
            Self::Elsewhere => Self::Elsewhere,
            Self::Medium(_) => Self::Medium(medium),
            Self::Sheet(all) => Self::Sheet(all.iter().map(|it| it.and(Some(medium))).collect()),
        }
    }
}

/// Errors are causes for which the script is ended.
#[derive(Clone, Default)]
pub struct Handles {
    held: Vec<Resource>,
    /// One for each of `held`.
    origins: Vec<Origin>,
    pub passages: Passages,
    /// Those on this script's sheets. Each takes the room of a handle, and counts as one.
    thumbnails: usize,
    /// Of indexes, masks, depth maps and pixels that no file holds.
    bytes: usize,
}

impl Handles {
    /// Takes in the table of an `ingest`, whose video is at `medium` in the item's media. The ids of
    /// its handles grow by the number returned.
    pub fn append(&mut self, other: &Self, medium: usize) -> HandleId {
        let first = self.held.len();
        self.held.extend_from_slice(&other.held);
        let moved = other.origins.iter().map(|it| it.moved_to(medium));
        self.origins.extend(moved);
        self.passages.append(&other.passages, medium);
        first
    }

    pub fn add_medium(
        &mut self,
        source: &Source,
        medium: usize,
    ) -> Result<Handle<MediaInfo>, String> {
        let (origin, start) = (Origin::Medium(medium), source.start());
        let info = match source.media() {
            Media::Picture(_) => {
                return self.add_image(origin, source.image(0).ok_or("a picture has no image")?);
            }
            Media::Sound(_) => MediaInfo::Sound {
                start,
                duration: source.duration(),
            },
            Media::Video(video) => {
                let (frame_count, duration) = (video.frame_count(), video.duration());
                MediaInfo::Video {
                    width: video.width(),
                    height: video.height(),
                    start,
                    duration,
                    frame_count,
                    fps: if duration > 0.0 {
                        frame_count as f64 / duration
                    } else {
                        0.0
                    },
                    has_audio: video.has_audio(),
                }
            }
        };
        self.add_from(origin, Resource::Source(source.clone()), info)
    }

    pub fn add_image(&mut self, origin: Origin, image: Image) -> Result<Handle<MediaInfo>, String> {
        let (width, height) = image.size();
        let info = match image.time() {
            _ if image.thumbnails().is_some() => MediaInfo::Sheet { width, height },
            Some(time) => MediaInfo::Frame {
                index: image.index(),
                time,
                width,
                height,
            },
            None => MediaInfo::Picture { width, height },
        };
        self.add_from(origin, Resource::Image(image), info)
    }

    /// For a new sheet. A resized one shares its thumbnails, and is added as any other image.
    pub fn add_sheet(
        &mut self,
        sheet: Image,
        thumbnails: &[HandleId],
    ) -> Result<Handle<MediaInfo>, String> {
        self.thumbnails += thumbnails.len();
        self.add_image(Origin::Sheet(self.media(thumbnails).into()), sheet)
    }

    pub fn add_depth(
        &mut self,
        origin: Origin,
        map: DepthMap,
    ) -> Result<Handle<DepthInfo>, String> {
        // A map is held at the model's resolution, which is about this.
        self.charge(2 << 20)?;
        let (unit, intrinsics) = (map.scale(), map.intrinsics());
        self.add_from(origin, Resource::Depth(map), DepthInfo { unit, intrinsics })
    }

    /// For an image whose pixels are in memory.
    pub fn add_pixels(
        &mut self,
        origin: Origin,
        image: Image,
    ) -> Result<Handle<MediaInfo>, String> {
        let (width, height) = image.size();
        self.charge(3 * width as usize * height as usize)?;
        self.add_image(origin, image)
    }

    pub fn charge(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        if self.bytes > MAX_HELD_BYTES {
            return Err(format!(
                "the script's indexes, masks, depth maps and drawn or fetched images exceed {} GiB",
                MAX_HELD_BYTES >> 30
            ));
        }
        Ok(())
    }

    pub fn add<T>(&mut self, resource: Resource, info: T) -> Result<Handle<T>, String> {
        self.add_from(Origin::Elsewhere, resource, info)
    }

    pub fn add_from<T>(
        &mut self,
        origin: Origin,
        resource: Resource,
        info: T,
    ) -> Result<Handle<T>, String> {
        if self.held.len() + self.thumbnails >= MAX_HANDLES {
            return Err(format!(
                "the script asked for more than {MAX_HANDLES} frames and images"
            ));
        }
        let id = self.held.len();
        self.held.push(resource);
        self.origins.push(origin);
        Ok(Handle { info, id })
    }

    pub fn origin(&self, id: HandleId) -> Origin {
        self.origins.get(id).cloned().unwrap_or_default()
    }

    pub fn media(&self, ids: &[HandleId]) -> Vec<Option<usize>> {
        ids.iter().map(|&id| self.origin(id).medium()).collect()
    }

    /// Each index, with the position of its medium.
    pub fn indexes(&self) -> impl Iterator<Item = (usize, &HeldIndex)> {
        let all = self.held.iter().zip(&self.origins);
        all.filter_map(|(resource, origin)| match resource {
            Resource::Index(held) => Some((origin.medium()?, &**held)),
            _ => None,
        })
    }

    pub fn video(&self, id: HandleId) -> Result<(&Source, &Video), String> {
        if let Some(Resource::Source(source)) = self.held.get(id)
            && let Media::Video(video) = source.media()
        {
            return Ok((source, video));
        }
        Err(not_a("a video"))
    }

    /// A video or a sound file.
    pub fn audible(&self, id: HandleId) -> Result<&Source, String> {
        match self.held.get(id) {
            Some(Resource::Source(source)) => Ok(source),
            _ => Err(not_a("a video or a sound")),
        }
    }

    pub fn image(&self, id: HandleId) -> Result<&Image, String> {
        match self.held.get(id) {
            Some(Resource::Image(image)) => Ok(image),
            _ => Err(not_a("an image")),
        }
    }

    pub fn images(&self, ids: &[HandleId]) -> Result<Vec<Image>, String> {
        ids.iter().map(|&id| self.image(id).cloned()).collect()
    }

    pub fn mask(&self, id: HandleId) -> Result<&(Image, Mask), String> {
        match self.held.get(id) {
            Some(Resource::Mask(mask)) => Ok(mask),
            _ => Err(not_a("a mask")),
        }
    }

    /// A mask in the pixels of `image`, which may be any view of its picture.
    pub fn mask_on(&self, id: HandleId, image: &Image) -> Result<Cow<'_, Mask>, String> {
        let (own, mask) = self.mask(id)?;
        if own.digest() == image.digest() {
            return Ok(Cow::Borrowed(mask));
        }
        let unrelated = "these belong to different pictures, so their places cannot be compared";
        let mapping = own.mapping_to(image).ok_or(unrelated)?;
        Ok(Cow::Owned(mask.mapped(mapping, image.size())))
    }

    pub fn depth(&self, id: HandleId) -> Result<&DepthMap, String> {
        match self.held.get(id) {
            Some(Resource::Depth(map)) => Ok(map),
            _ => Err(not_a("a depth map")),
        }
    }

    pub fn trajectory(&self, id: HandleId) -> Result<&Trajectory, String> {
        match self.held.get(id) {
            Some(Resource::Trajectory(path)) => Ok(path),
            _ => Err(not_a("a trajectory")),
        }
    }

    pub fn embeddings(&self, id: HandleId) -> Result<(&Embeddings, Space), String> {
        match self.held.get(id) {
            Some(Resource::Embeddings(embeddings, space)) => Ok((embeddings, *space)),
            _ => Err(not_a("embeddings")),
        }
    }

    pub fn index(&self, id: HandleId) -> Result<&HeldIndex, String> {
        match self.held.get(id) {
            Some(Resource::Index(held)) => Ok(held),
            _ => Err(not_a("an index")),
        }
    }
}

fn not_a(wanted: &str) -> String {
    format!("the script used as {wanted} something that vlrig did not give it as such")
}
