//! When each token is spoken: the path through the cross-attention of the alignment heads that
//! never goes back in time.

/// Ticks in the median filter.
const SMOOTHING: usize = 7;

/// How well each token matches each tick, summed over heads.
pub struct Affinity {
    ticks: usize,
    /// `[tokens, ticks]`.
    cells: Vec<f32>,
}

/// By a sorting network, which has no branches and so vectorises across calls.
#[inline(always)]
pub fn median<const N: usize>(mut values: [f32; N]) -> f32 {
    for round in 0..N {
        for pair in 0..(N - round % 2) / 2 {
            let at = 2 * pair + round % 2;
            let (a, b) = (values[at], values[at + 1]);
            values[at] = if a < b { a } else { b };
            values[at + 1] = if a < b { b } else { a };
        }
    }
    values[N / 2]
}

impl Affinity {
    /// `ticks` must not be 0.
    pub fn new(tokens: usize, ticks: usize) -> Self {
        Self {
            ticks,
            cells: vec![0.0; tokens * ticks],
        }
    }

    /// Adds one head's attention weights, a row a token, standardised at each tick and smoothed.
    pub fn add(&mut self, weights: &[Vec<f32>]) {
        let (ticks, count) = (self.ticks, weights.len() as f32);
        let (mut means, mut variances) = (vec![0.0; ticks], vec![0.0; ticks]);
        for row in weights {
            for (mean, weight) in means.iter_mut().zip(row) {
                *mean += weight / count;
            }
        }
        for row in weights {
            for ((variance, mean), weight) in variances.iter_mut().zip(&means).zip(row) {
                *variance += (weight - mean) * (weight - mean) / count;
            }
        }
        let scales: Vec<_> = variances
            .iter()
            .map(|variance: &f32| variance.max(f32::MIN_POSITIVE).sqrt().recip())
            .collect();
        let mirrored: Vec<_> = (0..ticks + SMOOTHING - 1)
            .map(|at| (ticks - 1).saturating_sub((ticks - 1).abs_diff(at.abs_diff(SMOOTHING / 2))))
            .collect();
        for (cells, row) in self.cells.chunks_exact_mut(ticks).zip(weights) {
            let standard: Vec<_> = mirrored
                .iter()
                .map(|&tick| (row[tick] - means[tick]) * scales[tick])
                .collect();
            for (cell, near) in cells.iter_mut().zip(standard.windows(SMOOTHING)) {
                *cell += median::<SMOOTHING>(std::array::from_fn(|at| near[at]));
            }
        }
    }

    /// The tick at which the best path enters each row, by dynamic time warping. A row is the
    /// decoder reading a token and listening for the next, so this is when that token ends.
    pub fn token_ends(&self) -> Vec<usize> {
        let (tokens, stride) = (self.cells.len() / self.ticks, self.ticks + 1);
        let mut scores = vec![f32::NEG_INFINITY; (tokens + 1) * stride];
        scores[0] = 0.0;
        // Ties go as in the reference.
        let source = |scores: &[f32], cell: usize| {
            let [both, token, tick] = [cell - stride - 1, cell - stride, cell - 1];
            if scores[both] > scores[token] && scores[both] > scores[tick] {
                both
            } else if scores[token] > scores[both] && scores[token] > scores[tick] {
                token
            } else {
                tick
            }
        };
        for (token, row) in self.cells.chunks_exact(self.ticks).enumerate() {
            for (cell, affinity) in ((token + 1) * stride + 1..).zip(row) {
                scores[cell] = affinity + scores[source(&scores, cell)];
            }
        }
        let (mut ends, mut cell) = (vec![0; tokens], scores.len() - 1);
        while cell > stride && cell % stride > 0 {
            ends[cell / stride - 1] = cell % stride - 1;
            cell = source(&scores, cell);
        }
        ends
    }
}
