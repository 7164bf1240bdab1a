//! The Python installations of an image, and the folders that each imports from.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index, is_interpreter_name};
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::lookup::find_program;
use crate::analysis::startup::trace::Startup;
use crate::common::version::Version;
use crate::formats::entry::clean_path;
use crate::image::rootfs::tree::Rootfs;

#[derive(Default)]
pub struct Python {
    /// Nothing for a folder of packages that no interpreter in the image reads.
    pub interpreter: Option<Binary>,
    /// The name by which it is started, which for a venv is a link.
    pub command: PathBuf,
    pub version: Option<(u32, u32)>,
    pub prefix: PathBuf,
    /// Canonical, in import order.
    pub sites: Vec<PathBuf>,
    /// What `.pth` files and editable installs point to, each with the file that says so.
    pub linked: Vec<(PathBuf, PathBuf)>,
    /// A venv that shuts out the system's and the user's packages.
    pub is_isolated: bool,
    /// The command or PATH leads to it.
    pub is_used: bool,
}

fn version_in(name: &std::ffi::OsStr) -> Option<(u32, u32)> {
    Version::leading(name.to_str()?.strip_prefix("python")?)
        .filter(|version| version.parts() > 1)
        .map(|version| version.major_minor())
}

fn discover(context: &Context) -> Vec<Python> {
    let (rootfs, startup) = (context.rootfs, Startup::of(context));
    let is_python = |path: &&PathBuf| {
        is_interpreter_name(&path.file_name().unwrap_or_default().to_string_lossy())
    };
    let mut used: Vec<PathBuf> = startup.programs.iter().filter(is_python).cloned().collect();
    used.extend(
        startup
            .path_additions
            .iter()
            .map(|addition| addition.folder.join("python3")),
    );
    for found in ["python3", "python"]
        .into_iter()
        .filter_map(|name| find_program(context, name))
    {
        // A pyenv shim is a script that picks one of the versions beside it.
        let versions = found
            .parent()
            .filter(|folder| folder.ends_with("shims"))
            .map(|shims| shims.with_file_name("versions"));
        used.extend(
            Index::of(context)
                .interpreters
                .iter()
                .filter(|path| versions.as_ref().is_some_and(|root| path.starts_with(root)))
                .cloned(),
        );
        used.push(found);
    }
    let mut pythons: Vec<Python> = Vec::new();
    let mut seen = HashSet::new();
    for (position, command) in used
        .iter()
        .chain(&Index::of(context).interpreters)
        .enumerate()
    {
        let Some(python) = Python::started_by(rootfs, command) else {
            continue;
        };
        if seen.insert((python.prefix.clone(), python.version)) {
            pythons.push(Python {
                is_used: position < used.len(),
                ..python
            });
        }
    }
    if let Some(first) = pythons.first_mut() {
        first.sites.splice(
            0..0,
            Environment::of(context)
                .folders("PYTHONPATH")
                .filter_map(|folder| rootfs.canonical(folder)),
        );
    }
    let read: HashSet<PathBuf> = pythons
        .iter()
        .flat_map(|python| python.sites.clone())
        .collect();
    for site in &Index::of(context).sites {
        if !read.contains(site) {
            let version = site.parent().and_then(Path::file_name).and_then(version_in);
            pythons.push(Python {
                version,
                prefix: site.clone(),
                sites: vec![site.clone()],
                ..Python::default()
            });
        }
    }
    for python in &mut pythons {
        python.linked = python
            .sites
            .iter()
            .flat_map(|site| linked_from(rootfs, site))
            .collect();
    }
    pythons
}

impl Python {
    /// The one that the image starts comes first.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(discover).as_slice()
    }

    fn started_by(rootfs: &Rootfs, command: &Path) -> Option<Self> {
        let real = rootfs.canonical(command)?;
        let interpreter = Binary::at(rootfs, &real)?;
        let (home, base) = (
            rootfs.canonical(command.parent()?)?.parent()?.to_owned(),
            real.parent()?.parent()?,
        );
        let venv = rootfs.text(home.join("pyvenv.cfg"));
        let prefix = if venv.is_some() {
            home.clone()
        } else {
            base.to_owned()
        };
        let by_folder = || {
            rootfs
                .names_in(prefix.join("lib"))
                .filter_map(|name| version_in(name.as_ref().as_ref()))
                .max()
        };
        let version = version_in(real.file_name()?).or_else(by_folder);
        let is_isolated = venv.as_ref().is_some_and(|settings| {
            !settings
                .replace(' ', "")
                .to_lowercase()
                .contains("include-system-site-packages=true")
        });
        let mut sites = version.map_or(Vec::new(), |version| sites_of(rootfs, &prefix, version));
        if let Some(version) = version.filter(|_| venv.is_some() && !is_isolated) {
            sites.extend(sites_of(rootfs, base, version));
        }
        Some(Self {
            interpreter: Some(interpreter),
            command: command.into(),
            version,
            prefix,
            sites,
            is_isolated,
            ..Self::default()
        })
    }

    /// The folder of the standard library, which a venv shares with its base.
    pub fn standard_library(&self, rootfs: &Rootfs) -> Option<PathBuf> {
        let (base, (major, minor)) = (
            self.interpreter.as_ref()?.path.parent()?.parent()?,
            self.version?,
        );
        ["lib64", "lib"]
            .iter()
            .find_map(|lib| rootfs.canonical(base.join(format!("{lib}/python{major}.{minor}"))))
    }

    /// The folder that `import name` finds.
    pub fn find_package(&self, rootfs: &Rootfs, name: &str) -> Option<PathBuf> {
        let folders = self
            .sites
            .iter()
            .chain(self.linked.iter().map(|(folder, _)| folder));
        let editable = self
            .linked
            .iter()
            .map(|(folder, _)| folder.clone())
            .filter(|folder| folder.ends_with(name));
        folders
            .map(|folder| folder.join(name))
            .chain(editable)
            .find(|folder| rootfs.is_directory(folder))
    }

    pub fn version_text(&self) -> Option<String> {
        self.version
            .map(|(major, minor)| format!("{major}.{minor}"))
    }
}

fn sites_of(rootfs: &Rootfs, prefix: &Path, (major, minor): (u32, u32)) -> Vec<PathBuf> {
    let mut roots = vec![prefix.to_owned()];
    // A distribution's Python also reads /usr/local, unless that is another Python's home.
    if prefix == Path::new("/usr") {
        roots.insert(0, "/usr/local".into());
    }
    let has_own_python = rootfs
        .get_link(format!("/usr/local/bin/python{major}.{minor}"))
        .is_some_and(|inode| inode.elf().is_some());
    let mut sites = Vec::new();
    for root in &roots {
        let is_borrowed = root != prefix && has_own_python;
        for folder in [
            format!("python{major}.{minor}"),
            format!("python{major}.{minor}t"),
            format!("python{major}"),
        ] {
            for (lib, name) in [
                ("lib", "dist-packages"),
                ("lib", "site-packages"),
                ("lib64", "site-packages"),
            ] {
                let site = rootfs.canonical(root.join(lib).join(&folder).join(name));
                sites.extend(site.filter(|site| {
                    !(sites.contains(site) || (is_borrowed && name == "site-packages"))
                }));
            }
        }
    }
    sites
}

fn linked_from(rootfs: &Rootfs, site: &Path) -> Vec<(PathBuf, PathBuf)> {
    static QUOTED_PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"['"](?:file://)?(/[^'"]+)['"]"#).expect("valid"));
    let mut linked = Vec::new();
    for name in rootfs.names_in(site) {
        let file = if name.ends_with(".dist-info") {
            site.join(&*name).join("direct_url.json")
        } else {
            site.join(&*name)
        };
        let Some(text) = rootfs.text(&file) else {
            continue;
        };
        let is_editable = name.starts_with("__editable__")
            || text.replace(' ', "").contains(r#""editable":true"#);
        let targets: Vec<&str> = if name.ends_with(".pth") || name.ends_with(".egg-link") {
            text.lines()
                .map(str::trim)
                .filter(|line| {
                    !["#", "import ", "import\t"]
                        .iter()
                        .any(|start| line.starts_with(start))
                        && line.len() > 2
                })
                .collect()
        } else if is_editable {
            QUOTED_PATH
                .captures_iter(&text)
                .filter_map(|found| Some(found.get(1)?.as_str()))
                .collect()
        } else {
            Vec::new()
        };
        linked.extend(
            targets
                .into_iter()
                .map(|target| (clean_path(&site.join(target)), file.clone())),
        );
    }
    linked
}
