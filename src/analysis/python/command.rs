//! What a command line asks Python to run.

use std::path::{Path, PathBuf};

use super::walk::MainCode;
use crate::analysis::startup::invocation::{Invocation, UNKNOWN};
use crate::image::rootfs::tree::Rootfs;

/// Nothing for the prompt, standard input, and a script that is not in the image.
pub fn program_of<'a>(rootfs: &Rootfs, start: &'a Invocation) -> Option<MainCode<'a>> {
    let mut words = start.arguments.iter().map(String::as_str);
    let program = loop {
        let word = words.next()?;
        let Some(flags) = word.strip_prefix('-') else {
            break MainCode::Script(rootfs.canonical(start.folder.join(word))?);
        };
        if flags.is_empty() || flags.starts_with('-') {
            return None;
        }
        // Flags may be written together, and a value may follow at once, as in `-umvenv`.
        let Some(position) = flags.find(['c', 'm', 'W', 'X']) else {
            continue;
        };
        let value = match &flags[position + 1..] {
            "" => words.next()?,
            attached => attached,
        };
        match &flags[position..=position] {
            _ if value.contains(UNKNOWN) => return None,
            "c" => break MainCode::Text(value),
            "m" => break MainCode::Module(value),
            _ => {}
        }
    };
    match &program {
        MainCode::Script(file) if !rootfs.is_file(file) => None,
        _ => Some(program),
    }
}

/// What this start has at the front of `sys.path`. Nothing stands for a folder that is unknown.
pub fn first_folders(start: &Invocation, program: &MainCode) -> Vec<Option<PathBuf>> {
    let own_folder = match program {
        MainCode::Script(file) => file.parent().map(Path::to_owned),
        _ => Some(start.folder.clone()),
    };
    let mut folders = vec![own_folder];
    for folder in start
        .python_path
        .split(':')
        .filter(|folder| !folder.is_empty())
    {
        folders.push((!folder.contains(UNKNOWN)).then(|| start.folder.join(folder)));
    }
    folders
}
