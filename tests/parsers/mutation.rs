//! Damages real input a little, which reaches further into a parser than random bytes do.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

#[derive(Clone, Debug)]
enum Edit {
    Insert(Vec<u8>),
    Delete(usize),
    Repeat(usize),
    Flip(u8),
    /// Goes on with the end of a sample.
    Splice(Index, Index),
    Cut,
}

/// One of `samples` after a few edits. `words` are what the parser looks for.
pub fn mutated(
    samples: Vec<Vec<u8>>,
    words: &'static [&'static str],
) -> impl Strategy<Value = Vec<u8>> {
    let edit = prop_oneof![
        6 => select(words).prop_map(|word| Edit::Insert(word.into())),
        2 => any::<char>().prop_map(|letter| Edit::Insert(letter.to_string().into())),
        3 => (1..12usize).prop_map(Edit::Delete),
        2 => (1..40usize).prop_map(Edit::Repeat),
        2 => (0..8u8).prop_map(Edit::Flip),
        1 => any::<(Index, Index)>().prop_map(|(sample, from)| Edit::Splice(sample, from)),
        1 => Just(Edit::Cut),
    ];
    (any::<Index>(), vec((any::<Index>(), edit), 1..5)).prop_map(move |(sample, edits)| {
        let mut bytes = sample.get(&samples).clone();
        for (place, edit) in edits {
            let mut rest = bytes.split_off(place.index(bytes.len() + 1));
            match edit {
                Edit::Insert(word) => bytes.extend(word),
                Edit::Delete(count) => drop(rest.drain(..count.min(rest.len()))),
                Edit::Repeat(count) => bytes.extend(rest.iter().take(count)),
                Edit::Flip(bit) => rest.iter_mut().take(1).for_each(|byte| *byte ^= 1 << bit),
                Edit::Splice(other, from) => {
                    let other = other.get(&samples);
                    rest = other[from.index(other.len() + 1)..].to_vec();
                }
                Edit::Cut => rest.clear(),
            }
            bytes.extend(rest);
        }
        bytes
    })
}
