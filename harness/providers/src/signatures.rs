//! Reasoning that a service wants back with the turn that it led to.
//!
//! A script sends back only a turn's text and calls, so the rest is kept here and found by those.
//! It goes only to the server that wrote it, and is never shown or stored.

use std::sync::Arc;

use parking_lot::Mutex;
use vlrig_models::ToolCall;

use crate::wire::{AssistantTurn, Original};

/// The turns that one model has taken for one script. Clones share them.
#[derive(Clone, Default)]
pub struct Signatures(Arc<Mutex<Vec<(usize, AssistantTurn)>>>);

impl Signatures {
    /// `position` is the number of turns before this one.
    pub(crate) fn keep(&self, position: usize, turn: AssistantTurn) {
        self.0.lock().push((position, turn));
    }

    /// The turn with what its server wrote for it, if it is one that was kept.
    pub(crate) fn restore(&self, position: usize, text: &str, calls: &[ToolCall]) -> AssistantTurn {
        let is_among_calls =
            |old: &ToolCall| (calls.iter()).any(|new| (&new.id, &new.name) == (&old.id, &old.name));
        let kept = self.0.lock();
        // Calls are found even after a script has dropped earlier turns. Some servers number them
        // anew in each turn, so the likest turn wins.
        let found = (kept.iter())
            .filter(|(at, turn)| match calls {
                [] => *at == position && turn.text == text,
                _ => turn.calls.iter().any(is_among_calls),
            })
            .max_by_key(|(at, turn)| (turn.calls == calls, *at == position));
        let original = found.and_then(|(_, turn)| {
            let original = turn.original.clone()?;
            Some(Original {
                is_whole: original.is_whole && turn.text == text && turn.calls == calls,
                ..original
            })
        });
        AssistantTurn {
            text: text.into(),
            calls: calls.into(),
            original,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::Api;

    fn call(side: &str) -> Vec<ToolCall> {
        vec![ToolCall {
            id: "call_0".into(),
            name: "look".into(),
            arguments: json!({ "side": side }),
        }]
    }

    #[test]
    fn a_turn_is_found_by_its_calls_or_by_its_text_and_place() {
        let signatures = Signatures::default();
        let turns = [call("left"), call("right"), call("left"), Vec::new()];
        for (position, calls) in turns.into_iter().enumerate() {
            let original = Some(Original {
                api: Api::Messages,
                items: [json!(position)].into(),
                is_whole: true,
            });
            let text = "Hm.".into();
            let turn = AssistantTurn {
                text,
                calls,
                original,
            };
            signatures.keep(position, turn);
        }
        let find = |position, text, calls: &[_]| {
            let original = signatures.restore(position, text, calls).original?;
            Some((original.items[0].as_u64()?, original.is_whole))
        };
        assert_eq!(find(0, "Hm.", &call("left")), Some((0, true)));
        assert_eq!(find(2, "Hm.", &call("left")), Some((2, true)));
        assert_eq!(find(0, "Cut.", &call("right")), Some((1, false)));
        assert_eq!(find(3, "Hm.", &[]), Some((3, true)));
        assert_eq!(find(4, "Hm.", &[]), None);
        assert_eq!(find(3, "Cut.", &[]), None);
    }
}
