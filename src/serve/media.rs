//! From a URL in a request to an opened file. Nothing is fetched, and no file is read but those
//! that clients sent and those under `--media-root`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::StatusCode;
use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use tempfile::TempPath;
use url::Url;
use vlrig_media::Media;
use vlrig_models::Source;

use super::failure::{Failure, Result};
use super::spool::Spooled;
use super::{Server, limits};

pub const UPLOAD_SCHEME: &str = "upload:";
/// Linux's `PATH_MAX`.
const LONGEST_PATH: usize = 4096;

/// A medium that a request names, and the field that names it.
pub struct Reference {
    pub address: Address,
    pub param: String,
}

pub enum Address {
    Bytes(Vec<u8>),
    Upload(String),
    /// A path or a `file:` URL.
    Local(String),
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, String> {
        let after = |scheme: &str| {
            let (start, rest) = url.trim_start().split_at_checked(scheme.len())?;
            start.eq_ignore_ascii_case(scheme).then_some(rest)
        };
        if let Some(rest) = after("data:") {
            match rest.split_once(',') {
                Some((kind, data)) if kind.to_ascii_lowercase().ends_with(";base64") => {
                    Self::base64(data)
                }
                _ => Err("write a data URL as data:TYPE;base64,DATA".into()),
            }
        } else if url.is_empty() || url.len() > LONGEST_PATH {
            Err("is neither a URL nor a path; put data:TYPE;base64, before a file's base64".into())
        } else if let Some(id) = after(UPLOAD_SCHEME) {
            Ok(Self::Upload(id.into()))
        } else if url.contains("://") && after("file:").is_none() {
            Err("the server fetches no remote URL; download the file, and send it as a data URL or name it under --media-root".into())
        } else {
            Ok(Self::Local(url.into()))
        }
    }

    pub fn base64(text: &str) -> Result<Self, String> {
        // The `base64` command, among others, breaks its output into lines.
        let joined: String = text.split_ascii_whitespace().collect();
        let digits = joined.trim_end_matches('=');
        let bytes = BASE64_STANDARD_NO_PAD
            .decode(digits)
            .or_else(|error| BASE64_URL_SAFE_NO_PAD.decode(digits).map_err(|_| error));
        bytes
            .map(Self::Bytes)
            .map_err(|error| format!("is not valid base64 ({error}); encode the file again"))
    }
}

/// An opened file, which can be read for as long as this is held.
pub struct Opened {
    pub source: Source,
    file: Spooled,
}

impl Opened {
    pub fn new(server: &Server, file: TempPath, param: &str) -> Result<Self> {
        let digest = server.engine.digest(&file);
        let digest = digest.map_err(|error| refusal(&error, &file, param))?;
        let file = server.spool.keep(file, digest).map_err(disk_failure)?;
        let source = server.engine.open(&file.path);
        let source = source.map_err(|error| refusal(&error, &file.path, param))?;
        Ok(Self { source, file })
    }

    /// `message`, with `name` in place of a path that would mean nothing to the client.
    pub fn reword(&self, message: &str, name: &str) -> String {
        message.replace(&*self.file.path.to_string_lossy(), name)
    }
}

fn refusal(error: &vlrig_models::Error, path: &Path, param: &str) -> Failure {
    let message = error.to_string().replace(&*path.to_string_lossy(), param);
    Failure::new(StatusCode::BAD_REQUEST, "invalid_media", message).about(param)
}

pub fn disk_failure(error: io::Error) -> Failure {
    Failure::internal(format_args!(
        "cannot write a temporary file: {error}; make room, or start the server with another TMPDIR"
    ))
}

/// The media that one request has opened.
pub struct Shelf<'a> {
    server: &'a Server,
    opened: Vec<(Arc<Opened>, String)>,
    picture_pixels: u64,
}

impl<'a> Shelf<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self {
            server,
            opened: Vec::new(),
            picture_pixels: 0,
        }
    }

    pub fn open(&mut self, Reference { address, param }: &Reference) -> Result<Source> {
        let (server, spool) = (self.server, &self.server.spool);
        let open = |file: io::Result<TempPath>| {
            Opened::new(server, file.map_err(disk_failure)?, param).map(Arc::new)
        };
        let opened = match address {
            Address::Bytes(bytes) => open(spool.blank().and_then(|mut file| {
                file.write_all(bytes)?;
                Ok(file.into_temp_path())
            }))?,
            Address::Local(name) => {
                let path = under_root(server.media_root.as_deref(), name);
                open(spool.link(&path.map_err(|problem| Failure::invalid(param, problem))?))?
            }
            Address::Upload(id) => server.uploads.get(id).ok_or_else(|| {
                let message = format!("{param}: that upload is no longer kept; upload it again");
                Failure::new(StatusCode::BAD_REQUEST, "upload_not_found", message).about(param)
            })?,
        };
        if let Media::Picture(picture) = opened.source.media() {
            self.picture_pixels += u64::from(picture.width()) * u64::from(picture.height());
        }
        if self.picture_pixels > limits::PICTURE_PIXELS {
            return Err(Failure::too_large(format_args!(
                "the request's pictures exceed the limit of {} pixels in all; scale them down, or send fewer",
                limits::PICTURE_PIXELS
            )));
        }
        self.opened.push((opened.clone(), param.clone()));
        Ok(opened.source.clone())
    }

    /// What is wrong with the files that did not stop them being read.
    pub fn warnings(&self) -> Vec<String> {
        let each = self.opened.iter().flat_map(|(opened, param)| {
            let warnings = opened.source.media().warnings().into_iter();
            warnings.map(|warning| opened.reword(&warning, param))
        });
        each.collect()
    }

    /// Lays a failure that names one of the files, such as a frame that will not decode, at the
    /// door of the field that gave it.
    pub fn blame(&self, failure: Failure) -> Failure {
        let culprit = self.opened.iter().find_map(|(opened, param)| {
            let message = opened.reword(&failure.message, param);
            (message != failure.message).then_some((message, param))
        });
        culprit.map_or(failure, |(message, param)| {
            Failure::new(StatusCode::BAD_REQUEST, "invalid_media", message).about(param)
        })
    }
}

/// The file that `name` leads to, once every link and `..` is followed, if that is within `root`.
fn under_root(root: Option<&Path>, name: &str) -> Result<PathBuf, String> {
    let root = root.ok_or(
        "the server reads no local file; send it as a data URL, or start the server with --media-root",
    )?;
    // Clients write both `file:///a%20b.mp4` and, without escaping, `file:///a #1.mp4`.
    let escaped = Url::parse(name)
        .ok()
        .filter(|url| url.scheme() == "file" && url.query().or(url.fragment()).is_none());
    let as_written = name.strip_prefix("file://").unwrap_or(name);
    let meanings = [
        escaped.and_then(|url| url.to_file_path().ok()),
        Some(root.join(as_written)),
    ];
    let mut found = (meanings.into_iter().flatten()).filter_map(|path| path.canonicalize().ok());
    // One message for every cause, so that it does not tell which files exist elsewhere.
    found
        .find(|path| path.starts_with(root) && path.is_file())
        .ok_or_else(|| format!("{name:?} is not a file under --media-root; name one that is, or send it as a data URL"))
}
