//! Tests of the media crate through its public interface. They need `python3` and `ffmpeg`.

mod broken;
mod clips;
mod expected;
mod fixtures;
mod interlacing;
mod isolation;
mod presentation;
mod seeking;
mod subtitles;
mod tracks;
