//! A run's progress, on the terminal.

use std::collections::HashSet;

use vlrig_eval::Progress;

use super::Terminal;
use super::format::percent;

/// A script that throws may say something else for every item.
const MAX_WARNINGS: usize = 20;

/// `withheld` holds what the command has said of tools so far, so that it says each thing once.
pub fn display<'a>(
    task: &'static str,
    terminal: &'a Terminal,
    withheld: &'a mut HashSet<String>,
) -> impl FnMut(Progress) + 'a {
    let (checking, answering) = (terminal.counter("Checking media"), terminal.counter(task));
    let (mut warnings, mut is_first) = (0, true);
    move |progress| match progress {
        Progress::CheckingMedia { done, total } => checking.set(done, total, ""),
        Progress::Answering {
            done,
            total,
            failed,
            score,
        } => {
            if std::mem::take(&mut is_first) && done > 0 {
                terminal.note(&format!("Resuming: {done} of {total} items are done"));
            }
            let failed = match failed {
                0 => String::new(),
                _ => format!(", {failed} failed"),
            };
            answering.set(done, total, &format!("score {}{failed}", percent(score)));
        }
        Progress::Warning(warning) => {
            warnings += 1;
            if warnings <= MAX_WARNINGS {
                terminal.warn(warning);
            } else if warnings == MAX_WARNINGS + 1 {
                terminal.warn("further warnings are only in the run's items.jsonl and media.jsonl");
            }
        }
        Progress::Withheld(notice) if withheld.insert(notice.into()) => {
            terminal.warn(&format!("tools withheld: {notice}"));
        }
        _ => {}
    }
}
