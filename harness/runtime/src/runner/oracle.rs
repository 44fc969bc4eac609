//! The diagnostic that looks where the dataset says the answer is.
//!
//! The host chooses the frames and hands them to the script as its media, so that no script, the
//! oracle's own included, is ever told the evidence window.

use vlrig_media::Media;
use vlrig_models::{Image, Source};

/// `k` frames of the first video, spread evenly over the windows; over all of it without any.
/// Pictures are shown too, and count towards `k`. Each image comes with its medium's position.
pub fn images(
    media: &[Source],
    windows: &[[f64; 2]],
    k: usize,
    long_side: u32,
) -> Vec<(usize, Image)> {
    let is_picture = |source: &&Source| matches!(source.media(), Media::Picture(_));
    let mut spare = k
        .saturating_sub(media.iter().filter(is_picture).count())
        .max(1);
    let mut images = Vec::new();
    for (medium, source) in media.iter().enumerate() {
        let Media::Video(video) = source.media() else {
            images.extend(source.image(0).map(|picture| (medium, picture)));
            continue;
        };
        let whole = [[0.0, video.duration()]];
        let windows = if windows.is_empty() { &whole } else { windows };
        let mut indices: Vec<_> = spread(windows, std::mem::take(&mut spare))
            .map(|time| video.index_at(time))
            .collect();
        indices.sort_unstable();
        indices.dedup();
        let frames = indices.into_iter().filter_map(|index| source.image(index));
        images.extend(frames.map(|frame| (medium, frame.shrunk_to(long_side))));
    }
    images
}

/// The middles of `count` equal parts of the windows laid end to end.
fn spread(windows: &[[f64; 2]], count: usize) -> impl Iterator<Item = f64> {
    let total: f64 = windows.iter().map(|[start, end]| end - start).sum();
    (0..count).filter_map(move |part| {
        let mut left = total * (part as f64 + 0.5) / count as f64;
        windows.iter().find_map(|[start, end]| {
            left -= end - start;
            (left <= 0.0).then_some(end + left)
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn windows_share_the_frames_by_their_length() {
        let times: Vec<_> = super::spread(&[[10.0, 16.0], [100.0, 102.0]], 4).collect();
        assert_eq!(times, [11.0, 13.0, 15.0, 101.0]);
    }
}
