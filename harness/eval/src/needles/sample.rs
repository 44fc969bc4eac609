//! One question whose answer is known, to try a harness on.

use std::path::Path;

use vlrig_media::Media;
use vlrig_models::Engine;
use vlrig_runtime::Item;

use super::Recipe;
use crate::dataset::{Dataset, Question};
use crate::error::{Error, Result};

/// The shortest video that a recipe makes, or the frame of it that holds the answer.
pub fn sample_item(engine: &Engine, as_picture: bool, folder: &Path) -> Result<(Question, Item)> {
    let recipe = Recipe {
        videos: 1,
        questions: 1,
        seconds: 10,
        ..Recipe::easy()
    };
    let made = recipe.generate(folder, &engine.settings().observer)?;
    let question = Dataset::read(&made.dataset)?.questions.remove(0);

    let unreadable = |error: vlrig_media::Error| Error::File(error.to_string());
    let mut path = made.videos[0].clone();
    if as_picture && let Media::Video(video) = Media::open(&path).map_err(unreadable)? {
        let [start, end] = question.evidence[0];
        path.set_extension("png");
        let index = video.index_at(start.midpoint(end));
        let frame = video
            .reader()
            .and_then(|mut reader| reader.read(index))
            .map_err(unreadable)?;
        frame
            .save(&path)
            .map_err(|error| Error::File(format!("cannot write the sample: {error}")))?;
    }
    let media = vec![engine.open(&path)?];
    let mut item = Item::new(&question.question, question.options.clone(), media);
    item.evidence = question.evidence.clone();
    Ok((question, item))
}
