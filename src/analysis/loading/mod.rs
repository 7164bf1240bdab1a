//! Hands everything that can be started to the loader, and gathers what goes wrong.

mod outcome;
mod providers;
mod unit;

pub use outcome::{LoadOutcome, Missing, UnmetVersion};
pub use unit::Owner;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::context::Context;
use super::image_libc::image_libc;
use super::index::Binary;
use super::linker::libc::{Flavour, Libc};
use super::linker::{Closure, Load, MissingLibrary, Problems, Process, Via};
use providers::PROVIDERS;
use unit::{Launch, Unit};

#[derive(Default)]
pub struct Loading {
    pub outcomes: Vec<LoadOutcome>,
    /// Each library that an entry point loads, by canonical path.
    pub loaded: BTreeMap<PathBuf, (Binary, Via)>,
}

impl Loading {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::load_everything)
    }

    fn load_everything(context: &Context) -> Self {
        let mut session = Session {
            context,
            loading: Self::default(),
            started: HashSet::new(),
            recorded: Vec::new(),
            is_recorded: HashSet::new(),
        };
        for launch in PROVIDERS.iter().flat_map(|provide| provide(context)) {
            session.launch(&launch);
        }
        session.loading
    }
}

struct Session<'a> {
    context: &'a Context<'a>,
    /// The programs that have an outcome already.
    started: HashSet<PathBuf>,
    loading: Loading,
    /// Kept alive, so that no later closure gets the address of one in `is_recorded`.
    recorded: Vec<Rc<Closure>>,
    is_recorded: HashSet<*const Closure>,
}

impl<'a> Session<'a> {
    /// Returns the process as it is once the program has started.
    fn program(&mut self, program: &Binary) -> Option<Process<'a>> {
        let rootfs = self.context.rootfs;
        let mut process = Libc::of_program(rootfs, &program.elf)
            .map(|libc| Process::new(self.context, libc, Some(program)));
        let mut load = Load {
            own: Problems::default(),
            closure: Rc::default(),
        };
        if let Some(process) = &mut process {
            load = process.start(program);
        } else if let Some(loader) = &program.elf.interpreter {
            let name = if rootfs.exists(loader) {
                "libc.so.6".into()
            } else {
                loader.clone()
            };
            load.own.libraries.push(MissingLibrary {
                needed_by: program.path.clone(),
                name,
                unusable: None,
            });
        }
        if self.started.insert(program.path.clone()) {
            let outcome = self.outcome(
                Owner::Program,
                program.path.display().to_string(),
                &[(program, load)],
            );
            self.loading.outcomes.push(outcome);
        }
        process
    }

    fn launch(&mut self, launch: &Launch) {
        let context = self.context;
        let started = launch
            .program
            .as_ref()
            .and_then(|program| self.program(program));
        let bare = || Some(Process::new(context, image_libc(context)?.clone(), None));
        let Some(mut process) = started.or_else(bare) else {
            return;
        };
        process.allow_preloading_from(&launch.preloadable);
        for unit in &launch.units {
            self.open(&process, unit);
        }
    }

    fn open(&mut self, process: &Process, unit: &Unit) {
        let Unit {
            owner,
            title,
            entry_points: modules,
            others,
        } = unit;
        let libc = process.libc();
        let is_native = |binary: &&Binary| {
            binary.elf.can_load(&libc.library.elf)
                && Flavour::of(&binary.elf).is_none_or(|own| own == libc.flavour)
        };
        let loads: Vec<_> = modules
            .iter()
            .filter(is_native)
            .map(|module| (module, process.open(module)))
            .collect();
        let mut outcome = self.outcome(*owner, title.clone(), &loads);
        outcome.entry_points = modules.len();
        let mut seen = HashSet::new();
        for other in others
            .iter()
            .filter(is_native)
            .filter(|other| !self.loading.loaded.contains_key(&other.path))
        {
            let load = process.open(other);
            let mut versions = load.own.versions;
            if seen.insert(Rc::as_ptr(&load.closure)) {
                versions.extend(load.closure.problems.versions.iter().cloned());
            }
            outcome
                .unmet
                .extend(versions.into_iter().map(|version| UnmetVersion {
                    version,
                    is_certain: modules.is_empty(),
                }));
        }
        self.loading.outcomes.push(outcome);
    }

    fn outcome(&mut self, owner: Owner, title: String, loads: &[(&Binary, Load)]) -> LoadOutcome {
        let mut outcome = LoadOutcome {
            owner,
            title,
            entry_points: loads.len(),
            missing: Vec::new(),
            unmet: Vec::new(),
            needs_preloading: false,
        };
        let mut users: Vec<(&Rc<Closure>, Vec<PathBuf>)> = Vec::new();
        let mut positions = std::collections::HashMap::new();
        for (entry_point, load) in loads {
            self.record(entry_point, Via::Opened);
            outcome.add(&load.own, vec![entry_point.path.clone()]);
            let position = *positions
                .entry(Rc::as_ptr(&load.closure))
                .or_insert(users.len());
            if position == users.len() {
                users.push((&load.closure, Vec::new()));
            }
            users[position].1.push(entry_point.path.clone());
        }
        for (closure, entry_points) in users {
            outcome.add(&closure.problems, entry_points);
            outcome.needs_preloading |= closure.needs_preloading;
            if self.is_recorded.insert(Rc::as_ptr(closure)) {
                self.recorded.push(closure.clone());
                for object in &closure.objects {
                    self.record(&object.binary, object.via);
                }
            }
        }
        outcome
    }

    fn record(&mut self, binary: &Binary, via: Via) {
        let real = self
            .context
            .rootfs
            .canonical(&binary.path)
            .unwrap_or_default();
        self.loading
            .loaded
            .entry(real)
            .or_insert_with(|| (binary.clone(), via));
    }
}
