//! The evidence and explanation in a harness's `details`, as `vlrig ask` prints them.

use vlrig_runtime::{Details, Evidence};

/// The keys that the emotion harnesses return. Any harness may return them.
#[derive(Default)]
pub struct Rationale {
    pub labels: Vec<String>,
    evidence: Vec<Evidence>,
    explanation: Vec<String>,
}

impl Rationale {
    /// Empty unless `details` has all three.
    pub fn of(details: Details) -> Self {
        match (details.labels, details.evidence, details.explanation) {
            (Some(labels), Some(evidence), Some(explanation)) => Self {
                labels,
                evidence,
                explanation,
            },
            _ => Self::default(),
        }
    }

    /// A paragraph that numbers the evidence, and one for each of the explanation's.
    pub fn paragraphs(&self) -> Vec<String> {
        let line = |Evidence { id, cue, .. }: &Evidence| format!("\n  {id:<3} {cue}");
        let lines: String = self.evidence.iter().map(line).collect();
        let numbered = (!lines.is_empty()).then(|| format!("Evidence:{lines}"));
        let explanation = self.explanation.iter().cloned();
        numbered.into_iter().chain(explanation).collect()
    }
}
