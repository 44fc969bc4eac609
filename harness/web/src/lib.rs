//! Search and pages for harnesses: Serper, a local corpus, and guarded fetching.
//!
//! [`Web::shared`] gives the [`Web`] for some [`WebSettings`], which decide the back end of each
//! [`Request`]. [`Web::start`] begins a call, and its [`PendingCall`] gives what was [`Found`].
//! Nothing opens a connection or reads a corpus until a call needs it.
//!
//! An [`Error::Refused`] is something that the model can mend with another query or URL. The other
//! errors are those of a service, a key, the corpus or the engine.

#![warn(missing_docs)]

mod address;
mod bucket;
mod call;
mod corpus;
mod document;
mod env;
mod error;
mod fetch;
mod pictures;
#[cfg(test)]
mod properties;
mod results;
mod routes;
mod serper;
mod service;
mod settings;
mod text;

pub use address::AllowPrivate;
pub use call::{PendingCall, Request};
pub use error::Error;
pub use results::{Found, Hit, Page};
pub use service::{Web, check_web};
pub use settings::WebSettings;
pub use text::one_line;
