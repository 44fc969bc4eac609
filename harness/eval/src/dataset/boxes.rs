//! The true boxes of a detection question, on the 0–1000 grid.

use serde::{Deserialize, Serialize};

/// Left, top, right and bottom.
pub type Corners = [f64; 4];

/// What is to be found in a picture.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Boxes {
    /// The classes asked for. If there is one, labels do not matter; if none, any label is a class.
    pub classes: Vec<String>,
    /// Each with its class.
    pub objects: Vec<(String, Corners)>,
}

impl Boxes {
    /// The class that a label names, whatever its case, its spacing or a plural s.
    pub(crate) fn class_of(&self, label: &str) -> Option<String> {
        let fold = |text: &str| {
            text.to_lowercase()
                .replace(|c: char| !c.is_alphanumeric(), "")
        };
        let label = fold(label);
        let named = |name: &str| self.classes.iter().find(|class| fold(class) == name);
        match &self.classes[..] {
            [] => Some(label),
            [only] => Some(only.clone()),
            _ => (named(&label).or_else(|| named(label.strip_suffix('s')?))).cloned(),
        }
    }
}

/// The part within the picture, with its corners in order, unless it has no area.
pub fn clip_box(corners: Corners) -> Option<Corners> {
    let [x1, y1, x2, y2] = corners.map(|at| at.clamp(0.0, 1000.0));
    (x1 != x2 && y1 != y2).then(|| [x1.min(x2), y1.min(y2), x1.max(x2), y1.max(y2)])
}
