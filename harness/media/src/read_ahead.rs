//! Decodes independent stretches on all cores, a bounded way ahead of whoever uses the frames.
//!
//! A decoder for each stretch beats one decoder with many threads, which waits on reference frames
//! and throws away what it has begun at every seek.

use std::collections::VecDeque;
use std::iter;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{LazyLock, Mutex};
use std::thread;

/// What may lie ready for each thread. It holds two samples a second of 250 frames at 640 x 360.
const READY_BYTES: usize = 16 << 20;
const MAX_READY_ITEMS: usize = 64;

pub(crate) static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// A place among the decoding threads of the whole process.
struct Place;

impl Place {
    fn take(limit: usize) -> Option<Self> {
        let one_more = |threads| (threads < limit).then_some(threads + 1);
        let taken = THREADS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
        taken.ok().map(|_| Self)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        THREADS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Gives `consume` a result for each item of `stretches`, in order.
///
/// One thread takes a whole stretch, with a function from `worker`, which is told how many threads
/// its decoder may use. Each call gets a thread, and more while cores are free. A result takes about
/// `result_bytes`. If `consume` returns early, the work stops.
pub fn read_ahead<'a, I: Sync, T: Send, W: FnMut(&'a I) -> T, R>(
    stretches: &[&'a [I]],
    result_bytes: usize,
    worker: impl Fn(usize) -> W + Sync,
    consume: impl FnOnce(&mut dyn Iterator<Item = T>) -> R,
) -> R {
    let most = stretches.len().clamp(1, *CORES);
    let depth = (READY_BYTES / result_bytes.max(1)).clamp(1, MAX_READY_ITEMS);
    let (jobs, queue) = mpsc::channel::<(&[I], SyncSender<T>)>();
    let queue = Mutex::new(queue);
    let serve = || {
        let mut work = worker(*CORES / most);
        let mut jobs = iter::from_fn(|| queue.lock().ok()?.recv().ok());
        jobs.all(|(items, results)| items.iter().all(|item| results.send(work(item)).is_ok()));
    };
    thread::scope(|scope| {
        let spawn = |limit| {
            let (place, serve) = (Place::take(limit)?, &serve);
            let builder = thread::Builder::new().name("decoder".into());
            builder
                .spawn_scoped(scope, move || (serve(), drop(place)))
                .ok()
        };
        if matches!(stretches, [] | [[_]]) || spawn(usize::MAX).is_none() {
            return consume(&mut stretches.iter().copied().flatten().map(worker(*CORES)));
        }
        let (mut threads, mut jobs, mut waiting) = (1, Some(jobs), stretches.iter());
        // Each stretch that is under way, the room that it has, and how many results are to come.
        let (mut begun, mut room) = (VecDeque::<(Receiver<T>, usize, usize)>::new(), 0);
        consume(&mut iter::from_fn(move || {
            while let Some((_, freed, _)) = begun.pop_front_if(|(.., left)| *left == 0) {
                room -= freed;
            }
            while threads < most.min(begun.len() + waiting.len()) && spawn(*CORES).is_some() {
                threads += 1;
            }
            while room < (threads + 1) * depth
                && let Some(&items) = waiting.next()
            {
                let size = items.len().min(depth);
                let (sender, results) = mpsc::sync_channel(size);
                jobs.as_ref()?.send((items, sender)).ok()?;
                begun.push_back((results, size, items.len()));
                room += size;
            }
            // The threads end once they have nothing left, and so free their places.
            jobs.take_if(|_| waiting.len() == 0);
            let (results, _, left) = begun.front_mut()?;
            *left -= 1;
            Some(results.recv().expect("a decoding thread panicked"))
        }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_work_stays_near_them() {
        let items = Vec::from_iter(0..5000usize);
        // Stretches of 1, 3, 5 and so on, soon longer than what may lie ready.
        let stretches = Vec::from_iter(items.chunk_by(|a, b| a.isqrt() == b.isqrt()));
        for wanted in [items.len(), 100, 0] {
            let done = AtomicUsize::new(0);
            let work = |item: &usize| (done.fetch_add(1, Ordering::Relaxed), *item).1;
            let take = |results: &mut dyn Iterator<Item = _>| Vec::from_iter(results.take(wanted));
            let results = read_ahead(&stretches, READY_BYTES / 4, |_| work, take);
            assert_eq!(results, items[..wanted]);
            assert!(done.into_inner() <= wanted + 5 * (*CORES + 2));
        }
    }

    #[test]
    #[should_panic]
    fn a_panic_reaches_the_caller() {
        let work = |item: &i32| assert_ne!(*item, 3);
        read_ahead(&[&[1, 2][..], &[3], &[4]], 1, |_| work, |it| it.count());
    }
}
