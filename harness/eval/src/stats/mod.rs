//! Means, confidence intervals and significance tests, on plain numbers.

mod interval;
mod significance;

pub use interval::{
    Bootstrap, Cluster, SamplingError, bootstrap, clustered_wilson, stratified_mean,
};
pub use significance::{holm, mcnemar};

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values
        .into_iter()
        .fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then_some(sum / count)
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
