//! Parses the modules that are about to be imported on a second thread. Parsing is most of the walk's time.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_channel::{Sender, unbounded};

use super::effects::Effects;
use crate::analysis::python::source::text_of;
use crate::common::stash::Stashed;
use crate::formats::python::{Syntax, SyntaxError};
use crate::image::rootfs::tree::Inode;

/// How much source may wait as parsed trees. It bounds the memory.
const MOST_WAITING_BYTES: u64 = 2 << 20;

/// What is read from a module's text before any of it runs.
pub struct ParsedModule {
    pub syntax: Result<Syntax, SyntaxError>,
    pub effects: Effects,
}

impl ParsedModule {
    /// Parses a module and reads its effects. The bodies of its functions are then dropped.
    pub fn of(text: &str, version: (u32, u32)) -> Self {
        let mut syntax = Syntax::parse(text, version);
        let effects = Effects::of(text, syntax.as_ref().map_or(&[], Syntax::statements));
        if let Ok(syntax) = &mut syntax {
            syntax.drop_function_bodies();
        }
        Self { syntax, effects }
    }
}

/// One file, which is parsed by whichever thread gets to it first.
struct ParseTask {
    source: Stashed,
    bytes: u64,
    parsed: OnceLock<Option<Arc<ParsedModule>>>,
}

impl ParseTask {
    /// Returns the parsed file, and parses it first if no thread has. Returns `None` if it cannot be read.
    fn finish(&self, version: (u32, u32)) -> Option<Arc<ParsedModule>> {
        let parse = || Some(Arc::new(ParsedModule::of(&text_of(&self.source)?, version)));
        self.parsed.get_or_init(parse).clone()
    }
}

/// The files that have been announced and not yet taken. The walk's results are the same without it.
pub struct ParseAhead {
    version: (u32, u32),
    /// `None` where there is no second thread.
    queue: Option<Sender<Weak<ParseTask>>>,
    waiting: HashMap<PathBuf, Arc<ParseTask>>,
    waiting_bytes: u64,
}

impl ParseAhead {
    /// Starts the second thread, if one is allowed. It ends when this is dropped.
    pub fn new(version: (u32, u32), threads: usize) -> Self {
        let (queue, tasks) = unbounded::<Weak<ParseTask>>();
        let work = move || {
            for task in tasks.iter().filter_map(|task| task.upgrade()) {
                task.finish(version);
            }
        };
        let has_a_thread = threads > 1 && std::thread::Builder::new().spawn(work).is_ok();
        Self {
            version,
            queue: has_a_thread.then_some(queue),
            waiting: HashMap::new(),
            waiting_bytes: 0,
        }
    }

    /// Whether there is a second thread, and room for another file to wait.
    pub fn has_room(&self) -> bool {
        self.queue.is_some() && self.waiting_bytes < MOST_WAITING_BYTES
    }

    /// Queues a file for the second thread, unless too much is waiting.
    pub fn announce(&mut self, path: PathBuf, file: &Inode) {
        let (Some(queue), Some(source)) = (&self.queue, file.fact::<Stashed>()) else {
            return;
        };
        let bytes = file.file_size().unwrap_or_default();
        if self.waiting_bytes + bytes > MOST_WAITING_BYTES || self.waiting.contains_key(&path) {
            return;
        }
        let task = Arc::new(ParseTask {
            source: source.clone(),
            bytes,
            parsed: OnceLock::new(),
        });
        // If the thread is gone, `take` does the work.
        let _ = queue.send(Arc::downgrade(&task));
        self.waiting_bytes += bytes;
        self.waiting.insert(path, task);
    }

    /// Returns a parsed file, or `None` for one that was not announced.
    pub fn take(&mut self, path: &Path) -> Option<Arc<ParsedModule>> {
        let task = self.waiting.remove(path)?;
        self.waiting_bytes -= task.bytes;
        task.finish(self.version)
    }

    /// Drops the files that an import did not reach after all.
    pub fn clear(&mut self) {
        self.waiting.clear();
        self.waiting_bytes = 0;
    }
}
