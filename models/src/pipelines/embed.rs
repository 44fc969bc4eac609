//! Embeddings of images and texts, their disk cache, and nearest neighbours.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use vlrig_kernels::{Kernels, top_k};
use vlrig_media::RgbImage;

use super::context::{Context, Opened};
use crate::arch::ImageTower;
use crate::arch::embedder::{EmbedderFamily, TextTower};
use crate::cache::CacheKind;
use crate::checkpoint::Weights;
use crate::engine::{ModelHandle, Network, Pending, unbatch};
use crate::nn::patches::Staged;
use crate::registry;
use crate::text::excerpts;
use crate::types::{Digest, Error, Image, PixelReader, Result, Role, Stage};

/// Unit vectors, one for each image or text. They are small, so they stay on the host, where
/// comparing them waits for no step and holds none of a GPU's memory.
#[derive(Clone, Default)]
pub struct Embeddings {
    /// `[len, dimensions]` in f32; `None` when empty.
    vectors: Option<Tensor>,
    computed: usize,
}

impl Embeddings {
    pub(super) fn from_rows(rows: Vectors) -> Result<Self> {
        let vectors = (!rows.is_empty()).then(|| Tensor::new(rows, &Device::Cpu));
        Ok(Self {
            vectors: vectors.transpose()?,
            computed: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.vectors.as_ref().map_or(0, |vectors| vectors.dims()[0])
    }

    pub fn is_empty(&self) -> bool {
        self.vectors.is_none()
    }

    /// How many a model computed. The rest were cached, or repeat others.
    pub fn computed(&self) -> usize {
        self.computed
    }

    pub(super) fn vectors(&self) -> Result<Vec<Vec<f32>>> {
        let vectors = self.vectors.as_ref().map(Tensor::to_vec2);
        Ok(vectors.transpose()?.unwrap_or_default())
    }

    pub(super) fn similarities(&self, keys: &Self) -> Result<Vec<Vec<f32>>> {
        match (&self.vectors, &keys.vectors) {
            (Some(queries), Some(keys)) => Ok(queries.matmul(&keys.t()?)?.to_vec2()?),
            _ => Ok(vec![Vec::new(); self.len()]),
        }
    }

    pub(super) fn nearest(&self, keys: &Self, k: usize) -> Result<Vec<Vec<(usize, f32)>>> {
        let best = |row: &Vec<f32>| {
            let ranked = top_k(row, k).into_iter();
            Vec::from_iter(ranked.map(|(index, cosine)| (index as usize, cosine)))
        };
        Ok(self.similarities(keys)?.iter().map(best).collect())
    }
}

struct Towers(Box<dyn EmbedderFamily>);

enum Inputs {
    Images(Staged),
    Texts(Vec<Vec<u32>>),
}

/// Each loads alone, since a cached video needs only the text one.
enum Tower {
    Image(Box<dyn ImageTower>),
    Text(Box<dyn TextTower>),
}

type Vectors = Vec<Vec<f32>>;

impl Network for Towers {
    type Model = Tower;
    type Input = Inputs;
    type Output = Vectors;

    fn part(&self, inputs: &Inputs) -> usize {
        matches!(inputs, Inputs::Texts(_)).into()
    }

    fn load(&self, weights: &Weights, part: usize) -> Result<Tower> {
        match part {
            0 => self.0.load_image_tower(weights).map(Tower::Image),
            _ => self.0.load_text_tower(weights).map(Tower::Text),
        }
    }

    fn tokens(&self, inputs: &Inputs) -> usize {
        match inputs {
            Inputs::Images(staged) => staged.patches(),
            Inputs::Texts(texts) => texts.iter().map(Vec::len).sum(),
        }
    }

    fn can_batch(&self, first: &Inputs, other: &Inputs) -> bool {
        self.part(first) == self.part(other)
    }

    fn forward(&self, tower: &Tower, batch: &[&Inputs], kernels: &Kernels) -> Result<Vec<Vectors>> {
        let (mut images, mut texts, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for inputs in batch {
            counts.push(match inputs {
                Inputs::Images(staged) => images.push_mut(staged).inputs(),
                Inputs::Texts(more) => {
                    texts.extend_from_slice(more);
                    more.len()
                }
            });
        }
        let rows = match tower {
            Tower::Image(tower) => tower.forward(&Staged::upload(images, kernels)?)?,
            Tower::Text(tower) => tower.forward(&texts)?,
        };
        Ok(unbatch(unit_rows(&rows)?, counts.into_iter()))
    }
}

pub struct Embedder<'a> {
    context: &'a Context,
    towers: Arc<Opened<ModelHandle<Towers>>>,
}

impl<'a> Embedder<'a> {
    pub fn open(context: &'a Context) -> Result<Self> {
        let towers = context.model(Role::Embedder, |checkpoint, grant| {
            let towers = Towers(registry::open_embedder(checkpoint)?);
            let stage: Stage = |stage| &mut stage.embed;
            Ok(ModelHandle::start(
                &context.worker,
                towers,
                checkpoint,
                grant,
                stage,
            ))
        })?;
        Ok(Self { context, towers })
    }

    pub fn identity(&self) -> Digest {
        self.towers.identity
    }

    /// How many inputs to submit at once.
    pub fn batch_size(&self) -> usize {
        let (grant, most) = (
            &self.towers.grant,
            if self.context.worker.device.is_gpu {
                64
            } else {
                4
            },
        );
        (grant.step_tokens / grant.input_tokens).clamp(1, most)
    }

    /// Adds pixels that the caller has decoded to a batch for [`Self::submit`].
    pub fn stage(&self, batch: &mut Staged, pixels: RgbImage) -> Result<()> {
        let model = &self.towers.model;
        model.prepare(|cpu| batch.add(model.0.pixels(pixels), cpu))
    }

    /// The vectors are not cached.
    pub fn submit(&self, batch: Staged) -> Pending<Vectors> {
        self.towers.model.submit(Inputs::Images(batch))
    }

    pub fn embed_images(&self, images: &[Image]) -> Result<Embeddings> {
        let mut reader = PixelReader::default();
        self.embed(
            images,
            Some("Embedding frames"),
            |image| image.digest().and("image"),
            Image::reading_order,
            |embedder, batch| {
                embedder.prepare(|cpu| {
                    let mut staged = Staged::default();
                    for image in batch {
                        staged.add(embedder.0.pixels(reader.read(image)?), cpu)?;
                    }
                    Ok(Inputs::Images(staged))
                })
            },
        )
    }

    pub fn embed_texts(&self, texts: &[String]) -> Result<Embeddings> {
        self.embed(
            texts,
            None,
            |text| match self.towers.model.0.lowercases() {
                true => Digest::of(text.to_lowercase()).and("text"),
                false => Digest::of(text).and("text"),
            },
            |_| (),
            |embedder, batch| {
                let ids = batch.iter().map(|text| embedder.0.token_ids(text));
                ids.collect::<Result<_>>().map(Inputs::Texts)
            },
        )
    }

    /// A text that is too long gets the mean of its [`excerpts`]' vectors.
    pub fn embed_excerpts(&self, texts: &[String]) -> Result<Embeddings> {
        let (mut parts, mut counts) = (Vec::new(), Vec::new());
        for text in texts {
            let own = excerpts(text, |part| self.fits(part))?;
            counts.push(own.len());
            parts.extend(own.into_iter().map(String::from));
        }
        let mut embeddings = self.embed_texts(&parts)?;
        let mut values = Vec::new();
        for rows in unbatch(embeddings.vectors()?, counts.into_iter()) {
            values.extend(match rows.len() {
                1 => rows.concat(),
                _ => unit_rows(&Tensor::new(rows, &Device::Cpu)?.sum_keepdim(0)?)?.concat(),
            });
        }
        embeddings.vectors = Some(Tensor::from_vec(values, (texts.len(), ()), &Device::Cpu)?);
        embeddings.computed = embeddings.computed.min(texts.len());
        Ok(embeddings)
    }

    /// The most tokens that the embedder reads, if `text` has more.
    pub fn exceeded_limit(&self, text: &str) -> Result<Option<usize>> {
        Ok((!self.fits(text)?).then(|| self.towers.model.0.max_tokens()))
    }

    fn fits(&self, text: &str) -> Result<bool> {
        let family = &self.towers.model.0;
        Ok(family.tokenize(text, family.max_tokens() + 1)?.len() <= family.max_tokens())
    }

    pub fn count_tokens(&self, texts: &[String]) -> Result<usize> {
        let count = |text: &String| Ok(self.towers.model.0.token_ids(text)?.len());
        texts.iter().map(count).sum()
    }

    /// Takes what it can from disk, and computes the rest in batches, in `order`. Each batch is
    /// stored as it comes, so an interrupted run loses little. There is at least one input.
    fn embed<'i, T, K: Ord>(
        &self,
        inputs: &'i [T],
        task: Option<&str>,
        content_key: impl Fn(&T) -> Digest,
        order: impl Fn(&T) -> K,
        mut prepare: impl FnMut(&ModelHandle<Towers>, Vec<&'i T>) -> Result<Inputs>,
    ) -> Result<Embeddings> {
        let (context, embedder) = (self.context, &self.towers);
        let keys: Vec<_> = inputs
            .iter()
            .map(|input| embedder.identity.and(content_key(input).0))
            .collect();
        let (mut known, mut missing, mut seen) = (HashMap::new(), Vec::new(), HashSet::new());
        for (input, &key) in inputs
            .iter()
            .zip(&keys)
            .filter(|(_, key)| seen.insert(**key))
        {
            match context.disk.get_bytes(CacheKind::Embeddings, key) {
                Some(bytes) => {
                    let values = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
                    known.insert(key, Vec::from_iter(values));
                }
                None => missing.push((input, key)),
            }
        }
        missing.sort_by_key(|(input, _)| order(input));

        let mut advance = task.map(|task| context.progress(task, missing.len()));
        let mut batches = missing.chunks(self.batch_size());
        // Each batch is prepared while the engine works on the one before.
        let mut submit = || {
            let start = |batch: &[(&'i T, Digest)]| {
                let (inputs, keys): (_, Vec<_>) = batch.iter().copied().unzip();
                Ok::<_, Error>((
                    keys,
                    embedder.model.submit(prepare(&embedder.model, inputs)?),
                ))
            };
            batches.next().map(start).transpose()
        };
        let mut running = submit()?;
        while let Some((keys, vectors)) = running {
            running = submit()?;
            let count = keys.len();
            for (key, vector) in keys.into_iter().zip(vectors.wait(&context.cancellation)?) {
                let bytes = Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes()));
                context.disk.put_bytes(CacheKind::Embeddings, key, &bytes);
                known.insert(key, vector);
            }
            advance.iter_mut().for_each(|advance| advance(count));
        }

        let values = Vec::from_iter(keys.iter().flat_map(|key| &known[key]).copied());
        Ok(Embeddings {
            vectors: Some(Tensor::from_vec(values, (keys.len(), ()), &Device::Cpu)?),
            computed: missing.len(),
        })
    }
}

fn unit_rows(x: &Tensor) -> Result<Vectors> {
    let x = x.to_dtype(DType::F32)?;
    let rows: Vectors = x
        .broadcast_div(&x.sqr()?.sum_keepdim(1)?.sqrt()?)?
        .to_vec2()?;
    // Once cached, a bad vector would outlive its cause.
    if rows.iter().flatten().any(|value| !value.is_finite()) {
        return Err(Error::not_numbers("embedder"));
    }
    Ok(rows)
}
