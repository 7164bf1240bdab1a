//! Puts the files into the tree by which a runtime starts the container. Each format needs a different part.

use crate::common::error::Result;
use crate::formats::entry::Special;
use crate::image::Image;
use crate::image::launcher::paths::{
    ACCOUNT_FILES, EXACT_ENV, FOLDER, IMAGE_ENV, LINKS, MOUNT_FILES, MOUNT_FOLDERS, RUNSCRIPT,
    USER_ENV,
};
use crate::image::launcher::{env_script, runscript};
use crate::image::rootfs::tree::Kind;

/// Without this name `--env` is ignored, and without this path the libraries of `--nv` and `--rocm` are not found.
const BASE_SCRIPT: &str = r#"#!/bin/sh
# The runtime binds the host's GPU libraries into this folder.
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"
"#;

const ACTION: &str = r#"#!/bin/sh
for file in /.singularity.d/env/*.sh; do
    [ ! -f "$file" ] || . "$file"
done
"#;

/// Current runtimes have these built in; older ones and other tools start them from the image.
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

/// For an archive: the runtime generates the rest from the config.
pub fn install_exact_values(image: &mut Image) -> Result<()> {
    let exact: Vec<(&str, &str)> = image.env.exact().collect();
    if exact.is_empty() {
        image.rootfs.remove(EXACT_ENV);
    } else if !image.original.0.exact().eq(exact.iter().copied()) {
        image
            .rootfs
            .put_file(EXACT_ENV, 0o755, env_script::write(exact, ""))?;
    }
    Ok(())
}

/// For a definition file and a SIF: every variable in one script, in place of the runtime's.
pub fn install_env_and_command(image: &mut Image, always_writes_runscript: bool) -> Result<()> {
    image.rootfs.remove(EXACT_ENV);
    image.rootfs.put_file(
        IMAGE_ENV,
        0o755,
        env_script::write(image.env.variables(), &image.added_env_lines),
    )?;
    if !image.has_own_runscript
        && (always_writes_runscript
            || image.has_exact_runscript
            || image.command != image.original.1)
    {
        image
            .rootfs
            .put_file(RUNSCRIPT, 0o755, runscript::write(&image.command))?;
        image.has_exact_runscript = true;
    }
    Ok(())
}

/// For a SIF: all that a build would add. An image that was built before keeps what it has.
pub fn install_everything(image: &mut Image) -> Result<()> {
    let (is_built, rootfs) = (image.source.is_built(), &mut image.rootfs);
    for (path, mode) in MOUNT_FOLDERS {
        if path.starts_with(FOLDER) || rootfs.get_link(path).is_none() {
            rootfs.put_directory(path, mode)?;
        }
    }
    for (path, text) in MOUNT_FILES
        .map(|path| (path, ""))
        .into_iter()
        .chain(ACCOUNT_FILES)
    {
        if rootfs.get_link(path).is_none() {
            rootfs.put_file(path, 0o644, text)?;
        }
    }
    for (path, target) in LINKS {
        if rootfs.get_link(path).is_none() {
            rootfs.put_symlink(path, target)?;
        }
    }
    // `--unsquash` leaves out /dev, and fails on a device anywhere else. No runtime lets one work there.
    let mut devices = Vec::new();
    rootfs.walk_all(|path, id| {
        let is_device = matches!(
            rootfs[id].kind,
            Kind::Special(Special::Character { .. } | Special::Block { .. })
        );
        devices.extend((is_device && !path.starts_with("/dev")).then(|| path.to_owned()));
    });
    devices
        .iter()
        .try_for_each(|path| rootfs.put_file(path, 0o644, "").map(drop))?;
    let empty = "#!/bin/sh\n";
    let scripts = [
        (USER_ENV.to_owned(), empty),
        (format!("{FOLDER}/startscript"), empty),
        (format!("{FOLDER}/env/99-base.sh"), BASE_SCRIPT),
    ];
    let actions = ACTIONS.map(|(name, last_line)| {
        (
            format!("{FOLDER}/actions/{name}"),
            format!("{ACTION}{last_line}\n"),
        )
    });
    for (path, text) in scripts
        .map(|(path, text)| (path, text.to_owned()))
        .into_iter()
        .chain(actions)
    {
        if !is_built || !rootfs.exists(&path) {
            rootfs.put_file(path, 0o755, text)?;
        }
    }
    install_env_and_command(image, !is_built)
}
