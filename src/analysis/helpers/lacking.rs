//! Which installed packages lack a program that they call, and how much that matters to the job.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::job_code::JobCode;
use super::table::{GpuCondition, HelperUser, Reliance, TABLE, Tool};
use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::gpu::software::vendor_in_use;
use crate::analysis::index::{Index, is_in_a_cache};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::analysis::python::requirements::required_names;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::lookup::find_program;
use crate::analysis::startup::trace::Startup;
use crate::cluster::vendor::Vendor;

/// The one need that is neither a program nor a row of the table.
pub const PYTHON_HEADERS: &str = "Python.h";

/// A package that lacks some of the tools that it calls.
pub struct Lack<'c> {
    pub row: &'static HelperUser,
    /// `None` for an R package.
    pub package: Option<&'c Package>,
    pub missing: Vec<&'static str>,
    pub demand: Demand,
}

impl<'c> Lack<'c> {
    pub fn all(context: &'c Context) -> Vec<Self> {
        let mut lacks = Vec::new();
        for row in &TABLE.user {
            if row
                .r_package
                .as_ref()
                .is_some_and(|name| Index::of(context).has_r_package(name))
            {
                lacks.extend(Self::of(context, row, None));
            }
            for python in Python::all(context).iter().filter(|python| python.is_used) {
                let installed = |name: &String| Packages::of(context).installed(python, name);
                if let Some(package) = row.packages.iter().find_map(installed)
                    && !row
                        .unless_installed
                        .iter()
                        .any(|name| installed(name).is_some())
                {
                    lacks.extend(Self::of(context, row, Some((python, package))));
                }
            }
        }
        lacks
    }

    fn of(
        context: &'c Context,
        row: &'static HelperUser,
        installed: Option<(&Python, &'c Package)>,
    ) -> Option<Self> {
        if !suits_the_gpus(context, row.gpu)
            || row.unless_set.iter().any(|name| is_set(context, name))
        {
            return None;
        }
        let demand = match installed {
            Some((python, package)) => demand_in_python(context, row, python, package),
            None => demand_in_r(context, row),
        };
        if demand == Demand::Optional && row.reliance == Reliance::Rare {
            return None;
        }
        let python = installed.map(|(python, _)| python);
        let missing: Vec<&str> = row
            .needs
            .iter()
            .map(String::as_str)
            .filter(|need| !has(context, python, need))
            .collect();
        let package = installed.map(|(_, package)| package);
        (!missing.is_empty()).then_some(Self {
            row,
            package,
            missing,
            demand,
        })
    }
}

fn suits_the_gpus(context: &Context, condition: Option<GpuCondition>) -> bool {
    let Some(condition) = condition else {
        return true;
    };
    // A package that compiles all its GPU code as it runs has none that would show a vendor.
    let vendor = vendor_in_use(context).or_else(|| {
        context
            .site
            .gpus()
            .first()
            .map(|gpu| gpu.vendor())
            .filter(|_| condition != GpuCondition::None)
    });
    match condition {
        GpuCondition::Any => vendor.is_some(),
        GpuCondition::Nvidia => vendor == Some(Vendor::Nvidia),
        GpuCondition::None => vendor.is_none(),
    }
}

/// Works out how much the job needs the part of a package that calls the tools.
fn demand_in_python(
    context: &Context,
    row: &HelperUser,
    python: &Python,
    package: &Package,
) -> Demand {
    let code = JobCode::of(context);
    let index = Python::all(context)
        .iter()
        .position(|other| other.command == python.command);
    let imported = index.and_then(|index| code.imports(index, &row.module));
    let packages = Packages::of(context);
    if row.reliance == Reliance::Import {
        let is_requested = !packages
            .visible_to(python)
            .any(|(_, other)| required_names(context, other).contains(&package.name));
        return if is_requested {
            Demand::Certain
        } else {
            imported.unwrap_or(Demand::Optional)
        };
    }
    let is_used =
        imported.is_some() && (row.uses.is_empty() || row.uses.iter().any(|name| code.names(name)));
    let has_a_user = row
        .used_by
        .iter()
        .any(|name| packages.installed(python, name).is_some());
    if is_used
        || has_a_user
        || (row.reliance == Reliance::Whole && is_requested(context, python, package))
    {
        return Demand::Likely;
    }
    Demand::Optional
}

/// Whether a package was installed for its own sake, or for one that was: no other package requires that.
fn is_requested(context: &Context, python: &Python, package: &Package) -> bool {
    let mut required = HashSet::new();
    let mut users = Vec::new();
    for (_, other) in Packages::of(context).visible_to(python) {
        let names = required_names(context, other);
        if names.contains(&package.name) {
            users.push(&other.name);
        }
        required.extend(names);
    }
    users.is_empty() || users.iter().any(|user| !required.contains(*user))
}

fn demand_in_r(context: &Context, row: &HelperUser) -> Demand {
    let name = row.r_package.as_deref().unwrap_or_default();
    let uses_it =
        |text: &String| text.contains(name) && row.uses.iter().any(|word| text.contains(word));
    if JobCode::of(context).r_texts.iter().any(uses_it) {
        Demand::Likely
    } else {
        Demand::Optional
    }
}

/// Whether the image has a tool in any of the ways that the table lists.
fn has(context: &Context, python: Option<&Python>, need: &str) -> bool {
    if need == PYTHON_HEADERS {
        return python.is_none_or(|python| python.has_headers(context.rootfs));
    }
    if find_for_the_job(context, need).is_some() {
        return true;
    }
    TABLE.tool.get(need).is_some_and(|tool| {
        tool.alternatives
            .iter()
            .any(|name| find_for_the_job(context, name).is_some())
            || tool.variables.iter().any(|name| is_set(context, name))
            || has_a_file_of(context, tool)
    })
}

/// Finds a program on the image's PATH, or on one that a start-up script or the job sets.
pub fn find_for_the_job(context: &Context, name: &str) -> Option<PathBuf> {
    let startup = Startup::of(context);
    let paths: Vec<_> = startup
        .invocations
        .iter()
        .map(|start| start.variable("PATH").as_search_path())
        .collect();
    let folders = paths
        .iter()
        .flat_map(|path| path.iter())
        .map(Path::new)
        .chain(startup.added_to_path());
    find_program(context, name).or_else(|| {
        folders
            .map(|folder| folder.join(name))
            .find(|path| context.rootfs.is_file(path))
    })
}

/// Whether the image or one of its start-up scripts gives a variable a value.
fn is_set(context: &Context, name: &str) -> bool {
    let startup = Startup::of(context);
    Environment::of(context)
        .get(name)
        .is_some_and(|value| !value.is_empty())
        || startup
            .set_by_entrypoint
            .iter()
            .any(|change| change.name == name)
        || startup.invocations.iter().any(|start| {
            start
                .variable(name)
                .likely()
                .is_some_and(|value| !value.is_empty())
        })
}

/// Whether one of a tool's files is anywhere that its users search, or the site binds a CUDA toolkit.
fn has_a_file_of(context: &Context, tool: &Tool) -> bool {
    if tool.files.is_empty() {
        return false;
    }
    let mut is_found = context
        .site
        .binds
        .iter()
        .any(|folder| folder.contains("cuda"));
    context.rootfs.walk_all(|path, _| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let is_it = |file: &String| {
            name.strip_prefix(file.as_bytes())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(b"."))
        };
        // Triton keeps copies for its own use.
        is_found = is_found
            || (tool.files.iter().any(is_it)
                && !path.iter().any(|folder| folder == "triton")
                && !is_in_a_cache(context.rootfs, path));
    });
    is_found
}
