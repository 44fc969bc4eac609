//! Decodes and resizes the images of queued requests, on threads of its own and a bounded way ahead
//! of the vision tower.

use std::collections::{HashMap, HashSet};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use tokio_util::sync::CancellationToken;
use vlrig_kernels::Kernels;

use super::{Vlm, VlmJob};
use crate::nn::patches::Staged;
use crate::text::View;
use crate::types::{Digest, Error, PixelReader, Result, Stopwatch, read_ahead};

/// A view that has yet to be encoded, and the token of a request that needs it.
#[derive(Clone)]
pub struct Wanted {
    pub key: Digest,
    pub view: Arc<View>,
    pub cancellation: CancellationToken,
}

pub struct Loader {
    vlm: Arc<Vlm>,
    cpu: Option<Kernels>,
    stopwatch: Stopwatch,
    /// `None` while a thread is at work on it.
    pixels: HashMap<Digest, Option<Staged>>,
    idle_threads: usize,
    /// A thread takes this many views at once, and spreads them over the cores that are free.
    run_views: usize,
    /// How many views may lie ready. A large one counts as several.
    window: usize,
}

/// The visual tokens of a view that counts as one.
const VIEW_TOKENS: usize = 256;

impl Loader {
    pub fn new(vlm: Arc<Vlm>, cpu: Option<Kernels>, stopwatch: Stopwatch) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        // A CPU's tower is far slower than decoding, and its patches are far larger than frames.
        let (threads, run_views) = match cpu {
            Some(_) => ((cores / 8).clamp(2, 4), 4),
            None => ((cores / 2).clamp(2, 12), 16),
        };
        Self {
            vlm,
            cpu,
            stopwatch,
            pixels: HashMap::new(),
            idle_threads: threads,
            run_views,
            window: 2 * threads * run_views,
        }
    }

    pub fn staged(&self, key: Digest) -> Option<&Staged> {
        self.pixels.get(&key)?.as_ref()
    }

    /// With `None`, the view is forgotten, and is loaded again if it is still wanted.
    pub fn set(&mut self, key: Digest, staged: Option<Staged>) {
        match staged {
            Some(_) => self.pixels.insert(key, staged),
            None => self.pixels.remove(&key),
        };
    }

    pub fn thread_ended(&mut self) {
        self.idle_threads += 1;
    }

    pub fn retain(&mut self, wanted: &HashSet<Digest>) {
        (self.pixels).retain(|key, staged| staged.is_none() || wanted.contains(key));
    }

    /// Starts on the first of `wanted` that are not under way. They come in the order of need.
    pub fn prefetch<'a>(&mut self, wanted: impl Iterator<Item = &'a Wanted>) {
        let (mut seen, mut ahead) = (HashSet::new(), 0);
        let (mut run, mut run_weight) = (Vec::new(), 0);
        for wanted in wanted.filter(|wanted| seen.insert(wanted.key)) {
            if self.idle_threads == 0 || ahead >= self.window && run.is_empty() {
                break;
            }
            let weight = wanted.view.tokens().div_ceil(VIEW_TOKENS);
            ahead += weight;
            if !self.pixels.contains_key(&wanted.key) {
                run.push(wanted.clone());
                run_weight += weight;
            }
            if run_weight >= self.run_views {
                self.start(std::mem::take(&mut run));
                run_weight = 0;
            }
        }
        if !run.is_empty() {
            self.start(run);
        }
    }

    fn start(&mut self, mut run: Vec<Wanted>) {
        run.sort_by_key(|wanted| wanted.view.frames[0].reading_order());
        let keys = Vec::from_iter(run.iter().map(|wanted| wanted.key));
        self.pixels.extend(keys.iter().map(|&key| (key, None)));
        self.idle_threads -= 1;
        let (vlm, cpu, stopwatch) = (self.vlm.clone(), self.cpu.clone(), self.stopwatch.clone());
        let work = move || {
            read_ahead(
                &run,
                |wanted| &wanted.view.frames[0],
                |wanted, reader| {
                    // Otherwise the request would wait for ever for these pixels.
                    let stage =
                        AssertUnwindSafe(|| stage(&vlm, &wanted.view, reader, cpu.as_ref()));
                    let timed = || {
                        stopwatch.time(
                            |stage| &mut stage.prepare_images,
                            || panic::catch_unwind(stage),
                        )
                    };
                    let staged = (!wanted.cancellation.is_cancelled())
                        .then(timed)
                        .map(|staged| {
                            staged.unwrap_or_else(|_| {
                                Err(Error::Device(
                                    "an image could not be prepared, after an internal error"
                                        .into(),
                                ))
                            })
                        });
                    vlm.queue.push(VlmJob::Pixels(wanted.key, staged));
                },
                |done| done.for_each(drop),
            );
            vlm.queue.push(VlmJob::LoaderDone);
        };
        if let Err(error) = thread::Builder::new().name("loader".into()).spawn(work) {
            for key in keys {
                let error = Error::Device(format!("cannot start a thread: {error}; lower --jobs"));
                self.vlm.queue.push(VlmJob::Pixels(key, Some(Err(error))));
            }
            self.idle_threads += 1;
        }
    }
}

fn stage<'a>(
    vlm: &Vlm,
    view: &'a View,
    reader: &mut PixelReader<'a>,
    cpu: Option<&Kernels>,
) -> Result<Staged> {
    let frames = view.frames.iter().map(|frame| reader.read(frame));
    let mut staged = Staged::default();
    for pixels in vlm
        .family
        .pixels(view, &frames.collect::<Result<Vec<_>>>()?)
    {
        staged.add(pixels, cpu)?;
    }
    Ok(staged)
}
