//! Models that answer each input in one pass: the embedder and the perception models.
//!
//! A network is light, and shared between threads. The model that it loads holds the weights, and
//! stays on the engine's thread, as does every tensor on the device.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::Tensor;
use vlrig_kernels::Kernels;
use vlrig_media::RgbImage;

use crate::cache::MemoryCache;
use crate::checkpoint::Weights;
use crate::types::{Digest, Result};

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

/// A model that encodes a picture once, and then answers any prompts about it.
pub trait Promptable: Send + Sync + 'static {
    type Model;
    type Picture: Send + Sync;
    type Prompt: Clone + Send;
    type Answer: Send;

    /// This many prompts take about the memory that encoding a picture does.
    const PROMPTS_PER_PASS: usize;

    /// It must use or knowingly ignore every tensor.
    fn load(&self, weights: &Weights) -> Result<Self::Model>;

    /// Runs on the caller's thread. `cpu` is given if the model runs on the CPU.
    fn preprocess(&self, image: &RgbImage, cpu: Option<&Kernels>) -> Result<Self::Picture>;

    fn encode(
        &self,
        model: &Self::Model,
        picture: &Self::Picture,
        kernels: &Kernels,
    ) -> Result<Vec<Tensor>>;

    fn can_batch(_first: &Self::Prompt, _other: &Self::Prompt) -> bool {
        true
    }

    fn answer(
        &self,
        model: &Self::Model,
        encoding: &[Tensor],
        prompts: Vec<Self::Prompt>,
    ) -> Result<Vec<Self::Answer>>;
}

/// A [`Promptable`] with its cache of encoded pictures.
pub struct Prompted<P> {
    pub promptable: P,
    picture_tokens: usize,
    /// Callers only look for keys. The engine's thread alone adds and drops the tensors.
    encodings: Mutex<MemoryCache<Vec<Tensor>>>,
    pictures_encoded: Arc<AtomicUsize>,
}

/// One or more prompts about a picture.
pub struct Prompts<P: Promptable> {
    pub key: Digest,
    /// Left out if its encoding was cached when the caller looked.
    pub picture: Option<Arc<P::Picture>>,
    pub prompts: Vec<P::Prompt>,
}

impl<P> Prompted<P> {
    pub fn new(
        promptable: P,
        picture_tokens: usize,
        cache_bytes: u64,
        pictures_encoded: Arc<AtomicUsize>,
    ) -> Self {
        Self {
            promptable,
            picture_tokens,
            encodings: Mutex::new(MemoryCache::new(cache_bytes)),
            pictures_encoded,
        }
    }

    pub fn has_encoded(&self, key: Digest) -> bool {
        self.encodings().contains(key)
    }

    fn encodings(&self) -> MutexGuard<'_, MemoryCache<Vec<Tensor>>> {
        (self.encodings.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

impl<P: Promptable> Network for Prompted<P> {
    type Model = P::Model;
    type Input = Prompts<P>;
    /// `None` if the picture was left out, and its encoding has been evicted since.
    type Output = Option<Vec<P::Answer>>;

    fn load(&self, weights: &Weights, _: usize) -> Result<P::Model> {
        let model = self.promptable.load(weights)?;
        weights.expect_all_used().map(|()| model)
    }

    fn tokens(&self, input: &Prompts<P>) -> usize {
        match self.has_encoded(input.key) {
            true => (input.prompts.len() * self.picture_tokens).div_ceil(P::PROMPTS_PER_PASS),
            false => self.picture_tokens,
        }
    }

    /// One picture is thousands of tokens, so it is the prompts about it that gain from a batch.
    fn can_batch(&self, first: &Prompts<P>, other: &Prompts<P>) -> bool {
        first.key == other.key && P::can_batch(&first.prompts[0], &other.prompts[0])
    }

    fn forward(
        &self,
        model: &P::Model,
        inputs: &[&Prompts<P>],
        kernels: &Kernels,
    ) -> Result<Vec<Self::Output>> {
        let key = inputs[0].key;
        let cached = self.encodings().get(key);
        let encoding = match (cached, inputs.iter().find_map(|it| it.picture.as_ref())) {
            (Some(encoding), _) => encoding,
            (None, None) => return Ok(inputs.iter().map(|_| None).collect()),
            (None, Some(picture)) => {
                let encoding = self.promptable.encode(model, picture, kernels)?;
                let bytes = |tensor: &Tensor| tensor.elem_count() * tensor.dtype().size_in_bytes();
                let bytes: usize = encoding.iter().map(bytes).sum();
                self.encodings().put(key, encoding.clone(), bytes as u64);
                self.pictures_encoded.fetch_add(1, Ordering::Relaxed);
                encoding
            }
        };
        let prompts = inputs.iter().flat_map(|input| input.prompts.clone());
        let answers = (self.promptable).answer(model, &encoding, prompts.collect())?;
        let answers = unbatch(answers, inputs.iter().map(|input| input.prompts.len()));
        Ok(answers.into_iter().map(Some).collect())
    }

    fn free_cache(&self) {
        self.encodings().clear();
    }
}
