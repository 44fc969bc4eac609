//! Resizes, normalises and cuts 8-bit frames on the host.

use super::resize::resize_rgb;
use crate::types::{PatchLayout, block_order};

/// The values of a matrix with one row a patch.
pub fn patches(pixels: &[u8], layout: &PatchLayout) -> Vec<f32> {
    let PatchLayout {
        from,
        to,
        patch,
        block,
        depth,
        ..
    } = *layout;
    let frames: Vec<_> = pixels
        .chunks_exact(3 * from.0 * from.1)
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
    values
}
