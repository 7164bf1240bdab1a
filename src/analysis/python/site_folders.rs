//! The folders that Python's `site` module puts on the search path.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::formats::entry::clean_path;
use crate::image::rootfs::tree::Rootfs;

/// The folders of packages under one prefix, canonical and in import order. `python` is such as `python3.11`.
pub fn sites_of(rootfs: &Rootfs, prefix: &Path, python: &str) -> Vec<PathBuf> {
    let mut candidates = Vec::new();
    let is_distributions = prefix == Path::new("/usr");
    let is_debians = is_distributions && rootfs.exists("/etc/debian_version");
    if is_distributions {
        candidates.push(format!("/usr/local/lib/{python}/dist-packages").into());
        // Red Hat's also reads /usr/local, unless that is another Python's home.
        let has_own_python = rootfs
            .get_link(format!("/usr/local/bin/{python}"))
            .is_some_and(|file| file.elf().is_some());
        if !is_debians && !has_own_python {
            candidates.push(format!("/usr/local/lib/{python}/site-packages").into());
            candidates.push(format!("/usr/local/lib64/{python}/site-packages").into());
        }
    }
    candidates.push(prefix.join(format!("lib/{python}/dist-packages")));
    if !is_debians {
        candidates.push(prefix.join(format!("lib/{python}/site-packages")));
        candidates.push(prefix.join(format!("lib64/{python}/site-packages")));
    }
    if python.starts_with("python3") {
        candidates.push(prefix.join("lib/python3/dist-packages"));
    }

    let mut sites = Vec::new();
    for site in candidates
        .iter()
        .filter_map(|folder: &PathBuf| rootfs.canonical(folder))
    {
        if !sites.contains(&site) {
            sites.push(site);
        }
    }
    sites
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
    if file_name.ends_with(".pth") || file_name.ends_with(".egg-link") {
        // An egg link's second line is `.` or `..`.
        let is_folder = |line: &&str| !line.starts_with('#') && !is_code(line) && line.len() > 2;
        return text.lines().map(str::trim).filter(is_folder).collect();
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
