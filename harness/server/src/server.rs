//! Starts and stops the server.

use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use tokio::runtime::{self, Runtime};
use vlrig_models::{DeviceChoice, Engine};

use crate::access::Access;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::health::Health;
use crate::media::MediaStore;
use crate::queue::Queue;
use crate::routes;
use crate::settings::{Harnesses, Hooks, Settings};
use crate::state::AppState;

/// How long a stopping server tries to tell its clients so.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

/// A server that has its port, and answers once it is [`run`](Self::run).
pub struct Server {
    address: SocketAddr,
    listener: TcpListener,
    runtime: Runtime,
    state: Arc<AppState>,
}

impl Server {
    /// Takes the port, starts the default harness and begins to load the model. The server logs to
    /// the observer in `engine`.
    pub fn new(
        settings: Settings,
        mut engine: vlrig_models::Settings,
        harnesses: Harnesses,
        hooks: Hooks,
    ) -> Result<Self, Error> {
        let access = Access::new(settings.address.ip(), settings.key_file.as_deref())?;
        let media_root = settings
            .media_root
            .as_deref()
            .map(canonical_folder)
            .transpose()?;
        let listener = TcpListener::bind(settings.address)
            .map_err(|error| Error::Listen(settings.address, error))?;

        let default_running = match engine.device {
            DeviceChoice::Cpu => 8,
            _ => 64,
        };
        let max_running = usize::from(
            settings
                .max_running
                .map_or(default_running, NonZeroU16::get),
        );
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            // Requests that run must never take the threads that read and refuse the others.
            .max_blocking_threads(max_running + 32)
            .build()?;

        let log = engine.observer;
        engine.observer = Arc::new(move |event| {
            routes::relay_progress(&event);
            log(event);
        });
        let engine = Engine::new(engine)?;
        let state = AppState {
            catalog: Catalog::new(harnesses, engine.clone())?,
            media: MediaStore::new(engine.clone(), media_root).map_err(Error::TempDir)?,
            health: Health::start(engine.clone(), settings.stuck_after),
            queue: Queue::new(max_running, settings.max_waiting.into(), hooks),
            max_tokens: settings.max_tokens,
            max_frames: settings.max_frames,
            engine,
            access,
        };
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            runtime,
            state: Arc::new(state),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether clients must send a key.
    pub fn has_key(&self) -> bool {
        self.state.access.has_key()
    }

    /// Serves until [`Hooks::shutdown`] is cancelled, and removes the temporary files. It does not
    /// wait for the engine's step under way.
    pub fn run(self) -> Result<(), Error> {
        let served = self.runtime.block_on(serve(self.listener, &self.state));
        self.state.media.spool.close();
        self.runtime.shutdown_background();
        served
    }
}

async fn serve(listener: TcpListener, state: &Arc<AppState>) -> Result<(), Error> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    // A token is a small write, which must not wait for the last one to be acknowledged.
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));

    let shared = state.clone();
    let serving = axum::serve(listener, routes::router(state.clone()))
        .with_graceful_shutdown(async move { shared.queue.stopped().await });
    let deadline = async {
        state.queue.stopped().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    };
    tokio::select! {
        served = serving.into_future() => Ok(served?),
        () = deadline => Ok(()),
    }
}

fn canonical_folder(path: &Path) -> Result<PathBuf, Error> {
    let found = path.canonicalize().ok().filter(|found| found.is_dir());
    found.ok_or_else(|| {
        let path = path.display();
        Error::Usage(format!(
            "{path} is not a folder; give --media-root one that exists"
        ))
    })
}
