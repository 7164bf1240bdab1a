//! Follows what Python code does as it is imported, without running it.
//!
//! It is an interpreter in which most values are unknown. A branch whose condition is known is taken or skipped. Where
//! the condition is unknown, both are walked, and nothing that fails in them counts. So it reports only failures that
//! certainly happen, and says nothing of code that is too dynamic.

mod attributes;
mod builtins;
mod calls;
mod definitions;
mod dynamic_modules;
mod effects;
mod exception;
mod expressions;
mod handlers;
mod import_statements;
mod importing;
mod items;
mod libraries;
mod methods;
mod module;
mod operators;
mod parse_ahead;
mod patches;
mod paths;
mod search_path;
mod stack;
mod standard;
mod stars;
mod statements;
mod unseen_writes;
mod value;
mod walker;
mod world;

use std::path::{Path, PathBuf};

use tracing::debug;
use walker::{Execution, Flow, STEPS_OF_A_MODULE, Stop, Walker};
pub use world::Observed;
use world::World;

use super::failure::Traceback;
use super::finder::Code;
use super::interpreters::Python;
use super::site_folders::is_code;
use crate::analysis::context::Context;
use crate::formats::python::line_at;

/// What an interpreter is asked to run.
pub enum MainCode<'a> {
    Script(PathBuf),
    /// `-m`.
    Module(&'a str),
    /// `-c`.
    Text(&'a str),
}

/// One Python's imports. They share their modules, so that each file is read once.
pub struct ImportWalk<'a> {
    walker: Walker<'a>,
}

impl<'a> ImportWalk<'a> {
    /// Runs what Python runs at its start. Returns `None` for a Python 2, and for packages that have no interpreter.
    pub fn start(context: &'a Context<'a>, python: &'a Python) -> Option<Self> {
        let (Some(_), Some(version @ (3, _))) = (&python.interpreter, python.version) else {
            debug!(
                "no import under {} is followed, since it has no Python 3",
                python.prefix.display()
            );
            return None;
        };
        let walker = Walker::new(World::new(context, python, version), context.threads);
        let mut walk = Self { walker };
        walk.run_site_hooks(python);
        Some(walk)
    }

    /// Runs the code of `.pth` files and `sitecustomize`. A failure there does not count, since Python prints it and
    /// goes on.
    fn run_site_hooks(&mut self, python: &Python) {
        let rootfs = self.walker.world.rootfs;
        for site in &python.sites[python.sites_from_variable..] {
            // The finder knows namespace packages without their `-nspkg.pth`.
            for name in rootfs
                .names_in(site)
                .filter(|name| name.ends_with(".pth") && !name.ends_with("-nspkg.pth"))
            {
                let text = rootfs.text(site.join(&*name)).unwrap_or_default();
                for line in text.lines().filter(|line| is_code(line)) {
                    self.attempt(|walker| {
                        let hook = walker.add("site", Vec::new());
                        walker.run_text(hook, line.into())
                    });
                    self.keep_lost_search_path();
                }
            }
        }
        self.import("sitecustomize");
        self.keep_lost_search_path();
    }

    /// Makes an unknown edit of `sys.path` by the code that has just run count for every later import.
    fn keep_lost_search_path(&mut self) {
        self.walker.world.has_unknown_path |= self.walker.has_lost_search_path();
    }

    /// Whether the module has a file, or a folder, that an import would find.
    pub fn can_find(&self, dotted: &str) -> bool {
        let found = self.walker.world.finder.dotted(dotted);
        found.is_some_and(|found| !matches!(found.code, Code::Nothing))
    }

    /// Follows the import of a module, and returns its failure if it certainly has one.
    pub fn import(&mut self, dotted: &str) -> Option<Traceback> {
        self.attempt(|walker| walker.import(dotted).map(drop))
    }

    /// Follows a program, and returns its failure if it certainly has one. `first_folders` go before the search path,
    /// and `None` among them stands for a folder that is unknown.
    pub fn run(
        &mut self,
        program: &MainCode,
        first_folders: &[Option<PathBuf>],
    ) -> Option<Traceback> {
        let world = &mut self.walker.world;
        let usual_path = world.finder.path.clone();
        let usual_front = world.front_folders.clone();
        let had_unknown_path = world.has_unknown_path;
        world
            .front_folders
            .splice(0..0, first_folders.iter().flatten().cloned());
        world
            .finder
            .path
            .splice(0..0, first_folders.iter().flatten().cloned());
        world.has_unknown_path |= first_folders.contains(&None);
        let failure = self.attempt(|walker| match program {
            MainCode::Script(file) => run_main(walker, file, ""),
            MainCode::Module(dotted) => run_module(walker, dotted),
            MainCode::Text(text) => {
                let main = walker.add("__main__", Vec::new());
                walker.run_text(main, (*text).into())
            }
        });
        self.walker.world.finder.path = usual_path;
        self.walker.world.front_folders = usual_front;
        self.walker.world.has_unknown_path = had_unknown_path;
        failure
    }

    /// Runs code as a fresh Python would, and returns the exception that certainly ends it.
    fn attempt(&mut self, code: impl FnOnce(&mut Walker) -> Flow) -> Option<Traceback> {
        let walker = &mut self.walker;
        walker.ahead.clear();
        walker.prompt = walker.add("__main__", Vec::new());
        walker.run = Execution {
            module: walker.prompt,
            is_certainly_imported: true,
            steps_left: STEPS_OF_A_MODULE,
            ..Execution::default()
        };
        walker.run.frame.module = walker.prompt;
        let Err(Stop::Raise(exception)) = code(walker) else {
            return None;
        };
        let origin = &exception.origin;
        let line = walker
            .source(origin.module)
            .map(|source| line_at(&source, origin.offset));
        let module = &walker.modules[origin.module];
        Some(Traceback {
            cause: origin.cause.clone(),
            module: module.name.to_string(),
            place: module.file.clone().zip(line),
        })
    }

    /// Ends the walk, and returns what it has seen apart from failures.
    pub fn finish(mut self) -> Observed {
        let world = &mut self.walker.world;
        world.observed.has_numpy_2 = world.has_numpy_2();
        std::mem::take(&mut world.observed)
    }
}

/// Runs a file as `__main__`. Its relative imports start from `package`.
fn run_main(walker: &mut Walker, file: &Path, package: &str) -> Flow {
    let main = walker.add("__main__", Vec::new());
    walker.modules[main].run_from = Some(package.into());
    walker.run_file(main, file.into())
}

/// Does what `python -m` does: runs a module, or a package's `__main__`.
fn run_module(walker: &mut Walker, dotted: &str) -> Flow {
    let (package, name) = dotted.rsplit_once('.').unwrap_or(("", dotted));
    let found = if package.is_empty() {
        walker.world.finder.top_level(name)
    } else {
        let parent = walker.import(package)?;
        walker.find_submodule(parent, name)
    };
    match found {
        Some(found) if !found.folders.is_empty() && name != "__main__" => {
            run_module(walker, &format!("{dotted}.__main__"))
        }
        Some(found) => match found.code {
            Code::Source(file) => run_main(walker, &file, package),
            _ => Ok(()),
        },
        None => walker.import(dotted).map(drop),
    }
}
