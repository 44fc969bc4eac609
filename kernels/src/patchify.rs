//! From 8-bit frames to the normalised patches that a vision tower reads.

use candle_core::{Result, Tensor, bail};

use crate::{Filter, Kernels, resize_rgb};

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

impl Kernels {
    /// One row a patch. `pixels` holds one or more packed RGB frames.
    pub fn patchify(&self, pixels: &[u8], layout: &PatchLayout) -> Result<Tensor> {
        let PatchLayout {
            from,
            to,
            patch,
            block,
            depth,
            ..
        } = *layout;
        let frame_bytes = 3 * from.0 * from.1;
        let whole = |side: usize| side >= patch && (side / patch).is_multiple_of(block);
        if patch * depth == 0
            || pixels.is_empty()
            || !pixels.len().is_multiple_of(frame_bytes)
            || !whole(to.0)
            || !whole(to.1)
        {
            bail!(
                "patchify: {} bytes at {from:?} do not make patches of {patch} in blocks of {block} at {to:?}",
                pixels.len()
            );
        }
        if let Some(gpu) = self.gpu_for("patchify") {
            return gpu.patchify(pixels, layout);
        }

        let frames: Vec<_> = pixels
            .chunks_exact(frame_bytes)
            .map(|frame| resize_rgb(frame, from, to, layout.filter))
            .collect();
        let (rows, width) = layout.shape();
        let mut values = Vec::with_capacity(rows * width);
        for (column, row) in block_order(layout.grid(), block) {
            let lines = (0..depth)
                .map(|frame| frames[frame.min(frames.len() - 1)].as_chunks::<3>().0)
                .flat_map(|frame| {
                    (row * patch..(row + 1) * patch)
                        .map(move |y| &frame[y * to.0 + column * patch..][..patch])
                });
            if layout.channels_last {
                values.extend(lines.flatten().flat_map(|pixel| {
                    [0, 1, 2].map(|channel| layout.levels[channel][usize::from(pixel[channel])])
                }));
                continue;
            }
            for (channel, levels) in layout.levels.iter().enumerate() {
                lines.clone().for_each(|line| {
                    values.extend(line.iter().map(|pixel| levels[usize::from(pixel[channel])]))
                });
            }
        }
        Tensor::from_vec(values, (rows, width), &self.device)?.to_dtype(self.dtype())
    }
}
