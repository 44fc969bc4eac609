//! The kinds of question in the hard benchmark, and their wording.

use rand::Rng;

/// What singles out the needle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// It shows the subject that the question names.
    Subject,
    /// It is a small picture of the subject, inside a long take.
    Inset,
    /// It follows the subject's shot.
    After,
    /// A subtitle mentions the question's topic during it.
    Subtitle,
    /// The question states its time.
    Time,
}

impl Kind {
    pub const ALL: [Self; 5] = [
        Self::Subject,
        Self::Inset,
        Self::After,
        Self::Subtitle,
        Self::Time,
    ];

    /// Its questions' tag.
    pub fn name(self) -> &'static str {
        match self {
            Self::Subject => "subject",
            Self::Inset => "inset",
            Self::After => "after",
            Self::Subtitle => "subtitle",
            Self::Time => "time",
        }
    }

    /// A question about a subject, a topic or a time. The wording varies, so that a harness gains
    /// little by matching a phrase.
    pub(super) fn question(self, clue: &str, rng: &mut impl Rng) -> String {
        let wordings = match self {
            Self::Subject | Self::Inset => [
                "What word is written on the picture of the {}?",
                "Which word appears together with the {}?",
                "When the {} is on screen, what word is shown?",
                "At one point you can see the {}. What does its label say?",
            ],
            Self::After => [
                "What word is written on the picture that comes right after the {}?",
                "Which word is in the shot that follows the {}?",
                "The video cuts away from the {}. What word does it show next?",
                "Once the {} is gone, which word appears first?",
            ],
            Self::Subtitle => [
                "What word is on screen when the subtitles mention the {}?",
                "Which word is shown while someone talks about the {}?",
                "One line of the dialogue is about the {}. What word can be seen at that moment?",
                "As the {} comes up in the captions, which word is in the picture?",
            ],
            Self::Time => [
                "What word is on screen at {}?",
                "Which word does the video show at the {} mark?",
                "At {}, what word can be read?",
                "Pause the video on {}. Which word do you see?",
            ],
        };
        wordings[rng.random_range(0..wordings.len())].replace("{}", clue)
    }
}
