//! Standard output for results; standard error for progress and errors. A closed stream is never a panic.

use std::io::{self, Write};
use std::os::fd::AsFd;

use anstyle::AnsiColor;
use rustix::termios::tcgetwinsize;

use super::meter::Meter;
use crate::analysis::secrets::mask;
use crate::common::error;
use crate::common::error::{Error, Result, ResultExt};
use crate::common::progress::{Event, Progress};
use crate::common::text::printable;
use crate::formats::shell::quote::quote_if_needed;
use crate::output::report::fitted;

/// All printing goes through this, so that no text lands in the middle of the progress bar.
#[derive(Clone)]
pub struct Console {
    meter: Meter,
}

impl Console {
    pub fn new() -> Self {
        Self {
            meter: Meter::new(),
        }
    }

    /// Returns a listener that prints a job's warnings and shows its progress.
    pub fn progress(&self) -> Progress {
        let console = self.clone();
        Progress::new(move |event| match event {
            Event::Warning(message) => console.warn(message),
            Event::Output(line) => console.pass_on(line),
            Event::Stage { name, bytes } => console.meter.begin_stage(name, bytes),
            Event::Advance(bytes) => console.meter.advance(bytes),
        })
    }

    /// Says which of the inputs the progress is about from now on. `index` counts from 0.
    pub fn begin_input(&self, index: usize, inputs: usize) {
        if inputs > 1 {
            self.meter.set_prefix(format!("[{}/{inputs}] ", index + 1));
        }
    }

    /// Prints a result. Colour reaches only a terminal, and not under `NO_COLOR`. A reader that has gone away is no error.
    pub fn print(&self, text: &str) -> Result<()> {
        self.meter.end_stage();
        match write_to_stdout(text) {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other.with_context(|| "cannot write to standard output"),
        }
    }

    /// Shows a line that another program has printed.
    fn pass_on(&self, line: &str) {
        let plain = anstream::adapter::strip_str(line)
            .to_string()
            .replace('\t', " ");
        self.meter.print_above(|| {
            let _ = writeln!(io::stderr(), "| {}", printable(&mask(&plain)));
        });
    }

    pub fn warn(&self, message: &str) {
        self.diagnostic("warning", AnsiColor::Yellow, message);
    }

    pub fn error(&self, error: &Error) {
        self.meter.end_stage();
        let mut lines = error.lines();
        self.diagnostic("error", AnsiColor::Red, lines.next().unwrap_or_default());
        let allowed = (error.kind() == error::ErrorKind::NeedsRunning)
            .then(command_with_run)
            .flatten();
        for row in lines.chain(allowed.as_deref()) {
            let _ = writeln!(anstream::stderr(), "  {}", printable(&mask(row)));
        }
    }

    fn diagnostic(&self, kind: &str, colour: AnsiColor, message: &str) {
        let style = colour.on_default().bold();
        let message = printable(&mask(message));
        let text = fitted(
            &format!("{style}{kind}:{style:#} {message}"),
            width_of(io::stderr()),
        );
        self.meter.print_above(|| {
            let _ = write!(anstream::stderr(), "{text}");
        });
    }
}

/// The advice to repeat this process's command with `--run`. `None` where it has that already.
fn command_with_run() -> Option<String> {
    let words: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| quote_if_needed(&word.to_string_lossy()))
        .collect();
    (!words.iter().any(|word| word == "--run"))
        .then(|| format!("To let that code run: sifready {} --run", words.join(" ")))
}

fn write_to_stdout(text: &str) -> io::Result<()> {
    let mut stream = anstream::stdout().lock();
    stream.write_all(text.as_bytes())?;
    stream.flush()
}

pub fn terminal_width() -> Option<usize> {
    width_of(io::stdout())
}

/// `COLUMNS`, or else the terminal's width. `None` for a file or a pipe, whose lines stay whole.
fn width_of(stream: impl AsFd) -> Option<usize> {
    let stated = std::env::var("COLUMNS")
        .ok()
        .and_then(|text| text.parse().ok());
    let measured = || Some(usize::from(tcgetwinsize(&stream).ok()?.ws_col));
    stated.or_else(measured)
}
