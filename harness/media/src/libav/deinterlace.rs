//! Takes the comb out of an interlaced frame.
//!
//! The earlier field is kept. The later one is kept too wherever it agrees, so what stands still
//! has its full detail. No other frame is consulted, so the order of reading does not matter.
//! libavfilter's deinterlacers do consult them, and every sandbox would have to load its libraries.

use ffmpeg_next::{ffi, frame};

/// Gives `None` for the few pixel formats whose samples are not plain numbers.
pub fn deinterlace(frame: &frame::Video) -> Option<frame::Video> {
    const NOT_PLAIN: u64 = (ffi::AV_PIX_FMT_FLAG_PAL
        | ffi::AV_PIX_FMT_FLAG_BITSTREAM
        | ffi::AV_PIX_FMT_FLAG_BE
        | ffi::AV_PIX_FMT_FLAG_FLOAT) as u64;
    // SAFETY: descriptors are static.
    let format = unsafe { &*frame.format().descriptor()?.as_ptr() };
    if format.flags & NOT_PLAIN != 0 || format.comp[0].depth < 8 {
        return None;
    }
    let later = usize::from(frame.is_top_first() || !frame.is_interlaced());
    let mut mended = frame.clone();
    for plane in 0..mended.planes() {
        // SAFETY: this only computes, and is negative for arguments that make no sense.
        let length = unsafe {
            ffi::av_image_get_linesize(frame.format().into(), frame.width() as i32, plane as i32)
        };
        let length = usize::try_from(length).ok()?;
        let stride = mended.stride(plane);
        let rows = mended.data_mut(plane).chunks_mut(stride);
        let mut rows: Vec<_> = rows.map(|row| &mut row[..length]).collect();
        match format.comp[0].depth {
            8 => mend::<1>(&mut rows, later),
            _ => mend::<2>(&mut rows, later),
        }
    }
    Some(mended)
}

/// Mends every other row from `later` on. A sample is `N` bytes, the low one first.
fn mend<const N: usize>(rows: &mut [&mut [u8]], later: usize) {
    let read = |row: &[u8]| -> Vec<i32> {
        let value = |bytes: &[u8; N]| bytes.iter().rfold(0, |sum, &b| sum << 8 | i32::from(b));
        row.as_chunks::<N>().0.iter().map(value).collect()
    };
    if rows.len() < 4 {
        return;
    }
    // The row two above, as it was before it was mended.
    let mut far_above = read(rows[later + 2]);
    for y in (later..rows.len()).step_by(2) {
        let down = |step| {
            Some(y + step)
                .filter(|&it| it < rows.len())
                .unwrap_or_else(|| y - step)
        };
        let (above, own) = (read(rows[y.abs_diff(1)]), read(rows[y]));
        let (below, far_below) = (read(rows[down(1)]), read(rows[down(2)]));
        for (x, sample) in rows[y].as_chunks_mut::<N>().0.iter_mut().enumerate() {
            let between = own[x].clamp(above[x].min(below[x]), above[x].max(below[x]));
            let tooth = own[x] - between;
            // One tooth alone is a thin line in the picture; a comb has another beside it.
            let beside = [far_above[x] - above[x], far_below[x] - below[x]];
            if (beside.iter()).any(|other| 2 * other * tooth.signum() > tooth.abs()) {
                sample.copy_from_slice(&between.to_le_bytes()[..N]);
            }
        }
        far_above = own;
    }
}
