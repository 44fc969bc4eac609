//! Media files with the same bytes, whose questions are no more independent than those on one file.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::Hash;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Located, MediaFolder, Question};

/// Enough to tell apart nearly all files of one size.
const HEAD_BYTES: u64 = 64 << 10;

type Named<'a> = (&'a str, PathBuf);

/// Which of a dataset's files are copies.
#[derive(Clone, Debug, Default)]
pub(crate) struct Duplicates {
    /// For each name whose file has a twin, a number that the twins share.
    contents: HashMap<String, usize>,
    /// The group that each group with such a file is joined to.
    groups: HashMap<String, String>,
}

impl Duplicates {
    /// Also gives how many files were not found. A file is read whole only if another has its size
    /// and its start.
    pub fn find(questions: &[Question], folder: &MediaFolder) -> (Self, usize) {
        let mut names = Vec::from_iter(questions.iter().filter_map(|it| it.media.first()));
        names.sort_unstable();
        names.dedup();
        let located = names
            .iter()
            .filter_map(|name| Some((name.as_str(), folder.find(name).ok()?)));
        let located = Vec::from_iter(located);
        let missing = names.len() - located.len();
        // A picture within a table is already named by its content.
        let files = located.into_iter().filter_map(|(name, place)| match place {
            Located::File(path) => Some((name, path)),
            Located::Inline(..) => None,
        });
        let sets = alike(vec![files.collect()], |path| {
            Some(fs::metadata(path).ok()?.len())
        });
        let sets = alike(sets, |path| digest(path, HEAD_BYTES));
        let sets = alike(sets, |path| digest(path, u64::MAX));
        let mut contents = HashMap::new();
        for (number, set) in sets.into_iter().enumerate() {
            contents.extend(set.into_iter().map(|(name, _)| (name.to_owned(), number)));
        }
        let members = questions.iter().map(|it| (it.group.as_deref(), it));
        let groups = joined_groups(members, |name| contents.get(name));
        (Self { contents, groups }, missing)
    }

    /// What a question's first file shares with its twins, if it has any.
    pub fn content(&self, question: &Question) -> Option<usize> {
        self.contents.get(question.media.first()?).copied()
    }

    /// The group that a question's own is joined to, if any.
    pub fn joined_group(&self, question: &Question) -> Option<String> {
        self.groups.get(question.group.as_ref()?).cloned()
    }

    /// As [`partition`](super::partition), with joined groups as one.
    pub fn partition<'a>(
        &self,
        questions: impl Iterator<Item = &'a Question>,
        shares: &[f64],
        seed: u64,
    ) -> Vec<usize> {
        let mut questions = Vec::from_iter(questions.cloned());
        for question in &mut questions {
            question.group = self.joined_group(question).or(question.group.take());
        }
        super::partition(&questions, shares, seed)
    }
}

/// Divides each set by `key`, and keeps the parts that hold several files.
fn alike<K: Hash + Eq>(sets: Vec<Vec<Named>>, key: impl Fn(&Path) -> Option<K>) -> Vec<Vec<Named>> {
    let mut parts = HashMap::<_, Vec<_>>::new();
    for (number, set) in sets.into_iter().enumerate() {
        for file in set {
            if let Some(key) = key(&file.1) {
                parts.entry((number, key)).or_default().push(file);
            }
        }
    }
    parts.into_values().filter(|part| part.len() > 1).collect()
}

fn digest(path: &Path, max_bytes: u64) -> Option<blake3::Hash> {
    let (file, mut hasher) = (File::open(path).ok()?, blake3::Hasher::new());
    Some(hasher.update_reader(file.take(max_bytes)).ok()?.finalize())
}

/// For each group that a copy links to a group of an earlier name, the earliest such name.
///
/// A file that the dataset itself spreads over several groups links none: that was its choice.
pub(crate) fn joined_groups<'a, K: Hash + Eq>(
    members: impl Iterator<Item = (Option<&'a str>, &'a Question)>,
    content: impl Fn(&str) -> Option<K>,
) -> HashMap<String, String> {
    let mut owners = HashMap::new();
    for (group, question) in members {
        if let Some(name) = question.media.first() {
            let owner = owners.entry(name).or_insert(group);
            *owner = owner.filter(|&owner| Some(owner) == group);
        }
    }
    let mut links = HashMap::<&str, &str>::new();
    let root = |links: &HashMap<&'a str, &'a str>, mut group: &'a str| {
        while let Some(earlier) = links.get(group) {
            group = earlier;
        }
        group
    };
    let mut firsts = HashMap::new();
    for (name, group) in owners {
        let (Some(content), Some(group)) = (content(name), group) else {
            continue;
        };
        let first = firsts.entry(content).or_insert(group);
        let (one, other) = (root(&links, first), root(&links, group));
        if one != other {
            links.insert(one.max(other), one.min(other));
        }
        *first = one.min(other);
    }
    let joined = |&group: &&'a str| (group.to_owned(), root(&links, group).to_owned());
    links.keys().map(joined).collect()
}
