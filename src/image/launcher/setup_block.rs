//! Repairs as commands for a definition file's `%setup`, and those commands read back as repairs.
//!
//! They run on the build host. Every path is free of links and a file is removed before it is written, so nothing
//! in the image can redirect a command to the host's own files.

use std::path::Path;

use crate::common::error::{Result, bail};
use crate::formats::entry::WHITEOUT_PREFIX;
use crate::formats::shell::parse::parse;
use crate::formats::shell::quote::quote_portably;
use crate::formats::shell::syntax::RedirectionKind;
use crate::image::rootfs::tree::{Inode, Kind, Rootfs};

const ROOT_LINE: &str = r#"SIFREADY_ROOT="${APPTAINER_ROOTFS:-${SINGULARITY_ROOTFS:?}}""#;
const HEREDOC_END: &str = "END_SIFREADY";
/// A line that begins so would open a section or a stage, or end the block, even inside a here-document.
const STRUCTURAL_STARTS: [&str; 3] = ["%", "bootstrap:", "# <<< sifready"];

/// Writes the changes to the tree as lines for `%setup`.
/// Returns `None` if a repair cannot be written as a line of a definition file.
pub fn write(rootfs: &Rootfs) -> Option<Vec<String>> {
    let mut lines = vec![ROOT_LINE.to_owned()];
    for path in &rootfs.removed {
        lines.push(format!("rm -rf {}", host_path(path)?));
    }
    for (path, id) in rootfs.changed_paths() {
        let inode = &rootfs[id];
        let path = host_path(&path)?;
        let is_new = inode.layer.is_none();
        match &inode.kind {
            Kind::Directory(_) if is_new => lines.push(format!("mkdir -p {path}")),
            Kind::File { .. } if is_new => lines.extend(write_file(&path, inode)?),
            // Links are repaired only where a build would fail before `%setup`.
            Kind::Symlink(_) => return None,
            _ => {}
        }
        lines.push(format!("chmod {:04o} {path}", inode.meta.mode));
    }
    Some(lines)
}

/// Writes a path in the image as one quoted word for the build host. Returns `None` if that would not be safe.
fn host_path(path: &Path) -> Option<String> {
    // Extractors differ on what they leave under whiteout names, so a link could stand there unseen.
    if path.iter().any(|name| {
        name.as_encoded_bytes()
            .starts_with(WHITEOUT_PREFIX.as_bytes())
    }) {
        return None;
    }
    let quoted = quote_portably(path.as_os_str())?;
    Some(format!("\"$SIFREADY_ROOT\"{quoted}"))
}

/// Writes the commands that replace a file from a here-document. Returns `None` if its content does not fit in one.
fn write_file(host_path: &str, file: &Inode) -> Option<Vec<String>> {
    let text = std::str::from_utf8(file.bytes()?).ok()?;
    if !fits_a_heredoc(text) {
        return None;
    }
    let mut lines = vec![
        format!("rm -f {host_path}"),
        format!("cat > {host_path} <<'{HEREDOC_END}'"),
    ];
    lines.extend(text.lines().map(str::to_owned));
    lines.push(HEREDOC_END.to_owned());
    Some(lines)
}

/// Whether the text passes unchanged through a here-document in a definition file.
fn fits_a_heredoc(text: &str) -> bool {
    let has_whole_lines = text.is_empty() || text.ends_with('\n');
    let has_build_argument = text.contains("{{");
    // A shell drops a NUL, which could turn a line into the end marker.
    let has_controls = text.contains(|c: char| c.is_ascii_control() && c != '\n' && c != '\t');
    has_whole_lines && !has_build_argument && !has_controls && text.lines().all(is_inert)
}

/// Whether neither the shell nor the reader of the definition file gives this line a meaning.
fn is_inert(line: &str) -> bool {
    let lowercase = line.trim_start().to_lowercase();
    let is_structural = STRUCTURAL_STARTS
        .iter()
        .any(|start| lowercase.starts_with(start));
    line != HEREDOC_END && !is_structural
}

/// Applies to the tree what the lines of `write` would do in a build. Fails on any other line.
pub fn replay(block: &[&str], rootfs: &mut Rootfs) -> Result<()> {
    let mut lines = block.iter().copied();
    while let Some(line) = lines.next() {
        let trimmed = line.trim();
        if trimmed.is_empty() || trimmed.starts_with('#') || trimmed == ROOT_LINE {
            continue;
        }
        let words = command_words(line).unwrap_or_default();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        // A `chmod` follows each `mkdir` and `cat`, and sets the real mode.
        match *words {
            ["rm", "-rf", path] => {
                rootfs.remove(path);
            }
            // The `cat` that follows replaces the file.
            ["rm", "-f", _] => {}
            ["mkdir", "-p", path] => {
                rootfs.put_directory(path, 0o755)?;
            }
            ["cat", path] => {
                rootfs.put_file(path, 0o644, read_heredoc(&mut lines))?;
            }
            ["chmod", mode, path] => chmod(rootfs, mode, path)?,
            _ => bail!("`{line}` is not a line that sifready wrote; move it out of the block"),
        }
    }
    Ok(())
}

/// Returns a line's words, followed by the file that it writes to.
/// Variables are left out, which turns a path for the build host into one in the image.
fn command_words(line: &str) -> Option<Vec<String>> {
    let tree = parse(line).ok()?;
    let [(command, _)] = tree.commands()[..] else {
        return None;
    };
    let written = command
        .redirections
        .iter()
        .filter(|redirection| redirection.kind == RedirectionKind::Write);
    let words = command
        .words()
        .into_iter()
        .chain(written.map(|redirection| &redirection.target));
    Some(words.map(|word| word.text_with("")).collect())
}

fn read_heredoc<'a>(lines: &mut impl Iterator<Item = &'a str>) -> String {
    let mut text = String::new();
    for line in lines.take_while(|line| *line != HEREDOC_END) {
        text.push_str(line);
        text.push('\n');
    }
    text
}

fn chmod(rootfs: &mut Rootfs, octal_mode: &str, path: &str) -> Result<()> {
    if let Some(id) = rootfs.find(path)
        && let Ok(mode) = u16::from_str_radix(octal_mode, 8)
    {
        rootfs.set_mode(id, mode);
        return Ok(());
    }
    bail!("{path} is not in the image; remove the block and run `sifready fix` again")
}
