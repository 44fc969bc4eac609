//! Tells by their names which subtitle files belong to a media file.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

const SUBTITLES: &str = "srt vtt ass ssa";
/// The files that can have subtitles of their own, unlike the `talk.en.txt` beside `talk.en.srt`.
const MEDIA: &str = "3gp aac ac3 aif aiff amr asf avi caf dv flac flv gif m2ts m4a m4b m4v mka mkv \
    mov mp3 mp4 mpeg mpg mts mxf nut oga ogg ogv opus rm ts vob wav webm wma wmv y4m";

/// The subtitle files that belong to this media file, sorted. There are none if its folder cannot
/// be listed.
///
/// Those of `talk.mp4` include `talk.srt`, `talk.pt-BR.forced.VTT` and `talk.mp4.ass`. They do not
/// include `talk2.srt`, nor `talk.2.srt` if there is a `talk.2.mp4`.
pub fn beside(path: &Path) -> Vec<PathBuf> {
    let folder = path.parent().filter(|it| *it != Path::new(""));
    let entries = fs::read_dir(folder.unwrap_or(Path::new(".")))
        .into_iter()
        .flatten();
    let mut siblings = Vec::from_iter(
        (entries
            .flatten()
            .map(|entry| path.with_file_name(entry.file_name())))
        .filter(|sibling| name(sibling).starts_with(stem(path)) && sibling.is_file()),
    );
    siblings.sort();
    among(path, &siblings)
}

/// As [`beside`], given the sorted paths of all the files in its folder.
pub fn among(path: &Path, siblings: &[PathBuf]) -> Vec<PathBuf> {
    let prefix = [stem(path), b"."].concat();
    let from = &siblings[siblings.partition_point(|it| name(it) < &prefix[..])..];
    let near = &from[..from.partition_point(|it| name(it).starts_with(&prefix))];
    let rivals = Vec::from_iter(near.iter().filter(|it| has_extension(it, MEDIA)));
    let is_own = |file: &&PathBuf| {
        let own = claim(path, file);
        has_extension(file, SUBTITLES) && own > 0 && rivals.iter().all(|it| claim(it, file) <= own)
    };
    near.iter().filter(is_own).cloned().collect()
}

/// The length of the media's name, or else its stem, if the subtitles' name begins with it.
fn claim(media: &Path, subtitles: &Path) -> usize {
    let begins = |start: &&[u8]| {
        (name(subtitles).strip_prefix(*start)).is_some_and(|it| it.starts_with(b"."))
    };
    [name(media), stem(media)]
        .into_iter()
        .find(begins)
        .map_or(0, <[u8]>::len)
}

fn has_extension(path: &Path, list: &str) -> bool {
    (path.extension()).is_some_and(|own| list.split(' ').any(|it| own.eq_ignore_ascii_case(it)))
}

fn name(path: &Path) -> &[u8] {
    path.file_name().map_or(&[], OsStr::as_encoded_bytes)
}

fn stem(path: &Path) -> &[u8] {
    path.file_stem().map_or(&[], OsStr::as_encoded_bytes)
}
