//! Bounds that keep a small file from claiming unbounded memory.

use crate::error::Fault;

/// 16384x8192, four times the pixels of 8K.
pub const MAX_PIXELS: u64 = 1 << 27;
/// Resizing one axis at a time makes a thin picture far larger than its own area.
pub const MAX_SIDE: u32 = 1 << 17;
/// Nearly eight days at 30 frames a second.
pub const MAX_FRAMES: usize = 20_000_000;
/// Six weeks. A few bytes of timestamp can claim any length, and harnesses plan by it.
pub const MAX_VIDEO_HOURS: u32 = 1000;
/// Sound is returned whole, at 230 MB an hour.
pub const MAX_AUDIO_HOURS: usize = 24;

pub fn check_pixels(width: u32, height: u32) -> Result<(), Fault> {
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(Fault::TooManyPixels(width, height));
    }
    if width.max(height) > MAX_SIDE {
        return Err(Fault::SideTooLong(width, height));
    }
    Ok(())
}
