//! Where an import finds a module, as `importlib`'s path finder does.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::interpreters::Python;
use crate::analysis::index::Binary;
use crate::common::table::table;
use crate::formats::wheel_tag::Abi;
use crate::image::rootfs::tree::{Id, Rootfs};

/// What a module is made from.
pub enum Code {
    Source(PathBuf),
    Extension(Binary),
    /// Bytecode, a module inside the interpreter, or an extension that another rule finds fault with.
    Unreadable,
    /// A namespace package has only folders.
    Nothing,
}

/// A module that is in the image.
pub struct Found {
    pub code: Code,
    /// Where its submodules are. Empty unless it is a package.
    pub folders: Vec<PathBuf>,
}

impl Found {
    pub fn is_extension(&self) -> bool {
        matches!(self.code, Code::Extension(_))
    }
}

/// The search path of one interpreter.
pub struct Finder<'a> {
    rootfs: &'a Rootfs,
    python: &'a Python,
    version: (u32, u32),
    /// `None` where it is zipped, frozen or absent.
    pub standard_library: Option<PathBuf>,
    /// `sys.path`.
    pub path: Vec<PathBuf>,
}

impl<'a> Finder<'a> {
    pub fn new(rootfs: &'a Rootfs, python: &'a Python, version: (u32, u32)) -> Self {
        let standard_library = python
            .standard_library(rootfs)
            .filter(|folder| rootfs.exists(folder.join("os.py")));
        let (first_sites, sites) = python.sites.split_at(python.sites_from_variable);
        let mut path = first_sites.to_vec();
        if let Some(folder) = &standard_library {
            let zipped = folder
                .with_file_name(python.folder_name().unwrap_or_default().replace('.', "") + ".zip");
            path.extend(rootfs.canonical(zipped));
            path.push(folder.clone());
            path.push(folder.join("lib-dynload"));
        }
        path.extend_from_slice(sites);
        for (target, file) in &python.linked {
            if file
                .extension()
                .is_some_and(|ending| ending == "pth" || ending == "egg-link")
            {
                path.push(target.clone());
            }
        }
        Self {
            rootfs,
            python,
            version,
            standard_library,
            path,
        }
    }

    pub fn top_level(&self, name: &str) -> Option<Found> {
        // A plain folder, such as /sys, does not hide a module of the interpreter's own.
        if let Some(found) = self.in_folders(&self.path, name)
            && !(matches!(found.code, Code::Nothing) && self.is_inside_the_interpreter(name))
        {
            return Some(found);
        }
        if self.is_inside_the_interpreter(name) {
            return Some(Found {
                code: Code::Unreadable,
                folders: Vec::new(),
            });
        }
        // The hook of an editable install maps the name to its own folder or file.
        let mut targets = self.python.linked.iter().map(|(target, _)| target);
        let target = targets.find(|target| target.ends_with(name))?;
        self.in_folders(&[target.parent()?.into()], name)
    }

    /// Where a module is, if no package on the way changes its own search path.
    pub fn dotted(&self, dotted: &str) -> Option<Found> {
        let mut names = dotted.split('.');
        let mut found = self.top_level(names.next()?)?;
        for name in names {
            found = self.in_folders(&found.folders, name)?;
        }
        Some(found)
    }

    pub fn in_folders(&self, folders: &[PathBuf], name: &str) -> Option<Found> {
        let mut portions = Vec::new();
        for folder in folders {
            let Some(id) = self.rootfs.find(folder) else {
                continue;
            };
            if self.rootfs.child(id, name.as_ref()).is_some() {
                let package = folder.join(name);
                if let Some(package_id) = self.rootfs.find(&package)
                    && self.rootfs[package_id].is_directory()
                {
                    if let Some(code) = self.code(&package, package_id, "__init__") {
                        return Some(Found {
                            code,
                            folders: vec![package],
                        });
                    }
                    portions.push(package);
                }
            }
            if let Some(code) = self.code(folder, id, name) {
                return Some(Found {
                    code,
                    folders: Vec::new(),
                });
            }
        }
        if portions.is_empty() {
            return None;
        }
        Some(Found {
            code: Code::Nothing,
            folders: portions,
        })
    }

    /// An extension comes before source, and source before bytecode.
    fn code(&self, folder: &Path, id: Id, name: &str) -> Option<Code> {
        let start = format!("{name}.");
        let mut code = None;
        for file in self.rootfs.names_starting_with(id, &start) {
            let suffix = &file[start.len()..];
            let path = folder.join(file);
            if self.is_extension_suffix(suffix) {
                return Some(
                    Binary::at(self.rootfs, &path).map_or(Code::Unreadable, Code::Extension),
                );
            } else if suffix == "py" && self.rootfs.is_file(&path) {
                code = Some(Code::Source(path));
            } else if suffix == "pyc" || (suffix.starts_with("cpython-") && suffix.ends_with(".so"))
            {
                code.get_or_insert(Code::Unreadable);
            }
        }
        code
    }

    /// Whether this Python loads a file with this ending, after the first dot, as an extension module.
    fn is_extension_suffix(&self, suffix: &str) -> bool {
        // Python 3.15 adds `abi3t.so` and `abi3-PLATFORM.so`.
        let is_new_stable =
            self.version >= (3, 15) && suffix.starts_with("abi3") && suffix.ends_with(".so");
        let abi = Abi::of_module(&format!(".{suffix}")).filter(|_| suffix.ends_with(".so"));
        matches!(suffix, "so" | "abi3.so")
            || is_new_stable
            || (abi.is_some() && abi == self.python.abi())
    }

    pub fn is_inside_the_interpreter(&self, name: &str) -> bool {
        let mut groups = NATIVE_MODULES.group.iter();
        let Some(group) =
            groups.find(|group| group.names.split_whitespace().any(|known| known == name))
        else {
            return false;
        };
        let is_removed = group
            .removed_in
            .is_some_and(|version| self.version >= version);
        let is_left_out = group.is_optional && self.has_a_file_for_each_native_module();
        !(is_removed || is_left_out)
    }

    /// True for a default build. Debian's and the standalone builds link most modules into the interpreter.
    fn has_a_file_for_each_native_module(&self) -> bool {
        let Some(folder) = &self.standard_library else {
            return false;
        };
        self.in_folders(&[folder.join("lib-dynload")], "_struct")
            .is_some()
    }

    /// Whether something on the path could hold any module: a zip file, an egg, or a standard library that was not seen.
    pub fn has_blind_spot(&self) -> bool {
        self.standard_library.is_none() || self.path.iter().any(|entry| self.rootfs.is_file(entry))
    }

    pub fn has_linked_folders(&self) -> bool {
        !self.python.linked.is_empty()
    }

    pub fn is_standard(&self, file: &Path) -> bool {
        let is_in_a_site = self.python.sites.iter().any(|site| file.starts_with(site));
        !is_in_a_site
            && self
                .standard_library
                .as_ref()
                .is_some_and(|folder| file.starts_with(folder))
    }
}

#[derive(Deserialize)]
struct NativeModules {
    group: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    names: String,
    #[serde(default)]
    is_optional: bool,
    removed_in: Option<(u32, u32)>,
}

static NATIVE_MODULES: LazyLock<NativeModules> = table!("python_standard.toml");
