//! One of several jobs' shares of a selection.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Question, groups};
use crate::error::{Error, Result};
use crate::text::quoted;

/// Written `I/N`. `0/N` means `N/N`, so that job arrays may count from 0 or from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// From 1 to [`Self::count`].
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// This shard's share of `positions`. Each group, largest first, goes to the emptiest shard.
    pub(super) fn share(self, questions: &[Question], positions: &[usize]) -> Vec<usize> {
        let mut groups = groups::gather(positions.iter().map(|&at| (at, &questions[at])));
        groups.sort_by_key(|(_, members)| Reverse(members.len()));
        let used = 1..=self.count.min(groups.len());
        let mut loads: BinaryHeap<_> = used.map(|index| Reverse((0, index))).collect();
        let mut share = Vec::new();
        for (_, members) in groups {
            if let Some(mut emptiest) = loads.peek_mut() {
                let Reverse((load, index)) = &mut *emptiest;
                *load += members.len();
                if *index == self.index {
                    share.extend(members);
                }
            }
        }
        share.sort_unstable();
        share
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |text: &str| text.trim().parse::<usize>().ok();
        match text
            .split_once('/')
            .map(|(index, count)| (number(index), number(count)))
        {
            Some((Some(index), Some(count))) if count > 0 && index <= count => {
                let index = if index == 0 { count } else { index };
                Ok(Self { index, count })
            }
            _ => Err(Error::Usage(format!(
                "{} is not a shard; write I/N with I from 1 to N, such as 2/8",
                quoted(text)
            ))),
        }
    }
}

impl Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl TryFrom<String> for Shard {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
