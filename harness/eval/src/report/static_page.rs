//! A page without scripts in the report's style, for a search's report.

use std::io::Write;
use std::path::Path;

use super::target::draft;
use crate::error::Result;
use crate::storage::write_error;

/// Writes a page to `out`, which must be new or a report.
///
/// `body` is HTML, and `style` adds to the report's own. Neither may load or run anything.
pub fn write_static_page(out: &Path, style: &str, body: &str) -> Result<()> {
    let mut file = draft(out, &[])?;
    let written = write!(
        file,
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>vlrig report</title>\n\
         <style>{}{style}</style>\n</head>\n<body>\n{body}\n",
        include_str!("page/base.css")
    );
    written
        .and_then(|()| Ok(file.persist(out)?))
        .map(drop)
        .map_err(|error| write_error(out, error))
}
