//! MVBench: a JSON file for each task, whose videos come from eleven other datasets.

use std::path::Path;

use super::{Collector, media_name};
use crate::dataset::choices::Tie;
use crate::dataset::rows::Row;
use crate::dataset::{Clip, Question, evidence};
use crate::error::Result;

/// The rate of the one task whose videos are folders of frames.
pub const FOLDER_FPS: u16 = 3;

/// Each task's file, and the folder of its videos.
pub const TASKS: [(&str, &str); 20] = [
    ("action_antonym", "ssv2_video"),
    ("action_count", "perception/videos"),
    ("action_localization", "sta/sta_video"),
    ("action_prediction", "star/Charades_v1_480"),
    ("action_sequence", "star/Charades_v1_480"),
    ("character_order", "perception/videos"),
    ("counterfactual_inference", "clevrer/video_validation"),
    ("egocentric_navigation", "vlnqa"),
    ("episodic_reasoning", "tvqa/frames_fps3_hq"),
    ("fine_grained_action", "Moments_in_Time_Raw/videos"),
    ("fine_grained_pose", "nturgbd"),
    ("moving_attribute", "clevrer/video_validation"),
    ("moving_count", "clevrer/video_validation"),
    ("moving_direction", "clevrer/video_validation"),
    ("object_existence", "clevrer/video_validation"),
    ("object_interaction", "star/Charades_v1_480"),
    ("object_shuffle", "perception/videos"),
    ("scene_transition", "scene_qa/video"),
    ("state_change", "perception/videos"),
    ("unexpected_action", "FunQA_test/test"),
];

/// By its `task_type`, or else by its file's name.
fn task(row: &Row) -> Option<(&'static str, &'static str)> {
    let file = || Some(row.place.file.file_stem()?.to_str()?.to_owned());
    let name = row.optional("task_type").ok()?.or_else(file)?;
    let name = name.to_lowercase().replace([' ', '-'], "_");
    TASKS.into_iter().find(|(task, _)| *task == name)
}

pub(super) fn is_its_row(row: &Row) -> bool {
    row.has_all(&["video", "candidates"]) && task(row).is_some()
}

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let (task, folder) = task(row)
        .ok_or_else(|| row.error("`task_type` is not one of MVBench's tasks; correct it"))?;
    let id = found.next_id(task);
    if found.skips(row, "question")? {
        return Ok(());
    }
    let options = row.items("candidates", &[])?;
    let answer = found.published_choice(row, "answer", &options, Tie::LastText)?;
    let mut question = Question::new(id, row.text("question")?, answer);
    question.options = options;

    let video = media_name(&row.text("video")?);
    if let Some((start, end)) = evidence::moment(row, "start")?.zip(evidence::moment(row, "end")?) {
        // A later release has the clips cut already, with their bounds in their names.
        let is_cut = video.contains(&format!("_{start:?}_{end:?}"));
        question.clip = (!is_cut).then_some(Clip {
            start,
            end: Some(end),
        });
    }
    question.media = vec![format!("{folder}/{video}")];
    question.group = question.media.first().cloned();
    question.tags = vec![format!("task:{task}")];
    found.add(row, question)
}

/// Whether `folder` is of the same source dataset as the video `name`. Sources use the same file
/// names for different videos, and releases name the folders below a source differently.
pub fn is_same_source(name: &Path, folder: &Path) -> bool {
    let source = name.iter().next().unwrap_or_default().to_string_lossy();
    let is_source = |part: &str| {
        part.strip_prefix(&*source)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    };
    folder
        .iter()
        .filter_map(|part| part.to_str())
        .any(is_source)
}
