//! The engine on an emulated GPU: graphs, and what happens when a graph or a kernel is wrong.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use vlrig_kernels::Kernels;
use vlrig_kernels::gpu::{Command, Gemm};
use vlrig_models::{Engine, Event, Part, Request, Settings};

use crate::emulator::emulated;
use crate::support::{image, tiny_model};

pub const EMULATED_BYTES: u64 = 320 << 20;

#[derive(Default)]
pub struct Observed {
    warnings: Mutex<Vec<String>>,
    replayed: AtomicUsize,
}

impl Observed {
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().unwrap().clone()
    }

    /// How many commands graphs have run.
    pub fn replayed(&self) -> usize {
        self.replayed.load(Ordering::Relaxed)
    }
}

fn observe(settings: &mut Settings, tap: fn(&mut Command, bool)) -> (Kernels, Arc<Observed>) {
    // An emulated pool is real memory of the host.
    settings.memory_bytes = Some(EMULATED_BYTES);
    let observed = Arc::<Observed>::default();
    let (counter, listener) = (observed.clone(), observed.clone());
    let kernels = emulated(move |command, in_graph| {
        counter
            .replayed
            .fetch_add(in_graph.into(), Ordering::Relaxed);
        tap(command, in_graph);
    });
    settings.observer = Arc::new(move |event| {
        if let Event::Warning(message) = event {
            listener.warnings.lock().unwrap().push(message.into());
        }
    });
    (kernels, observed)
}

pub fn emulated_engine(
    mut settings: Settings,
    tap: fn(&mut Command, bool),
) -> (Engine, Arc<Observed>) {
    let (kernels, observed) = observe(&mut settings, tap);
    (Engine::with_kernels(settings, kernels).unwrap(), observed)
}

/// Three replies at once that end at different times and cross a page, one of them sampled under a
/// penalty. Their first steps are padded to a graph of four.
fn replies(engine: &Engine) -> Vec<Vec<f32>> {
    let start = |(words, max_tokens, temperature)| {
        let mut request = Request::new(vec![Part::Text("a cat, ".repeat(words))], max_tokens);
        request.sampling.temperature = temperature;
        request.sampling.repetition_penalty = 1.0 + temperature;
        engine.start_generating(&request).unwrap()
    };
    [(1, 36, 0.0), (5, 9, 0.7), (9, 20, 0.0)]
        .map(start)
        .map(|ticket| ticket.wait().unwrap().logprobs)
        .into()
}

#[test]
fn graphs_change_no_bit_and_a_wrong_one_is_dropped() {
    for name in ["qwen3-vl", "gemma4"] {
        let (engine, sound) = emulated_engine(tiny_model(name), |_, _| {});
        let (spoilt_engine, spoilt) = emulated_engine(tiny_model(name), |command, in_graph| {
            if let (Command::Gemm(Gemm { inputs, .. }), true) = (command, in_graph) {
                *inputs /= 2;
            }
        });
        assert_eq!(replies(&engine), replies(&spoilt_engine), "{name}");
        assert!(
            sound.warnings().is_empty() && sound.replayed() > 20 * spoilt.replayed(),
            "{name}"
        );
        assert!(
            matches!(&spoilt.warnings()[..], [only] if only.contains("GRAPHS ARE OFF")),
            "{name}"
        );
    }
}

#[test]
fn a_replaced_kernel_is_announced_and_never_launched() {
    let ask = |engine: Engine| {
        let parts = vec![
            Part::Image(image(&engine, "pictures/wide.png", 0)),
            Part::Text("What?".into()),
        ];
        engine.generate(&Request::new(parts, 3)).unwrap().logprobs[0]
    };
    let mut settings = tiny_model("qwen3-vl");
    let (kernels, observed) = observe(&mut settings, |command, _| {
        assert!(
            !matches!(command, Command::Kernel { kernel, .. } if kernel.name().starts_with("attend"))
        )
    });
    let kernels = kernels.replacing(&[vlrig_kernels::Operation::Attention]);
    let gap = ask(Engine::with_kernels(settings, kernels).unwrap())
        - ask(Engine::new(tiny_model("qwen3-vl")).unwrap());
    assert!(gap.abs() < 0.15, "{gap}");
    assert!(matches!(&observed.warnings()[..], [only] if only.contains("attention DISAGREES")));
}
