//! Work on several threads, with the results heard on one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use crate::error::{Error, Result};

/// Gives `record` each item's place and result as it is finished. Once `record` fails nothing more
/// is started, and its error is returned.
pub fn for_each<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
    mut record: impl FnMut(usize, R) -> Result<()>,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    thread::scope(|scope| {
        let (sender, results) = mpsc::sync_channel(0);
        for _ in 0..threads.min(items.len()) {
            let (sender, next, work) = (sender.clone(), &next, &work);
            let serve = move || -> Option<()> {
                loop {
                    let place = next.fetch_add(1, Ordering::Relaxed);
                    sender.send((place, work(items.get(place)?))).ok()?;
                }
            };
            (thread::Builder::new().spawn_scoped(scope, serve)).map_err(Error::no_thread)?;
        }
        drop(sender);
        (results.into_iter()).try_for_each(|(place, result)| record(place, result))
    })
}
