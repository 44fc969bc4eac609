//! The keys of a harness's `details` that vlrig itself reads.
//!
//! A harness may return any JSON there. So a key of another shape counts as absent, and an entry of
//! another shape is left out of its list.

mod citations;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::item::Citation;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Details {
    /// Which tools the harness offered its model. A run records them.
    #[serde(deserialize_with = "lenient")]
    pub tools: Option<ToolOffer>,
    /// What tools detected. A box in the reply takes the score of its like here.
    #[serde(deserialize_with = "lenient_list")]
    pub detections: Option<Vec<ToolDetection>>,
    /// The labels that the reply names.
    #[serde(deserialize_with = "lenient_list")]
    pub labels: Option<Vec<String>>,
    /// The cues that the explanation cites.
    #[serde(deserialize_with = "lenient_list")]
    pub evidence: Option<Vec<Evidence>>,
    /// Paragraphs, which `ask` prints and a search can have judged.
    #[serde(deserialize_with = "lenient_list")]
    pub explanation: Option<Vec<String>>,
    /// The candidate labels before their review. With the next two, a search finds where a true
    /// label was lost.
    #[serde(deserialize_with = "lenient_list")]
    pub proposed: Option<Vec<Hypothesis>>,
    /// The candidate labels after their review.
    #[serde(deserialize_with = "lenient_list")]
    pub hypotheses: Option<Vec<Hypothesis>>,
    /// Whether sound and picture point to the same label.
    #[serde(deserialize_with = "lenient")]
    pub modalities_agree: Option<bool>,
    /// As the harness gave them. [`Outcome::citations`](crate::Outcome::citations) checks them.
    #[serde(deserialize_with = "lenient_list")]
    pub citations: Option<Vec<Citation>>,
    /// What the user should know about the reply, such as that nothing matched the question.
    #[serde(deserialize_with = "lenient")]
    pub notice: Option<String>,
}

#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct ToolOffer {
    pub offered: Option<Vec<String>>,
    /// Each tool with the reason, in the harness's order.
    #[serde(default, deserialize_with = "text_pairs")]
    pub withheld: Vec<(String, String)>,
}

#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct ToolDetection {
    /// The question's first picture is `image_1`.
    pub image: String,
    /// Left, top, right and bottom, from 0 to 1000.
    #[serde(rename = "box")]
    pub corners: [f64; 4],
    pub score: f64,
}

#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    pub id: String,
    pub cue: String,
}

/// A candidate label, with the ids of the evidence for and against it.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct Hypothesis {
    pub label: String,
    #[serde(default)]
    pub support: Vec<Value>,
    #[serde(default)]
    pub contradiction: Vec<Value>,
}

impl Details {
    pub fn of(details: &Value) -> Self {
        // serde would read an array as the fields in their order.
        let read = |object| Self::deserialize(object).ok();
        details.as_object().and_then(read).unwrap_or_default()
    }
}

fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(Value::deserialize(from)?).ok())
}

fn lenient_list<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Option<Vec<T>>, D::Error> {
    let read = |list: Vec<Value>| list.into_iter().flat_map(T::deserialize).collect();
    Ok(lenient(from)?.map(read))
}

fn text_pairs<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, String)>, D::Error> {
    let pair = |(name, text): (_, Value)| Some((name, text.as_str()?.to_owned()));
    let object = Map::deserialize(from)?;
    Ok(object.into_iter().filter_map(pair).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Details;

    #[test]
    fn a_key_or_an_entry_of_another_shape_spoils_nothing_else() {
        let details = Details::of(&json!({
            "tools": {"withheld": {"visit": "offline", "ocr": "no model"}},
            "detections": [{"image": "image_1", "box": [1, 2, 3, 4], "score": 0.5}, {"box": 7}],
            "labels": ["joy", 3],
            "explanation": "not a list",
            "modalities_agree": false,
            "route": "the harness's own",
        }));
        let withheld = details.tools.unwrap().withheld;
        assert_eq!([&withheld[0].0, &withheld[1].0], ["visit", "ocr"]);
        let boxes = Vec::from_iter(details.detections.unwrap().iter().map(|it| it.corners));
        assert_eq!(boxes, [[1.0, 2.0, 3.0, 4.0]]);
        assert_eq!(details.labels.unwrap(), ["joy"]);
        assert!(details.explanation.is_none() && details.evidence.is_none());
        assert_eq!(details.modalities_agree, Some(false));
    }

    #[test]
    fn only_an_object_has_keys() {
        for details in [json!(null), json!(0.5), json!([null, [], ["joy"]])] {
            assert!(Details::of(&details).labels.is_none());
        }
    }
}
