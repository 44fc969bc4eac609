//! CUDA graphs, made from a record of the commands that a piece of work ran.
//!
//! The work runs once as usual, and every tensor that it touches is kept. The graph then holds
//! launches alone, with no allocation or copy from the host to go wrong under capture.

use candle_core::{Error, Tensor};

use super::{Command, Gpu};

/// What has run since a capture began.
#[derive(Default)]
pub(super) struct Capture {
    pub commands: Vec<Command>,
    pub tensors: Vec<Tensor>,
    /// Of the tensors that the work allocated.
    pub bytes: usize,
}

/// Work that can be run again in one launch.
pub struct CudaGraph {
    launch: Box<dyn Fn() -> candle_core::Result<()>>,
    inputs: Vec<Tensor>,
    output: Tensor,
    bytes: usize,
    _addressed: Vec<Tensor>,
}

impl Gpu {
    pub fn capture<E: From<Error>>(
        &self,
        inputs: Vec<Tensor>,
        work: impl FnOnce() -> Result<Tensor, E>,
    ) -> Result<CudaGraph, E> {
        *self.capture.lock() = Some(Capture::default());
        let output = work();
        let (capture, output) = (self.capture.lock().take().unwrap_or_default(), output?);
        // SAFETY: the graph keeps every tensor that the commands address.
        let launch = unsafe { self.driver.capture(capture.commands) }?;
        Ok(CudaGraph {
            launch,
            inputs,
            output,
            bytes: capture.bytes,
            _addressed: capture.tensors,
        })
    }
}

impl CudaGraph {
    /// The memory that it keeps for its activations.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The result of the latest run. The next replay overwrites it.
    pub fn output(&self) -> &Tensor {
        &self.output
    }

    /// Does the work again on `inputs`, which have the shapes of the captured ones.
    pub fn replay(&self, inputs: &[Tensor]) -> candle_core::Result<&Tensor> {
        if !self
            .inputs
            .iter()
            .map(Tensor::dims)
            .eq(inputs.iter().map(Tensor::dims))
        {
            candle_core::bail!("a replay's inputs differ in shape from the captured ones");
        }
        self.inputs
            .iter()
            .zip(inputs)
            .try_for_each(|(captured, new)| captured.slice_set(new, 0, 0))?;
        (self.launch)().map(|()| &self.output)
    }
}
