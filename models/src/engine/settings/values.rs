//! Reads a flag or a key as a narrow type, which refuses what is out of range, into the wider type
//! that the code computes with.

use std::num::{NonZeroU32, ParseIntError};
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

fn widen(number: impl Into<NonZeroU32>) -> usize {
    number.into().get() as usize
}

pub fn parse_count<Narrow>(text: &str) -> Result<usize, Narrow::Err>
where
    Narrow: FromStr + Into<NonZeroU32>,
{
    text.parse::<Narrow>().map(widen)
}

pub fn count<'de, Narrow, T, D>(deserializer: D) -> Result<T, D::Error>
where
    Narrow: Deserialize<'de> + Into<NonZeroU32>,
    T: From<usize>,
    D: Deserializer<'de>,
{
    Ok(widen(Narrow::deserialize(deserializer)?).into())
}

/// Gives bytes.
pub fn mebibytes<'de, Narrow, T, D>(deserializer: D) -> Result<T, D::Error>
where
    Narrow: Deserialize<'de> + Into<u32>,
    T: From<u64>,
    D: Deserializer<'de>,
{
    let size: u32 = Narrow::deserialize(deserializer)?.into();
    Ok((u64::from(size) << 20).into())
}

pub fn parse_pixels(text: &str) -> Result<u32, ParseIntError> {
    text.parse().map(NonZeroU32::get)
}

pub fn pixels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    NonZeroU32::deserialize(deserializer).map(NonZeroU32::get)
}

/// A script's time limit, written in seconds.
pub mod timeout {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de};

    const MAX_SECONDS: f64 = 86_400.0;

    fn of_seconds(seconds: f64) -> Result<Duration, String> {
        match seconds > 0.0 && seconds <= MAX_SECONDS {
            true => Ok(Duration::from_secs_f64(seconds)),
            false => Err(format!(
                "a script timeout of {seconds} is out of range; give seconds above 0 and up to {MAX_SECONDS}"
            )),
        }
    }

    pub fn parse(text: &str) -> Result<Duration, String> {
        of_seconds(text.parse::<f64>().map_err(|error| error.to_string())?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        of_seconds(f64::deserialize(deserializer)?).map_err(de::Error::custom)
    }

    pub fn serialize<S: Serializer>(timeout: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(timeout.as_secs_f64())
    }
}
