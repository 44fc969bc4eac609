//! Finds a medium's tables in the cache, and makes those that are missing.
//!
//! Each channel has a key of its own, so new subtitles or another speech model leave the others as
//! they are. What the user asked for is filed under [`CacheKind::Library`], and is never evicted.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vlrig_media::subtitles::{self, Cue};
use vlrig_media::{DECODER_VERSION, Media};

use super::background::Background;
use super::library::{MediaFile, subtitles_beside};
use super::table::{Table, TableBuilder};
use super::{Index, Stored, passages, pictures};
use crate::cache::CacheKind;
use crate::pipelines::context::Context;
use crate::pipelines::embed::Embedder;
use crate::pipelines::sentences::{SentenceEmbedder, TextKind};
use crate::pipelines::{open, transcribe};
use crate::types::{
    Channel, Digest, Entry, Error, Event, Image, IndexWork, Result, Source, SpeechOptions, Unit,
};

/// Goes into each key. Raise it when the same medium would give another table.
const INDEX_VERSION: u32 = 2;
/// A film may have thirty translations. The text embedder finds a passage from any language.
const MAX_SUBTITLE_TRACKS: usize = 4;
/// Passages that are embedded between two reports of progress.
const PASSAGES_AT_ONCE: usize = 128;

pub fn index_images(context: &Context, images: &[Image]) -> Result<Vec<Index>> {
    if images.is_empty() {
        return Ok(Vec::new());
    }
    let (tables, computed) = pictures::of_images(context, images)?;
    let index = |(nth, table)| Index {
        tables: vec![(Channel::Picture, Stored::Held(Arc::new(table)))],
        work: IndexWork {
            frames_computed: usize::from(nth < computed),
            frames_cached: usize::from(nth >= computed),
            speech: None,
        },
        ..Index::default()
    };
    Ok(tables.into_iter().enumerate().map(index).collect())
}

pub fn index_source(context: &Context, source: &Source) -> Result<Index> {
    Indexer::of(context, source, &subtitles_beside(source.path())).index()
}

/// Each cue of each track, with the warnings about tracks that are left out. No model is needed.
pub fn subtitles_of(context: &Context, source: &Source) -> Result<(Vec<Entry>, Vec<String>)> {
    let files = subtitles_beside(source.path());
    let indexer = Indexer::of(context, source, &files);
    let (tracks, warnings) = indexer.cues(files_digest(context, &files))?;
    let cues = passages::cues(&tracks, source.start(), source.duration());
    Ok((cues.collect(), indexer.named(&warnings)))
}

/// A file that is indexed already is not opened.
pub fn keep_index(context: &Context, file: &MediaFile) -> Result<Index> {
    // Reading a pipe would block, and opening it says what is wrong.
    let digest = match file.path.is_file() {
        true => context.disk.file_digest(&file.path)?,
        false => open(context, &file.path)?.digest(),
    };
    let indexer = Indexer {
        context,
        path: &file.path,
        digest,
        subtitle_files: &file.subtitles,
        kind: CacheKind::Library,
        source: OnceCell::new(),
    };
    indexer.index()
}

/// Of the subtitles that `source` was given, or else of the files beside it, if there are any.
pub fn subtitles_digest(context: &Context, source: &Source) -> Option<Digest> {
    let given = source.given_subtitles().map(|it| it.digest);
    given.or_else(|| files_digest(context, &subtitles_beside(source.path())))
}

/// A file that cannot be read is left out of the index, with a warning, until it can.
fn files_digest(context: &Context, files: &[PathBuf]) -> Option<Digest> {
    let digest =
        |file: &PathBuf| (context.disk.file_digest(file)).unwrap_or(Digest::of("unreadable"));
    files.iter().map(digest).reduce(|all, next| all.and(next.0))
}

/// What a file has, whatever the models.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Contents {
    duration: f64,
    channels: Vec<Channel>,
    /// Without the file's name, which may change.
    warnings: Vec<String>,
}

struct Indexer<'a> {
    context: &'a Context,
    path: &'a Path,
    digest: Digest,
    subtitle_files: &'a [PathBuf],
    kind: CacheKind,
    source: OnceCell<Source>,
}

impl<'a> Indexer<'a> {
    fn of(context: &'a Context, source: &'a Source, subtitle_files: &'a [PathBuf]) -> Self {
        Self {
            context,
            path: source.path(),
            digest: source.digest(),
            subtitle_files,
            kind: CacheKind::Index,
            source: source.clone().into(),
        }
    }

    fn named(&self, warnings: &[String]) -> Vec<String> {
        let named = |warning| format!("{}: {warning}", self.path.display());
        warnings.iter().map(named).collect()
    }

    fn index(&self) -> Result<Index> {
        let disk = &self.context.disk;
        let medium = (self.digest).and(format!("index {INDEX_VERSION}, decoder {DECODER_VERSION}"));
        let sound = medium.and(format!(
            "track {:?}",
            self.context.settings.protocol.audio_track
        ));
        let given = self.source.get().and_then(Source::given_subtitles);
        let beside =
            (given.map(|it| it.digest)).or_else(|| files_digest(self.context, self.subtitle_files));
        let subtitles = medium.and(format!("subtitles {beside:?}"));

        let contents_key = sound.and(subtitles.0);
        let known: Option<Contents> = disk.cache_get(self.kind, contents_key);
        let mut cues = None;
        let mut contents = match known.clone() {
            Some(contents) => contents,
            None => self.contents(cues.insert(self.cues(beside)?))?,
        };
        let mut index = Index::default();
        for &channel in &contents.channels {
            let key = match channel {
                Channel::Picture => medium.and(Embedder::open(self.context)?.identity().0),
                Channel::Speech => {
                    (sound.and(transcribe::identity(self.context)?.0)).and(self.text_embedder()?)
                }
                Channel::Subtitle => subtitles.and(self.text_embedder()?),
            };
            let (mut frames_computed, mut is_cached) = (0, true);
            let table = self.table(key, || {
                let source = self.source()?;
                match channel {
                    Channel::Picture => {
                        pictures::of_source(self.context, source, key, &mut frames_computed)
                    }
                    Channel::Speech => {
                        let heard = transcribe::transcribe(
                            self.context,
                            source,
                            &SpeechOptions::default(),
                        )?;
                        is_cached = heard.cached;
                        let passages = passages::of_speech(&heard);
                        drop(heard);
                        self.embedded(passages)
                    }
                    Channel::Subtitle => {
                        let (tracks, _) = cues.take().map_or_else(|| self.cues(beside), Ok)?;
                        self.embedded(passages::of_subtitles(
                            &tracks,
                            source.start(),
                            source.duration(),
                        ))
                    }
                }
            })?;
            match (channel, &table) {
                (Channel::Picture, _) => {
                    index.work.frames_computed = frames_computed;
                    index.work.frames_cached = table.len() - frames_computed;
                }
                (Channel::Speech, Stored::Held(held)) => {
                    index.work.speech = Some((held.words(), is_cached))
                }
                _ => {}
            }
            index.tables.push((channel, table));
        }

        // Decoding may have met damage.
        let found = self.source.get().map(|it| it.media().warnings());
        for warning in found.iter().flatten().map(|it| self.unnamed(it)) {
            if !contents.warnings.contains(&warning) {
                contents.warnings.push(warning);
            }
        }
        if known.as_ref() != Some(&contents) {
            disk.cache_put(self.kind, contents_key, &contents);
        }
        index.warnings = self.named(&contents.warnings);
        index.duration = contents.duration;
        Ok(index)
    }

    fn source(&self) -> Result<&Source> {
        if let Some(source) = self.source.get() {
            return Ok(source);
        }
        let source = open(self.context, self.path)?;
        if source.digest() != self.digest {
            return Err(still_written(self.path));
        }
        Ok(self.source.get_or_init(|| source))
    }

    fn contents(&self, (tracks, warnings): &(Vec<Vec<Cue>>, Vec<String>)) -> Result<Contents> {
        let source = self.source()?;
        let has = |channel: &Channel| match channel {
            Channel::Picture => !matches!(source.media(), Media::Sound(_)),
            Channel::Speech => source.has_sound(),
            Channel::Subtitle => !tracks.is_empty(),
        };
        Ok(Contents {
            duration: source.duration(),
            channels: Channel::ALL.into_iter().filter(has).collect(),
            warnings: warnings.clone(),
        })
    }

    /// The tracks, those beside the file first, and a warning for each that is left out.
    fn cues(&self, beside: Option<Digest>) -> Result<(Vec<Vec<Cue>>, Vec<String>)> {
        let source = self.source()?;
        let (mut tracks, mut warnings) = (Vec::new(), Vec::new());
        if matches!(source.media(), Media::Picture(_)) {
            return Ok((tracks, warnings));
        }
        if let Some(given) = source.given_subtitles() {
            tracks.extend((!given.cues.is_empty()).then(|| given.cues.clone()));
            return Ok((tracks, warnings));
        }
        let files = self.subtitle_files.iter();
        let read = files.map(|file| subtitles::read(file).map(|cues| vec![cues]));
        let embedded = source.decode(|| Ok(subtitles::embedded(source.media())))?;
        for read in read.chain([embedded]) {
            match read {
                Ok(more) => tracks.extend(more.into_iter().filter(|cues| !cues.is_empty())),
                Err(error) => warnings.push(format!("subtitles are left out: {error}")),
            }
        }
        if files_digest(self.context, self.subtitle_files) != beside {
            return Err(still_written(&self.subtitle_files[0]));
        }
        if tracks.len() > MAX_SUBTITLE_TRACKS {
            warnings.push(format!(
                "only the first {MAX_SUBTITLE_TRACKS} of its {} subtitle tracks are indexed; files beside it come first",
                tracks.len()
            ));
            tracks.truncate(MAX_SUBTITLE_TRACKS);
        }
        Ok((tracks, warnings))
    }

    fn text_embedder(&self) -> Result<String> {
        let identity = SentenceEmbedder::open(self.context)?.map(|it| it.identity());
        Ok(format!("text embedder {identity:?}"))
    }

    fn embedded(&self, passages: Vec<Entry>) -> Result<Table> {
        let mut table = TableBuilder::default();
        if let Some(embedder) =
            SentenceEmbedder::open(self.context)?.filter(|_| !passages.is_empty())
        {
            let background =
                Background(embedder.embed_cached(&Background::queries(), TextKind::Query)?);
            let progress = |done: usize| {
                (self.context.settings.observer)(Event::Progress {
                    task: "Embedding passages",
                    done: done as u64,
                    total: passages.len() as u64,
                    unit: Unit::Images,
                });
            };
            for (nth, some) in passages.chunks(PASSAGES_AT_ONCE).enumerate() {
                progress(nth * PASSAGES_AT_ONCE);
                let texts = Vec::from_iter(some.iter().map(|it| it.text.clone()));
                let vectors = embedder.embed(&texts, TextKind::Passage)?;
                for (entry, vector) in (nth * PASSAGES_AT_ONCE..).zip(vectors) {
                    table.push_vector(entry, &vector, &background);
                }
            }
            progress(passages.len());
        }
        table.entries = passages;
        Ok(table.finish())
    }

    /// The table under `key`, from the library, from the cache or from `make`.
    fn table(&self, key: Digest, make: impl FnOnce() -> Result<Table>) -> Result<Stored> {
        let (disk, keeps) = (&self.context.disk, self.kind == CacheKind::Library);
        let kept = || {
            let len = Table::len_in(disk.peek(CacheKind::Library, key)?);
            let disk = disk.clone();
            Some(Stored::Kept { disk, key, len })
        };
        if let Some(kept) = keeps.then(kept).flatten() {
            return Ok(kept);
        }
        let _turn = self.context.take_turn(key)?;
        let kinds = [CacheKind::Library, CacheKind::Index];
        let cached = kinds.into_iter().find_map(|kind| disk.get_bytes(kind, key));
        let is_new = cached.is_none();
        let table = cached.map_or_else(make, |bytes| Ok(Table(bytes)))?;
        if is_new || keeps {
            disk.put_bytes(self.kind, key, &table.0);
        }
        match keeps.then(kept).flatten() {
            Some(kept) => {
                disk.remove(CacheKind::Index, key);
                Ok(kept)
            }
            None => Ok(Stored::Held(Arc::new(table))),
        }
    }

    fn unnamed(&self, warning: &str) -> String {
        let name = format!("{}: ", self.path.display());
        warning.strip_prefix(&name).unwrap_or(warning).into()
    }
}

fn still_written(path: &Path) -> Error {
    Error::file(
        path,
        "changed while it was read; let it finish writing and try again",
    )
}
