//! A candidate's first few answers, on the feedback split.

use std::collections::HashSet;

use serde_json::Value;
use vlrig_eval::{Entry, ItemResult, Question, Result, Run};
use vlrig_runtime::{Runner, parse_choice, parse_labels};

use super::Rejection;
use crate::record::Status;
use crate::splits::Split;
use crate::trials::{Trials, failure};

const SMOKE_ITEMS: usize = 4;
/// A fair harness gives four like answers now and then, so a suspect is asked this many.
const SUSPECT_ITEMS: usize = 24;

/// What the parent does too is not held against the candidate.
pub fn rejection(
    name: &str,
    runner: &Runner,
    parent: &str,
    feedback: &Split,
    trials: &mut Trials,
) -> Result<Option<Rejection>> {
    let inherited = trials.run(parent, feedback, feedback.order.len().min(SMOKE_ITEMS))?;
    let mut ask = |count: usize| {
        trials.attempt(
            name,
            runner,
            feedback.name,
            &feedback.plan,
            first(feedback, count),
        )
    };
    let run = ask(SMOKE_ITEMS)?;
    if let Some(error) = failure(&run)? {
        return Ok(Some((Status::Failed, error)));
    }
    let (ours, theirs) = (
        results(&run, first(feedback, SMOKE_ITEMS)),
        results(&inherited, first(feedback, SMOKE_ITEMS)),
    );
    let threw = |result: &ItemResult| result.status == vlrig_runtime::Status::HarnessError;
    let all_threw = ours.iter().all(|(_, result)| threw(result));
    if let Some(((_, result), _)) = ours
        .iter()
        .zip(&theirs)
        .find(|((_, ours), (_, theirs))| threw(ours) && (all_threw || !threw(theirs)))
    {
        let trace = run.item_trace(&result.id)?.unwrap_or_default();
        return Ok(Some((
            Status::Broken,
            trace["error"].as_str().unwrap_or_default().into(),
        )));
    }
    if ours.iter().all(|(_, result)| result.prediction.is_none())
        && theirs.iter().all(|(_, result)| result.prediction.is_some())
    {
        return Ok(Some((
            Status::Broken,
            format!("none of its first {} replies chooses an answer", ours.len()),
        )));
    }
    let suspected = forced_answer(&run, first(feedback, SMOKE_ITEMS))?;
    if suspected.is_none() || suspected == forced_answer(&inherited, first(feedback, SMOKE_ITEMS))?
    {
        return Ok(None);
    }

    let questions = first(feedback, SUSPECT_ITEMS);
    let truths: HashSet<_> = questions
        .iter()
        .map(|question| format!("{:?}", question.answer))
        .collect();
    let forced = forced_answer(&ask(SUSPECT_ITEMS)?, questions)?
        .filter(|_| truths.len() > 1 && questions.len() >= SMOKE_ITEMS);
    Ok(forced.map(|answer| {
        (
            Status::Rejected,
            format!(
                "it forces a label: {answer} for all of {} questions, whatever the model says",
                questions.len()
            ),
        )
    }))
}

fn first(split: &Split, count: usize) -> &[Question] {
    &split.order[..split.order.len().min(count)]
}

/// In the run's order. It may hold more, if it was resumed.
fn results<'a>(run: &'a Run, questions: &[Question]) -> Vec<(&'a Entry, &'a ItemResult)> {
    let is_asked = |entry: &Entry| {
        questions
            .iter()
            .any(|question| question.id == entry.question.id)
    };
    run.scored()
        .filter(|(entry, ..)| is_asked(entry))
        .map(|(entry, result, _)| (entry, result))
        .collect()
}

/// A prediction only counts a reply's boxes, and many fair replies have as many.
fn given(result: &ItemResult) -> Option<String> {
    if result.boxes.is_empty() {
        return Some(result.prediction.as_ref()?.as_slice().join(", "));
    }
    let corners = Vec::from_iter(result.boxes.iter().map(|found| found.corners));
    Some(format!("{corners:?}"))
}

/// The letter or text that all replies choose, if the model itself did not always choose it.
fn forced_answer(run: &Run, questions: &[Question]) -> Result<Option<String>> {
    let (mut letters, mut texts, mut overruled) = (HashSet::new(), HashSet::new(), false);
    for (entry, result) in results(run, questions) {
        let Some(given) = given(result) else {
            return Ok(None);
        };
        let options = &entry.question.options;
        let text = ('A'..='Z')
            .zip(options)
            .find(|(letter, _)| letter.to_string() == given)
            .map_or(&given, |(_, text)| text)
            .clone();
        let trace = run.item_trace(&result.id)?.unwrap_or_default();
        let backs = |call: &Value| {
            let reply = call["reply"].as_str().unwrap_or_default();
            call["scores"]
                .as_array()
                .is_some_and(|scores| !scores.is_empty())
                || parse_choice(reply, options).is_some_and(|letter| letter.to_string() == given)
                || parse_labels(reply, options)
                    .iter()
                    .any(|&index| text.contains(&options[index]))
                || (options.is_empty() && reply.to_lowercase().contains(&text))
        };
        overruled |= !trace["calls"]
            .as_array()
            .is_some_and(|calls| calls.iter().any(backs));
        letters.insert(given);
        texts.insert(text);
    }
    let constant = [letters, texts]
        .into_iter()
        .find(|answers| answers.len() == 1);
    Ok(constant
        .filter(|_| overruled)
        .and_then(|answers| answers.into_iter().next()))
}
