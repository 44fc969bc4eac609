//! CUDA graphs for decoding. A step of a few single tokens is hundreds of tiny launches, which
//! take the host longer to issue than the GPU takes to run.

use candle_core::{DType, Tensor};
use lru::LruCache;
use vlrig_kernels::Kernels;
use vlrig_kernels::gpu::Recording;

use crate::types::{Error, Result, first_line};

/// A recording keeps its activations, and a larger batch hides its launches anyway.
pub const MAX_SEQUENCES: usize = 8;
/// Each also takes memory in the driver, which no budget sees.
const MAX_GRAPHS: usize = 24;
/// Far above rounding, and far below what a stale input would do.
const AGREEMENT: f32 = 0.02;

/// Recordings by the shapes of their inputs. They address one KV pool.
pub struct Graphs {
    recordings: LruCache<Vec<Vec<usize>>, (Recording, bool)>,
    budget_bytes: usize,
    on: bool,
    /// Why they were turned off, until someone has told the user.
    pub fault: Option<String>,
}

impl Graphs {
    pub fn new(on: bool, budget_bytes: usize) -> Self {
        Self {
            recordings: LruCache::unbounded(),
            budget_bytes,
            on,
            fault: None,
        }
    }

    pub fn are_on(&self) -> bool {
        self.on
    }

    /// Frees their memory. It must be called before their KV pool is replaced.
    pub fn clear(&mut self) {
        self.recordings.clear();
    }

    /// The result of `step`, which must be safe to repeat. The first step of a shape is recorded,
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
            self.recordings.clear();
            (self.on, self.fault) = (false, Some(first_line(&error)));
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
        let Some((recording, trusted)) = self.recordings.get_mut(&shapes) else {
            let recording = kernels.record(inputs, step)?;
            let output = recording.output().clone();
            self.recordings.put(shapes, (recording, false));
            while self.recordings.len() > 1 && self.is_over_budget() {
                self.recordings.pop_lru();
            }
            return Ok(output);
        };
        let output = recording.replay(&inputs)?.clone();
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
        let bytes = self.recordings.iter().map(|(_, (graph, _))| graph.bytes());
        self.recordings.len() > MAX_GRAPHS || bytes.sum::<usize>() > self.budget_bytes
    }
}
