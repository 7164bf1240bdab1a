//! Where a runtime keeps its scripts in an image, and what else a build adds.

use std::path::PathBuf;

use crate::image::rootfs::tree::Rootfs;
use crate::input::inspect::interest::{Interest, Keep};

pub const FOLDER: &str = "/.singularity.d";
pub const ENV_FOLDER: &str = "/.singularity.d/env";
/// The runtimes know this name: after sourcing it they append the default PATH entries.
pub const IMAGE_ENV: &str = "/.singularity.d/env/10-docker2singularity.sh";
/// Sourced right after the image's Env, and left alone by `apptainer build`.
pub const EXACT_ENV: &str = "/.singularity.d/env/11-sifready-exact.sh";
pub const USER_ENV: &str = "/.singularity.d/env/90-environment.sh";
pub const RUNSCRIPT: &str = "/.singularity.d/runscript";
pub const LABELS: &str = "/.singularity.d/labels.json";
pub const RECIPE: &str = "/.singularity.d/Singularity";
pub const APPS: &str = "/scif/apps";
pub const HOST_LIBRARIES: &str = "/.singularity.d/libs";
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What a build makes, and fails on if a link stands there and dangles.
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
pub const MOUNT_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];
pub const LINKS: [(&str, &str); 6] = [
    ("/singularity", ".singularity.d/runscript"),
    ("/environment", ".singularity.d/env/90-environment.sh"),
    ("/.run", ".singularity.d/actions/run"),
    ("/.exec", ".singularity.d/actions/exec"),
    ("/.shell", ".singularity.d/actions/shell"),
    ("/.test", ".singularity.d/actions/test"),
];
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
        let is_an_apps =
            file.path.starts_with("/scif/apps/") && file.path.split('/').nth(4) == Some("scif");
        file.path.starts_with("/.singularity.d/")
            || is_an_apps
            || file.path.ends_with("/etc/passwd")
    },
    keep: Keep::Content,
};

/// In the order in which a runtime sources them.
pub fn env_scripts(rootfs: &Rootfs) -> Vec<PathBuf> {
    let names = rootfs
        .names_in(ENV_FOLDER)
        .filter(|name| name.ends_with(".sh") && !name.starts_with('.'));
    names
        .map(|name| PathBuf::from(format!("{ENV_FOLDER}/{name}")))
        .filter(|path| rootfs.is_file(path))
        .collect()
}
