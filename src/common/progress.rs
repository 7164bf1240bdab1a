//! Tells the caller how a job is getting on, without knowing how that is shown.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;

/// What a job tells its listener.
pub enum Event<'a> {
    /// A new stage begins. `bytes` is how much it will read, or 0 where that is not known.
    Stage {
        name: &'a str,
        bytes: u64,
    },
    /// This many more bytes of the stage are done.
    Advance(u64),
    Warning(&'a str),
    /// A line that another program has printed, such as the builder.
    Output(&'a str),
}

type Listener = dyn Fn(Event) + Send + Sync;

/// Passes events from any thread to a listener. The default has none, and is silent.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<Listener>>);

impl Progress {
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    pub fn tell(&self, event: Event) {
        if let Some(listener) = &self.0 {
            listener(event);
        }
    }

    pub fn begin_stage(&self, name: &str, bytes: u64) {
        self.tell(Event::Stage { name, bytes });
    }

    pub fn advance(&self, bytes: u64) {
        self.tell(Event::Advance(bytes));
    }

    pub fn warn(&self, message: &str) {
        self.tell(Event::Warning(message));
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Progress")
    }
}

/// A reader that tells the progress bar about the bytes that pass.
pub struct ProgressReader<'a, R> {
    pub inner: R,
    pub progress: &'a Progress,
}

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.progress.advance(length as u64);
        Ok(length)
    }
}
