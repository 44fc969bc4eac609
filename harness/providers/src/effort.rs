//! How hard a model reasons. It is part of the model's name, so that a judge keeps its own whatever
//! the backbone's is, and so that whatever stores or compares the name covers it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    /// Reads `MODEL@EFFORT`. Any other `@` belongs to the model, as in Vertex AI's names.
    pub fn split(name: &str) -> (&str, Option<Self>) {
        let split = name.rsplit_once('@').and_then(|(model, word)| {
            let effort = Self::deserialize(Value::from(word.to_ascii_lowercase())).ok()?;
            Some((model, Some(effort)))
        });
        split.unwrap_or((name, None))
    }

    /// The tokens that reasoning may take beyond a reply's limit. Only those it uses are billed.
    pub fn room(effort: Option<Self>) -> usize {
        match effort {
            Some(Self::High) => 64_000,
            Some(Self::Xhigh | Self::Max) => 100_000,
            _ => 32_000,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_effort_is_split_off() {
        assert_eq!(Effort::split("m@XHigh"), ("m", Some(Effort::Xhigh)));
        assert_eq!(Effort::split("m@2025@none"), ("m@2025", Some(Effort::None)));
        for name in ["m", "m@20250514", "@cf/m", "m@"] {
            assert_eq!(Effort::split(name), (name, None));
        }
    }
}
