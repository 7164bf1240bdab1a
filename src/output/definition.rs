//! A definition file that repairs the image in `%setup`, so that it needs no `%post` and the user's own sees the result.

use std::path::{Path, PathBuf};

use super::atomic::Partial;
use super::{Request, Staged, archive, launcher};
use crate::analysis::{Context, Wishes, secrets};
use crate::definition::Definition;
use crate::error::{Result, bail};
use crate::image::config::Config;
use crate::image::env::Env;
use crate::launcher::{env_script, runscript, setup_block};
use crate::layer::compression::Compression;
use crate::options::OutputFormat;
use crate::resources::Resources;
use crate::site::Site;
use crate::site::runtime::Affects;
use crate::source::{Form, Quirk};
use crate::subject::Subject;
use crate::text::{list, printable, shorten};

const WHERE_TO_BUILD: &str = "\
# Written by sifready. A relative From: is looked up in the working directory, not beside this file,
# so run the build in the folder where sifready was run.
";

/// The runtimes read a section into 64 KiB, and some of that goes to the lines around the scripts.
const MOST_SECTION_BYTES: usize = 60 << 10;

/// The runtimes cut `From:` at `#` and `:`, and know no quoting.
fn fits_from_line(path: &str) -> bool {
    !path.contains([':', '#', '\\', '{'])
        && !path.contains(char::is_control)
        && path.trim() == path
        && !path.starts_with(['"', '\'', '~'])
}

/// Whether a build from the input as it stands would get as far as `%setup`.
pub fn is_buildable(subject: &Subject, site: &Site) -> bool {
    let source = &subject.source;
    let runtime = site.runtime.as_ref();
    let is_harmless = |quirk: &Quirk| match quirk {
        Quirk::LayerCompression(Compression::Zstd) => Affects::NO_ZSTD_LAYERS.spares(runtime),
        Quirk::IndexEntries(_) => Affects::PREFERS_INDEX.spares(runtime),
        Quirk::NestedIndex => !Affects::NO_NESTED_INDEX.hits(runtime),
        _ => false,
    };
    source.form.bootstrap().is_some()
        && source
            .from
            .as_ref()
            .is_some_and(|from| source.form == Form::Registry || (!from.is_empty() && fits_from_line(from)))
        && source.quirks.iter().all(is_harmless)
        && !crate::rules::stops_a_build(&Context::new(subject, site, &Wishes::default()))
}

pub fn write(
    request: Request,
    subject: &mut Subject,
    buildable_config: Option<Config>,
    site: &Site,
    resources: &Resources,
) -> Result<Staged> {
    let is_unchanged = subject.env == subject.original.0 && subject.command == subject.original.1;
    let needs_repair = !is_unchanged || !subject.rootfs.changed.is_empty() || !subject.rootfs.removed.is_empty();
    let Some(config) = buildable_config.filter(|_| !needs_repair || fits_in_setup(subject)) else {
        return write_with_clean_archive(request, subject, site, resources);
    };
    if needs_repair {
        launcher::install_env_and_command(subject)?;
    }
    // A build embeds the original, whatever `%setup` does, and the final check must see that.
    subject.source.config = config;
    let mut notes = what_stays(subject)?;
    let Some(commands) = setup_block::write(&subject.rootfs) else {
        bail!("the repairs cannot be written as a definition file; write a .sif")
    };
    let comments = notes.iter().map(|note| format!("# Note: {}", printable(note).replace('{', "{ ")));
    let (bootstrap, from) =
        (subject.source.form.bootstrap().unwrap_or_default(), subject.source.from.as_deref().unwrap_or_default());
    let text = text(subject, bootstrap, from, needs_repair.then(|| comments.chain(commands).collect()));
    notes.extend(subject.source.definition.as_ref().and_then(Definition::argument_in_from).map(|name| {
        format!("From: now names the image that the repairs are for, so the build argument {name} no longer changes it")
    }));
    let mut files = Vec::new();
    if !request.dry_run {
        files.push(Partial::with_bytes(request.path, &text, request.inputs)?);
    }
    Ok(Staged { files, notes })
}

fn fits_in_setup(subject: &Subject) -> bool {
    let own = subject.source.definition.iter().flat_map(Definition::own_lines);
    let scripts =
        [env_script::write(subject.env.variables(), &subject.added_env_lines), runscript::write(&subject.command)];
    let Some(commands) = setup_block::write(&subject.rootfs) else { return false };
    let own_bytes: usize = own.map(|line| line.len() + 1).sum();
    let added_bytes: usize = commands.iter().chain(&scripts).map(|text| text.len() + 1).sum();
    own_bytes + added_bytes < MOST_SECTION_BYTES
}

fn what_stays(subject: &Subject) -> Result<Vec<String>> {
    let (original, found) = (Env::of(&subject.source.config.list("Env")), secrets::find(subject));

    let mask = secrets::Mask::new(&found)?;
    let dropped = original
        .names()
        .into_iter()
        .filter(|name| !subject.env.has(name))
        .map(|name| format!("`{}`", shorten(&mask.apply(name), 80)));
    let dropped = Some(list(dropped, 12)).filter(|names| !names.is_empty() && !subject.source.form.is_built());
    let stays = dropped.map(|names| {
        format!("a definition file cannot remove anything from the config that a SIF embeds, so it still lists {names}")
    });
    let secret = (!found.is_empty())
        .then(|| "a secret stays readable in the built SIF; only a .sif or .tar from sifready removes it".to_owned());
    Ok(stays.into_iter().chain(secret).collect())
}

fn text(subject: &Subject, bootstrap: &str, from: &str, block: Option<Vec<String>>) -> Vec<u8> {
    let own = subject.source.definition.as_ref();
    let mut definition = own.cloned().unwrap_or_else(|| Definition::new(bootstrap, from));
    definition.set_image(bootstrap, from);
    definition.set_block(block);
    let heading = if own.is_some() {
        ""
    } else if bootstrap == "docker" {
        "# Written by sifready. Run the build anywhere that reaches the registry.\n"
    } else {
        WHERE_TO_BUILD
    };
    [heading.as_bytes(), &definition.bytes()].concat()
}

/// Where a repaired copy of the image goes, if a runtime cannot build from the input.
pub fn clean_archive_beside(definition: &Path) -> PathBuf {
    let stem = definition.file_stem().unwrap_or_default().to_string_lossy();
    definition.with_file_name(format!("{}.clean.tar", crate::source::input::base_name(&stem)))
}

fn write_with_clean_archive(
    request: Request,
    subject: &mut Subject,
    site: &Site,
    resources: &Resources,
) -> Result<Staged> {
    if subject.source.form.is_built() {
        bail!("a definition file cannot name or repair this SIF or sandbox; write a .sif");
    }
    let path = clean_archive_beside(request.path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let beside = Request { path: &path, format: OutputFormat::DockerArchive, ..request };
    beside.ensure_free()?;
    let mut notes = vec![format!(
        "a runtime cannot build from the input, so the definition file names a repaired copy, {}",
        path.display()
    )];
    let from = path.to_str().filter(|path| fits_from_line(path)).unwrap_or_else(|| {
        notes.push("From: cannot spell the output's folder, so run the build inside it".into());
        &name
    });
    let mut files = Vec::new();
    if !request.dry_run {
        files.push(archive::stage(beside, subject, site, resources)?);
        let text = text(subject, "docker-archive", from, None);
        files.push(Partial::with_bytes(request.path, &text, request.inputs)?);
    }
    Ok(Staged { files, notes })
}
