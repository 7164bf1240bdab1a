//! What a job may use: threads, a temporary folder, and a way to show progress.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::error::{Result, ResultExt};

pub enum Event<'a> {
    Stage { name: &'a str, bytes: u64 },
    Advance(u64),
    Warning(&'a str),
}

#[derive(Clone, Default)]
pub struct Progress(Option<Arc<Listener>>);
type Listener = dyn Fn(Event) + Send + Sync;

impl Progress {
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    pub fn tell(&self, event: Event) {
        if let Some(listener) = &self.0 {
            listener(event);
        }
    }
}

impl std::fmt::Debug for Progress {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Progress")
    }
}

#[derive(Clone, Debug)]
pub struct Resources {
    pub jobs: usize,
    pub tmpdir: PathBuf,
    pub progress: Progress,
}

impl Default for Resources {
    fn default() -> Self {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            jobs,
            tmpdir: std::env::temp_dir(),
            progress: Progress::default(),
        }
    }
}

impl Resources {
    /// A file with no name, so that not even `kill -9` leaves it behind.
    pub fn scratch_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.tmpdir).with_context(|| {
            format!(
                "cannot make a temporary file in {} (see --tmpdir)",
                self.tmpdir.display()
            )
        })
    }
}

/// Runs `work` on each item with up to `threads` threads. Results keep their order; the first failure stops new work.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, failed, results) = (
        AtomicUsize::new(0),
        AtomicBool::new(false),
        Mutex::new(Vec::new()),
    );
    let lane = || {
        while !failed.load(Ordering::Relaxed) {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { break };
            let result = work(item);
            failed.fetch_or(result.is_err(), Ordering::Relaxed);
            results
                .lock()
                .unwrap_or_else(|poisoned| poisoned.into_inner())
                .push((index, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads.min(items.len()) {
            // Under `ulimit -u`, the threads that did start do all the work.
            if std::thread::Builder::new()
                .spawn_scoped(scope, lane)
                .is_err()
            {
                break;
            }
        }
        lane();
    });
    let mut results = results
        .into_inner()
        .unwrap_or_else(|poisoned| poisoned.into_inner());
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
