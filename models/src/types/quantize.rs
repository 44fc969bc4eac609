//! Whether a model's weights are quantised as they load.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Quantize {
    #[default]
    None,
    Int8,
    Int4,
}
