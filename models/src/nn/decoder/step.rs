//! What goes into one step of the decoder, and the masks and angles worked out from it.

use std::ops::Range;

use candle_core::Tensor;
use vlrig_kernels::{AttentionPlan, DeltaPlan, Kernels, Sequence, Slots};

use super::{AttentionSpec, RecurrentState, kv};
use crate::nn::rope::{Angles, Position};
use crate::types::Result;

/// The next tokens of one sequence: part of a prompt, or the token just chosen.
pub struct Chunk<'a> {
    pub tokens: &'a [u32],
    /// How many of the sequence's tokens are in the pool already.
    pub start: usize,
    pub blocks: &'a [usize],
    pub multimodal: &'a MultimodalEmbeddings,
    pub state: &'a mut RecurrentState,
    /// Whether the chunk's last token needs logits.
    pub wants_logits: bool,
}

impl Chunk<'_> {
    pub(super) fn span(&self) -> Range<usize> {
        self.start..self.start + self.tokens.len()
    }

    /// The visual tokens inside the chunk, as (first row of the chunk, rows).
    pub(super) fn visuals(&self) -> impl Iterator<Item = Result<(usize, Tensor)>> {
        self.multimodal.runs.iter().filter_map(|run| {
            let inside = run.span.start.max(self.start)..run.span.end.min(self.span().end);
            let part = || {
                Ok((
                    inside.start - self.start,
                    run.rows
                        .narrow(0, inside.start - run.span.start, inside.len())?,
                ))
            };
            (!inside.is_empty()).then(part)
        })
    }
}

/// A prompt's visual tokens and where they lie, in order.
#[derive(Default)]
pub struct MultimodalEmbeddings {
    pub runs: Vec<VisualRun>,
    /// Up to the end of the last image. Empty if a token's position is its index.
    positions: Vec<Position>,
}

pub struct VisualRun {
    pub span: Range<usize>,
    /// Tokens in a row of the image.
    pub columns: usize,
    /// Set if it goes on with the video of the run before it, so many positions later in time.
    pub time_step: Option<u32>,
    /// `[tokens, hidden_size * n]`. The first `hidden_size` columns replace the embeddings, and
    /// each further group is added after the next layer (DeepStack).
    pub rows: Tensor,
}

impl MultimodalEmbeddings {
    /// With `spatial`, an image that starts at `p` gives its tokens `(p, p + row, p + column)`,
    /// and text goes on after the largest of those.
    pub fn new(runs: Vec<VisualRun>, spatial: bool) -> Self {
        let mut multimodal = Self {
            runs: Vec::new(),
            positions: Vec::new(),
        };
        let (mut first, mut time) = (0, 0);
        for run in runs.iter().filter(|_| spatial) {
            while multimodal.positions.len() < run.span.start {
                multimodal
                    .positions
                    .push(multimodal.position(multimodal.positions.len()));
            }
            match run.time_step {
                Some(step) => time += step,
                None => [first, time, _] = multimodal.position(run.span.start),
            }
            let columns = run.columns as u32;
            multimodal.positions.extend(
                (0..run.span.len() as u32)
                    .map(|token| [time, first + token / columns, first + token % columns]),
            );
        }
        Self { runs, ..multimodal }
    }

    fn position(&self, index: usize) -> Position {
        let next = self
            .positions
            .last()
            .map_or(0, |&[time, row, column]| time.max(row).max(column) + 1);
        self.positions
            .get(index)
            .copied()
            .unwrap_or_else(|| [next + (index - self.positions.len()) as u32; 3])
    }

    /// The end of the image that holds token `index`, if one does.
    fn image_end(&self, index: usize) -> Option<usize> {
        let run = self
            .runs
            .get(self.runs.partition_point(|run| run.span.end <= index))?;
        run.span.contains(&index).then_some(run.span.end)
    }
}

/// What the layers with one kind of attention share in a step.
pub struct AttentionMetadata {
    pub angles: Angles,
    pub plan: AttentionPlan,
}

impl AttentionMetadata {
    /// `queries` are the tokens, chunk by chunk, that are still going through the layers.
    pub fn new(
        spec: &AttentionSpec,
        queries: &[(&Chunk, Range<usize>)],
        kernels: &Kernels,
    ) -> Result<Self> {
        let sequence = |(chunk, tokens): &(&Chunk, Range<usize>)| {
            let sees = |index: usize| {
                let image_end = chunk
                    .multimodal
                    .image_end(index)
                    .filter(|_| spec.bidirectional_images);
                spec.window
                    .map_or(0, |window| (index + 1).saturating_sub(window))
                    ..image_end.unwrap_or(index + 1)
            };
            Sequence {
                key_rows: kv::rows(chunk.blocks, 0..chunk.span().end),
                visible: tokens.clone().map(sees).collect(),
            }
        };
        let positions = queries.iter().flat_map(|(chunk, tokens)| {
            tokens.clone().map(|index| chunk.multimodal.position(index))
        });
        Ok(Self {
            angles: spec.rope.angles(positions, kernels.device())?,
            plan: kernels.plan_attention(spec.heads, queries.iter().map(sequence).collect())?,
        })
    }
}

/// All that the layers read besides their weights, uploaded before the first of them runs.
pub struct Step {
    /// One for each kind of attention.
    pub attention_metadata: Vec<AttentionMetadata>,
    /// Where the new keys and values go.
    pub slots: Slots,
    /// Present if the decoder has recurrent layers.
    pub delta: Option<DeltaPlan>,
    pub per_layer_inputs: Option<Tensor>,
}

impl Step {
    /// The tensors on the device, or `None` if an attention has no kernel that reads them there.
    pub fn tensors(&self) -> Option<Vec<Tensor>> {
        let attention_metadata =
            self.attention_metadata
                .iter()
                .flat_map(|AttentionMetadata { angles, plan }| {
                    [Some(&angles.cos), Some(&angles.sin), plan.table()]
                });
        let all = attention_metadata
            .chain([self.slots.table()])
            .chain(self.per_layer_inputs.iter().map(Some));
        all.map(Option::<&Tensor>::cloned).collect()
    }
}
