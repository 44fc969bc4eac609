//! Named parts of a dataset.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Dataset, Format, published_splits};
use crate::error::{Error, Result};
use crate::text::quoted;

/// Changing either would move questions between users' dev and held-out sets.
const SHARES: [f64; 2] = [0.3, 0.7];
const SEED: u64 = 42;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Split {
    /// About 30% of any dataset, in whole groups.
    Dev,
    /// The rest.
    HeldOut,
    /// The 350 LVBench questions that the published long-video harnesses were searched on.
    PaperDev,
    /// The 882 that they were tested on, which share videos with the 350.
    PaperHeldOut,
    /// About 130 clips from each of MME-Emotion's seen tasks.
    Build,
    /// About 130 more from each.
    Validation,
    /// About 40 more from each.
    Reserved,
    /// MME-Emotion without the recordings of those three.
    Evaluation,
}

const NAMES: [(Split, &str); 8] = [
    (Split::Dev, "dev"),
    (Split::HeldOut, "held-out"),
    (Split::PaperDev, "paper-dev"),
    (Split::PaperHeldOut, "paper-held-out"),
    (Split::Build, "build"),
    (Split::Validation, "validation"),
    (Split::Reserved, "reserved"),
    (Split::Evaluation, "evaluation"),
];

impl Split {
    /// Whether its questions depend on which media are copies.
    pub fn compares_media(self) -> bool {
        !matches!(self, Self::PaperDev | Self::PaperHeldOut)
    }

    /// The positions of its questions, in order.
    pub(super) fn positions(self, dataset: &Dataset) -> Result<Vec<usize>> {
        let questions = &dataset.questions;
        let splits = match self {
            Self::Dev | Self::HeldOut => {
                let parts = dataset
                    .duplicates
                    .partition(questions.iter(), &SHARES, SEED);
                (parts.into_iter())
                    .map(|part| Some([Self::Dev, Self::HeldOut][part]))
                    .collect()
            }
            Self::PaperDev | Self::PaperHeldOut => {
                self.require(Format::Lvbench, dataset)?;
                published_splits::lvbench(dataset)?
            }
            Self::Build | Self::Validation | Self::Reserved | Self::Evaluation => {
                self.require(Format::MmeEmotion, dataset)?;
                published_splits::mme_emotion(questions, &dataset.duplicates)
            }
        };
        Ok((0..questions.len())
            .filter(|&at| splits[at] == Some(self))
            .collect())
    }

    fn require(self, format: Format, dataset: &Dataset) -> Result<()> {
        if dataset.format == format {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "{}: the split {self} is {format}'s, and this is in the {} format; use dev or held-out",
            dataset.path.display(),
            dataset.format
        )))
    }
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
        let found = NAMES.into_iter().find(|(_, name)| bare(name) == bare(text));
        found.map(|(split, _)| split).ok_or_else(|| {
            let names = NAMES.map(|(_, name)| name).join(", ");
            Error::Usage(format!(
                "{} is not a split; choose from {names}",
                quoted(text)
            ))
        })
    }
}

impl Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(
            NAMES
                .iter()
                .find(|(split, _)| split == self)
                .map_or("", |(_, name)| name),
        )
    }
}
