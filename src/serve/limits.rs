//! What one request may hold, and all of them together. `docs/server.md` lists these.

use std::time::Duration;

/// A JSON body, with its data URLs.
pub const BODY_BYTES: u64 = 256 << 20;
/// The bodies of all requests that are waiting or running.
pub const ALL_BODIES_BYTES: usize = 1 << 30;
/// How long a client may leave its body unfinished without sending more.
pub const BODY_SILENCE: Duration = Duration::from_secs(30);

pub const NESTING: usize = 64;
/// A parsed value takes some forty times the two bytes that it can be written in.
pub const VALUES: usize = 500_000;
/// What is not media. About a million tokens.
pub const TEXT_BYTES: usize = 4 << 20;

pub const MEDIA: usize = 1024;
/// Pictures are decoded as they are opened, and a small file can hold a huge one.
pub const PICTURE_PIXELS: u64 = 1 << 29;

pub const CHOICES: usize = 16;
pub const EMBEDDING_INPUTS: usize = 2048;

pub const UPLOAD_BYTES: u64 = 4 << 30;
/// The uploads that are kept. The least recently used make room.
pub const UPLOADS: usize = 16;
pub const ALL_UPLOADS_BYTES: u64 = 8 << 30;
