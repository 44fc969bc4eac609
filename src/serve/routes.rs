//! Which path does what, and what every request must pass first.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use super::failure::{Failure, Result};
use super::{Server, body, chat, embeddings, health, models, uploads};

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Each file's path, type and text.
const PAGE: [(&str, &str, &str); 8] = [
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("../../harness/server/src/page/index.html"),
    ),
    (
        "/page/page.css",
        "text/css; charset=utf-8",
        include_str!("../../harness/server/src/page/page.css"),
    ),
    (
        "/page/api.js",
        SCRIPT,
        include_str!("../../harness/server/src/page/api.js"),
    ),
    (
        "/page/dom.js",
        SCRIPT,
        include_str!("../../harness/server/src/page/dom.js"),
    ),
    (
        "/page/main.js",
        SCRIPT,
        include_str!("../../harness/server/src/page/main.js"),
    ),
    (
        "/page/media.js",
        SCRIPT,
        include_str!("../../harness/server/src/page/media.js"),
    ),
    (
        "/page/timeline.js",
        SCRIPT,
        include_str!("../../harness/server/src/page/timeline.js"),
    ),
    (
        "/page/trace.js",
        SCRIPT,
        include_str!("../../harness/server/src/page/trace.js"),
    ),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub fn router(server: Arc<Server>) -> Router {
    let keyed = Router::new()
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*name}", get(models::get))
        .route("/v1/chat/completions", post(chat::post))
        .route("/v1/embeddings", post(embeddings::post))
        .route("/uploads", post(uploads::post))
        .route_layer(from_fn_with_state(server.clone(), require_key));
    let with_page = PAGE.into_iter().fold(keyed, |router, (path, kind, text)| {
        router.route(
            path,
            get(async move || ([(header::CONTENT_TYPE, kind)], text)),
        )
    });
    with_page
        .route("/health", get(health::get))
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(server.clone(), guard))
        .layer(from_fn(body::linger))
        .with_state(server)
}

async fn require_key(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    server.access.check_key(request.headers())?;
    Ok(next.run(request).await)
}

async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let mut response = match server.access.check_sender(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

async fn unknown_route(method: Method, uri: Uri) -> Failure {
    let message = format!(
        "there is no {method} {}; the routes are /v1/models, /v1/chat/completions and /v1/embeddings, so end the base URL with /v1",
        uri.path()
    );
    Failure::new(StatusCode::NOT_FOUND, "unknown_url", message)
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    let message = format!(
        "{} does not take {method}; use the method in this response's Allow header",
        uri.path()
    );
    Failure::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        message,
    )
}
