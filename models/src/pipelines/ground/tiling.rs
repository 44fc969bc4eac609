//! Overlapping tiles, for a closer look at a picture that holds a crowd of small objects.

use crate::types::{Object, PixelBox};

/// How far a tile reaches into each neighbour, as a share of the grid's cell. Anything smaller
/// than twice this lies whole in some tile.
const TILE_MARGIN: f32 = 0.15;

/// A box that ends this close to a tile's inner edge, as a share of the tile, was probably cut.
const EDGE: f32 = 0.005;

/// How many tiles a side the objects of the whole picture call for. Detectors see about 64 patches
/// a side and propose a bounded number of objects, so they lose members of a crowd of small ones.
pub fn tiles_for(objects: &[Object], size: (u32, u32)) -> u32 {
    let mut sides = Vec::from_iter(objects.iter().map(|object| object.bounds.area().sqrt()));
    sides.sort_by(f32::total_cmp);
    let Some(median) = sides.get(sides.len() / 2) else {
        return 1;
    };
    match (sides.len(), size.0.max(size.1) as f32 / median) {
        (100.., across) if across >= 32.0 => 3,
        (30.., across) if across >= 16.0 => 2,
        _ => 1,
    }
}

/// A grid of overlapping tiles on whole pixels, `side` along each side.
pub fn tiles(side: u32, (width, height): (u32, u32)) -> Vec<PixelBox> {
    let span = |index: u32, length: u32| {
        let cell = length as f32 / side as f32;
        let from = ((index as f32 - TILE_MARGIN) * cell).floor().max(0.0);
        let to = ((index as f32 + 1.0 + TILE_MARGIN) * cell).ceil();
        (from, to.min(length as f32))
    };
    let tile = |index| {
        let ((x1, x2), (y1, y2)) = (span(index % side, width), span(index / side, height));
        PixelBox { x1, y1, x2, y2 }
    };
    (0..side * side).map(tile).collect()
}

/// Whether `bounds` runs into an edge of `tile` that is not the picture's own. The neighbouring
/// tile, or the whole picture, sees all of such an object.
pub fn is_cut(bounds: PixelBox, tile: PixelBox, size: (u32, u32)) -> bool {
    let slack = [tile.x2 - tile.x1, tile.y2 - tile.y1].map(|side| side * EDGE);
    let [bounds, tile, whole] = [bounds, tile, PixelBox::whole(size)].map(<[f32; 4]>::from);
    (0..4).any(|edge| {
        tile[edge] != whole[edge] && (bounds[edge] - tile[edge]).abs() <= slack[edge % 2]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(corners: [f32; 4], score: f32) -> Object {
        Object {
            bounds: corners.into(),
            score,
            mask: None,
        }
    }

    #[test]
    fn every_small_object_is_whole_in_some_tile() {
        let size = (1001, 600);
        for side in 2..=4 {
            let tiles = tiles(side, size);
            for (x, y) in (0..=98).flat_map(|x| (0..=58).map(move |y| (x * 10, y * 10))) {
                let bounds = PixelBox::from([x, y, x + 21, y + 20].map(|at| at as f32));
                let sees = |&tile: &PixelBox| !is_cut(bounds.clipped_to(tile), tile, size);
                let seen = Vec::from_iter(tiles.iter().copied().filter(sees));
                assert!(!seen.is_empty(), "{bounds}");
                assert!(seen.iter().all(|&tile| bounds.clipped_to(tile) == bounds));
            }
        }
    }

    #[test]
    fn only_a_crowd_of_small_objects_is_tiled() {
        let tiles = |count, side| {
            let objects = vec![object([0.0, 0.0, side, side], 0.9); count];
            tiles_for(&objects, (1000, 800))
        };
        let cases = [(0, 9.0), (10, 9.0), (40, 100.0), (40, 20.0), (150, 20.0)];
        assert_eq!(
            cases.map(|(count, side)| tiles(count, side)),
            [1, 1, 1, 2, 3]
        );
    }
}
