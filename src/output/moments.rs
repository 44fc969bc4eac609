//! A stretch of a file, as `find` gives a result and `ask` a citation.

use std::fmt;

use serde::Serialize;
use vlrig_models::Channel;

use super::format::clock;

/// A line quotes no more of a passage than this.
const MAX_CHARACTERS: usize = 160;

#[derive(Serialize)]
pub struct Moment {
    pub path: String,
    /// In seconds from the start of the file. Both are 0 for a picture.
    pub start: f64,
    pub end: f64,
    pub source: Option<Channel>,
    pub text: String,
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.path)?;
        if self.end > self.start {
            write!(f, "  {}-{}", clock(self.start), clock(self.end))?;
        } else if self.start > 0.0 {
            write!(f, "  {}", clock(self.start))?;
        }
        if let Some(source) = self.source {
            write!(f, "  {}", source.name())?;
        }
        match self.text.char_indices().nth(MAX_CHARACTERS) {
            _ if self.text.is_empty() => Ok(()),
            Some((cut, _)) => write!(f, "  \"{}…\"", &self.text[..cut]),
            None => write!(f, "  \"{}\"", self.text),
        }
    }
}
