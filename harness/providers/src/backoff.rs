//! When to send a request again.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use reqwest::header::HeaderMap;

use super::Failure;

const RETRIES: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// A longer wait means an hourly or daily limit, which a run should not sit out in silence.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(120);

/// The wait before another try, or the failure to report if there is to be none.
pub(super) fn wait(
    retries: u32,
    asked: Option<Duration>,
    failure: Failure,
) -> Result<Duration, Failure> {
    match asked {
        Some(asked) if asked > LONGEST_ASKED_WAIT => Err(Failure {
            message: format!(
                "{failure}; it asks for a wait of {} s, over the limit of {} s, so try again later",
                asked.as_secs(),
                LONGEST_ASKED_WAIT.as_secs()
            ),
            permanent: true,
            refused: false,
        }),
        _ if retries == RETRIES => Err(Failure {
            message: format!("after {} tries, {failure}", RETRIES + 1),
            ..failure
        }),
        Some(asked) => Ok(asked),
        None => {
            // Unseeded on purpose: runs that share a seed and a key must not retry in step.
            let chance = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
            Ok((FIRST_WAIT * 2u32.pow(retries)).mul_f64(1.0 - 0.25 * chance))
        }
    }
}

/// Both services can overrule what a status implies.
pub(super) fn told_to_retry(headers: &HeaderMap) -> Option<bool> {
    headers.get("x-should-retry")?.to_str().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unprompted_waits_double_with_jitter_and_end() {
        let failure = Failure {
            message: "busy".into(),
            permanent: false,
            refused: false,
        };
        let seconds = |retries| wait(retries, None, failure.clone()).map(|wait| wait.as_secs_f64());
        for (retries, longest) in [(0, 0.5), (1, 1.0), (2, 2.0), (3, 4.0)] {
            let waits = [(); 8].map(|()| seconds(retries).unwrap());
            assert!((waits.iter()).all(|wait| (0.75 * longest..=longest).contains(wait)));
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
        assert_eq!(seconds(4).unwrap_err().message, "after 5 tries, busy");
    }
}
