//! The formats, and the columns by which each is known. A row that has only some of a benchmark's
//! marks is read as a user's own, which applies no benchmark's rules to it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::{mlvu, mvbench, next_qa, vlm_eval_kit};
use crate::dataset::rows::Row;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// Our own: `question` and optional columns.
    Vlrig,
    Lvbench,
    VideoMme,
    Mlvu,
    Mvbench,
    LongVideoBench,
    NextQa,
    NextGqa,
    IntentQa,
    EgoSchema,
    CharadesSta,
    MmeEmotion,
    VlmEvalKit,
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Vlrig => "vlrig",
            Self::Lvbench => "LVBench",
            Self::VideoMme => "Video-MME",
            Self::Mlvu => "MLVU",
            Self::Mvbench => "MVBench",
            Self::LongVideoBench => "LongVideoBench",
            Self::NextQa => "NExT-QA",
            Self::NextGqa => "NExT-GQA",
            Self::IntentQa => "IntentQA",
            Self::EgoSchema => "EgoSchema",
            Self::CharadesSta => "Charades-STA",
            Self::MmeEmotion => "MME-Emotion",
            Self::VlmEvalKit => "VLMEvalKit",
        })
    }
}

impl Format {
    pub(super) fn of(row: &Row) -> Option<Self> {
        // Tools that export a benchmark may add an `id`, so these come before our own.
        const MARKS: [(&[&str], Format); 9] = [
            (&["key", "qa"], Format::Lvbench),
            (&["video_id", "label_set"], Format::MmeEmotion),
            (&["video_id", "questions"], Format::VideoMme),
            (
                &["video_id", "question_id", "task_type", "options"],
                Format::VideoMme,
            ),
            (&["videoid", "question_id"], Format::VideoMme),
            (
                &["subtitle_path", "question_category", "duration_group"],
                Format::LongVideoBench,
            ),
            (&["q_uid", "option_0"], Format::EgoSchema),
            (&["video_idx", "question_idx", "option"], Format::EgoSchema),
            (&["id", "question", "answer"], Format::Vlrig),
        ];
        let marked = MARKS.into_iter().find(|(columns, _)| row.has_all(columns));
        let is_captioned = row.has_all(&["video", "caption", "timestamp"]) && !row.has("question");
        (vlm_eval_kit::is_its_row(row).then_some(Self::VlmEvalKit))
            .or_else(|| next_qa::format_of(row))
            .or(marked.map(|it| it.1))
            .or(row
                .has_all(&["time_reference", "question_type"])
                .then_some(Self::Lvbench))
            .or_else(|| mvbench::is_its_row(row).then_some(Self::Mvbench))
            .or_else(|| mlvu::is_its_row(row).then_some(Self::Mlvu))
            .or(is_captioned.then_some(Self::CharadesSta))
    }

    /// Whether its headline is the mean over the tasks that its `task:` tags name.
    pub(crate) fn averages_tasks(self) -> bool {
        matches!(self, Self::Mlvu | Self::Mvbench)
    }

    /// Whether its files of predictions name an option by its position from 0.
    pub(super) fn counts_options(self) -> bool {
        matches!(
            self,
            Self::NextQa | Self::NextGqa | Self::IntentQa | Self::EgoSchema
        )
    }
}
