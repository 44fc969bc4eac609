//! Following a question while it is answered, and giving it up.

use vlrig_models::Image;

use crate::trace::{Call, Step};

/// Both functions are called on the thread that answers.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub observer: &'a dyn Fn(Progress),
    /// Asked between a script's requests, and five times a second while it or the model works. Once
    /// it is true, the question ends as failed.
    pub cancelled: &'a dyn Fn() -> bool,
}

#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// The model is about to be shown these.
    Showing(&'a [Image]),
    Called(&'a Call),
    Stepped(&'a Step),
}

impl Watch<'_> {
    /// Nobody watches.
    pub(crate) const NONE: Watch<'static> = Watch {
        observer: &|_| {},
        cancelled: &|| false,
    };

    pub(crate) fn tell(&self, progress: Progress) {
        (self.observer)(progress);
    }
}
