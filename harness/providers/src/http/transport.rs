//! One HTTP exchange, bounded in time and size, behind a blocking call.

use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::{POLL, build, client, is_loopback, root_cause, runtime};

/// Many times the longest reply that a model writes.
pub const LARGEST_BODY: usize = 8 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Transport {
    http: reqwest::Client,
    runtime: Runtime,
    url: Url,
    timeout: Duration,
}

pub struct Response {
    pub status: u16,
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

pub enum Fault {
    Unreachable(String),
    Broken(String),
    TimedOut(Duration),
    TooLarge,
}

impl Transport {
    pub fn new(url: Url, headers: HeaderMap, timeout: Duration) -> Result<Self, String> {
        let mut builder = client()
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT);
        if is_loopback(&url) {
            // A cluster's `http_proxy` would look for the server on the proxy's own machine.
            builder = builder.no_proxy();
        }
        Ok(Self {
            http: build(builder)?,
            runtime: runtime()?,
            url,
            timeout,
        })
    }

    /// Hangs up once the reply is no longer wanted, which tells the server to stop writing it.
    pub fn post(&self, body: &Value, is_wanted: &dyn Fn() -> bool) -> Result<Response, Fault> {
        self.runtime.block_on(async {
            let mut exchange = Box::pin(timeout(self.timeout, self.exchange(&self.url, body)));
            while is_wanted() {
                if let Ok(ended) = timeout(POLL, &mut exchange).await {
                    return ended.unwrap_or(Err(Fault::TimedOut(self.timeout)));
                }
            }
            // The connection is a task of its own, which closes only while the runtime runs.
            drop(exchange);
            tokio::time::sleep(POLL).await;
            Err(Fault::Broken("the request was given up".into()))
        })
    }

    /// `url` is on the same server, since the credentials go with it.
    pub fn post_to(&self, url: &Url, timeout: Duration, body: &Value) -> Result<Response, Fault> {
        self.runtime.block_on(async {
            let exchange = tokio::time::timeout(timeout, self.exchange(url, body));
            exchange.await.unwrap_or(Err(Fault::TimedOut(timeout)))
        })
    }

    async fn exchange(&self, url: &Url, body: &Value) -> Result<Response, Fault> {
        let mut response = self.http.post(url.clone()).json(body).send().await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > LARGEST_BODY {
                return Err(Fault::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: serde_json::from_slice(&body)
                .unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
        })
    }
}

impl From<reqwest::Error> for Fault {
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
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::thread;

    use super::*;

    #[test]
    fn a_request_that_is_given_up_hangs_up() {
        let (listener, patience) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            Duration::from_secs(60),
        );
        let url = format!("http://{}", listener.local_addr().unwrap());
        let transport = Transport::new(url.parse().unwrap(), HeaderMap::new(), patience).unwrap();
        let wanted = AtomicBool::new(true);
        thread::scope(|scope| {
            let asking = scope.spawn(|| transport.post(&Value::Null, &|| wanted.load(SeqCst)));
            let (mut stream, _) = listener.accept().unwrap();
            stream.set_read_timeout(Some(patience)).unwrap();
            stream.read_exact(&mut [0; 4]).unwrap();
            wanted.store(false, SeqCst);
            stream.read_to_end(&mut Vec::new()).unwrap();
            assert!(matches!(asking.join().unwrap(), Err(Fault::Broken(_))));
        });
    }
}
