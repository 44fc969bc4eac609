//! Tests of the media crate through its public interface. They need `python3` and `ffmpeg`.

mod broken;
mod expected;
mod fixtures;
mod isolation;
mod seeking;
