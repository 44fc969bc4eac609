//! The runs' questions side by side, with their results and traces.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::budget::{Budget, Shown};
use super::document::Document;
use super::paths::{media_key, redact_paths};
use crate::dataset::{Answer, Question};
use crate::error::Result;
use crate::run::{ItemResult, Run};
use crate::scoring::evidence::widened;

/// How many items share a block, whose traces the page parses together.
pub const BLOCK_SIZE: usize = 32;

const SHOWN: [&str; 11] = [
    "reply",
    "error",
    "details",
    "logs",
    "cost",
    "steps",
    "perceived",
    "web",
    "boxes",
    "verdict",
    "judgement",
];

struct Row<'a> {
    /// As the first run that asks it has it.
    question: &'a Question,
    /// For each run that asks it: its own copy, whose media may have other names, and its result.
    asked: Vec<Option<(&'a Question, Option<&'a ItemResult>)>>,
}

/// Returns how many items it lists, and how many it leaves out to keep within `most`.
pub fn write<'a>(
    runs: &'a [Run],
    most: usize,
    document: &mut Document,
    budget: &mut Budget<'a>,
) -> Result<(usize, usize)> {
    let mut rows = join(runs);
    let left_out = rows.len().saturating_sub(most);
    keep_wrong_first(&mut rows, most);
    for (number, rows) in rows.chunks(BLOCK_SIZE).enumerate() {
        document.block(
            &format!("items-{number}"),
            &rows.iter().map(Row::listed).collect::<Vec<_>>(),
        )?;
        let traces = rows
            .iter()
            .map(|row| row.traces(runs, budget))
            .collect::<Result<Vec<_>>>()?;
        document.block(&format!("traces-{number}"), &traces)?;
    }
    Ok((rows.len(), left_out))
}

/// Keeps `most` rows, in their order. Right answers get only the room that the others leave.
fn keep_wrong_first(rows: &mut Vec<Row>, most: usize) {
    let wrong = rows.iter().filter(|row| !row.is_right()).count();
    let mut room_for_right = most.saturating_sub(wrong);
    rows.retain(|row| {
        let has_room = room_for_right > 0;
        room_for_right -= usize::from(has_room && row.is_right());
        has_room || !row.is_right()
    });
    rows.truncate(most);
}

/// Different datasets may give one id to different questions, which stay apart.
fn join(runs: &[Run]) -> Vec<Row<'_>> {
    let (mut rows, mut places) = (Vec::<Row>::new(), HashMap::<_, Vec<usize>>::new());
    for (index, run) in runs.iter().enumerate() {
        for (entry, result) in run.items() {
            let question = &entry.question;
            let alike = places
                .entry((&question.id, &question.question, &question.options))
                .or_default();
            let place = alike
                .iter()
                .copied()
                .find(|&place| rows[place].question.answer == question.answer)
                .unwrap_or_else(|| {
                    alike.push(rows.len());
                    rows.push(Row {
                        question,
                        asked: vec![None; runs.len()],
                    });
                    rows.len() - 1
                });
            rows[place].asked[index] = Some((question, result));
        }
    }
    rows
}

impl<'a> Row<'a> {
    /// Whether no run got it wrong.
    fn is_right(&self) -> bool {
        let mut results = self.asked.iter().flatten();
        results.all(|(_, result)| result.is_none_or(|result| result.score == Some(1.0)))
    }

    fn listed(&self) -> Value {
        let Question {
            id,
            question,
            options,
            answer,
            tags,
            evidence,
            task,
            ..
        } = self.question;
        let mut media = json!(self.question.medium_names());
        redact_paths(&mut media);
        let listed = |result: Option<&ItemResult>| match result {
            Some(ItemResult {
                status,
                prediction,
                score,
                evidence,
                truncated,
                warnings,
                ..
            }) => json!({
                "status": status,
                "prediction": prediction.as_ref().map(|prediction| prediction.as_slice()),
                "score": score,
                "evidence": evidence,
                "truncated": truncated,
                "warned": !warnings.is_empty(),
            }),
            None => {
                json!({ "status": "unfinished", "prediction": null, "score": null, "evidence": null })
            }
        };
        json!({
            "id": id,
            "question": question,
            "options": options,
            "answer": match answer {
                Answer::Choice(_) | Answer::Texts(_) | Answer::Labels(_) => json!(answer),
                Answer::Boxes(boxes) => {
                    json!({ "texts": [self.question.answer_text()], "boxes": boxes.objects })
                }
                _ => json!({ "texts": [self.question.answer_text()] }),
            },
            "media": media,
            "tags": tags,
            "task": task.as_ref().map(|task| &task.name),
            "windows": widened(evidence),
            "results": self.asked.iter().map(|asked| asked.map(|(_, result)| listed(result))).collect::<Vec<_>>(),
        })
    }

    /// Each run's trace. Tells `budget` which frames they show.
    fn traces(&self, runs: &'a [Run], budget: &mut Budget<'a>) -> Result<Vec<Option<Value>>> {
        let (mut traces, mut shown) = (Vec::new(), Vec::new());
        for (run, asked) in runs.iter().zip(&self.asked) {
            let Some(((question, _), line)) = asked.zip(run.item_trace(&self.question.id)?) else {
                traces.push(None);
                continue;
            };
            let mut trace = trace(line);
            let names = question.medium_names();
            trace["media"] = names.iter().map(|name| media_key(name)).collect();
            let calls = trace["calls"].as_array().into_iter().flatten();
            let steps = trace["steps"].as_array().into_iter().flatten();
            let pictures = steps
                .filter_map(|step| step["pictures"].as_array())
                .flatten();
            shown.push(Shown {
                steps: pictures
                    .filter_map(|digest| run.pictures().get(digest.as_str()?))
                    .map(String::as_str)
                    .collect(),
                media: names.iter().map(|name| run.medium(name)).collect(),
                frames: calls
                    .flat_map(|call| run.frames_of(question, call))
                    .collect(),
            });
            traces.push(Some(trace));
        }
        budget.request(self.is_right(), &widened(&self.question.evidence), shown);
        Ok(traces)
    }
}

/// What the page shows of an item's or a medium's line. Tokens are only counted.
pub fn trace(mut line: Value) -> Value {
    let mut take = |key: &str| line.get_mut(key).map(Value::take).unwrap_or_default();
    let mut calls = take("calls");
    for call in calls
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        call.remove("logprobs");
        let tokens = call.remove("token_ids");
        // Earlier releases list the tokens and do not count them.
        let listed = tokens
            .as_ref()
            .and_then(Value::as_array)
            .map_or(0, Vec::len);
        let count = call.remove("reply_tokens").unwrap_or(listed.into());
        call.insert("output_tokens".into(), count);
    }
    let mut trace = Value::from_iter(SHOWN.map(|key| (key, take(key))));
    // The rest is what the dataset, the harness and the model said, which a path never reaches.
    for key in ["error", "logs", "web"] {
        redact_paths(&mut trace[key]);
    }
    trace["calls"] = if calls.is_array() { calls } else { json!([]) };
    trace
}
