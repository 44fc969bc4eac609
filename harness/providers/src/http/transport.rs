//! One HTTP exchange, bounded in time and size, behind a blocking call.

use std::num::NonZeroUsize;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Span, debug_span, field};

use super::{build, client, is_loopback, root_cause, runtime};

/// Many times the longest reply that a model writes.
pub const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_EVENT_BYTES: NonZeroUsize = NonZeroUsize::new(MAX_BODY_BYTES).unwrap();
/// A stream wraps each token in some hundred bytes.
const MAX_STREAM_BYTES: usize = 128 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Ample for a dropped connection to close.
const HANG_UP_TIME: Duration = Duration::from_millis(200);

/// Adds a server-sent event's JSON to a body, and says whether that makes the body whole.
pub type Accumulate<'a> = &'a dyn Fn(&mut Value, Value) -> bool;

/// Posts JSON to one server, with that server's credentials.
pub struct Transport {
    http: reqwest::Client,
    runtime: Runtime,
}

/// A whole reply, of any status.
pub struct Response {
    /// The HTTP status code.
    pub status: u16,
    /// They may ask for a wait, or overrule the status.
    pub headers: HeaderMap,
    /// A body that is not JSON is held as a string.
    pub body: Value,
}

impl Response {
    /// JSON is written afresh, so that a key in it is escaped in the one way that `Secrets` knows.
    pub fn text(&self) -> String {
        (self.body.as_str()).map_or_else(|| self.body.to_string(), str::to_owned)
    }
}

/// Why an exchange brought no reply. A cause may hold credentials.
pub enum TransportError {
    /// No connection was made, for this cause.
    Unreachable(String),
    /// The exchange ended early, for this cause.
    Broken(String),
    /// The exchange outlasted this limit.
    TimedOut(Duration),
    /// The body is larger than [`MAX_BODY_BYTES`].
    TooLarge,
    /// The caller's token was cancelled.
    Cancelled,
}

impl Transport {
    /// `headers` go with every request to `server`. Opens no connection.
    pub fn new(server: &Url, headers: HeaderMap) -> Result<Self, String> {
        let mut builder = client()
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT);
        if is_loopback(server) {
            // A cluster's `http_proxy` would look for the server on the proxy's own machine.
            builder = builder.no_proxy();
        }
        Ok(Self {
            http: build(builder)?,
            runtime: runtime()?,
        })
    }

    /// `url` must be on the server, since the credentials go with it. Cancelling hangs up,
    /// which tells the server to stop writing it.
    pub fn post(
        &self,
        url: &Url,
        body: &Value,
        limit: Duration,
        cancellation: &CancellationToken,
    ) -> Result<Response, TransportError> {
        self.post_streaming(url, body, [limit; 2], &|_, _| false, cancellation)
    }

    /// As [`Self::post`], but the reply may be a stream of events. The limits are on a silence and
    /// on the whole exchange.
    pub fn post_streaming(
        &self,
        url: &Url,
        body: &Value,
        [silence, limit]: [Duration; 2],
        accumulate: Accumulate,
        cancellation: &CancellationToken,
    ) -> Result<Response, TransportError> {
        // The origin alone, since the rest of a URL may hold credentials.
        let span = debug_span!(
            "post",
            server = url.origin().ascii_serialization(),
            status = field::Empty,
        )
        .entered();
        self.runtime.block_on(async {
            let exchange = timeout(limit, self.exchange(url, body, silence, accumulate, &span));
            if let Some(ended) = cancellation.run_until_cancelled(exchange).await {
                return ended.unwrap_or(Err(TransportError::TimedOut(limit)));
            }
            // The connection is a task of its own, which closes only while the runtime runs.
            sleep(HANG_UP_TIME).await;
            Err(TransportError::Cancelled)
        })
    }

    /// Waits before another try. Gives `None` as soon as `cancellation` is cancelled.
    pub fn pause(&self, time: Duration, cancellation: &CancellationToken) -> Option<()> {
        // A timer can only be made inside its runtime.
        let pause = async { sleep(time).await };
        (self.runtime).block_on(cancellation.run_until_cancelled(pause))
    }

    async fn exchange(
        &self,
        url: &Url,
        body: &Value,
        silence: Duration,
        accumulate: Accumulate<'_>,
        span: &Span,
    ) -> Result<Response, TransportError> {
        let request = self.http.post(url.clone()).json(body).send();
        let mut response = within(silence, request).await?;
        span.record("status", response.status().as_u16());
        let kind = response.headers().get(CONTENT_TYPE);
        let is_stream = kind.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        let body = match is_stream && response.status().is_success() {
            true => read_events(&mut response, silence, accumulate).await?,
            false => read_body(&mut response, silence).await?,
        };
        Ok(Response {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body,
        })
    }
}

async fn within<T>(
    limit: Duration,
    step: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, TransportError> {
    let ended = timeout(limit, step).await;
    Ok(ended.map_err(|_| TransportError::TimedOut(limit))??)
}

async fn read_body(
    response: &mut reqwest::Response,
    silence: Duration,
) -> Result<Value, TransportError> {
    let mut body = Vec::new();
    while let Some(chunk) = within(silence, response.chunk()).await? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(TransportError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()))
}

async fn read_events(
    response: &mut reqwest::Response,
    silence: Duration,
    accumulate: Accumulate<'_>,
) -> Result<Value, TransportError> {
    let broken = |cause: &str| TransportError::Broken(cause.into());
    let mut decoder = SseDecoder::with_limit(MAX_EVENT_BYTES);
    let (mut body, mut is_whole, mut bytes) = (Value::Null, false, 0);
    'stream: while let Some(mut chunk) = within(silence, response.chunk()).await? {
        bytes += chunk.len();
        if bytes > MAX_STREAM_BYTES {
            return Err(TransportError::TooLarge);
        }
        while let Some(event) = decoder.next(&mut chunk) {
            let SseEvent::Message(event) = event.map_err(|_| TransportError::TooLarge)? else {
                continue;
            };
            match event.data.trim() {
                "" => {}
                "[DONE]" => break 'stream,
                data => {
                    let event = serde_json::from_str(data);
                    let event = event.map_err(|_| broken("an event of its stream is not JSON"))?;
                    is_whole |= accumulate(&mut body, event);
                }
            }
        }
    }
    // A proxy that loses its server can end the stream in good order.
    (is_whole.then_some(body)).ok_or_else(|| broken("its stream ended before the reply did"))
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        if error.is_connect() {
            Self::Unreachable(root_cause(&error))
        } else {
            Self::Broken(root_cause(&error))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    #[test]
    fn a_request_that_is_given_up_hangs_up() {
        let (listener, patience) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            Duration::from_secs(60),
        );
        let url = Url::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let transport = Transport::new(&url, HeaderMap::new()).unwrap();
        let cancellation = CancellationToken::new();
        thread::scope(|scope| {
            let asking =
                scope.spawn(|| transport.post(&url, &Value::Null, patience, &cancellation));
            let (mut stream, _) = listener.accept().unwrap();
            stream.set_read_timeout(Some(patience)).unwrap();
            stream.read_exact(&mut [0; 4]).unwrap();
            cancellation.cancel();
            stream.read_to_end(&mut Vec::new()).unwrap();
            assert!(matches!(
                asking.join().unwrap(),
                Err(TransportError::Cancelled)
            ));
        });
        assert_eq!(transport.pause(patience, &cancellation), None);
    }
}
