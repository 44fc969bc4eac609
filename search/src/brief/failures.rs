//! A run's wrong answers in clusters, and examples of each.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use vlrig_eval::{Entry, ItemResult, Result, Run};
use vlrig_media::excerpt::shorten_middle;
use vlrig_runtime::{Details, Hypothesis, Status};

const EXAMPLES_A_CLUSTER: usize = 5;
const RIGHT_EXAMPLES: usize = 8;
const EXAMPLES_WITH_KEYFRAMES: usize = 20;
const MAX_CLUSTERS: usize = 40;
const LAST_CALLS: usize = 4;
const MAX_TEXT_LENGTH: usize = 1200;

pub struct Failures<'a> {
    /// The largest first.
    clusters: Vec<(String, Vec<&'a Entry>)>,
    right: Vec<&'a Entry>,
}

pub struct Example<'a> {
    pub entry: &'a Entry,
    cluster: &'a str,
    pub wants_keyframes: bool,
}

impl<'a> Failures<'a> {
    pub fn of(run: &'a Run) -> Result<Self> {
        let (mut clusters, mut right) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (entry, result, score) in run.scored() {
            if score == 1.0 {
                right.push(entry);
            } else {
                let trace = run.item_trace(&result.id)?.unwrap_or_default();
                clusters
                    .entry(cause(entry, result, &Details::of(&trace["details"])))
                    .or_default()
                    .push(entry);
            }
        }
        let mut clusters: Vec<_> = clusters.into_iter().collect();
        clusters.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
        Ok(Self { clusters, right })
    }

    pub fn overview(&self) -> String {
        let wrong: usize = self.clusters.iter().map(|(_, members)| members.len()).sum();
        let lines = self
            .clusters
            .iter()
            .take(MAX_CLUSTERS)
            .map(|(cause, members)| format!("- {}: {cause}\n", members.len()));
        format!(
            "{} feedback questions are right and {wrong} are not.\n\n{}",
            self.right.len(),
            lines.collect::<String>()
        )
    }

    /// One from each cluster in turn, so that a short brief still shows every kind; a right answer
    /// takes its turn too.
    pub fn examples(&self) -> Vec<Example<'_>> {
        let (mut examples, mut illustrated) = (Vec::new(), 0);
        for turn in 0..RIGHT_EXAMPLES {
            for (cluster, members) in self
                .clusters
                .iter()
                .take(MAX_CLUSTERS)
                .filter(|_| turn < EXAMPLES_A_CLUSTER)
            {
                if let Some(entry) = members.get(turn) {
                    illustrated += 1;
                    examples.push(Example {
                        entry,
                        cluster,
                        wants_keyframes: illustrated <= EXAMPLES_WITH_KEYFRAMES,
                    });
                }
            }
            examples.extend(self.right.get(turn).map(|entry| Example {
                entry,
                cluster: "right",
                wants_keyframes: false,
            }));
        }
        examples
    }
}

fn cause(entry: &Entry, result: &ItemResult, details: &Details) -> String {
    let question = &entry.question;
    let Some(predicted) = &result.prediction else {
        return if result.status == Status::HarnessError {
            "the harness threw or broke a limit"
        } else {
            "the reply chose nothing"
        }
        .into();
    };
    // A harness that labels says so in its details, even if the dataset letters its options.
    let labels = details.labels.as_ref().map(|labels| labels.join(", "));
    let Some(given) = labels.or_else(|| {
        question
            .labelling
            .as_ref()
            .map(|_| predicted.as_slice().join(", "))
    }) else {
        return match result.evidence {
            Some(hits) if hits.frames_inside > 0 => {
                "the evidence was shown, yet the answer is wrong".into()
            }
            Some(hits) if hits.is_quoted() => {
                "the evidence was quoted, with no frame of it, and the answer is wrong".into()
            }
            Some(_) => "no frame from the evidence was shown".into(),
            None => format!(
                "wrong{}",
                question
                    .tags
                    .first()
                    .map(|tag| format!(" on a question tagged {tag}"))
                    .unwrap_or_default()
            ),
        };
    };
    let truth = question.answer_text();
    let conflict = if details.modalities_agree == Some(false) {
        ", with sound and picture in conflict"
    } else {
        ""
    };
    format!(
        "{truth} taken for {given:.200}{conflict}{}",
        symptom(&truth, details)
    )
}

/// Where in an emotion harness's steps a true label was lost.
fn symptom(truth: &str, details: &Details) -> &'static str {
    let is_true = |it: &&Hypothesis| truth.split(", ").any(|label| label == it.label);
    let [proposed, reviewed] = [&details.proposed, &details.hypotheses]
        .map(|list| list.as_ref().map(|list| list.iter().find(is_true)));
    match (proposed, reviewed) {
        (_, None) => "",
        (Some(Some(_)), Some(None)) => "; it was dropped in review",
        (_, Some(None)) => "; it was never proposed",
        (Some(_), Some(Some(kept))) if kept.support.len() <= kept.contradiction.len() => {
            "; it had no more support than contradiction"
        }
        _ => "; it was ranked too low",
    }
}

impl Example<'_> {
    pub fn trace(&self, run: &Run) -> Result<Value> {
        let question = &self.entry.question;
        let line = run.item_trace(&question.id)?.unwrap_or_default();
        let calls = line["calls"].as_array().map_or(&[][..], Vec::as_slice);
        let call = |call: &Value| json!({ "prompt": cut(&call["prompt"]), "reply": cut(&call["reply"]), "scores": call["scores"] });
        Ok(json!({
            "cluster": self.cluster,
            "id": question.id,
            "question": question.question,
            "options": question.options,
            "right_answer": question.answer_text(),
            "evidence_seconds": question.evidence,
            "duration": question.medium_names().first().and_then(|name| run.medium(name)?.duration),
            "prediction": line["prediction"],
            "reply": cut(&line["reply"]),
            "error": cut(&line["error"]),
            "details": cut(&line["details"]),
            "calls": calls.len(),
            "last_calls": calls[calls.len().saturating_sub(LAST_CALLS)..].iter().map(call).collect::<Vec<_>>(),
        }))
    }
}

/// A long value keeps its start and its end, where a prompt has its question.
fn cut(value: &Value) -> Value {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), String::from);
    if text.len() <= MAX_TEXT_LENGTH {
        return value.clone();
    }
    shorten_middle(&text, MAX_TEXT_LENGTH).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_label_is_traced_to_its_step() {
        let sad = |support: usize| json!([{"label": "sad", "support": vec!["v1"; support], "contradiction": ["a1"]}]);
        let symptoms = [
            json!({"proposed": [], "hypotheses": []}),
            json!({"proposed": sad(0), "hypotheses": []}),
            json!({"proposed": sad(0), "hypotheses": sad(1)}),
            json!({"proposed": sad(0), "hypotheses": sad(2)}),
            json!(null),
        ]
        .map(|details| symptom("sad", &Details::of(&details)));
        assert_eq!(
            symptoms,
            [
                "; it was never proposed",
                "; it was dropped in review",
                "; it had no more support than contradiction",
                "; it was ranked too low",
                ""
            ]
        );
    }
}
