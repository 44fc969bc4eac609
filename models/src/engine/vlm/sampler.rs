//! From a step's logits to each sequence's next token. Draws and penalties are made on the device.
//! Only the rows that need a mask or scores come to the host.

use candle_core::Tensor;
use vlrig_kernels::{Kernels, Penalty, SamplingParams};

use super::sequence::{Reply, SequenceTask};
use crate::types::Result;

pub enum Choice {
    /// A token and its log-probability.
    Sampled((u32, f32)),
    Logits(Vec<f32>),
}

type Draw = (SamplingParams, Vec<Penalty>);

/// What each of `sequences`, given with all its tokens, needs of its row of `logits`. It changes
/// no reply.
pub fn read(
    kernels: &Kernels,
    logits: &Tensor,
    mut sequences: Vec<(&mut SequenceTask, &Reply, &[u32])>,
) -> Result<Vec<Choice>> {
    let draws = (sequences.iter_mut()).map(|(task, reply, tokens)| task.plain_draw(reply, tokens));
    let picks = sample(kernels, logits, draws.collect())?;
    let mut choices = Vec::new();
    for (row, ((task, ..), pick)) in sequences.into_iter().zip(picks).enumerate() {
        choices.push(match pick.filter(|(token, _)| task.allows(*token)) {
            Some(pick) => Choice::Sampled(pick),
            // Copied out first, because candle downloads all the memory behind a view.
            None => Choice::Logits(logits.get(row)?.force_contiguous()?.to_vec1()?),
        });
    }
    Ok(choices)
}

impl Choice {
    /// `tokens` is the prompt and the reply so far.
    pub fn extend(self, task: &mut SequenceTask, reply: &mut Reply, tokens: &[u32]) -> Result<()> {
        match self {
            Self::Sampled(pick) => task.take(reply, pick),
            Self::Logits(row) => task.step(reply, tokens, row),
        }
    }
}

/// Samples the rows that have a draw.
fn sample(
    kernels: &Kernels,
    logits: &Tensor,
    draws: Vec<Option<Draw>>,
) -> Result<Vec<Option<(u32, f32)>>> {
    let has_draw = Vec::from_iter(draws.iter().map(Option::is_some));
    let (rows, wanted): (Vec<u32>, Vec<Draw>) = (0..)
        .zip(draws)
        .filter_map(|(row, draw)| Some((row, draw?)))
        .unzip();
    let picks = match rows.len() {
        0 => Vec::new(),
        all if all == has_draw.len() => kernels.sample(logits, &wanted)?,
        _ => {
            let rows = Tensor::new(rows, logits.device())?;
            kernels.sample(&logits.contiguous()?.index_select(&rows, 0)?, &wanted)?
        }
    };
    let mut picks = picks.into_iter();
    Ok((has_draw.iter().map(|has| has.then(|| picks.next())?)).collect())
}
