//! Models that encode a picture once, and then answer any prompts about it.

use candle_core::Tensor;
use vlrig_kernels::Kernels;
use vlrig_media::RgbImage;

use crate::checkpoint::Weights;
use crate::nn::patches::Staged;
use crate::types::Result;

pub trait Promptable: Send + Sync + 'static {
    type Prompt: Clone + Send;
    /// What the network gives for a prompt, before postprocessing.
    type Answer: Send;

    /// This many prompts take about the memory that encoding a picture does.
    fn prompts_per_pass(&self) -> usize;

    fn can_batch(&self, _first: &Self::Prompt, _other: &Self::Prompt) -> bool {
        true
    }

    /// `cpu` is given if the model runs on the CPU.
    fn preprocess(&self, image: &RgbImage, cpu: Option<&Kernels>) -> Result<PreparedPicture>;

    /// It must use or knowingly ignore every tensor.
    fn load(
        &self,
        weights: &Weights,
    ) -> Result<Box<dyn PromptableNetwork<Self::Prompt, Self::Answer>>>;
}

pub trait PromptableNetwork<Prompt, Answer> {
    /// All that no prompt affects, from a row for each patch.
    fn encode(&self, patches: &Tensor) -> Result<Vec<Tensor>>;

    /// An answer for each prompt.
    fn forward(&self, encoding: &[Tensor], prompts: Vec<Prompt>) -> Result<Vec<Answer>>;
}

/// A picture on its way to the device.
pub enum PreparedPicture {
    Staged(Staged),
    /// From a family whose padding or filter no 8-bit picture can express.
    Patches {
        values: Vec<f32>,
        count: usize,
    },
}

impl PreparedPicture {
    pub fn upload(&self, kernels: &Kernels) -> Result<Tensor> {
        match self {
            Self::Staged(staged) => Ok(Staged::upload([staged], kernels)?.values),
            Self::Patches { values, count } => {
                let patches = Tensor::from_slice(values, (*count, ()), kernels.device())?;
                Ok(patches.to_dtype(kernels.dtype())?)
            }
        }
    }
}
