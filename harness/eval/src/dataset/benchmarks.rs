//! What a VLMEvalKit file's name tells of it.

use std::path::Path;

use super::Scorer::{self, *};

#[derive(Clone, Copy)]
pub struct Benchmark {
    pub scorer: Scorer,
    /// Where its pictures are unpacked, under `images/`.
    pub folder: &'static str,
    /// The column that holds the whole of what the model is asked.
    pub prompt: &'static str,
    /// Whether its texts are published scrambled, to keep them out of training data.
    pub is_scrambled: bool,
    /// Whether VLMEvalKit leaves its rows without a picture out of its score.
    pub needs_pictures: bool,
}

/// The start of a file's name, its scorer and its folder.
const KNOWN: [(&str, Scorer, &str); 25] = [
    ("countqa", Count, "CountQA"),
    ("fsc147", Count, "FSC147"),
    ("pixmocount", Count, "PixmoCount"),
    ("odinw13", Ap, "ODinW"),
    ("fscd_147", Ap, "FSC147"),
    ("fscd_lvis", Ap, "LVIS"),
    ("mmsearch", Search, "MMSearch"),
    ("mmsearchplus", Search, "MMSearchPlus"),
    ("realxbench", Search, "RealXBench"),
    ("fvqa", Search, "FVQA"),
    ("hle", Search, "HLE"),
    ("browsecompvl", Search, "BrowseCompVL"),
    ("infoseek_gdm", Search, "Infoseek_GDM"),
    ("encyclopedicvqa", Search, "EncyclopedicVQA"),
    ("realworldqa", Choice, "RealWorldQA"),
    ("simplevqa", Simplevqa, "SimpleVQA"),
    ("hallusionbench", Hallusion, "HallusionBench"),
    ("freak_vqa", Judge, "FREAK"),
    ("freak_mcq", Choice, "FREAK"),
    ("vstarbench", Choice, "VStarBench"),
    ("mmsibench", Choice, "MMSIBench"),
    ("erqa", Choice, "ERQA"),
    ("embspatialbench", Choice, "EmbSpatialBench"),
    ("sparbench", Spar, "SparBench"),
    ("mindcubebench", Choice, "MindCube"),
];

impl Benchmark {
    /// A split or a variant may follow the name, as in `FSC147_val.tsv`.
    pub fn of(file: &Path) -> Option<Self> {
        let stem = file.file_stem()?.to_str()?.to_lowercase();
        let is_named = |name| {
            let rest = stem.strip_prefix(name);
            rest.is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        let (name, scorer, folder) = KNOWN.into_iter().find(|(name, ..)| is_named(*name))?;
        let prompt = match folder {
            "FREAK" => "prompt",
            "MindCube" => "input_prompt",
            _ => "question",
        };
        Some(Self {
            scorer,
            folder,
            prompt,
            is_scrambled: name == "mmsearchplus",
            needs_pictures: name != "hle",
        })
    }
}
