//! `vlrig cache`: what is kept on disk, and trimming it.

use anyhow::Result;
use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use serde_json::json;
use vlrig_models::{CacheKind, cache_usage, trim_cache};

use crate::config::{Config, UsageError};
use crate::output::Terminal;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Show the number and size of the entries (the default)
    Show,
    /// Remove the entries unused for longest
    Trim {
        /// The size to trim to
        #[arg(long, value_name = "MIB")]
        max_mib: u32,
        /// Only this kind of entry; the library is trimmed only if it is named
        kind: Option<String>,
    },
    /// Remove the entries; downloaded weights are not among them
    Clear {
        /// Only this kind of entry; the library is cleared only if it is named
        kind: Option<String>,
    },
}

pub fn run(Arguments { action }: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let root = config.engine.cache_dir.as_deref().ok_or_else(|| {
        UsageError("the cache is off; give --cache-dir, without --no-cache".into())
    })?;
    let trimmed = match action {
        None | Some(Action::Show) => Ok(()),
        Some(Action::Trim { max_mib, kind }) => {
            trim_cache(root, kind.as_deref(), u64::from(max_mib) << 20)
        }
        Some(Action::Clear { kind }) => trim_cache(root, kind.as_deref(), 0),
    };
    match trimmed {
        Err(error) if error.is_request_fault() => return Err(UsageError(error.to_string()).into()),
        other => other?,
    }
    let (kinds, limit) = (cache_usage(root)?, config.engine.disk_cache_bytes);
    let mut text = root.display().to_string();
    for usage in &kinds {
        let bound = match usage.kind == CacheKind::Library.name() {
            true => ", kept".into(),
            false => format!(" of {}", HumanBytes(limit)),
        };
        text += &format!(
            "\n{:10} {:>8} entries  {}{bound}",
            usage.kind,
            usage.entries,
            HumanBytes(usage.bytes),
        );
    }
    terminal.result(
        &json!({"path": root.to_string_lossy(), "limit_bytes": limit, "kinds": kinds}),
        &text,
    )
}
