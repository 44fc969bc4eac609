//! Which tools a run's harness offered its model, as it reports under `details.tools`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vlrig_runtime::Details;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tools {
    pub offered: BTreeSet<String>,
    /// Each with the reason. One that is also `offered` was withheld from only some items.
    #[serde(default)]
    pub withheld: BTreeMap<String, String>,
}

impl Tools {
    pub(crate) fn of(details: &Value) -> Option<Self> {
        let tools = Details::of(details).tools?;
        Some(Self {
            offered: BTreeSet::from_iter(tools.offered?),
            withheld: BTreeMap::from_iter(tools.withheld),
        })
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.offered.extend(other.offered.iter().cloned());
        for (name, reason) in &other.withheld {
            let known = self.withheld.entry(name.clone());
            known.or_insert_with(|| reason.clone());
        }
    }

    /// Each tool that one always offers and the other always withholds, as a manifest words it.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let always = |tools: &Self, name: &String| {
            let is_offered = tools.offered.contains(name);
            (is_offered != tools.withheld.contains_key(name)).then_some(is_offered)
        };
        let difference = |name: &String| match always(self, name).zip(always(other, name))? {
            (true, false) => Some(format!(
                "the tool {name} is offered, not withheld ({})",
                other.withheld[name]
            )),
            (false, true) => Some(format!(
                "the tool {name} is withheld ({}), not offered",
                self.withheld[name]
            )),
            _ => None,
        };
        let names = self.offered.iter().chain(self.withheld.keys());
        names.filter_map(difference).collect()
    }

    /// What was withheld and why, on one line; `None` if nothing was.
    pub fn notice(&self) -> Option<String> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (name, reason) in &self.withheld {
            let key = (self.offered.contains(name), reason);
            by_reason.entry(key).or_default().push(name.as_str());
        }
        let part = |((is_mixed, reason), names): ((bool, &String), Vec<&str>)| {
            let some = if is_mixed { " from some items" } else { "" };
            format!("{}{some} ({reason})", names.join(", "))
        };
        let parts: Vec<_> = by_reason.into_iter().map(part).collect();
        (!parts.is_empty()).then(|| parts.join("; ").replace('\n', " "))
    }
}
