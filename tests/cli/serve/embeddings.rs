//! `/v1/embeddings`.

use serde_json::{Value, json};
use vlrig_models::{Engine, Settings};

use super::rig::{Served, picture, video, with};
use crate::support::fixture;

#[test]
fn texts_and_pictures_get_the_engines_vectors_in_their_order() {
    let engine = Engine::new(Settings::new("", fixture("tiny/siglip"))).unwrap();
    let wide = engine.open(fixture("pictures/wide.png").as_ref()).unwrap();
    let texts = engine
        .embed_texts(&["a cat".into(), "a dog".into()])
        .unwrap();
    let pictures = engine.embed_images(&[wide.image(0).unwrap()]).unwrap();
    let (texts, pictures) = (
        engine.vectors(&texts).unwrap(),
        engine.vectors(&pictures).unwrap(),
    );

    let served = Served::start(&[]);
    let input = json!(["a cat", picture(), "a dog", picture()["image_url"]["url"]]);
    let request = json!({ "model": "embedder", "input": input });
    let embed = |fields: Value| served.post("/v1/embeddings", with(&request, fields).to_string());
    let list = embed(json!({})).ok();
    assert_eq!(list["data"].as_array().unwrap().len(), 4);
    for (index, expected) in [&texts[0], &pictures[0], &texts[1], &pictures[0]]
        .iter()
        .enumerate()
    {
        let entry = &list["data"][index];
        let vector: Vec<f32> = serde_json::from_value(entry["embedding"].clone()).unwrap();
        assert_eq!(
            (&entry["index"], vector.len()),
            (&json!(index), expected.len())
        );
        assert!(
            vector
                .iter()
                .zip(*expected)
                .all(|(a, b)| (a - b).abs() < 1e-5)
        );
    }

    for (fields, code, param) in [
        (json!({ "model": "direct" }), "invalid_value", "model"),
        (json!({ "input": [] }), "invalid_value", "input"),
        (
            json!({ "input": vec!["a"; 2049] }),
            "invalid_value",
            "input",
        ),
        (json!({ "input": ["a", ""] }), "invalid_value", "input[1]"),
        (json!({ "input": [video()] }), "invalid_value", "input[0]"),
        (
            json!({ "input": [[1, 2]] }),
            "unsupported_parameter",
            "input[0]",
        ),
        (
            json!({ "dimensions": 3 }),
            "unsupported_parameter",
            "dimensions",
        ),
    ] {
        assert_eq!(embed(fields).fails_with(400, code, param), param);
    }
}
