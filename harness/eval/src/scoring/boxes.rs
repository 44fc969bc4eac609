//! A reply's boxes on the 0–1000 grid, with their confidences.
//!
//! Overlap does not change when an axis is stretched, so no picture's size is needed.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vlrig_runtime::Details;

use super::extract::final_answer;
use crate::dataset::boxes::{Boxes, Corners, clip_box};
use crate::text::pattern;

/// COCO's, for each picture and class.
const MAX_DETECTIONS: usize = 100;
const SAME_OBJECT: f64 = 0.5;
/// The confidence of a box that no tool found.
const UNCONFIRMED: f64 = 0.5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Detection {
    pub label: String,
    #[serde(rename = "box")]
    pub corners: Corners,
    pub score: f64,
}

impl Boxes {
    /// A reply's boxes, the surest first; `None` if it holds neither a box nor an empty list. With
    /// `details` that list what tools detected, a box takes the score and place of its like there.
    pub(crate) fn detections(&self, reply: &str, details: &Value) -> Option<Vec<Detection>> {
        let by_tools = tool_detections(details);
        let detection = |(label, corners): (String, Corners)| {
            let corners = clip_box(corners)?;
            let (corners, score) = match &by_tools {
                None => (corners, 1.0),
                Some(found) => (found.iter().rev())
                    .map(|tool| (overlap(&tool.0, &corners), *tool))
                    .filter(|(overlap, _)| *overlap >= SAME_OBJECT)
                    .max_by(|a, b| a.0.total_cmp(&b.0))
                    .map_or((corners, UNCONFIRMED), |(_, tool)| tool),
            };
            let label = self.class_of(&label)?;
            Some(Detection {
                label,
                corners,
                score,
            })
        };
        let mut detections = Vec::from_iter(written(reply)?.into_iter().filter_map(detection));
        detections.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut counts = HashMap::<_, usize>::new();
        detections.retain(|detection| {
            let count = counts.entry(detection.label.clone()).or_default();
            *count += 1;
            *count <= MAX_DETECTIONS
        });
        Some(detections)
    }
}

/// Those on the first picture, if the harness reports such a list.
fn tool_detections(details: &Value) -> Option<Vec<(Corners, f64)>> {
    let listed = Details::of(details).detections?.into_iter();
    let found = listed.filter(|it| it.image == "image_1");
    Some(
        found
            .filter_map(|it| Some((clip_box(it.corners)?, it.score)))
            .collect(),
    )
}

/// Lists of four numbers, each with the label of the object that holds it. Patterns, unlike a JSON
/// parser, also read a reply that was cut off or is written as Python.
fn written(reply: &str) -> Option<Vec<(String, Corners)>> {
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"\s*(-?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)\s*";
        pattern(&format!(r"[\[(]{number},{number},{number},{number}[\])]"))
    });
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"["'](?:label|category|class|name)["']\s*:\s*(?:("(?:[^"\\]|\\.)*")|'([^']*)')"#)
    });
    static EMPTY: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[\s*\]"));
    let (text, mut boxes) = (final_answer(reply), Vec::new());
    for part in text.split(['{', '}']) {
        let label = LABEL.captures(part).and_then(|found| match found.get(1) {
            Some(json) => serde_json::from_str(json.as_str()).ok(),
            None => Some(found[2].to_owned()),
        });
        for (_, numbers) in LIST.captures_iter(part).map(|found| found.extract()) {
            let corners = numbers.map(|number| number.parse().unwrap_or(0.0));
            boxes.push((label.clone().unwrap_or_default(), corners));
        }
    }
    (!boxes.is_empty() || EMPTY.is_match(text)).then_some(boxes)
}

/// Intersection over union.
pub fn overlap(a: &Corners, b: &Corners) -> f64 {
    let shared = |axis: usize| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0);
    let area = |[x1, y1, x2, y2]: &Corners| (x2 - x1) * (y2 - y1);
    let both = shared(0) * shared(1);
    both / (area(a) + area(b) - both)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(reply: &str, details: Value) -> Option<Value> {
        let truth = Boxes {
            classes: vec!["Cottontail-Rabbit".into(), "dog".into()],
            objects: Vec::new(),
        };
        let found = truth.detections(reply, &details)?.into_iter();
        Some(Value::from_iter(found.map(|it| {
            json!([it.label, it.corners.map(|at| at as i32), it.score])
        })))
    }

    #[test]
    fn a_reply_may_be_fenced_untidy_or_cut_off() {
        let reply = r#"```json
[{"label": "cottontail rabbits", "bbox_2d": [300, 1200, 100, 50]}, {'bbox_2d': (1, 2, 3.5, 4), 'label': 'Dog'},
 {"bbox_2d": [1, 2, 3, 4], "label": "cat"}, {"bbox_2d": [5, 5, 5, 9], "label": "dog"}, {"bbox_2d": [7, 8,"#;
        let wanted = json!([
            ["Cottontail-Rabbit", [100, 50, 300, 1000], 1.0],
            ["dog", [1, 2, 3, 4], 1.0]
        ]);
        assert_eq!(read(reply, Value::Null), Some(wanted));
        assert_eq!(read("None: [ ]", Value::Null), Some(json!([])));
        assert_eq!(read("I see a dog.", Value::Null), None);
    }

    #[test]
    fn a_tool_gives_its_score_and_box_only_on_the_first_picture() {
        let reply = r#"[{"bbox_2d": [500, 500, 600, 600], "label": "dog"}, {"bbox_2d": [0, 0, 100, 100], "label": "dog"}]"#;
        let details = json!({"detections": [
            {"image": "image_1", "score": 0.99, "box": [0, 0, 100, 160]},
            {"image": "image_1", "score": 0.75, "box": [0, 0, 100, 110]},
            {"image": "image_2", "score": 0.9, "box": [500, 500, 600, 600]},
        ]});
        let wanted = json!([
            ["dog", [0, 0, 100, 110], 0.75],
            ["dog", [500, 500, 600, 600], 0.5]
        ]);
        assert_eq!(read(reply, details), Some(wanted));
    }
}
