//! Reads a corpus's pages, and works out which page each picture belongs to.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::{Content, Entry, Files, linked, unreadable};
use super::text_index::Indexer;
use crate::address;
use crate::document::{Document, Format};
use crate::text::one_line;

const MAX_PAGE_BYTES: u64 = 32 << 20;
/// What browsers add to a page's name for the folder of its parts, by the user's language.
const PARTS_SUFFIXES: [&str; 14] = [
    "_files",
    ".files",
    "_file",
    "-Dateien",
    "_fichiers",
    "_archivos",
    "_arquivos",
    "_ficheiros",
    "_bestanden",
    "-filer",
    "_pliki",
    "_soubory",
    "_tiedostot",
    "_dosyalar",
];

#[derive(Default, Serialize, Deserialize)]
pub struct Catalogue {
    /// In the index's order.
    pub pages: Vec<Page>,
    pub pictures: Vec<Picture>,
    /// What was left out or misread, for the user.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub name: String,
    pub title: String,
    /// The web addresses that it was saved from.
    pub origins: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Picture {
    pub name: String,
    pub page: Option<usize>,
    /// What that page labels it.
    pub caption: String,
    /// Whether a browser saved it with a page, icons and all.
    pub is_part: bool,
}

impl Catalogue {
    pub fn build(files: &Files, indexer: &mut Indexer) -> Result<Self, String> {
        let mut catalogue = Self::default();
        let (mut shown, mut pictures) = (HashMap::new(), Vec::new());
        for entry in &files.entries {
            let owner = saved_with(files, &entry.name);
            let problem = match entry.content {
                Content::Picture => {
                    pictures.push((entry, owner));
                    continue;
                }
                // A saved page's frames hold advertisements and widgets.
                _ if owner.is_some() => continue,
                Content::Link => "it is a link, which is not followed; copy the file here".into(),
                Content::Unsupported => {
                    "its format is not read; save it as HTML, Markdown, text, JPEG or PNG".into()
                }
                Content::Page(format) => match read(entry, format)? {
                    Ok(document) => {
                        catalogue.add(entry, document, indexer, &mut shown)?;
                        continue;
                    }
                    Err(problem) => problem,
                },
            };
            (catalogue.warnings).push(format!("{} is left out: {problem}", entry.name));
        }
        for (entry, owner) in pictures {
            let (page, caption) = match shown.remove(&entry.name) {
                Some((page, caption)) => (Some(page), caption),
                None => (catalogue.companion(&entry.name, owner), String::new()),
            };
            catalogue.pictures.push(Picture {
                name: entry.name.clone(),
                page,
                caption,
                is_part: owner.is_some(),
            });
        }
        Ok(catalogue)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let found = (self.pages).binary_search_by(|page| page.name.as_str().cmp(name));
        found.ok()
    }

    /// Notes in `shown` the pictures that no earlier page shows.
    fn add(
        &mut self,
        Entry { name, content, .. }: &Entry,
        document: Document,
        indexer: &mut Indexer,
        shown: &mut HashMap<String, (usize, String)>,
    ) -> Result<(), String> {
        if document.garbled {
            self.warnings.push(format!(
                "{name} has bytes that are not UTF-8, so some words will not be found; save it as UTF-8"
            ));
        }
        let is_html = *content == Content::Page(Format::Html);
        if is_html && document.text.is_empty() && document.pictures.is_empty() {
            self.warnings.push(format!(
                "{name} has no text; if a script writes it, save the page from a browser as a complete one"
            ));
        }
        let mut labels = String::new();
        for picture in document.pictures {
            labels.extend([&picture.caption, "\n"]);
            if let Some(target) = linked(name, &picture.source) {
                (shown.entry(target)).or_insert((self.pages.len(), picture.caption));
            }
        }
        let title = Some(document.title).filter(|title| !title.is_empty());
        let title = title.unwrap_or_else(|| title_from(name));
        let added = indexer.add(&title, &document.text, &labels);
        added.map_err(|error| format!("cannot index {name}: {error}"))?;
        let origins = (document.origins.iter()).filter_map(|url| address::parse(url).ok());
        let origins = origins.filter(|url| address::check_scheme(url).is_ok());
        self.pages.push(Page {
            name: name.clone(),
            title,
            origins: origins.map(String::from).collect(),
        });
        Ok(())
    }

    /// For a picture that no page shows: its caption file, or the page that it was saved with.
    fn companion(&self, picture: &str, owner: Option<&str>) -> Option<usize> {
        let stem = Path::new(picture).with_extension("");
        let captions = [picture, stem.to_str()?].into_iter().flat_map(|base| {
            ["txt", "TXT", "md", "html", "htm"].map(|extension| format!("{base}.{extension}"))
        });
        (captions.chain(owner.map(String::from))).find_map(|name| self.position(&name))
    }
}

pub fn title_from(name: &str) -> String {
    let stem = Path::new(name).file_stem().unwrap_or_default();
    one_line(&stem.to_string_lossy().replace('_', " "), 300)
}

/// The outer error may pass, and must not be kept in an index. The inner one is the file's own.
fn read(entry: &Entry, format: Format) -> Result<Result<Document, String>, String> {
    let mut bytes = Vec::new();
    (File::open(&entry.path)
        .and_then(|file| file.take(MAX_PAGE_BYTES + 1).read_to_end(&mut bytes)))
    .map_err(|error| unreadable(&entry.path, &error))?;
    if bytes.len() as u64 > MAX_PAGE_BYTES {
        let limit = MAX_PAGE_BYTES >> 20;
        return Ok(Err(format!("it is larger than {limit} MiB; split it")));
    }
    Ok(Document::read(&bytes, format, None))
}

/// The page in whose folder of parts the file lies.
fn saved_with<'a>(files: &'a Files, name: &str) -> Option<&'a str> {
    let folders = name.match_indices('/').map(|(end, _)| &name[..end]);
    let stems = folders.flat_map(|folder| PARTS_SUFFIXES.map(|suffix| folder.strip_suffix(suffix)));
    let mut pages = (stems.flatten())
        .flat_map(|stem| ["html", "htm", "xhtml"].map(|extension| format!("{stem}.{extension}")));
    let position = pages.find_map(|page| files.position(&page))?;
    Some(&files.entries[position].name)
}
