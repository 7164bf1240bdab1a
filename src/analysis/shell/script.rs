//! What is kept of each script in an image, so that a container's start-up can be followed.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use super::command_line::is_shell;
use crate::image::rootfs::tree::Rootfs;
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

/// A longer shell script is not followed.
const MOST_TEXT_BYTES: usize = 64 << 10;
const KEPT_SHEBANG_CHARACTERS: usize = 256;
const VARIABLE_NAME_LENGTHS: RangeInclusive<usize> = 3..=64;

/// What is kept of a script as its layer passes.
#[derive(Debug)]
pub struct Script {
    /// What follows `#!`, with any carriage return.
    pub shebang: Option<String>,
    /// Words that look like variable names, separated by spaces.
    pub names: String,
    /// The whole of a shell script that is not too long.
    pub text: Option<String>,
}

impl Fact for Script {
    fn retained_bytes(&self) -> usize {
        self.names.len() + self.text.as_ref().map_or(0, String::len)
    }
}

pub const SCRIPTS: Interest = Interest {
    wants: |file| is_script(file.path, file.name, file.head),
    keep: Keep::FromStart(|file, bytes| Some(Arc::new(Script::read(Path::new(file.path), bytes)))),
};

/// The text of the shell script at a path. `None` for any other file, and for a script that is too long.
pub fn shell_text(rootfs: &Rootfs, path: &Path) -> Option<String> {
    let file = rootfs.get(path)?;
    if file.file_size() == Some(0) {
        return Some(String::new());
    }
    file.fact::<Script>()?.text.clone()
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
        let is_followed =
            is_shell_script(path, shebang.as_deref()) && text.len() <= MOST_TEXT_BYTES;
        Self {
            shebang,
            names: variable_names(&text),
            text: is_followed.then(|| text.into_owned()),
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

/// The words that look like variable names: each once, in order, separated by spaces.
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
