//! Objects drawn on their picture, numbered from 1.

use vlrig_media::draw::{Region, overlay};

use super::{Image, Mapping, Mask, Objects, PixelBox, Result};

const MAX_SIDE: u32 = 2048;

impl Objects {
    /// The picture, at most 2048 pixels long, with each object tinted, boxed and numbered.
    pub fn overlay(&self) -> Result<Image> {
        let objects = self.objects.iter();
        let marks = objects.map(|object| (object.bounds, object.mask.as_ref()));
        self.image.overlay(&Vec::from_iter(marks))
    }
}

impl Image {
    /// As [`Objects::overlay`], for any boxes and masks in this image's pixels.
    pub fn overlay(&self, marks: &[(PixelBox, Option<&Mask>)]) -> Result<Image> {
        let small = self.shrunk_to(MAX_SIDE);
        let mapping = self.mapping_to(&small).unwrap_or(Mapping::SAME);
        let mut canvas = small.pixels()?;
        let in_small = |&(bounds, mask): &(PixelBox, Option<&Mask>)| {
            (
                mapping.bounds(bounds),
                mask.map(|mask| mask.mapped(mapping, small.size())),
            )
        };
        let marks = Vec::from_iter(marks.iter().map(in_small));
        let regions = marks.iter().map(|(bounds, mask)| Region {
            bounds: (*bounds).into(),
            runs: mask.as_ref().map_or(&[], Mask::runs),
        });
        overlay(&mut canvas, &Vec::from_iter(regions));
        Ok(self.redrawn(canvas))
    }
}
