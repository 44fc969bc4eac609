//! Intervals and tests, on plain numbers.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// For 95%, rounded as the published intervals round it.
const Z: f64 = 1.96;

/// Wilson's 95% interval for a share of `trials`, which need not be whole.
pub fn wilson(share: f64, trials: f64) -> [f64; 2] {
    let shrink = Z * Z / trials;
    let centre = share + shrink / 2.0;
    let spread = Z * ((share * (1.0 - share)).max(0.0) / trials + shrink / (4.0 * trials)).sqrt();
    [centre - spread, centre + spread].map(|end| (end / (1.0 + shrink)).clamp(0.0, 1.0))
}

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

/// Values that a bootstrap draws together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cluster {
    pub sum: f64,
    pub count: f64,
}

/// The mean of the strata's means.
pub fn stratified_mean(strata: &[Vec<Cluster>]) -> f64 {
    let means = strata.iter().map(|clusters| pooled_mean(clusters.iter()));
    means.sum::<f64>() / strata.len() as f64
}

fn pooled_mean<'a>(clusters: impl Iterator<Item = &'a Cluster>) -> f64 {
    let add = |(sum, count), cluster: &Cluster| (sum + cluster.sum, count + cluster.count);
    let (sum, count) = clusters.fold((0.0, 0.0), add);
    sum / count
}

/// Wilson's interval for [`stratified_mean`] of scores from 0 to 1, with as many trials as would
/// give the variance that is seen between clusters. It never claims more than there are values.
pub fn clustered_wilson(strata: &[Vec<Cluster>]) -> [f64; 2] {
    let (mut variance, mut squared_weights) = (0.0, 0.0);
    for clusters in strata {
        let (mean, number) = (pooled_mean(clusters.iter()), clusters.len() as f64);
        let count: f64 = clusters.iter().map(|cluster| cluster.count).sum();
        let weight = 1.0 / (count * strata.len() as f64);
        squared_weights += count * weight * weight;
        if number > count - 0.5 || number < 2.0 {
            continue;
        }
        let residual = |cluster: &Cluster| (weight * (cluster.sum - mean * cluster.count)).powi(2);
        variance += clusters.iter().map(residual).sum::<f64>() * number / (number - 1.0);
    }
    let mean = stratified_mean(strata);
    // With no variance the quotient is infinite or not a number, and `min` passes over both.
    wilson(
        mean,
        (mean * (1.0 - mean) / variance).min(1.0 / squared_weights),
    )
}

#[derive(Clone, Copy, Debug)]
pub struct Bootstrap {
    /// The central 95% of the resampled means.
    pub interval: [f64; 2],
    /// Twice the share of resampled means at or across zero.
    pub p: f64,
}

/// Resamples the clusters within each stratum, and takes [`stratified_mean`] each time.
pub fn bootstrap(strata: &[Vec<Cluster>], resamples: usize, seed: u64) -> Bootstrap {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut resample = |clusters: &Vec<Cluster>| {
        pooled_mean(
            clusters
                .iter()
                .map(|_| &clusters[random.random_range(0..clusters.len())]),
        )
    };
    let means = (0..resamples.max(1))
        .map(|_| strata.iter().map(&mut resample).sum::<f64>() / strata.len() as f64);
    Bootstrap::of(means.collect())
}

impl Bootstrap {
    /// There is at least one.
    pub fn of(mut means: Vec<f64>) -> Self {
        means.sort_by(f64::total_cmp);
        // Sums of fractions that cancel leave rounding errors.
        let at_most_zero = means.partition_point(|&mean| mean <= 1e-12);
        let at_least_zero = means.len() - means.partition_point(|&mean| mean < -1e-12);
        Self {
            interval: [0.025, 0.975].map(|share| quantile(&means, share)),
            p: (2.0 * at_most_zero.min(at_least_zero) as f64 / means.len() as f64).min(1.0),
        }
    }
}

/// Interpolates between the values, which are sorted and at least one.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (
        sorted[place.floor() as usize],
        sorted[place.ceil() as usize],
    );
    below + (above - below) * place.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clusters(runs: &[(usize, f64, f64)]) -> Vec<Cluster> {
        let repeat = |&(times, sum, count)| std::iter::repeat_n(Cluster { sum, count }, times);
        runs.iter().flat_map(repeat).collect()
    }

    #[test]
    fn wilson_gives_the_published_intervals() {
        let percent =
            |right: f64, n: f64| wilson(right / n, n).map(|end| (end * 1e4).round() / 100.0);
        assert_eq!(percent(483.0, 882.0), [51.46, 58.02]);
        assert_eq!(percent(126.0, 350.0), [31.15, 41.16]);
    }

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

    #[test]
    fn clusters_that_agree_within_count_as_one_trial_each() {
        // Variance 20 * (0.5 / 20)^2 * 20 / 19 = 0.25 / 19.
        let alike = clustered_wilson(&[clusters(&[(10, 5.0, 5.0), (10, 0.0, 5.0)])]);
        let mixed = clustered_wilson(&[clusters(&[(25, 2.0, 4.0)])]);
        assert!((alike[0] - wilson(0.5, 19.0)[0]).abs() < 1e-12);
        assert!((mixed[0] - wilson(0.5, 100.0)[0]).abs() < 1e-12);
    }

    #[test]
    fn strata_weigh_equally_and_are_resampled_apart() {
        let strata = [clusters(&[(90, 0.0, 1.0)]), clusters(&[(10, 1.0, 1.0)])];
        let Bootstrap { interval, p } = bootstrap(&strata, 200, 0);
        assert_eq!(
            (stratified_mean(&strata), interval, p),
            (0.5, [0.5, 0.5], 0.0)
        );
    }
}
