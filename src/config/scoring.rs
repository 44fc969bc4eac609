//! How each dataset is scored: flags beat the config file's `[eval]`, which beats the preset's.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Args;
use serde::{Deserialize, Serialize};
use vlrig_eval::{BoxScores, Grading, Scorer};

/// A field is both a flag and a key of `[eval]`.
#[derive(Args, Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScoringTable {
    /// exact, choice, count, yes-no, ap, hallusion, spar, span, grounded, search, judge or simplevqa [default: by the file's name]
    #[arg(long, value_name = "NAME", help_heading = "Scoring")]
    scorer: Option<Scorer>,
    /// The model that grades open replies and reads unclear choices: a Hub id, a folder, openai:NAME, anthropic:NAME or none
    #[arg(long, value_name = "MODEL", help_heading = "Scoring")]
    judge: Option<String>,
    /// Have the judge read every choice, and not only the unclear ones
    #[arg(
        long,
        num_args = 0,
        default_missing_value = "true",
        help_heading = "Scoring"
    )]
    judge_all: Option<bool>,
    /// What ranks a reply's boxes: tools or constant [default: tools]
    #[arg(long, value_name = "SOURCE", help_heading = "Scoring")]
    box_scores: Option<BoxScores>,
    /// Ask and score as the papers do: surplus labels cost nothing, and a count is the last number
    #[arg(
        long,
        num_args = 0,
        default_missing_value = "true",
        help_heading = "Scoring"
    )]
    published: Option<bool>,
    /// Only a fixed random N of the questions; 0 is all
    #[arg(long, value_name = "N", help_heading = "Questions")]
    subset: Option<usize>,
    /// By the name of a dataset's file. Each beats the table that holds it.
    #[arg(skip)]
    datasets: BTreeMap<String, ScoringTable>,
}

/// The settings of one dataset.
pub struct Scoring {
    pub scorer: Option<Scorer>,
    pub subset: Option<usize>,
    pub grading: Grading,
}

fn is_a_judge(name: &str) -> bool {
    !name.is_empty() && !name.eq_ignore_ascii_case("none")
}

impl ScoringTable {
    /// Takes a judge's folder from a config file's own.
    pub fn find_judges_in(&mut self, folder: &Path) {
        if let Some(name) =
            (self.judge.as_mut()).filter(|it| !it.is_empty() && folder.join(it).exists())
        {
            *name = folder.join(&name).to_string_lossy().into_owned();
        }
        (self.datasets.values_mut()).for_each(|table| table.find_judges_in(folder));
    }

    /// The judges that it names, for all datasets or for one.
    pub fn judges(&self) -> Vec<String> {
        let tables = std::iter::once(self).chain(self.datasets.values());
        tables
            .filter_map(|table| table.judge.clone())
            .filter(|name| is_a_judge(name))
            .collect()
    }

    /// This table, with those `beneath` it showing through in turn.
    pub fn for_dataset(&self, name: &str, beneath: &[Self]) -> Scoring {
        let mut tables = Vec::new();
        for table in std::iter::once(self).chain(beneath) {
            let own = table
                .datasets
                .iter()
                .filter(|(key, _)| key.eq_ignore_ascii_case(name));
            tables.extend(own.map(|(_, own)| own).chain([table]));
        }
        let mut grading = Grading::default();
        grading.judge =
            (tables.iter().find_map(|it| it.judge.clone())).filter(|name| is_a_judge(name));
        grading.judge_all = tables.iter().find_map(|it| it.judge_all) == Some(true);
        grading.published = tables.iter().find_map(|it| it.published) == Some(true);
        grading.box_scores = (tables.iter().find_map(|it| it.box_scores)).unwrap_or_default();
        Scoring {
            scorer: tables.iter().find_map(|it| it.scorer),
            subset: (tables.iter().find_map(|it| it.subset)).filter(|&size| size > 0),
            grading,
        }
    }
}
