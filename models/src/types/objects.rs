//! Things found in an image, and how to look for them.

use serde::{Deserialize, Serialize};

use super::{Error, Image, Mask, PixelBox, Result};

const MAX_TILES_A_SIDE: u32 = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Object {
    pub bounds: PixelBox,
    /// The detector's confidence or, for an outline alone, the segmenter's predicted IoU.
    pub score: f32,
    pub mask: Option<Mask>,
}

/// The result of one query, or of outlining some cues.
#[derive(Clone)]
#[non_exhaustive]
pub struct Objects {
    /// The image in whose pixels the boxes and masks are.
    pub image: Image,
    /// From left to right for a query; otherwise in the order of the cues.
    pub objects: Vec<Object>,
    /// How likely the picture is to hold the thing at all, from a model that says so.
    pub presence: Option<f32>,
    /// How many tiles along each side were searched beside the whole picture; 1 is none.
    pub tiles: u32,
    /// Whether there were more than the limit, so that only the best are here.
    pub truncated: bool,
    /// Whether it came from the disk cache.
    pub cached: bool,
}

impl Objects {
    /// The same objects in the pixels of `whole`, if they were found in a crop of it.
    pub fn mapped_to(mut self, whole: &Image) -> Self {
        let mapping = self.image.mapping_to(whole);
        if let Some(mapping) = mapping.filter(|_| self.image.size() != whole.size()) {
            for Object { bounds, mask, .. } in &mut self.objects {
                *bounds = mapping.bounds(*bounds);
                *mask = mask.take().map(|mask| mask.mapped(mapping, whole.size()));
            }
            self.image = whole.clone();
        }
        self
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tiles {
    /// Looks closer where the whole picture shows a crowd of small objects.
    #[default]
    Auto,
    /// This many along each side; 1 looks only at the whole picture.
    Grid(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GroundOptions {
    /// The score that an object must exceed; `None` is the model's usual one.
    pub threshold: Option<f32>,
    /// Of two objects that overlap by more, the weaker is dropped; 1 keeps all. Masks overlap by
    /// their intersection over the smaller one, and boxes without masks by their IoU.
    pub overlap: f32,
    /// Whether scores are multiplied by the presence, in a model that has one.
    pub presence: bool,
    pub tiles: Tiles,
    /// Whether the segmenter outlines the boxes of a model that gives no masks.
    pub masks: bool,
}

impl Default for GroundOptions {
    fn default() -> Self {
        Self {
            threshold: None,
            overlap: 0.3,
            presence: true,
            tiles: Tiles::Auto,
            masks: true,
        }
    }
}

impl GroundOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let fractions = [
            ("threshold", self.threshold),
            ("overlap", Some(self.overlap)),
        ];
        for (name, value) in fractions {
            if let Some(value) = value.filter(|value| !(0.0..=1.0).contains(value)) {
                return Err(Error::Request(format!(
                    "{name} = {value} is out of range; give 0 to 1"
                )));
            }
        }
        match self.tiles {
            Tiles::Grid(side) if !(1..=MAX_TILES_A_SIDE).contains(&side) => Err(Error::Request(
                format!("tiles = {side} is out of range; give 1 to {MAX_TILES_A_SIDE} a side"),
            )),
            _ => Ok(()),
        }
    }
}
