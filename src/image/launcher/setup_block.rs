//! Repairs as commands for a definition file's `%setup`, and those commands read back as repairs.
//!
//! They run on the build host. Every path is free of links and a file is removed before it is written, so nothing
//! in the image can redirect a command to the host's own files.

use std::path::Path;

use crate::common::error::{Error, Result, bail};
use crate::formats::shell::parse;
use crate::formats::shell::quote::quote_portably;
use crate::image::rootfs::tree::{Kind, Rootfs};

const ROOT_LINE: &str = r#"SIFREADY_ROOT="${APPTAINER_ROOTFS:-${SINGULARITY_ROOTFS:?}}""#;
const END_OF_FILE: &str = "END_SIFREADY";

/// Nothing where a repair cannot be written as a line of a definition file.
pub fn write(rootfs: &Rootfs) -> Option<Vec<String>> {
    // Extractors differ on what they leave under whiteout names, so a link could stand there unseen.
    let is_certain = |path: &Path| {
        !path
            .iter()
            .any(|name| name.as_encoded_bytes().starts_with(b".wh."))
    };
    let inside = |path: &Path| {
        Some(format!(
            "\"$SIFREADY_ROOT\"{}",
            quote_portably(path.as_os_str()).filter(|_| is_certain(path))?
        ))
    };
    let mut lines = vec![ROOT_LINE.to_owned()];
    for path in &rootfs.removed {
        lines.push(format!("rm -rf {}", inside(path)?));
    }
    for (path, id) in rootfs.changed_paths() {
        let (inode, path) = (&rootfs[id], inside(&path)?);
        match &inode.kind {
            Kind::Directory(_) if inode.layer.is_none() => lines.push(format!("mkdir -p {path}")),
            Kind::File { .. } if inode.layer.is_none() => {
                let text = std::str::from_utf8(inode.bytes()?)
                    .ok()
                    .filter(|text| fits_a_heredoc(text))?;
                lines.extend([
                    format!("rm -f {path}"),
                    format!("cat > {path} <<'{END_OF_FILE}'"),
                ]);
                lines.extend(text.lines().chain([END_OF_FILE]).map(str::to_owned));
            }
            // Links are repaired only where a build would fail before `%setup`.
            Kind::Symlink(_) => return None,
            _ => {}
        }
        lines.push(format!("chmod {:04o} {path}", inode.meta.mode));
    }
    Some(lines)
}

fn fits_a_heredoc(text: &str) -> bool {
    let is_inert = |line: &str| {
        let start = line.trim_start().to_lowercase();
        line != END_OF_FILE
            && !["%", "bootstrap:", "# <<< sifready"]
                .iter()
                .any(|marker| start.starts_with(marker))
    };
    // A shell drops a NUL, which could turn a line into the end marker.
    let has_controls = text.contains(|c: char| c.is_ascii_control() && c != '\n' && c != '\t');
    (text.is_empty() || text.ends_with('\n'))
        && !text.contains("{{")
        && !has_controls
        && text.lines().all(is_inert)
}

pub fn replay(block: &[&str], rootfs: &mut Rootfs) -> Result<()> {
    let mut lines = block.iter().copied();
    while let Some(line) = lines.next() {
        if line.trim().is_empty() || line.trim().starts_with('#') || line.trim() == ROOT_LINE {
            continue;
        }
        let edited = || {
            Error::new(format!(
                "`{line}` is not a line that sifready wrote; move it out of the block"
            ))
        };
        let statement = parse::statements(&line.replacen("cat > ", "cat ", 1))
            .ok()
            .and_then(|mut parsed| parsed.pop())
            .ok_or_else(edited)?;
        let words: Vec<String> = statement
            .words
            .iter()
            .map(|word| word.expand(&|_| None))
            .collect::<Option<_>>()
            .ok_or_else(edited)?;
        match *words.iter().map(String::as_str).collect::<Vec<_>>() {
            ["rm", "-rf", path] => drop(rootfs.remove(path)),
            ["rm", "-f", _] => {}
            ["mkdir", "-p", path] => drop(rootfs.put_directory(path, 0o755)?),
            ["cat", path] => {
                let text: String = lines
                    .by_ref()
                    .take_while(|line| *line != END_OF_FILE)
                    .flat_map(|line| [line, "\n"])
                    .collect();
                rootfs.put_file(path, 0o644, text)?;
            }
            ["chmod", mode, path] => match (rootfs.find(path), u16::from_str_radix(mode, 8)) {
                (Some(id), Ok(mode)) => drop(rootfs.set_mode(id, mode)),
                _ => bail!(
                    "{path} is not in the image; remove the block and run `sifready fix` again"
                ),
            },
            _ => return Err(edited()),
        }
    }
    Ok(())
}
