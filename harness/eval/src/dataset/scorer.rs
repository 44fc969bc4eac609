//! The benchmarks' own ways of scoring, by name. `docs/reference/metrics.md` defines each.
//!
//! A [`Scorer`] acts when a dataset is read, by giving each question a typed answer. So a run's
//! questions say how they are scored, and whatever reads a run needs no settings.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::de::value;
use serde::{Deserialize, Serialize};

use crate::text::by_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Scorer {
    /// The reply equals an accepted answer, or chooses the right option.
    Exact,
    /// The reply chooses the right letter, though the options may be written in the question.
    Choice,
    /// The reply states the right count.
    Count,
    YesNo,
    /// COCO's average precision, as a mean over domains.
    Ap,
    /// HallusionBench's mean of three accuracies.
    Hallusion,
    /// SPAR-Bench's mean over tasks of choices, measurements and camera motions.
    Spar,
    /// The temporal IoU of the reply's span with the true one.
    Span,
    /// NExT-GQA's: the right option, and a span that lies at least half within the evidence.
    Grounded,
    /// A judge finds the answer anywhere in the reply.
    Search,
    /// A judge finds that the reply's final answer is right.
    Judge,
    /// A judge grades the reply correct, wrong or not attempted.
    Simplevqa,
}

impl Scorer {
    pub(crate) fn needs_judge(self) -> bool {
        matches!(self, Self::Search | Self::Judge | Self::Simplevqa)
    }
}

impl FromStr for Scorer {
    type Err = value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        by_name(name)
    }
}

impl Display for Scorer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
