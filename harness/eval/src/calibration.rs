//! Fits what counts as a high, loud or fast voice to the clips of one dataset.

use std::collections::BTreeMap;

use vlrig_media::ProsodyNorms;
use vlrig_models::Engine;

use crate::dataset::{Dataset, MediaFolder, Selection};
use crate::error::{Error, Result};

pub struct Calibration {
    pub clips: usize,
    /// How many of the clips have a voice.
    pub voices: usize,
    pub norms: ProsodyNorms,
}

/// `progress` is told how many clips are measured, and of how many.
pub fn calibrate(
    engine: &Engine,
    dataset: &Dataset,
    selection: &Selection,
    folder: &MediaFolder,
    progress: impl Fn(usize, usize),
) -> Result<Calibration> {
    let questions = selection.apply(dataset)?.into_iter();
    let parts = questions.flat_map(|(_, it)| {
        (it.medium_names().into_iter()).zip(it.media.into_iter().zip(std::iter::repeat(it.clip)))
    });
    let names = BTreeMap::from_iter(parts);
    let mut measured = Vec::new();
    for (name, clip) in names.values() {
        measured.push(engine.prosody(&folder.open(
            engine,
            name,
            &folder.locate(name)?,
            *clip,
        )?)?);
        progress(measured.len(), names.len());
    }
    let (clips, norms) = (measured.len(), ProsodyNorms::fit(&measured));
    let voices = measured.iter().filter(|clip| clip.voice).count();
    if norms == ProsodyNorms::default() {
        return Err(Error::Input(format!(
            "{}: {voices} of its {clips} clips have a voice, too few or too alike to fit on; give at least ten that differ",
            dataset.path.display()
        )));
    }
    Ok(Calibration {
        clips,
        voices,
        norms,
    })
}
