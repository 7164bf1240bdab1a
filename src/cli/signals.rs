//! Leaves no temporary file and no child process behind when a signal ends the process.

use std::io::{self, IsTerminal};
use std::sync::mpsc;
use std::thread;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::common::cleanup;

pub fn clean_up_on_signals() {
    let mut caught = vec![SIGINT, SIGTERM, SIGXFSZ];
    // SIGHUP is left alone without a terminal, where `nohup` may have asked for it to be ignored.
    if io::stdout().is_terminal() {
        caught.push(SIGHUP);
    }
    // The thread comes first: a signal that is caught and that no thread reads would be ignored.
    let (sender, receiver) = mpsc::channel();
    let watcher = thread::Builder::new().spawn(move || {
        if let Ok(signals) = receiver.recv() {
            watch(signals);
        }
    });
    if watcher.is_ok()
        && let Ok(signals) = Signals::new(caught)
    {
        let _ = sender.send(signals);
    }
}

fn watch(mut signals: Signals) {
    for signal in signals.forever() {
        // SIGXFSZ is caught only so that a write past a file size limit fails as an error.
        if signal == SIGXFSZ {
            continue;
        }
        cleanup::run_all(|| {
            let _ = emulate_default_handler(signal);
        });
    }
}
