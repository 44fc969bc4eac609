//! The proposer that needs no key or network: other built-ins, and other values of the leader's params.

use std::collections::HashSet;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use vlrig_eval::Question;
use vlrig_runtime::{Harness, Runner};

use super::{Exchange, Proposal};
use crate::source::Source;

/// Each from the cheapest to the dearest, so that a short search never waits for captions.
const LONG_VIDEO: &[&str] = &[
    "clip-knn",
    "timestamped-aks",
    "adaptive-density",
    "interval-router",
    "aks",
    "uniform",
    "survey-commit",
    "pointer-ladder",
    "cardinality-ledger",
    "caption-knn",
    "embed-navigate",
    "stated-time",
    "caption-navigate",
    "caption-rag",
    "worldmm",
    "homer",
    "videoseal",
];
const EMOTION: &[&str] = &[
    "emotion",
    "emotion-audio",
    "emotion-video",
    "emotion-scaffold",
];
const INTENT: &[&str] = &["intent-audio", "intent-frames", "intent-emotion"];

/// The built-ins that answer the same kind of question as `start`.
pub fn family(start: &Harness, questions: &[Question]) -> &'static [&'static str] {
    let library = start.library();
    let is_of = |family: &[&str]| {
        let imported = library
            .iter()
            .filter_map(|(name, _)| name.strip_prefix("vlrig/harnesses/"));
        imported
            .chain([start.name()])
            .any(|name| family.contains(&name))
    };
    if is_of(&["agent"]) {
        &[]
    } else if is_of(INTENT) {
        INTENT
    } else if is_of(EMOTION)
        || questions
            .iter()
            .any(|question| question.labelling.is_some())
    {
        EMOTION
    } else if questions.iter().any(|question| !question.media.is_empty()) {
        LONG_VIDEO
    } else {
        &[]
    }
}

/// Takes turns between the two kinds, and passes over what is `tried`.
pub fn propose(
    leader: &Runner,
    family: &[&str],
    tried: &HashSet<blake3::Hash>,
    count: usize,
    seed: u64,
) -> Exchange {
    let described = Harness::built_ins();
    let built_in = |name: &&str| {
        let (_, about) = described.iter().find(|(known, _)| known == name)?;
        let files = Source::of(&Harness::load(name).ok()?);
        Some(Proposal {
            name: name.to_string(),
            hypothesis: about.to_string(),
            files,
            whole: true,
            ..Proposal::default()
        })
    };
    let is_new = |proposal: &Proposal| !tried.contains(&proposal.files.fingerprint());
    let mut variations = variations(leader);
    variations.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
    let mut kinds: [Box<dyn Iterator<Item = _>>; 2] = [
        Box::new(family.iter().filter_map(built_in).filter(is_new)),
        Box::new(variations.into_iter().filter(is_new)),
    ];

    let proposals: Vec<_> = (0..count)
        .map_while(|turn| {
            kinds[turn % 2]
                .next()
                .or_else(|| kinds[(turn + 1) % 2].next())
        })
        .collect();
    let stop = proposals.is_empty().then(|| {
        "every built-in of the family, and every change of one param, has been tried".into()
    });
    Exchange {
        proposer: "variations".into(),
        proposals,
        stop,
        ..Exchange::default()
    }
}

fn variations(leader: &Runner) -> Vec<Proposal> {
    let source = Source::of(leader.harness());
    let mut proposals = Vec::new();
    for (param, declaration) in leader.declared_params() {
        let now = &declaration["default"];
        for value in neighbours(declaration) {
            let mut files = source.clone();
            files.set_default(param, &value);
            let (name, hypothesis) = (
                format!(
                    "{param}-{}",
                    value.as_str().map_or(value.to_string(), String::from)
                ),
                format!("{param} = {value} does better than {now}."),
            );
            proposals.push(Proposal {
                name,
                hypothesis,
                files,
                whole: true,
                ..Proposal::default()
            });
        }
    }
    proposals
}

/// The other values of a switch or a choice; for a number, a large step to each side. A small one
/// would change too few answers to be told from noise.
fn neighbours(declaration: &Value) -> Vec<Value> {
    let now = &declaration["default"];
    let mut values = match (now, now.as_f64()) {
        (Value::Bool(on), _) => vec![json!(!on)],
        (_, Some(number)) => {
            let (min, max) = (
                declaration["min"].as_f64().unwrap_or(f64::MIN),
                declaration["max"].as_f64().unwrap_or(f64::MAX),
            );
            let step = (max / 4.0 - min / 4.0).min(1.0);
            let steps = if number == 0.0 {
                [-step, step]
            } else {
                [number / 2.0, number * 2.0]
            };
            let is_whole = declaration["type"] == "integer";
            let (min, max) = if is_whole {
                (min.ceil(), max.floor())
            } else {
                (min, max)
            };
            let rounded = |value: f64| {
                if !is_whole {
                    value
                } else if value.abs() < number.abs() {
                    value.trunc()
                } else {
                    value.abs().ceil().copysign(value)
                }
            };
            let stepped = steps
                .into_iter()
                .map(|value| rounded(value).clamp(min, max))
                .filter(|&value| value != number);
            stepped
                .map(|value| {
                    if is_whole {
                        json!(value as i64)
                    } else {
                        json!(value)
                    }
                })
                .collect()
        }
        _ => declaration["choices"]
            .as_array()
            .cloned()
            .unwrap_or_default(),
    };
    values.retain(|value| value != now);
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_a_built_in_that_may_compete() {
        for name in [LONG_VIDEO, EMOTION, INTENT].concat() {
            assert!(!Harness::load(name).unwrap().is_diagnostic(), "{name}");
        }
    }

    #[test]
    fn neighbours_keep_to_the_declared_type_and_range() {
        for (declaration, expected) in [
            (
                json!({"type": "integer", "default": 5, "min": 0, "max": 8}),
                json!([2, 8]),
            ),
            (
                json!({"type": "integer", "default": 1, "min": 1}),
                json!([2]),
            ),
            (
                json!({"type": "integer", "default": 0, "min": 0, "max": 2}),
                json!([1]),
            ),
            (
                json!({"type": "number", "default": 0, "min": 0, "max": 1}),
                json!([0.25]),
            ),
            (
                json!({"type": "number", "default": 0.8, "min": 0, "max": 1}),
                json!([0.4, 1.0]),
            ),
            (json!({"type": "boolean", "default": true}), json!([false])),
            (
                json!({"type": "string", "default": "a", "choices": ["a", "b"]}),
                json!(["b"]),
            ),
            (json!({"type": "string", "default": "free"}), json!([])),
        ] {
            assert_eq!(json!(neighbours(&declaration)), expected, "{declaration}");
        }
    }
}
