//! What a command line asks Python to run.

use std::path::{Path, PathBuf};

use super::interpreters::Python;
use super::walk::MainCode;
use crate::analysis::startup::invocation::Invocation;
use crate::image::rootfs::tree::Rootfs;

/// An older Python ignores PYTHONSAFEPATH.
const FIRST_WITH_SAFE_PATH: (u32, u32) = (3, 11);

/// What one start of Python runs, and where it looks for modules first.
pub struct PythonRun<'a> {
    pub code: MainCode<'a>,
    /// The front of `sys.path`. `None` stands for a folder that is not known.
    pub first_folders: Vec<Option<PathBuf>>,
    /// False under `-I` and `-E`, which make Python ignore PYTHONPATH.
    pub reads_variables: bool,
}

impl<'a> PythonRun<'a> {
    /// Reads Python's arguments. `None` for the prompt, standard input, and code that is not known or not in the image.
    pub fn of(rootfs: &Rootfs, python: &Python, start: &'a Invocation) -> Option<Self> {
        let in_folder = |name: &str| {
            if name.starts_with('/') {
                Some(name.into())
            } else {
                Some(start.folder.as_ref()?.join(name))
            }
        };
        let mut words = start.arguments.values.iter().map(|value| value.known());
        let mut switches = String::new();
        let code = loop {
            let word = words.next()??;
            let Some(flags) = word.strip_prefix('-') else {
                break MainCode::Script(
                    rootfs
                        .canonical(in_folder(word)?)
                        .filter(|file| rootfs.is_file(file))?,
                );
            };
            if flags.is_empty() || flags.starts_with('-') {
                return None;
            }
            // Flags may be written together, and a value may follow at once, as in `-umvenv`.
            let (own_switches, rest) =
                flags.split_at(flags.find(['c', 'm', 'W', 'X']).unwrap_or(flags.len()));
            switches += own_switches;
            let Some((letter, attached)) = rest.split_at_checked(1) else {
                continue;
            };
            let value = if attached.is_empty() {
                words.next()??
            } else {
                attached
            };
            match letter {
                "c" => break MainCode::Text(value),
                "m" => break MainCode::Module(value),
                _ => {}
            }
        };

        let reads_variables = !switches.contains(['I', 'E']);
        let knows_safe_path = python.version >= Some(FIRST_WITH_SAFE_PATH);
        let has_safe_path = switches.contains(['I', 'P'])
            || (start.has_safe_path && reads_variables && knows_safe_path);
        let mut first_folders = match &code {
            _ if has_safe_path => Vec::new(),
            MainCode::Script(file) => vec![file.parent().map(Path::to_owned)],
            _ => vec![start.folder.clone()],
        };
        if reads_variables {
            first_folders.extend(start.python_path.iter().map(in_folder));
            first_folders.extend((!start.python_path.is_complete).then_some(None));
        }
        Some(Self {
            code,
            first_folders,
            reads_variables,
        })
    }
}
