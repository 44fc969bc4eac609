//! The operations in plain candle: what the fused kernels are tested against, and what
//! stands in for one that disagrees.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use crate::types::{
    Activation, DeltaInputs, GridBias, Heads, NormWeights, Places, Routing, Sequence, seen_by_any,
};

/// Queries are taken in chunks whose score matrix holds at most this many values.
const MAX_SCORES: usize = 1 << 26;

/// candle has no bf16 matmul on the CPU, where the GPU's kernels are emulated.
fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dtype = if a.device().is_cpu() {
        DType::F32
    } else {
        a.dtype()
    };
    a.to_dtype(dtype)?
        .matmul(&b.to_dtype(dtype)?)?
        .to_dtype(a.dtype())
}

/// In two passes: candle's own layer norm takes the variance in one, which loses digits.
pub fn norm(x: &Tensor, NormWeights { weight, bias, eps }: &NormWeights) -> Result<Tensor> {
    let mut y = x.to_dtype(DType::F32)?;
    if bias.is_some() {
        y = y.broadcast_sub(&y.mean_keepdim(1)?)?;
    }
    let deviation = (y.sqr()?.mean_keepdim(1)? + f64::from(*eps))?.sqrt()?;
    y = y
        .broadcast_div(&deviation)?
        .broadcast_mul(&weight.to_dtype(DType::F32)?)?;
    if let Some(bias) = bias {
        y = y.broadcast_add(&bias.to_dtype(DType::F32)?)?;
    }
    y.to_dtype(x.dtype())
}

pub fn activate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    match activation {
        Activation::Gelu => x.gelu_erf(),
        Activation::GeluTanh => x.gelu(),
        Activation::QuickGelu => x * candle_nn::ops::sigmoid(&(x * 1.702)?)?,
        Activation::Silu => x.silu(),
        Activation::Sigmoid => candle_nn::ops::sigmoid(&x.contiguous()?),
        Activation::Relu => x.relu(),
    }
}

/// Each token's experts, with their shares. Of equal logits the earlier expert's comes first.
pub fn route(logits: &Tensor, routing: &Routing) -> Result<Vec<Vec<(usize, f32)>>> {
    let scales = routing
        .scales
        .as_ref()
        .map(Tensor::to_vec1::<f32>)
        .transpose()?;
    let choose = |logits: Vec<f32>| {
        // Adding zero makes the two zeros one.
        let mut choices = Vec::from_iter(logits.into_iter().map(|it| it + 0.0).enumerate());
        choices.sort_by(|a, b| b.1.total_cmp(&a.1));
        choices.truncate(routing.top_k);
        let largest = choices[0].1;
        let total: f32 = choices.iter().map(|(_, it)| (it - largest).exp()).sum();
        for (expert, share) in &mut choices {
            let scale = scales.as_ref().map_or(1.0, |scales| scales[*expert]);
            *share = (*share - largest).exp() / total * scale;
        }
        choices
    };
    let rows = logits.to_dtype(DType::F32)?.to_vec2()?;
    Ok(rows.into_iter().map(choose).collect())
}

pub fn linear(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    activation: Option<Activation>,
    residual: Option<&Tensor>,
) -> Result<Tensor> {
    let mut y = matmul(&x.contiguous()?, &weight.t()?)?;
    if let Some(bias) = bias {
        y = y.broadcast_add(bias)?;
    }
    if let Some(activation) = activation {
        y = activate(&y, activation)?;
    }
    match residual {
        Some(residual) => y + residual,
        None => Ok(y),
    }
}

pub fn rope(x: &Tensor, head_dim: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    let ((tokens, width), pairs) = (x.dims2()?, cos.dim(1)?);
    let heads = x
        .to_dtype(DType::F32)?
        .reshape((tokens, width / head_dim, head_dim))?;
    let (low, high) = (heads.narrow(2, 0, pairs)?, heads.narrow(2, pairs, pairs)?);
    let (cos, sin) = (cos.unsqueeze(1)?, sin.unsqueeze(1)?);
    let mut parts = vec![
        (low.broadcast_mul(&cos)? - high.broadcast_mul(&sin)?)?,
        (high.broadcast_mul(&cos)? + low.broadcast_mul(&sin)?)?,
    ];
    if 2 * pairs < head_dim {
        parts.push(
            heads
                .narrow(2, 2 * pairs, head_dim - 2 * pairs)?
                .contiguous()?,
        );
    }
    Tensor::cat(&parts, 2)?
        .reshape((tokens, width))?
        .to_dtype(x.dtype())
}

pub fn attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    heads: Heads,
    sequences: &[Sequence],
    bias: Option<GridBias>,
) -> Result<Tensor> {
    // [rows, count * dim] -> [count, rows, dim]
    let by_head = |x: Tensor, count| {
        x.reshape(((), count, heads.dim))?
            .transpose(0, 1)?
            .contiguous()
    };
    let mut outputs = Vec::new();
    let mut first_query = 0;
    for sequence in sequences {
        let chunk = MAX_SCORES / (heads.query * sequence.key_count()).max(1);
        for visible in sequence.visible.chunks(chunk.max(1)) {
            let (queries, positions) = (visible.len(), seen_by_any(visible));
            let runs = sequence.runs(positions.clone());
            let gather = |x: &Tensor| {
                let parts = runs
                    .iter()
                    .map(|(_, rows)| x.narrow(0, rows.start, rows.len())?.contiguous());
                by_head(
                    Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?,
                    heads.key_value,
                )
            };
            // The query heads of a group stack as rows, so keys need no repeating.
            let grouped = by_head(q.narrow(0, first_query, queries)?, heads.query)?.reshape((
                heads.key_value,
                (),
                heads.dim,
            ))?;
            // Scores rounded to bf16 would move the weights by several percent.
            let scores = grouped
                .to_dtype(DType::F32)?
                .matmul(&gather(k)?.to_dtype(DType::F32)?.t()?)?;
            let mut scores = (scores * f64::from(heads.scale))?.reshape((
                heads.query,
                queries,
                positions.len(),
            ))?;
            if let Some(GridBias { rows, columns }) = bias {
                let terms = |terms: &Tensor| {
                    let own = terms
                        .narrow(0, first_query, queries)?
                        .to_dtype(DType::F32)?;
                    own.reshape((queries, heads.query, ()))?.transpose(0, 1)
                };
                let sums = terms(rows)?
                    .unsqueeze(3)?
                    .broadcast_add(&terms(columns)?.unsqueeze(2)?)?;
                scores = (scores
                    + sums
                        .flatten_from(2)?
                        .narrow(2, positions.start, positions.len())?)?;
            }
            let weights = candle_nn::ops::softmax_last_dim(&masked(scores, visible, &positions)?)?;
            let weights =
                weights
                    .to_dtype(q.dtype())?
                    .reshape((heads.key_value, (), positions.len()))?;
            let mixed =
                matmul(&weights, &gather(v)?)?.reshape((heads.query, queries, heads.dim))?;
            outputs.push(
                mixed
                    .transpose(0, 1)?
                    .reshape((queries, heads.query * heads.dim))?,
            );
            first_query += queries;
        }
    }
    Tensor::cat(&outputs, 0)
}

/// Sets the scores `[heads, queries, positions]` of unseen keys to minus infinity.
fn masked(scores: Tensor, visible: &[Range<usize>], positions: &Range<usize>) -> Result<Tensor> {
    if visible.iter().all(|seen| seen == positions) {
        return Ok(scores);
    }
    let device = scores.device();
    let column = |bound: fn(&Range<usize>) -> usize| {
        Tensor::from_iter(visible.iter().map(|seen| bound(seen) as u32), device)?.unsqueeze(1)
    };
    let keys =
        Tensor::arange(positions.start as u32, positions.end as u32, device)?.unsqueeze(0)?;
    let seen = (keys.broadcast_ge(&column(|seen| seen.start)?)?
        * keys.broadcast_lt(&column(|seen| seen.end)?)?)?;
    // The logarithm turns 1 into 0 and 0 into minus infinity.
    scores.broadcast_add(&seen.to_dtype(DType::F32)?.log()?)
}

pub fn relative_terms(q: &Tensor, offsets: &Tensor, places: &Places) -> Result<Tensor> {
    let ((queries, width), dim, side) = (q.dims2()?, offsets.dim(1)?, places.side as u32);
    let wanted = places
        .values
        .iter()
        .flat_map(|place| (*place..place + side).rev());
    let chosen = offsets
        .contiguous()?
        .index_select(&Tensor::from_iter(wanted, q.device())?, 0)?
        .reshape((queries, places.side, dim))?;
    matmul(&q.reshape((queries, width / dim, dim))?, &chosen.t()?)?.flatten_from(1)
}

pub fn convolve_silu(x: &Tensor, taps: &Tensor) -> Result<Tensor> {
    let (x32, taps) = (x.to_dtype(DType::F32)?, taps.to_dtype(DType::F32)?);
    let rows = x.dim(0)? + 1 - taps.dim(0)?;
    let term = |tap| x32.narrow(0, tap, rows)?.broadcast_mul(&taps.get(tap)?);
    (1..taps.dim(0)?)
        .try_fold(term(0)?, |sum, tap| sum + term(tap)?)?
        .silu()?
        .to_dtype(x.dtype())
}

/// Updates `stored` in place.
pub fn delta_rule(inputs: &DeltaInputs, stored: &Tensor) -> Result<Tensor> {
    let ((heads, key_dim, _), (tokens, key_width)) = (stored.dims3()?, inputs.k.dims2()?);
    // Each to [tokens, heads, 1, n].
    let by_head = |x: &Tensor| x.reshape((tokens, heads, 1, ()));
    let repeated = |x: &Tensor| {
        let shape = (
            tokens,
            key_width / key_dim,
            heads * key_dim / key_width,
            key_dim,
        );
        by_head(
            &x.reshape((tokens, (), 1, key_dim))?
                .broadcast_as(shape)?
                .contiguous()?,
        )
    };
    let (q, k, v) = (
        repeated(&inputs.q)?,
        repeated(&inputs.k)?,
        by_head(&inputs.v)?,
    );
    let (decay, beta) = (by_head(&inputs.decay)?, by_head(&inputs.beta)?);
    let (mut state, mut outputs) = (stored.clone(), Vec::new());
    for token in 0..tokens {
        let key = k.get(token)?;
        state = state.broadcast_mul(&decay.get(token)?)?;
        let change = (v.get(token)? - key.matmul(&state)?)?.broadcast_mul(&beta.get(token)?)?;
        state = (state + key.transpose(1, 2)?.broadcast_mul(&change)?)?;
        outputs.push(q.get(token)?.matmul(&state)?.flatten_all()?);
    }
    stored.slice_set(&state, 0, 0)?;
    Tensor::stack(&outputs, 0)
}
