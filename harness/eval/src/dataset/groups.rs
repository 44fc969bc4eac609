//! Dividing questions without dividing a group.

use std::collections::HashMap;

use super::Question;

/// What a question shares with those that depend on it. One without a group stands alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Key<'a> {
    Group(&'a str),
    Alone(&'a str),
}

impl<'a> Key<'a> {
    pub fn of(question: &'a Question) -> Self {
        question
            .group
            .as_deref()
            .map_or(Self::Alone(&question.id), Self::Group)
    }

    fn rank(self, seed: u64) -> [u8; 32] {
        let (kind, name) = match self {
            Self::Group(name) => (b"g", name),
            Self::Alone(name) => (b"q", name),
        };
        let mut hasher = blake3::Hasher::new();
        hasher
            .update(&seed.to_le_bytes())
            .update(kind)
            .update(name.as_bytes());
        hasher.finalize().into()
    }
}

/// The positions in each group, with the groups in order of first appearance.
pub(super) fn gather<'a>(
    questions: impl Iterator<Item = (usize, &'a Question)>,
) -> Vec<(Key<'a>, Vec<usize>)> {
    let mut numbers = HashMap::new();
    let mut groups = Vec::new();
    for (position, question) in questions {
        let key = Key::of(question);
        let number = *numbers.entry(key).or_insert(groups.len());
        if number == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[number].1.push(position);
    }
    groups
}

/// Each question's part, as an index into `shares`.
///
/// No group is divided, and the parts' sizes follow the shares as nearly as whole groups allow.
/// Given enough groups, every positive share gets one. The result depends on the seed and on the
/// groups' names and sizes, but not on the questions' order.
pub fn partition(questions: &[Question], shares: &[f64], seed: u64) -> Vec<usize> {
    let mut groups = gather(questions.iter().enumerate());
    groups.sort_by_cached_key(|(key, _)| key.rank(seed));
    let shares: Vec<_> = (shares.iter().copied().enumerate())
        .filter(|(_, share)| share.is_finite() && *share > 0.0)
        .collect();
    let total: f64 = shares.iter().map(|(_, share)| share).sum();

    let mut parts = vec![0; questions.len()];
    let mut groups = groups.into_iter().map(|(_, members)| members).peekable();
    let (mut dealt, mut due) = (0, 0.0);
    for (done, &(part, share)) in shares.iter().enumerate() {
        let later = shares.len() - done - 1;
        due += share / total * questions.len() as f64;
        let mut next = groups.next();
        while let Some(members) = next {
            dealt += members.len();
            members
                .into_iter()
                .for_each(|position| parts[position] = part);
            let can_spare = groups.len() > later;
            let is_due = |size: usize| dealt as f64 + size as f64 / 2.0 < due;
            next = groups.next_if(|it| later == 0 || can_spare && is_due(it.len()));
        }
    }
    parts
}
