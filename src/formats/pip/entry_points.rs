//! The commands that a package declares in `entry_points.txt`, and the scripts that an installer makes of them.

use std::sync::LazyLock;

use regex::Regex;

use crate::common::error::{Result, bail};

const SCRIPT_SECTIONS: [&str; 2] = ["[console_scripts]", "[gui_scripts]"];
/// Older kernels cut a longer `#!` line.
const LONGEST_SHEBANG: usize = 127;

/// `NAME = module:object.attribute [extras]`.
static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([^=]+?)\s*=\s*([\w.-]+)\s*:\s*([\w.]+)\s*(\[.*\])?$").expect("valid")
});

/// A command that calls a Python function.
#[derive(Clone)]
pub struct ConsoleScript {
    pub name: String,
    module: String,
    function: String,
}

pub fn scripts(text: &str) -> Result<Vec<ConsoleScript>> {
    let mut scripts = Vec::new();
    let mut is_in_scripts = false;
    for line in text.lines().map(str::trim) {
        if line.starts_with('[') {
            is_in_scripts = SCRIPT_SECTIONS.contains(&line);
            continue;
        }
        if !is_in_scripts || line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let Some(parts) = DECLARATION.captures(line) else {
            bail!("its entry point `{line}` is not `name = module:function`")
        };
        scripts.push(ConsoleScript {
            name: parts[1].to_owned(),
            module: parts[2].to_owned(),
            function: parts[3].to_owned(),
        });
    }
    Ok(scripts)
}

impl ConsoleScript {
    pub fn script(&self, shebang: &str) -> String {
        let Self {
            module, function, ..
        } = self;
        let imported = function.split('.').next().unwrap_or_default();
        format!(
            "{shebang}\nimport sys\nfrom {module} import {imported}\n\nif __name__ == \"__main__\":\n    sys.exit({function}())\n"
        )
    }
}

/// What starts a script with this Python, without a line end.
pub fn shebang(python: &str) -> Result<String> {
    if python.contains(['\'', '\\']) || python.contains(char::is_control) {
        bail!("no script can name the Python at {python}");
    }
    let plain = format!("#!{python}");
    if plain.len() <= LONGEST_SHEBANG && !python.contains(' ') {
        return Ok(plain);
    }
    // To the shell the second line is a command, and to Python the start of a string.
    let quotes = "'".repeat(3);
    Ok(format!(
        "#!/bin/sh\n{quotes}exec' '{python}' \"$0\" \"$@\"\n' {quotes}"
    ))
}
