//! The folders that Python's `site` module puts on the search path.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::Regex;

use crate::formats::entry::clean_path;
use crate::image::rootfs::tree::Rootfs;

/// Where a Python imports packages from, and where pip puts them.
#[derive(Clone, Default)]
pub struct SiteLayout {
    /// The folders that exist, canonical and in import order.
    pub sites: Vec<PathBuf>,
    pub scheme: Scheme,
    /// The folders that Red Hat's Python would read if the user site were on.
    pub hidden_sites: Vec<PathBuf>,
}

/// The folders into which pip puts the parts of a wheel, as `sysconfig` names them.
#[derive(Clone, Default, PartialEq)]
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
    fn under(prefix: &Path, folder_name: &str, site: &str, platlib: &str) -> Self {
        Self {
            purelib: prefix.join("lib").join(folder_name).join(site),
            platlib: prefix.join(platlib).join(folder_name).join(site),
            scripts: prefix.join("bin"),
            headers: prefix.join("include").join(folder_name),
            data: prefix.to_owned(),
        }
    }
}

impl SiteLayout {
    /// The layout of one prefix. `folder_name` is such as `python3.11`, and `platlib` is `lib` or `lib64`.
    pub fn of(
        rootfs: &Rootfs,
        prefix: &Path,
        folder_name: &str,
        platlib: &str,
        has_user_site: bool,
    ) -> Self {
        let local = Path::new("/usr/local");
        let under = |prefix: &Path, site: &str| {
            ["lib", "lib64"].map(|lib| prefix.join(lib).join(folder_name).join(site))
        };
        let is_system = prefix == Path::new("/usr");
        let is_debians = is_system && is_debians(rootfs, folder_name);

        let mut scheme = Scheme::under(prefix, folder_name, "site-packages", platlib);
        let mut candidates = Vec::new();
        let mut hidden = Vec::new();
        if is_debians {
            scheme = Scheme::under(local, folder_name, "dist-packages", "lib");
            candidates.push(scheme.purelib.clone());
        } else if is_system && !is_home_of_a_python(rootfs, local, folder_name) {
            // Red Hat and SUSE, which use lib64, keep pip out of /usr.
            let local_sites = under(local, "site-packages");
            if platlib == "lib64" || rootfs.exists(&local_sites[0]) {
                scheme = Scheme::under(local, folder_name, "site-packages", platlib);
            }
            if has_user_site || !rootfs.exists("/etc/redhat-release") {
                candidates.extend(local_sites);
            } else {
                hidden.extend(local_sites);
            }
        }

        candidates.push(prefix.join("lib").join(folder_name).join("dist-packages"));
        if !is_debians {
            candidates.extend(under(prefix, "site-packages"));
        }
        if folder_name.starts_with("python3") {
            candidates.push(prefix.join("lib/python3/dist-packages"));
        }
        Self {
            sites: existing(rootfs, &candidates),
            scheme,
            hidden_sites: existing(rootfs, &hidden),
        }
    }
}

/// Debian and Ubuntu patch their Python to read `dist-packages`, and to keep its settings in `/etc`.
fn is_debians(rootfs: &Rootfs, folder_name: &str) -> bool {
    rootfs.exists("/etc/debian_version")
        || rootfs.exists(format!("/etc/{folder_name}/sitecustomize.py"))
        || rootfs.exists(format!("/usr/local/lib/{folder_name}/dist-packages"))
}

fn is_home_of_a_python(rootfs: &Rootfs, prefix: &Path, folder_name: &str) -> bool {
    rootfs
        .get_link(prefix.join("bin").join(folder_name))
        .is_some_and(|file| file.elf().is_some())
}

/// The real path of each folder that exists, once.
fn existing(rootfs: &Rootfs, folders: &[PathBuf]) -> Vec<PathBuf> {
    let real: IndexSet<PathBuf> = folders
        .iter()
        .filter_map(|folder| rootfs.canonical(folder))
        .collect();
    real.into_iter().collect()
}

/// What the `.pth` files and editable installs of a site point to, each with the file that says so.
pub fn linked_from(rootfs: &Rootfs, site: &Path) -> Vec<(PathBuf, PathBuf)> {
    let mut linked = Vec::new();
    for name in rootfs.names_in(site) {
        let mut file = site.join(&*name);
        if name.ends_with(".dist-info") {
            file.push("direct_url.json");
        }
        let Some(text) = rootfs.text(&file) else {
            continue;
        };
        for target in targets_in(&name, &text) {
            linked.push((clean_path(&site.join(target)), file.clone()));
        }
    }
    linked
}

/// Whether a line of a `.pth` file is run, and is no folder.
pub fn is_code(line: &str) -> bool {
    line.starts_with("import ") || line.starts_with("import\t")
}

static QUOTED_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"['"](?:file://)?(/[^'"]+)['"]"#).expect("the pattern is valid"));

fn targets_in<'a>(file_name: &str, text: &'a str) -> Vec<&'a str> {
    if file_name.ends_with(".pth") {
        let is_folder = |line: &&str| !line.is_empty() && !line.starts_with('#') && !is_code(line);
        return text.lines().map(str::trim_end).filter(is_folder).collect();
    }
    if file_name.ends_with(".egg-link") {
        return text.lines().take(1).collect();
    }
    let is_editable = file_name.starts_with("__editable__")
        || text.replace(' ', "").contains(r#""editable":true"#);
    if !is_editable {
        return Vec::new();
    }
    QUOTED_PATH
        .captures_iter(text)
        .filter_map(|found| Some(found.get(1)?.as_str()))
        .collect()
}
