//! `GET /health`. It reads only what is already known, so no job can keep it waiting.
//!
//! The model is judged by having it generate: at the start, after any failure of the engine, and
//! again and again for as long as it is unusable. A hosted one, which charges for that, is judged
//! only by its settings and by the requests that clients make.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use vlrig_models::{Engine, Part, Pulse, Request};
use vlrig_runtime::Model;

use super::body::json_response;
use super::failure::Failure;
use super::{Server, lock};
use crate::terminal::Terminal;

/// Between tries of an unusable model. It doubles, as a try may load gigabytes.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// `None` until the first try has ended.
type Verdict = Option<Result<(), String>>;

pub struct Health {
    stuck_after: Duration,
    verdict: Arc<Mutex<Verdict>>,
    doubts: mpsc::SyncSender<()>,
    /// The names whose last request failed through no fault of its own, as for want of the embedder.
    failing: Mutex<BTreeMap<String, String>>,
}

impl Health {
    /// Begins to load the model.
    pub fn start(engine: Engine, stuck_after: Duration, terminal: Terminal) -> Self {
        let (verdict, (doubts, doubted)) = (Arc::default(), mpsc::sync_channel(1));
        let shared = Arc::clone(&verdict);
        thread::spawn(move || keep_judging(&engine, &shared, &doubted, &terminal));
        Self {
            stuck_after,
            verdict,
            doubts,
            failing: Mutex::default(),
        }
    }

    /// Learns from how a request for the model `name` ended.
    pub fn note(&self, name: &str, failure: Option<&Failure>) {
        match failure {
            None => drop(lock(&self.failing).remove(name)),
            // The bare model's own verdict says this, and is kept fresh.
            Some(_) if lock(&self.verdict).as_ref().is_none_or(Result::is_err) => {}
            Some(failure) if failure.is_servers() => {
                lock(&self.failing).insert(name.into(), failure.message.clone());
            }
            Some(_) => {}
        }
        if failure.map(Failure::code) == Some(Failure::ENGINE_FAILED) {
            _ = self.doubts.try_send(());
        }
    }
}

fn keep_judging(
    engine: &Engine,
    verdict: &Mutex<Verdict>,
    doubted: &mpsc::Receiver<()>,
    terminal: &Terminal,
) {
    let mut trial = Request::new(vec![Part::Text("Hello".into())], 1);
    // A sampled reply never comes from the cache.
    trial.sampling.temperature = 1.0;
    let mut pause = FIRST_PAUSE;
    loop {
        let found = match Model::is_hosted(&engine.settings().model) {
            true => Model::named(engine, "").map(drop),
            false => engine.generate(&trial).map(drop),
        };
        let found = found.map_err(|error| error.to_string());
        if lock(verdict).replace(found.clone()).as_ref() != Some(&found) {
            match &found {
                Ok(()) => terminal.note("The model is ready."),
                Err(problem) => terminal.warn(&format!("the model is unusable: {problem}")),
            }
        }
        if found.is_err() {
            thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        } else if doubted.recv().is_ok() {
            pause = FIRST_PAUSE;
        } else {
            return;
        }
    }
}

/// The status, and what is wrong if it is not `ok`.
fn judge(pulse: Pulse, stuck_after: Duration, verdict: Verdict) -> (&'static str, Option<String>) {
    match (pulse, verdict) {
        (Pulse::Dead, _) => {
            let problem = "the engine stopped after an internal error; restart the server";
            ("dead", Some(problem.into()))
        }
        (Pulse::Busy(time), _) if time > stuck_after => {
            let seconds = time.as_secs();
            let problem = format!(
                "the engine has been on one step for {seconds} s; restart the server, or raise --stuck-after"
            );
            ("stuck", Some(problem))
        }
        (_, None) => ("loading", None),
        (_, Some(Err(problem))) => ("unusable", Some(problem)),
        (_, Some(Ok(()))) => ("ok", None),
    }
}

pub async fn get(State(server): State<Arc<Server>>, headers: HeaderMap) -> Response {
    let (health, settings) = (&server.health, server.engine.settings());
    let verdict = lock(&health.verdict).clone();
    let pulse = server.engine.pulse();
    let (status, problem) = judge(pulse, health.stuck_after, verdict);
    let failing = lock(&health.failing).clone();
    let (code, status) = match status {
        "ok" if !failing.is_empty() => (StatusCode::OK, "degraded"),
        "ok" => (StatusCode::OK, status),
        _ => (StatusCode::SERVICE_UNAVAILABLE, status),
    };
    // A load balancer has no key, and needs no more than this.
    let body = match server.access.check_key(&headers) {
        Err(_) => json!({ "status": status }),
        Ok(()) => json!({
            "status": status,
            "problem": problem,
            "failing": failing,
            "engine": match pulse {
                Pulse::Idle => "idle",
                Pulse::Dead => "dead",
                _ => "busy",
            },
            "model": settings.model,
            "device": settings.device.to_string(),
            "version": env!("CARGO_PKG_VERSION"),
            "requests": server.queue.counts(),
        }),
    };
    (code, json_response(&body)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_or_stuck_engine_outweighs_a_model_that_once_worked() {
        let status = |pulse| judge(pulse, Duration::from_secs(10), Some(Ok(()))).0;
        let busy = |seconds| Pulse::Busy(Duration::from_secs(seconds));
        assert_eq!(
            [Pulse::Idle, busy(9), busy(11), Pulse::Dead].map(status),
            ["ok", "ok", "stuck", "dead"]
        );
    }
}
