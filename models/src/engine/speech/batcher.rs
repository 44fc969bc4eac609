//! Decodes the windows of all callers together. They join in the order that they came, and leave
//! as they finish.

use std::collections::VecDeque;
use std::sync::mpsc::Sender;

use rayon::prelude::*;
use vlrig_kernels::Kernels;

use super::reading::{Heard, Reading};
use crate::checkpoint::Weights;
use crate::engine::residents::Loaded;
use crate::engine::timings::Stopwatch;
use crate::engine::{DeviceInfo, Settings};
use crate::whisper::{AudioEncoder, Decoder, Pool, Turn, Whisper};
use crate::{Error, Result};

type Outcome = Result<Option<Heard>>;

pub struct Window {
    pub reading: Reading,
    /// How much of it is sound, and not padding.
    pub ticks: usize,
    /// Gets `None` if the window holds no speech.
    pub result: Sender<Outcome>,
}

pub struct SpeechBatcher {
    encoder: AudioEncoder,
    decoder: Decoder,
    pool: Pool,
    /// With their mel features.
    waiting: VecDeque<(Vec<f32>, Window)>,
    /// By slot in the pool.
    running: Vec<Option<Window>>,
}

/// Beyond this, a step's time goes to each window's own keys and not to the weights that they share.
pub fn most_windows(settings: &Settings, kernels: &Kernels) -> usize {
    let most = if kernels.is_gpu() { 16 } else { 6 };
    settings.max_batch.unwrap_or(most).clamp(1, most)
}

impl Loaded for SpeechBatcher {
    fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.iter().all(Option::is_none)
    }

    fn step(&mut self, stopwatch: &Stopwatch) {
        let ended = stopwatch.time(|stage| &mut stage.transcribe, || self.advance());
        // Only now, so that a caller who has its result finds this step in the timings.
        for (caller, heard) in ended {
            let _ = caller.send(heard);
        }
    }
}

impl SpeechBatcher {
    pub fn load(whisper: &Whisper, weights: &Weights, settings: &Settings) -> Result<Self> {
        let (encoder, decoder) = whisper.load(weights)?;
        let spare = DeviceInfo::read(weights.kernels.device())?.free_bytes as usize / 8;
        let slots =
            (spare / decoder.slot_bytes()).clamp(1, most_windows(settings, weights.kernels));
        Ok(Self {
            pool: decoder.pool(slots)?,
            encoder,
            decoder,
            waiting: VecDeque::new(),
            running: (0..slots).map(|_| None).collect(),
        })
    }

    pub fn add(&mut self, mel: Vec<f32>, window: Window) {
        self.waiting.push_back((mel, window));
    }

    /// Encodes at most one window and decodes one token of each, so that other work waits little.
    /// Gives the windows that have ended.
    fn advance(&mut self) -> Vec<(Sender<Outcome>, Outcome)> {
        if let Err(error) = self.admit().and_then(|()| self.decode()) {
            return (self.running.iter_mut().filter_map(Option::take))
                .map(|window| (window.result, Err(Error::Device(error.to_string()))))
                .collect();
        }
        let mut ended = Vec::new();
        for (slot, window) in self.running.iter_mut().enumerate() {
            if let Some(window) = window.take_if(|window| window.reading.is_finished()) {
                let align = |rows: &_| self.decoder.affinity(rows, &self.pool, slot, window.ticks);
                ended.push((window.result, window.reading.finish(align)));
            }
        }
        ended
    }

    fn admit(&mut self) -> Result<()> {
        if let Some(slot) = self.running.iter().position(Option::is_none)
            && let Some((mel, window)) = self.waiting.pop_front()
        {
            self.running[slot] = Some(window);
            self.decoder
                .listen(&self.encoder.forward(mel)?, &self.pool, slot)?;
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<()> {
        let (mut turns, mut readings) = (Vec::new(), Vec::new());
        for (slot, window) in self.running.iter_mut().enumerate() {
            if let Some(Window { reading, .. }) = window {
                let (token, position) = reading.next_input();
                turns.push(Turn {
                    slot,
                    token,
                    position,
                });
                readings.push(reading);
            }
        }
        let outputs = self.decoder.step(&turns, &self.pool)?;
        let (mut rows, mut choosing) = (Vec::new(), Vec::new());
        for (index, reading) in readings.into_iter().enumerate() {
            let row = outputs.narrow(0, index, 1)?;
            if reading.advance(&row) {
                rows.push(row);
                choosing.push(reading);
            }
        }
        if !rows.is_empty() {
            choosing
                .into_par_iter()
                .zip(self.decoder.logits(&rows)?)
                .try_for_each(|(reading, logits)| reading.choose(logits))?;
        }
        Ok(())
    }
}
