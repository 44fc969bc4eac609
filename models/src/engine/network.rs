//! Models that answer each input in one pass: the embedder and the perception models.
//!
//! A network is light, and shared between threads. The model that it loads holds the weights, and
//! stays on the engine's thread, as does every tensor on the device.

use vlrig_kernels::Kernels;

use crate::checkpoint::Weights;
use crate::types::Result;

pub trait Network: Send + Sync + 'static {
    type Model;
    type Input: Send;
    type Output: Send;

    /// Which of the parts that load separately serves `input`, such as an embedder's two towers.
    fn part(&self, _input: &Self::Input) -> usize {
        0
    }

    fn load(&self, weights: &Weights, part: usize) -> Result<Self::Model>;

    /// What `input` costs of a step's budget.
    fn tokens(&self, input: &Self::Input) -> usize;

    fn can_batch(&self, first: &Self::Input, other: &Self::Input) -> bool;

    /// An output for each input. After a failure it is called again with the same inputs.
    fn forward(
        &self,
        model: &Self::Model,
        inputs: &[&Self::Input],
        kernels: &Kernels,
    ) -> Result<Vec<Self::Output>>;

    /// Frees what it keeps on the device between passes.
    fn free_cache(&self) {}
}

/// Splits the results of a batch into as many for each input as `counts` says.
pub fn unbatch<T>(results: Vec<T>, counts: impl Iterator<Item = usize>) -> Vec<Vec<T>> {
    let mut results = results.into_iter();
    (counts.map(|count| results.by_ref().take(count).collect())).collect()
}
