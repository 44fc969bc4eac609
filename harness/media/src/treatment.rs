//! What it takes, beyond plain decoding, to show a file as a player would.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// Frames that are held count as several.
    SteadyRate,
    /// The clock starts with the sound, before the first frame.
    EarlyStart,
    Deinterlacing,
    ColourProfile,
    /// Frames of another shape are padded, or WebM's transparency is shown.
    Compositing,
    /// A picture file's pages or frames are a video.
    Paging,
}
