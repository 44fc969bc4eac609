//! The vision-language model on both sides of the engine's thread, and its visual-token cache.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::Tensor;

use super::batcher::Batcher;
use super::memory::{Appetite, DeviceInfo, divide};
use super::residents::Loaded;
use super::schema::Schemas;
use super::timings::Stopwatch;
use super::worker::{Resident, pipelined};
use super::{Engine, Role, once};
use crate::cache::MemoryCache;
use crate::checkpoint::Checkpoint;
use crate::decoder::{Scene, VisualRun};
use crate::family::{self, ImageTower, View, VlmFamily};
use crate::patches::Staged;
use crate::picture::PixelReader;
use crate::prompt::{Prompt, PromptFormat};
use crate::{Digest, Error, Image, Result, Source};

/// Visual tokens in one pass of a GPU's tower: enough to fill it, and few enough that the next
/// frames are decoded meanwhile. One image fills a CPU.
const GPU_BATCH_TOKENS: usize = 2048;

/// What callers use: no weights.
pub struct Vlm {
    pub checkpoint: Checkpoint,
    pub family: Box<dyn VlmFamily>,
    pub format: PromptFormat,
    pub identity: Digest,
    pub schemas: Mutex<Option<Arc<Schemas>>>,
}

/// What lives on the device.
pub struct LoadedVlm {
    tower: Box<dyn ImageTower>,
    visual_tokens: MemoryCache<Tensor>,
    pub batcher: Batcher,
}

impl Loaded for LoadedVlm {
    fn is_idle(&self) -> bool {
        self.batcher.is_idle()
    }

    fn step(&mut self, stopwatch: &Stopwatch) {
        self.batcher.step(stopwatch);
    }
}

impl Vlm {
    pub(super) fn load<'a>(&self, resident: &'a mut Resident) -> Result<&'a mut LoadedVlm> {
        let settings = &resident.settings;
        resident.models.get(&self.checkpoint, |weights| {
            let (tower, decoder) = self.family.load(weights)?;
            weights.expect_all_used()?;
            let device = weights.kernels.device();
            let appetite = Appetite {
                page: decoder.page_bytes(),
                state: decoder.state_bytes(),
                context_tokens: self.family.decoder().context,
            };
            let (visual_bytes, capacity) = divide(
                DeviceInfo::read(device)?.free_bytes,
                device.is_cpu(),
                &appetite,
                settings,
            );
            Ok(LoadedVlm {
                tower,
                visual_tokens: MemoryCache::new(visual_bytes),
                batcher: Batcher::new(decoder, capacity, weights.kernels, &settings.observer)?,
            })
        })
    }

    /// The visual tokens of views of one size, in order.
    fn encode(
        &self,
        resident: &mut Resident,
        keys: &[Digest],
        staged: Staged,
    ) -> Result<Vec<Tensor>> {
        let (kernels, stopwatch) = (resident.kernels.clone(), resident.stopwatch.clone());
        let loaded = self.load(resident)?;
        // Another caller may have asked for the same views meanwhile.
        if let Some(known) = keys
            .iter()
            .map(|&key| loaded.visual_tokens.get(key))
            .collect()
        {
            return Ok(known);
        }
        let all = stopwatch.time(
            |stage| &mut stage.vision,
            || loaded.tower.forward(&staged.finish(&kernels)?),
        )?;
        let keep = |(tokens, &key): (&Tensor, &Digest)| {
            // A copy, so that evicting one view frees its memory.
            let tokens = tokens.force_contiguous()?;
            loaded.visual_tokens.put(
                key,
                tokens.clone(),
                (tokens.elem_count() * tokens.dtype().size_in_bytes()) as u64,
            );
            Ok(tokens)
        };
        all.chunk(keys.len(), 0)?
            .iter()
            .zip(keys)
            .map(keep)
            .collect()
    }
}

impl Engine {
    pub(super) fn vlm(&self) -> Result<Arc<Vlm>> {
        let shared = &self.shared;
        let open = |checkpoint: Checkpoint| {
            let (family, tokenizer) = family::open_vlm(&checkpoint)?;
            let format = PromptFormat::open(
                &checkpoint,
                tokenizer,
                family.markers(),
                shared.settings.thinking,
            )?;
            Ok(Vlm {
                identity: shared.identity(&checkpoint)?,
                checkpoint,
                family,
                format,
                schemas: Mutex::default(),
            })
        };
        let Some(name) = &self.other_model else {
            return shared.open_once(&shared.vlm, Role::Model, open);
        };
        let mut others = shared
            .other_vlms
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let slot = others.entry(name.clone()).or_default().clone();
        drop(others);
        once(&slot, || {
            shared
                .stopwatch
                .time(|stage| &mut stage.load_models, || open(shared.find(name)?))
        })
    }

    /// The frames that the model's own processor takes from a video, for a [`Part::Video`], or
    /// `most` of them chosen in the same way if that is fewer.
    pub fn sample_frames(&self, source: &Source, most: usize) -> Result<Vec<Image>> {
        let vlrig_media::Media::Video(video) = source.media() else {
            return Err(Error::Request("only a video has frames to sample".into()));
        };
        Ok(self
            .vlm()?
            .family
            .sample(video, most)
            .into_iter()
            .filter_map(|index| source.image(index))
            .collect())
    }

    /// How many tokens the KV cache holds. This loads the model.
    pub fn kv_cache_tokens(&self) -> Result<usize> {
        let vlm = self.vlm()?;
        self.shared
            .worker
            .run(move |resident| Ok(vlm.load(resident)?.batcher.capacity_tokens()))
    }

    /// The prompt's visual tokens, and how many views were not cached. A scene keeps its tensors
    /// alive, so a request may be larger than the cache.
    pub(super) fn scene<'a>(&self, vlm: &Arc<Vlm>, prompt: &'a Prompt) -> Result<(Scene, usize)> {
        let shared = &self.shared;
        let keys: Vec<_> = prompt.views.iter().map(|view| view.key()).collect();
        let mut known = HashMap::new();
        if !keys.is_empty() {
            let (vlm, wanted) = (vlm.clone(), keys.clone());
            known = shared.worker.run(move |resident| {
                let cache = &mut vlm.load(resident)?.visual_tokens;
                Ok(wanted
                    .into_iter()
                    .filter_map(|key| Some((key, cache.get(key)?)))
                    .collect())
            })?;
        }
        let mut missing: Vec<_> = prompt
            .views
            .iter()
            .zip(keys.iter().copied())
            .filter(|(_, key)| !known.contains_key(key))
            .collect();
        missing.sort_by_key(|(view, key)| (view.frames[0].reading_order(), *key));
        missing.dedup_by_key(|(_, key)| *key);

        let (mut reader, mut advance) = (
            PixelReader::default(),
            shared.progress("Looking at images", missing.len()),
        );
        let budget = if shared.worker.kernels.is_gpu() {
            GPU_BATCH_TOKENS
        } else {
            0
        };
        let alike = missing.chunk_by(|(a, _), (b, _)| (a.size, a.grid) == (b.size, b.grid));
        let mut stage = |batch: &[(&'a View, Digest)]| {
            let mut staged = Staged::default();
            for (view, _) in batch {
                let frames = view
                    .frames
                    .iter()
                    .map(|frame| reader.read(frame))
                    .collect::<Result<Vec<_>>>()?;
                vlm.family
                    .pixels(view, &frames)
                    .into_iter()
                    .try_for_each(|pixels| staged.add(pixels, &shared.worker.kernels))?;
            }
            Ok::<_, Error>(staged)
        };
        pipelined(
            alike.flat_map(|views| views.chunks((budget / views[0].0.tokens()).max(1))),
            |batch| {
                let staged = shared
                    .stopwatch
                    .time(|stage| &mut stage.prepare_images, || stage(batch))?;
                let (vlm, keys): (_, Vec<_>) =
                    (vlm.clone(), batch.iter().map(|(_, key)| *key).collect());
                Ok(shared
                    .worker
                    .send(move |resident| vlm.encode(resident, &keys, staged)))
            },
            |batch, tokens| {
                known.extend(batch.iter().map(|(_, key)| *key).zip(tokens));
                advance(batch.len());
            },
        )?;

        let mut runs = Vec::new();
        for run in &prompt.runs {
            let rows = known[&keys[run.view]].narrow(0, run.offset, run.span.len())?;
            runs.push(VisualRun {
                span: run.span.clone(),
                columns: prompt.views[run.view].grid.0,
                rows,
            });
        }
        Ok((
            Scene::new(runs, vlm.family.decoder().has_spatial_positions()),
            missing.len(),
        ))
    }
}
