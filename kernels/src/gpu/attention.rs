//! Cuts a batch into tiles for the flash attention of `cuda/attention.cu`, and launches it.

use std::cmp::Reverse;
use std::sync::OnceLock;

use bytemuck::{Zeroable, cast_slice};
use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::kernel::{AttentionArgs, JoinArgs, Kernel, Tile};
use crate::types::{GridBias, Heads, Sequence, seen_by_any};

const PAGE: usize = 32;
const TILE_WORDS: usize = size_of::<Tile>() / size_of::<u32>();
/// A block's keys start at a multiple of this, which is a whole number of any variant's rounds.
const KEY_ALIGNMENT: usize = 64;
/// In split-K, fewer keys than this are not worth a block of their own.
const MIN_PART_KEYS: usize = 128;
const MAX_PARTS: usize = 64;
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;
/// Decoding steps with fewer pages than this share one shape, and so one graph.
const MIN_TABLE_PAGES: usize = 1024;

type AttentionKernel = fn(AttentionArgs) -> Kernel;

/// One instance of the kernel's template, with the parameters that `cuda/attention.cu` gives it.
struct Variant {
    kernel: AttentionKernel,
    dim: usize,
    out: usize,
    keys: usize,
    warps: usize,
    bands: usize,
}

const fn variant(kernel: AttentionKernel, [dim, out, keys, warps, bands]: [usize; 5]) -> Variant {
    Variant {
        kernel,
        dim,
        out,
        keys,
        warps,
        bands,
    }
}

/// For each head size, the kernel for prefill and the one for a single band of rows, as in decoding.
static VARIANTS: [[Variant; 2]; 5] = [
    [
        variant(Kernel::AttendWide64, [64, 64, 64, 4, 2]),
        variant(Kernel::AttendNarrow64, [64, 64, 64, 1, 1]),
    ],
    [
        variant(Kernel::AttendWide80, [80, 80, 64, 4, 2]),
        variant(Kernel::AttendNarrow80, [80, 80, 64, 1, 1]),
    ],
    [
        variant(Kernel::AttendWide128, [128, 128, 32, 4, 2]),
        variant(Kernel::AttendNarrow128, [128, 128, 64, 1, 1]),
    ],
    [
        variant(Kernel::AttendWide256, [256, 256, 32, 4, 1]),
        variant(Kernel::AttendNarrow256, [256, 256, 32, 1, 1]),
    ],
    [
        variant(Kernel::AttendWide512, [512, 256, 16, 4, 1]),
        variant(Kernel::AttendNarrow512, [512, 256, 16, 1, 1]),
    ],
];

/// The kernels that add a bias, with the shapes of the first [`VARIANTS`].
static BIASED: [[AttentionKernel; 2]; 2] = [
    [Kernel::AttendBiasedWide64, Kernel::AttendBiasedNarrow64],
    [Kernel::AttendBiasedWide80, Kernel::AttendBiasedNarrow80],
];
/// For heads that do not lie on 16 bytes, with the shapes of the first [`VARIANTS`].
static UNALIGNED: [AttentionKernel; 2] =
    [Kernel::AttendUnalignedWide, Kernel::AttendUnalignedNarrow];
/// A row's bias terms lie in shared memory, which has room for this many.
const MAX_BIAS_TERMS: usize = 192;

fn variants_for(heads: Heads) -> Option<usize> {
    VARIANTS.iter().position(|[wide, _]| heads.dim <= wide.dim)
}

impl Variant {
    fn rows(&self) -> usize {
        16 * self.warps * self.bands
    }

    fn shared_bytes(&self) -> usize {
        // As in `cuda/tiles.cuh`.
        let pitch = |width: usize| width + if width.is_multiple_of(64) { 0 } else { 8 };
        2 * ((self.rows() + self.keys) * pitch(self.dim) + self.keys * pitch(self.out))
    }
}

/// One variant's share of a batch.
#[derive(Clone, Copy, Default)]
struct Grid {
    tiles: usize,
    /// Of the tallest tile that is split, and of all parts together. Zero if none is.
    split_rows: usize,
    part_rows: usize,
}

/// Cuts each tile by its own length, so that `blocks` blocks share all the keys evenly. The tiles
/// that are cut have at most that many parts together.
fn split(tiles: Vec<Tile>, blocks: usize) -> (Vec<Tile>, Grid) {
    let keys = |tile: &Tile| (tile.end - tile.start) as usize;
    let share = (tiles.iter().map(keys).sum::<usize>().div_ceil(blocks)).max(MIN_PART_KEYS);
    let (mut parts, mut grid) = (Vec::new(), Grid::default());
    for tile in tiles {
        let wanted = (keys(&tile) / share).clamp(1, MAX_PARTS);
        let size = keys(&tile).div_ceil(wanted).next_multiple_of(KEY_ALIGNMENT);
        let starts = (tile.start..tile.end).step_by(size);
        let count = starts.len() as u32;
        for start in starts {
            parts.push(Tile {
                start,
                end: tile.end.min(start + size as u32),
                part_count: if start == tile.start { count } else { 0 },
                part_row: grid.part_rows as u32,
                ..tile
            });
            if count > 1 {
                grid.split_rows = grid.split_rows.max(tile.rows as usize);
                grid.part_rows += tile.rows as usize;
            }
        }
    }
    // The longest first, so that the last blocks to finish are short ones.
    parts.sort_by_key(|part| Reverse(keys(part)));
    grid.tiles = parts.len();
    (parts, grid)
}

/// A batch as the kernels read it, uploaded once for all layers.
pub struct Tables {
    /// The visible ranges, each variant's tiles, and the pages.
    pub words: Tensor,
    /// An index into [`VARIANTS`].
    size: usize,
    grids: [Grid; 2],
    /// In a decoding step the layers share their parts' memory, all of which a graph would keep.
    shared_parts: Option<OnceLock<Tensor>>,
}

impl Tables {
    pub fn can_bias(heads: Heads, bias: GridBias) -> bool {
        let (rows, columns) = bias.grid(heads);
        rows + columns <= MAX_BIAS_TERMS
            && variants_for(heads).is_some_and(|size| size < BIASED.len())
    }

    pub fn can_read(&self, heads: Heads, matrices: [&Tensor; 3]) -> bool {
        self.size == 0 || is_aligned(heads, matrices)
    }
}

fn is_aligned(heads: Heads, matrices: [&Tensor; 3]) -> bool {
    heads.dim.is_multiple_of(8) && matrices.into_iter().all(super::is_aligned)
}

impl Gpu {
    /// `None` if the heads are too wide or the keys do not lie in whole pages.
    ///
    /// For batches of single queries, all but the table's content follows from its length. That is
    /// what lets one graph serve many decoding steps.
    pub fn plan_attention(&self, heads: Heads, sequences: &[Sequence]) -> Result<Option<Tables>> {
        let paged = |sequence: &Sequence| {
            sequence
                .key_rows
                .iter()
                .rev()
                .skip(1)
                .all(|run| run.len().is_multiple_of(PAGE))
        };
        let is_readable = |size: &usize| *size == 0 || heads.dim.is_multiple_of(8);
        let size = variants_for(heads).filter(is_readable);
        let Some(size) = size.filter(|_| sequences.iter().all(paged)) else {
            return Ok(None);
        };
        let variants = &VARIANTS[size];
        let group = heads.query / heads.key_value;
        let (mut words, mut tiles, mut pages) = (Vec::new(), [Vec::new(), Vec::new()], Vec::new());
        for Sequence { key_rows, visible } in sequences {
            let (first_row, rows) = (words.len() / 2 * group, visible.len() * group);
            let which = usize::from(rows <= variants[1].rows());
            for first in (0..rows).step_by(variants[which].rows()) {
                let count = variants[which].rows().min(rows - first);
                let ranges = &visible[first / group..(first + count).div_ceil(group)];
                let all = ranges.iter().fold(0..usize::MAX, |all, seen| {
                    all.start.max(seen.start)..all.end.min(seen.end)
                });
                let any = seen_by_any(ranges);
                tiles[which].push(Tile {
                    first_row: (first_row + first) as u32,
                    rows: count as u32,
                    first_page: pages.len() as u32,
                    start: (any.start - any.start % KEY_ALIGNMENT) as u32,
                    end: any.end as u32,
                    all_start: all.start as u32,
                    all_end: all.end as u32,
                    ..Tile::zeroed()
                });
            }
            words.extend((visible.iter()).flat_map(|seen| [seen.start as u32, seen.end as u32]));
            pages.extend(key_rows.iter().flat_map(|run| run.clone().step_by(PAGE)));
        }

        let blocks =
            (BLOCKS_PER_MULTIPROCESSOR * self.driver.multiprocessors()).div_ceil(heads.key_value);
        let only_decodes = sequences.iter().all(|it| it.visible.len() == 1);
        let grids = tiles.map(|tiles| {
            let (count, rows) = (tiles.len(), tiles.first().map_or(0, |it| it.rows as usize));
            let (mut parts, mut grid) = split(tiles, blocks);
            if only_decodes && count > 0 {
                grid = Grid {
                    tiles: count + blocks,
                    split_rows: rows,
                    part_rows: rows * blocks,
                };
                parts.resize(grid.tiles, Tile::zeroed());
            }
            words.extend_from_slice(cast_slice(&parts));
            grid
        });
        if only_decodes {
            pages.resize(pages.len().next_power_of_two().max(MIN_TABLE_PAGES), 0);
        }
        words.extend(pages.iter().map(|&row| row as u32));
        Ok(Some(Tables {
            words: Tensor::new(words, &self.device)?,
            size,
            grids,
            shared_parts: only_decodes.then(OnceLock::new),
        }))
    }

    /// Room for the parts of one variant, and then of the other.
    fn parts(&self, heads: Heads, tables: &Tables) -> Result<Option<Tensor>> {
        let rows = tables.grids[0].part_rows.max(tables.grids[1].part_rows);
        let allocate = || self.output(rows * heads.key_value * (heads.dim + 2), DType::F32);
        Ok(match &tables.shared_parts {
            _ if rows == 0 => None,
            Some(shared) if shared.get().is_some() => shared.get().cloned(),
            Some(shared) => Some(allocate().map(|parts| shared.get_or_init(|| parts).clone())?),
            None => Some(allocate()?),
        })
    }

    pub fn attention(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        heads: Heads,
        tables: &Tables,
        bias: Option<GridBias>,
    ) -> Result<Tensor> {
        const JOIN_WARPS: usize = 4;
        let (Tables { words, grids, .. }, group) = (tables, heads.query / heads.key_value);
        let out = self.output(q.shape(), DType::BF16)?;
        let parts = self.parts(heads, tables)?;
        let from = |start: usize| words.narrow(0, start, words.elem_count() - start);
        let mut first_word = 2 * q.dim(0)?;
        let pages = from(first_word + TILE_WORDS * (grids[0].tiles + grids[1].tiles))?;
        let (grid_rows, grid_columns) = bias.map_or((0, 0), |bias| bias.grid(heads));
        // Padded so that the eight rows that a warp reads together fall in different banks.
        let terms = bias.map_or(0, |_| (grid_rows + grid_columns).next_multiple_of(16) + 8);
        for (which, (variant, grid)) in VARIANTS[tables.size].iter().zip(grids).enumerate() {
            let (tiles, mut call) = (from(first_word)?, self.call());
            first_word += TILE_WORDS * grid.tiles;
            let args = AttentionArgs {
                out: call.rows(&out)?,
                q: call.rows(q)?,
                k: call.rows(k)?,
                v: call.rows(v)?,
                parts: call.ptr(&parts)?,
                visible: call.ptr(words)?,
                tiles: call.ptr(&tiles)?,
                pages: call.ptr(&pages)?,
                group,
                dim: heads.dim,
                scale: heads.scale.into(),
                row_terms: call.rows(bias.map(|bias| bias.rows))?,
                column_terms: call.rows(bias.map(|bias| bias.columns))?,
                grid_rows,
                grid_columns,
                term_stride: terms,
            };
            let kernel = match bias {
                _ if !is_aligned(heads, [q, k, v]) => UNALIGNED[which],
                Some(_) => BIASED[tables.size][which],
                None => variant.kernel,
            };
            call.launch(
                kernel(args),
                [grid.tiles, heads.key_value, variant.dim / variant.out],
                32 * variant.warps,
                variant.shared_bytes() + 2 * variant.rows() * terms,
            )?;

            let mut call = self.call();
            let args = JoinArgs {
                out: call.rows(&out)?,
                parts: call.ptr(&parts)?,
                tiles: call.ptr(&tiles)?,
                group,
                dim: heads.dim,
            };
            let row_blocks = grid.split_rows.div_ceil(JOIN_WARPS);
            call.launch(
                Kernel::JoinSplits(args),
                [grid.tiles, heads.key_value, row_blocks],
                32 * JOIN_WARPS,
                0,
            )?;
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_sequence_among_short_ones_gets_most_of_the_blocks() {
        let tile = |end| Tile {
            rows: 4,
            end,
            ..Tile::zeroed()
        };
        // An H100's blocks for one of eight key heads.
        let (parts, grid) = split([vec![tile(100); 63], vec![tile(10_800)]].concat(), 66);
        let longest = parts.iter().map(|part| part.end - part.start).max();
        assert_eq!((grid.tiles, grid.part_rows), (63 + 34, 4 * 34));
        assert_eq!(longest, Some(320));
    }

    #[test]
    fn two_prefill_blocks_fit_in_a_consumer_multiprocessor() {
        // Each block also costs 1 KiB of the 100.
        for [wide, _] in VARIANTS.iter().filter(|[wide, _]| wide.dim <= 128) {
            assert!(
                2 * (wide.shared_bytes() + 1024) <= 100 << 10,
                "{}",
                wide.dim
            );
        }
    }
}
