//! From a step's logits to each sequence's next token. A plain draw is made on the device. Only the
//! rows that need penalties, a mask or scores come to the host.

use candle_core::Tensor;
use vlrig_kernels::{Kernels, SamplingParams};

use super::sequence::{Reply, SequenceTask};
use crate::types::Result;

pub enum Choice {
    /// A token and its log-probability.
    Sampled((u32, f32)),
    Logits(Vec<f32>),
}

/// What each of `sequences` needs of its row of `logits`. It changes no reply.
pub fn read(
    kernels: &Kernels,
    logits: &Tensor,
    sequences: Vec<(&mut SequenceTask, &Reply)>,
) -> Result<Vec<Choice>> {
    let draws = Vec::from_iter(sequences.iter().map(|(task, reply)| task.plain_draw(reply)));
    let picks = sample(kernels, logits, &draws)?;
    let mut choices = Vec::new();
    for (row, ((task, _), pick)) in sequences.into_iter().zip(picks).enumerate() {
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
    draws: &[Option<SamplingParams>],
) -> Result<Vec<Option<(u32, f32)>>> {
    let (rows, wanted): (Vec<u32>, Vec<SamplingParams>) = (0..)
        .zip(draws)
        .filter_map(|(row, draw)| Some((row, (*draw)?)))
        .unzip();
    let picks = match rows.len() {
        0 => Vec::new(),
        all if all == draws.len() => kernels.sample(logits, &wanted)?,
        _ => {
            let rows = Tensor::new(rows, logits.device())?;
            kernels.sample(&logits.contiguous()?.index_select(&rows, 0)?, &wanted)?
        }
    };
    let mut picks = picks.into_iter();
    Ok((draws.iter().map(|draw| draw.and_then(|_| picks.next()))).collect())
}
