//! Cuts a batch into tiles for the flash attention of `cuda/attention.cu`, and launches it.

use bytemuck::cast_slice;
use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::kernel::{AttentionArgs, JoinArgs, Kernel, Tile};
use crate::types::{GridBias, Heads, Sequence, seen_by_any};

const PAGE: usize = 32;
const TILE_WORDS: usize = size_of::<Tile>() / size_of::<u32>();
/// In split-K, fewer keys than this are not worth a block of their own.
const MIN_SPLIT_KEYS: usize = 128;
const MAX_SPLITS: usize = 64;
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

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
        2 * ((self.rows() + self.keys) * (self.dim + 8) + self.keys * (self.out + 8))
    }
}

/// A batch as the kernels read it, uploaded once for all layers.
pub struct Tables {
    /// The visible ranges, each variant's tiles, and the pages.
    pub words: Tensor,
    /// An index into [`VARIANTS`].
    size: usize,
    tiles: [usize; 2],
    splits: usize,
}

impl Tables {
    pub fn can_bias(heads: Heads, bias: GridBias) -> bool {
        let (rows, columns) = bias.grid(heads);
        rows + columns <= MAX_BIAS_TERMS
            && variants_for(heads).is_some_and(|size| size < BIASED.len())
    }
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
        let Some(size) = variants_for(heads).filter(|_| sequences.iter().all(paged)) else {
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
                    any_start: any.start as u32,
                    any_end: any.end as u32,
                    all_start: all.start as u32,
                    all_end: all.end as u32,
                });
            }
            words.extend(visible.iter().flat_map(|seen| [seen.start, seen.end]));
            pages.extend(key_rows.iter().flat_map(|run| run.clone().step_by(PAGE)));
        }
        // The longest first, so that the last blocks to finish are short ones.
        tiles[0].sort_by_key(|tile| std::cmp::Reverse(tile.any_end - tile.any_start));
        pages.resize(pages.len().next_power_of_two(), 0);

        let blocks = (tiles[0].len() + tiles[1].len()) * heads.key_value;
        let worthwhile = pages.len() * PAGE / sequences.len().max(1) / MIN_SPLIT_KEYS;
        let splits = (BLOCKS_PER_MULTIPROCESSOR * self.driver.multiprocessors() / blocks.max(1))
            .min(worthwhile)
            .clamp(1, MAX_SPLITS);
        let all_words = (words.iter().map(|&word| word as u32))
            .chain(
                tiles
                    .iter()
                    .flat_map(|tiles| cast_slice::<Tile, u32>(tiles))
                    .copied(),
            )
            .chain(pages.iter().map(|&row| row as u32));
        Ok(Some(Tables {
            words: Tensor::from_iter(all_words, &self.device)?,
            size,
            tiles: tiles.each_ref().map(Vec::len),
            splits,
        }))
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
        let (queries, Tables { words, splits, .. }) = (q.dim(0)?, tables);
        let out = self.output(q.shape(), DType::BF16)?;
        let parts = (*splits > 1)
            .then(|| self.output(splits * queries * heads.query * (heads.dim + 2), DType::F32))
            .transpose()?;
        let from = |start: usize| words.narrow(0, start, words.elem_count() - start);
        let pages = from(2 * queries + TILE_WORDS * (tables.tiles[0] + tables.tiles[1]))?;
        let mut first_word = 2 * queries;
        let (grid_rows, grid_columns) = bias.map_or((0, 0), |bias| bias.grid(heads));
        // Padded so that the eight rows that a warp reads together fall in different banks.
        let terms = bias.map_or(0, |_| (grid_rows + grid_columns).next_multiple_of(16) + 8);
        for (which, variant) in VARIANTS[tables.size].iter().enumerate() {
            let tiles = tables.tiles[which];
            let mut call = self.call();
            let args = AttentionArgs {
                out: call.rows(&out)?,
                q: call.rows(q)?,
                k: call.rows(k)?,
                v: call.rows(v)?,
                parts: call.ptr(&parts)?,
                visible: call.ptr(words)?,
                tiles: call.ptr(&from(first_word)?)?,
                pages: call.ptr(&pages)?,
                queries,
                heads: heads.query,
                group: heads.query / heads.key_value,
                dim: heads.dim,
                splits: *splits,
                scale: heads.scale.into(),
                row_terms: call.rows(bias.map(|bias| bias.rows))?,
                column_terms: call.rows(bias.map(|bias| bias.columns))?,
                grid_rows,
                grid_columns,
                term_stride: terms,
            };
            let kernel = bias.map_or(variant.kernel, |_| BIASED[tables.size][which]);
            call.launch(
                kernel(args),
                [tiles, heads.key_value, splits * variant.dim / variant.out],
                32 * variant.warps,
                variant.shared_bytes() + 2 * variant.rows() * terms,
            )?;
            first_word += TILE_WORDS * tiles;
        }
        if let Some(parts) = &parts {
            let mut call = self.call();
            let args = JoinArgs {
                out: call.ptr(&out)?,
                parts: call.ptr(parts)?,
                dim: heads.dim,
                splits: *splits,
            };
            call.launch(
                Kernel::JoinSplits(args),
                [queries * heads.query, 1, 1],
                128,
                0,
            )?;
        }
        Ok(out)
    }
}
