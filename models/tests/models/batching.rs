//! Seeded properties: batched = alone, chunked = whole and cached = fresh, in every family.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use vlrig_models::{Engine, Generation, Part, Request, Settings, Source};

use crate::support::{fixture, tiny_model};

const FAMILIES: [&str; 6] = [
    "smolvlm",
    "qwen3-vl",
    "qwen3.5",
    "gemma3",
    "gemma4",
    "gemma4-variant",
];

fn clip() -> Source {
    Engine::new(Settings::new("", ""))
        .unwrap()
        .open(&fixture("clip.mp4"))
        .unwrap()
}

/// Requests of unequal lengths that often share their opening, their images or everything.
fn requests(random: &mut StdRng, clip: &Source) -> Vec<Request> {
    let request = |_| {
        let mut parts = vec![Part::Text(
            "a photo of a cat, ".repeat(random.random_range(0..2) * 9),
        )];
        let frames: Vec<_> = (0..random.random_range(0..4))
            .map(|step| clip.image(step * 9 + random.random_range(0..2)).unwrap())
            .collect();
        match random.random_bool(0.25) && !frames.is_empty() {
            true => parts.push(Part::Video(frames)),
            false => parts.extend(frames.into_iter().map(Part::Image)),
        }
        parts.push(Part::Text(
            ["What is it? ", "Describe the rocket. "][random.random_range(0..2)]
                .repeat(random.random_range(1..9)),
        ));
        let mut request = Request::new(parts, random.random_range(1..45));
        (request.sampling.temperature, request.sampling.seed) =
            ([0.0, 0.8][random.random_range(0..2)], random.random());
        request
    };
    (0..10).map(request).collect()
}

/// On an engine that has seen nothing, in one step.
fn alone(name: &str, request: &Request) -> Generation {
    let mut settings = tiny_model(name);
    settings.step_tokens = Some(usize::MAX / 2);
    Engine::new(settings).unwrap().generate(request).unwrap()
}

#[track_caller]
pub fn assert_same(got: &Generation, expected: &Generation, case: &str) {
    assert_eq!(got.token_ids, expected.token_ids, "{case}");
    assert!(
        got.logprobs
            .iter()
            .zip(&expected.logprobs)
            .all(|(a, b)| (a - b).abs() < 1e-3),
        "{case}"
    );
}

/// The settings under which the KV cache holds at least `tokens`, and not much more.
pub fn with_room_for(name: &str, tokens: usize) -> Settings {
    let mut settings = tiny_model(name);
    settings.kv_cache_bytes = Some(1 << 20);
    let held = Engine::new(settings.clone())
        .unwrap()
        .kv_cache_tokens()
        .unwrap();
    settings.kv_cache_bytes = Some(((tokens + 64) << 20) as u64 / held as u64);
    settings
}

#[test]
fn batching_chunking_and_caching_change_no_reply() {
    let clip = clip();
    for (name, seed) in FAMILIES.into_iter().flat_map(|name| [(name, 0), (name, 1)]) {
        let mut random = StdRng::seed_from_u64(seed);
        let requests = requests(&mut random, &clip);
        let expected: Vec<_> = requests
            .iter()
            .map(|request| alone(name, request))
            .collect();
        let longest = expected
            .iter()
            .map(|reply| reply.usage.prompt_token_ids.len() + reply.token_ids.len())
            .max()
            .unwrap();

        let mut reused = Vec::new();
        for cramped in [false, true] {
            let mut settings = if cramped {
                with_room_for(name, longest)
            } else {
                tiny_model(name)
            };
            settings.step_tokens = Some(random.random_range(3..70));
            settings.visual_cache_bytes = cramped.then_some(20_000);
            let engine = Engine::new(settings).unwrap();
            for round in 0..2 {
                let tickets: Vec<_> = requests
                    .iter()
                    .map(|request| engine.start_generating(request).unwrap())
                    .collect();
                let replies: Vec<_> = tickets
                    .into_iter()
                    .map(|ticket| ticket.wait().unwrap())
                    .collect();
                for (index, (got, expected)) in replies.iter().zip(&expected).enumerate() {
                    assert_same(
                        got,
                        expected,
                        &format!(
                            "{name}, seed {seed}, cramped {cramped}, round {round}, request {index}"
                        ),
                    );
                }
                reused.push(
                    replies
                        .iter()
                        .map(|reply| reply.usage.reused_tokens)
                        .sum::<usize>(),
                );
            }
        }
        // With room, the second round finds every full page; without, some were evicted.
        let whole_pages: usize = expected
            .iter()
            .map(|reply| (reply.usage.prompt_token_ids.len() - 1) / 32 * 32)
            .sum();
        assert!(
            reused[1] == whole_pages && reused[3] < whole_pages,
            "{name}, seed {seed}: {reused:?} of {whole_pages}"
        );
    }
}

#[test]
fn prompts_that_differ_only_in_an_image_share_nothing_from_there_on() {
    let clip = clip();
    for name in FAMILIES {
        let mut random = StdRng::seed_from_u64(7);
        let engine = Engine::new(tiny_model(name)).unwrap();
        for trial in 0..4 {
            let opening = format!("{trial} {}", "a cat, ".repeat(random.random_range(0..25)));
            let request = |frame: usize, question: &str| {
                let parts = vec![
                    Part::Text(opening.clone()),
                    Part::Image(clip.image(frame).unwrap()),
                    Part::Text("the cup, ".repeat(20) + question),
                ];
                Request::new(parts, 4)
            };
            let text_only = engine
                .generate(&Request::new(vec![Part::Text(opening.clone())], 1))
                .unwrap()
                .usage
                .prompt_token_ids;
            let first = engine.generate(&request(0, "Why?")).unwrap();
            let other = engine.generate(&request(1 + trial, "Why?")).unwrap();
            assert_eq!(first.usage.prompt_token_ids, other.usage.prompt_token_ids);
            // The opening alone, with the template's closing tokens, reaches past the image's start.
            assert!(
                other.usage.reused_tokens <= text_only.len(),
                "{name}: {:?}",
                other.usage
            );
            assert_ne!(first.logprobs, other.logprobs);
            assert_same(&other, &alone(name, &request(1 + trial, "Why?")), name);

            let again = engine
                .generate(&request(0, "And how many are there?"))
                .unwrap()
                .usage;
            let shared = again
                .prompt_token_ids
                .iter()
                .zip(&first.usage.prompt_token_ids)
                .take_while(|(a, b)| a == b)
                .count();
            assert!(
                again.images_encoded == 0 && again.reused_tokens <= shared,
                "{name}: {again:?}"
            );
            assert!(
                name == "qwen3.5" || again.reused_tokens == shared / 32 * 32,
                "{name}: {again:?}"
            );
        }
    }
}

#[test]
fn a_recurrent_model_resumes_where_the_frames_end() {
    let (clip, engine) = (clip(), Engine::new(tiny_model("qwen3.5")).unwrap());
    let ask = |question: &str| {
        let frames = (0..12).map(|index| Part::Image(clip.image(index).unwrap()));
        engine
            .generate(&Request::new(
                frames.chain([Part::Text(question.repeat(30))]).collect(),
                2,
            ))
            .unwrap()
            .usage
    };
    let (first, second) = (ask("What? "), ask("Describe it. "));
    assert!(
        first.visual_tokens > 64 && second.reused_tokens + 32 > first.visual_tokens,
        "{second:?}"
    );
}

#[test]
fn a_request_too_long_for_the_pool_fails_alone() {
    let engine = Engine::new(with_room_for("smolvlm", 64)).unwrap();
    let start = |words: usize| {
        engine
            .start_generating(&Request::new(vec![Part::Text("a cat, ".repeat(words))], 3))
            .unwrap()
    };
    let (before, long, after) = (start(2), start(200), start(3));
    let error = long.wait().unwrap_err();
    assert!(
        !error.is_request_fault() && error.to_string().contains("kv_cache_mib"),
        "{error}"
    );
    assert!(before.wait().is_ok() && after.wait().is_ok());
}
