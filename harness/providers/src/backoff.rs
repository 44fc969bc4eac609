//! When to send a request again.

use std::time::Duration;

use reqwest::header::HeaderMap;

use crate::error::Failure;

const MAX_RETRIES: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// A longer wait means an hourly or daily limit, which a run should not sit out in silence.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

/// The wait before another try, or the failure to report if there is to be none.
pub fn wait(retries: u32, asked: Option<Duration>, failure: Failure) -> Result<Duration, Failure> {
    match asked {
        Some(asked) if asked > MAX_RETRY_AFTER => Err(Failure {
            message: format!(
                "{failure}; it asks for a wait of {} s, over the limit of {} s, so try again later",
                asked.as_secs(),
                MAX_RETRY_AFTER.as_secs()
            ),
            permanent: true,
            refusal: None,
        }),
        _ if retries == MAX_RETRIES => Err(Failure {
            message: format!("after {} tries, {failure}", MAX_RETRIES + 1),
            ..failure
        }),
        Some(asked) => Ok(asked),
        None => {
            // Unseeded on purpose: runs that share a seed and a key must not retry in step.
            Ok((FIRST_WAIT * 2u32.pow(retries)).mul_f64(rand::random_range(0.75..=1.0)))
        }
    }
}

/// Both services can overrule what a status implies.
pub fn should_retry(headers: &HeaderMap) -> Option<bool> {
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
            refusal: None,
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
