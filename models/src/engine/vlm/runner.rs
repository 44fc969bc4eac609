//! Takes a VLM's requests from the queue to the decoder.
//!
//! A request waits until there is room for its visual tokens, and is then admitted. The tower
//! encodes the views of all admitted requests together, within the step's budget. A request whose
//! views are all encoded goes to the model runner, and holds them until it ends.

use std::collections::{HashSet, VecDeque};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};
use std::thread::ThreadId;
use std::time::Instant;

use candle_core::Tensor;
use tracing::debug_span;
use vlrig_kernels::Kernels;

use super::loader::{Loader, Wanted};
use super::model_runner::ModelRunner;
use super::visual_cache::VisualCache;
use super::{Submission, Vlm, VlmJob};
use crate::arch::ImageTower;
use crate::engine::Settings;
use crate::engine::model_pool::{Demand, Runner, SHRINK_AFTER, Step};
use crate::nn::decoder::{MultimodalEmbeddings, VisualRun};
use crate::nn::graphs::Graphs;
use crate::nn::patches::Staged;
use crate::text::Run;
use crate::types::{Digest, Error, Observer, Result, Stopwatch};

struct Request {
    submission: Box<Submission>,
    /// Its distinct views, in the order in which a video is read.
    views: Vec<Wanted>,
    /// Those that were not encoded when it was admitted, and are not yet.
    missing: Vec<Wanted>,
    /// How many were missing at first, and how many of those no other request had asked for.
    counts: (usize, usize),
}

/// A request whose sequences are with the model runner.
struct Running {
    arrival: Instant,
    caller: ThreadId,
    keys: Vec<Digest>,
    /// Dead once they have all ended.
    sequences: Weak<MultimodalEmbeddings>,
}

pub struct VlmRunner {
    vlm: Arc<Vlm>,
    jobs: Receiver<VlmJob>,
    observer: Observer,
    loaded: Option<(Box<dyn ImageTower>, ModelRunner)>,
    loader: Loader,
    visual_tokens: VisualCache<Tensor>,
    waiting: VecDeque<Request>,
    /// Oldest first.
    admitted: Vec<Request>,
    running: Vec<Running>,
    /// Every other pass of the tower starts with the request that lacks least. A short one then
    /// waits little, and the oldest still gets half of the passes.
    shortest_first: bool,
}

impl Runner for VlmRunner {
    fn poll(&mut self) -> Option<Demand> {
        self.receive();
        if let Some((_, model)) = &mut self.loaded {
            model.drop_cancelled();
        }
        for ended in self
            .running
            .extract_if(.., |it| it.sequences.strong_count() == 0)
        {
            self.visual_tokens.release(ended.keys.into_iter());
        }
        let admitted = in_order(&self.admitted, self.shortest_first).flat_map(|it| &it.missing);
        let waiting = self.waiting.iter().flat_map(|request| &request.views);
        let waiting = waiting.filter(|wanted| !self.visual_tokens.is_encoded(wanted.key));
        self.loader.prefetch(admitted.chain(waiting));

        let queued = self
            .admitted
            .first()
            .into_iter()
            .chain(self.waiting.front());
        let arrivals = queued.clone().map(|request| request.submission.arrival);
        Some(Demand {
            since: arrivals
                .chain(self.running.iter().map(|it| it.arrival))
                .min()?,
            started: self.has_started(),
            oversized: queued.filter_map(|request| self.oversized(request)).next(),
        })
    }

    fn step(&mut self, step: &Step) -> Result<bool> {
        if self.loaded.is_none() {
            let next = self.waiting.front().map(|it| it.submission.arrival);
            if !next.is_some_and(|arrival| step.admits(arrival)) {
                return Ok(false);
            }
            if let Err(error) = self.load(step) {
                let error = step.blame(error, 1)?;
                self.fail(|_| true, error);
                return Ok(true);
            }
        }
        if step.failures >= SHRINK_AFTER {
            self.visual_tokens.clear_idle();
            self.model().shrink();
        }
        let admitted = self.admit(step);
        let prompts_wait = self.model().prompt_tokens() > 0;
        let encoded = self.encode(step, step.tokens >> usize::from(prompts_wait));
        self.hand_over();

        // Only its caller's last images could add to this step, and that caller wants all results
        // together. Waiting for them makes the steps few and large.
        let tokens = (step.tokens.saturating_sub(*encoded.as_ref().unwrap_or(&0)))
            .max(step.tokens.div_ceil(2));
        let holds =
            encoded.is_ok() && self.model().prompt_tokens() < tokens && self.callers_are_busy();
        let decoded = !holds && self.model().step(step, tokens)?;
        match encoded {
            Ok(tokens) => Ok(admitted || tokens > 0 || decoded),
            // The sequences that are getting on will free memory.
            Err(Error::OutOfMemory) if decoded => Ok(true),
            Err(error) => Err(error),
        }
    }

    fn park(&mut self) {
        self.visual_tokens.clear_idle();
        if let Some((_, model)) = &mut self.loaded {
            model.free_pool();
        }
    }

    fn unload(&mut self) {
        self.loaded = None;
    }
}

fn in_order(requests: &[Request], shortest_first: bool) -> impl Iterator<Item = &Request> {
    let mut ordered = Vec::from_iter(requests);
    if shortest_first {
        let tokens = |it: &&Request| it.missing.iter().map(|it| it.view.tokens()).sum::<usize>();
        ordered.sort_by_cached_key(tokens);
    }
    ordered.into_iter()
}

impl Request {
    fn new(submission: Box<Submission>) -> Self {
        let wanted = |(key, view): &(Digest, Arc<_>)| Wanted {
            key: *key,
            view: Arc::clone(view),
            cancellation: submission.cancellation.clone(),
        };
        let mut views = Vec::from_iter(submission.views.iter().map(wanted));
        views.sort_by_key(|wanted| (wanted.view.frames[0].reading_order(), wanted.key));
        views.dedup_by_key(|wanted| wanted.key);
        Self {
            submission,
            views,
            missing: Vec::new(),
            counts: (0, 0),
        }
    }

    fn keys(&self) -> impl Iterator<Item = Digest> {
        self.views.iter().map(|wanted| wanted.key)
    }

    fn report(&self) {
        let (total, _) = self.counts;
        _ = (self.submission.progress).send(Ok((total - self.missing.len(), total)));
    }
}

impl VlmRunner {
    pub fn new(
        vlm: Arc<Vlm>,
        jobs: Receiver<VlmJob>,
        settings: &Settings,
        cpu: Option<Kernels>,
        stopwatch: Stopwatch,
    ) -> Self {
        let budget = vlm.grant.visual_bytes;
        Self {
            jobs,
            observer: settings.observer.clone(),
            loaded: None,
            loader: Loader::new(vlm.clone(), cpu, stopwatch),
            visual_tokens: VisualCache::new(budget, settings.visual_cache_bytes.unwrap_or(budget)),
            waiting: VecDeque::new(),
            admitted: Vec::new(),
            running: Vec::new(),
            shortest_first: false,
            vlm,
        }
    }

    fn load(&mut self, step: &Step) -> Result<()> {
        let (tower, decoder) =
            step.load(&self.vlm.checkpoint, self.vlm.grant.quantize, |weights| {
                let loaded = self.vlm.family.load(weights)?;
                weights.expect_all_used().map(|()| loaded)
            })?;
        let grant = &self.vlm.grant;
        let graphs = Graphs::new(step.kernels, grant.graph_bytes, self.observer.clone());
        let model = ModelRunner::new(decoder, grant, graphs);
        self.loaded = Some((tower, model));
        Ok(())
    }

    fn model(&mut self) -> &mut ModelRunner {
        &mut self.loaded.as_mut().expect("a step loads first").1
    }

    fn has_started(&self) -> bool {
        !self.admitted.is_empty() || !self.running.is_empty()
    }

    fn receive(&mut self) {
        let mut may_be_unwanted = false;
        while let Ok(job) = self.jobs.try_recv() {
            match job {
                VlmJob::Generate(submission) => self.waiting.push_back(Request::new(submission)),
                VlmJob::Pixels(key, Some(Err(error))) => {
                    self.loader.set(key, None);
                    self.fail(|request| request.keys().any(|own| own == key), error);
                }
                VlmJob::Pixels(key, staged) => self.loader.set(key, staged.and_then(Result::ok)),
                VlmJob::LoaderDone => {
                    self.loader.thread_ended();
                    may_be_unwanted = true;
                }
            }
        }
        let is_cancelled = |request: &Request| request.submission.cancellation.is_cancelled();
        while self.remove(is_cancelled).is_some() {
            may_be_unwanted = true;
        }
        if may_be_unwanted {
            self.drop_unwanted_pixels();
        }
    }

    fn drop_unwanted_pixels(&mut self) {
        let requests = self.admitted.iter().chain(&self.waiting);
        self.loader
            .retain(&requests.flat_map(Request::keys).collect());
    }

    /// Takes out the oldest request that `chosen` picks, of those that the decoder has not got yet.
    fn remove(&mut self, chosen: impl Fn(&Request) -> bool) -> Option<Request> {
        if let Some(index) = self.admitted.iter().position(&chosen) {
            self.visual_tokens.release(self.admitted[index].keys());
            return Some(self.admitted.remove(index));
        }
        self.waiting.remove(self.waiting.iter().position(chosen)?)
    }

    /// Others that need what it failed on will try that again, and get errors of their own.
    fn fail(&mut self, chosen: impl Fn(&Request) -> bool, error: Error) {
        if let Some(request) = self.remove(chosen) {
            _ = request.submission.progress.send(Err(error));
        }
        self.drop_unwanted_pixels();
    }

    /// What the tower needs for the request's largest view beyond the memory of the KV pool and the
    /// graphs, if the granted activations are too few for it.
    fn oversized(&self, request: &Request) -> Option<u64> {
        let grant = &self.vlm.grant;
        let unencoded = (request.views.iter()).filter(|it| !self.visual_tokens.is_encoded(it.key));
        let bytes = grant.pass_bytes(unencoded.map(|wanted| wanted.view.tokens()).max()?);
        (bytes > grant.activation_bytes)
            .then(|| bytes.saturating_sub(grant.kv_cache_bytes + grant.graph_bytes))
    }

    /// Admits requests in order while their visual tokens fit, and says whether it admitted any.
    /// One without images needs no room, so it passes those that wait for some.
    fn admit(&mut self, step: &Step) -> bool {
        let (before, mut index) = (self.waiting.len(), 0);
        let mut is_exclusive = self
            .admitted
            .first()
            .is_some_and(|it| self.oversized(it).is_some());
        while !is_exclusive
            && let Some(request) = self
                .waiting
                .get(index)
                .filter(|it| step.admits(it.submission.arrival))
        {
            if index > 0 && !request.views.is_empty() {
                index += 1;
                continue;
            }
            is_exclusive = self.oversized(request).is_some();
            if is_exclusive && (self.has_started() || !step.has_room) {
                break;
            }
            let bytes = self.vlm.grant.visual_bytes_per_token;
            let views = (request.views.iter()).map(|it| (it.key, it.view.tokens() as u64 * bytes));
            let Some(new) = self.visual_tokens.reserve(views) else {
                index += 1;
                continue;
            };
            let mut request = self.waiting.remove(index).expect("it was just read");
            let missing =
                (request.views.iter()).filter(|it| !self.visual_tokens.is_encoded(it.key));
            request.missing = missing.cloned().collect();
            request.counts = (request.missing.len(), new);
            if !request.missing.is_empty() {
                request.report();
            }
            self.admitted.push(request);
            if is_exclusive {
                self.model().free_pool();
            }
        }
        self.waiting.len() < before
    }

    /// The views for one pass of the tower: of one size, and with their pixels ready.
    fn batch(&self, step: &Step, tokens: usize) -> Vec<Wanted> {
        let grant = &self.vlm.grant;
        let missing = in_order(&self.admitted, self.shortest_first).flat_map(|it| &it.missing);
        let mut seen = HashSet::new();
        let mut ready =
            missing.filter(|it| self.loader.staged(it.key).is_some() && seen.insert(it.key));
        let Some(first) = ready.next() else {
            return Vec::new();
        };
        let fitting = (grant.activation_bytes - grant.scratch_bytes) / grant.pass_bytes_per_token;
        // One image fills a CPU.
        let most = match step.kernels.is_gpu() {
            true => (tokens.min(fitting as usize) / first.view.tokens()).clamp(1, step.batch),
            false => 1,
        };
        let alike =
            ready.filter(|it| (it.view.size, it.view.grid) == (first.view.size, first.view.grid));
        std::iter::once(first)
            .chain(alike)
            .take(most)
            .cloned()
            .collect()
    }

    /// One pass of the tower. Gives the number of visual tokens that it worked on.
    fn encode(&mut self, step: &Step, tokens: usize) -> Result<usize> {
        let batch = self.batch(step, tokens);
        let Some(((tower, _), first)) = self.loaded.as_ref().zip(batch.first()) else {
            return Ok(0);
        };
        let forward = || -> Result<Vec<Tensor>> {
            let _span = debug_span!(
                "step",
                model = self.vlm.grant.name,
                stage = "vision",
                batch = batch.len(),
                tokens = batch.len() * first.view.tokens(),
            )
            .entered();
            let staged = batch
                .iter()
                .filter_map(|wanted| self.loader.staged(wanted.key));
            let all = tower.forward(&Staged::upload(staged, step.kernels)?)?;
            // Copies, so that evicting one view frees its memory.
            let views = all.chunk(batch.len(), 0)?.into_iter();
            Ok(views
                .map(|view| view.force_contiguous())
                .collect::<Result<_, _>>()?)
        };
        match step.stopwatch.time(|stage| &mut stage.vision, forward) {
            Ok(encoded) => {
                for (wanted, tokens) in batch.iter().zip(encoded) {
                    self.visual_tokens.fill(wanted.key, tokens);
                    self.loader.set(wanted.key, None);
                }
            }
            Err(error) => {
                let error = step.blame(error, batch.len())?;
                self.fail(|request| request.keys().any(|key| key == first.key), error);
            }
        }
        for request in &mut self.admitted {
            let before = request.missing.len();
            (request.missing).retain(|wanted| !self.visual_tokens.is_encoded(wanted.key));
            if request.missing.len() < before {
                request.report();
            }
        }
        self.shortest_first ^= true;
        Ok(batch.len() * first.view.tokens())
    }

    /// Gives the decoder the requests whose views are all encoded.
    fn hand_over(&mut self) {
        let ready = Vec::from_iter(self.admitted.extract_if(.., |it| it.missing.is_empty()));
        for request in ready {
            let submission = &request.submission;
            let run = |run: &Run| {
                let (key, view) = &submission.views[run.view];
                let tokens = self.visual_tokens.get(*key).expect("none is missing");
                Ok(VisualRun {
                    span: run.span.clone(),
                    columns: view.grid.0,
                    time_step: view.time_step,
                    rows: tokens.narrow(0, run.offset, run.span.len())?,
                })
            };
            let runs = match submission.runs.iter().map(run).collect() {
                Ok(runs) => runs,
                Err(error) => {
                    self.visual_tokens.release(request.keys());
                    _ = submission.progress.send(Err(error));
                    continue;
                }
            };
            let spatial = self.vlm.family.decoder().has_spatial_positions();
            let multimodal = Arc::new(MultimodalEmbeddings::new(runs, spatial));
            self.running.push(Running {
                arrival: submission.arrival,
                caller: submission.caller,
                keys: request.keys().collect(),
                sequences: Arc::downgrade(&multimodal),
            });
            self.model()
                .add(*request.submission, multimodal, request.counts.1);
        }
    }

    /// Whether each running request's caller has others being encoded, and none that waits for room.
    fn callers_are_busy(&self) -> bool {
        let mut busy =
            HashSet::<ThreadId>::from_iter(self.admitted.iter().map(|it| it.submission.caller));
        for request in &self.waiting {
            busy.remove(&request.submission.caller);
        }
        self.running.iter().all(|it| busy.contains(&it.caller))
    }
}
