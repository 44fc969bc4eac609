//! What a question asks for: a word, a number or a coloured square, drawn over a frame.

use std::fmt;

use image::{Rgb, RgbImage, imageops};
use rand::Rng;
use rand::seq::SliceRandom;
use vlrig_media::text;

/// None names a subject or a colour, which would draw retrieval to the wrong shot.
pub const WORDS: [&str; 32] = [
    "ANCHOR", "BASKET", "BRIDGE", "CANDLE", "CASTLE", "DESERT", "FOREST", "GARDEN", "GUITAR",
    "HAMMER", "HARBOR", "ISLAND", "JACKET", "LADDER", "MAPLE", "MARKET", "MEADOW", "MIRROR",
    "PENCIL", "PEPPER", "PIANO", "PILLOW", "PUZZLE", "RIVER", "SADDLE", "STONE", "TICKET",
    "TUNNEL", "VALLEY", "VIOLIN", "WALLET", "WINTER",
];
/// More such words, for options that no other shot may show.
pub const OPTION_WORDS: [&str; 80] = [
    "APPLE", "BARREL", "BEACH", "BENCH", "BOTTLE", "BREAD", "BRICK", "BRUSH", "BUCKET", "BUTTER",
    "CABIN", "CAMEL", "CANOE", "CARPET", "CARROT", "CHAIR", "CHALK", "CHEESE", "CLOCK", "COTTON",
    "DOLLAR", "DRAGON", "DRUM", "EAGLE", "FENCE", "FIELD", "FLUTE", "FROG", "GATE", "GLASS",
    "GLOVE", "GRAPE", "HONEY", "HOTEL", "JUNGLE", "KETTLE", "LAKE", "LAMP", "LEMON", "LIZARD",
    "MAGNET", "MARBLE", "MONKEY", "NAPKIN", "OCEAN", "ONION", "OYSTER", "PARROT", "PASTA",
    "PEANUT", "PEARL", "PLATE", "POCKET", "RABBIT", "RADIO", "RIBBON", "ROBOT", "ROOF", "ROPE",
    "SALAD", "SALT", "SHEEP", "SHIRT", "SHOVEL", "SOAP", "SOFA", "SPIDER", "SPONGE", "TABLE",
    "TENT", "TOMATO", "TOWEL", "TRUCK", "TURTLE", "WAGON", "WHALE", "WHEEL", "WINDOW", "ZEBRA",
    "ZIPPER",
];
const COLOURS: [(&str, [u8; 3]); 6] = [
    ("red", [225, 20, 20]),
    ("green", [20, 180, 40]),
    ("blue", [20, 70, 235]),
    ("yellow", [250, 230, 20]),
    ("purple", [135, 30, 190]),
    ("pink", [255, 150, 200]),
];

pub const TEXT_SIZE: f32 = 72.0;
/// The longest word just fits an inset.
pub const INSET_TEXT_SIZE: f32 = 52.0;
const SQUARE_SIDE: u32 = 110;
const PADDING: u32 = 6;
/// Between a mark and the bottom of the frame.
const CLEARANCE: u32 = 12;

#[derive(Clone, Copy)]
pub enum MarkKind {
    Word,
    Number,
    Colour,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Word(&'static str),
    Number(u8),
    Square(&'static str, [u8; 3]),
}

impl MarkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Word => "word",
            Self::Number => "number",
            Self::Colour => "color",
        }
    }

    /// Different marks, in random order.
    pub fn sample(self, count: usize, rng: &mut impl Rng) -> Vec<Mark> {
        let mut marks: Vec<_> = match self {
            Self::Word => WORDS.map(Mark::Word).into(),
            Self::Number => (10..100).map(Mark::Number).collect(),
            Self::Colour => COLOURS.map(|(name, rgb)| Mark::Square(name, rgb)).into(),
        };
        marks.partial_shuffle(rng, count).0.to_vec()
    }
}

impl Mark {
    /// The mark on a white plate, which makes it legible over anything.
    pub fn plate(self, text_size: f32) -> RgbImage {
        let blank = |width, height| RgbImage::from_pixel(width, height, Rgb([255; 3]));
        if let Self::Square(_, colour) = self {
            let mut plate = blank(SQUARE_SIDE + 2 * PADDING, SQUARE_SIDE + 2 * PADDING);
            let square = RgbImage::from_pixel(SQUARE_SIDE, SQUARE_SIDE, Rgb(colour));
            imageops::replace(&mut plate, &square, PADDING.into(), PADDING.into());
            return plate;
        }
        let (label, indent) = (self.to_string(), 3 * PADDING);
        let width = text::width(&label, text_size) as u32;
        let mut plate = blank(width + 2 * indent, text_size as u32);
        text::draw(&mut plate, &label, text_size, (indent as f32, 0.0), [0; 3]);
        plate
    }
}

/// Puts a plate at the bottom of a frame, in the middle.
pub fn stamp(frame: &mut RgbImage, plate: &RgbImage) {
    let left = (frame.width() - plate.width()) / 2;
    let top = frame.height() - CLEARANCE - plate.height();
    imageops::replace(frame, plate, left.into(), top.into());
}

/// As an option gives it.
impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Word(text) | Self::Square(text, _) => f.write_str(text),
            Self::Number(number) => write!(f, "{number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::INSET_SIZE;
    use super::*;

    #[test]
    fn words_differ_and_fit_an_inset() {
        let words = BTreeSet::from_iter(WORDS.into_iter().chain(OPTION_WORDS));
        assert_eq!(words.len(), WORDS.len() + OPTION_WORDS.len());
        for word in words {
            let plate = Mark::Word(word).plate(INSET_TEXT_SIZE);
            assert!(plate.width() <= INSET_SIZE.0, "{word}");
        }
    }
}
