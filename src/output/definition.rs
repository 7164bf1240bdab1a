//! A definition file that repairs the image in `%setup`, so that it needs no `%post` and the user's own sees the result.

use std::path::{Path, PathBuf};

use crate::common::error::{Result, bail};
use crate::common::text::printable;
use crate::formats::definition::Definition;
use crate::image::Image;
use crate::image::launcher::{env_script, runscript, setup_block};
use crate::input::name::output_stem;
use crate::model::output::OutputFormat;

const HEADING_FOR_A_REGISTRY: &str =
    "# Written by sifready. Run the build anywhere that reaches the registry.\n";
const HEADING_FOR_A_FILE: &str = "\
# Written by sifready. A relative From: is looked up in the working directory, not beside this file,
# so run the build in the folder where sifready was run.
";

/// The runtimes read a section into 64 KiB, and some of that goes to the lines around the scripts.
const MOST_SECTION_BYTES: usize = 60 << 10;

/// The runtimes cut `From:` at `#` and `:`, and know no quoting.
pub fn fits_from_line(path: &str) -> bool {
    !path.contains([':', '#', '\\', '{'])
        && !path.contains(char::is_control)
        && path.trim() == path
        && !path.starts_with(['"', '\'', '~'])
}

/// Whether `%setup` can express the repairs, and has room for them beside the user's own lines.
pub fn fits_in_setup(image: &Image) -> bool {
    let Some(mut added) = setup_block::write(&image.rootfs) else {
        return false;
    };
    added.push(env_script::write(
        image.env.variables(),
        &image.added_env_lines,
    ));
    added.push(runscript::write(&image.command));
    let added_bytes: usize = added.iter().map(|text| text.len() + 1).sum();
    let own_lines = image.definition.iter().flat_map(Definition::own_lines);
    let own_bytes: usize = own_lines.map(|line| line.len() + 1).sum();
    own_bytes + added_bytes < MOST_SECTION_BYTES
}

/// The block that makes a build repeat the image's repairs, with the notes as comments above it.
pub fn repairs_block(image: &Image, notes: &[String]) -> Result<Vec<String>> {
    let Some(commands) = setup_block::write(&image.rootfs) else {
        bail!("the repairs cannot be written as a definition file; write a .sif")
    };
    // Two braces would be read as a build argument, even in a comment.
    let comments = notes
        .iter()
        .map(|note| format!("# Note: {}", printable(note).replace('{', "{ ")));
    Ok(comments.chain(commands).collect())
}

/// The user's own definition file or else a new one, with the given base image and block of repairs.
pub fn render(image: &Image, bootstrap: &str, from: &str, block: Option<Vec<String>>) -> Vec<u8> {
    let mut definition = match &image.definition {
        Some(own) => own.clone(),
        None => Definition::new(bootstrap, from),
    };
    definition.set_image(bootstrap, from);
    definition.set_block(block);
    let heading = if image.definition.is_some() {
        ""
    } else if bootstrap == "docker" {
        HEADING_FOR_A_REGISTRY
    } else {
        HEADING_FOR_A_FILE
    };
    [heading.as_bytes(), &definition.bytes()].concat()
}

/// Where a repaired copy of the image goes, if a runtime cannot build from the input.
pub fn clean_copy_beside(definition: &Path, format: OutputFormat) -> PathBuf {
    let stem = definition.file_stem().unwrap_or_default().to_string_lossy();
    definition.with_file_name(format!(
        "{}.clean.{}",
        output_stem(&stem),
        format.extension()
    ))
}
