//! Finding the runs' media again, and shrinking their frames to JPEG data URIs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use vlrig_media::{Media, RgbImage, export};

use super::ReportOptions;
use super::document::Document;
use crate::dataset::Located;
use crate::error::{Error, Result};
use crate::parallel;
use crate::run::{MediumResult, Run};

const LONG_SIDE: u32 = 256;
const MAX_READERS: usize = 16;

/// A medium's digest, its places, and the times wanted of it, ascending.
pub type Job<'a> = (&'a str, &'a [Place<'a>], Vec<f64>);

#[derive(Serialize)]
struct Thumbnail {
    /// All of the wanted times that fall on this frame.
    times: Vec<f64>,
    uri: String,
}

impl Thumbnail {
    fn new(times: &[f64], jpeg: &[u8]) -> Self {
        Self {
            times: times.to_vec(),
            uri: format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg)),
        }
    }
}

/// The files that may be each medium, likeliest first, by its digest.
pub type Places<'a> = BTreeMap<&'a str, Vec<Place<'a>>>;

/// A file or a folder of frames, with the medium that it may hold. A run's own picture has none.
pub type Place<'a> = (PathBuf, Option<&'a MediumResult>);

/// Gives a warning for each medium that has no place.
pub fn locate<'a>(runs: &'a [Run], options: &ReportOptions) -> Result<(Places<'a>, Vec<String>)> {
    if let Some(folder) = options.media.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(Error::Usage(format!(
            "--media {}: there is no such folder; give the folder that holds the runs' media",
            folder.display()
        )));
    }
    let (mut found, mut missing) = (Places::new(), BTreeMap::new());
    for run in runs {
        for digest in run.pictures() {
            found
                .entry(digest)
                .or_default()
                .extend(run.picture(digest).map(|it| (it, None)));
        }
    }
    let media = runs.iter().flat_map(Run::media);
    for medium in media.filter(|medium| medium.picture.is_none()) {
        for path in candidates(medium, options.media.as_deref())
            .into_iter()
            .filter(|path| path.is_file() || path.join("00001.jpg").is_file())
        {
            let places = found.entry(&medium.digest).or_default();
            if places.iter().all(|(known, _)| *known != path) {
                places.push((path, Some(medium)));
            }
        }
        missing.insert(medium.digest.as_str(), &medium.path);
    }
    missing.retain(|digest, _| options.thumbnails > 0 && !found.contains_key(digest));
    let warning = |path| {
        format!("{path} is no longer there, so it has no thumbnails; give its folder with --media")
    };
    Ok((found, missing.into_values().map(warning).collect()))
}

/// Any folder on the old path may be the one that moved. A wrong guess fails the digest.
fn candidates(medium: &MediumResult, folder: Option<&Path>) -> Vec<PathBuf> {
    let old = Path::new(&medium.path);
    let tails = old
        .ancestors()
        .skip(1)
        .filter_map(|moved| old.strip_prefix(moved).ok());
    let names = [Path::new(medium.file_name())].into_iter().chain(tails);
    names
        .filter_map(|name| Some(folder?.join(name)))
        .chain([old.to_owned()])
        .collect()
}

/// Writes a block for each medium as soon as it is decoded. Returns how many thumbnails there are.
pub fn write(
    jobs: Vec<Job>,
    document: &mut Document,
    warnings: &mut Vec<String>,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<usize> {
    let readers = thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_READERS));
    let (mut done, mut count) = (0, 0);
    progress(0, jobs.len());
    parallel::for_each(&jobs, readers, decode, |place, thumbnails| {
        match thumbnails {
            Ok(thumbnails) => {
                // The digest has been checked against the file's, so it is hexadecimal.
                document.block(&format!("thumbnails-{}", jobs[place].0), &thumbnails)?;
                count += thumbnails.len();
            }
            Err(error) => warnings.push(error.to_string()),
        }
        done += 1;
        progress(done, jobs.len());
        Ok(())
    })?;
    warnings.sort_unstable();
    Ok(count)
}

fn decode((digest, places, times): &Job) -> Result<Vec<Thumbnail>> {
    let mut files = places
        .iter()
        .filter_map(|(path, medium)| Some((Located::File(path.clone()).readable().ok()?, medium)));
    let found = files.find(|(file, medium)| {
        has_digest(file.path(), medium.map_or(digest, |it| it.file_digest()))
    });
    let (file, medium) = found.ok_or_else(|| {
        Error::File(format!(
            "{} is unreadable or has other content than the run saw, so it has no thumbnails; give the original's folder with --media",
            places[0].0.display()
        ))
    })?;
    let path = file.path();
    let unreadable = |error| Error::File(format!("no thumbnails from {error}"));
    // One of a run's own pictures is small already.
    if path.ends_with(format!("pictures/{digest}.jpg")) {
        let jpeg = fs::read(path).map_err(|error| Error::file(path, error))?;
        return Ok(vec![Thumbnail::new(times, &jpeg)]);
    }
    let thumbnail = |times: &[f64], pixels: &RgbImage| {
        let jpeg =
            export::thumbnail(pixels, LONG_SIDE).map_err(|error| Error::file(path, error))?;
        Ok(Thumbnail::new(times, &jpeg))
    };
    let whole = Media::open(path).map_err(unreadable)?;
    match medium.iter().fold(whole, |whole, it| it.within(whole)) {
        Media::Video(video) => {
            let mut reader = video.reader().map_err(unreadable)?;
            let frames = times.chunk_by(|&a, &b| video.index_at(a) == video.index_at(b));
            frames
                .map(|times| {
                    thumbnail(
                        times,
                        &reader.read(video.index_at(times[0])).map_err(unreadable)?,
                    )
                })
                .collect()
        }
        Media::Picture(picture) => Ok(vec![thumbnail(times, picture.pixels())?]),
        Media::Sound(_) => Ok(Vec::new()),
    }
}

fn has_digest(path: &Path, digest: &str) -> bool {
    let hash =
        File::open(path).and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
    hash.is_ok_and(|hash| hash.to_hex().as_str() == digest)
}
