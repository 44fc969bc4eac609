//! Takes a recording through the model, a window at a time.
//!
//! No window is prompted with the text before it, so the stretches between pauses decode side by
//! side, and one mistake cannot spread. Only a few windows' features exist at once.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use vlrig_media::Samples;

use super::SpeechModel;
use super::decoding::{Verdict, WindowDecoding};
use super::language::{Detection, Drafts, doubtful, main_language};
use super::vad::Voice;
use super::words::{self, Draft};
use crate::arch::speech::{TICK_SAMPLES, TICKS_PER_SECOND};
use crate::engine::{Pending, Window, pending};
use crate::pipelines::bookmark::Bookmark;
use crate::pipelines::context::Context;
use crate::types::{Event, Result, Transcript, Unit};

/// A window whose peak is lower is amplified to this, because Whisper's features follow the level.
const MIN_PEAK: f32 = 0.1;
/// Less sound than this after the last timestamp is the end of the word before it.
const MIN_REMAINDER: usize = TICKS_PER_SECOND / 2;

/// How far a transcription has come.
#[derive(Serialize, Deserialize)]
struct Place<'a> {
    /// The ticks still to be heard.
    waiting: VecDeque<Range<usize>>,
    drafts: Cow<'a, Drafts>,
}

pub fn transcribe(
    context: &Context,
    model: &Arc<SpeechModel>,
    samples: &Samples,
    language: Option<String>,
    bookmark: &mut Bookmark,
) -> Result<Transcript> {
    let window = model.family.window_ticks();
    let voice = context.time(|stage| &mut stage.prepare_sound, || Voice::find(samples))?;
    let mut waiting = VecDeque::from(voice.stretches(window));
    if waiting.is_empty() {
        return Ok(Transcript::default());
    }
    let ticks = |stretches: &VecDeque<Range<usize>>| stretches.iter().map(Range::len).sum();
    let (total, mut drafts): (usize, _) = (ticks(&waiting), Drafts::new());
    if let Some(place) = bookmark.read::<Place>() {
        (waiting, drafts) = (place.waiting, place.drafts.into_owned());
    }
    let report = |left: usize| {
        let seconds = total.div_ceil(TICKS_PER_SECOND);
        (context.settings.observer)(Event::Progress {
            task: "Transcribing seconds of speech",
            done: (total.saturating_sub(left) * seconds / total) as u64,
            total: seconds as u64,
            unit: Unit::Seconds,
        })
    };
    report(ticks(&waiting));
    let recording = Recording {
        context,
        model,
        samples,
        voice,
    };
    recording.hear(
        waiting,
        language.as_deref(),
        &mut drafts,
        |waiting, drafts| {
            if !waiting.is_empty() {
                report(ticks(&waiting));
                bookmark.save_if_due(|| Place {
                    waiting,
                    drafts: Cow::Borrowed(drafts),
                });
            }
        },
    )?;
    if let Some(main) = main_language(drafts.values().flat_map(|(_, segments)| segments)) {
        let again = doubtful(&drafts, &main);
        for ticks in &again {
            drafts.remove(&ticks.start);
        }
        recording.hear(again.into(), Some(&main), &mut drafts, |_, _| {})?;
    }
    report(0);
    let segments = drafts.into_values().flat_map(|(_, segments)| segments);
    Ok(words::join(segments.collect()))
}

struct Recording<'a> {
    context: &'a Context,
    model: &'a Arc<SpeechModel>,
    samples: &'a Samples,
    voice: Voice,
}

impl Recording<'_> {
    /// Adds the stretches in `waiting` to `drafts`. After each window, `note` is told what is left.
    fn hear(
        &self,
        mut waiting: VecDeque<Range<usize>>,
        language: Option<&str>,
        drafts: &mut Drafts,
        mut note: impl FnMut(VecDeque<Range<usize>>, &Drafts),
    ) -> Result<()> {
        let (model, voice, mut running) = (self.model, &self.voice, VecDeque::new());
        let window = model.family.window_ticks();
        loop {
            while running.len() < model.slots
                && let Some(stretch) = waiting.pop_front()
            {
                let span = stretch.start..stretch.end.min(stretch.start + window);
                let pending = self.start(&span, language)?;
                running.push_back((span, stretch.end, pending));
            }
            let Some((span, stretch_end, pending)) = running.pop_front() else {
                return Ok(());
            };
            // The first time, this loads while the engine's thread loads the weights.
            let tokenizer = model.tokenizer()?;
            let mut resume = span.end;
            match pending.wait(&self.context.cancellation)? {
                Verdict::NoSpeech => {}
                Verdict::Mixed(changes) => {
                    let mut end = stretch_end;
                    for tick in changes.into_iter().rev().chain([0]) {
                        waiting.push_front(span.start + tick..end);
                        end = span.start + tick;
                    }
                    continue;
                }
                Verdict::Speech(mut heard) => {
                    let impression = heard.impression.take();
                    let mut draft = Draft::new(heard, span.clone());
                    let closed = draft.last_closed(model.family.tokens());
                    // The model stopped part-way, so what follows its last whole segment is heard again.
                    if let Some((tokens, tick)) = closed
                        && voice.amount(tick..stretch_end) >= MIN_REMAINDER
                    {
                        draft.truncate(tokens, tick);
                        resume = tick;
                    }
                    let segments = draft.segments(model.family.tokens(), &tokenizer, voice)?;
                    let ticks = span.start..resume;
                    let detection = impression.map(|impression| Detection { ticks, impression });
                    drafts.insert(span.start, (detection, segments));
                }
            }
            if voice.amount(resume..stretch_end) > 0 {
                waiting.push_front(resume..stretch_end);
            }
            let begun = running.iter().map(|(span, end, _)| span.start..*end);
            note(begun.chain(waiting.iter().cloned()).collect(), drafts);
        }
    }

    fn start(&self, span: &Range<usize>, language: Option<&str>) -> Result<Pending<Verdict>> {
        let samples = self
            .samples
            .read(span.start * TICK_SAMPLES..span.end * TICK_SAMPLES)?;
        let preprocess = || {
            let peak = samples.iter().fold(1e-6, |peak, x| x.abs().max(peak));
            let gain = (MIN_PEAK / peak).max(1.0);
            self.model.family.preprocess(&samples, gain)
        };
        let features = self
            .context
            .time(|stage| &mut stage.prepare_sound, preprocess);
        let passages = self.voice.passages(span.clone()).into_iter();
        let passages = passages.map(|it| it.start - span.start..it.end - span.start);
        let (result, pending) = pending();
        self.model.queue.push(Window {
            arrival: Instant::now(),
            features,
            sequence: WindowDecoding::new(self.model.clone(), language, passages.collect()),
            ticks: span.len(),
            thins_padding: self.model.thins_padding,
            result,
        });
        Ok(pending)
    }
}
