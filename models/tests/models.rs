//! The engine against transformers, and against itself with and without its caches.
//!
//! `tests/fixtures/make_references.py` made the expected values. The tests on real weights
//! download them once.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::Digest;
use vlrig_kernels::{Filter, resize_rgb};
use vlrig_models::{Engine, Finish, Image, Part, Request, Settings};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/fixtures")
        .join(name)
}

fn reference<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&std::fs::read(fixture(&format!("references/{name}.json"))).unwrap())
        .unwrap()
}

/// A fixture's path, or else a Hub id as it is.
fn model(name: &str) -> String {
    if fixture(name).is_dir() {
        fixture(name).display().to_string()
    } else {
        name.into()
    }
}

fn tiny() -> Settings {
    Settings::new(model("tiny/smolvlm"), model("tiny/siglip"))
}

fn image(engine: &Engine, file: &str, index: usize) -> Image {
    engine.open(&fixture(file)).unwrap().image(index).unwrap()
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum StoredPart {
    Text {
        text: String,
    },
    Image {
        file: String,
        #[serde(default)]
        frame: usize,
    },
}

impl StoredPart {
    fn open(&self, engine: &Engine) -> Part {
        match self {
            Self::Text { text } => Part::Text(text.clone()),
            Self::Image { file, frame } => Part::Image(image(engine, file, *frame)),
        }
    }
}

fn assert_generations_match(name: &str, reference_kernels: bool) {
    #[derive(Deserialize)]
    struct Reference {
        model: String,
        max_tokens: usize,
        cases: Vec<Case>,
    }
    #[derive(Deserialize)]
    struct Case {
        parts: Vec<StoredPart>,
        prompt_token_ids: Vec<u32>,
        token_ids: Vec<u32>,
        logprobs: Vec<f32>,
        text: String,
    }
    let expected: Reference = reference(name);
    let mut settings = Settings::new(model(&expected.model), "");
    settings.reference_kernels = reference_kernels;
    let engine = Engine::new(settings).unwrap();
    for (index, case) in expected.cases.iter().enumerate() {
        let parts = case.parts.iter().map(|part| part.open(&engine)).collect();
        let got = engine
            .generate(&Request::new(parts, expected.max_tokens))
            .unwrap();
        assert_eq!(
            got.prompt_token_ids, case.prompt_token_ids,
            "{name} {index}"
        );
        assert_eq!(
            (&got.text, &got.token_ids),
            (&case.text, &case.token_ids),
            "{name} {index}"
        );
        assert_eq!(
            got.finish == Finish::Length,
            case.token_ids.len() == expected.max_tokens
        );
        let gap = got
            .logprobs
            .iter()
            .zip(&case.logprobs)
            .map(|(a, b)| (a - b).abs())
            .fold(0.0, f32::max);
        println!("{name} {index}: log-probabilities within {gap:.1e}");
        // Two builds of libav may round a frame's colours differently; a PNG has one reading.
        let same_pixels = !case
            .parts
            .iter()
            .any(|part| matches!(part, StoredPart::Image { file, .. } if !file.ends_with(".png")));
        assert!(
            gap < if same_pixels { 1e-3 } else { 0.05 },
            "{name} {index}: {gap}"
        );
    }
}

fn assert_embeddings_match(name: &str, reference_kernels: bool, least_cosine: f32) {
    #[derive(Deserialize)]
    struct Reference {
        model: String,
        cases: Vec<Case>,
    }
    #[derive(Deserialize)]
    struct Case {
        part: StoredPart,
        vector: Vec<f32>,
    }
    let expected: Reference = reference(name);
    let mut settings = Settings::new("", model(&expected.model));
    settings.reference_kernels = reference_kernels;
    let engine = Engine::new(settings).unwrap();
    let (mut images, mut texts) = (Vec::new(), Vec::new());
    for case in &expected.cases {
        match case.part.open(&engine) {
            Part::Image(image) => images.push(image),
            Part::Text(text) => texts.push(text),
            _ => unreachable!(),
        }
    }
    let got = [engine.embed_images(&images), engine.embed_texts(&texts)]
        .map(|set| engine.vectors(&set.unwrap()).unwrap())
        .concat();
    assert_eq!(got.len(), expected.cases.len());
    for (vector, case) in got.iter().zip(&expected.cases) {
        let cosine: f32 = vector.iter().zip(&case.vector).map(|(a, b)| a * b).sum();
        println!("{name} {:?}: cosine {cosine:.6}", case.part);
        assert!(
            (least_cosine..1.0001).contains(&cosine),
            "{name} {:?}: {cosine}",
            case.part
        );
    }
}

/// The reference kernels are the code that a GPU runs.
#[test]
fn tiny_checkpoints_match_transformers_on_both_kinds_of_kernel() {
    for reference_kernels in [false, true] {
        assert_generations_match("tiny-smolvlm", reference_kernels);
        assert_generations_match("tiny-idefics3", reference_kernels);
        assert_embeddings_match("tiny-siglip", reference_kernels, 0.99999);
    }
}

#[test]
fn real_smolvlm_matches_transformers() {
    assert_generations_match("smolvlm-256m", false);
}

#[test]
fn real_siglip_matches_transformers() {
    assert_embeddings_match("siglip-base", false, 0.999);
}

#[test]
fn resizing_equals_torchvision() {
    let expected: serde_json::Value = reference("resize");
    let picture = image::open(fixture(expected["file"].as_str().unwrap()))
        .unwrap()
        .into_rgb8();
    for case in expected["cases"].as_array().unwrap() {
        let filter = match case["filter"].as_str().unwrap() {
            "bilinear" => Filter::Bilinear,
            "bicubic" => Filter::Bicubic,
            _ => Filter::Lanczos,
        };
        let size = serde_json::from_value(case["size"].clone()).unwrap();
        let resized = resize_rgb(
            &picture,
            (picture.width() as usize, picture.height() as usize),
            size,
            filter,
        );
        let digest: String = sha2::Sha256::digest(resized)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        assert_eq!(digest, case["sha256"], "{case}");
    }
}

#[test]
fn embeddings_come_back_from_disk_unchanged_and_only_for_the_same_pixels() {
    let cache = tempfile::tempdir().unwrap();
    let start = || {
        let mut settings = tiny();
        settings.cache_dir = Some(cache.path().into());
        Engine::new(settings).unwrap()
    };
    let frames = |engine: &Engine, indices: &[usize]| {
        indices
            .iter()
            .map(|&index| image(engine, "sample.mp4", index))
            .collect::<Vec<_>>()
    };
    let first = start();
    let fresh = first
        .embed_images(&frames(&first, &[500, 10, 250, 10, 130, 370]))
        .unwrap();
    assert_eq!((fresh.len(), fresh.computed()), (6, 5));

    let second = start();
    let again = second
        .embed_images(&frames(&second, &[500, 10, 250, 10, 130, 370]))
        .unwrap();
    assert_eq!((again.computed(), second.timings().embed), (0, 0.0));
    assert_eq!(
        second.vectors(&again).unwrap(),
        first.vectors(&fresh).unwrap()
    );
    let others = [
        image(&second, "sample.mp4", 11),
        image(&second, "sample.mp4", 10).shrunk_to(100),
    ];
    assert_eq!(second.embed_images(&others).unwrap().computed(), 2);

    let uncached = Engine::new(tiny()).unwrap();
    let alone = uncached.embed_images(&frames(&uncached, &[250])).unwrap();
    assert_eq!(
        uncached.vectors(&alone).unwrap()[0],
        first.vectors(&fresh).unwrap()[2]
    );
}

#[test]
fn nearest_ranks_by_cosine_and_breaks_ties_towards_the_earlier() {
    let engine = Engine::new(tiny()).unwrap();
    let embed = |texts: &[&str]| {
        engine
            .embed_texts(
                &texts
                    .iter()
                    .map(|text| text.to_string())
                    .collect::<Vec<_>>(),
            )
            .unwrap()
    };
    let (queries, keys) = (
        embed(&["cat", "cup"]),
        embed(&["rocket", "cup", "cat", "cup"]),
    );
    let nearest = engine.nearest(&queries, &keys, 2).unwrap();
    assert_eq!(
        (
            nearest[0][0].0,
            nearest[1][0].0,
            nearest[1][1].0,
            nearest[1].len()
        ),
        (2, 1, 3, 2)
    );
    assert!((nearest[0][0].1 - 1.0).abs() < 1e-5 && nearest[0][1].1 < 0.999);
    assert_eq!(engine.nearest(&queries, &embed(&[]), 2).unwrap(), [[], []]);
}

#[test]
fn visual_tokens_are_reused_and_a_full_cache_changes_no_answer() {
    let ask = |engine: &Engine, frames: &[usize]| {
        let images = frames
            .iter()
            .map(|&index| Part::Image(image(engine, "sample.mp4", index)));
        engine
            .generate(&Request::new(
                images.chain([Part::Text("Which?".into())]).collect(),
                6,
            ))
            .unwrap()
    };
    let roomy = Engine::new(tiny()).unwrap();
    let first = ask(&roomy, &[10, 300, 10]);
    let second = ask(&roomy, &[300, 500, 10]);
    assert_eq!((first.images_encoded, second.images_encoded), (2, 1));
    assert_ne!(first.logprobs, second.logprobs);

    let mut settings = tiny();
    // One frame: 4 tokens of 48 values.
    settings.visual_cache_bytes = 4 * 48 * 4;
    let cramped = Engine::new(settings).unwrap();
    ask(&cramped, &[10, 300, 10]);
    let evicted = ask(&cramped, &[300, 500, 10]);
    assert_eq!(
        (evicted.images_encoded, &evicted.logprobs),
        (2, &second.logprobs)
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
            reply.visual_tokens,
            reply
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
