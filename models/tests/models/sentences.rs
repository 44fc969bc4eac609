//! The text embedder against sentence-transformers.
//!
//! `tests/fixtures/make_sentence_references.py` made the expected values.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use vlrig_models::{CancellationToken, Engine, Error, Role, Settings};

use crate::gpu::emulated_engine;
use crate::support::{fixture, model};

#[derive(Deserialize)]
struct Reference {
    model: String,
    texts: Vec<String>,
    queries: Vec<Vec<f32>>,
}

impl Reference {
    fn read(name: &str) -> Self {
        let path = fixture(&format!("references/{name}.json"));
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }

    /// `vectors` are those of the first texts.
    #[track_caller]
    fn assert_match(&self, vectors: &[Vec<f32>]) {
        for ((text, expected), found) in self.texts.iter().zip(&self.queries).zip(vectors) {
            assert_eq!(found.len(), expected.len());
            let mut gaps = found.iter().zip(expected).map(|(a, b)| (a - b).abs());
            let gap = gaps.find(|gap| gap.is_nan() || *gap > 2e-5);
            assert_eq!(gap, None, "{}: {text:?}", self.model);
        }
    }
}

fn settings(name: &str) -> Settings {
    let mut settings = Settings::default();
    settings.set_model(Role::TextEmbedder, model(name));
    settings
}

fn engine(name: &str) -> Engine {
    Engine::new(settings(name)).unwrap()
}

fn embed(engine: &Engine, texts: &[String]) -> Vec<Vec<f32>> {
    let embeddings = engine.embed_sentences(texts).unwrap().unwrap();
    assert_eq!(embeddings.len(), texts.len());
    engine.vectors(&embeddings).unwrap()
}

fn assert_matches_together_and_alone(name: &str) {
    let reference = Reference::read(name);
    let engine = engine(&reference.model);
    reference.assert_match(&embed(&engine, &reference.texts));
    let alone = (reference.texts.chunks(1)).flat_map(|text| embed(&engine, text));
    reference.assert_match(&Vec::from_iter(alone));
}

fn copy_of_tiny() -> TempDir {
    let (copy, original) = (tempfile::tempdir().unwrap(), fixture("tiny/bert"));
    for folder in ["", "1_Pooling"] {
        fs::create_dir_all(copy.path().join(folder)).unwrap();
        let entries = fs::read_dir(original.join(folder)).unwrap().flatten();
        for file in entries.filter(|entry| entry.path().is_file()) {
            fs::copy(file.path(), copy.path().join(folder).join(file.file_name())).unwrap();
        }
    }
    copy
}

fn edit_json(path: &Path, edit: impl FnOnce(&mut Value)) {
    let read = |bytes: Vec<u8>| serde_json::from_slice(&bytes).unwrap();
    let mut value = fs::read(path).map_or(json!({}), read);
    edit(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

#[test]
fn tiny_text_embedders_match_sentence_transformers() {
    assert_matches_together_and_alone("tiny-bert");
    assert_matches_together_and_alone("tiny-bert-cls");
}

#[test]
fn real_minilm_matches_sentence_transformers_in_several_languages() {
    assert_matches_together_and_alone("multilingual-minilm");
}

#[test]
fn texts_keep_their_places_over_many_batches() {
    let reference = Reference::read("tiny-bert");
    let others = (0..200).map(|n| format!("{n} {}", "a cat ".repeat(n % 23)));
    let mut texts = reference.texts.clone();
    texts.extend(others.chain(reference.texts.clone()));
    let vectors = embed(&engine(&reference.model), &texts);
    reference.assert_match(&vectors);
    reference.assert_match(&vectors[texts.len() - reference.texts.len()..]);
}

#[test]
fn an_emulated_gpu_launches_nothing_for_a_sentence_and_shares_its_cache_with_the_cpu() {
    let (reference, cache) = (Reference::read("tiny-bert"), tempfile::tempdir().unwrap());
    let mut settings = settings(&reference.model);
    settings.cache_dir = Some(cache.path().into());
    let (gpu, _) = emulated_engine(settings.clone(), |_, _| panic!("the device was used"));
    reference.assert_match(&embed(&gpu, &reference.texts));
    assert!(gpu.loaded_models().unwrap().is_empty());
    let cpu = Engine::new(settings).unwrap();
    reference.assert_match(&embed(&cpu, &reference.texts));
    assert_eq!(cpu.timings().embed, 0.0);
}

#[test]
fn cached_sentences_are_not_computed_again_and_no_file_stays_mapped() {
    let (reference, copy) = (Reference::read("tiny-bert"), copy_of_tiny());
    let folder = copy.path().to_str().unwrap();
    let mut settings = settings(folder);
    settings.cache_dir = Some(copy.path().join("cache"));
    let [first, second] = [settings.clone(), settings].map(|it| Engine::new(it).unwrap());
    let computed = embed(&first, &reference.texts);
    let mapped = fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!mapped.contains(folder));
    assert_eq!(embed(&second, &reference.texts), computed);
    assert!(first.timings().embed > 0.0 && second.timings().embed == 0.0);
    assert_eq!(second.roles_used(), [Role::TextEmbedder]);
}

#[test]
fn another_pooling_is_not_served_from_the_cache() {
    let (copy, texts) = (copy_of_tiny(), ["a cat".to_owned()]);
    let mut settings = settings(copy.path().to_str().unwrap());
    settings.cache_dir = Some(copy.path().join("cache"));
    let vectors = || embed(&Engine::new(settings.clone()).unwrap(), &texts);
    let mean = vectors();
    let pooling = copy.path().join("1_Pooling/config.json");
    edit_json(&pooling, |json| json["pooling_mode"] = json!("cls"));
    assert_ne!(vectors(), mean);
}

#[test]
fn none_gives_no_vectors_and_a_cancelled_call_gives_an_error() {
    let texts = ["a cat".to_owned()];
    assert!(engine("None").embed_sentences(&texts).unwrap().is_none());
    let token = CancellationToken::new();
    token.cancel();
    let cancelled = engine("tiny/bert").with_cancellation(token);
    let result = cancelled.embed_sentences(&texts);
    assert!(matches!(result, Err(Error::Cancelled)));
}

#[test]
fn a_text_embedder_that_would_give_other_vectors_than_its_reference_is_refused() {
    let dense = json!({"path": "2_Dense", "type": "sentence_transformers.models.Dense"});
    let (pooling, other) = ("1_Pooling/config.json", "such as sentence-transformers/");
    #[rustfmt::skip]
    let cases = [
        ("modules.json", "", dense, ["models.Dense", other]),
        ("config.json", "model_type", json!("mpnet"), ["\"mpnet\"", other]),
        ("config.json", "hidden_act", json!("silu"), ["\"silu\"", other]),
        ("config.json", "position_embedding_type", json!("relative_key"), ["relative_key", other]),
        ("config.json", "is_decoder", json!(true), ["is_decoder", other]),
        (pooling, "pooling_mode_max_tokens", json!(true), ["max_tokens", other]),
        (pooling, "pooling_mode", json!("lasttoken"), ["lasttoken", other]),
        ("config_sentence_transformers.json", "truncate_dim", json!(8), ["truncate_dim", other]),
        ("config.json", "num_hidden_layers", json!(1), ["layer.1", "unused"]),
        ("config.json", "num_attention_heads", json!(0), ["config.json", "nonzero"]),
        ("config.json", "vocab_size", json!(5), ["word_embeddings", "has shape"]),
        ("sentence_bert_config.json", "max_seq_length", json!(1), ["tokenizer.json", "reads 1"]),
    ];
    for (file, key, value, words) in cases {
        let copy = copy_of_tiny();
        edit_json(&copy.path().join(file), |json| match json {
            Value::Array(modules) => modules.push(value),
            _ => json[key] = value,
        });
        let result = engine(copy.path().to_str().unwrap()).embed_sentences(&["a cat".into()]);
        let error = result.err().unwrap().to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
}
