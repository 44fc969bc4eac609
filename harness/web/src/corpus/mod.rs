//! A local folder of pages and pictures, in place of the web.
//!
//! It is listed, indexed and embedded on first need, and again when it has changed. Pages are then served
//! from the index, so no URL that a model writes ever becomes a path.

mod cache;
mod catalogue;
mod files;
mod folder;
mod image_index;
mod text_index;

use std::path::Path;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use url::Url;
use vlrig_models::{Embeddings, Engine, Event, Image};

use crate::error::Error;
use crate::pictures::MAX_SIDE;
use crate::results::{CORPUS_SCHEME, Hit, Page};
use crate::text::one_line;
use cache::{Contents, IndexCache};
use catalogue::Catalogue;
use files::Files;
use image_index::ImageIndex;
use text_index::{Indexer, SNIPPET_LENGTH, TextIndex};

pub use files::{check_folder, name_in, url_of};
pub use folder::Folder;

pub const SEARCH_TYPES: [&str; 2] = ["search", "images"];

const CATALOGUE: &str = "catalogue.json";
const MAX_WARNINGS: usize = 5;

/// The folder's content at one time.
pub struct Corpus {
    files: Files,
    cache: Arc<IndexCache>,
    index: OnceCell<(Catalogue, TextIndex)>,
    image_index: OnceCell<ImageIndex>,
}

impl Corpus {
    fn new(files: Files, cache: Arc<IndexCache>) -> Self {
        Self {
            files,
            cache,
            index: OnceCell::default(),
            image_index: OnceCell::default(),
        }
    }

    /// Reads the pages, as a first search would.
    pub fn describe(&self, engine: &Engine) -> Result<String, String> {
        let (catalogue, _) = self.try_index(engine)?;
        Ok(format!(
            "{} (pages: {}, pictures: {})",
            self.files.folder.display(),
            catalogue.pages.len(),
            catalogue.pictures.len()
        ))
    }

    fn index(&self, engine: &Engine) -> Result<&(Catalogue, TextIndex), Error> {
        self.try_index(engine).map_err(Error::Unusable)
    }

    fn try_index(&self, engine: &Engine) -> Result<&(Catalogue, TextIndex), String> {
        self.index.get_or_try_init(|| {
            let key = format!("index {} {}", self.files.digest, tantivy::version_string());
            let mut contents = self.cache.get_or_build(&key, || self.build_index())?;
            let catalogue = contents.remove(Path::new(CATALOGUE)).unwrap_or_default();
            let catalogue: Catalogue = serde_json::from_slice(&catalogue).map_err(broken)?;
            warn(engine, &catalogue.warnings);
            Ok((catalogue, TextIndex::open(contents).map_err(broken)?))
        })
    }

    fn build_index(&self) -> Result<Contents, String> {
        let mut indexer = Indexer::new().map_err(broken)?;
        let catalogue = Catalogue::build(&self.files, &mut indexer)?;
        let mut contents = indexer.finish().map_err(broken)?;
        contents.insert(
            CATALOGUE.into(),
            serde_json::to_vec(&catalogue).map_err(broken)?,
        );
        Ok(contents)
    }

    pub fn search_pages(&self, query: &str, engine: &Engine) -> Result<Vec<Hit>, Error> {
        let (catalogue, text_index) = self.index(engine)?;
        let found = text_index.search(query).map_err(failed)?;
        let hit = |(page, snippet): (usize, _)| page_hit(&catalogue.pages[page], snippet);
        Ok(found.into_iter().map(hit).collect())
    }

    /// The pictures nearest to what `embed` gives, which is not called if there are none.
    pub fn search_pictures(
        &self,
        embed: impl FnOnce() -> vlrig_models::Result<Embeddings>,
        engine: &Engine,
    ) -> Result<Vec<Hit>, Error> {
        let (catalogue, text_index) = self.index(engine)?;
        if catalogue.pictures.is_empty() {
            return Ok(Vec::new());
        }
        let files = &self.files;
        let image_index = (self.image_index)
            .get_or_try_init(|| ImageIndex::open(files, catalogue, &self.cache, engine))?;
        let hit = |(number, cosine): (usize, f32)| {
            let picture = &catalogue.pictures[number];
            let mut hit = match picture.page {
                Some(page) => {
                    let text = format!(
                        "{} {}",
                        picture.caption,
                        text_index.text(page).map_err(failed)?
                    );
                    page_hit(&catalogue.pages[page], one_line(&text, SNIPPET_LENGTH))
                }
                None => Hit {
                    title: catalogue::title_from(&picture.name),
                    ..Hit::default()
                },
            };
            (hit.facts).insert("similarity".into(), format!("{cosine:.2}").into());
            let image = image_index::open(files, &picture.name, engine).map_err(Error::Failed)?;
            hit.image = Some(Image::from_pixels(image.shrunk_to(MAX_SIDE).pixels()?));
            Ok(hit)
        };
        let nearest = image_index.nearest(&embed()?, engine)?;
        nearest.into_iter().map(hit).collect()
    }

    /// The page with this corpus URL, or that was saved from this web address.
    pub fn page(&self, url: &Url, engine: &Engine) -> Result<Option<Page>, Error> {
        let (catalogue, text_index) = self.index(engine)?;
        let number = if url.scheme() == CORPUS_SCHEME {
            catalogue.position(&name_in(url))
        } else {
            let mut pages = catalogue.pages.iter();
            pages.position(|page| page.origins.iter().any(|origin| origin == url.as_str()))
        };
        let open = |number: usize| {
            let (page, text) = (&catalogue.pages[number], text_index.text(number));
            let url = url_of(&page.name);
            Ok(Page::new(url, &page.title, text.map_err(failed)?))
        };
        number.map(open).transpose()
    }
}

fn page_hit(page: &catalogue::Page, snippet: String) -> Hit {
    let origin = page.origins.first().and_then(|url| Url::parse(url).ok());
    Hit {
        title: page.title.clone(),
        url: url_of(&page.name),
        snippet,
        source: (origin.as_ref().and_then(Url::host_str).unwrap_or_default()).into(),
        ..Hit::default()
    }
}

fn broken(error: impl std::fmt::Display) -> String {
    format!("the corpus's index failed: {error}; try `vlrig cache clear corpus`")
}

fn failed(error: tantivy::TantivyError) -> Error {
    Error::Failed(broken(error))
}

fn warn(engine: &Engine, warnings: &[String]) {
    let more = (warnings.len() > MAX_WARNINGS).then(|| {
        let count = warnings.len() - MAX_WARNINGS;
        format!("{count} more files have problems")
    });
    for warning in warnings.iter().take(MAX_WARNINGS).chain(&more) {
        let line = one_line(&format!("in the corpus, {warning}"), 1000);
        (engine.settings().observer)(Event::Warning(&line));
    }
}
