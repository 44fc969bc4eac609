//! How a picture is resized and cut into patches.

use std::f64::consts::PI;

/// A resampling filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        let sinc = |x: f64| {
            if x == 0.0 {
                1.0
            } else {
                (PI * x).sin() / (PI * x)
            }
        };
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// For each output position on one axis, its first input and the weights from there on.
pub(crate) struct Taps {
    pub outputs: Vec<(usize, Vec<i16>)>,
    pub fraction_bits: u32,
}

impl Taps {
    pub fn new(from: usize, to: usize, filter: Filter) -> Self {
        let scale = from as f64 / to as f64;
        let stretch = scale.max(1.0);
        let reach = filter.radius() * stretch;
        let exact = |output: usize| {
            let centre = scale * (output as f64 + 0.5);
            let inputs = (centre - reach + 0.5) as usize..from.min((centre + reach + 0.5) as usize);
            let weight = |input| filter.weight((input as f64 - centre + 0.5) * stretch.recip());
            let weights: Vec<f64> = inputs.clone().map(weight).collect();
            let total: f64 = weights.iter().sum();
            (
                inputs.start,
                weights
                    .iter()
                    .map(|weight| weight / total)
                    .collect::<Vec<_>>(),
            )
        };
        let exact: Vec<_> = (0..to).map(exact).collect();
        let largest = exact
            .iter()
            .flat_map(|(_, weights)| weights)
            .copied()
            .fold(0.0, f64::max);
        let overflows = |bits: &u32| (largest * f64::from(2 << bits)).round() > f64::from(i16::MAX);
        let fraction_bits = (0..22).find(overflows).unwrap_or(22);
        let fixed = |weight: &f64| (weight * f64::from(1 << fraction_bits)).round() as i16;
        let outputs = exact
            .iter()
            .map(|(first, weights)| (*first, weights.iter().map(fixed).collect()))
            .collect();
        Self {
            outputs,
            fraction_bits,
        }
    }
}

/// How to resize, normalise and cut one input. Sizes are width and height.
#[derive(Clone)]
pub struct PatchLayout {
    pub from: (usize, usize),
    pub to: (usize, usize),
    pub filter: Filter,
    /// The normalised value of each 8-bit level, by channel.
    pub levels: Box<[[f32; 256]; 3]>,
    /// A patch's side. Pixels past the last whole patch are dropped, as a convolution drops them.
    pub patch: usize,
    /// Patches go row by row within squares of this many a side, and the squares row by row.
    pub block: usize,
    /// The frames in a patch. If there are fewer, the last repeats.
    pub depth: usize,
    /// A patch is ordered by frame, y and x, with the channel before these or, if set, after.
    pub channels_last: bool,
}

impl PatchLayout {
    /// The columns and rows of patches.
    pub fn grid(&self) -> (usize, usize) {
        (self.to.0 / self.patch, self.to.1 / self.patch)
    }

    pub(crate) fn shape(&self) -> (usize, usize) {
        (
            self.grid().0 * self.grid().1,
            3 * self.depth * self.patch * self.patch,
        )
    }
}

/// The (column, row) of each cell of a grid, in the order that [`PatchLayout::block`] describes.
pub fn block_order(
    (columns, rows): (usize, usize),
    block: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let row_major = |columns, rows| {
        (0..rows).flat_map(move |row| (0..columns).map(move |column| (column, row)))
    };
    row_major(columns / block, rows / block).flat_map(move |(left, top)| {
        row_major(block, block).map(move |(x, y)| (left * block + x, top * block + y))
    })
}
