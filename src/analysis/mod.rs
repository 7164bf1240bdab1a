//! Answers that rules share. Each is worked out once, when a rule first asks.

pub mod access;
pub mod env_damage;
pub mod environment;
pub mod gpu;
pub mod history;
pub mod index;
pub mod jax;
pub mod launch;
pub mod linker;
pub mod loading;
pub mod manylinux;
pub mod needs;
pub mod packages;
pub mod python;
pub mod references;
pub mod requirements;
pub mod secrets;
pub mod startup;

use std::cell::OnceCell;

use crate::rootfs::Rootfs;
use crate::site::Site;
use crate::site::policy::Globs;
use crate::subject::Subject;
use linker::libc;

/// What the user asked for that bears on a rule's verdict.
#[derive(Default)]
pub struct Wishes {
    pub keep_env: Globs,
    pub unsafe_fixes: bool,
    pub apply: Vec<String>,
}

impl Wishes {
    pub fn opts_into(&self, rule: &str) -> bool {
        self.unsafe_fixes || self.apply.iter().any(|id| id == rule)
    }
}

pub struct Context<'a> {
    pub subject: &'a Subject,
    pub rootfs: &'a Rootfs,
    pub site: &'a Site,
    pub wishes: &'a Wishes,
    index: OnceCell<index::Index>,
    environment: OnceCell<environment::Environment>,
    startup: OnceCell<startup::Startup>,
    pythons: OnceCell<Vec<python::Python>>,
    packages: OnceCell<packages::Packages>,
    libc: OnceCell<Option<libc::Libc>>,
    loading: OnceCell<loading::Loading>,
    needs: OnceCell<Vec<needs::Need>>,
    secrets: OnceCell<Vec<secrets::Secret>>,
    history: OnceCell<history::History>,
    references: OnceCell<references::References>,
}

impl<'a> Context<'a> {
    pub fn new(subject: &'a Subject, site: &'a Site, wishes: &'a Wishes) -> Self {
        Self {
            subject,
            rootfs: &subject.rootfs,
            site,
            wishes,
            index: OnceCell::new(),
            environment: OnceCell::new(),
            startup: OnceCell::new(),
            pythons: OnceCell::new(),
            packages: OnceCell::new(),
            libc: OnceCell::new(),
            loading: OnceCell::new(),
            needs: OnceCell::new(),
            secrets: OnceCell::new(),
            history: OnceCell::new(),
            references: OnceCell::new(),
        }
    }

    pub fn index(&self) -> &index::Index {
        self.index.get_or_init(|| index::Index::of(self.rootfs))
    }

    pub fn environment(&self) -> &environment::Environment {
        self.environment.get_or_init(|| environment::Environment::of(self.subject))
    }

    pub fn startup(&self) -> &startup::Startup {
        self.startup.get_or_init(|| startup::Startup::of(self))
    }

    /// The one that the image starts comes first.
    pub fn pythons(&self) -> &[python::Python] {
        self.pythons.get_or_init(|| python::discover(self))
    }

    pub fn packages(&self) -> &[packages::Package] {
        &self.package_index().all
    }

    pub fn package_index(&self) -> &packages::Packages {
        self.packages.get_or_init(|| packages::discover(self))
    }

    /// The packages that are judged for one Python, with their indexes.
    pub fn packages_of(&self, python: usize) -> impl Iterator<Item = (usize, &packages::Package)> {
        let visible = self.package_index().visible_to(&self.pythons()[python]);
        visible.filter(move |(_, package)| package.python() == Some(python))
    }

    pub fn libc(&self) -> Option<&libc::Libc> {
        self.libc.get_or_init(|| libc::Libc::of_image(self)).as_ref()
    }

    pub fn loading(&self) -> &loading::Loading {
        self.loading.get_or_init(|| loading::Loading::of(self))
    }

    pub fn needs(&self) -> &[needs::Need] {
        self.needs.get_or_init(|| needs::collect(self))
    }

    pub fn secrets(&self) -> &[secrets::Secret] {
        self.secrets.get_or_init(|| secrets::find(self.subject))
    }

    pub fn history(&self) -> &history::History {
        self.history.get_or_init(|| history::History::of(self.subject))
    }

    pub fn references(&self) -> &references::References {
        self.references.get_or_init(|| references::References::of(self))
    }

    /// The image's variables, without those that the user said to keep.
    pub fn droppable_variables(&self) -> Vec<(&'a str, &'a str)> {
        let is_required =
            |name: &str| self.site.policy.required_env.iter().any(|entry| entry.split('=').next() == Some(name));
        self.subject
            .env
            .variables()
            .into_iter()
            .filter(|(name, _)| !self.wishes.keep_env.matches(name) && !is_required(name))
            .collect()
    }
}
