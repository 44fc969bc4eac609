//! The folder that a tool's results go to. Without one, nothing is drawn or written.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use vlrig_media::export;
use vlrig_models::{Image, Mask};

use crate::output::OutFolder;

pub struct Folder {
    out: Option<OutFolder>,
    written: Vec<String>,
}

/// The path of a written file, for the JSON result.
type Written = Result<Option<String>>;

impl Folder {
    pub fn new(path: Option<&Path>, inputs: &[PathBuf]) -> Result<Self> {
        let out = path.map(|path| OutFolder::open(path, "--out", "tool", inputs));
        Ok(Self {
            out: out.transpose()?,
            written: Vec::new(),
        })
    }

    pub fn write(&mut self, name: &str, bytes: &[u8]) -> Written {
        let Some(out) = &self.out else {
            return Ok(None);
        };
        let file = out.draft(name, |file| {
            fs::write(file, bytes).with_context(|| format!("cannot write {}", file.display()))
        })?;
        self.written.push(name.into());
        Ok(Some(file.to_string_lossy().into_owned()))
    }

    pub fn picture(
        &mut self,
        name: &str,
        draw: impl FnOnce() -> vlrig_models::Result<Image>,
    ) -> Written {
        if self.out.is_none() {
            return Ok(None);
        }
        let pixels = draw()?.pixels()?;
        self.png(name, &pixels, pixels.dimensions(), ExtendedColorType::Rgb8)
    }

    /// White where it is set, at its picture's size.
    pub fn mask(&mut self, name: &str, mask: &Mask) -> Written {
        if self.out.is_none() {
            return Ok(None);
        }
        self.png(name, &mask.bytes(), mask.size(), ExtendedColorType::L8)
    }

    fn png(
        &mut self,
        name: &str,
        pixels: &[u8],
        size: (u32, u32),
        kind: ExtendedColorType,
    ) -> Written {
        let mut bytes = Vec::new();
        PngEncoder::new(&mut bytes).write_image(pixels, size.0, size.1, kind)?;
        self.write(name, &bytes)
    }

    /// A `[height, width]` array of f32 in NumPy's format.
    pub fn array(
        &mut self,
        name: &str,
        size: (u32, u32),
        values: impl FnOnce() -> Vec<f32>,
    ) -> Written {
        if self.out.is_none() {
            return Ok(None);
        }
        self.write(name, &export::npy(size, &values()))
    }

    /// Puts the files in the place of any earlier result, and says what they are.
    pub fn publish(self) -> Result<Option<String>> {
        let Some(out) = &self.out else {
            return Ok(None);
        };
        out.publish(true)?;
        let names = match self.written.as_slice() {
            [first, .., last] if self.written.len() > 5 => {
                format!("{} files, from {first} to {last}", self.written.len())
            }
            names => names.join(", "),
        };
        Ok(Some(format!("Wrote to {}: {names}", out.path().display())))
    }
}
