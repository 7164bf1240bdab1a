//! Which MPI the job would use, and through which program.

use std::path::PathBuf;

use super::installed::{Mpi, Pmi, known_soname};
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::linker::{Load, Process, Via};
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::trace::Startup;
use crate::cluster::mpi::MpiFamily;

/// The starts of the names of an MPI's own tools and plugins. They need its library too, but are not users of it.
const OWN_FILES: [&str; 9] = [
    "mpi", "libmpi", "libmca_", "mca_", "ompi", "libompi", "osh", "libosh", "IMB-",
];
/// How many programs are loaded in search of one that finds its MPI.
const MOST_USERS: usize = 16;

/// The MPI that the job asks for.
pub struct MpiUse {
    pub soname: &'static str,
    pub family: MpiFamily,
    /// Its index among the image's MPIs. `None` where the image has none by that name.
    installed: Option<usize>,
    /// The file that needs it. `None` where only the library is there.
    pub user: Option<PathBuf>,
    /// What makes that file load the image's library even if another comes first on LD_LIBRARY_PATH.
    pub pin: Option<Pin>,
}

/// A way in which a program looks for its MPI before LD_LIBRARY_PATH.
#[derive(Clone, Copy, PartialEq)]
pub enum Pin {
    Rpath,
    /// mpi4py's wheels look in their environment's `lib` first.
    Mpi4py,
}

impl MpiUse {
    /// Returns the MPI of the job's own programs, else that of any program or module, else any MPI in the image.
    pub fn of<'c>(context: &'c Context) -> Option<&'c Self> {
        let find = |context: &Context| {
            Self::of_the_job(context)
                .or_else(|| Self::of_any_user(context))
                .or_else(|| Self::unused(context))
        };
        context.remember(find).as_ref()
    }

    pub fn installed<'c>(&self, context: &'c Context) -> Option<&'c Mpi> {
        Some(&Mpi::all(context)[self.installed?])
    }

    pub fn pmi(&self, context: &Context) -> Pmi {
        self.installed(context)
            .map_or(Pmi::usual_for(self.family), |mpi| mpi.pmi)
    }

    /// Names the MPI for a message, such as `MPICH 4.0.2`.
    pub fn title(&self, context: &Context) -> String {
        self.installed(context)
            .map_or(self.family.to_string(), Mpi::to_string)
    }

    /// Finds the MPI that one of the job's own programs loads.
    fn of_the_job(context: &Context) -> Option<Self> {
        if Mpi::all(context).is_empty() && !Index::of(context).binaries.iter().any(is_a_user) {
            return None;
        }
        let process = Process::running(context, None)?;
        let invocations = Startup::of(context).invocations.iter();
        invocations.filter(|start| start.is_job).find_map(|start| {
            let real = context.rootfs.canonical(&start.program)?;
            let program = Binary::at(context.rootfs, &real)?;
            Self::in_load(context, &program, &process.open(&program))
        })
    }

    /// Finds the MPI that any program or module loads. mpi4py has a module for each family, so it prefers a user whose
    /// library is in the image, and then one that suits the host's.
    fn of_any_user(context: &Context) -> Option<Self> {
        let binaries = Index::of(context).binaries.iter();
        let mut users = binaries.filter(|binary| is_a_user(binary)).peekable();
        users.peek()?;
        let process = Process::running(context, None)?;
        let uses = users
            .take(MOST_USERS)
            .filter_map(|user| Self::in_load(context, user, &process.open(user)));
        uses.min_by_key(|found| {
            let suits_the_host = context
                .site
                .mpi
                .is_some_and(|host| host.is_like_mpich() == found.family.is_like_mpich());
            (found.installed.is_none(), !suits_the_host)
        })
    }

    /// Returns the image's first MPI, with no file that uses it.
    fn unused(context: &Context) -> Option<Self> {
        let first = Mpi::all(context).first()?;
        Some(Self {
            soname: first.soname,
            family: first.family,
            installed: Some(0),
            user: None,
            pin: None,
        })
    }

    /// Finds the MPI that `first` or one of its libraries needs, and whether it is pinned to the image's copy.
    fn in_load(context: &Context, first: &Binary, load: &Load) -> Option<Self> {
        let objects = &load.closure.objects;
        let mut loaded = [first]
            .into_iter()
            .chain(objects.iter().map(|object| &object.binary));
        let (user, (soname, usual_family)) =
            loaded.find_map(|binary| Some((binary, needed_mpi(binary)?)))?;

        let all = Mpi::all(context);
        let found = load.closure.get(soname).map(|library| library.id);
        let installed = match found {
            Some(id) => all.iter().position(|mpi| mpi.library.id == id),
            None => all.iter().position(|mpi| mpi.soname == soname),
        };
        let is_by_rpath = objects
            .iter()
            .any(|object| Some(object.binary.id) == found && object.via == Via::Rpath);
        let pin = if is_by_rpath {
            Some(Pin::Rpath)
        } else {
            installed.and_then(|index| mpi4py_pin(context, user, &all[index]))
        };
        Some(Self {
            soname,
            family: installed.map_or(usual_family, |index| all[index].family),
            installed,
            user: Some(user.path.clone()),
            pin,
        })
    }
}

fn needed_mpi(binary: &Binary) -> Option<(&'static str, MpiFamily)> {
    binary.elf.needed.iter().find_map(|name| known_soname(name))
}

/// Whether a file needs an MPI and is not one of an MPI's own tools or plugins.
fn is_a_user(binary: &Binary) -> bool {
    let name = binary
        .path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    needed_mpi(binary).is_some() && !OWN_FILES.iter().any(|start| name.starts_with(start))
}

/// Returns the pin of an mpi4py that would choose this MPI from its own environment.
/// `MPI4PY_LIBMPI` overrides that choice.
fn mpi4py_pin(context: &Context, user: &Binary, mpi: &Mpi) -> Option<Pin> {
    let chooses_its_library = context
        .rootfs
        .is_file(user.path.with_file_name("_mpiabi.py"));
    let is_in_its_environment = user.path.starts_with(mpi.library.path.parent()?);
    let is_told = Environment::of(context).get("MPI4PY_LIBMPI").is_some();
    (chooses_its_library && is_in_its_environment && !is_told).then_some(Pin::Mpi4py)
}
