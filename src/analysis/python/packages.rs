//! Python packages with their binaries, whether installed or lying about as `.whl` files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use pep508_rs::pep440_rs;

use super::interpreters::Python;
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::common::version::{Version, split_symbol_version};
use crate::formats::elf::file::VersionNeed;
use crate::formats::libc::Flavour;
use crate::formats::pip::requirement::normalise_name;
use crate::formats::wheel::{WheelName, header_values};
use crate::formats::wheel_tag::{Tag, expand_tag};
use crate::image::rootfs::tree::{Id, Rootfs};
use crate::input::inspect::wheel::Wheel;

/// Where a package is.
#[derive(Clone)]
pub enum Home {
    /// `python` indexes the context's Pythons.
    Installed {
        site: PathBuf,
        python: usize,
    },
    File(PathBuf),
}

/// A distribution, or files in a site that none accounts for.
#[derive(Clone)]
pub struct Package {
    /// Normalised as in PEP 503.
    pub name: String,
    /// Empty for files that no metadata accounts for.
    pub version: String,
    pub tags: BTreeSet<Tag>,
    pub requires: Vec<String>,
    pub binaries: Vec<Binary>,
    pub home: Home,
    /// Its `.dist-info` or `.egg-info`, where it is installed.
    pub metadata: Option<PathBuf>,
}

/// Every package, with the look-ups that keep the rules from searching through all of them for each one.
#[derive(Default)]
pub struct Packages {
    /// Those of one site stand together.
    pub all: Vec<Package>,
    pub sites: BTreeMap<PathBuf, SitePackages>,
}

/// The packages in one folder.
#[derive(Default)]
pub struct SitePackages {
    pub range: Range<usize>,
    by_name: HashMap<String, usize>,
    /// The Pythons that read it. The first is the one that its packages are judged for.
    pub readers: Vec<usize>,
}

impl Packages {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(discover)
    }

    /// The packages that are judged for one Python, with their indexes.
    pub fn judged_for<'c>(
        context: &'c Context,
        python: usize,
    ) -> impl Iterator<Item = (usize, &'c Package)> {
        let visible = Self::of(context).visible_to(&Python::all(context)[python]);
        visible.filter(move |(_, package)| package.python() == Some(python))
    }

    /// The distribution that this Python would report.
    pub fn installed(&self, python: &Python, name: &str) -> Option<&Package> {
        let index = python
            .sites
            .iter()
            .find_map(|site| self.sites.get(site)?.by_name.get(name))?;
        Some(&self.all[*index])
    }

    /// With their indexes.
    pub fn visible_to<'a>(
        &'a self,
        python: &'a Python,
    ) -> impl Iterator<Item = (usize, &'a Package)> {
        let sites = python.sites.iter().filter_map(|site| self.sites.get(site));
        sites
            .flat_map(|site| site.range.clone())
            .map(|index| (index, &self.all[index]))
    }
}

fn discover(context: &Context) -> Packages {
    let mut packages = Packages::default();
    let pythons = Python::all(context);
    let all_sites: HashSet<&Path> = pythons
        .iter()
        .flat_map(|python| &python.sites)
        .map(PathBuf::as_path)
        .collect();
    for (reader, python) in pythons.iter().enumerate() {
        for site in &python.sites {
            if let Some(known) = packages.sites.get_mut(site) {
                known.readers.push(reader);
                continue;
            }
            let mut installed = SiteReader::read_metadata(context.rootfs, site, reader);
            for binary in Index::of(context).binaries_under(site) {
                // A site inside a PYTHONPATH folder keeps its own binaries.
                let nearest_site = binary
                    .path
                    .ancestors()
                    .find(|folder| all_sites.contains(folder));
                if nearest_site == Some(site) {
                    installed.add_binary(binary);
                }
            }
            packages.add_site(site, reader, installed.packages);
        }
    }
    for (path, id) in &Index::of(context).notable {
        if let Some(wheel) = context.rootfs[*id].fact() {
            packages.all.push(Package::of_wheel(path, *id, wheel));
        }
    }
    packages
}

impl Packages {
    fn add_site(&mut self, site: &Path, reader: usize, installed: Vec<Package>) {
        let start = self.all.len();
        let mut by_name = HashMap::new();
        for package in installed {
            if !package.version.is_empty() {
                by_name
                    .entry(package.name.clone())
                    .or_insert(self.all.len());
            }
            self.all.push(package);
        }
        let range = start..self.all.len();
        self.sites.insert(
            site.into(),
            SitePackages {
                range,
                by_name,
                readers: vec![reader],
            },
        );
    }
}

/// Works out the packages of one site, and which of them each binary belongs to.
struct SiteReader<'a> {
    site: &'a Path,
    python: usize,
    packages: Vec<Package>,
    /// By a file or top folder within the site.
    owners: HashMap<PathBuf, usize>,
}

impl<'a> SiteReader<'a> {
    fn read_metadata(rootfs: &Rootfs, site: &'a Path, python: usize) -> Self {
        let mut reader = Self {
            site,
            python,
            packages: Vec::new(),
            owners: HashMap::new(),
        };
        for name in rootfs.names_in(site) {
            if let Some(stem) = name
                .strip_suffix(".dist-info")
                .or(name.strip_suffix(".egg-info"))
            {
                reader.add_distribution(rootfs, stem, site.join(&*name));
            }
        }
        reader
    }

    fn home(&self) -> Home {
        Home::Installed {
            site: self.site.into(),
            python: self.python,
        }
    }

    /// `metadata` is a folder, or for an old install a single file.
    fn add_distribution(&mut self, rootfs: &Rootfs, stem: &str, metadata: PathBuf) {
        let files = [
            metadata.join("METADATA"),
            metadata.join("PKG-INFO"),
            metadata.join("WHEEL"),
            metadata.clone(),
        ];
        let headers: Vec<_> = files.iter().filter_map(|file| rootfs.text(file)).collect();
        let mut parts = stem.split('-');
        let name = parts.next().unwrap_or_default();
        let version = parts.next().unwrap_or_default();
        let mut package = Package::with_headers(&headers.join("\n"), name, version, self.home());

        let index = self.packages.len();
        self.owners
            .entry(package.name.replace('-', "_").into())
            .or_insert(index);
        for path in rootfs
            .text(metadata.join("RECORD"))
            .unwrap_or_default()
            .lines()
        {
            self.owners.insert(path.into(), index);
        }
        package.metadata = Some(metadata);
        self.packages.push(package);
    }

    fn add_binary(&mut self, binary: &Binary) {
        let inside = binary.path.strip_prefix(self.site).unwrap_or(&binary.path);
        let top = Path::new(inside.iter().next().unwrap_or_default());
        let owner = match self.owners.get(inside).or(self.owners.get(top)) {
            Some(&owner) => owner,
            // PYTHONPATH may name a folder that holds much besides Python.
            None if !binary.elf.is_python_extension
                && !self.site.to_string_lossy().ends_with("-packages") =>
            {
                return;
            }
            None => self.owner_without_metadata(top),
        };
        self.packages[owner].binaries.push(binary.clone());
    }

    fn owner_without_metadata(&mut self, top: &Path) -> usize {
        let name = normalise_name(&top.file_prefix().unwrap_or_default().to_string_lossy());
        let owner = *self
            .owners
            .entry(name.replace('-', "_").into())
            .or_insert(self.packages.len());
        if owner == self.packages.len() {
            self.packages
                .push(Package::with_headers("", &name, "", self.home()));
        }
        owner
    }
}

impl Package {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        &Packages::of(context).all
    }

    fn with_headers(headers: &str, name: &str, version: &str, home: Home) -> Self {
        Self {
            name: normalise_name(header_values(headers, "Name").next().unwrap_or(name)),
            version: header_values(headers, "Version")
                .next()
                .unwrap_or(version)
                .to_owned(),
            tags: header_values(headers, "Tag").flat_map(expand_tag).collect(),
            requires: header_values(headers, "Requires-Dist")
                .map(str::to_owned)
                .collect(),
            binaries: Vec::new(),
            home,
            metadata: None,
        }
    }

    fn of_wheel(path: &Path, id: Id, wheel: &Wheel) -> Self {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let named = WheelName::parse(&file_name);
        let (name, version) = named
            .as_ref()
            .map_or(("", ""), |named| (named.name, named.version));
        let mut package =
            Self::with_headers(&wheel.headers, name, version, Home::File(path.into()));
        // pip goes by the file's name.
        if let Some(named) = named {
            package.tags = named.tags().into_iter().collect();
        }
        package.binaries = wheel
            .binaries
            .iter()
            .map(|(path, elf)| Binary {
                path: path.clone(),
                id,
                elf: elf.clone(),
            })
            .collect();
        package
    }

    /// Its version, for comparing. Of a distribution's own, such as `0.23ubuntu1`, only the numbers count.
    pub fn parsed_version(&self) -> pep440_rs::Version {
        let numbers = || Version::leading(&self.version)?.to_string().parse().ok();
        self.version
            .parse()
            .ok()
            .or_else(numbers)
            .unwrap_or_else(|| pep440_rs::Version::new([0]))
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.name, self.version)
            .trim_end()
            .to_owned()
    }

    /// jax, jaxlib or one of their plugins, under any vendor's name.
    pub fn is_part_of_jax(&self) -> bool {
        matches!(self.name.split('-').next(), Some("jax" | "jaxlib"))
    }

    pub fn python(&self) -> Option<usize> {
        if let Home::Installed { python, .. } = self.home {
            Some(python)
        } else {
            None
        }
    }

    pub fn location(&self) -> &Path {
        let (Home::Installed { site: path, .. } | Home::File(path)) = &self.home;
        path
    }

    /// A binary's path without the folder of packages.
    pub fn short_path<'a>(&self, path: &'a Path) -> std::path::Display<'a> {
        path.strip_prefix(self.location()).unwrap_or(path).display()
    }

    /// What Python or JAX opens by itself. Other binaries are loaded through these, by dlopen, or never.
    pub fn entry_points(&self) -> Vec<&Binary> {
        let is_module = |binary: &Binary| {
            binary.elf.is_python_extension && binary.path.extension().is_some_and(|end| end == "so")
        };
        self.binaries
            .iter()
            .filter(|binary| is_module(binary) || binary.elf.is_pjrt_plugin)
            .collect()
    }

    /// The binaries that decide what the package is built for: debuggers ship helpers for other machines.
    pub fn main_binaries(&self) -> Vec<&Binary> {
        let modules = self.entry_points();
        if modules.is_empty() {
            self.binaries.iter().collect()
        } else {
            modules
        }
    }

    /// The C library that its binaries agree on.
    pub fn flavour(&self) -> Option<Flavour> {
        let flavours: BTreeSet<Flavour> = self
            .main_binaries()
            .iter()
            .filter_map(|binary| Flavour::of(&binary.elf))
            .collect();
        flavours.first().copied().filter(|_| flavours.len() == 1)
    }

    pub fn is_built_for(&self, machine: u16) -> bool {
        self.binaries.is_empty()
            || self
                .main_binaries()
                .iter()
                .any(|binary| binary.elf.machine == machine)
    }

    fn bundled_names(&self) -> BTreeSet<&str> {
        self.binaries
            .iter()
            .flat_map(|binary| {
                [
                    binary.path.file_name().and_then(|name| name.to_str()),
                    binary.elf.soname.as_deref(),
                ]
            })
            .flatten()
            .collect()
    }

    /// The libraries that it needs and does not bring.
    pub fn outside_libraries(&self) -> BTreeSet<&str> {
        let bundled = self.bundled_names();
        self.binaries
            .iter()
            .flat_map(|binary| &binary.elf.needed)
            .map(String::as_str)
            .filter(|name| !bundled.contains(name))
            .collect()
    }

    /// Every version that it needs from outside libraries, with the binary that asks.
    pub fn outside_needs(&self) -> Vec<(&Binary, &VersionNeed)> {
        let bundled = self.bundled_names();
        let machines: BTreeSet<u16> = self
            .main_binaries()
            .iter()
            .map(|binary| binary.elf.machine)
            .collect();
        let native = self
            .binaries
            .iter()
            .filter(|binary| machines.contains(&binary.elf.machine));
        let needs = native.flat_map(|binary| {
            binary
                .elf
                .version_needs
                .iter()
                .map(move |need| (binary, need))
        });
        needs
            .filter(|(_, need)| !bundled.contains(need.library.as_str()))
            .collect()
    }

    pub fn highest_versions(&self) -> BTreeMap<&str, Version> {
        let mut numbered: Vec<_> = self
            .outside_needs()
            .into_iter()
            .filter_map(|(_, need)| split_symbol_version(&need.version))
            .collect();
        numbered.sort();
        numbered.into_iter().collect()
    }

    pub fn gpu_targets(&self) -> BTreeSet<&str> {
        self.binaries
            .iter()
            .flat_map(|binary| &binary.elf.gpu.targets)
            .map(String::as_str)
            .collect()
    }
}
