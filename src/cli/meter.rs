//! Shows on standard error that a long step is getting on: a moving line on a terminal, and else a rare line of log.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::common::text::size;

/// Work that is over sooner needs no bar.
const QUIET_START: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(150);
/// How long a file or a pipe goes without a line.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

// The line of a stage whose size is known, of one that only counts its bytes, and of one that has none to count.
const WITH_A_TOTAL: &str = "{spinner} {prefix}{msg} [{bar:24}] {bytes}/{total_bytes}, {eta} left";
const WITH_BYTES: &str = "{spinner} {prefix}{msg}, {bytes} in {elapsed}";
const WITH_TIME: &str = "{spinner} {prefix}{msg}, {elapsed}";

/// The progress of the current stage. Its clones share it.
#[derive(Clone)]
pub struct Meter {
    /// Keeps the stage's name and counts, whether or not it is drawn.
    bar: ProgressBar,
    outlet: Arc<Outlet>,
}

/// Where the progress is shown.
enum Outlet {
    Terminal { ticker: Once },
    Log { last_line: Mutex<Instant> },
}

impl Meter {
    pub fn new() -> Self {
        let outlet = if io::stderr().is_terminal() {
            Outlet::Terminal {
                ticker: Once::new(),
            }
        } else {
            Outlet::Log {
                last_line: Mutex::new(Instant::now()),
            }
        };
        Self {
            bar: ProgressBar::hidden(),
            outlet: Arc::new(outlet),
        }
    }

    /// Sets what stands before the name of each stage.
    pub fn set_prefix(&self, prefix: String) {
        self.bar.set_prefix(prefix);
    }

    /// Starts a stage in place of the last one. `total_bytes` is 0 where it is unknown.
    pub fn begin_stage(&self, name: &str, total_bytes: u64) {
        self.set_template(if total_bytes == 0 {
            WITH_TIME
        } else {
            WITH_A_TOTAL
        });
        self.bar.set_message(name.to_owned());
        self.bar.set_length(total_bytes);
        self.bar.reset();
        match &*self.outlet {
            Outlet::Terminal { ticker } => ticker.call_once(|| start_ticking(self.bar.clone())),
            Outlet::Log { last_line } => self.log_if_due(last_line),
        }
    }

    /// Counts more bytes of the stage as done.
    pub fn advance(&self, bytes: u64) {
        if self.bar.position() == 0 && self.bar.length() == Some(0) {
            self.set_template(WITH_BYTES);
        }
        self.bar.inc(bytes);
        if let Outlet::Log { last_line } = &*self.outlet {
            self.log_if_due(last_line);
        }
    }

    /// Takes the line off the terminal until the next stage begins.
    pub fn end_stage(&self) {
        self.bar.finish_and_clear();
    }

    /// Lets `print` write to the terminal without landing in the middle of the moving line.
    pub fn print_above(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    fn set_template(&self, template: &str) {
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        self.bar
            .set_style(style.progress_chars("=> ").tick_chars("-\\|/ "));
    }

    fn log_if_due(&self, last_line: &Mutex<Instant>) {
        let mut last_line = last_line.lock().unwrap_or_else(PoisonError::into_inner);
        if last_line.elapsed() >= LOG_INTERVAL {
            *last_line = Instant::now();
            let _ = writeln!(io::stderr(), "{}", self.log_line());
        }
    }

    /// Describes the stage, as in "progress: [2/9] converting, 1 GiB of 4 GiB".
    fn log_line(&self) -> String {
        let stage = format!("progress: {}{}", self.bar.prefix(), self.bar.message());
        match (self.bar.position(), self.bar.length().unwrap_or(0)) {
            (0, _) => stage,
            (done, 0) => format!("{stage}, {}", size(done)),
            (done, total) => format!("{stage}, {} of {}", size(done), size(total)),
        }
    }
}

/// Draws the bar after a quiet start, and keeps it moving while a stage has no bytes to count.
fn start_ticking(bar: ProgressBar) {
    let tick_forever = move || {
        thread::sleep(QUIET_START);
        bar.set_draw_target(ProgressDrawTarget::stderr());
        loop {
            bar.tick();
            thread::sleep(TICK);
        }
    };
    // A login node may refuse another thread. The job matters more than its bar.
    let _ = thread::Builder::new().spawn(tick_forever);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_log_says_how_far_the_stage_is() {
        let meter = Meter {
            bar: ProgressBar::hidden(),
            outlet: Arc::new(Outlet::Log {
                last_line: Mutex::new(Instant::now()),
            }),
        };
        meter.set_prefix("[2/9] ".into());
        meter.begin_stage("converting", 4 << 30);
        meter.advance(1 << 30);
        assert_eq!(
            meter.log_line(),
            "progress: [2/9] converting, 1 GiB of 4 GiB"
        );
        meter.begin_stage("downloading", 0);
        assert_eq!(meter.log_line(), "progress: [2/9] downloading");
        meter.advance(2048);
        assert_eq!(meter.log_line(), "progress: [2/9] downloading, 2 KiB");
    }
}
