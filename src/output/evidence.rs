//! The evidence and explanation in a harness's `details`, as `vlrig ask` prints them.

use serde::Deserialize;
use serde_json::Value;

/// The keys that the emotion harnesses return. Any harness may return them.
#[derive(Default, Deserialize)]
pub struct Rationale {
    pub labels: Vec<String>,
    evidence: Vec<Evidence>,
    explanation: Vec<String>,
}

#[derive(Deserialize)]
struct Evidence {
    id: String,
    cue: String,
}

impl Rationale {
    /// Empty if `details` has another shape.
    pub fn read(details: &Value) -> Self {
        Self::deserialize(details).unwrap_or_default()
    }

    /// A paragraph that numbers the evidence, and one for each of the explanation's.
    pub fn paragraphs(&self) -> Vec<String> {
        let line = |Evidence { id, cue }: &Evidence| format!("\n  {id:<3} {cue}");
        let lines: String = self.evidence.iter().map(line).collect();
        let numbered = (!lines.is_empty()).then(|| format!("Evidence:{lines}"));
        let explanation = self.explanation.iter().cloned();
        numbered.into_iter().chain(explanation).collect()
    }
}
