//! Has the image's own package manager install libraries and programs, and makes a layer of what it changed.

mod difference;

use self::difference::Difference;
use super::python::request::LockFile;
use super::transaction::Transaction;
use crate::analysis::ownership::distribution::DistroFamily;
use crate::analysis::ownership::installing::{SystemNeed, install_command};
use crate::analysis::secrets::mask;
use crate::common::error::{Error, Result, bail};
use crate::common::text::{list, read_text_file};
use crate::formats::shell::quote::quote_if_needed;
use crate::output::definition::fits_from_line;
use crate::running::builder::{BuildFlags, Builder};

/// The files that serve the build. None of them reaches the layer.
const PROVIDER_SCRIPT: &str = "/.singularity.d/sifready-provider.sh";
const APT_SETTINGS: &str = "/.singularity.d/sifready-apt.conf";
const INSTALLED_LIST: &str = "/.singularity.d/sifready-installed.txt";

/// The folders in which a file counts as a library or as a program, as patterns for `package_with`.
const LIBRARY_FOLDERS: &str = "lib|lib/[^/]*-linux-gnu[^/]*";
const PROGRAM_FOLDERS: &str = "s?bin";

/// Installs the packages that meet these needs, and returns their names.
pub fn install(transaction: &mut Transaction, needs: &[SystemNeed]) -> Result<Vec<String>> {
    let family = family_of(transaction)?;
    let (mut words, mut questions) = (Vec::new(), Vec::new());
    for need in needs {
        match (need.package(family), need) {
            (Some(known), _) => words.push(known),
            (None, SystemNeed::Library(name)) if family == DistroFamily::Apt => {
                questions.push((LIBRARY_FOLDERS, name))
            }
            (None, SystemNeed::Program(name)) if family == DistroFamily::Apt => {
                questions.push((PROGRAM_FOLDERS, name))
            }
            (None, _) => bail!("no package is known to have {need}"),
        }
    }
    let mut lines = vec![format!("set -- {}", words.join(" "))];
    if !questions.is_empty() {
        lines.push(format!(". {PROVIDER_SCRIPT}"));
        lines.push("want_lists_of_files".into());
        lines.push("apt-get update".into());
    }
    for (folders, name) in questions {
        lines.push(format!(
            "found=$(package_with '{folders}' {})",
            quote_if_needed(name)
        ));
        lines.push("set -- \"$@\" \"$found\"".into());
    }
    install_arguments(transaction, &lines)
}

/// Installs the system packages that locks list, and returns their names.
pub(super) fn install_locked(
    transaction: &mut Transaction,
    locks: &[LockFile],
) -> Result<Vec<String>> {
    let tables = locks.iter().filter_map(|file| file.lock.tool.as_ref());
    let names: Vec<&String> = tables
        .flat_map(|tables| &tables.sifready.system_packages)
        .collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(name) = names
        .iter()
        .find(|name| name.starts_with('-') || name.contains(char::is_control))
    {
        bail!("the lock lists {name:?} as a system package, which is not a package's name");
    }
    if !transaction.permission.may_run {
        return Err(Error::needs_running(format!(
            "the lock lists system packages ({}), and installing them runs their scripts, which needs --run",
            list(&names, 3)
        )));
    }
    let words: Vec<String> = names.iter().map(|name| quote_if_needed(name)).collect();
    install_arguments(transaction, &[format!("set -- {}", words.join(" "))])
}

fn family_of(transaction: &Transaction) -> Result<DistroFamily> {
    match DistroFamily::of(&transaction.image.rootfs) {
        Some(family) => Ok(family),
        None => bail!("the image has no package manager that sifready knows"),
    }
}

/// Builds with a `%post` whose first lines leave the packages' names in its arguments. Returns those names.
fn install_arguments(transaction: &mut Transaction, first_lines: &[String]) -> Result<Vec<String>> {
    let command = install_command(&transaction.image.rootfs, family_of(transaction)?);
    let post = [
        format!("export DEBIAN_FRONTEND=noninteractive APT_CONFIG={APT_SETTINGS}"),
        first_lines.join("\n"),
        format!("printf '%s\\n' \"$@\" | sort -u >{INSTALLED_LIST}"),
        // As a list that ends in `&&`, a failure would not end the script.
        format!("{command} \"$@\" || exit"),
    ];
    let files = [
        (PROVIDER_SCRIPT.into(), include_str!("provider.sh").into()),
        // apt cannot change to its own user where the builder has one id.
        (APT_SETTINGS.into(), "APT::Sandbox::User \"root\";\n".into()),
        (
            "/.singularity.d/sifready-install.sh".into(),
            post.join("\n") + "\n",
        ),
    ];
    let runtime = transaction.permission.runner()?.runtime.clone();
    let flags = BuildFlags {
        runs_test: false,
        no_https: false,
        can_use_fakeroot_command: runtime.has_fakeroot_command_for(&transaction.context()),
    };
    let before = transaction
        .permission
        .runner()?
        .unpack(transaction.image, &files)?;
    let root = before.to_string_lossy();
    if !fits_from_line(&root) {
        bail!("a definition file cannot name {root}; pass a --tmpdir without `:`, `#` or quotes");
    }
    let definition = format!(
        "Bootstrap: localimage\nFrom: {root}\n%post\nsh -e /.singularity.d/sifready-install.sh\n"
    );
    let built =
        Builder::new(runtime)?.build(definition.as_bytes(), flags, &mask, transaction.resources)?;

    Difference::between(&before, &built.root())?.add_to(transaction)?;
    let names = read_text_file(&built.root().join(&INSTALLED_LIST[1..]))?;
    Ok(names.lines().map(String::from).collect())
}
