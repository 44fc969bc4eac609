//! Confidence intervals for clustered and stratified samples: Wilson's for a score, and the paired
//! bootstrap for a difference.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::quantile;

/// For 95%, rounded as the published intervals round it.
const Z: f64 = 1.96;

/// Wilson's 95% interval for a share of `trials`, which need not be whole.
pub fn wilson(share: f64, trials: f64) -> [f64; 2] {
    let shrink = Z * Z / trials;
    let centre = share + shrink / 2.0;
    let spread = Z * ((share * (1.0 - share)).max(0.0) / trials + shrink / (4.0 * trials)).sqrt();
    [centre - spread, centre + spread].map(|end| (end / (1.0 + shrink)).clamp(0.0, 1.0))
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

/// Up to this many groups, an interval allows in full for a kind of group that was not drawn.
const FEW_GROUPS: f64 = 30.0;

/// How much a figure varies from one sample of groups to another.
#[derive(Clone, Copy, Debug)]
pub struct SamplingError {
    pub variance: f64,
    /// As many groups of equal weight as would tell as much.
    pub groups: f64,
    /// Likewise, for the values within them.
    pub values: f64,
    pub strata: usize,
}

impl SamplingError {
    /// Of [`stratified_mean`], by Bell and McCaffrey's estimate, which allows for unequal clusters.
    pub fn of(strata: &[Vec<Cluster>]) -> Self {
        let (mut variance, mut group_weights, mut value_weights) = (0.0, 0.0, 0.0);
        for clusters in strata {
            let mean = pooled_mean(clusters.iter());
            let total: f64 = clusters.iter().map(|cluster| cluster.count).sum();
            let weight = 1.0 / (total * strata.len() as f64);
            value_weights += total * weight * weight;
            for &Cluster { sum, count } in clusters {
                group_weights += (count * weight).powi(2);
                if count < total {
                    variance += (weight * (sum - mean * count)).powi(2) / (1.0 - count / total);
                }
            }
        }
        Self {
            variance,
            groups: 1.0 / group_weights,
            values: 1.0 / value_weights,
            strata: strata.len(),
        }
    }

    /// The variance that one more group would add, if it lay 1 from the mean. Groups that all agree
    /// show no variance, yet a few of them prove little. Among many groups this would cost much
    /// power for a rare case, so it fades to that of one more value.
    fn unseen(&self) -> f64 {
        let weight = (FEW_GROUPS / self.groups).min(1.0) / self.groups;
        weight.max(1.0 / self.values).powi(2)
    }

    fn student(&self) -> StudentsT {
        // By a thousand degrees of freedom it is all but normal, and its series still converge.
        let freedom = (self.groups - self.strata as f64).clamp(1.0, 1000.0);
        StudentsT::new(0.0, 1.0, freedom).expect("the degrees of freedom are positive")
    }

    /// Korn and Graubard's interval for a score from 0 to 1, as if one more group had scored 0 and
    /// another 1: Wilson's, with as many trials as give the variance, and at most `max_trials`.
    pub fn wilson(&self, score: f64, max_trials: f64) -> [f64; 2] {
        let share = (score * self.groups + 1.0) / (self.groups + 2.0);
        let variance = self.variance + self.unseen() * (share.powi(2) + (1.0 - share).powi(2));
        let trials = (share * (1.0 - share) / variance).min(max_trials);
        wilson(
            score,
            trials * (Z / self.student().inverse_cdf(0.975)).powi(2),
        )
    }
}

/// An interval for [`stratified_mean`] of scores from 0 to 1. Where every value is a cluster of
/// its own, it is Wilson's as published.
pub fn clustered_wilson(strata: &[Vec<Cluster>]) -> [f64; 2] {
    let (mean, spread) = (stratified_mean(strata), SamplingError::of(strata));
    if strata.iter().flatten().all(|cluster| cluster.count == 1.0) {
        return wilson(mean, spread.values);
    }
    spread.wilson(mean, spread.values)
}

#[derive(Clone, Copy, Debug)]
pub struct Bootstrap {
    /// Holds the central 95% of the resampled differences.
    pub interval: [f64; 2],
    /// At least twice the share of them at or across zero.
    pub p: f64,
}

/// Resamples the clusters of differences within each stratum, and takes [`stratified_mean`] each time.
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
    Bootstrap::of(
        means.collect(),
        stratified_mean(strata),
        SamplingError::of(strata),
    )
}

impl Bootstrap {
    /// From at least one resampled difference. Their percentiles alone are too narrow for few
    /// groups, so the result is the more cautious of theirs and of Student's, taken as Bonett and
    /// Price do: as if one more group had gone wholly each way.
    pub fn of(mut means: Vec<f64>, observed: f64, spread: SamplingError) -> Self {
        means.sort_by(f64::total_cmp);
        // Sums of fractions that cancel leave rounding errors.
        let at_most_zero = means.partition_point(|&mean| mean <= 1e-12);
        let at_least_zero = means.len() - means.partition_point(|&mean| mean < -1e-12);
        let tail = at_most_zero.min(at_least_zero) as f64 / means.len() as f64;

        let error = (spread.variance + 2.0 * spread.unseen()).sqrt();
        let student = spread.student();
        let reach = student.inverse_cdf(0.975) * error;
        Self {
            interval: [
                quantile(&means, 0.025).min(observed - reach).max(-1.0),
                quantile(&means, 0.975).max(observed + reach).min(1.0),
            ],
            p: (2.0 * tail.max(student.sf(observed.abs() / error))).min(1.0),
        }
    }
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
    fn clusters_that_agree_within_count_as_about_one_trial_each() {
        let alike = clustered_wilson(&[clusters(&[(100, 5.0, 5.0), (100, 0.0, 5.0)])]);
        let mixed = clustered_wilson(&[clusters(&[(250, 2.0, 4.0)])]);
        // Student's quantiles for 199 and 249 degrees of freedom, from a table.
        let trials = [
            0.25 / (0.25 / 199.0 + 0.5e-6) * (Z / 1.971957).powi(2),
            1000.0 * (Z / 1.969537).powi(2),
        ];
        for (interval, trials) in [alike, mixed].into_iter().zip(trials) {
            assert!((interval[0] - wilson(0.5, trials)[0]).abs() < 1e-7);
        }
    }

    #[test]
    fn strata_weigh_equally_and_are_resampled_apart() {
        let strata = [clusters(&[(90, 0.0, 1.0)]), clusters(&[(10, 1.0, 1.0)])];
        let [low, high] = bootstrap(&strata, 200, 0).interval;
        // They weigh as 36 equal groups would, and only the two unseen ones add any variance.
        let reach = 2.032245 * 2.0_f64.sqrt() / 36.0;
        assert_eq!(stratified_mean(&strata), 0.5);
        assert!((low - (0.5 - reach)).abs() < 1e-6 && (high - (0.5 + reach)).abs() < 1e-6);
    }

    /// From two uniform numbers, a group's chances in two runs; and the means of those chances.
    type Population = (&'static str, fn(f64, f64) -> [f64; 2], [f64; 2]);

    const POPULATIONS: [Population; 5] = [
        ("alike", |_, _| [0.5, 0.6], [0.5, 0.6]),
        ("spread", |a, b| [a, b.sqrt()], [0.5, 2.0 / 3.0]),
        ("easy", |a, b| [a.powf(0.25), b.powf(0.1)], [0.8, 1.0 / 1.1]),
        ("all or none", |a, b| [a.round(), b.round()], [0.5, 0.5]),
        ("rare gain", |_, b| [0.0, f64::from(b < 0.15)], [0.0, 0.15]),
    ];

    #[test]
    fn intervals_cover_at_least_93_percent_from_2_to_30_groups() {
        const SAMPLES: usize = 500;
        let random = &mut ChaCha8Rng::seed_from_u64(0);
        for (name, chances, [mean_a, mean_b]) in POPULATIONS {
            for sizes in [&[4][..], &[2, 2, 5, 20]] {
                let mut lowest = [SAMPLES; 2];
                for groups in [2, 3, 4, 5, 7, 10, 15, 20, 30] {
                    let mut covered = [0; 2];
                    for _ in 0..SAMPLES {
                        let group = |_| {
                            let size = sizes[random.random_range(0..sizes.len())];
                            let [a, b] = chances(random.random(), random.random()).map(|chance| {
                                (0..size).filter(|_| random.random_bool(chance)).count() as f64
                            });
                            let count = f64::from(size);
                            (Cluster { sum: b, count }, Cluster { sum: b - a, count })
                        };
                        let (scores, gains): (Vec<_>, Vec<_>) = (0..groups).map(group).unzip();
                        // More draws could only widen what one leaves to Student's interval.
                        let gains = [gains];
                        let gain = stratified_mean(&gains);
                        let paired = Bootstrap::of(vec![gain], gain, SamplingError::of(&gains));
                        let holds = |[low, high]: [f64; 2], truth| (low..=high).contains(&truth);
                        covered[0] += usize::from(holds(clustered_wilson(&[scores]), mean_b));
                        covered[1] += usize::from(holds(paired.interval, mean_b - mean_a));
                    }
                    lowest = [0, 1].map(|kind| lowest[kind].min(covered[kind]));
                }
                let [score, gain] = lowest.map(|count| count as f64 / SAMPLES as f64);
                println!("{name}, of sizes {sizes:?}: scores {score}, differences {gain}");
                assert!(score >= 0.93 && gain >= 0.93);
            }
        }
    }

    #[test]
    fn a_clear_gain_is_still_found_in_a_dozen_groups_and_never_in_three() {
        let p = |runs| bootstrap(&[clusters(runs)], 200, 0).p;
        assert!(p(&[(6, 2.0, 6.0), (6, 3.0, 6.0)]) < 0.01);
        assert!(p(&[(3, 50.0, 50.0)]) > 0.1);
    }
}
