//! Results do not depend on how much memory there is, or on whether allocations fail.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use vlrig_kernels::gpu::Command;
use vlrig_models::{
    Engine, Event, Generation, Part, PixelBox, Request, Role, SegmentPrompt, Settings,
    SpeechOptions,
};

use crate::emulator::short_of_memory;
use crate::gpu::{EMULATED_BYTES, emulated_engine};
use crate::support::{fixture, image, model, tiny_model};

fn every_kind(vlm: &str) -> Settings {
    let mut settings = tiny_model(vlm);
    settings.set_model(Role::SpeechModel, model("tiny/whisper"));
    settings.set_model(Role::Segmenter, model("tiny/sam"));
    settings.set_model(Role::OcrModel, model("tiny/paddleocr-vl"));
    for role in [Role::Grounder, Role::DepthModel, Role::CameraModel] {
        settings.set_model(role, "none");
    }
    settings
}

fn captions(
    engine: &Engine,
    frames: impl Iterator<Item = usize>,
    tokens: usize,
) -> Vec<Generation> {
    let clip = engine.open(&fixture("clip.mp4")).unwrap();
    let start = |frame| {
        let parts = vec![
            Part::Image(clip.image(frame).unwrap()),
            Part::Text("What is it?".into()),
        ];
        engine
            .start_generating(&Request::new(parts, tokens))
            .unwrap()
    };
    let tickets = Vec::from_iter(frames.map(start));
    tickets.into_iter().map(|it| it.wait().unwrap()).collect()
}

/// What each kind of model gives: all at once, or else one request at a time.
fn results(engine: &Engine, at_once: bool) -> Vec<String> {
    let picture = image(engine, "pictures/wide.png", 0);
    let calls: [&(dyn Fn() -> String + Sync); 5] = [
        &|| {
            let batch = if at_once { 6 } else { 1 };
            let replies = (0..6)
                .step_by(batch)
                .flat_map(|first| captions(engine, first..first + batch, 8));
            format!("{:?}", Vec::from_iter(replies.map(|it| it.token_ids)))
        },
        &|| {
            let embeddings = engine.embed_images(std::slice::from_ref(&picture)).unwrap();
            format!("{:?}", engine.vectors(&embeddings).unwrap())
        },
        &|| {
            let recording = engine.open(&fixture("speech/short.opus")).unwrap();
            engine
                .transcribe(&recording, &SpeechOptions::default())
                .unwrap()
                .text
        },
        &|| {
            let cue = SegmentPrompt::from(PixelBox::from([5.0, 5.0, 60.0, 40.0]));
            let found = engine.segment(&picture, &[cue]).unwrap();
            format!("{:?}", found.objects[0].mask.as_ref().unwrap().runs())
        },
        &|| engine.ocr(&picture, 6).unwrap().text,
    ];
    if !at_once {
        return calls.map(|call| call()).into();
    }
    thread::scope(|scope| {
        calls
            .map(|call| scope.spawn(call))
            .map(|it| it.join().unwrap())
    })
    .into()
}

#[test]
fn models_that_take_turns_give_what_they_give_with_room() {
    let expected = results(&Engine::new(every_kind("qwen3-vl")).unwrap(), true);
    let (mut settings, unloaded) = (every_kind("qwen3-vl"), Arc::new(AtomicUsize::new(0)));
    let counter = unloaded.clone();
    settings.observer = Arc::new(move |event| {
        let is_unloading = matches!(event, Event::Warning(text) if text.starts_with("unloaded"));
        counter.fetch_add(is_unloading.into(), Ordering::Relaxed);
    });
    let device = vlrig_models::DeviceInfo::of(settings.device).unwrap();
    let plan = vlrig_models::plan_memory(settings.clone(), device, false).unwrap();
    settings.model_memory_bytes = plan.models.iter().map(|grant| grant.weights_bytes).max();
    settings.kv_cache_bytes = Some(1 << 17);
    let engine = Engine::new(settings).unwrap();
    for _ in 0..2 {
        assert_eq!(results(&engine, true), expected);
    }
    assert!(unloaded.load(Ordering::Relaxed) >= 2);
}

#[test]
fn work_that_runs_out_of_memory_is_repeated_with_the_same_results() {
    for (seed, vlm) in [(1, "qwen3-vl"), (2, "qwen3.5")] {
        // One at a time, because in BF16 the rounding follows what else is in a batch.
        let expected = results(&emulated_engine(every_kind(vlm), |_, _| {}).0, false);
        let (random, failures) = (
            Mutex::new(StdRng::seed_from_u64(seed)),
            Arc::new(AtomicUsize::new(0)),
        );
        let (mut settings, counter) = (every_kind(vlm), failures.clone());
        settings.memory_bytes = Some(EMULATED_BYTES);
        let kernels = short_of_memory(
            |_, _| {},
            move || {
                // Fewer in all than the tries that one job gets.
                let fails = random.lock().unwrap().random_bool(0.015)
                    && counter.load(Ordering::Relaxed) < 20;
                counter.fetch_add(fails.into(), Ordering::Relaxed);
                fails
            },
        );
        assert_eq!(
            results(&Engine::with_kernels(settings, kernels).unwrap(), false),
            expected,
            "{vlm}"
        );
        assert!(failures.load(Ordering::Relaxed) >= 10, "{vlm}");
    }
}

#[test]
fn a_request_that_cannot_get_memory_fails_and_the_next_one_works() {
    let (is_full, mut settings) = (Arc::new(AtomicUsize::new(1)), tiny_model("qwen3-vl"));
    let watched = is_full.clone();
    settings.memory_bytes = Some(EMULATED_BYTES);
    let kernels = short_of_memory(|_, _| {}, move || watched.load(Ordering::Relaxed) > 0);
    let (engine, request) = (
        Engine::with_kernels(settings, kernels).unwrap(),
        Request::new(vec![Part::Text("Hi".into())], 2),
    );
    let error = engine.generate(&request).unwrap_err();
    assert!(
        !error.is_request_fault() && error.to_string().contains("ran out of memory"),
        "{error}"
    );
    is_full.store(0, Ordering::Relaxed);
    assert_eq!(engine.generate(&request).unwrap().token_ids.len(), 2);
}

#[test]
fn captions_that_are_asked_together_share_their_steps() {
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    let (engine, _) = emulated_engine(tiny_model("qwen3-vl"), |command, _| {
        let samples = matches!(
            command,
            Command::Kernel {
                kernel: vlrig_kernels::gpu::Kernel::Sample(_),
                ..
            }
        );
        STEPS.fetch_add(samples.into(), Ordering::Relaxed);
    });
    let replies = captions(&engine, 0..24, 6);
    assert!(replies.iter().all(|reply| reply.usage.images_encoded == 1));
    // One at a time they would take 144, and joining one a step, 29.
    assert!(STEPS.load(Ordering::Relaxed) <= 18, "{STEPS:?}");
}

#[test]
fn the_plan_does_not_depend_on_what_loads_first() {
    let tokens = |listens_first: bool| {
        let mut settings = every_kind("qwen3-vl");
        settings.memory_bytes = Some(24 << 20);
        let engine = Engine::new(settings).unwrap();
        if listens_first {
            let recording = engine.open(&fixture("speech/short.opus")).unwrap();
            engine
                .transcribe(&recording, &SpeechOptions::default())
                .unwrap();
            engine
                .ocr(&image(&engine, "pictures/wide.png", 0), 2)
                .unwrap();
        }
        engine.kv_cache_tokens().unwrap()
    };
    let unlimited = Engine::new(every_kind("qwen3-vl"))
        .unwrap()
        .kv_cache_tokens()
        .unwrap();
    assert!(tokens(true) == tokens(false) && tokens(true) < unlimited);
}
