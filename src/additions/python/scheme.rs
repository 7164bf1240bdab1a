//! The folders into which pip puts the parts of a wheel.

use std::path::{Path, PathBuf};

use crate::analysis::python::interpreters::Python;
use crate::image::rootfs::tree::Rootfs;

/// What `sysconfig` would answer, worked out from the layout of the installation.
#[derive(Clone)]
pub struct Scheme {
    pub purelib: PathBuf,
    pub platlib: PathBuf,
    pub scripts: PathBuf,
    /// A package's headers go into a folder of its name in this one.
    pub headers: PathBuf,
    /// The prefix, which holds all the others.
    pub data: PathBuf,
}

impl Scheme {
    /// `folder` is the version's name, such as `python3.11`.
    pub fn of(rootfs: &Rootfs, python: &Python, folder: &str) -> Self {
        let prefix = python.prefix.as_path();
        let is_system = prefix == Path::new("/usr");
        let local = Path::new("/usr/local");
        if is_system && is_debians(rootfs, folder) {
            return Self::under(local, folder, "dist-packages", "lib");
        }
        let has_lib64 = python
            .standard_library(rootfs)
            .is_some_and(|library| library.parent().is_some_and(|lib| lib.ends_with("lib64")));
        let platlib = if has_lib64 { "lib64" } else { "lib" };
        // Red Hat and SUSE, which use lib64, keep pip out of /usr.
        let local_site = local.join("lib").join(folder).join("site-packages");
        if is_system && (has_lib64 || python.sites.contains(&local_site)) {
            return Self::under(local, folder, "site-packages", platlib);
        }
        let mut scheme = Self::under(prefix, folder, "site-packages", platlib);
        if is_venv(rootfs, prefix) {
            scheme.headers = prefix.join("include/site").join(folder);
        }
        scheme
    }

    fn under(prefix: &Path, folder: &str, site: &str, platlib: &str) -> Self {
        Self {
            purelib: prefix.join("lib").join(folder).join(site),
            platlib: prefix.join(platlib).join(folder).join(site),
            scripts: prefix.join("bin"),
            headers: prefix.join("include").join(folder),
            data: prefix.to_owned(),
        }
    }
}

pub fn is_venv(rootfs: &Rootfs, prefix: &Path) -> bool {
    rootfs.is_file(prefix.join("pyvenv.cfg"))
}

/// Debian and Ubuntu patch their Python to read `dist-packages`, and to keep its settings in `/etc`.
fn is_debians(rootfs: &Rootfs, folder: &str) -> bool {
    rootfs.exists(format!("/etc/{folder}/sitecustomize.py"))
        || rootfs.exists(format!("/usr/local/lib/{folder}/dist-packages"))
}
