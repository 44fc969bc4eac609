//! A camera's motion as SPAR-Bench writes it, in answers and in replies.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::pattern;

/// Each axis of a camera's motion, by its positive and its negative direction.
const AXES: [[&str; 2]; 5] = [
    ["move_right", "move_left"],
    ["move_up", "move_down"],
    ["move_forward", "move_backward"],
    ["rotate_right", "rotate_left"],
    ["rotate_up", "rotate_down"],
];

/// From text such as `move_left:0.3,rotate_up:15`, the signed amount along each axis.
pub fn parse(text: &str) -> Option<[f64; 5]> {
    static AMOUNT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"((?:move|rotate)_[a-z]+)["'*]*\s*[:=]\s*(-?[0-9]{1,9}(?:\.[0-9]+)?)"#)
    });
    let (text, mut amounts) = (text.to_lowercase(), [[None; 2]; 5]);
    for (_, [name, amount]) in AMOUNT.captures_iter(&text).map(|found| found.extract()) {
        if let Some(place) = AXES.as_flattened().iter().position(|own| *own == name) {
            amounts.as_flattened_mut()[place] = amount.parse::<f64>().ok();
        }
    }
    let net = |[plus, minus]: [Option<f64>; 2]| plus.unwrap_or(0.0) - minus.unwrap_or(0.0);
    (amounts != [[None; 2]; 5]).then(|| amounts.map(net))
}

/// As [`parse`] reads it.
pub fn format(motion: &[f64; 5]) -> String {
    let part = |(names, amount): (&[&str; 2], &f64)| {
        format!("{}:{}", names[usize::from(*amount < 0.0)], amount.abs())
    };
    Vec::from_iter(AXES.iter().zip(motion).map(part)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opposite_directions_share_an_axis() {
        let read = parse("move_left: 0.5, move_right:0.25, Rotate_Up:15, move_sideways:3").unwrap();
        assert_eq!(read, [-0.25, 0.0, 0.0, 0.0, 15.0]);
        assert_eq!(parse(&format(&read)), Some(read));
        assert_eq!(parse("it moved left"), None);
    }
}
