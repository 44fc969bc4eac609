//! Which device an engine runs on.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum DeviceChoice {
    #[default]
    Cpu,
    /// By CUDA's ordinal.
    Cuda(usize),
}

impl DeviceChoice {
    /// The first GPU if this build can use one, or else the CPU.
    pub fn best() -> Self {
        #[cfg(feature = "cuda")]
        if cudarc::driver::CudaContext::device_count().is_ok_and(|count| count > 0) {
            return Self::Cuda(0);
        }
        Self::Cpu
    }
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choice = match text.to_ascii_lowercase().as_str() {
            "auto" => Some(Self::best()),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse::<u16>().ok())
                .map(|ordinal| Self::Cuda(ordinal.into())),
        };
        choice.ok_or_else(|| format!("{text:?} is not a device; use auto, cpu, cuda or cuda:N"))
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl TryFrom<String> for DeviceChoice {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
