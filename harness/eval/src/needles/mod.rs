//! Generates a needle-in-a-haystack video benchmark in LVBench's format.
//!
//! `hard` or `easy` draws each video's questions and timeline from the seed, as a `plan`. `film`
//! turns a plan into frames, from the `subject` pictures, the `mark`s on them and `filler`.

mod easy;
mod filler;
mod film;
mod hard;
mod kind;
mod mark;
mod plan;
mod sample;
mod scenery;
mod subject;
mod subtitles;

use std::fs;
use std::path::{Path, PathBuf};

use vlrig_models::{Event, Observer, Unit};

use crate::error::{Error, Result};
use crate::storage::{self, write_error};
use filler::Filler;
pub use kind::Kind;
use plan::SLOT_SECONDS;
pub use sample::sample_item;

const WIDTH: u32 = 640;
const HEIGHT: u32 = 360;
const INSET_SIZE: (u32, u32) = (288, 216);
const FPS: u32 = 5;

const DATASET: &str = "needles.jsonl";
/// The video that is being written.
const DRAFT: &str = "draft";
const MAX_VIDEOS: u32 = 100_000;
const MAX_SECONDS: u32 = 6 * 3600;

/// Which of the two benchmarks to generate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Level {
    /// Every short shot has a word. The questions take turns among these kinds, whose order here
    /// does not matter.
    Hard(Vec<Kind>),
    /// A few marked shots amid plain filler.
    Easy,
}

/// What to generate. Equal recipes give equal benchmarks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recipe {
    pub level: Level,
    pub videos: u32,
    /// The length of each video.
    pub seconds: u32,
    /// About each video.
    pub questions: u32,
    /// Videos to cut the filler from. Without any, it is drawn.
    pub footage: Vec<PathBuf>,
    pub seed: u64,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            level: Level::Hard(Kind::ALL.into()),
            videos: 4,
            // Long enough that a pool of 128 frames misses most needles.
            seconds: 900,
            questions: 6,
            footage: Vec::new(),
            seed: 0,
        }
    }
}

/// The files of a benchmark.
#[derive(Debug)]
#[non_exhaustive]
pub struct Generated {
    pub dataset: PathBuf,
    pub videos: Vec<PathBuf>,
    /// One beside each video, or none.
    pub subtitles: Vec<PathBuf>,
    /// What was wrong with the footage, without stopping it being read.
    pub warnings: Vec<String>,
}

impl Recipe {
    /// The easy benchmark at its usual size.
    pub fn easy() -> Self {
        Self {
            level: Level::Easy,
            seconds: 180,
            ..Self::default()
        }
    }

    /// Writes the benchmark into `folder`. It replaces no file, and its own appear only once all
    /// are complete. After an interruption, the same recipe keeps the videos that were finished.
    pub fn generate(&self, folder: &Path, observer: &Observer) -> Result<Generated> {
        self.check()?;
        let named = |extension| {
            Vec::from_iter((0..self.videos).map(|video| format!("{}.{extension}", self.key(video))))
        };
        let videos = named("mp4");
        let subtitles = match &self.level {
            Level::Hard(kinds) if kinds.contains(&Kind::Subtitle) => named("srt"),
            _ => Vec::new(),
        };
        let names = || {
            videos
                .iter()
                .chain(&subtitles)
                .map(String::as_str)
                .chain([DATASET])
        };
        let check_vacant = || names().try_for_each(|name| vacant(&folder.join(name)));
        check_vacant()?;
        let filler = Filler::open(&self.footage)?;
        fs::create_dir_all(folder).map_err(|error| write_error(folder, error))?;
        let staging = folder.join(self.staging_name());
        let _lock = storage::lock_folder(&staging, DATASET, "an unfinished benchmark")?;
        let (dataset, listing) = (folder.join(DATASET), staging.join(DATASET));
        let list = |lines: &str| fs::write(&listing, lines).map_err(|it| write_error(&dataset, it));
        // Marks the folder as ours.
        list("")?;
        let draft = staging.join(DRAFT);

        let (mut done, total) = (0, u64::from(self.videos) * u64::from(self.seconds * FPS));
        let mut advance = |frames: u32| {
            done += u64::from(frames);
            observer(Event::Progress {
                task: "Writing frames",
                done,
                total,
                unit: Unit::Images,
            });
        };
        advance(0);
        let mut lines = String::new();
        for (video, name) in (0..).zip(&videos) {
            let plan = match &self.level {
                Level::Hard(kinds) => hard::draw(self, kinds, video),
                Level::Easy => easy::draw(self, video),
            };
            let (finished, path) = (staging.join(name), folder.join(name));
            if finished.exists() {
                advance(self.seconds * FPS);
            } else {
                film::shoot(&plan, &filler, &draft, &path, &mut advance)?;
                fs::rename(&draft, &finished).map_err(|error| write_error(&path, error))?;
            }
            if let Some(name) = subtitles.get(video as usize) {
                fs::write(staging.join(name), subtitles::srt(&plan.cues))
                    .map_err(|error| write_error(&folder.join(name), error))?;
            }
            lines += &format!("{}\n", plan.record(&self.key(video)));
        }
        list(&lines)?;

        // Another run may have finished meanwhile.
        check_vacant()?;
        for name in names() {
            let path = folder.join(name);
            fs::rename(staging.join(name), &path).map_err(|error| write_error(&path, error))?;
        }
        _ = fs::remove_dir_all(&staging);
        Ok(Generated {
            dataset,
            videos: videos.iter().map(|name| folder.join(name)).collect(),
            subtitles: subtitles.iter().map(|name| folder.join(name)).collect(),
            warnings: filler.warnings(),
        })
    }

    /// Names all that a video's bytes depend on.
    fn staging_name(&self) -> String {
        let stamp = |path: &PathBuf| fs::metadata(path).map(|it| (it.len(), it.modified().ok()));
        let stamps = Vec::from_iter(self.footage.iter().map(|path| stamp(path).ok()));
        let all = format!("{} {self:?} {stamps:?}", env!("CARGO_PKG_VERSION"));
        format!("unfinished-{:.12}", blake3::hash(all.as_bytes()).to_hex())
    }

    fn key(&self, video: u32) -> String {
        format!("needles-{}-{video:03}", self.seed)
    }

    fn check(&self) -> Result<()> {
        for (flag, value, most) in [
            ("videos", self.videos, MAX_VIDEOS),
            ("seconds", self.seconds, MAX_SECONDS),
            ("questions", self.questions, MAX_SECONDS / SLOT_SECONDS),
        ] {
            if !(1..=most).contains(&value) {
                return Err(Error::Usage(format!(
                    "--{flag} {value} is out of range; give 1 to {most}"
                )));
            }
        }
        let needed = self.questions * SLOT_SECONDS;
        if self.seconds < needed {
            return Err(Error::Usage(format!(
                "--seconds {} is too short for --questions {}, at {SLOT_SECONDS} s each; give at \
                 least {needed} seconds, or fewer questions",
                self.seconds, self.questions
            )));
        }
        match &self.level {
            Level::Hard(kinds) => hard::check(kinds, self.questions),
            Level::Easy => Ok(()),
        }
    }
}

fn vacant(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(Error::file(
            path,
            "already exists; remove it or choose another --out",
        )),
        Err(_) => Ok(()),
    }
}
