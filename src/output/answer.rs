//! What `ask` and `chat` print of one question.

use anyhow::Result;
use serde_json::{Value, json};
use vlrig_runtime::{Citation, Details, Item, Outcome, Status, chosen_options};

use super::evidence::Rationale;
use super::format::clock;
use super::moments::Moment;
use super::{Terminal, trajectory};

/// The text lists no more citations than this. The JSON has all.
const MAX_CITATIONS: usize = 8;

/// The keys of `setting` end the JSON.
pub fn print(item: &Item, outcome: &Outcome, setting: Value, terminal: &Terminal) -> Result<()> {
    let details = Details::of(&outcome.details);
    // A refused request is logged, and is also the error if the script did not catch it.
    let repeats_error = |line: &str| {
        let refusal = line
            .strip_prefix("RequestError: ")
            .zip(outcome.error.as_ref());
        refusal.is_some_and(|(reason, error)| error.contains(reason))
    };
    for line in trajectory::withheld(&details) {
        terminal.note(&line);
    }
    let logs = outcome.trace.logs().filter(|line| !repeats_error(line));
    logs.chain(details.notice.as_deref())
        .for_each(|line| terminal.note(line));

    let chosen = chosen_options(outcome.reply.as_deref().unwrap_or_default(), item);
    let citations = Vec::from_iter(
        outcome
            .citations(item)
            .into_iter()
            .map(|it| moment(item, it)),
    );
    // Without its own, a harness cites the frames, which have their own line.
    let listed = if details.citations.is_some() {
        &citations[..]
    } else {
        &[]
    };
    let rationale = Rationale::of(details);
    let (answer, labels): (_, Vec<_>) = if item.options.is_empty() {
        (outcome.reply.clone(), rationale.labels.iter().collect())
    } else {
        let letter = chosen.first().map(|(letter, _)| letter.to_string());
        (letter, chosen.iter().map(|(_, option)| *option).collect())
    };
    if answer.is_none() && outcome.status == Status::Ok {
        terminal.warn("the reply chooses none of the options");
    }
    if chosen.is_empty() && outcome.is_truncated() {
        terminal.warn("the reply was cut at the token limit; raise --max-tokens");
    }
    let mut object = json!({
        "answer": answer,
        "labels": labels,
        "reply": outcome.reply,
        "citations": citations,
        "media": Vec::from_iter(item.media.iter().map(|it| it.path().to_string_lossy())),
        "status": outcome.status,
        "error": outcome.error,
        "details": outcome.details,
    });
    for part in [json!(outcome.trace), setting] {
        for (key, value) in part.as_object().into_iter().flatten() {
            object[key] = value.clone();
        }
    }

    let Some(reply) = &outcome.reply else {
        return terminal.result(&object, "");
    };
    let named = chosen
        .iter()
        .map(|(letter, option)| format!("{letter}. {option}"));
    let mut lines = vec![
        named
            .reduce(|all, next| format!("{all}, {next}"))
            .unwrap_or_else(|| reply.clone()),
    ];
    lines.extend(frames(item, outcome));
    lines.extend(
        listed
            .iter()
            .take(MAX_CITATIONS)
            .map(|it| format!("See: {it}")),
    );
    let paragraphs = [vec![lines.join("\n")], rationale.paragraphs()];
    terminal.result(&object, &paragraphs.concat().join("\n\n"))
}

fn moment(item: &Item, citation: Citation) -> Moment {
    let medium = &item.media[citation.medium];
    Moment {
        path: medium.path().to_string_lossy().into(),
        start: medium.start() + citation.start,
        end: medium.start() + citation.end,
        source: citation.source,
        text: citation.text.unwrap_or_default(),
    }
}

/// The times of the last frames that the model saw, a line for each video.
fn frames(item: &Item, outcome: &Outcome) -> Vec<String> {
    let Some(call) = outcome.trace.calls().rfind(|it| !it.frame_times.is_empty()) else {
        return Vec::new();
    };
    let line = |(position, medium): (usize, &vlrig_models::Source)| {
        let own = call
            .frame_media
            .iter()
            .zip(&call.frame_times)
            .filter(|(of, _)| **of == position);
        let times = Vec::from_iter(own.map(|(_, time)| clock(medium.start() + time)));
        let name = match item.media.len() {
            1 => String::new(),
            _ => format!(" of {}", medium.path().display()),
        };
        (!times.is_empty()).then(|| format!("Frames{name}: {}", times.join(", ")))
    };
    item.media.iter().enumerate().filter_map(line).collect()
}
