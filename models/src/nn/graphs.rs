//! CUDA graphs for decoding. A step of a few single tokens is hundreds of tiny launches, which
//! take the host longer to issue than the GPU takes to run.

use candle_core::{DType, Tensor};
use lru::LruCache;
use vlrig_kernels::Kernels;
use vlrig_kernels::gpu::CudaGraph;

use crate::types::{Error, Event, Observer, Result, first_line};

/// A graph keeps its activations, and a larger batch hides its launches anyway.
pub const MAX_SEQUENCES: usize = 16;
/// Each also takes memory in the driver, which no budget sees.
const MAX_GRAPHS: usize = 24;
/// Far above rounding, and far below what a stale input would do.
const AGREEMENT: f32 = 0.02;

/// Graphs by the shapes of their inputs. They address one KV pool.
pub struct Graphs {
    graphs: LruCache<Vec<Vec<usize>>, (CudaGraph, bool)>,
    budget_bytes: usize,
    on: bool,
    observer: Observer,
}

impl Graphs {
    pub fn new(kernels: &Kernels, budget_bytes: u64, observer: Observer) -> Self {
        Self {
            graphs: LruCache::unbounded(),
            budget_bytes: budget_bytes as usize,
            on: kernels.can_capture() && budget_bytes > 0,
            observer,
        }
    }

    /// The size of the graph that serves a step of so many sequences, if one does. The step is
    /// padded by repeating one of them, which writes the same keys and values again.
    pub fn bucket(&self, sequences: usize) -> Option<usize> {
        Some(sequences.next_power_of_two()).filter(|size| self.on && *size <= MAX_SEQUENCES)
    }

    /// Frees their memory. It must be called before their KV pool is replaced.
    pub fn clear(&mut self) {
        self.graphs.clear();
    }

    /// The result of `step`, which must be safe to repeat. The first step of a shape is captured,
    /// the second is run both ways and compared, and later ones are replayed.
    pub fn run(
        &mut self,
        kernels: &Kernels,
        inputs: Vec<Tensor>,
        step: impl Fn() -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.try_to_run(kernels, inputs, &step).or_else(|error| {
            if let Error::OutOfMemory = error {
                return Err(error);
            }
            // If the step itself is at fault, this fails too and the graphs are not to blame.
            let output = step()?;
            self.graphs.clear();
            self.on = false;
            (self.observer)(Event::Warning(&format!(
                "CUDA GRAPHS ARE OFF, so decoding is slower: {}",
                first_line(&error)
            )));
            Ok(output)
        })
    }

    fn try_to_run(
        &mut self,
        kernels: &Kernels,
        inputs: Vec<Tensor>,
        step: impl Fn() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let shapes: Vec<_> = inputs.iter().map(|input| input.dims().to_vec()).collect();
        let Some((graph, trusted)) = self.graphs.get_mut(&shapes) else {
            let graph = kernels.capture(inputs, step)?;
            let output = graph.output().clone();
            self.graphs.put(shapes, (graph, false));
            while self.graphs.len() > 1 && self.is_over_budget() {
                self.graphs.pop_lru();
            }
            return Ok(output);
        };
        let output = graph.replay(&inputs)?.clone();
        if !*trusted {
            let [replayed, expected] = [&output, &step()?].map(|x| x.to_dtype(DType::F32));
            let squares = |x: &Tensor| x.sqr()?.sum_all()?.to_scalar::<f32>();
            let expected = expected?;
            *trusted =
                squares(&(replayed? - &expected)?)? <= AGREEMENT.powi(2) * squares(&expected)?;
            if !*trusted {
                let fault = "a replayed step differed from the same step run directly";
                return Err(Error::Device(fault.into()));
            }
        }
        Ok(output)
    }

    fn is_over_budget(&self) -> bool {
        let bytes = self.graphs.iter().map(|(_, (graph, _))| graph.bytes());
        self.graphs.len() > MAX_GRAPHS || bytes.sum::<usize>() > self.budget_bytes
    }
}
