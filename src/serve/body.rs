//! Bodies on their way in, held to the limits before they can take much time or memory, and JSON on
//! its way out.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde_json::Value;
use tokio::time::timeout;

use super::failure::{Failure, Result};
use super::fields::Fields;
use super::limits;

/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(10);

pub fn json_response(value: &Value) -> Response {
    let kind = [(header::CONTENT_TYPE, "application/json")];
    (kind, value.to_string()).into_response()
}

/// A body's pieces, up to a size.
pub struct Pieces {
    stream: BodyDataStream,
    read: u64,
    most: u64,
    remedy: &'static str,
}

impl Pieces {
    /// Refuses at once a body that announces more than `most` bytes.
    pub fn of(request: Request, most: u64, remedy: &'static str) -> Result<Self> {
        let length = request.headers().get(header::CONTENT_LENGTH);
        let announced = length.and_then(|length| length.to_str().ok()?.parse().ok());
        let pieces = Self {
            stream: request.into_body().into_data_stream(),
            read: 0,
            most,
            remedy,
        };
        pieces.check(announced.unwrap_or(0))?;
        Ok(pieces)
    }

    fn check(&self, bytes: u64) -> Result<()> {
        if bytes <= self.most {
            return Ok(());
        }
        Err(Failure::too_large(format_args!(
            "the body exceeds the limit of {} MiB; {}",
            self.most >> 20,
            self.remedy
        )))
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let piece = timeout(limits::BODY_SILENCE, self.stream.next()).await;
        let piece = piece.map_err(|_| {
            let message = "the body stopped arriving; send the request again";
            Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
        })?;
        let piece = piece.transpose().map_err(|error| {
            let message = format!("the body broke off: {error}; send the request again");
            Failure::new(StatusCode::BAD_REQUEST, Failure::BROKEN_BODY, message)
        })?;
        self.read += piece.as_ref().map_or(0, Bytes::len) as u64;
        self.check(self.read)?;
        Ok(piece)
    }
}

pub fn parse(body: &[u8]) -> Result<Fields> {
    // Windows' editors and PowerShell begin a file with this mark.
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    check_shape(body)?;
    let value = serde_json::from_slice(body).map_err(|error| {
        let message = format!("the body is not valid JSON in UTF-8: {error}");
        Failure::new(StatusCode::BAD_REQUEST, "invalid_json", message)
    })?;
    Fields::of(value, String::new())
}

/// Measures the JSON's depth and counts its values, without building any.
fn check_shape(json: &[u8]) -> Result<()> {
    let (mut depth, mut values, mut in_string, mut at) = (0usize, 0, false, 0);
    while at < json.len() {
        match (json[at], in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => at += 1,
            (b'[' | b'{', false) => (depth, values) = (depth + 1, values + 1),
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            (b',', false) => values += 1,
            _ => {}
        }
        at += 1;
        if depth > limits::NESTING {
            let most = limits::NESTING;
            let problem = format!("is nested deeper than the limit of {most} levels; flatten it");
            return Err(Failure::invalid("body", problem));
        }
        if values > limits::VALUES {
            return Err(Failure::too_large(format_args!(
                "the body exceeds the limit of {} JSON values; split the request",
                limits::VALUES
            )));
        }
    }
    Ok(())
}

/// Goes on reading a body that its handler left unread. Most clients send all of a request before
/// they listen, and would otherwise report a broken connection in place of the reason.
pub async fn linger(request: Request, next: Next) -> Response {
    // A client that waits to be told to send would be told so by the reading.
    if request.body().is_end_stream() || request.headers().contains_key(header::EXPECT) {
        return next.run(request).await;
    }
    let wrap = |body: Body| Body::from_stream(Lingering(Some(body.into_data_stream())));
    next.run(request.map(wrap)).await
}

struct Lingering(Option<BodyDataStream>);

impl Stream for Lingering {
    type Item = Result<Bytes, axum::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let unread = self.0.as_mut();
        let piece = unread.map_or(Poll::Ready(None), |rest| rest.poll_next_unpin(context));
        if matches!(piece, Poll::Ready(None | Some(Err(_)))) {
            self.0 = None;
        }
        piece
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let (Some(mut rest), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            let drain = async move { while let Some(Ok(_)) = rest.next().await {} };
            runtime.spawn(async { timeout(LINGER, drain).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::serve::seeded())]

        #[test]
        fn only_brackets_outside_strings_count(text in r#"[\[\]{}",\\a]{0,200}"#, depth in 60..70usize) {
            let nested = (0..depth).fold(json!(text), |inner, _| json!([text, inner]));
            let checked = check_shape(nested.to_string().as_bytes());
            prop_assert_eq!(checked.is_ok(), depth <= limits::NESTING);
        }
    }
}
