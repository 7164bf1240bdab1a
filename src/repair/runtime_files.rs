//! Puts the files into the tree by which a runtime starts the container. Each format needs a different part.

use crate::common::error::Result;
use crate::formats::entry::Special;
use crate::image::Image;
use crate::image::launcher::paths::{
    ACCOUNT_FILES, EXACT_ENV, FOLDER, IMAGE_ENV, LINKS, MOUNT_FILES, MOUNT_FOLDERS, RUNSCRIPT,
    RUNSCRIPT_LINK, USER_ENV,
};
use crate::image::launcher::{env_script, runscript};
use crate::image::rootfs::tree::{Kind, Rootfs};

/// The text of `99-base.sh`. Without a script of that name `--env` is ignored, and without this path the libraries of
/// `--nv` and `--rocm` are not found.
const BASE_SCRIPT: &str = r#"#!/bin/sh
# The runtime binds the host's GPU libraries into this folder.
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"
"#;

const EMPTY_SCRIPT: &str = "#!/bin/sh\n";

/// What every action does before its last line.
const ACTION_START: &str = r#"#!/bin/sh
for file in /.singularity.d/env/*.sh; do
    [ ! -f "$file" ] || . "$file"
done
"#;

/// Each action's name and last line. Current runtimes have these built in; older ones and other tools start them
/// from the image.
const ACTIONS: [(&str, &str); 5] = [
    ("exec", r#"exec "$@""#),
    ("run", r#"exec /.singularity.d/runscript "$@""#),
    ("shell", r#"exec "${SINGULARITY_SHELL:-/bin/sh}" "$@""#),
    ("start", r#"exec /.singularity.d/startscript "$@""#),
    (
        "test",
        r#"[ ! -x /.singularity.d/test ] || exec /.singularity.d/test "$@""#,
    ),
];

/// Writes or removes the script of exact values.
/// An archive needs no more, since the runtime generates the rest from the config.
pub fn install_exact_values(image: &mut Image) -> Result<()> {
    let exact: Vec<(&str, &str)> = image.env.exact().collect();
    if exact.is_empty() {
        image.rootfs.remove(EXACT_ENV);
        return Ok(());
    }
    let original: Vec<(&str, &str)> = image.original_env.exact().collect();
    if exact != original {
        let script = env_script::write(exact, "");
        image.rootfs.put_file(EXACT_ENV, 0o755, script)?;
    }
    Ok(())
}

/// Writes every variable into one script, in place of the runtime's, and the runscript where one is needed.
/// A definition file and a SIF need these.
pub fn install_env_and_command(image: &mut Image, always_writes_runscript: bool) -> Result<()> {
    image.rootfs.remove(EXACT_ENV);
    let script = env_script::write(image.env.variables(), &image.added_env_lines);
    image.rootfs.put_file(IMAGE_ENV, 0o755, script)?;

    if image.has_own_runscript {
        return Ok(());
    }
    let has_new_command = image.command != image.original_command;
    if always_writes_runscript || image.has_exact_runscript || has_new_command {
        let script = runscript::write(&image.command);
        image.rootfs.put_file(RUNSCRIPT, 0o755, script)?;
        image.has_exact_runscript = true;
    }
    Ok(())
}

/// Adds all that a build would add, which a SIF needs. An image that was built before keeps what it has.
pub fn install_everything(image: &mut Image) -> Result<()> {
    let is_built = image.source.is_built();
    let rootfs = &mut image.rootfs;
    add_mount_points(rootfs)?;
    add_accounts_and_links(rootfs)?;
    replace_stray_devices(rootfs)?;
    for (path, text) in stock_scripts() {
        let is_kept = image.is_added(&path) || (is_built && image.rootfs.exists(&path));
        if !is_kept {
            image.rootfs.put_file(path, 0o755, text)?;
        }
    }
    install_env_and_command(image, !is_built)
}

/// A bare root file system stays without a runscript, and no runtime builds on an image whose link to it dangles.
pub fn remove_link_to_missing_runscript(rootfs: &mut Rootfs) {
    if !rootfs.exists(RUNSCRIPT_LINK) {
        rootfs.remove(RUNSCRIPT_LINK);
    }
}

fn add_mount_points(rootfs: &mut Rootfs) -> Result<()> {
    for (path, mode) in MOUNT_FOLDERS {
        if path.starts_with(FOLDER) || rootfs.get_link(path).is_none() {
            rootfs.put_directory(path, mode)?;
        }
    }
    for path in MOUNT_FILES {
        if rootfs.get_link(path).is_none() {
            rootfs.put_file(path, 0o644, "")?;
        }
    }
    Ok(())
}

fn add_accounts_and_links(rootfs: &mut Rootfs) -> Result<()> {
    for (path, text) in ACCOUNT_FILES {
        if rootfs.get_link(path).is_none() {
            rootfs.put_file(path, 0o644, text)?;
        }
    }
    for (path, target) in LINKS {
        if rootfs.get_link(path).is_none() {
            rootfs.put_symlink(path, target)?;
        }
    }
    Ok(())
}

/// Replaces each device outside /dev with an empty file.
/// `--unsquash` leaves out /dev, and fails on a device anywhere else. No runtime lets one work there.
fn replace_stray_devices(rootfs: &mut Rootfs) -> Result<()> {
    let mut devices = Vec::new();
    rootfs.walk_all(|path, id| {
        let is_device = matches!(
            rootfs[id].kind,
            Kind::Special(Special::Character { .. } | Special::Block { .. })
        );
        if is_device && !path.starts_with("/dev") {
            devices.push(path.to_owned());
        }
    });
    for path in devices {
        rootfs.put_file(path, 0o644, "")?;
    }
    Ok(())
}

/// Returns the path and text of each script that is the same for every image.
fn stock_scripts() -> Vec<(String, String)> {
    let mut scripts = vec![
        (USER_ENV.into(), EMPTY_SCRIPT.into()),
        (format!("{FOLDER}/startscript"), EMPTY_SCRIPT.into()),
        (format!("{FOLDER}/env/99-base.sh"), BASE_SCRIPT.into()),
    ];
    for (name, last_line) in ACTIONS {
        let path = format!("{FOLDER}/actions/{name}");
        scripts.push((path, format!("{ACTION_START}{last_line}\n")));
    }
    scripts
}
