//! The page's files, which are compiled into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Each file's path, type and text.
const FILES: [(&str, &str, &str); 8] = [
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("../page/index.html"),
    ),
    (
        "/page/page.css",
        "text/css; charset=utf-8",
        include_str!("../page/page.css"),
    ),
    ("/page/api.js", SCRIPT, include_str!("../page/api.js")),
    ("/page/dom.js", SCRIPT, include_str!("../page/dom.js")),
    ("/page/main.js", SCRIPT, include_str!("../page/main.js")),
    ("/page/media.js", SCRIPT, include_str!("../page/media.js")),
    (
        "/page/timeline.js",
        SCRIPT,
        include_str!("../page/timeline.js"),
    ),
    ("/page/trace.js", SCRIPT, include_str!("../page/trace.js")),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES
        .into_iter()
        .fold(Router::new(), |router, (path, kind, text)| {
            router.route(
                path,
                get(async move || ([(header::CONTENT_TYPE, kind)], text)),
            )
        })
}
