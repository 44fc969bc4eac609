//! The files of a corpus: which they are, their digest, and the URLs that stand for them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;
use url::{Url, form_urlencoded};
use walkdir::{DirEntry, WalkDir};

use super::cache::IndexCache;
use crate::document::Format;
use crate::results::CORPUS_SCHEME;

/// A file may be edited twice within one tick of its clock, so younger times are not trusted.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
/// Documents that a user would expect to be searched, and so should hear that they are not.
const UNSUPPORTED: [&str; 9] = [
    "pdf",
    "mht",
    "mhtml",
    "webarchive",
    "doc",
    "docx",
    "odt",
    "rtf",
    "epub",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Page(Format),
    Picture,
    Unsupported,
    /// It may lead out of the folder, so it is not followed.
    Link,
}

pub struct Entry {
    /// Its path within the folder, in composed Unicode as pages spell it.
    pub name: String,
    pub path: PathBuf,
    pub content: Content,
}

pub struct Files {
    pub folder: PathBuf,
    /// In the order of their names.
    pub entries: Vec<Entry>,
    /// Covers their names and bytes, and not where the folder lies.
    pub digest: String,
    /// Covers their places, sizes and times. `None` if those are too young to be trusted.
    pub stamp: Option<blake3::Hash>,
}

impl Files {
    /// With the time that listing took. `known` is an earlier listing's stamp and digest.
    pub fn list(
        folder: &Path,
        cache: &IndexCache,
        known: Option<(blake3::Hash, &str)>,
    ) -> Result<(Self, Duration), String> {
        check_folder(folder)?;
        let started = Instant::now();
        let (mut entries, mut stamps, mut settled) = (Vec::new(), blake3::Hasher::new(), true);
        let is_visible = |entry: &DirEntry| {
            let name = entry.file_name().as_encoded_bytes();
            !(name.starts_with(b".") || name == b"__MACOSX")
        };
        let walk = WalkDir::new(folder)
            .min_depth(1)
            .sort_by_file_name()
            .into_iter();
        for found in walk.filter_entry(is_visible) {
            let found = found.map_err(|error| format!("cannot list the corpus: {error}"))?;
            let path = found.path();
            let Some(content) = content(&found).map_err(|error| unreadable(path, &error))? else {
                continue;
            };
            let stat = fs::symlink_metadata(path).map_err(|error| unreadable(path, &error))?;
            let times = [
                stat.mtime(),
                stat.mtime_nsec(),
                stat.ctime(),
                stat.ctime_nsec(),
            ];
            stamps.update(format!("{:?}", (path, stat.ino(), stat.len(), times)).as_bytes());
            let changed = Duration::from_secs(stat.ctime().unsigned_abs());
            settled &= SystemTime::UNIX_EPOCH + changed + SETTLED_AFTER < SystemTime::now();
            let within = path.strip_prefix(folder).unwrap_or(path);
            entries.push(Entry {
                name: within.to_string_lossy().nfc().collect(),
                path: path.into(),
                content,
            });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        if !entries.iter().any(Entry::is_read) {
            return Err(format!(
                "the corpus {} holds no pages (HTML, Markdown or text) and no pictures; name a folder that does, without links",
                folder.display()
            ));
        }

        let (stamp, took) = (stamps.finalize(), started.elapsed());
        let key = format!("digest {} {stamp}", folder.display());
        let digest = match known {
            Some((earlier, digest)) if earlier == stamp => digest.to_owned(),
            _ if settled => {
                let bytes = cache.value(&key, || digest(&entries).map(String::into_bytes))?;
                String::from_utf8_lossy(&bytes).into()
            }
            _ => digest(&entries)?,
        };
        let files = Self {
            folder: folder.into(),
            entries,
            digest,
            stamp: settled.then_some(stamp),
        };
        Ok((files, took))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let found = (self.entries).binary_search_by(|entry| entry.name.as_str().cmp(name));
        found.ok()
    }
}

impl Entry {
    fn is_read(&self) -> bool {
        matches!(self.content, Content::Page(_) | Content::Picture)
    }
}

pub fn check_folder(folder: &Path) -> Result<(), String> {
    if folder.is_dir() {
        return Ok(());
    }
    Err(format!(
        "the corpus {} is not a folder; name a folder of pages and pictures",
        folder.display()
    ))
}

pub fn unreadable(path: &Path, error: &io::Error) -> String {
    format!(
        "{}: {error}; mend it, or move it out of the corpus",
        path.display()
    )
}

fn content(entry: &DirEntry) -> io::Result<Option<Content>> {
    if !entry.file_type().is_file() {
        return Ok(entry.path_is_symlink().then_some(Content::Link));
    }
    let extension = entry.path().extension().unwrap_or_default();
    Ok(match &*extension.to_string_lossy().to_lowercase() {
        "html" | "htm" | "xhtml" => Some(Content::Page(Format::Html)),
        "md" | "markdown" => Some(Content::Page(Format::Markdown)),
        "txt" | "text" => Some(Content::Page(Format::Text)),
        "jpg" | "jpeg" | "png" | "webp" | "gif" | "bmp" | "tif" | "tiff" | "heic" | "heif"
        | "avif" => Some(Content::Picture),
        other if UNSUPPORTED.contains(&other) => Some(Content::Unsupported),
        // A browser saves a picture under whatever its URL ended in.
        _ => {
            use image::ImageFormat::{Gif, Jpeg, Png, WebP};
            let mut head = Vec::new();
            File::open(entry.path())?.take(16).read_to_end(&mut head)?;
            let format = image::guess_format(&head);
            matches!(format, Ok(Jpeg | Png | WebP | Gif)).then_some(Content::Picture)
        }
    })
}

fn digest(entries: &[Entry]) -> Result<String, String> {
    let mut all = blake3::Hasher::new();
    for entry in entries {
        let mut own = blake3::Hasher::new();
        if entry.is_read() {
            let read = File::open(&entry.path).and_then(|file| own.update_reader(file).map(drop));
            read.map_err(|error| unreadable(&entry.path, &error))?;
        }
        all.update(format!("{}\0", entry.name).as_bytes());
        all.update(own.finalize().as_bytes());
    }
    Ok(all.finalize().to_string())
}

pub fn url_of(name: &str) -> String {
    let escaped = String::from_iter(form_urlencoded::byte_serialize(name.as_bytes()));
    format!(
        "{CORPUS_SCHEME}:///{}",
        escaped.replace("%2F", "/").replace('+', "%20")
    )
}

/// The name that a corpus URL spells, with two slashes or three. It is only ever looked up.
pub fn name_in(url: &Url) -> String {
    let path = format!("{}{}", url.host_str().unwrap_or_default(), url.path());
    decoded(path.trim_start_matches('/'))
}

/// The name that a link on the page `from` leads to, unless it leaves the folder.
pub fn linked(from: &str, link: &str) -> Option<String> {
    const ROOT: &str = "/.corpus/";
    let page = Url::parse(&url_of(&format!("{}{from}", &ROOT[1..]))).ok()?;
    let link = link.replace('\\', "/");
    // A site's own root is taken to be the folder.
    let target = match link.strip_prefix('/').filter(|rest| !rest.starts_with('/')) {
        Some(rest) => page.join(&format!("{ROOT}{rest}")),
        None => page.join(&link),
    };
    let is_local =
        |url: &Url| url.scheme() == CORPUS_SCHEME && url.host_str().is_none_or(str::is_empty);
    target
        .ok()
        .filter(is_local)?
        .path()
        .strip_prefix(ROOT)
        .map(decoded)
}

fn decoded(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().nfc().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_and_links_give_names_within_the_folder() {
        for name in ["a.md", "a b/c#1?.html", "100%25 é.txt", "a:b.md", "2e|"] {
            let url = Url::parse(&url_of(name)).unwrap();
            assert_eq!(name_in(&url), name, "{url}");
        }
        for (link, name) in [
            (
                "./Page_files/a%20(1).png?v=2",
                Some("site/Page_files/a (1).png"),
            ),
            ("..\\b.png", Some("b.png")),
            ("/img/e\u{301}.png", Some("img/é.png")),
            ("../../b.png", None),
            ("https://example.org/.corpus/b.png", None),
            ("//example.org/.corpus/b.png", None),
            ("file:///etc/b.png", None),
        ] {
            assert_eq!(linked("site/Page.html", link).as_deref(), name, "{link}");
        }
    }
}
