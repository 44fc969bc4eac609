//! `POST /uploads`: a file sent once as it is, for later requests to name.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::response::Response;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use vlrig_media::Media;

use super::body::{Pieces, json_response};
use super::failure::Result;
use super::media::{Opened, UPLOAD_SCHEME, disk_failure};
use super::queue::apart;
use super::{Server, limits, lock, thumbnail};

/// Each with its size in bytes; the most recently used last.
#[derive(Default)]
pub struct Uploads(Mutex<VecDeque<(Arc<Opened>, u64)>>);

impl Uploads {
    pub fn get(&self, id: &str) -> Option<Arc<Opened>> {
        let mut kept = lock(&self.0);
        let is_wanted = |(opened, _): &(Arc<Opened>, _)| opened.source.digest().to_string() == id;
        let position = kept.iter().position(is_wanted)?;
        let (opened, bytes) = kept.remove(position)?;
        kept.push_back((opened.clone(), bytes));
        Some(opened)
    }

    fn add(&self, opened: Opened, bytes: u64) {
        let mut kept = lock(&self.0);
        kept.retain(|(other, _)| other.source.digest() != opened.source.digest());
        kept.push_back((Arc::new(opened), bytes));
        while kept.len() > limits::UPLOADS
            || kept.iter().map(|(_, bytes)| bytes).sum::<u64>() > limits::ALL_UPLOADS_BYTES
        {
            kept.pop_front();
        }
    }
}

pub async fn post(State(server): State<Arc<Server>>, request: Request) -> Result<Response> {
    let remedy = "put the file under --media-root";
    let pieces = Pieces::of(request, limits::UPLOAD_BYTES, remedy)?;
    let place = server.queue.enter()?;
    let (file, bytes) = server.queue.receive(save(&server, pieces)).await?;
    // Opening decodes a whole picture, so it takes its turn like any other work.
    let shared = server.clone();
    let mut results = server.queue.run(place, move |_| {
        let opened = Opened::new(&shared, file.into_temp_path(), "the file")?;
        let description = describe(&opened);
        shared.uploads.add(opened, bytes);
        Ok(description)
    });
    Ok(json_response(&results.next().await?))
}

async fn save(server: &Server, mut pieces: Pieces) -> Result<(NamedTempFile, u64)> {
    let (mut file, mut bytes) = (server.spool.blank().map_err(disk_failure)?, 0);
    while let Some(piece) = pieces.next().await? {
        bytes += piece.len() as u64;
        file = apart(move || file.write_all(&piece).map(|()| file).map_err(disk_failure)).await?;
    }
    Ok((file, bytes))
}

fn describe(opened: &Opened) -> Value {
    let source = &opened.source;
    let (kind, duration, shown) = match source.media() {
        Media::Video(video) => ("video", Some(video.duration()), video.frame_count() / 2),
        Media::Picture(_) => ("picture", None, 0),
        Media::Sound(_) => ("sound", None, 0),
    };
    let warnings = source.media().warnings();
    let reword = |warning: &String| opened.reword(warning, "the file");
    json!({
        "url": format!("{UPLOAD_SCHEME}{}", source.digest()),
        "kind": kind,
        "duration": duration,
        "preview": source.image(shown).map(|image| thumbnail::describe(&image)),
        "warnings": Value::from_iter(warnings.iter().map(reword)),
    })
}
