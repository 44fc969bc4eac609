//! How long a server asks to be left alone.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

/// Reads `retry-after-ms` and `Retry-After`. `None` for a wait that is absent, malformed or already over.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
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
        retry_after(&headers)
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
}
