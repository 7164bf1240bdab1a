//! The debug log, which says why an import or a script was not followed.

use std::io;

use tracing::level_filters::LevelFilter;

use crate::analysis::secrets::mask;
use crate::common::error::{Result, bail};
use crate::common::text::printable;

const VARIABLE: &str = "SIFREADY_LOG";

/// Sends the log to standard error, if `SIFREADY_LOG` names a level.
pub fn start() -> Result<()> {
    let Some(level) = std::env::var(VARIABLE)
        .ok()
        .filter(|level| !level.is_empty())
    else {
        return Ok(());
    };
    let Ok(level) = level.parse::<LevelFilter>() else {
        bail!("{VARIABLE} is `{level}`; set it to `debug`, or unset it")
    };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .without_time()
        .with_writer(|| MaskedLine)
        .init();
    Ok(())
}

/// Writes one line of the log. It may quote an image, so it is masked and escaped like any message.
struct MaskedLine;

impl io::Write for MaskedLine {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        writeln!(
            io::stderr(),
            "{}",
            printable(&mask(String::from_utf8_lossy(line).trim_end()))
        )?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
