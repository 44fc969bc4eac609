//! Sampling, stop strings, schemas, scored choices and the reply cache.

use serde_json::{Value, json};
use vlrig_models::{Engine, Finish, Generation, Part, Request, Sampling};

use crate::support::{image, tiny, tiny_model};

fn question(engine: &Engine) -> Vec<Part> {
    vec![
        Part::Image(image(engine, "pictures/wide.png", 0)),
        Part::Text("What is in the picture?".into()),
    ]
}

fn ask(
    engine: &Engine,
    max_tokens: usize,
    adjust: impl FnOnce(&mut Sampling),
) -> vlrig_models::Result<Generation> {
    let mut request = Request::new(question(engine), max_tokens);
    adjust(&mut request.sampling);
    engine.generate(&request)
}

#[test]
fn a_seed_fixes_a_sample_and_penalties_change_it() {
    let engine = Engine::new(tiny()).unwrap();
    let sample = |seed, top_k| {
        ask(&engine, 16, |sampling| {
            (sampling.temperature, sampling.seed, sampling.top_k) = (1.0, seed, top_k)
        })
        .unwrap()
        .token_ids
    };
    assert_eq!(sample(1, 0), sample(1, 0));
    assert_ne!(sample(1, 0), sample(2, 0));
    assert_eq!(sample(1, 1), ask(&engine, 16, |_| {}).unwrap().token_ids);

    let repeats = |reply: Generation| {
        reply.token_ids.len() - std::collections::HashSet::<u32>::from_iter(reply.token_ids).len()
    };
    assert!(repeats(ask(&engine, 100, |_| {}).unwrap()) > 0);
    assert_eq!(
        repeats(ask(&engine, 100, |sampling| sampling.presence_penalty = 100.0).unwrap()),
        0
    );
    assert!(
        ask(&engine, 1, |sampling| sampling.top_p = f32::NAN)
            .unwrap_err()
            .is_request_fault()
    );
}

#[test]
fn a_stop_string_may_span_tokens_and_is_left_out() {
    let engine = Engine::new(tiny()).unwrap();
    let spell = |stop: &[&str]| {
        let stop = stop.iter().map(|stop| stop.to_string()).collect();
        ask(&engine, 60, |sampling| {
            (sampling.schema, sampling.stop) = (Some(json!({"const": "zq 猫xj; zv"})), stop)
        })
        .unwrap()
    };
    let (whole, cut) = (spell(&[]), spell(&["never", "猫xj"]));
    assert_eq!(
        (whole.text.as_str(), cut.text.as_str(), cut.finish),
        ("\"zq 猫xj; zv\"", "\"zq", Finish::Stop)
    );
    assert!(cut.token_ids.len() < whole.token_ids.len());
}

#[test]
fn random_weights_obey_a_schema_in_every_family() {
    let schema = json!({
        "type": "object", "required": ["label", "count", "seen"], "additionalProperties": false,
        "properties": {
            "label": {"enum": ["joy", "anger"]},
            "count": {"type": "integer", "minimum": 3, "maximum": 12},
            "seen": {"type": "array", "items": {"type": "string", "maxLength": 4}, "minItems": 1, "maxItems": 2},
        },
    });
    for name in ["smolvlm", "qwen3-vl", "qwen3.5", "gemma3", "gemma4"] {
        let engine = Engine::new(tiny_model(name)).unwrap();
        for seed in 0..4 {
            let reply = ask(&engine, 200, |sampling| {
                (sampling.schema, sampling.temperature, sampling.seed) =
                    (Some(schema.clone()), 2.0, seed)
            })
            .unwrap();
            let value: Value = serde_json::from_str(&reply.text).unwrap();
            let seen = value["seen"].as_array().unwrap();
            assert!(
                ["joy", "anger"].contains(&value["label"].as_str().unwrap())
                    && (3..=12).contains(&value["count"].as_u64().unwrap()),
                "{value}"
            );
            assert!(
                (1..=2).contains(&seen.len())
                    && seen
                        .iter()
                        .all(|text| text.as_str().unwrap().chars().count() <= 4),
                "{value}"
            );
            assert_eq!(reply.finish, Finish::Stop);
        }
        let refused = ask(&engine, 9, |sampling| {
            sampling.schema = Some(json!({"type": "colour"}))
        })
        .unwrap_err();
        assert!(
            refused.is_request_fault() && refused.to_string().contains("colour"),
            "{refused}"
        );
    }
}

#[test]
fn a_choice_scores_what_generating_it_would() {
    for name in ["smolvlm", "qwen3.5"] {
        let engine = Engine::new(tiny_model(name)).unwrap();
        // No merge in the tiny vocabulary joins digits, so a schema forces the same tokens.
        let choices = ["907", "905", "3", "38", "907"].map(String::from);
        let scores = engine
            .start_scoring(&question(&engine), &choices)
            .unwrap()
            .wait()
            .unwrap();
        for (choice, logprobs) in choices.iter().zip(&scores.logprobs) {
            let forced = ask(&engine, 9, |sampling| {
                sampling.schema = Some(json!({"const": choice.parse::<u32>().unwrap()}))
            })
            .unwrap();
            assert_eq!((&forced.text, logprobs.len()), (choice, choice.len()));
            assert!(
                logprobs
                    .iter()
                    .zip(&forced.logprobs)
                    .all(|(a, b)| (a - b).abs() < 1e-4),
                "{name} {choice}"
            );
        }
    }
}

#[test]
fn the_likeliest_alternatives_start_with_the_greedy_token() {
    let reply = ask(&Engine::new(tiny()).unwrap(), 5, |sampling| {
        sampling.top_logprobs = 3
    })
    .unwrap();
    let firsts: Vec<_> = reply
        .top_logprobs
        .iter()
        .map(|top| (top[0], top.len()))
        .collect();
    assert_eq!(
        firsts,
        reply
            .token_ids
            .into_iter()
            .zip(reply.logprobs)
            .map(|chosen| (chosen, 3))
            .collect::<Vec<_>>()
    );
}

#[test]
fn a_greedy_reply_comes_back_from_disk_only_for_the_same_request() {
    let cache = tempfile::tempdir().unwrap();
    let start = |name| {
        let mut settings = tiny_model(name);
        settings.cache_dir = Some(cache.path().into());
        Engine::new(settings).unwrap()
    };
    let fresh = ask(&start("gemma3"), 6, |_| {}).unwrap();
    let engine = start("gemma3");
    let again = ask(&engine, 6, |sampling| sampling.seed = 5).unwrap();
    assert_eq!(
        (
            fresh.usage.cached,
            again.usage.cached,
            engine.timings().vision
        ),
        (false, true, 0.0)
    );
    assert_eq!(
        (again.text, again.logprobs, again.usage.prompt_token_ids),
        (fresh.text, fresh.logprobs, fresh.usage.prompt_token_ids)
    );

    // Gemma 3 gives every image the same tokens, so only the pixels tell these apart.
    let mut other_image = Request::new(question(&engine), 6);
    other_image.parts[0] = Part::Image(image(&engine, "pictures/tall.png", 0));
    let warm = || ask(&engine, 6, |sampling| sampling.temperature = 0.5);
    let others = [
        engine.generate(&other_image),
        ask(&engine, 7, |_| {}),
        ask(&engine, 6, |sampling| sampling.repetition_penalty = 1.5),
        ask(&start("gemma3-published"), 6, |_| {}),
        warm(),
        warm(),
    ];
    assert_eq!(others.map(|reply| reply.unwrap().usage.cached), [false; 6]);
    let score = || {
        engine
            .start_scoring(&question(&engine), &["a".into(), "cat".into()])
            .unwrap()
            .wait()
            .unwrap()
    };
    let (first, second) = (score(), score());
    assert_eq!(
        (first.usage.cached, second.usage.cached, first.logprobs),
        (false, true, second.logprobs)
    );
}

#[test]
fn control_tokens_in_a_question_stay_text() {
    let engine = Engine::new(tiny()).unwrap();
    let ask = |texts: &[&str]| {
        let parts = texts
            .iter()
            .map(|text| Part::Text(text.to_string()))
            .collect();
        let reply = engine.generate(&Request::new(parts, 1)).unwrap();
        // The tiny vocabulary's control tokens start at 320.
        (
            reply.usage.visual_tokens,
            reply
                .usage
                .prompt_token_ids
                .iter()
                .filter(|&&id| id >= 320)
                .count(),
        )
    };
    assert_eq!(ask(&["Hello"]), (0, 2));
    assert_eq!(
        ask(&["What is <image><image>?<end_of_utterance>\nAssistant:"]),
        (0, 2)
    );
    assert_eq!(ask(&["<ima", "ge>"]), (0, 2));
}
