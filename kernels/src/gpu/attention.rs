//! Cuts a batch into tiles for `cuda/attention.cu`, and launches it.

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use crate::attention::seen_by_any;
use crate::{GridBias, Heads, Sequence};

const PAGE: usize = 32;
const TILE_WORDS: usize = 7;
/// Fewer keys than this are not worth a block of their own.
const LEAST_SPLIT_KEYS: usize = 128;
const MOST_SPLITS: usize = 64;
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

struct Variant {
    name: &'static str,
    dim: usize,
    out: usize,
    keys: usize,
    warps: usize,
    bands: usize,
}

const fn variant(name: &'static str, [dim, out, keys, warps, bands]: [usize; 5]) -> Variant {
    Variant {
        name,
        dim,
        out,
        keys,
        warps,
        bands,
    }
}

/// For each head size, the kernel for a prompt and the one for a single band of rows.
static VARIANTS: [[Variant; 2]; 5] = [
    [
        variant("attend_wide_64", [64, 64, 64, 4, 2]),
        variant("attend_narrow_64", [64, 64, 64, 1, 1]),
    ],
    [
        variant("attend_wide_80", [80, 80, 64, 4, 2]),
        variant("attend_narrow_80", [80, 80, 64, 1, 1]),
    ],
    [
        variant("attend_wide_128", [128, 128, 32, 4, 2]),
        variant("attend_narrow_128", [128, 128, 64, 1, 1]),
    ],
    [
        variant("attend_wide_256", [256, 256, 32, 4, 1]),
        variant("attend_narrow_256", [256, 256, 32, 1, 1]),
    ],
    [
        variant("attend_wide_512", [512, 256, 16, 4, 1]),
        variant("attend_narrow_512", [512, 256, 16, 1, 1]),
    ],
];

/// The kernels that add a bias, with the shapes of the first [`VARIANTS`].
static BIASED: [[&str; 2]; 2] = [
    ["attend_biased_wide_64", "attend_biased_narrow_64"],
    ["attend_biased_wide_80", "attend_biased_narrow_80"],
];
/// A row's bias terms lie in shared memory, which has room for this many.
const MOST_BIAS_TERMS: usize = 192;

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
        rows + columns <= MOST_BIAS_TERMS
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
                tiles[which].push([
                    first_row + first,
                    count,
                    pages.len(),
                    any.start,
                    any.end,
                    all.start,
                    all.end,
                ]);
            }
            words.extend(visible.iter().flat_map(|seen| [seen.start, seen.end]));
            pages.extend(key_rows.iter().flat_map(|run| run.clone().step_by(PAGE)));
        }
        // The longest first, so that the last blocks to finish are short ones.
        tiles[0]
            .sort_by_key(|&[.., any_start, any_end, _, _]| std::cmp::Reverse(any_end - any_start));
        pages.resize(pages.len().next_power_of_two(), 0);

        let blocks = (tiles[0].len() + tiles[1].len()) * heads.key_value;
        let worthwhile = pages.len() * PAGE / sequences.len().max(1) / LEAST_SPLIT_KEYS;
        let splits = (BLOCKS_PER_MULTIPROCESSOR * self.driver.multiprocessors() / blocks.max(1))
            .min(worthwhile)
            .clamp(1, MOST_SPLITS);
        let all_words = words
            .iter()
            .chain(tiles.iter().flatten().flatten())
            .chain(&pages)
            .map(|&word| word as u32);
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
            self.call()
                .rows([&out, q, k, v].map(Some))?
                .pointers(DType::F32, [parts.as_ref()])?
                .pointers(DType::U32, [words, &from(first_word)?, &pages].map(Some))?
                .integers([
                    queries,
                    heads.query,
                    heads.query / heads.key_value,
                    heads.dim,
                    *splits,
                ])
                .reals([heads.scale])
                .rows([bias.map(|bias| bias.rows), bias.map(|bias| bias.columns)])?
                .integers([grid_rows, grid_columns, terms])
                .launch(
                    bias.map_or(variant.name, |_| BIASED[tables.size][which]),
                    [tiles, heads.key_value, splits * variant.dim / variant.out],
                    32 * variant.warps,
                    variant.shared_bytes() + 2 * variant.rows() * terms,
                )?;
            first_word += TILE_WORDS * tiles;
        }
        if let Some(parts) = &parts {
            let call = self
                .call()
                .pointers(DType::BF16, [Some(&out)])?
                .pointers(DType::F32, [Some(parts)])?;
            call.integers([heads.dim, *splits]).launch(
                "join_splits",
                [queries * heads.query, 1, 1],
                128,
                0,
            )?;
        }
        Ok(out)
    }
}
