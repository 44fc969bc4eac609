//! Replies that were made elsewhere, to be scored here.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::Path;

use serde_json::{Value, json};
use vlrig_runtime::Status;

use super::rows::{self, Row};
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    pub id: String,
    /// Where it starts in its file, from 1.
    pub line: usize,
    pub reply: Option<String>,
    /// Present in a run's own `items.jsonl`.
    pub status: Option<Status>,
}

/// Reads rows of `id` and `reply`. There is at least one, and ids are unique.
pub fn read_replies(path: &Path) -> Result<Vec<Prediction>> {
    let all = read_detailed_replies(path)?.into_iter();
    Ok(all.map(|(prediction, _)| prediction).collect())
}

/// Each with the part of its `details` that a scorer reads.
pub(crate) fn read_detailed_replies(path: &Path) -> Result<Vec<(Prediction, Value)>> {
    let mut places = HashMap::new();
    let mut predictions = Vec::new();
    rows::read(path, &["id", "reply", "index", "prediction"], &mut |row| {
        let prediction = prediction(&row)?;
        if let Some(first) = places.insert(prediction.id.clone(), row.place) {
            return Err(row.place.repeats(&prediction.id, first));
        }
        let detections = row.value("details")?.and_then(|it| it.get("detections"));
        let details = detections.map_or(Value::Null, |it| json!({ "detections": it }));
        predictions.push((prediction, details));
        Ok(ControlFlow::Continue(()))
    })?;
    if predictions.is_empty() {
        return Err(Error::Input(format!(
            "{}: it holds no replies; add a row for each, with `id` and `reply`",
            path.display()
        )));
    }
    Ok(predictions)
}

fn prediction(row: &Row) -> Result<Prediction> {
    let is_vlm_eval_kit = row.has("index") && row.has("prediction") && !row.has("reply");
    let (id, column) = match is_vlm_eval_kit {
        true => (row.id("index")?, "prediction"),
        false => (row.id("id")?, "reply"),
    };
    let status = row.value("status")?.and_then(Value::as_str);
    let status = status.and_then(|it| serde_json::from_value(it.trim().to_lowercase().into()).ok());
    // Other programs call a wrong answer "failed", and to drop those would leave only right ones.
    let is_a_runs = row.has("score") && row.value("calls")?.is_some_and(Value::is_array);
    let status = status.filter(|&it| it != Status::Failed || is_a_runs || !row.has(column));
    // Only its judge failed, so its reply stands.
    let is_unjudged = row.value("unjudged")? == Some(&Value::Bool(true));
    let status = status.map(|status| if is_unjudged { Status::Ok } else { status });
    if !row.has(column) && matches!(status, None | Some(Status::Ok)) {
        return Err(row.missing("reply"));
    }
    let reply = match row.value(column)? {
        None => None,
        Some(Value::String(text)) if !row.is_text => Some(text.clone()),
        Some(Value::Array(_)) => Some(row.list(column, &[])?.join(", ")),
        Some(_) => row.optional(column)?,
    };
    Ok(Prediction {
        id,
        line: row.place.number,
        reply,
        status,
    })
}
