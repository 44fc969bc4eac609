//! One HTML file that shows runs, and why each answer went wrong. `docs/reference/report.md` describes it.
//!
//! The file is a fixed page and blocks of JSON, whose shapes `page/types.d.ts` gives. Traces and
//! thumbnails are written as they are read, and the page parses a block only when it shows it.

mod budget;
mod document;
mod items;
mod paths;
mod runs;
mod static_page;
mod target;
mod thumbnails;

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;

use self::budget::Budget;
use self::document::Document;
pub use self::paths::redact_paths;
pub use self::static_page::write_static_page;
use crate::error::{Error, Result};
use crate::run::{Resampling, Run};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReportOptions {
    /// Where the media lie, if they have moved since the runs.
    pub media: Option<PathBuf>,
    /// The most frames and pictures to embed.
    pub thumbnails: usize,
    /// The most items to list. The scores cover them all.
    pub items: usize,
    /// For the comparisons with the first run.
    pub resampling: Resampling,
}

impl ReportOptions {
    /// At up to about 10 KB each, these keep a report within some tens of megabytes.
    pub const DEFAULT_THUMBNAILS: usize = 4000;
    /// The page parses the whole list as it opens, and each item takes at least 500 bytes.
    pub const DEFAULT_ITEMS: usize = 100_000;
}

impl Default for ReportOptions {
    fn default() -> Self {
        Self {
            media: None,
            thumbnails: Self::DEFAULT_THUMBNAILS,
            items: Self::DEFAULT_ITEMS,
            resampling: Resampling::default(),
        }
    }
}

/// What a report holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// A question that several runs ask counts once.
    pub items: usize,
    /// Those that [`ReportOptions::items`] had no room for.
    pub items_left_out: usize,
    pub thumbnails: usize,
    /// Those that [`ReportOptions::thumbnails`] had no room for.
    pub thumbnails_left_out: usize,
    pub bytes: u64,
    /// Media that gave no thumbnails, and runs that could not be compared with the first.
    pub warnings: Vec<String>,
}

/// Writes the report of `runs` to `out`, which must be new or a report. `progress` hears how many
/// media files have been read, and of how many.
pub fn report(
    runs: &[Run],
    options: &ReportOptions,
    out: &Path,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Report> {
    if runs.is_empty() {
        return Err(Error::Usage(
            "a report needs a run; give at least one".into(),
        ));
    }
    let (files, mut warnings) = thumbnails::locate(runs, options)?;
    let mut document = Document::begin(target::draft(out, runs)?, out)?;

    let mut budget = Budget::default();
    let (items, items_left_out) = items::write(runs, options.items, &mut document, &mut budget)?;
    let (mut chosen, left_out) =
        budget.spend(options.thumbnails, |digest| files.contains_key(digest));
    let jobs = files
        .iter()
        .filter_map(|(digest, places)| Some((*digest, places.as_slice(), chosen.remove(digest)?)));
    let thumbnails = thumbnails::write(jobs.collect(), &mut document, &mut warnings, progress)?;

    let (described, uncompared) = runs::write(runs, options.resampling, &mut document)?;
    let mut overview = json!({
        "vlrig": env!("CARGO_PKG_VERSION"),
        "runs": described,
        "items": items,
        "items_left_out": items_left_out,
        "block_size": items::BLOCK_SIZE,
        "thumbnails": { "count": thumbnails, "limit": options.thumbnails, "left_out": left_out, "warnings": warnings },
    });
    redact_paths(&mut overview);
    document.block("overview", &overview)?;
    warnings.extend(uncompared);
    Ok(Report {
        items,
        items_left_out,
        thumbnails,
        thumbnails_left_out: left_out,
        bytes: document.finish()?,
        warnings,
    })
}
