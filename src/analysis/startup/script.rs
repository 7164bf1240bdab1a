//! A digest of a script: enough to follow a container's start-up without keeping every script's text.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use super::command_line::is_shell;
use crate::analysis::context::Context;
use crate::formats::shell::name::is_valid_name;
use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep};

/// A file with one of these endings is a script even without a `#!` line.
const EXTENSIONS: [&str; 8] = [".sh", ".bash", ".py", ".pl", ".rb", ".js", ".jl", ".R"];
/// Files that a shell sources, which have neither such an ending nor a `#!` line.
const SHELL_FILES: [&str; 8] = [
    ".bashrc",
    ".profile",
    ".bash_profile",
    "bashrc",
    "bash.bashrc",
    "profile",
    "shinit_v2",
    "activate",
];
/// Installed packages have too many source files to read them all, so there only a `#!` line makes a script.
const LIBRARY_FOLDERS: [&str; 4] = [
    "/lib/python",
    "/lib64/python",
    "/site-packages/",
    "/node_modules/",
];
/// A line that holds one of these may change a search path or the folder, or start another file.
const STARTUP_WORDS: [&str; 8] = [
    "PATH=", "source ", " . ", "activate", "exec ", "cd ", ".sh", ".py",
];

/// A shell script with no more code than this is kept whole.
const WHOLE_SCRIPT_BYTES: usize = 16 << 10;
/// The most that is kept of a longer script's lines, all together.
const KEPT_LINE_BYTES: usize = 8 << 10;
const KEPT_SHEBANG_CHARACTERS: usize = 256;
const VARIABLE_NAME_LENGTHS: RangeInclusive<usize> = 3..=64;

/// What is kept of a script as its layer passes.
#[derive(Debug)]
pub struct Script {
    /// What follows `#!`, with any carriage return.
    pub shebang: Option<String>,
    /// Words that look like variable names, separated by spaces.
    pub names: String,
    /// A shell script's code or, of a long one, the lines that set search paths or start other files.
    pub lines: String,
    pub is_whole: bool,
}

impl Fact for Script {
    fn retained_bytes(&self) -> usize {
        self.names.len() + self.lines.len()
    }
}

pub const SCRIPTS: Interest = Interest {
    wants: |file| is_script(file.path, file.name, file.head),
    keep: Keep::FromStart(|file, bytes| Some(Arc::new(Script::read(Path::new(file.path), bytes)))),
};

/// Nothing where the path does not lead to a script.
pub fn script_at<'a>(context: &Context<'a>, path: &Path) -> Option<&'a Script> {
    context.rootfs.get(path)?.fact()
}

fn is_script(path: &str, name: &str, head: &[u8]) -> bool {
    if head.starts_with(b"#!") {
        return true;
    }
    let has_script_name =
        SHELL_FILES.contains(&name) || EXTENSIONS.iter().any(|ending| name.ends_with(ending));
    has_script_name && !LIBRARY_FOLDERS.iter().any(|part| path.contains(part))
}

impl Script {
    pub fn read(path: &Path, bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let shebang = shebang(&text);
        let mut lines = String::new();
        if is_shell_script(path, shebang.as_deref()) {
            lines = Vec::from_iter(code_lines(&text)).join("\n");
        }
        let is_whole = lines.len() <= WHOLE_SCRIPT_BYTES;
        if !is_whole {
            lines = startup_lines(&text);
        }
        Self {
            shebang,
            names: variable_names(&text),
            lines,
            is_whole,
        }
    }
}

fn shebang(text: &str) -> Option<String> {
    // Not `lines`, which would drop the carriage return that the kernel takes for part of the name.
    let first_line = text.split('\n').next()?;
    let command = first_line.strip_prefix("#!")?.trim_matches([' ', '\t']);
    Some(command.chars().take(KEPT_SHEBANG_CHARACTERS).collect())
}

fn is_shell_script(path: &Path, shebang: Option<&str>) -> bool {
    match shebang {
        Some(line) => line.split_whitespace().any(is_shell),
        None => path
            .extension()
            .is_none_or(|extension| extension == "sh" || extension == "bash"),
    }
}

/// The lines that are not comments, trimmed.
fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#'))
}

/// Each once, in order, separated by spaces.
fn variable_names(text: &str) -> String {
    let names: BTreeSet<&str> = code_lines(text)
        .flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
        .filter(|word| looks_like_a_variable(word))
        .collect();
    Vec::from_iter(names).join(" ")
}

fn looks_like_a_variable(word: &str) -> bool {
    let is_upper_case = word.starts_with(|c: char| c.is_ascii_uppercase() || c == '_')
        && !word.bytes().any(|byte| byte.is_ascii_lowercase());
    VARIABLE_NAME_LENGTHS.contains(&word.len()) && (is_upper_case || word.ends_with("_proxy"))
}

fn startup_lines(text: &str) -> String {
    let mut kept = String::new();
    for line in code_lines(text) {
        if matters_at_start(line) && kept.len() + line.len() < KEPT_LINE_BYTES {
            kept.push_str(line);
            kept.push('\n');
        }
    }
    kept
}

fn matters_at_start(line: &str) -> bool {
    let is_assignment = line
        .trim_start_matches("export ")
        .split_once('=')
        .is_some_and(|(name, _)| is_valid_name(name));
    let assigns_a_path = is_assignment && line.contains('/');
    let may_start_a_file = line.starts_with(['/', '.', '$', '"']);
    assigns_a_path || may_start_a_file || STARTUP_WORDS.iter().any(|word| line.contains(word))
}
