//! The ways in which a request bends to a server that rejected it.

use super::conversation::SAMPLING_FIELDS;
use super::endpoint::Endpoint;

type Fields = [bool; SAMPLING_FIELDS.len()];

#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Whether it has images that it can do without. A proposer's are such, and a harness's are not.
    pub images: bool,
    /// OpenAI's reasoning models reject `max_tokens`. Other servers reject its successor or,
    /// worse, ignore it and write without limit.
    pub max_completion_tokens: bool,
    /// Which of [`SAMPLING_FIELDS`] it would set.
    pub sent_fields: Fields,
    pub refused: Fields,
}

impl Shape {
    pub fn first(endpoint: &Endpoint, images: bool) -> Self {
        Self {
            images,
            max_completion_tokens: endpoint.is_official,
            sent_fields: Fields::default(),
            refused: Fields::default(),
        }
    }

    pub fn limit_field(self) -> &'static str {
        match self.max_completion_tokens {
            true => "max_completion_tokens",
            false => "max_tokens",
        }
    }

    pub fn refused_fields(self) -> impl Iterator<Item = &'static str> {
        let fields = SAMPLING_FIELDS.into_iter().zip(self.refused);
        fields.filter_map(|(field, refused)| refused.then_some(field))
    }

    /// Without the first of the fields that it sends which `is_blamed`.
    pub fn without_field(mut self, is_blamed: impl Fn(&str) -> bool) -> Option<Self> {
        let index = (0..SAMPLING_FIELDS.len()).find(|&index| {
            self.sent_fields[index] && !self.refused[index] && is_blamed(SAMPLING_FIELDS[index])
        })?;
        self.refused[index] = true;
        Some(self)
    }

    /// Takes over the changes after which a request passed.
    pub fn learn(&mut self, accepted: Self) {
        self.max_completion_tokens |= accepted.max_completion_tokens;
        self.refused = std::array::from_fn(|index| self.refused[index] || accepted.refused[index]);
    }
}
