//! `POST /uploads`: a file sent once as it is, for later requests to name.

use std::io::Write;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use vlrig_media::Media;

use crate::body::LimitedBody;
use crate::limits;
use crate::media::{OpenedFile, UPLOAD_SCHEME, disk_error, thumbnail};
use crate::queue::run_blocking;
use crate::response::{Result, json_response};
use crate::state::AppState;

pub async fn post(State(state): State<Arc<AppState>>, request: Request) -> Result<Response> {
    let remedy = "put the file under --media-root";
    let body = LimitedBody::new(request, limits::MAX_UPLOAD_BYTES, remedy)?;
    let permit = state.queue.enter()?;
    let (file, bytes) = state.queue.receive(save(&state, body)).await?;
    // Opening decodes a whole picture, so it takes its turn like any other work.
    let shared = state.clone();
    let mut receiver = state.queue.run("uploads", permit, move |_| {
        let opened = shared.media.open_file(file.into_temp_path(), "the file")?;
        let description = describe(&opened);
        shared.media.keep_upload(opened, bytes);
        Ok(description)
    });
    Ok(json_response(&receiver.next().await?))
}

async fn save(state: &AppState, mut body: LimitedBody) -> Result<(NamedTempFile, u64)> {
    let (mut file, mut bytes) = (state.media.spool.new_file().map_err(disk_error)?, 0);
    while let Some(chunk) = body.next().await? {
        bytes += chunk.len() as u64;
        file =
            run_blocking(move || file.write_all(&chunk).map(|()| file).map_err(disk_error)).await?;
    }
    Ok((file, bytes))
}

fn describe(opened: &OpenedFile) -> Value {
    let source = &opened.source;
    let (kind, duration, shown) = match source.media() {
        Media::Video(video) => ("video", Some(video.duration()), video.frame_count() / 2),
        Media::Picture(_) => ("picture", None, 0),
        Media::Sound(_) => ("sound", None, 0),
    };
    let warnings = source.media().warnings();
    let hide_path = |warning: &String| opened.hide_path(warning, "the file");
    json!({
        "url": format!("{UPLOAD_SCHEME}{}", source.digest()),
        "kind": kind,
        "duration": duration,
        "preview": source.image(shown).map(|image| thumbnail::describe(&image)),
        "warnings": Value::from_iter(warnings.iter().map(hide_path)),
    })
}
