//! `vlrig harness new`: a folder that runs as it is, and that an editor can check.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use clap::builder::PossibleValuesParser;
use serde_json::json;
use vlrig_runtime::{Harness, scaffold};

use crate::output::Terminal;

#[derive(Args)]
pub struct Arguments {
    /// The folder to make
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// Start from a copy of this built-in
    #[arg(long, value_name = "BUILT_IN", value_parser = built_ins(), ignore_case = true, hide_possible_values = true)]
    from: Option<String>,
}

fn built_ins() -> PossibleValuesParser {
    PossibleValuesParser::new(Harness::built_ins().into_iter().map(|(name, _)| name))
}

pub fn run(Arguments { folder, from }: Arguments, terminal: &Terminal) -> Result<()> {
    let names = scaffold(&folder, from.as_deref())?;
    // A bare name could be taken for a built-in's.
    let is_bare = folder.parent() == Some(Path::new("")) && folder.file_name().is_some();
    let spec = format!("{}{}", if is_bare { "./" } else { "" }, folder.display());
    terminal.result(
        &json!({"harness": spec, "files": names}),
        &format!(
            "Wrote {} in {spec}\nEdit {}, then try it: vlrig harness check {}",
            names.join(", "),
            names[0],
            shell_word(&spec)
        ),
    )
}

/// `text` as it must be typed.
fn shell_word(text: &str) -> String {
    match text.contains(|c: char| !c.is_alphanumeric() && !"./_-".contains(c)) {
        true => format!("'{}'", text.replace('\'', r"'\''")),
        false => text.into(),
    }
}
