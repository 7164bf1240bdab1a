//! Stores the sections that a build turns into the container's own scripts and help.

use crate::common::error::Result;
use crate::formats::definition::{Definition, Section};
use crate::image::Image;
use crate::image::launcher::paths::{FOLDER, USER_ENV};

const DEFAULT_SHEBANG: &str = "#!/bin/sh";

/// Comes after the files that every SIF gets, some of which it replaces.
pub fn install(image: &mut Image) -> Result<()> {
    let Some(definition) = &mut image.definition else {
        return Ok(());
    };
    let rootfs = &mut image.rootfs;
    for name in ["runscript", "startscript", "test"] {
        if definition.has_section(name) {
            rootfs.put_file(format!("{FOLDER}/{name}"), 0o755, script(definition, name))?;
        }
    }
    let help = body(&definition.sections_named("help"));
    if !help.trim_ascii().is_empty() {
        rootfs.put_file(format!("{FOLDER}/runscript.help"), 0o644, help)?;
    }
    if definition.has_section("environment") {
        // It follows the `%environment` of a base that was built.
        let earlier = rootfs.get(USER_ENV).and_then(|script| script.bytes());
        let lines = body(&definition.sections_named("environment"));
        let text = [earlier.unwrap_or_default(), b"\n", &lines].concat();
        rootfs.put_file(USER_ENV, 0o755, text)?;
    }
    // In a built image the rules read the script, and would otherwise see these lines twice.
    if image.source.is_built() {
        definition.clear_sections("environment");
    }
    Ok(())
}

/// Its own `#!` line, or else a `-c PROGRAM` after the section's name, says what runs it.
fn script(definition: &Definition, name: &str) -> Vec<u8> {
    let sections = definition.sections_named(name);
    let body = body(&sections);
    let trimmed = body.trim_ascii_start();
    if trimmed.starts_with(b"#!") {
        return trimmed.to_vec();
    }
    let arguments = sections.first().map(Section::arguments).unwrap_or_default();
    let shebang = match arguments.as_slice() {
        [] => DEFAULT_SHEBANG.to_owned(),
        ["-c", program @ ..] => format!("#!{}", program.join(" ")),
        options => format!("{DEFAULT_SHEBANG} {}", options.join(" ")),
    };
    [shebang.as_bytes(), b"\n\n", &body].concat()
}

/// The lines of these sections, one after another.
pub(super) fn body<'a>(sections: impl IntoIterator<Item = &'a Section<'a>>) -> Vec<u8> {
    let mut body = Vec::new();
    for line in sections.into_iter().flat_map(|section| section.lines) {
        body.extend(line.bytes());
        body.push(b'\n');
    }
    body
}
