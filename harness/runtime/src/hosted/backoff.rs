//! When to send a request again.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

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

/// `None` for a wait that is absent, malformed or already over.
pub(crate) fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let number = |name, seconds_per_unit: f64| {
        let seconds = header(name)?.parse::<f64>().ok()? * seconds_per_unit;
        (seconds > 0.0).then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    let date = |name| httpdate::parse_http_date(header(name)?).ok();
    number("retry-after-ms", 1e-3)
        .or_else(|| number("retry-after", 1.0))
        .or_else(|| {
            // By the server's own clock where it gives it, since ours may differ.
            let now = date("date").unwrap_or_else(SystemTime::now);
            let wait = date("retry-after")?.duration_since(now).ok()?;
            (!wait.is_zero()).then_some(wait)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(pairs: &[(&'static str, &str)]) -> Option<Duration> {
        let headers = (pairs.iter())
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        asked_wait(&headers)
    }

    #[test]
    fn waits_are_read_in_every_form() {
        let milliseconds = |count| Some(Duration::from_millis(count));
        assert_eq!(asked(&[("retry-after", "1.5")]), milliseconds(1500));
        let both = |precise| asked(&[("retry-after-ms", precise), ("retry-after", "2")]);
        assert_eq!(both("250"), milliseconds(250));
        assert_eq!(both("soon"), milliseconds(2000));
        let dated = [
            ("date", "Sun, 06 Nov 1994 08:49:37 GMT"),
            ("retry-after", "Sun, 06 Nov 1994 08:50:07 GMT"),
        ];
        assert_eq!(asked(&dated), milliseconds(30_000));
        assert_eq!(asked(&dated[1..]), None);
        assert_eq!(asked(&[("retry-after", "1e300")]), Some(Duration::MAX));
        for useless in ["-1", "0", "NaN", ""] {
            assert_eq!(asked(&[("retry-after", useless)]), None, "{useless}");
        }
    }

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
