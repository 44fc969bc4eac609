//! The inputs on which attention with a bias is compared.

use candle_core::{Result, Tensor};

use super::Inputs;
use crate::types::{GridBias, Heads, Sequence};

pub(super) fn biased_attention(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    // The third grid is the widest that a GPU's kernel takes, and the last two are past its limits.
    for (query, key_value, dim, (rows, columns)) in [
        (2, 2, 64, (14, 14)),
        (4, 2, 32, (19, 27)),
        (1, 1, 80, (2, 190)),
        (2, 1, 5, (7, 1)),
        (1, 1, 8, (1, 200)),
        (1, 1, 96, (3, 5)),
    ] {
        let heads = Heads {
            query,
            key_value,
            dim,
            scale: (dim as f32).sqrt().recip(),
        };
        let keys = rows * columns;
        let (k, v) = (
            inputs.matrix(keys + 9, key_value * dim, 2.0)?,
            inputs.matrix(keys + 9, key_value * dim, 2.0)?,
        );
        let late = |queries| Sequence {
            visible: vec![keys / 3..keys - 1; queries],
            ..Sequence::full(queries, 9..keys + 9)
        };
        // The small batch leaves a GPU room to split its keys.
        for batch in [
            vec![Sequence::full(131, 0..keys), late(1), late(20)],
            vec![Sequence::full(3, 4..keys + 4)],
        ] {
            let queries = batch.iter().map(|sequence| sequence.visible.len()).sum();
            let q = inputs.matrix(queries, query * dim, 2.0)?;
            let bias = GridBias {
                rows: &inputs.matrix(queries, query * rows, 4.0)?,
                columns: &inputs.matrix(queries, query * columns, 4.0)?,
            };
            let plan = inputs.kernels.plan_attention(heads, batch)?;
            results.push(inputs.kernels.biased_attention(&q, &k, &v, &plan, bias)?);
        }
    }
    Ok(results)
}

pub(super) fn relative_terms(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let case = |(queries, heads, dim, side): (usize, usize, usize, usize)| {
        let places = (0..queries).map(|query| (query * 5 % side) as u32);
        let places = inputs.kernels.places(places.collect(), side)?;
        let (q, offsets) = (
            inputs.matrix(queries, heads * dim, 1.0)?,
            inputs.matrix(2 * side - 1, dim, 1.0)?,
        );
        inputs.kernels.relative_terms(&q, &offsets, &places)
    };
    [
        (1, 1, 3, 1),
        (30, 7, 64, 14),
        (9, 2, 80, 64),
        (40, 3, 13, 33),
    ]
    .into_iter()
    .map(case)
    .collect()
}
