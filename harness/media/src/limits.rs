//! Bounds that keep a small file from claiming unbounded memory.

/// 16384x8192, four times the pixels of 8K.
pub const MAX_PIXELS: u64 = 1 << 27;
/// Resizing one axis at a time makes a thin picture far larger than its own area.
pub const MAX_SIDE: u32 = 1 << 17;
/// Nearly eight days at 30 frames a second.
pub const MAX_FRAMES: usize = 20_000_000;
/// Six weeks. A few bytes of timestamp can claim any length, and harnesses plan by it.
pub const MAX_VIDEO_HOURS: u32 = 1000;
/// Decoded sound takes 230 MB an hour, in a temporary file.
pub const MAX_AUDIO_HOURS: usize = 24;
/// A film's subtitles take 100 kB, and an hour of heavily typeset ones some tens of megabytes.
pub const MAX_SUBTITLE_MIB: u64 = 128;
/// In one file. A drone's log has a cue for each frame, and reaches this in nine hours.
pub const MAX_CUES: usize = 1_000_000;
