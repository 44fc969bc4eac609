//! The ways in which a request can name a file: a data URL, an upload or a local path.

use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use url::Url;

use super::frames::{Frames, Timing};
use crate::limits::MAX_MEDIA_FILES;

pub const UPLOAD_SCHEME: &str = "upload:";
/// Linux's `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;

/// A file that a request names, and the field that names it.
pub struct MediaRef {
    pub url: MediaUrl,
    pub param: String,
}

pub enum MediaUrl {
    Bytes(Vec<u8>),
    Frames(Frames),
    Upload(String),
    /// A path or a `file:` URL.
    Local(String),
}

impl MediaUrl {
    /// `timing` is for a video that comes as frames.
    pub fn parse(url: &str, timing: &Timing) -> Result<Self, String> {
        let after = |scheme: &str| {
            let (start, rest) = url.trim_start().split_at_checked(scheme.len())?;
            start.eq_ignore_ascii_case(scheme).then_some(rest)
        };
        if let Some(rest) = after("data:") {
            match rest.split_once(',') {
                Some((kind, data)) if kind.eq_ignore_ascii_case("video/jpeg;base64") => {
                    // One more than a request may have is enough to refuse it.
                    let jpegs = data.split(',').take(MAX_MEDIA_FILES + 1).map(decode);
                    Frames::new(jpegs.collect::<Result<_, _>>()?, timing).map(Self::Frames)
                }
                Some((kind, data)) if kind.to_ascii_lowercase().ends_with(";base64") => {
                    Self::base64(data)
                }
                _ => Err("write a data URL as data:TYPE;base64,DATA".into()),
            }
        } else if url.is_empty() || url.len() > MAX_PATH_BYTES {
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
        decode(text).map(Self::Bytes)
    }
}

fn decode(base64: &str) -> Result<Vec<u8>, String> {
    // The `base64` command, among others, breaks its output into lines.
    let joined: String = base64.split_ascii_whitespace().collect();
    let digits = joined.trim_end_matches('=');
    (BASE64_STANDARD_NO_PAD.decode(digits))
        .or_else(|error| BASE64_URL_SAFE_NO_PAD.decode(digits).map_err(|_| error))
        .map_err(|error| format!("is not valid base64 ({error}); encode the file again"))
}

/// The file that `name` leads to, once every link and `..` is followed, if that is within `root`.
pub fn under_root(root: Option<&Path>, name: &str) -> Result<PathBuf, String> {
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
