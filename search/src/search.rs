//! A search from its start to its sealed test.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::json;
use vlrig_eval::{Error, EvalOptions, Manifest, Plan, Result, Run};
use vlrig_runtime::Runner;

use crate::archive::{Archive, RESULT, stored_start};
use crate::event::Event;
use crate::generation::{Evolution, safe_name};
use crate::proposer::{Proposer, variations};
use crate::record::{Candidate, Outcome, Status};
use crate::screen::text::Phrases;
use crate::sealed;
use crate::settings::{PolicyName, Settings};
use crate::source::Source;
use crate::splits::Splits;
use crate::trials::Trials;

/// Five disagreements out of five are the fewest that a one-sided test at 5% accepts.
const MIN_SEALED_QUESTIONS: usize = 5;

/// Searches from `start` on the plan's questions, or goes on with the search that `out` holds.
pub fn search(
    plan: &Plan,
    start: &Runner,
    settings: &Settings,
    options: &EvalOptions,
    out: &Path,
    observe: &mut dyn FnMut(Event),
) -> Result<Outcome> {
    settings.check().map_err(Error::Usage)?;
    let harness = start.harness();
    if harness.is_diagnostic() || harness.imported_diagnostic().is_some() {
        return Err(Error::Usage(format!(
            "{} is or imports a diagnostic, which no search may use; start from another --harness",
            harness.name()
        )));
    }
    let begun = stored_start(out)?;
    let plan = &*plan.as_begun(begun.as_ref());
    let splits = match Splits::new(plan, settings.shares, start.protocol().seed) {
        Err(error) if begun.is_none() => return Err(error),
        // A finished search needs none.
        splits => splits,
    };
    let source = with_given_params(start);
    let mut manifest = Manifest::of_runner(plan, start);
    manifest
        .settings
        .insert("search".into(), settings.fixed_on_resume().into());
    manifest.set_sources(&source.0);
    let archive = Archive::open(out, manifest)?;
    let mut outcome: Outcome = archive.read(RESULT)?.unwrap_or_default();
    if outcome.sealed.is_some() {
        observe(Event::Note("This search is finished and locked"));
        return Ok(outcome);
    }

    let (splits, proposer) = (splits?, Proposer::new(settings)?);
    observe(Event::Note(&planned_cost(settings, &splits, &proposer)));
    if splits.sealed.order.len() < MIN_SEALED_QUESTIONS {
        observe(Event::Warning(&format!(
            "no gain can be confirmed on fewer than {MIN_SEALED_QUESTIONS} sealed questions"
        )));
    }
    let groups = (splits.sealed.order.iter()).map(|it| it.group.as_ref().ok_or(&it.id));
    let groups = groups.collect::<HashSet<_>>().len();
    if splits.sealed.order.len() >= MIN_SEALED_QUESTIONS
        && (2..MIN_SEALED_QUESTIONS).contains(&groups)
    {
        observe(Event::Warning(&format!(
            "a gain can hardly be confirmed on {groups} sealed videos or groups; give questions about more"
        )));
    }
    // Found at the end, an unreadable sealed video would waste the whole search.
    if let [first, more @ ..] = &plan.unreadable_media(options)?[..] {
        let more = if more.is_empty() {
            String::new()
        } else {
            format!(" ({} more cannot be read)", more.len())
        };
        return Err(Error::File(format!(
            "{first}{more}; a search needs all its media, so mend that or leave those questions out with --ids"
        )));
    }
    let stored = archive.read::<serde_json::Value>("splits.json")?;
    if !outcome.leaders.is_empty() && stored.is_some_and(|stored| stored != splits.ids()) {
        return Err(Error::Run(format!(
            "{} was split before copies of one media file were kept together, so it may have tuned on its sealed media; it can still be reported, but to search on give another --out",
            out.display()
        )));
    }
    archive.write("splits.json", &splits.ids())?;

    let mut trials = Trials {
        archive: &archive,
        start,
        options,
        observe,
        engine_seconds: HashMap::new(),
    };
    let Splits {
        feedback,
        selection,
        sealed,
    } = &splits;
    // A fault in a loser's run decided who leads, as much as one in a leader's.
    if let Some(leader) =
        (outcome.leaders.first()).filter(|_| begun.is_some_and(|it| it.is_outdated()))
    {
        let runner = trials.runner(leader)?;
        for folder in archive.run_folders() {
            Run::open(&folder)?.check_results_version(plan, &runner, options.media.as_deref())?;
        }
    }
    // Opening a run checks that its scores can be built on, which is best known before a proposal.
    for leader in &outcome.leaders {
        trials.run(leader, selection, 0)?;
    }
    if outcome.stopped.is_none() {
        let mut evolution = Evolution {
            settings,
            proposer: &proposer,
            family: variations::family(harness, &feedback.order),
            feedback,
            selection,
            phrases: Phrases::of(feedback.order.iter().chain(&selection.order)),
            trials: &mut trials,
            outcome: &mut outcome,
        };
        if evolution.outcome.leaders.is_empty() {
            begin(&mut evolution, &safe_name(harness.name()), &source)?;
        }
        evolve(&mut evolution)?;
    }
    archive.write_source(
        "champion",
        &Source::of(trials.runner(&outcome.champion)?.harness()),
    )?;
    let result = sealed::test(&outcome, sealed, &mut trials)?;
    outcome.sealed = Some(result);
    outcome.sum_up();
    archive.write(RESULT, &outcome)?;
    Ok(outcome)
}

/// The start's source, in which `--param` and the preset's params have become its defaults.
fn with_given_params(start: &Runner) -> Source {
    let mut source = Source::of(start.harness());
    for (param, value) in start.params() {
        let default = &start.declared_params()[param]["default"];
        if value != default
            && value
                .as_f64()
                .is_none_or(|number| Some(number) != default.as_f64())
        {
            source.set_default(param, value);
        }
    }
    source
}

fn begin(evolution: &mut Evolution, name: &str, source: &Source) -> Result<()> {
    evolution
        .trials
        .archive
        .write_source(&format!("candidates/{name}"), source)?;
    evolution
        .trials
        .run(name, evolution.selection, evolution.selection.order.len())?;
    let outcome = &mut *evolution.outcome;
    outcome.champion = name.into();
    outcome.leaders.push(name.into());
    outcome
        .candidates
        .push(Candidate::new(name, 0, Status::Start));
    evolution.update(0)?;
    save(evolution)
}

fn evolve(evolution: &mut Evolution) -> Result<()> {
    let generations = usize::from(evolution.settings.generations);
    let mut stop = None;
    while stop.is_none() && evolution.outcome.leaders.len() <= generations {
        stop = evolution.advance()?;
        // Until a proposal arrives there is nothing to save, and a failed search can begin anew.
        if stop.is_none() && evolution.outcome.candidates.len() > 1 {
            save(evolution)?;
        }
    }
    if generations > 0 && evolution.outcome.candidates.len() == 1 {
        let why = evolution
            .outcome
            .problems
            .last()
            .or(stop.as_ref())
            .cloned()
            .unwrap_or_default();
        let aside = evolution.trials.archive.set_generations_aside()?;
        return Err(Error::Run(format!(
            "no proposal ever arrived ({why}); see {}, mend the proposer and run the command again",
            aside.display()
        )));
    }
    evolution.outcome.stopped =
        Some(stop.unwrap_or_else(|| format!("all {generations} generations have run")));
    save(evolution)
}

fn save(evolution: &mut Evolution) -> Result<()> {
    evolution.outcome.sum_up();
    evolution.trials.archive.write(RESULT, evolution.outcome)
}

fn planned_cost(settings: &Settings, splits: &Splits, proposer: &Proposer) -> String {
    let [feedback, selection, sealed] =
        [&splits.feedback, &splits.selection, &splits.sealed].map(|split| split.order.len());
    let (generations, each) = (
        usize::from(settings.generations),
        usize::from(settings.candidates.get()),
    );
    let most = (1 + generations * each) * (feedback + selection) + 2 * sealed;
    let saving = if settings.policy == PolicyName::Race {
        ", and fewer as the race drops candidates"
    } else {
        ""
    };
    let proposing = match proposer {
        Proposer::Variations => "Proposals cost nothing".into(),
        Proposer::Command(_) => {
            format!("The proposer command runs {generations} times, and once for each repair")
        }
        Proposer::Chat(chat) => {
            let request =
                u64::from(settings.proposer_context.get()) + u64::from(settings.reply_tokens.get());
            let budget = chat.budget.map_or("no --proposer-budget".into(), |budget| {
                format!("a budget of {budget}")
            });
            format!(
                "{} gets {generations} requests, and one for each repair or review, of up to {request} tokens each, with {budget}",
                chat.name
            )
        }
    };
    format!(
        "Planned cost: {generations} generations of {each} candidates under the policy {}, on {feedback} feedback, {selection} selection and \
         {sealed} sealed questions. That is at most {most} answers{saving}. {proposing}.",
        json!(settings.policy).as_str().unwrap_or_default()
    )
}
