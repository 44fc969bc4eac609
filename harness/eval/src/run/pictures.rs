//! `pictures/`: small copies of what a run showed and no file holds, each named by its digest.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use vlrig_media::export;
use vlrig_models::Image;

use crate::error::Result;
use crate::storage::{write_atomic, write_error};

pub const FOLDER: &str = "pictures";
/// Enough to read the numbers on an overlay.
const LONG_SIDE: u32 = 448;

pub struct Picture {
    pub digest: String,
    jpeg: Vec<u8>,
}

impl Picture {
    /// `None` if the image cannot be decoded, which whatever else reads it will report.
    pub fn of(image: &Image) -> Option<Self> {
        let pixels = image.shrunk_to(LONG_SIDE).pixels().ok()?;
        let jpeg = export::thumbnail(&pixels, LONG_SIDE).ok()?;
        let digest = blake3::hash(&jpeg).to_string();
        Some(Self { digest, jpeg })
    }

    pub fn store(&self, run: &Path) -> Result<()> {
        store(run, &self.digest, &self.jpeg)
    }
}

pub fn path(run: &Path, digest: &str) -> PathBuf {
    run.join(FOLDER).join(format!("{digest}.jpg"))
}

pub fn store(run: &Path, digest: &str, jpeg: &[u8]) -> Result<()> {
    let path = path(run, digest);
    if path.exists() {
        return Ok(());
    }
    fs::create_dir_all(run.join(FOLDER)).map_err(|error| write_error(&path, error))?;
    write_atomic(&path, |file| file.write_all(jpeg))
}

/// The digests of those that a run holds. A run may come from anyone, so links do not count.
pub fn list(run: &Path) -> BTreeSet<String> {
    let digest = |file: fs::DirEntry| {
        let name = file.file_name();
        let digest = blake3::Hash::from_hex(name.to_str()?.strip_suffix(".jpg")?).ok()?;
        (file.file_type().ok()?.is_file()).then(|| digest.to_string())
    };
    let files = fs::read_dir(run.join(FOLDER)).into_iter().flatten();
    files.flatten().filter_map(digest).collect()
}
