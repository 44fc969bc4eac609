//! Admits requests, runs them in their turn on threads of their own, and drops abandoned ones.
//!
//! When a client disconnects, its handler is dropped: in [`Queue::receive`] if the request was still
//! arriving, and else with its [`ResponseReceiver`], which cancels the request's token. That token
//! is a child of the server's, so a shutdown cancels it too.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::Request;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{field, info_span};

use crate::body::LimitedBody;
use crate::json::{self, Fields};
use crate::limits;
use crate::response::{ApiError, Result};
use crate::settings::Hooks;

pub struct Queue {
    /// A permit for each request that is arriving, waiting or running.
    admitted: Arc<Semaphore>,
    /// A permit for each that is running. They are handed out in order.
    running: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    max_running: usize,
    max_waiting: usize,
    abandoned: Arc<AtomicU64>,
    /// Numbers the requests in the log.
    next_id: AtomicU64,
    hooks: Hooks,
}

/// A request's share of the server, which it keeps until its work has really ended.
pub struct Permit(Vec<OwnedSemaphorePermit>);

/// Counts a request as abandoned when dropped, unless it has been emptied.
struct AbandonGuard<'a>(Option<&'a AtomicU64>);

impl Drop for AbandonGuard<'_> {
    fn drop(&mut self) {
        if let Some(abandoned) = self.0 {
            abandoned.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Where running work sends what it has, and learns that nobody wants more.
pub struct ResponseSender<T> {
    channel: mpsc::UnboundedSender<Result<T>>,
    /// Cancelled once the client has left or the server is stopping.
    pub cancellation: CancellationToken,
}

impl<T> Clone for ResponseSender<T> {
    fn clone(&self) -> Self {
        Self {
            channel: self.channel.clone(),
            cancellation: self.cancellation.clone(),
        }
    }
}

impl<T> ResponseSender<T> {
    pub fn send(&self, result: T) {
        _ = self.channel.send(Ok(result));
    }
}

pub struct ResponseReceiver<T> {
    channel: mpsc::UnboundedReceiver<Result<T>>,
    cancellation: DropGuard,
}

impl<T> ResponseReceiver<T> {
    /// Not to be asked for after the last.
    pub async fn next(&mut self) -> Result<T> {
        // While this receiver lives, only a shutdown cancels the token.
        let token = self.cancellation.token();
        match token.run_until_cancelled(self.channel.recv()).await {
            Some(result) if !token.is_cancelled() => result.unwrap_or_else(|| Err(crashed())),
            _ => Err(stopped()),
        }
    }
}

fn stopped() -> ApiError {
    let message = "the server is stopping; send the request again once it is back";
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "server_stopping", message)
}

fn crashed() -> ApiError {
    ApiError::internal("the request met an internal error, which the server's log describes")
}

/// Runs `work` where it may block.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let result = tokio::task::spawn_blocking(work).await;
    result.unwrap_or_else(|_| Err(crashed()))
}

impl Queue {
    pub fn new(max_running: usize, max_waiting: usize, hooks: Hooks) -> Self {
        Self {
            admitted: Arc::new(Semaphore::new(max_running + max_waiting)),
            running: Arc::new(Semaphore::new(max_running)),
            body_bytes: Arc::new(Semaphore::new(limits::MAX_TOTAL_BODY_BYTES)),
            max_running,
            max_waiting,
            abandoned: Arc::default(),
            next_id: AtomicU64::new(1),
            hooks,
        }
    }

    pub fn enter(&self) -> Result<Permit> {
        let permit = self.admitted.clone().try_acquire_owned().map_err(|_| {
            ApiError::busy(format_args!(
                "the queue is full, with {} requests running and {} waiting; try again shortly, or raise --queue",
                self.max_running, self.max_waiting
            ))
        })?;
        Ok(Permit(vec![permit]))
    }

    /// Waits for a request that has entered to be read, and counts it if its client leaves first.
    pub async fn receive<T>(&self, arriving: impl Future<Output = Result<T>>) -> Result<T> {
        let mut guard = AbandonGuard(Some(&self.abandoned));
        let result = arriving.await;
        if result.as_ref().err().map(ApiError::code) != Some(ApiError::BROKEN_BODY) {
            guard.0 = None;
        }
        result
    }

    /// Admits a request with a JSON body, and has `read` check it, so that a faulty one need not
    /// wait for its turn to be told.
    pub async fn admit<T: Send + 'static>(
        &self,
        request: Request,
        read: impl FnOnce(Fields) -> Result<T> + Send + 'static,
    ) -> Result<(Permit, T)> {
        let remedy = "post a large file to /uploads, or put it under --media-root";
        let mut body = LimitedBody::new(request, limits::MAX_BODY_BYTES, remedy)?;
        let (mut permit, mut bytes) = (self.enter()?, Vec::new());
        let reserve = |bytes: usize| {
            let share = self.body_bytes.clone().try_acquire_many_owned(bytes as u32);
            share.map_err(|_| {
                ApiError::busy("the queue is full of large requests; try again shortly")
            })
        };
        self.receive(async {
            let mut share = reserve(0)?;
            while let Some(chunk) = body.next().await? {
                share.merge(reserve(chunk.len())?);
                bytes.extend_from_slice(&chunk);
            }
            permit.0.push(share);
            run_blocking(move || {
                let fields = json::parse(&bytes)?;
                drop(bytes);
                Ok((permit, read(fields)?))
            })
            .await
        })
        .await
    }

    /// Runs `work` in its turn, unless the request has been abandoned by then. What it returns is
    /// the last of the results. `route` names it in the log.
    pub fn run<T: Send + 'static>(
        &self,
        route: &'static str,
        mut permit: Permit,
        work: impl FnOnce(&ResponseSender<T>) -> Result<T> + Send + 'static,
    ) -> ResponseReceiver<T> {
        let (after_request, cancellation) =
            (self.hooks.after_request, self.hooks.shutdown.child_token());
        let (sender, receiver) = mpsc::unbounded_channel();
        let sender = ResponseSender {
            channel: sender,
            cancellation: cancellation.clone(),
        };
        let (running, abandoned) = (self.running.clone(), self.abandoned.clone());
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let span = info_span!("request", id, route, abandoned = field::Empty);
        tokio::spawn(async move {
            let turn = (sender.cancellation).run_until_cancelled(running.acquire_owned());
            permit.0.extend(turn.await.and_then(|turn| turn.ok()));
            if sender.cancellation.is_cancelled() {
                abandoned.fetch_add(1, Ordering::Relaxed);
                span.record("abandoned", true);
                return;
            }
            tokio::task::spawn_blocking(move || {
                let result = catch_unwind(AssertUnwindSafe(|| span.in_scope(|| work(&sender))));
                if sender.cancellation.is_cancelled() {
                    abandoned.fetch_add(1, Ordering::Relaxed);
                    span.record("abandoned", true);
                }
                // First, so that a client which has its answer finds its permit free again.
                drop((permit, span));
                _ = sender
                    .channel
                    .send(result.unwrap_or_else(|_| Err(crashed())));
                after_request();
            });
        });
        ResponseReceiver {
            channel: receiver,
            cancellation: cancellation.drop_guard(),
        }
    }

    /// Waits until the server is asked to stop.
    pub async fn stopped(&self) {
        self.hooks.shutdown.cancelled().await;
    }

    pub fn counts(&self) -> Value {
        let running = self.max_running - self.running.available_permits();
        let admitted = self.max_running + self.max_waiting - self.admitted.available_permits();
        json!({
            "running": running,
            "waiting": admitted.saturating_sub(running),
            "abandoned": self.abandoned.load(Ordering::Relaxed),
        })
    }
}
