//! Reading a run's folder. `docs/reference/evaluation.md` describes its files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::manifest::Manifest;
use super::plan::{Entry, join_copies};
use super::record::{ItemResult, MediumResult, Subtitles};
use super::{jsonl, manifest, pictures};
use crate::dataset::Question;
use crate::error::{Error, Result};
use crate::storage::write_atomic;

pub(super) const QUESTIONS: &str = "questions.jsonl";
pub(super) const ITEMS: &str = "items.jsonl";
pub(super) const MEDIA: &str = "media.jsonl";
pub(super) const SOURCES: &str = "harness";
pub(super) const SUMMARY: &str = "summary.json";

/// A run as it stood when it was opened, finished or not. Traces stay on disk until asked for.
pub struct Run {
    pub(super) folder: PathBuf,
    pub(super) manifest: Manifest,
    pub(super) entries: Vec<Entry>,
    pub(super) items: Log<ItemResult>,
    pub(super) media: Log<MediumResult>,
    pub(super) pictures: BTreeSet<String>,
}

impl Run {
    pub fn open(folder: &Path) -> Result<Self> {
        let manifest = Manifest::read(folder)?.ok_or_else(|| {
            Error::Run(format!(
                "{} is not a run, as it has no {}; give a folder that eval, score or merge wrote",
                folder.display(),
                manifest::FILE
            ))
        })?;
        let entries = jsonl::read(&folder.join(QUESTIONS))?.values;
        let mut entries: Vec<Entry> = entries.into_iter().map(|(_, entry)| entry).collect();
        let items = Log::read(folder.join(ITEMS), |item: &ItemResult| &item.id)?;
        let media = Log::read(folder.join(MEDIA), |medium: &MediumResult| &medium.name)?;
        let files = media
            .results
            .values()
            .map(|(_, it)| (it.file_name(), it.file_digest()));
        let files = HashMap::<_, _>::from_iter(files);
        join_copies(&mut entries, |name| files.get(name).copied());
        Ok(Self {
            folder: folder.into(),
            manifest,
            entries,
            items,
            media,
            pictures: pictures::list(folder),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Each question in the dataset's order, with its result if it has one yet.
    pub fn items(&self) -> impl Iterator<Item = (&Entry, Option<&ItemResult>)> {
        self.entries
            .iter()
            .map(|entry| (entry, self.items.get(&entry.question.id)))
    }

    pub(crate) fn result(&self, entry: &Entry) -> Option<&ItemResult> {
        self.items.get(&entry.question.id)
    }

    /// The small JPEG that a step or a medium names by this digest, if the run holds it.
    pub fn picture(&self, digest: &str) -> Option<PathBuf> {
        (self.pictures.contains(digest)).then(|| pictures::path(&self.folder, digest))
    }

    pub(crate) fn pictures(&self) -> &BTreeSet<String> {
        &self.pictures
    }

    /// The questions that have a score: neither failed nor still to be asked.
    pub fn scored(&self) -> impl Iterator<Item = (&Entry, &ItemResult, f64)> {
        self.items()
            .filter_map(|(entry, result)| Some((entry, result?, result?.score?)))
    }

    /// The subtitle files that its kept items depend on.
    pub(super) fn subtitles(&self) -> Subtitles {
        let items = self.items.results.values().map(|(_, item)| item);
        let kept = items.filter(|item| item.is_kept());
        kept.flat_map(|item| item.subtitles.clone()).collect()
    }

    /// An item's whole line, with its `reply`, `error`, `details`, `logs` and `calls`.
    pub fn item_trace(&self, id: &str) -> Result<Option<Value>> {
        self.items.whole(id)
    }

    /// The time of each frame that a stored `call` of `question` showed, with its medium's position.
    /// An earlier release did not record that, so its frames are listed only if there is one video.
    pub fn frames_of(&self, question: &Question, call: &Value) -> Vec<(usize, f64)> {
        let is_video = |name: &String| self.medium(name).is_some_and(|it| it.duration.is_some());
        let names = question.medium_names();
        let videos = (0..names.len()).filter(|&it| is_video(&names[it]));
        let videos = Vec::from_iter(videos);
        let only_video = videos.first().copied().filter(|_| videos.len() == 1);
        let frame = |(place, time): (usize, &Value)| {
            let medium = call["frame_media"][place].as_u64().map(|it| it as usize);
            medium.or(only_video).zip(time.as_f64())
        };
        let times = call["frame_times"].as_array().into_iter().flatten();
        times.enumerate().filter_map(frame).collect()
    }

    /// The files that were opened, by name.
    pub fn media(&self) -> Vec<&MediumResult> {
        let mut media: Vec<_> = self
            .media
            .results
            .values()
            .map(|(_, medium)| medium)
            .collect();
        media.sort_unstable_by_key(|medium| &medium.name);
        media
    }

    pub fn medium(&self, name: &str) -> Option<&MediumResult> {
        self.media.get(name)
    }

    /// A medium's whole line, with the `calls`, `logs` and `error` of its `ingest`.
    pub fn medium_trace(&self, name: &str) -> Result<Option<Value>> {
        self.media.whole(name)
    }

    /// The text of the harness's files, and of the library modules that they import, by name.
    pub fn sources(&self) -> Result<BTreeMap<String, String>> {
        let read = |name: &String| {
            let path = source_path(&self.folder, name)?;
            Ok((
                name.clone(),
                fs::read_to_string(&path).map_err(|error| Error::file(&path, error))?,
            ))
        };
        self.manifest.sources.keys().map(read).collect()
    }
}

/// A run may come from anyone, so a name in its manifest must not lead out of it.
pub(super) fn source_path(folder: &Path, name: &str) -> Result<PathBuf> {
    if name.split('/').any(|part| part.is_empty() || part == "..") {
        return Err(Error::Run(format!(
            "{}: the source {name:?} lies outside the run; restore the file",
            folder.join(manifest::FILE).display()
        )));
    }
    Ok(folder.join(SOURCES).join(name))
}

/// The results in one JSONL file by key, with the offset of each one's line. The last line wins.
pub(super) struct Log<R> {
    path: PathBuf,
    /// Kept open, as a resuming run may replace the file and so move its lines. Locked, as reading
    /// a line moves its cursor.
    file: Option<Mutex<File>>,
    pub(super) results: HashMap<String, (u64, R)>,
    /// More than there are results, if some were superseded.
    lines: usize,
    pub(super) end: u64,
}

impl<R: DeserializeOwned> Log<R> {
    pub(super) fn read(path: PathBuf, key: impl Fn(&R) -> &String) -> Result<Self> {
        let file = File::open(&path).ok().map(Mutex::new);
        let jsonl::Lines { values, end } = jsonl::read(&path)?;
        let lines = values.len();
        let results = values
            .into_iter()
            .map(|line| (key(&line.1).clone(), line))
            .collect();
        Ok(Self {
            path,
            file,
            results,
            lines,
            end,
        })
    }

    pub(super) fn get(&self, key: &str) -> Option<&R> {
        self.results.get(key).map(|(_, result)| result)
    }

    fn line(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let Some((file, (offset, _))) = self.file.as_ref().zip(self.results.get(key)) else {
            return Ok(None);
        };
        let file = file.lock();
        jsonl::line_at(&file, *offset).map(Some)
    }

    pub(super) fn whole(&self, key: &str) -> Result<Option<Value>> {
        let parse = || {
            io::Result::Ok(
                self.line(key)?
                    .map(|line| serde_json::from_slice(&line))
                    .transpose()?,
            )
        };
        parse().map_err(|error| Error::file(&self.path, error))
    }

    /// Leaves in the file only the last line of each result that `keep` accepts. Returns its end.
    pub(super) fn compact(&self, keep: impl Fn(&R) -> bool) -> Result<u64> {
        let mut kept = Vec::from_iter(self.results.iter().filter(|(_, line)| keep(&line.1)));
        if kept.len() == self.lines {
            return Ok(self.end);
        }
        kept.sort_unstable_by_key(|(_, (offset, _))| offset);
        write_atomic(&self.path, |file| {
            kept.into_iter()
                .try_for_each(|(key, _)| self.copy(key, file))
        })?;
        Ok(jsonl::read::<serde::de::IgnoredAny>(&self.path)?.end)
    }

    /// Writes a key's line as it stands.
    pub(super) fn copy(&self, key: &str, to: &mut dyn io::Write) -> io::Result<()> {
        self.line(key)?.map_or(Ok(()), |line| {
            to.write_all(&line).and_then(|()| writeln!(to))
        })
    }
}
