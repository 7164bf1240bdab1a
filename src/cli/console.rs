//! Standard output for results; standard error for progress and errors. A closed stream is never a panic.

use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use anstyle::AnsiColor;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::analysis::secrets::mask;
use crate::common::error::{Result, ResultExt};
use crate::common::resources::{Event, Progress};
use crate::common::text::printable;

/// Work that is over sooner needs no bar.
const QUIET_START: Duration = Duration::from_millis(400);

#[derive(Clone)]
pub struct Console {
    bar: ProgressBar,
}

impl Console {
    pub fn new() -> Self {
        Self {
            bar: ProgressBar::hidden(),
        }
    }

    pub fn progress(&self) -> Progress {
        let (console, began) = (self.clone(), Instant::now());
        let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stderr());
        Progress::new(move |event| match event {
            Event::Warning(message) => console.complain("warning", AnsiColor::Yellow, message),
            _ if !is_terminal => {}
            Event::Stage { name, bytes } => {
                let template = if bytes == 0 {
                    "{msg} {bytes}"
                } else {
                    "{msg:13} [{bar:30}] {bytes}/{total_bytes} {eta}"
                };
                console.bar.set_style(
                    ProgressStyle::with_template(template)
                        .unwrap_or_else(|_| ProgressStyle::default_bar())
                        .progress_chars("=> "),
                );
                console.bar.set_message(name.to_owned());
                console.bar.set_length(bytes);
                console.bar.reset();
            }
            Event::Advance(bytes) => {
                if console.bar.is_hidden() && began.elapsed() > QUIET_START {
                    console.bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                console.bar.inc(bytes);
            }
        })
    }

    /// Colour reaches only a terminal, and not under `NO_COLOR`. A reader that has gone away is no error.
    pub fn print(&self, text: &str) -> Result<()> {
        self.bar.finish_and_clear();
        let mut stream = anstream::stdout().lock();
        match stream
            .write_all(text.as_bytes())
            .and_then(|()| stream.flush())
        {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
            other => other.with_context(|| "cannot write to standard output"),
        }
    }

    pub fn error(&self, message: &str) {
        self.bar.finish_and_clear();
        self.complain("error", AnsiColor::Red, message);
    }

    fn complain(&self, kind: &str, colour: AnsiColor, message: &str) {
        let style = colour.on_default().bold();
        self.bar.suspend(|| {
            drop(writeln!(
                anstream::stderr(),
                "{style}{kind}:{style:#} {}",
                printable(&mask(message))
            ))
        });
    }
}
