//! Finding the files that questions name.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tempfile::NamedTempFile;

use super::benchmarks::Benchmark;
use super::formats::mlvu;
use super::inline::Inline;
use super::rows::has_extension;
use super::{Dataset, Format, folder};
use crate::error::{Error, Result};
use crate::text::{listed, quoted};

const VIDEO_EXTENSIONS: [&str; 9] = [
    "mp4", "mkv", "webm", "avi", "mov", "m4v", "flv", "mpg", "wmv",
];
const PICTURE_EXTENSIONS: [&str; 10] = [
    "jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff", "heic", "heif", "avif",
];
const OTHER_EXTENSIONS: [&str; 15] = [
    "mpeg", "ts", "mts", "m2ts", "3gp", "ogv", "gif", "wav", "mp3", "flac", "ogg", "opus", "m4a",
    "aac", "aiff",
];
const DEEPEST: usize = 6;

pub(super) fn is_media_file(name: &Path) -> bool {
    has_extension(name, &VIDEO_EXTENSIONS)
        || is_picture_file(name)
        || has_extension(name, &OTHER_EXTENSIONS)
}

pub(super) fn is_picture_file(name: &Path) -> bool {
    has_extension(name, &PICTURE_EXTENSIONS)
}

/// Where a dataset's media are.
#[derive(Debug)]
pub struct MediaFolder {
    folder: PathBuf,
    format: Format,
    /// Where to search for a published benchmark's videos.
    tree: PathBuf,
    /// The tree's videos by stem, once a file was not where its name says.
    videos: OnceLock<HashMap<OsString, Vec<PathBuf>>>,
    /// Where VLMEvalKit unpacks a benchmark's pictures.
    unpacked: Vec<PathBuf>,
    inline: Arc<HashMap<String, Inline>>,
}

/// Where a medium is.
pub(crate) enum Located<'a> {
    File(PathBuf),
    Inline(&'a str, &'a Inline),
}

/// A medium as a file, which lasts at least as long as this does.
pub(crate) enum Readable {
    File(PathBuf),
    Unpacked(NamedTempFile, Inline),
}

impl Located<'_> {
    pub fn readable(&self) -> Result<Readable> {
        Ok(match *self {
            Self::File(ref path) => Readable::File(path.clone()),
            Self::Inline(name, inline) => Readable::Unpacked(inline.unpack(name)?, inline.clone()),
        })
    }
}

impl Readable {
    pub fn path(&self) -> &Path {
        match self {
            Self::File(path) => path,
            Self::Unpacked(file, _) => file.path(),
        }
    }

    /// The table that holds it, if it has no file of its own.
    pub fn table(&self) -> Option<&Path> {
        match self {
            Self::File(_) => None,
            Self::Unpacked(_, inline) => Some(&inline.file),
        }
    }

    /// A message about [`Self::path`], naming the place that the user knows.
    pub fn reword(&self, message: impl ToString) -> String {
        match self {
            Self::File(_) => message.to_string(),
            Self::Unpacked(file, inline) => inline.reword(&message.to_string(), file.path()),
        }
    }
}

impl MediaFolder {
    pub(super) fn new(dataset: &Dataset, given: Option<&Path>) -> Result<Self> {
        if let Some(given) = given.filter(|given| !given.is_dir()) {
            return Err(Error::Usage(format!(
                "--media {}: there is no such folder; give the folder that holds the dataset's media",
                given.display()
            )));
        }
        let folder = given.unwrap_or(&dataset.folder).to_owned();
        let tree = given.map_or_else(|| download_folder(dataset), Path::to_owned);
        let known = Benchmark::of(&dataset.file).map(|it| OsStr::new(it.folder));
        let names = dataset.file.file_stem().into_iter().chain(known);
        Ok(Self {
            unpacked: names.map(|name| folder.join("images").join(name)).collect(),
            inline: dataset.inline.clone(),
            folder,
            format: dataset.format,
            tree: path::absolute(&tree).map_err(|cause| Error::file(&tree, cause))?,
            videos: OnceLock::new(),
        })
    }

    pub(crate) fn find(&self, name: &str) -> Result<Located<'_>> {
        match self.inline.get_key_value(name) {
            Some((name, inline)) => Ok(Located::Inline(name, inline)),
            None => self.locate(name).map(Located::File),
        }
    }

    /// The file for a name in [`Question::media`](crate::Question::media). A picture that a table
    /// holds itself has none.
    pub fn locate(&self, name: &str) -> Result<PathBuf> {
        if let Some(inline) = self.inline.get(name) {
            return Err(inline.place().error(
                "the picture is part of the table, and this needs a file; name one under `image_path`",
            ));
        }
        let under = |folder: &PathBuf| folder.join(name.trim_start_matches('/'));
        let unpacked: Vec<_> = self.unpacked.iter().map(under).collect();
        let path = self.folder.join(name);
        if path.is_file() {
            return Ok(path);
        }
        let completed: Vec<_>;
        let (found, searched) = match self.format {
            Format::Vlrig if is_media_file(&path) => (Vec::new(), String::new()),
            Format::Vlrig => {
                let extensions = VIDEO_EXTENSIONS
                    .iter()
                    .chain(&PICTURE_EXTENSIONS)
                    .chain(&OTHER_EXTENSIONS);
                completed = extensions.map(|it| path.with_added_extension(it)).collect();
                let files = completed
                    .iter()
                    .map(PathBuf::as_path)
                    .filter(|it| it.is_file());
                (files.collect(), ", with or without an extension".into())
            }
            Format::VlmEvalKit => (
                Vec::from_iter(
                    unpacked
                        .iter()
                        .map(PathBuf::as_path)
                        .find(|it| it.is_file()),
                ),
                (self.unpacked.last())
                    .map_or(String::new(), |it| format!(" or under {}", it.display())),
            ),
            _ => (
                self.search(Path::new(name)),
                format!(" or anywhere under {}", self.tree.display()),
            ),
        };
        match found[..] {
            [path] => Ok(path.to_owned()),
            [] => Err(Error::File(format!(
                "{} is not at {}{searched}; give its folder with --media",
                quoted(name),
                path.display().to_string().escape_debug()
            ))),
            _ => Err(Error::File(format!(
                "{} could be any of {}; remove the wrong ones, or give a narrower folder with --media",
                quoted(name),
                listed(found.iter().map(|path| path.display().to_string()))
            ))),
        }
    }

    /// The videos that fit `name` best.
    fn search(&self, name: &Path) -> Vec<&Path> {
        let videos = self.videos.get_or_init(|| videos_by_stem(&self.tree));
        let namesakes = name.file_stem().and_then(|stem| videos.get(stem));
        let fitting = |fits: &dyn Fn(&Path) -> bool| -> Vec<&Path> {
            let paths = namesakes.into_iter().flatten().map(PathBuf::as_path);
            paths
                .filter(|path| path.parent().is_some_and(fits))
                .collect()
        };
        let mut found = fitting(&|folder| name.parent().is_some_and(|own| folder.ends_with(own)));
        if found.is_empty() && self.format == Format::Mlvu {
            // Some copies number no task folders, and some have none. A namesake in another
            // task's folder is another video.
            let task = |folder: &Path| mlvu::task_folder(folder.file_name()?.to_str()?);
            found = fitting(&|folder| task(folder) == name.parent().and_then(task));
            if found.is_empty() {
                found = fitting(&|folder| task(folder).is_none());
            }
        }
        if found
            .iter()
            .any(|path| path.extension() == name.extension())
        {
            found.retain(|path| path.extension() == name.extension());
        }
        // Links to one file are not a choice.
        found.dedup_by(|a, b| {
            a.canonicalize()
                .is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
        });
        found
    }
}

/// The top of a download. Some keep their questions in a folder beside that of the videos.
fn download_folder(dataset: &Dataset) -> PathBuf {
    let own = path::absolute(&dataset.folder).unwrap_or_else(|_| dataset.folder.clone());
    let is_beside_videos = match dataset.format {
        Format::Mlvu => own.ends_with("json") || own.ends_with("mlvu"),
        Format::VideoMme => own.ends_with("videomme"),
        _ => false,
    };
    match own.parent() {
        _ if dataset.path.is_dir() && dataset.path != dataset.folder => dataset.path.clone(),
        Some(parent) if is_beside_videos => parent.to_owned(),
        _ => own,
    }
}

fn videos_by_stem(tree: &Path) -> HashMap<OsString, Vec<PathBuf>> {
    let mut videos = HashMap::<_, Vec<_>>::new();
    for path in folder::walk(tree, DEEPEST).map(walkdir::DirEntry::into_path) {
        if let Some(stem) = path
            .file_stem()
            .filter(|_| has_extension(&path, &VIDEO_EXTENSIONS))
        {
            videos.entry(stem.to_owned()).or_default().push(path);
        }
    }
    videos.values_mut().for_each(|paths| paths.sort());
    videos
}
