//! Runs a promptable model, and keeps the pictures that it has encoded on the device.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::Tensor;
use parking_lot::Mutex;
use rayon::prelude::*;
use vlrig_kernels::Kernels;

use super::context::{Context, Opened};
use crate::arch::promptable::{PreparedPicture, Promptable, PromptableNetwork};
use crate::cache::MemoryCache;
use crate::checkpoint::{Checkpoint, Weights};
use crate::engine::{ModelHandle, Network, unbatch};
use crate::types::{Digest, Image, Result, Role, Stage};

/// A [`Promptable`] with its cache of encoded pictures.
pub struct Prompted<P: ?Sized> {
    pub family: Box<P>,
    picture_tokens: usize,
    /// Callers only look for keys. The engine's thread alone adds and drops the tensors.
    encodings: Mutex<MemoryCache<Vec<Tensor>>>,
    pictures_encoded: Arc<AtomicUsize>,
}

/// One or more prompts about a picture.
pub struct Prompts<P: Promptable + ?Sized> {
    key: Digest,
    /// Left out if its encoding was cached when the caller looked.
    picture: Option<Arc<PreparedPicture>>,
    prompts: Vec<P::Prompt>,
}

pub type PromptedModel<P> = Opened<ModelHandle<Prompted<P>>>;

impl<P: Promptable + ?Sized> Prompted<P> {
    /// The model that has `role`, whose family `open` reads.
    pub fn open(
        context: &Context,
        role: Role,
        open: fn(&Checkpoint) -> Result<Box<P>>,
    ) -> Result<Arc<PromptedModel<P>>> {
        context.model(role, |checkpoint, grant| {
            let network = Self {
                family: open(checkpoint)?,
                picture_tokens: grant.input_tokens,
                encodings: Mutex::new(MemoryCache::new(grant.encoding_bytes)),
                pictures_encoded: context.pictures_encoded.clone(),
            };
            let stage: Stage = |stage| &mut stage.perceive;
            Ok(ModelHandle::start(
                &context.worker,
                network,
                checkpoint,
                grant,
                stage,
            ))
        })
    }

    fn has_encoded(&self, key: Digest) -> bool {
        self.encodings.lock().contains(key)
    }
}

impl<P: Promptable + ?Sized> PromptedModel<P> {
    /// What `postprocess` makes of the answer to each prompt. The picture is decoded and encoded
    /// only if its encoding is not on the device.
    pub fn ask<T: Send>(
        &self,
        context: &Context,
        image: &Image,
        prompts: &[P::Prompt],
        postprocess: impl Fn(&P, P::Answer) -> T + Sync,
    ) -> Result<Vec<T>> {
        let (model, family) = (&self.model, &*self.model.family);
        let (key, mut picture, mut results) = (image.digest(), None, Vec::new());
        for prompts in prompts.chunks(family.prompts_per_pass()) {
            let mut is_missing = !model.has_encoded(key);
            let answers = loop {
                if is_missing && picture.is_none() {
                    let prepared = model.prepare(|cpu| family.preprocess(&*image.read()?, cpu));
                    picture = Some(Arc::new(prepared?));
                }
                let input = Prompts {
                    key,
                    picture: picture.clone(),
                    prompts: prompts.to_vec(),
                };
                match model.submit(input).wait(&context.cancellation)? {
                    Some(answers) => break answers,
                    None => is_missing = true,
                }
            };
            results.par_extend(answers.into_par_iter().map(|it| postprocess(family, it)));
        }
        Ok(results)
    }
}

impl<P: Promptable + ?Sized> Network for Prompted<P> {
    type Model = Box<dyn PromptableNetwork<P::Prompt, P::Answer>>;
    type Input = Prompts<P>;
    /// `None` if the picture was left out, and its encoding has been evicted since.
    type Output = Option<Vec<P::Answer>>;

    fn load(&self, weights: &Weights, _: usize) -> Result<Self::Model> {
        let model = self.family.load(weights)?;
        weights.expect_all_used().map(|()| model)
    }

    fn tokens(&self, input: &Prompts<P>) -> usize {
        match self.has_encoded(input.key) {
            true => {
                (input.prompts.len() * self.picture_tokens).div_ceil(self.family.prompts_per_pass())
            }
            false => self.picture_tokens,
        }
    }

    /// One picture is thousands of tokens, so it is the prompts about it that gain from a batch.
    fn can_batch(&self, first: &Prompts<P>, other: &Prompts<P>) -> bool {
        first.key == other.key && self.family.can_batch(&first.prompts[0], &other.prompts[0])
    }

    fn forward(
        &self,
        model: &Self::Model,
        inputs: &[&Prompts<P>],
        kernels: &Kernels,
    ) -> Result<Vec<Self::Output>> {
        let key = inputs[0].key;
        let cached = self.encodings.lock().get(key);
        let encoding = match (cached, inputs.iter().find_map(|it| it.picture.as_ref())) {
            (Some(encoding), _) => encoding,
            (None, None) => return Ok(inputs.iter().map(|_| None).collect()),
            (None, Some(picture)) => {
                let encoding = model.encode(&picture.upload(kernels)?)?;
                let bytes = |tensor: &Tensor| tensor.elem_count() * tensor.dtype().size_in_bytes();
                let bytes: usize = encoding.iter().map(bytes).sum();
                self.encodings
                    .lock()
                    .put(key, encoding.clone(), bytes as u64);
                self.pictures_encoded.fetch_add(1, Ordering::Relaxed);
                encoding
            }
        };
        let prompts = inputs.iter().flat_map(|input| input.prompts.clone());
        let answers = model.forward(&encoding, prompts.collect())?;
        let answers = unbatch(answers, inputs.iter().map(|input| input.prompts.len()));
        Ok(answers.into_iter().map(Some).collect())
    }

    fn free_cache(&self) {
        self.encodings.lock().clear();
    }
}
