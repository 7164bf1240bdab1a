//! Where a runtime keeps its scripts in an image, and what else a build adds.

use std::path::PathBuf;

use crate::image::rootfs::tree::Rootfs;
use crate::input::inspect::interest::{Interest, Keep};

pub const FOLDER: &str = "/.singularity.d";
pub const ENV_FOLDER: &str = "/.singularity.d/env";
/// The script of the image's Env. The runtimes know this name: after sourcing it they append the default PATH entries.
pub const IMAGE_ENV: &str = "/.singularity.d/env/10-docker2singularity.sh";
/// Sourced right after the image's Env, and left alone by `apptainer build`.
pub const EXACT_ENV: &str = "/.singularity.d/env/11-sifready-exact.sh";
/// Sourced after the image's own scripts. It drops the host's variables that would break the container.
pub const HOST_FILES_ENV: &str = "/.singularity.d/env/98-sifready-host.sh";
/// Sourced after the image's Env. It runs the activation scripts of the environment that `--conda` has added.
pub const CONDA_ENV: &str = "/.singularity.d/env/20-sifready-conda.sh";
/// The loop over those scripts, which `CONDA_ENV` hands to bash.
pub const CONDA_HOOKS: &str = "/.singularity.d/sifready-conda-hooks.sh";
/// Where that environment is.
pub const CONDA_PREFIX: &str = "/opt/conda-env";
/// What a definition file's `%environment` becomes.
pub const USER_ENV: &str = "/.singularity.d/env/90-environment.sh";
pub const RUNSCRIPT: &str = "/.singularity.d/runscript";
/// The link by which old tools start the runscript.
pub const RUNSCRIPT_LINK: &str = "/singularity";
/// The part of sifready's own `apptainer test` that imports the packages.
pub const SELF_TEST_PYTHON: &str = "/.singularity.d/sifready_test.py";
pub const LABELS: &str = "/.singularity.d/labels.json";
/// The definition file that the image was built from.
pub const RECIPE: &str = "/.singularity.d/Singularity";
/// The sections of a definition file that become a file of their own.
pub const SECTION_FILES: [(&str, &str); 5] = [
    ("runscript", RUNSCRIPT),
    ("startscript", "/.singularity.d/startscript"),
    ("test", "/.singularity.d/test"),
    ("help", "/.singularity.d/runscript.help"),
    ("environment", USER_ENV),
];
/// The files that record the image's Env and origin, which every SIF gets afresh.
pub const WRITTEN_BY_SIFREADY: [&str; 5] = [IMAGE_ENV, EXACT_ENV, LABELS, RECIPE, SELF_TEST_PYTHON];
/// One folder for each SCIF app.
pub const APPS: &str = "/scif/apps";
/// Where `--nv` and `--rocm` bind the host's libraries.
pub const HOST_LIBRARIES: &str = "/.singularity.d/libs";
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The folders that a build makes, with their modes. It fails if a link stands there and dangles.
pub const MOUNT_FOLDERS: [(&str, u16); 13] = [
    (FOLDER, 0o755),
    (ENV_FOLDER, 0o755),
    (HOST_LIBRARIES, 0o755),
    ("/.singularity.d/actions", 0o755),
    ("/dev", 0o755),
    ("/etc", 0o755),
    ("/home", 0o755),
    ("/proc", 0o755),
    ("/root", 0o755),
    ("/sys", 0o755),
    ("/tmp", 0o1777),
    ("/var", 0o755),
    ("/var/tmp", 0o1777),
];
/// The files that a runtime binds the host's own over.
pub const MOUNT_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];
/// The symbolic links that a build makes, with their targets.
pub const LINKS: [(&str, &str); 6] = [
    (RUNSCRIPT_LINK, ".singularity.d/runscript"),
    ("/environment", ".singularity.d/env/90-environment.sh"),
    ("/.run", ".singularity.d/actions/run"),
    ("/.exec", ".singularity.d/actions/exec"),
    ("/.shell", ".singularity.d/actions/shell"),
    ("/.test", ".singularity.d/actions/test"),
];
/// The files that a runtime adds the user to, with the text for an image that lacks them.
pub const ACCOUNT_FILES: [(&str, &str); 2] = [
    ("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"),
    ("/etc/group", "root:x:0:\n"),
];

/// The runtimes' own scripts, which set nothing of the image's.
pub const STOCK_SCRIPTS: [&str; 5] = [
    "01-base.sh",
    "94-appsbase.sh",
    "95-apps.sh",
    "99-base.sh",
    "99-runtimevars.sh",
];

/// The runtime's own files, and the accounts that it edits.
pub const LAUNCHER_FILES: Interest = Interest {
    wants: |file| {
        file.path.starts_with("/.singularity.d/")
            || is_app_metadata(file.path)
            || file.path.ends_with("/etc/passwd")
    },
    keep: Keep::Content,
};

/// Whether the path is `/scif/apps/NAME/scif`, or below it.
fn is_app_metadata(path: &str) -> bool {
    path.strip_prefix("/scif/apps/")
        .is_some_and(|in_apps| in_apps.split('/').nth(1) == Some("scif"))
}

/// Lists the image's env scripts, in the order in which a runtime sources them.
pub fn env_scripts(rootfs: &Rootfs) -> Vec<PathBuf> {
    let mut scripts = Vec::new();
    for name in rootfs.names_in(ENV_FOLDER) {
        let path = PathBuf::from(format!("{ENV_FOLDER}/{name}"));
        if name.ends_with(".sh") && !name.starts_with('.') && rootfs.is_file(&path) {
            scripts.push(path);
        }
    }
    scripts
}
