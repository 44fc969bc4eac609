//! McNemar's test, and Holm's adjustment for multiple comparisons.

/// The exact two-sided McNemar test, from the counts of the two kinds of disagreement.
pub fn mcnemar(only_a: usize, only_b: usize) -> f64 {
    let (n, fewer) = ((only_a + only_b) as f64, only_a.min(only_b));
    // The tail is summed from its largest term, in logarithms, as 2^-n underflows past n = 1074.
    let log_choose: f64 = (0..fewer)
        .map(|i| ((n - i as f64) / (i + 1) as f64).ln())
        .sum();
    let (mut term, mut tail) = (1.0, 1.0);
    for i in (1..=fewer).rev() {
        term *= i as f64 / (n - i as f64 + 1.0);
        tail += term;
    }
    (2.0 * tail * (log_choose - n * std::f64::consts::LN_2).exp()).min(1.0)
}

/// Holm's adjustment for testing several hypotheses, in the order given.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let (mut adjusted, mut highest) = (vec![0.0; p_values.len()], 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        highest = highest.max(p_values[index] * (p_values.len() - rank) as f64);
        adjusted[index] = highest.min(1.0);
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mcnemar_holds_for_no_disagreement_and_for_thousands() {
        assert_eq!([mcnemar(0, 0), mcnemar(4, 4)], [1.0, 1.0]);
        assert!((mcnemar(0, 5) - 0.0625).abs() < 1e-15);
        // 2 * sum(comb(20000, i) for i in range(9901)) / 2**20000, in exact fractions.
        assert!((mcnemar(9900, 10100) - 0.159383435985).abs() < 1e-9);
    }

    #[test]
    fn holm_takes_running_maxima() {
        assert_eq!(
            holm(&[0.25, 0.0625, 0.3125, 0.75]),
            [0.75, 0.25, 0.75, 0.75]
        );
    }
}
