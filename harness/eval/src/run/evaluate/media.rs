//! Grouping questions by their media, and checking the files before any model is loaded.

use std::collections::HashMap;

use vlrig_media::Media;

use crate::dataset::{Located, MediaFolder, Question};
use crate::error::Result;
use crate::parallel;
use crate::run::progress::Progress;

/// Questions about the same files, and the same part of them.
pub struct Batch<'a> {
    pub questions: Vec<&'a Question>,
    /// Each file's name and place, or why one of them cannot be read.
    pub files: Result<Vec<(&'a str, Located<'a>)>, String>,
}

/// Batches that cannot be read come first, so that their faults are told at once. Without a
/// `folder` the media are left out.
pub fn check<'a>(
    questions: impl Iterator<Item = &'a Question>,
    folder: Option<&'a MediaFolder>,
    observe: &mut dyn FnMut(Progress),
) -> Result<Vec<Batch<'a>>> {
    let (mut batches, mut places) = (Vec::new(), HashMap::new());
    for question in questions {
        let place = *places.entry(question.medium_names()).or_insert_with(|| {
            let located = folder.into_iter().flat_map(|folder| {
                question
                    .media
                    .iter()
                    .map(|name| Ok((name.as_str(), folder.find(name)?)))
            });
            let files = located
                .collect::<Result<_>>()
                .map_err(|error| error.to_string());
            batches.push(Batch {
                questions: Vec::new(),
                files,
            });
            batches.len() - 1
        });
        batches[place].questions.push(question);
    }

    let fault = |batch: &Batch| {
        let mut files = batch.files.iter().flatten();
        files.find_map(|(_, located)| match located.readable() {
            Ok(file) => Media::open(file.path()).err().map(|it| file.reword(it)),
            Err(error) => Some(error.to_string()),
        })
    };
    let (mut done, total, mut faults) = (0, batches.len(), Vec::new());
    parallel::for_each(
        &batches,
        super::pipeline::readers(),
        fault,
        |place, fault| {
            faults.extend(fault.map(|fault| (place, fault)));
            done += 1;
            observe(Progress::CheckingMedia { done, total });
            Ok(())
        },
    )?;
    for (place, fault) in faults {
        batches[place].files = Err(fault);
    }
    batches.sort_by_key(|batch| batch.files.is_ok());
    Ok(batches)
}
