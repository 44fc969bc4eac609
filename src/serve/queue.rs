//! Admits requests, runs them in their turn on threads of their own, and drops abandoned ones.
//!
//! When a client disconnects, its handler is dropped: in [`Queue::receive`] if the request was still
//! arriving, and else with its [`Results`].

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::Request;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use vlrig_models::Engine;

use super::body::{self, Pieces};
use super::failure::{Failure, Result};
use super::fields::Fields;
use super::{limits, signals};

pub struct Queue {
    /// One for each request that is arriving, waiting or running.
    places: Arc<Semaphore>,
    /// One for each that is running. They are handed out in order.
    turns: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    most_running: usize,
    most_waiting: usize,
    stopping: watch::Sender<bool>,
    abandoned: Arc<AtomicU64>,
}

/// A request's share of the server, which it keeps until its work has really ended.
pub struct Place(Vec<OwnedSemaphorePermit>);

/// Counts a request as abandoned when dropped, unless it has been emptied.
struct Departure<'a>(Option<&'a AtomicU64>);

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        if let Some(abandoned) = self.0 {
            abandoned.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Where running work sends what it has, and learns that nobody wants more.
pub struct Outlet<T>(mpsc::UnboundedSender<Result<T>>);

impl<T> Clone for Outlet<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Outlet<T> {
    pub fn send(&self, result: T) {
        _ = self.0.send(Ok(result));
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed() || signals::is_caught()
    }
}

pub struct Results<T> {
    receiver: mpsc::UnboundedReceiver<Result<T>>,
    stopping: watch::Receiver<bool>,
}

impl<T> Results<T> {
    /// Not to be asked for after the last.
    pub async fn next(&mut self) -> Result<T> {
        tokio::select! {
            biased;
            _ = self.stopping.wait_for(|stopping| *stopping) => Err(stopped()),
            result = self.receiver.recv() => match result {
                // Ctrl-C reaches the sandboxes too, and their end may be the first news of it.
                None | Some(Err(_)) if signals::is_caught() => Err(stopped()),
                result => result.unwrap_or_else(|| Err(crashed())),
            },
        }
    }
}

/// What work gives when it finds that it has been abandoned. No client is left to read it.
pub fn abandoned() -> Failure {
    Failure::new(
        StatusCode::BAD_REQUEST,
        "abandoned",
        "the request was abandoned",
    )
}

fn stopped() -> Failure {
    let message = "the server is stopping; send the request again once it is back";
    Failure::new(StatusCode::SERVICE_UNAVAILABLE, "server_stopping", message)
}

fn crashed() -> Failure {
    Failure::internal("the request met an internal error, which the server's log describes")
}

/// Runs `work` where it may block.
pub async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let result = tokio::task::spawn_blocking(work).await;
    result.unwrap_or_else(|_| Err(crashed()))
}

impl Queue {
    pub fn new(most_running: usize, most_waiting: usize) -> Self {
        Self {
            places: Arc::new(Semaphore::new(most_running + most_waiting)),
            turns: Arc::new(Semaphore::new(most_running)),
            body_bytes: Arc::new(Semaphore::new(limits::ALL_BODIES_BYTES)),
            most_running,
            most_waiting,
            stopping: watch::Sender::new(false),
            abandoned: Arc::default(),
        }
    }

    pub fn enter(&self) -> Result<Place> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Failure::busy(format_args!(
                "the queue is full, with {} requests running and {} waiting; try again shortly, or raise --queue",
                self.most_running, self.most_waiting
            ))
        })?;
        Ok(Place(vec![place]))
    }

    /// Waits for a request that has entered to be read, and counts it if its client leaves first.
    pub async fn receive<T>(&self, arriving: impl Future<Output = Result<T>>) -> Result<T> {
        let mut departure = Departure(Some(&self.abandoned));
        let result = arriving.await;
        if result.as_ref().err().map(Failure::code) != Some(Failure::BROKEN_BODY) {
            departure.0 = None;
        }
        result
    }

    /// Admits a request with a JSON body, and has `read` check it, so that a faulty one need not
    /// wait for its turn to be told.
    pub async fn admit<T: Send + 'static>(
        &self,
        request: Request,
        read: impl FnOnce(Fields) -> Result<T> + Send + 'static,
    ) -> Result<(Place, T)> {
        let remedy = "post a large file to /uploads, or put it under --media-root";
        let mut pieces = Pieces::of(request, limits::BODY_BYTES, remedy)?;
        let (mut place, mut bytes) = (self.enter()?, Vec::new());
        let reserve = |bytes: usize| {
            let share = self.body_bytes.clone().try_acquire_many_owned(bytes as u32);
            share.map_err(|_| {
                Failure::busy("the queue is full of large requests; try again shortly")
            })
        };
        self.receive(async {
            let mut share = reserve(0)?;
            while let Some(piece) = pieces.next().await? {
                share.merge(reserve(piece.len())?);
                bytes.extend_from_slice(&piece);
            }
            place.0.push(share);
            apart(move || {
                let fields = body::parse(&bytes)?;
                drop(bytes);
                Ok((place, read(fields)?))
            })
            .await
        })
        .await
    }

    /// Runs `work` in its turn, unless the request has been abandoned by then. What it returns is
    /// the last of the results.
    pub fn run<T: Send + 'static>(
        &self,
        mut place: Place,
        work: impl FnOnce(&Outlet<T>) -> Result<T> + Send + 'static,
    ) -> Results<T> {
        let ((sender, receiver), stopping) = (mpsc::unbounded_channel(), self.stopping.subscribe());
        let outlet = Outlet(sender);
        let (turns, abandoned) = (self.turns.clone(), self.abandoned.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = outlet.0.closed() => {}
                turn = turns.acquire_owned() => place.0.extend(turn.ok()),
            }
            if outlet.is_abandoned() {
                abandoned.fetch_add(1, Ordering::Relaxed);
                return;
            }
            tokio::task::spawn_blocking(move || {
                let watched = outlet.clone();
                let result = catch_unwind(AssertUnwindSafe(|| {
                    Engine::interruptible(move || watched.is_abandoned(), || work(&outlet))
                }));
                abandoned.fetch_add(outlet.is_abandoned().into(), Ordering::Relaxed);
                // First, so that a client which has its answer finds its place free again.
                drop(place);
                _ = outlet.0.send(result.unwrap_or_else(|_| Err(crashed())));
                crate::allocator::return_freed_memory();
            });
        });
        Results { receiver, stopping }
    }

    /// Tells every client that the server is stopping.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub fn counts(&self) -> Value {
        let running = self.most_running - self.turns.available_permits();
        let admitted = self.most_running + self.most_waiting - self.places.available_permits();
        json!({
            "running": running,
            "waiting": admitted.saturating_sub(running),
            "abandoned": self.abandoned.load(Ordering::Relaxed),
        })
    }
}
