//! Pictures that a table holds as base64. Only their places are kept, and each is read again when
//! it is needed.

use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use tempfile::NamedTempFile;

use super::rows::{self, Place, RowOffset};
use crate::error::{Error, Result};

/// The column that holds them.
pub const COLUMN: &str = "image";

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The texts in a cell: itself, or the items of a list as JSON or Python writes it.
pub fn texts(cell: &str) -> Vec<&str> {
    let cell = cell.trim();
    let Some(list) = cell.strip_prefix('[') else {
        return Vec::from_iter(Some(cell).filter(|cell| !cell.is_empty()));
    };
    let quote = if list.contains('"') { '"' } else { '\'' };
    let items: Vec<_> = list.split(quote).skip(1).step_by(2).collect();
    match items.is_empty() && list.trim() != "]" {
        true => vec![cell],
        false => items,
    }
}

/// A picture is named after its content, so that a run notices a change, and questions about
/// copies of one picture form a group.
pub fn name(text: &str) -> String {
    format!("inline-{}", &blake3::hash(text.as_bytes()).to_hex()[..16])
}

/// Where a picture is.
#[derive(Clone, Debug)]
pub struct Inline {
    pub file: PathBuf,
    pub line: usize,
    pub row: RowOffset,
}

impl Inline {
    pub fn place(&self) -> Place<'_> {
        Place::line(&self.file, self.line)
    }

    /// The picture of that name, in a temporary file.
    pub fn unpack(&self, wanted: &str) -> Result<NamedTempFile> {
        let fault = |cause: &str| Error::File(format!("{}: {cause}", self.place()));
        let cells = rows::reread(&self.file, self.row)?;
        let mut all = cells.iter().flat_map(|cell| texts(cell));
        let text = all.find(|text| name(text) == wanted).ok_or_else(|| {
            fault("the file has changed since it was read; run the command again")
        })?;
        let bytes = decode(text).map_err(|cause| {
            fault(&format!(
                "`{COLUMN}` is not base64 ({cause}); restore it, or name a file under `image_path`"
            ))
        })?;
        let write = || {
            let mut file = NamedTempFile::with_prefix("vlrig-")?;
            file.write_all(&bytes).map(|()| file)
        };
        write().map_err(|error| {
            let remedy = "make room there, or set TMPDIR";
            Error::file(&std::env::temp_dir(), format!("{error}; {remedy}"))
        })
    }

    /// A message about the temporary file, as one about the table.
    pub fn reword(&self, message: &str, unpacked: &Path) -> String {
        message.replace(&*unpacked.to_string_lossy(), &self.place().to_string())
    }
}

/// Takes a data URI too, and text that is wrapped in lines or escaped as in JSON.
fn decode(text: &str) -> Result<Vec<u8>, base64::DecodeError> {
    let uri = text.strip_prefix("data:").and_then(|it| it.split_once(','));
    let text = uri.map_or(text, |(_, data)| data);
    BASE64.decode(text).or_else(|_| {
        let mut plain = text.replace(r"\n", "").replace(r"\r", "");
        plain.retain(|c| c != '\\' && !c.is_whitespace());
        BASE64.decode(plain)
    })
}
