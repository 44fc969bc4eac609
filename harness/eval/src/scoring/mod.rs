//! From a reply to a prediction and its score: by rules, or by a judge.

pub(crate) mod average_precision;
mod boxes;
mod count;
pub(crate) mod evidence;
mod extract;
mod grade;
pub(crate) mod judge;
mod normalize;
mod numerals;
mod open;
pub(crate) mod span;

use std::str::FromStr;

use serde::de::value;
use serde::{Deserialize, Serialize};

pub use self::boxes::Detection;
pub use self::evidence::EvidenceHits;
pub use self::grade::Predicted;
use crate::text::by_name;

/// Where a reply's boxes get the confidences that rank them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum BoxScores {
    /// From the harness's `details.detections`, if it reports any such list.
    #[default]
    Tools,
    Constant,
}

/// How replies are graded, beyond what the questions say.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Grading {
    /// A Hub id, a folder or `openai:NAME`.
    pub judge: Option<String>,
    /// Whether the judge reads every choice, yes or no, and measurement, and not only those that
    /// the rules cannot.
    pub judge_all: bool,
    pub box_scores: BoxScores,
    /// Whether to keep the papers' rules where they misjudge a reply: labels beyond the allowed
    /// number cost nothing, a count is the last number in digits, and "Answer:" marks no number,
    /// yes or no.
    pub published: bool,
}

impl FromStr for BoxScores {
    type Err = value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        by_name(name)
    }
}
