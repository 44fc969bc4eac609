//! Embeddings of images and texts, their disk cache, and nearest neighbours.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use candle_core::{DType, Tensor};
use vlrig_kernels::Kernels;

use super::residents::Stateless;
use super::worker::{Pending, Resident, pipelined};
use super::{Engine, Role};
use crate::cache::Kind;
use crate::checkpoint::Checkpoint;
use crate::family::{self, EmbedderFamily};
use crate::patches::Staged;
use crate::picture::PixelReader;
use crate::{Digest, Error, Image, Result};

/// Unit vectors that stay on the device, one for each image or text.
#[derive(Clone)]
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

pub(super) struct Embedder {
    checkpoint: Checkpoint,
    family: Box<dyn EmbedderFamily>,
    /// Covers the weights, the preprocessing and the precision.
    identity: Digest,
}

type Vectors = Vec<Vec<f32>>;

impl Engine {
    fn embedder(&self) -> Result<Arc<Embedder>> {
        let shared = &self.shared;
        shared.open_once(&shared.embedder, Role::Embedder, |checkpoint| {
            let family = family::open_embedder(&checkpoint)?;
            let identity = shared.identity(&checkpoint)?;
            Ok(Embedder {
                checkpoint,
                family,
                identity,
            })
        })
    }

    pub fn embed_images(&self, images: &[Image]) -> Result<Embeddings> {
        let mut reader = PixelReader::default();
        let key = |image: &Image| image.digest().and("image");
        self.embed(
            images,
            Some("Embedding frames"),
            key,
            Image::reading_order,
            |embedder, batch| {
                let patches = self.shared.stopwatch.time(
                    |stage| &mut stage.prepare_images,
                    || {
                        let mut staged = Staged::default();
                        for image in batch {
                            staged.add(
                                embedder.family.pixels(reader.read(image)?),
                                &self.shared.worker.kernels,
                            )?;
                        }
                        Ok::<_, Error>(staged)
                    },
                )?;
                Ok(self.shared.worker.send(move |resident: &mut Resident| {
                    let patches = patches.finish(&resident.kernels)?;
                    let Stateless(tower) =
                        resident.models.get(&embedder.checkpoint, |weights| {
                            embedder.family.load_image_tower(weights).map(Stateless)
                        })?;
                    resident.stopwatch.time(
                        |stage| &mut stage.embed,
                        || unit_rows(&tower.forward(&patches)?),
                    )
                }))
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
                let ids = batch
                    .iter()
                    .map(|text| embedder.family.token_ids(text))
                    .collect::<Result<Vec<_>>>()?;
                Ok(self.shared.worker.send(move |resident: &mut Resident| {
                    let Stateless(tower) =
                        resident.models.get(&embedder.checkpoint, |weights| {
                            embedder.family.load_text_tower(weights).map(Stateless)
                        })?;
                    resident.stopwatch.time(
                        |stage| &mut stage.embed,
                        || unit_rows(&tower.forward(&ids)?),
                    )
                }))
            },
        )
    }

    /// How many tokens the embedder reads for these texts, with any that it pads them with.
    pub fn embedder_tokens(&self, texts: &[String]) -> Result<usize> {
        let family = &self.embedder()?.family;
        let count = |text: &String| Ok(family.token_ids(text)?.len());
        texts.iter().map(count).sum()
    }

    /// Takes what it can from disk, and has `start` compute the rest in batches, in `order`.
    /// Each batch is stored as it comes, so an interrupted run loses little.
    fn embed<'a, T, K: Ord>(
        &self,
        inputs: &'a [T],
        task: Option<&str>,
        content_key: impl Fn(&T) -> Digest,
        order: impl Fn(&T) -> K,
        mut start: impl FnMut(Arc<Embedder>, Vec<&'a T>) -> Result<Pending<Vectors>>,
    ) -> Result<Embeddings> {
        if inputs.is_empty() {
            return Ok(Embeddings {
                vectors: None,
                computed: 0,
            });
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
                Some(bytes) => drop(
                    known.insert(
                        key,
                        bytes
                            .as_chunks()
                            .0
                            .iter()
                            .map(|bytes| f32::from_le_bytes(*bytes))
                            .collect::<Vec<_>>(),
                    ),
                ),
                None => missing.push((input, key)),
            }
        }
        missing.sort_by_key(|(input, _)| order(input));

        let mut advance = task.map(|task| shared.progress(task, missing.len()));
        let batch_size = if shared.worker.kernels.is_gpu() {
            64
        } else {
            4
        };
        pipelined(
            missing.chunks(batch_size),
            |batch| {
                start(
                    embedder.clone(),
                    batch.iter().map(|(input, _)| *input).collect(),
                )
            },
            |batch, vectors| {
                for (&(_, key), vector) in batch.iter().zip(vectors) {
                    shared.disk.put(
                        Kind::Embeddings,
                        key,
                        &vector
                            .iter()
                            .flat_map(|value| value.to_le_bytes())
                            .collect::<Vec<_>>(),
                    );
                    known.insert(key, vector);
                }
                advance.iter_mut().for_each(|advance| advance(batch.len()));
            },
        )?;

        let (values, len): (Vec<f32>, _) = (
            keys.iter().flat_map(|key| &known[key]).copied().collect(),
            keys.len(),
        );
        let vectors = shared.worker.run(move |resident| {
            Ok(Tensor::from_vec(
                values,
                (len, ()),
                resident.kernels.device(),
            )?)
        })?;
        Ok(Embeddings {
            vectors: Some(vectors),
            computed: missing.len(),
        })
    }

    /// Copies the vectors off the device.
    pub fn vectors(&self, embeddings: &Embeddings) -> Result<Vec<Vec<f32>>> {
        let Some(vectors) = embeddings.vectors.clone() else {
            return Ok(Vec::new());
        };
        self.shared.worker.run(move |_| Ok(vectors.to_vec2()?))
    }

    /// For each query, its cosine with each key.
    pub fn similarities(&self, queries: &Embeddings, keys: &Embeddings) -> Result<Vec<Vec<f32>>> {
        self.compare(queries, keys, |_, cosines| cosines.to_vec2())
    }

    /// For each query, the indices and cosines of its `k` nearest keys: best first, and the
    /// earlier of equals first.
    pub fn nearest(
        &self,
        queries: &Embeddings,
        keys: &Embeddings,
        k: usize,
    ) -> Result<Vec<Vec<(usize, f32)>>> {
        let rows = self.compare(queries, keys, move |kernels, cosines| {
            kernels.top_k(cosines, k)
        })?;
        Ok(rows
            .into_iter()
            .map(|row| {
                row.into_iter()
                    .map(|(index, cosine)| (index as usize, cosine))
                    .collect()
            })
            .collect())
    }

    /// Has `read` take a row for each query from their cosines with the keys, on the device.
    fn compare<T: Clone + Send + 'static>(
        &self,
        queries: &Embeddings,
        keys: &Embeddings,
        read: impl FnOnce(&Kernels, &Tensor) -> candle_core::Result<Vec<Vec<T>>> + Send + 'static,
    ) -> Result<Vec<Vec<T>>> {
        let (Some(query_vectors), Some(key_vectors)) =
            (queries.vectors.clone(), keys.vectors.clone())
        else {
            return Ok(vec![Vec::new(); queries.len()]);
        };
        self.shared.worker.run(move |resident| {
            Ok(read(
                &resident.kernels,
                &query_vectors.matmul(&key_vectors.t()?)?,
            )?)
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
