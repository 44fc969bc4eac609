//! An agent's steps and missing tools, as `vlrig ask` tells them.

use serde_json::Value;
use vlrig_media::excerpt::shorten;
use vlrig_runtime::{Details, Step};

const MAX_EXCERPT_CHARS: usize = 120;

/// One line on a call and the start of its result. A step that only holds words gives none.
pub fn line(step: &Step) -> Option<String> {
    let result = step.text.lines().rfind(|line| line.starts_with("Error"));
    let result = result
        .filter(|_| step.failed)
        .or_else(|| step.text.lines().find(|line| !line.starts_with("```")));
    let result = shorten(result.unwrap_or_default(), MAX_EXCERPT_CHARS);
    match &step.input {
        Value::Null => step.failed.then(|| format!("{}: {result}", step.title)),
        input => {
            let input = shorten(&input.to_string(), MAX_EXCERPT_CHARS);
            Some(format!("{} {input}: {result}", step.title))
        }
    }
}

/// A line for each reason in `details.tools.withheld`, with the tools that it holds for.
pub fn withheld(details: &Details) -> Vec<String> {
    let mut reasons: Vec<(&str, Vec<&str>)> = Vec::new();
    for (tool, reason) in details.tools.iter().flat_map(|tools| &tools.withheld) {
        match reasons.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, tools)) => tools.push(tool),
            None => reasons.push((reason, vec![tool])),
        }
    }
    let line =
        |(reason, tools): (_, Vec<_>)| format!("not offered: {} ({reason})", tools.join(", "));
    reasons.into_iter().map(line).collect()
}
