//! Hands everything that can be started to the loader, and gathers what goes wrong.

mod outcome;
mod providers;
mod unit;

pub use outcome::{LoadOutcome, UnmetVersion, Victim};
pub use unit::{Demand, Owner};

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::context::Context;
use super::index::Binary;
use super::linker::{Closure, Load, MissingLibrary, Problems, Process, Via};
use crate::image::rootfs::tree::Id;
use unit::{EntryPoint, Launch, Stake, Unit};

/// What came of starting every program and opening every library that something is known to open.
#[derive(Default)]
pub struct Loading {
    pub outcomes: Vec<LoadOutcome>,
    /// Each entry point and each library that one loads, by canonical path.
    pub loaded: BTreeMap<PathBuf, (Binary, Via)>,
    /// The most that any entry point needs each of those.
    demands: HashMap<Id, Demand>,
}

impl Loading {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::load_everything)
    }

    /// The most that any entry point needs this file.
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
        };
        for launch in providers::launches(context) {
            match launch {
                Launch::Start {
                    program,
                    library_path,
                } => session.start(&program, library_path),
                Launch::Open { process, units } => session.open_all(&process, &units),
            }
        }
        session.loading
    }
}

/// The closures of one process whose libraries are recorded, each with the demand under which they were.
///
/// The process keeps them alive, so no address is used twice.
type Recorded = HashSet<(*const Closure, Demand)>;

struct Session<'a> {
    context: &'a Context<'a>,
    loading: Loading,
    /// The programs that have an outcome already, each with its LD_LIBRARY_PATH.
    started: HashMap<(Id, String), Demand>,
}

impl Session<'_> {
    fn start(&mut self, program: &EntryPoint, library_path: String) {
        let binary = &program.binary;
        let key = (binary.id, library_path);
        if self.started.get(&key) >= Some(&program.stake.demand) {
            return;
        }
        let (_, load) = Process::start(self.context, binary, &key.1);
        self.started.insert(key, program.stake.demand);
        let mut outcome = LoadOutcome::new(Owner::Program, binary.path.display().to_string());
        self.add_loads(&mut outcome, vec![(program, load)], &mut Recorded::new());
        self.loading.outcomes.push(outcome);
    }

    fn open_all(&mut self, process: &Process, units: &[Unit]) {
        let mut recorded = Recorded::new();
        for unit in units {
            let mut outcome = LoadOutcome::new(unit.owner, unit.title.clone());
            let mut loads = Vec::new();
            for entry_point in &unit.entry_points {
                if process.is_native(&entry_point.binary) {
                    loads.push((entry_point, process.open(&entry_point.binary)));
                }
            }
            self.add_loads(&mut outcome, loads, &mut recorded);
            for absent in &unit.absent {
                let problems = Problems {
                    libraries: vec![MissingLibrary::new(&absent.name, &absent.opened_by)],
                    ..Problems::default()
                };
                outcome.add(&problems, &absent.opened_by, &absent.stake);
            }
            self.add_versions_of_others(&mut outcome, process, unit);
            self.loading.outcomes.push(outcome);
        }
    }

    /// The problems of a closure are listed once, for the entry point that is needed most.
    fn add_loads(
        &mut self,
        outcome: &mut LoadOutcome,
        mut loads: Vec<(&EntryPoint, Load)>,
        recorded: &mut Recorded,
    ) {
        loads.sort_by_key(|(entry_point, _)| Reverse(entry_point.stake.demand));
        let mut listed = HashSet::new();
        for (EntryPoint { binary, stake }, load) in &loads {
            self.record(binary, Via::Opened, stake.demand);
            outcome.add(&load.own, &binary.path, stake);
            let closure = Rc::as_ptr(&load.closure);
            if listed.insert(closure) {
                outcome.add(&load.closure.problems, &binary.path, stake);
                outcome.needs_preloading |= load.closure.needs_preloading;
            }
            if recorded.insert((closure, stake.demand)) {
                for object in &load.closure.objects {
                    self.record(&object.binary, object.via, stake.demand);
                }
            }
        }
    }

    /// Whoever opens such a file may have loaded its libraries by hand, but cannot give them a version.
    fn add_versions_of_others(&self, outcome: &mut LoadOutcome, process: &Process, unit: &Unit) {
        let is_all_there_is = unit.entry_points.is_empty();
        let demand = if is_all_there_is {
            Demand::Certain
        } else {
            Demand::Likely
        };
        let stake = Stake::new(demand, "loading fails");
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
            outcome.add(&problems, &other.path, &stake);
        }
    }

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
