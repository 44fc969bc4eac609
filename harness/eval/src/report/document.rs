//! The HTML file: the page, which holds nothing from a run, around blocks of JSON that hold the rest.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::error::Result;
use crate::storage::write_error;

const STYLE: &str = concat!(
    include_str!("page/base.css"),
    include_str!("page/scores.css"),
    include_str!("page/items.css")
);

/// Each comes after those that it imports.
const MODULES: [&str; 15] = [
    include_str!("page/dom.js"),
    include_str!("page/format.js"),
    include_str!("page/data.js"),
    include_str!("page/route.js"),
    include_str!("page/plot.js"),
    include_str!("page/scores.js"),
    include_str!("page/settings.js"),
    include_str!("page/frames.js"),
    include_str!("page/reasoning.js"),
    include_str!("page/boxes.js"),
    include_str!("page/steps.js"),
    include_str!("page/trace.js"),
    include_str!("page/item.js"),
    include_str!("page/list.js"),
    include_str!("page/main.js"),
];

/// Dropping it unfinished leaves nothing behind.
pub struct Document<'a> {
    draft: BufWriter<NamedTempFile>,
    out: &'a Path,
}

impl<'a> Document<'a> {
    pub fn begin(draft: NamedTempFile, out: &'a Path) -> Result<Self> {
        let (mut draft, script) = (BufWriter::with_capacity(1 << 16, draft), script());
        let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
        // A module runs only once the blocks after it are parsed.
        write!(
            draft,
            include_str!("page/page.html"),
            style = STYLE,
            style_hash = hash(STYLE),
            script = script,
            script_hash = hash(&script)
        )
        .map_err(|error| write_error(out, error))?;
        Ok(Self { draft, out })
    }

    /// `id` is written as it is, so it must hold no text from a run.
    pub fn block(&mut self, id: &str, value: &impl Serialize) -> Result<()> {
        let mut write = || {
            write!(self.draft, r#"<script type="application/json" id="{id}">"#)?;
            serde_json::to_writer(WithoutTags(&mut self.draft), value)?;
            writeln!(self.draft, "</script>")
        };
        write().map_err(|error| write_error(self.out, error))
    }

    /// Gives the file its name, and returns its size.
    pub fn finish(self) -> Result<u64> {
        let finish = || {
            let file = self.draft.into_inner()?;
            file.as_file().sync_all()?;
            Ok(file.persist(self.out)?.metadata()?.len())
        };
        finish().map_err(|error| write_error(self.out, error))
    }
}

/// Inline modules cannot import one another, so they are joined into one. An import must keep to
/// one line, and no two modules may declare the same name.
fn script() -> String {
    let lines = MODULES
        .iter()
        .flat_map(|module| module.lines())
        .filter(|line| !line.starts_with("import "));
    lines
        .flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"])
        .collect()
}

/// In JSON a `<` can only be in a string, and without one nothing ends or alters a script element.
struct WithoutTags<W>(W);

impl<W: Write> Write for WithoutTags<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (index, part) in bytes.split(|&byte| byte == b'<').enumerate() {
            if index > 0 {
                self.0.write_all(br"\u003c")?;
            }
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
