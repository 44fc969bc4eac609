//! What a search tells its caller as it goes.

use crate::record::Candidate;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The planned cost comes first.
    Note(&'a str),
    Warning(&'a str),
    Answering {
        candidate: &'a str,
        split: &'a str,
        done: usize,
        total: usize,
    },
    Decided(&'a Candidate),
}
