//! Hands everything that can be started to the loader, and gathers what goes wrong.

mod outcome;
mod providers;
mod unit;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

pub use outcome::{AffectedFile, LoadOutcome, UnmetVersion};
pub use unit::{Demand, Owner, THE_COMMAND};
use unit::{EntryPoint, Impact, Launch, Unit};

use super::context::Context;
use super::index::Binary;
use super::linker::{Closure, Load, MissingLibrary, Problems, Process, Via, without_libc};
use crate::analysis::shell::value::SearchPath;
use crate::image::rootfs::tree::Id;

/// The result of starting every program and opening every library that something is known to open.
#[derive(Default)]
pub struct Loading {
    pub outcomes: Vec<LoadOutcome>,
    /// Each entry point and each library that one loads, by canonical path.
    pub loaded: BTreeMap<PathBuf, (Binary, Via)>,
    /// For each of those files, the highest demand of any entry point that loads it.
    demands: HashMap<Id, Demand>,
}

impl Loading {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::load_everything)
    }

    /// Returns the highest demand of any entry point that loads this file, or `Optional` if none does.
    pub fn demand_of(&self, binary: &Binary) -> Demand {
        self.demands
            .get(&binary.id)
            .copied()
            .unwrap_or(Demand::Optional)
    }

    fn load_everything(context: &Context) -> Self {
        let mut session = Session {
            context,
            loading: Self::default(),
            started: HashMap::new(),
            loaders: HashMap::new(),
            recorded: HashSet::new(),
            finished: Vec::new(),
        };
        for launch in providers::launches(context) {
            match launch {
                Launch::Start {
                    program,
                    library_path,
                } => session.start(&program, library_path),
                Launch::Open { process, units } => session.open_all(*process, &units),
            }
        }
        session.loading
    }
}

/// What programs must have in common to be started by one process.
#[derive(PartialEq, Eq, Hash)]
struct LoaderKey {
    loader: Option<String>,
    machine: u16,
    library_path: SearchPath,
    /// The program's folder, where LD_LIBRARY_PATH may use `$ORIGIN`.
    origin: Option<PathBuf>,
}

struct Session<'a> {
    context: &'a Context<'a>,
    loading: Loading,
    /// The programs that have an outcome already, each with its LD_LIBRARY_PATH.
    started: HashMap<(Id, SearchPath), Demand>,
    loaders: HashMap<LoaderKey, Option<Process<'a>>>,
    /// The closures whose libraries have been recorded, each with the demand that they were recorded under.
    recorded: HashSet<(*const Closure, Demand)>,
    /// The processes that are done. They are kept, with their closures, so that no address in `recorded` is used twice.
    finished: Vec<Process<'a>>,
}

impl<'a> Session<'a> {
    /// Starts a program and records the outcome, unless it was started before with the same LD_LIBRARY_PATH and at
    /// least this demand.
    fn start(&mut self, program: &EntryPoint, library_path: SearchPath) {
        let binary = &program.binary;
        let demand = program.impact.demand;
        let key = (binary.id, library_path.clone());
        if self.started.get(&key) >= Some(&demand) {
            return;
        }
        self.started.insert(key, demand);
        let load = self.load_program(binary, &library_path);
        // If no command is known to start the program, its libraries do not count as needed.
        if demand > Demand::Optional {
            self.record_load(&load, demand);
        }
        let mut outcome = LoadOutcome::new(Owner::Program, binary.path.display().to_string());
        outcome.add_loads(vec![(program, load)]);
        self.loading.outcomes.push(outcome);
    }

    /// Loads a program in a process that it shares with all programs that have the same `LoaderKey`.
    fn load_program(&mut self, program: &Binary, library_path: &SearchPath) -> Load {
        let context = self.context;
        let mut key = LoaderKey {
            loader: program.elf.interpreter.clone(),
            machine: program.elf.machine,
            library_path: library_path.clone(),
            origin: None,
        };
        if library_path.folders.contains('$') {
            key.origin = program.path.parent().map(Into::into);
        }
        match self
            .loaders
            .entry(key)
            .or_insert_with(|| Process::before_start(context, program, library_path))
        {
            Some(process) => process.open(program),
            None => without_libc(context, program),
        }
    }

    /// Opens the entry points of each unit in one process, and records an outcome for each unit.
    fn open_all(&mut self, process: Process<'a>, units: &[Unit]) {
        for unit in units {
            let mut outcome = LoadOutcome::new(unit.owner, unit.title.clone());
            let mut loads = Vec::new();
            for entry_point in &unit.entry_points {
                if process.is_native(&entry_point.binary) {
                    let load = process.open(&entry_point.binary);
                    self.record_load(&load, entry_point.impact.demand);
                    loads.push((entry_point, load));
                }
            }
            outcome.add_loads(loads);
            for absent in &unit.absent {
                let problems = Problems {
                    libraries: vec![MissingLibrary::new(&absent.name, &absent.opened_by)],
                    ..Problems::default()
                };
                outcome.add(&problems, &absent.opened_by, &absent.impact);
            }
            self.add_versions_of_others(&mut outcome, &process, unit);
            self.loading.outcomes.push(outcome);
        }
        self.finished.push(process);
    }

    /// Adds the missing symbol versions of a unit's other files. Their missing libraries are not reported: the code
    /// that opens such a file may load those by hand first, but cannot give a library a version.
    fn add_versions_of_others(&self, outcome: &mut LoadOutcome, process: &Process, unit: &Unit) {
        let is_all_there_is = unit.entry_points.is_empty();
        let demand = if is_all_there_is {
            Demand::Certain
        } else {
            Demand::Likely
        };
        let impact = Impact::new(demand, "loading fails");
        let mut listed = HashSet::new();
        for other in &unit.others {
            if !process.is_native(other) || self.loading.loaded.contains_key(&other.path) {
                continue;
            }
            let load = process.open(other);
            let mut problems = Problems {
                versions: load.own.versions,
                ..Problems::default()
            };
            if listed.insert(Rc::as_ptr(&load.closure)) {
                problems
                    .versions
                    .extend_from_slice(&load.closure.problems.versions);
            }
            outcome.add(&problems, &other.path, &impact);
        }
    }

    /// Records the opened file and its libraries as loaded with this demand.
    fn record_load(&mut self, load: &Load, demand: Demand) {
        if let Some(binary) = &load.opened {
            self.record(binary, Via::Opened, demand);
        }
        if !load.closure.objects.is_empty()
            && self.recorded.insert((Rc::as_ptr(&load.closure), demand))
        {
            for object in &load.closure.objects {
                self.record(&object.binary, object.via, demand);
            }
        }
    }

    /// Records one file as loaded, and raises its demand if this one is higher.
    fn record(&mut self, binary: &Binary, via: Via, demand: Demand) {
        let most = self.loading.demands.entry(binary.id).or_insert(demand);
        *most = demand.max(*most);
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
