//! Embeddings of images and texts, their disk cache, and nearest neighbours.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use vlrig_kernels::{Kernels, largest};

use super::{Engine, ModelHandle, Opened};
use crate::arch::ImageTower;
use crate::arch::embedder::{EmbedderFamily, TextTower};
use crate::arch::network::{Network, unbatch};
use crate::cache::Kind;
use crate::checkpoint::Weights;
use crate::nn::patches::Staged;
use crate::registry;
use crate::types::{Digest, Error, Image, PixelReader, Result, Role};

/// Unit vectors, one for each image or text. They are small, so they stay on the host, where
/// comparing them waits for no step and holds none of a GPU's memory.
#[derive(Clone, Default)]
pub struct Embeddings {
    /// `[len, dimensions]` in f32; `None` when empty.
    vectors: Option<Tensor>,
    computed: usize,
}

impl Embeddings {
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
}

pub(super) struct Embedder(Box<dyn EmbedderFamily>);

pub(super) enum Inputs {
    Images(Staged),
    Texts(Vec<Vec<u32>>),
}

/// Each loads alone, since a cached video needs only the text one.
pub(super) enum Tower {
    Image(Box<dyn ImageTower>),
    Text(Box<dyn TextTower>),
}

type Vectors = Vec<Vec<f32>>;

impl Network for Embedder {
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

impl Engine {
    fn embedder(&self) -> Result<Arc<Opened<ModelHandle<Embedder>>>> {
        self.shared.network(
            &self.shared.embedder,
            Role::Embedder,
            |stage| &mut stage.embed,
            |checkpoint, engine| Ok(engine.network(Embedder(registry::open_embedder(checkpoint)?))),
        )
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

    /// A text longer than the embedder's context is cut.
    pub fn embed_texts(&self, texts: &[String]) -> Result<Embeddings> {
        self.embed(
            texts,
            None,
            |text| Digest::of(text).and("text"),
            |_| (),
            |embedder, batch| {
                let ids = batch.iter().map(|text| embedder.0.token_ids(text));
                ids.collect::<Result<_>>().map(Inputs::Texts)
            },
        )
    }

    /// How many tokens the embedder reads for these texts, with any that it pads them with.
    pub fn embedder_tokens(&self, texts: &[String]) -> Result<usize> {
        let embedder = self.embedder()?;
        let count = |text: &String| Ok(embedder.model.0.token_ids(text)?.len());
        texts.iter().map(count).sum()
    }

    /// Takes what it can from disk, and computes the rest in batches, in `order`. Each batch is
    /// stored as it comes, so an interrupted run loses little.
    fn embed<'a, T, K: Ord>(
        &self,
        inputs: &'a [T],
        task: Option<&str>,
        content_key: impl Fn(&T) -> Digest,
        order: impl Fn(&T) -> K,
        mut prepare: impl FnMut(&ModelHandle<Embedder>, Vec<&'a T>) -> Result<Inputs>,
    ) -> Result<Embeddings> {
        if inputs.is_empty() {
            return Ok(Embeddings::default());
        }
        let (shared, embedder) = (&self.shared, self.embedder()?);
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
            match shared.disk.get(Kind::Embeddings, key) {
                Some(bytes) => {
                    let values = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
                    known.insert(key, Vec::from_iter(values));
                }
                None => missing.push((input, key)),
            }
        }
        missing.sort_by_key(|(input, _)| order(input));

        let mut advance = task.map(|task| shared.progress(task, missing.len()));
        let most = if shared.worker.device.is_gpu { 64 } else { 4 };
        let batch_size = (embedder.grant.step_tokens / embedder.grant.input_tokens).clamp(1, most);
        let mut batches = missing.chunks(batch_size);
        // Each batch is prepared while the engine works on the one before.
        let mut submit = || {
            let start = |batch: &[(&'a T, Digest)]| {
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
            for (key, vector) in keys.into_iter().zip(vectors.wait()?) {
                let bytes = Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes()));
                shared.disk.put(Kind::Embeddings, key, &bytes);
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

    pub fn vectors(&self, embeddings: &Embeddings) -> Result<Vec<Vec<f32>>> {
        let vectors = embeddings.vectors.as_ref().map(Tensor::to_vec2);
        Ok(vectors.transpose()?.unwrap_or_default())
    }

    /// For each query, its cosine with each key.
    pub fn similarities(&self, queries: &Embeddings, keys: &Embeddings) -> Result<Vec<Vec<f32>>> {
        match (&queries.vectors, &keys.vectors) {
            (Some(queries), Some(keys)) => Ok(queries.matmul(&keys.t()?)?.to_vec2()?),
            _ => Ok(vec![Vec::new(); queries.len()]),
        }
    }

    /// For each query, the indices and cosines of its `k` nearest keys: best first, and the
    /// earlier of equals first.
    pub fn nearest(
        &self,
        queries: &Embeddings,
        keys: &Embeddings,
        k: usize,
    ) -> Result<Vec<Vec<(usize, f32)>>> {
        let best = |row: &Vec<f32>| {
            let ranked = largest(row, k).into_iter();
            Vec::from_iter(ranked.map(|(index, cosine)| (index as usize, cosine)))
        };
        Ok(self.similarities(queries, keys)?.iter().map(best).collect())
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
