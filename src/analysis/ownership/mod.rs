//! Which package manager installed a program, and whether anyone asked for its package.

pub mod conda;
pub mod distribution;
pub mod installing;
mod listing;

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use super::context::Context;
use crate::image::rootfs::tree::Id;

/// Who installed a program.
#[derive(Clone, Copy, PartialEq)]
pub enum Manager {
    /// dpkg, apk or rpm.
    Distribution,
    Conda,
}

/// The package that a program belongs to.
pub struct InstalledPackage {
    pub manager: Manager,
    /// The package's name. Empty where the manager's database is not read.
    pub name: String,
    /// False for one that came only because another depends on it.
    pub is_requested: bool,
}

/// The owners of the programs in `bin` and `sbin` folders. Other files are not looked up.
#[derive(Default)]
pub struct Ownership(HashMap<Id, Rc<InstalledPackage>>);

impl Ownership {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::read)
    }

    /// Returns the package that installed a program, or `None` for one that was copied in, built in place, or
    /// installed by pip.
    pub fn owner(&self, program: Id) -> Option<&InstalledPackage> {
        self.0.get(&program).map(Rc::as_ref)
    }

    fn read(context: &Context) -> Self {
        let mut ownership = Self::default();
        for listed in distribution::packages(context.rootfs) {
            let package = InstalledPackage {
                manager: Manager::Distribution,
                name: listed.name,
                is_requested: listed.is_requested,
            };
            ownership.add(context, package, &listed.programs);
        }
        for listed in conda::packages(context) {
            let package = InstalledPackage {
                manager: Manager::Conda,
                name: listed.name,
                is_requested: listed.is_requested,
            };
            ownership.add(context, package, &listed.programs);
        }
        ownership
    }

    /// Records a package as the owner of its programs. If two packages lead to one file, a requested package wins.
    fn add(&mut self, context: &Context, package: InstalledPackage, programs: &[impl AsRef<Path>]) {
        let package = Rc::new(package);
        for id in programs.iter().filter_map(|path| context.rootfs.find(path)) {
            // A link in one package may lead to another's program.
            let owner = self.0.entry(id).or_insert_with(|| package.clone());
            if package.is_requested {
                *owner = package.clone();
            }
        }
    }
}
