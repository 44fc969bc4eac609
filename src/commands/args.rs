//! The arguments that several commands share.

use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use vlrig_eval::dataset::{Dataset, Selection, Shard, Split};
use vlrig_eval::suite::dataset_name;
use vlrig_eval::{EvalOptions, Plan, Run, Scorer};

use crate::config::{Config, ScoringTable, UsageError};
use crate::output::Terminal;

/// Which questions to take.
#[derive(Args)]
pub struct DatasetArgs {
    /// A JSONL, CSV, TSV, JSON or Parquet file or a workbook of questions, or a benchmark's folder
    dataset: PathBuf,
    /// Only this part: dev or held-out (by video), paper-dev or paper-held-out (LVBench), and others
    #[arg(long, value_name = "NAME", help_heading = "Questions")]
    split: Option<Split>,
    /// Only the ids in this file, one to a line
    #[arg(long, value_name = "FILE", help_heading = "Questions")]
    ids: Option<PathBuf>,
    /// Only the first N questions
    #[arg(long, value_name = "N", help_heading = "Questions")]
    limit: Option<NonZeroUsize>,
    /// Only the I-th of N parts, for `merge` to join
    #[arg(long, value_name = "I/N", help_heading = "Questions")]
    shard: Option<Shard>,
    /// Give harnesses Video-MME's subtitles, which by default they do not get
    #[arg(long, help_heading = "Questions")]
    subtitles: bool,
    /// Give harnesses no subtitles, not even those in or beside a video
    #[arg(long, conflicts_with = "subtitles", help_heading = "Questions")]
    no_subtitles: bool,
}

impl DatasetArgs {
    pub fn read(self, media: Option<&Path>, terminal: &Terminal) -> Result<(Dataset, Selection)> {
        let dataset = self.read_at(&self.dataset, None, false, media, terminal)?;
        Ok((dataset, self.selection()))
    }

    fn read_at(
        &self,
        path: &Path,
        scorer: Option<Scorer>,
        published: bool,
        media: Option<&Path>,
        terminal: &Terminal,
    ) -> Result<Dataset> {
        let mut dataset = Dataset::read_for(path, scorer, published)?;
        dataset.set_subtitles((self.subtitles || self.no_subtitles).then_some(self.subtitles));
        (dataset.warnings.iter()).for_each(|warning| terminal.warn(warning));
        let missing = dataset.join_copies(media)?;
        if missing > 0 && self.split.is_some_and(Split::compares_media) {
            terminal.warn(&format!(
                "{missing} media files were not found, so the split cannot keep their copies together; give their folder with --media"
            ));
        }
        Ok(dataset)
    }

    pub fn selection(&self) -> Selection {
        Selection {
            split: self.split,
            ids: self.ids.clone(),
            limit: self.limit.map(NonZeroUsize::get),
            shard: self.shard,
        }
    }
}

/// Which questions to take, and how to score them.
#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub questions: DatasetArgs,
    #[command(flatten)]
    scoring: ScoringTable,
}

impl PlanArgs {
    pub fn plan(&self, media: Option<&Path>, config: &Config, terminal: &Terminal) -> Result<Plan> {
        self.plan_of(&self.questions.dataset, media, false, config, terminal)
    }

    fn plan_of(
        &self,
        path: &Path,
        media: Option<&Path>,
        rotate: bool,
        config: &Config,
        terminal: &Terminal,
    ) -> Result<Plan> {
        let scoring = self
            .scoring
            .for_dataset(&dataset_name(path), &config.scoring);
        let published = scoring.grading.published;
        let dataset = (self.questions).read_at(path, scoring.scorer, published, media, terminal)?;
        let plan = Plan::of_subset(dataset, scoring.subset, self.questions.selection(), rotate)?;
        Ok(plan.graded_by(scoring.grading)?)
    }
}

/// A plan, and the folder of its run.
#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    scored: PlanArgs,
    /// Ask each question once for every rotation of its options
    #[arg(long, help_heading = "Questions")]
    rotate_options: bool,
    /// The run's folder; the same command goes on where it stopped
    #[arg(long, value_name = "RUN")]
    pub out: PathBuf,
}

impl RunArgs {
    pub fn dataset(&self) -> &Path {
        &self.scored.questions.dataset
    }

    pub fn plan(
        &self,
        dataset: &Path,
        media: Option<&Path>,
        config: &Config,
        terminal: &Terminal,
    ) -> Result<Plan> {
        (self.scored).plan_of(dataset, media, self.rotate_options, config, terminal)
    }
}

/// How questions are put.
#[derive(Args)]
pub struct JobArgs {
    /// Where the videos and pictures are [default: beside the dataset]
    #[arg(long, value_name = "DIR")]
    pub media: Option<PathBuf>,
    /// How many questions are under way at once [default: 64 on a GPU, 8 on a CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=512))]
    jobs: Option<u16>,
}

impl JobArgs {
    pub fn options(self) -> EvalOptions {
        let mut options = EvalOptions::default();
        options.media = self.media;
        options.jobs = self.jobs.and_then(NonZeroU16::new).map(Into::into);
        options
    }
}

pub fn open_runs(folders: &[PathBuf]) -> vlrig_eval::Result<Vec<Run>> {
    folders.iter().map(|folder| Run::open(folder)).collect()
}

pub fn seconds(text: &str) -> Result<f64, String> {
    let field = |field: &str| {
        field
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|value| value.is_finite() && value.is_sign_positive())
    };
    let fields: Option<Vec<_>> = text.split(':').map(field).collect();
    fields
        .filter(|fields| fields.len() <= 3)
        .map(|fields| fields.iter().fold(0.0, |total, field| total * 60.0 + field))
        .filter(|total: &f64| total.is_finite())
        .ok_or("give seconds from 0 up, such as 12.5, or a clock such as 1:02:03".into())
}

/// Takes the question or the query from the end of the paths before it.
pub fn last_text(inputs: &mut Vec<OsString>, noun: &str) -> Result<String, UsageError> {
    let last = inputs.pop().unwrap_or_default();
    let path = Path::new(&last);
    // A word such as "cats" may be both the query and a folder's name.
    if path.is_file()
        || (path.is_dir() && (inputs.is_empty() || path.to_string_lossy().contains('/')))
    {
        let (kind, path) = (
            if path.is_file() { "file" } else { "folder" },
            path.display(),
        );
        return Err(UsageError(format!(
            "{path} is a {kind}, and the {noun} is missing; put it last, in quotes"
        )));
    }
    let text = last
        .into_string()
        .ok()
        .filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| {
        UsageError(format!(
            "the {noun} is empty or not UTF-8; put it last, in quotes"
        ))
    })
}
