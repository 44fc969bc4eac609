//! Each family through `--harness direct`, and the ways a script can steer a reply.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Scratch, fixture};

#[test]
fn direct_gives_what_transformers_gives() {
    let (scratch, mut videos) = (Scratch::new(), 0);
    for name in ["smolvlm", "qwen3-vl", "qwen3.5", "gemma3", "gemma4"] {
        let reference: Value = serde_json::from_slice(
            &fs::read(fixture(&format!("references/tiny-{name}.json"))).unwrap(),
        )
        .unwrap();
        for case in reference["cases"].as_array().unwrap() {
            let (question, media) = case["parts"].as_array().unwrap().split_last().unwrap();
            // The command line puts all media before the question.
            let files: Option<Vec<_>> = media
                .iter()
                .map(|part| Some(fixture(part.get("file").or(part.get("video"))?.as_str()?)))
                .collect();
            let (Some(files), Some(question)) = (files, question["text"].as_str()) else {
                continue;
            };
            let frames = media
                .iter()
                .find_map(|part| part["max_frames"].as_u64())
                .unwrap_or(4)
                .to_string();
            let (model, max_tokens) = (
                fixture(&format!("tiny/{name}")),
                reference["max_tokens"].to_string(),
            );
            let mut arguments: Vec<_> = files.iter().map(String::as_str).collect();
            arguments.extend([
                question,
                "--harness",
                "direct",
                "--model",
                &model,
                "--max-tokens",
                &max_tokens,
                "--frames",
                &frames,
            ]);

            let result = scratch.ask(&arguments).json();
            let call = &result["calls"][0];
            assert_eq!(
                (&result["answer"], &call["token_ids"]),
                (&case["text"], &case["token_ids"]),
                "{name} {question}"
            );
            assert_eq!(
                call["prompt_tokens"],
                case["prompt_token_ids"].as_array().unwrap().len()
            );
            let pairs = call["logprobs"]
                .as_array()
                .unwrap()
                .iter()
                .zip(case["logprobs"].as_array().unwrap());
            assert!(
                pairs
                    .map(|(a, b)| a.as_f64().unwrap() - b.as_f64().unwrap())
                    .all(|gap| gap.abs() < 1e-3)
            );
            if let Some(indices) = case["frame_indices"]
                .as_array()
                .filter(|indices| !indices.is_empty())
            {
                // The clip has four frames a second.
                assert_eq!(
                    call["frame_times"],
                    Value::from_iter(indices.iter().map(|index| index.as_f64().unwrap() / 4.0))
                );
                videos += 1;
            }
        }
    }
    assert_eq!(videos, 3);
}

fn run(body: &str) -> Value {
    let scratch = Scratch::new();
    scratch.write("mine.js", format!("import {{ generate, score }} from 'vlrig'; export async function answer(item) {{ {body} }}"));
    scratch
        .ask(&[
            &fixture("pictures/wide.png"),
            "What?",
            "--harness",
            "mine.js",
            "--max-tokens",
            "40",
        ])
        .json()
}

#[test]
fn a_script_can_sample_constrain_and_score_in_one_batch() {
    let body = "const parts = [...item.media, item.question];
        const details = await Promise.all([
          generate(parts, { temperature: 1 }),
          generate(parts, { temperature: 1 }),
          generate(parts, { schema: { enum: ['yes, sure', 'no, sure'] }, stop: ', s' }),
          score(parts, ['7', '42']),
          generate(parts, { topP: 2 }).catch((error) => `${error}`),
          generate(parts, { temperature: '1' }).catch((error) => error.name),
        ]);
        return { reply: '', details };";
    let result = run(body);
    let details = &result["details"];
    assert_ne!(details[0], details[1]);
    assert!(details[2] == "\"yes" || details[2] == "\"no", "{details}");
    assert_eq!(
        (&details[3][0]["tokens"], &details[3][1]["tokens"]),
        (&json!(1), &json!(2))
    );
    assert_eq!(result["calls"][3]["scores"][1][0], "42");
    assert!(
        details[4]
            .as_str()
            .unwrap()
            .starts_with("RequestError: top_p = 2")
            && details[5] == "TypeError",
        "{details}"
    );
    assert!(result["calls"][1]["reused_tokens"].as_u64().unwrap() > 0);
    assert_eq!(run(body)["details"][1], details[1]);
}

#[test]
fn direct_takes_sampling_from_params_and_the_seed() {
    let scratch = Scratch::new();
    let reply = |more: &[&str]| {
        scratch
            .ask(
                &[
                    &["Hello", "--harness", "direct", "--max-tokens", "12"],
                    more,
                ]
                .concat(),
            )
            .json()["answer"]
            .clone()
    };
    let warm = |seed| reply(&["--param", "temperature=1.5", "--seed", seed]);
    assert_eq!(warm("1"), warm("1"));
    assert_ne!(warm("1"), warm("2"));
    assert_eq!(reply(&["--param", r#"schema={"const": true}"#]), "true");
}

#[test]
fn every_family_takes_a_sliver_and_a_single_pixel() {
    let scratch = Scratch::new();
    for (file, width, height) in [
        ("wide.png", 3000, 2),
        ("tall.png", 1, 900),
        ("dot.png", 1, 1),
    ] {
        image::RgbImage::new(width, height)
            .save(scratch.path(file))
            .unwrap();
        for name in ["smolvlm", "qwen3-vl", "gemma3", "gemma4"] {
            let result = scratch
                .ask(&[
                    file,
                    "What?",
                    "--harness",
                    "direct",
                    "--model",
                    &fixture(&format!("tiny/{name}")),
                ])
                .json();
            assert!(
                result["calls"][0]["visual_tokens"].as_u64().unwrap() > 0,
                "{name} {file}"
            );
        }
    }
}
