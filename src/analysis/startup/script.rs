//! A digest of a script: enough to follow a container's start-up without keeping every script's text.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::analysis::context::Context;
use crate::formats::shell::name::is_valid_name;
use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep};

const EXTENSIONS: [&str; 8] = [".sh", ".bash", ".py", ".pl", ".rb", ".js", ".jl", ".R"];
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
const KEPT_LINE_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub struct Script {
    /// What follows `#!`, with any carriage return.
    pub shebang: Option<String>,
    /// Words that look like variable names, separated by spaces.
    pub names: String,
    /// The lines of a shell script that set search paths or start other files.
    pub lines: String,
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

pub fn script_at<'a>(context: &Context<'a>, path: &Path) -> Option<&'a Script> {
    context.rootfs.get(path)?.fact()
}

fn is_script(path: &str, name: &str, head: &[u8]) -> bool {
    let is_library_code = || {
        [
            "/lib/python",
            "/lib64/python",
            "/site-packages/",
            "/node_modules/",
        ]
        .iter()
        .any(|part| path.contains(part))
    };
    let has_script_name =
        SHELL_FILES.contains(&name) || EXTENSIONS.iter().any(|end| name.ends_with(end));
    head.starts_with(b"#!") || (has_script_name && !is_library_code())
}

impl Script {
    pub fn read(path: &Path, bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let first_line = text.split('\n').next().unwrap_or_default();
        let shebang = first_line.strip_prefix("#!").map(|line| {
            line.trim_matches([' ', '\t'])
                .chars()
                .take(256)
                .collect::<String>()
        });
        let code = || {
            text.lines()
                .map(str::trim)
                .filter(|line| !line.starts_with('#'))
        };
        let words =
            code().flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
        let names: BTreeSet<&str> = words.filter(|word| looks_like_a_variable(word)).collect();
        let is_shell = match &shebang {
            Some(line) => line.split_whitespace().any(|word| word.ends_with("sh")),
            None => path
                .extension()
                .is_none_or(|extension| extension == "sh" || extension == "bash"),
        };
        let mut lines = String::new();
        for line in code().filter(|line| is_shell && matters_at_start(line)) {
            if lines.len() + line.len() < KEPT_LINE_BYTES {
                lines.extend([line, "\n"]);
            }
        }
        Self {
            shebang,
            names: names.into_iter().collect::<Vec<_>>().join(" "),
            lines,
        }
    }
}

fn looks_like_a_variable(word: &str) -> bool {
    let is_upper_case = word.starts_with(|c: char| c.is_ascii_uppercase() || c == '_')
        && !word.bytes().any(|byte| byte.is_ascii_lowercase());
    (3..=64).contains(&word.len()) && (is_upper_case || word.ends_with("_proxy"))
}

fn matters_at_start(line: &str) -> bool {
    let is_assignment = line
        .trim_start_matches("export ")
        .split_once('=')
        .is_some_and(|(name, _)| is_valid_name(name));
    (is_assignment && line.contains('/'))
        || line.starts_with(['/', '.', '$', '"'])
        || [
            "PATH=", "source ", " . ", "activate", "exec ", "cd ", ".sh", ".py",
        ]
        .iter()
        .any(|word| line.contains(word))
}
