//! The pictures that questions name: photographs, and symbols from the embedded font.

use image::imageops::{self, FilterType};
use image::{DynamicImage, Rgb, RgbImage};
use vlrig_media::text;

use super::{HEIGHT, INSET_SIZE, WIDTH};

/// How far a picture drifts sideways during its shot, in pixels.
const DRIFT: f32 = 24.0;
const BACKDROP: Rgb<u8> = Rgb([24; 3]);

const CARD_SIZE: (u32, u32) = (480, 360);
const CARD_COLOUR: Rgb<u8> = Rgb([235, 232, 220]);
const SYMBOL_SIZE: f32 = 314.0;
/// The top of a symbol's line, which leaves room for a mark below it.
const SYMBOL_TOP: f32 = -18.0;

pub struct Subject {
    pub name: &'static str,
    look: Look,
}

enum Look {
    Photograph {
        jpeg: &'static [u8],
        /// The part that is shown: left, top, width and height.
        crop: [u32; 4],
    },
    Symbol {
        glyph: &'static str,
        colour: [u8; 3],
    },
}

pub static PHOTOGRAPHS: [Subject; 5] = [
    Subject {
        name: "astronaut",
        look: Look::Photograph {
            jpeg: include_bytes!("../../pictures/astronaut.jpg"),
            // Without the model of a shuttle, which would pass for the rocket.
            crop: [0, 0, 352, 440],
        },
    },
    Subject {
        name: "cat",
        look: Look::Photograph {
            jpeg: include_bytes!("../../pictures/cat.jpg"),
            crop: [0, 0, 451, 300],
        },
    },
    Subject {
        name: "cup of coffee",
        look: Look::Photograph {
            jpeg: include_bytes!("../../pictures/coffee.jpg"),
            crop: [0, 0, 600, 400],
        },
    },
    Subject {
        name: "photographer",
        look: Look::Photograph {
            jpeg: include_bytes!("../../pictures/photographer.jpg"),
            crop: [0, 40, 512, 400],
        },
    },
    Subject {
        name: "rocket",
        look: Look::Photograph {
            jpeg: include_bytes!("../../pictures/rocket.jpg"),
            crop: [60, 80, 520, 347],
        },
    },
];

pub static SYMBOLS: [Subject; 15] = [
    symbol("arrow", "➜", [20, 120, 50]),
    symbol("chess knight", "♞", [20, 20, 20]),
    symbol("envelope", "✉", [110, 70, 30]),
    symbol("flag", "⚑", [220, 100, 10]),
    symbol("flower", "✿", [210, 50, 150]),
    symbol("heart", "♥", [210, 20, 30]),
    symbol("pair of scissors", "✂", [60, 60, 70]),
    symbol("recycling symbol", "♻", [20, 140, 40]),
    symbol("skull", "☠", [20, 20, 20]),
    symbol("smiley face", "☺", [190, 130, 0]),
    symbol("snowflake", "❄", [40, 120, 210]),
    symbol("star", "★", [230, 160, 0]),
    symbol("sun", "☀", [240, 120, 0]),
    symbol("telephone", "☎", [150, 20, 20]),
    symbol("umbrella", "☂", [90, 40, 160]),
];

const fn symbol(name: &'static str, glyph: &'static str, colour: [u8; 3]) -> Subject {
    Subject {
        name,
        look: Look::Symbol { glyph, colour },
    }
}

impl Subject {
    /// A shot of the picture: its frame when it is so far through, from 0 to 1.
    pub fn shot(&self) -> impl Fn(f32) -> RgbImage + use<> {
        let picture = self.picture(WIDTH, HEIGHT);
        move |progress| {
            let mut frame = RgbImage::from_pixel(WIDTH, HEIGHT, BACKDROP);
            let left = (WIDTH - picture.width()) as f32 / 2.0 + (progress - 0.5) * DRIFT;
            imageops::replace(&mut frame, &picture, left as i64, 0);
            frame
        }
    }

    pub fn inset(&self) -> RgbImage {
        let (width, height) = INSET_SIZE;
        let picture = self.picture(width, height);
        let mut inset = RgbImage::from_pixel(width, height, BACKDROP);
        let left = (width - picture.width()) / 2;
        imageops::replace(&mut inset, &picture, left.into(), 0);
        inset
    }

    /// As large as fits the size, in its own shape.
    fn picture(&self, width: u32, height: u32) -> RgbImage {
        let whole = match self.look {
            Look::Photograph {
                jpeg,
                crop: [left, top, width, height],
            } => image::load_from_memory(jpeg)
                .expect("the embedded photograph is valid")
                .crop_imm(left, top, width, height),
            Look::Symbol { glyph, colour } => {
                let mut card = RgbImage::from_pixel(CARD_SIZE.0, CARD_SIZE.1, CARD_COLOUR);
                let left = (CARD_SIZE.0 as f32 - text::width(glyph, SYMBOL_SIZE)) / 2.0;
                text::draw(&mut card, glyph, SYMBOL_SIZE, (left, SYMBOL_TOP), colour);
                DynamicImage::from(card)
            }
        };
        whole
            .resize(width, height, FilterType::CatmullRom)
            .into_rgb8()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_symbol_is_in_the_font_whole_and_clear_of_its_mark() {
        let ink = |subject: &Subject| {
            let card = subject.picture(CARD_SIZE.0, CARD_SIZE.1);
            let inked = card
                .enumerate_pixels()
                .filter(|(.., it)| **it != CARD_COLOUR);
            Vec::from_iter(inked.map(|(x, y, _)| (x, y)))
        };
        let mut shapes = BTreeSet::from([ink(&symbol("missing", "漢", [0; 3]))]);
        for subject in &SYMBOLS {
            let shape = ink(subject);
            // An inset's mark starts at row 253 of the card, and a shot's is lower.
            let is_inside = |(x, y): &(u32, u32)| (1..479).contains(x) && (1..=253).contains(y);
            assert!(
                shape.len() > 5000 && shape.iter().all(is_inside),
                "{}",
                subject.name
            );
            assert!(shapes.insert(shape), "{}", subject.name);
        }
    }
}
