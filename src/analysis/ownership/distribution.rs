//! The databases of dpkg, apk and rpm.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::listing::{PackageFiles, is_in_a_program_folder};
use crate::image::rootfs::tree::Rootfs;
use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep};

const DPKG_LISTS: &str = "/var/lib/dpkg/info/";
const APT_STATES: &str = "/var/lib/apt/extended_states";
const APK_DATABASE: &str = "/lib/apk/db/installed";
const APK_WORLD: &str = "/etc/apk/world";
const RPM_DATABASES: [&str; 2] = ["/var/lib/rpm", "/usr/lib/sysimage/rpm"];

/// The family of a distribution, by the command that installs its packages.
#[derive(Clone, Copy, PartialEq)]
pub enum DistroFamily {
    Apt,
    Apk,
    Dnf,
    Zypper,
}

impl DistroFamily {
    pub fn of(rootfs: &Rootfs) -> Option<Self> {
        if rootfs.exists("/var/lib/dpkg") || rootfs.exists("/etc/debian_version") {
            return Some(Self::Apt);
        }
        if rootfs.exists(APK_DATABASE) {
            return Some(Self::Apk);
        }
        if rootfs.exists("/etc/zypp") {
            return Some(Self::Zypper);
        }
        RPM_DATABASES
            .iter()
            .any(|folder| rootfs.exists(folder))
            .then_some(Self::Dnf)
    }
}

/// The lines of a database's file that are used here.
#[derive(Debug)]
struct Lines(Vec<String>);

impl Fact for Lines {
    fn retained_bytes(&self) -> usize {
        self.0.iter().map(String::len).sum()
    }
}

pub const PACKAGE_DATABASES: Interest = Interest {
    wants: |file| {
        (file.path.starts_with(DPKG_LISTS) && file.name.ends_with(".list"))
            || file.path.ends_with(APK_DATABASE)
            || [APT_STATES, APK_WORLD].contains(&file.path)
    },
    keep: Keep::FromWhole(|file, bytes| {
        let text = String::from_utf8_lossy(bytes);
        let lines = match file.name {
            "extended_states" => automatic_packages(&text),
            "installed" => apk_packages_and_programs(&text),
            "world" => text.split_whitespace().map(str::to_owned).collect(),
            _ => text
                .lines()
                .filter(|path| is_in_a_program_folder(path))
                .map(str::to_owned)
                .collect(),
        };
        Some(Arc::new(Lines(lines)))
    }),
};

/// Lists the packages that apt's `extended_states` marks as installed automatically.
fn automatic_packages(states: &str) -> Vec<String> {
    let paragraphs = states
        .split("\n\n")
        .filter(|text| text.contains("Auto-Installed: 1"));
    let names = paragraphs
        .flat_map(str::lines)
        .filter_map(|line| line.strip_prefix("Package: "));
    names.map(str::to_owned).collect()
}

/// Reduces apk's database to each package's name, followed by the absolute paths of its programs.
fn apk_packages_and_programs(database: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut folder = "";
    for line in database.lines() {
        match line.split_once(':') {
            Some(("P", name)) => lines.push(name.to_owned()),
            Some(("F", name)) => folder = name,
            Some(("R", name)) if folder.ends_with("bin") => lines.push(format!("/{folder}/{name}")),
            _ => {}
        }
    }
    lines
}

pub(super) fn packages(rootfs: &Rootfs) -> Vec<PackageFiles> {
    match DistroFamily::of(rootfs) {
        Some(DistroFamily::Apt) => dpkg_packages(rootfs),
        Some(DistroFamily::Apk) => apk_packages(rootfs),
        Some(DistroFamily::Dnf | DistroFamily::Zypper) => vec![whole_system(rootfs)],
        None => Vec::new(),
    }
}

fn lines_of(rootfs: &Rootfs, path: impl AsRef<Path>) -> &[String] {
    let lines = rootfs.get(path).and_then(|file| file.fact::<Lines>());
    lines.map_or(&[], |lines| &lines.0)
}

fn dpkg_packages(rootfs: &Rootfs) -> Vec<PackageFiles> {
    let automatic: HashSet<&str> = lines_of(rootfs, APT_STATES)
        .iter()
        .map(String::as_str)
        .collect();
    let mut packages = Vec::new();
    for file in rootfs.names_in(DPKG_LISTS) {
        let Some(qualified) = file.strip_suffix(".list") else {
            continue;
        };
        let name = qualified.split(':').next().unwrap_or(qualified);
        let programs = lines_of(rootfs, format!("{DPKG_LISTS}{file}"));
        packages.push(PackageFiles {
            name: name.into(),
            is_requested: !automatic.contains(name),
            programs: programs.iter().map(Into::into).collect(),
        });
    }
    packages
}

fn apk_packages(rootfs: &Rootfs) -> Vec<PackageFiles> {
    let constraints = lines_of(rootfs, APK_WORLD).iter();
    let requested: HashSet<&str> = constraints
        .filter_map(|text| text.split(['=', '<', '>', '~', '@']).next())
        .collect();
    let mut packages: Vec<PackageFiles> = Vec::new();
    for line in lines_of(rootfs, APK_DATABASE) {
        if !line.starts_with('/') {
            packages.push(PackageFiles {
                name: line.clone(),
                is_requested: requested.contains(line.as_str()),
                programs: Vec::new(),
            });
        } else if let Some(package) = packages.last_mut() {
            package.programs.push(line.into());
        }
    }
    packages
}

/// Makes one nameless package of the programs in the system's folders.
/// It stands in for rpm's database, which is not read.
fn whole_system(rootfs: &Rootfs) -> PackageFiles {
    let mut programs = Vec::new();
    for folder in ["/usr/bin", "/usr/sbin"] {
        programs.extend(
            rootfs
                .names_in(folder)
                .map(|name| Path::new(folder).join(&*name)),
        );
    }
    // A link into /opt or /usr/local was made by hand.
    programs.retain(|path| {
        let real = rootfs.canonical(path).unwrap_or_default();
        !real.starts_with("/opt") && !real.starts_with("/usr/local")
    });
    PackageFiles {
        name: String::new(),
        is_requested: true,
        programs,
    }
}
