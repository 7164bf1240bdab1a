//! Shares a list of work among threads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;

use super::error::Result;

/// Runs `work` on each item with up to `threads` threads. Results keep their order; the first failure stops new work.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next_index = AtomicUsize::new(0);
    let has_failed = AtomicBool::new(false);
    let results = Mutex::new(Vec::new());
    let worker = || {
        while !has_failed.load(Ordering::Relaxed) {
            let index = next_index.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { break };
            let result = work(item);
            if result.is_err() {
                has_failed.store(true, Ordering::Relaxed);
            }
            let mut results = results.lock().unwrap_or_else(PoisonError::into_inner);
            results.push((index, result));
        }
    };
    thread::scope(|scope| {
        // The calling thread is the first worker.
        for _ in 1..threads.min(items.len()) {
            // Under `ulimit -u`, the threads that did start do all the work.
            if thread::Builder::new().spawn_scoped(scope, worker).is_err() {
                break;
            }
        }
        worker();
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `side` on a thread of its own while this one runs `main`, or afterwards where no thread can be started.
pub fn meanwhile<S: Send, M>(side: impl Fn() -> S + Sync, main: impl FnOnce() -> M) -> (S, M) {
    thread::scope(|scope| {
        let started = thread::Builder::new().spawn_scoped(scope, &side);
        let of_main = main();
        let of_side = match started {
            Ok(handle) => handle
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => side(),
        };
        (of_side, of_main)
    })
}
