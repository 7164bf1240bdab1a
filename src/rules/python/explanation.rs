//! What a finding says of the exception that an import raises, and what may cure it.

use std::fmt::Display;
use std::sync::LazyLock;

use indexmap::IndexSet;
use pep508_rs::pep440_rs;
use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::gpu::frameworks::{Framework, is_of_the_gpu_stack};
use crate::analysis::index::Binary;
use crate::analysis::loading::THE_COMMAND;
use crate::analysis::ownership::installing::{SystemInstall, SystemNeed};
use crate::analysis::python::failure::Cause;
use crate::analysis::python::imports::{FailedImport, Imports};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::analysis::python::requirements::{UnmetRequirement, unmet};
use crate::common::table::table;
use crate::common::text::shorten;
use crate::formats::pip::requirement::{is_met_by, parse_pep508};
use crate::repair::remedy::{Remedy, name_in};
use crate::rules::fault::Casualty;

#[derive(Deserialize)]
struct ModuleTable {
    /// Names, between spaces.
    removed: String,
    module: Vec<KnownModule>,
}

#[derive(Deserialize)]
struct KnownModule {
    name: String,
    requirement: String,
}

static MODULES: LazyLock<ModuleTable> = table!("python_modules.toml");

/// The standard library's modules for Tk. No index has them.
const TK_MODULES: [&str; 2] = ["tkinter", "_tkinter"];

/// One cause, in words and with its cures.
#[derive(Default)]
pub struct Explanation {
    /// A clause without its subject, such as "imports `six`, which is not installed".
    pub problem: String,
    /// The exception as Python prints it.
    pub exception: String,
    pub remedies: Vec<Remedy>,
    /// What to do where there is no remedy.
    pub advice: Option<String>,
    /// What breaks, if another rule may know the cause more exactly.
    pub shared: Option<Casualty>,
}

/// The package that a module belongs to, in the Python of a failed import.
pub fn package_of<'c>(
    context: &'c Context,
    failed: &FailedImport,
    module: &str,
) -> Option<&'c Package> {
    Some(&Package::all(context)[Imports::of(context).owner(failed.python, module)?])
}

impl Explanation {
    pub fn of(context: &Context, failed: &FailedImport) -> Self {
        let culprit = package_of(context, failed, &failed.failure.module);
        let upgrade =
            Vec::from_iter(culprit.map(|package| Remedy::Upgrade(vec![package.name.clone()])));
        let gone_from = |module: &str, what: String, exception: String| {
            let provider = package_of(context, failed, module);
            let problem = format!(
                "{what}, which {} does not have",
                provider.map_or("this Python".into(), Package::title)
            );
            let remedies = match (culprit, provider) {
                (Some(culprit), Some(provider))
                    if !is_of_the_gpu_stack(culprit) && is_of_the_gpu_stack(provider) =>
                {
                    releases_that_suit(culprit, provider)
                }
                _ => [other_releases(context, culprit, provider), upgrade.clone()].concat(),
            };
            Self {
                remedies,
                ..Self::new(problem, exception)
            }
            .or_advice("change that line, or use an older Python")
        };
        let does_not_load = |file: Option<&Binary>, problem: String, exception: &str| {
            let owner = file.and_then(|file| {
                Package::all(context)
                    .iter()
                    .find(|package| package.binaries.iter().any(|own| own.id == file.id))
            });
            let casualty = match owner.or(culprit) {
                Some(package) => Casualty::Package(package.name.clone()),
                None if failed.package.is_none() => Casualty::Program(THE_COMMAND.into()),
                None => Casualty::StandardLibrary,
            };
            Self {
                shared: Some(casualty),
                ..Self::new(problem, exception)
            }
        };

        let mut explanation = match &failed.failure.cause {
            Cause::NoModule(module) if package_of(context, failed, module).is_some() => gone_from(
                module,
                format!("imports `{module}`"),
                format!("No module named '{module}'"),
            ),
            Cause::NoModule(module) if TK_MODULES.contains(&module.as_str()) => {
                Self::of_absent_tk(context, &Python::all(context)[failed.python], module)
            }
            Cause::NoModule(module) => Self::of_absent_module(context, culprit, module),
            Cause::NoName { module, name } => gone_from(
                module,
                format!("uses `{module}.{name}`"),
                format!("module '{module}' has no attribute '{name}'"),
            ),
            Cause::NoImportedName { module, name } => gone_from(
                module,
                format!("uses `{module}.{name}`"),
                format!("cannot import name '{name}' from '{module}'"),
            ),
            Cause::NoKeyword {
                module,
                function,
                keyword,
            } => gone_from(
                module,
                format!("uses `{function}({keyword}=…)`"),
                format!("{function}() got an unexpected keyword argument '{keyword}'"),
            ),
            Cause::NoDistribution(name) => Self {
                remedies: declared_and_absent(context, culprit, name),
                ..Self::new(
                    format!("asks for the version of {name}, which is not installed"),
                    format!("No package metadata was found for {name}"),
                )
            }
            .or_advice(format!("install {name}")),
            Cause::OldProtobufCode => Self {
                remedies: [vec![Remedy::require("protobuf<3.21")], upgrade].concat(),
                ..Self::new(
                    "has code from an old protoc, which protobuf 4 and later refuse",
                    "Descriptors cannot be created directly",
                )
            },
            Cause::Syntax(message) => Self::new(
                format!("is not valid for this Python: {}", shorten(message, 120)),
                "SyntaxError",
            )
            .or_advice("use the Python that it was written for"),
            Cause::Raised { class, message } => {
                let exception = shorten(message.as_deref().unwrap_or(class).trim(), 160);
                Self {
                    remedies: upgrade,
                    ..Self::new(format!("raises {class} as it is imported"), exception)
                }
                .or_advice("do what its message says")
            }
            Cause::Observed {
                class,
                message,
                modules,
                is_numpy_abi,
            } => {
                let exception = shorten(
                    &format!(
                        "{class}: {}",
                        message.trim().lines().next().unwrap_or_default()
                    ),
                    240,
                );
                let remedies = if *is_numpy_abi {
                    vec![Remedy::require("numpy<2")]
                } else {
                    older_dependencies(context, failed, modules)
                };
                Self {
                    remedies: [remedies, upgrade].concat(),
                    ..does_not_load(None, format!("raises {exception}"), &exception)
                }
                .or_advice("do what its message says")
            }
            Cause::Crashed { status, last_line } => {
                let how = if *status < 0 {
                    format!("crashes with signal {}", -status)
                } else {
                    format!("ends Python with status {status}")
                };
                let exception = if last_line.is_empty() {
                    how.clone()
                } else {
                    shorten(last_line, 160)
                };
                Self {
                    remedies: upgrade,
                    ..does_not_load(None, format!("{how} as it is imported"), &exception)
                }
            }
            Cause::Unloadable(file) => does_not_load(
                Some(file),
                format!("needs {}, which does not load", file.path.display()),
                "ImportError",
            ),
            Cause::NoLibrary(name) => Self {
                remedies: vec![Remedy::System(SystemInstall::of(
                    context.rootfs,
                    [SystemNeed::Library(name.clone())],
                ))],
                ..does_not_load(
                    None,
                    format!("opens {name}, which is not in the image"),
                    "cannot open shared object file",
                )
            },
            Cause::BuiltForNumpy1(file) => Self {
                remedies: vec![Remedy::require("numpy<2")],
                ..does_not_load(
                    Some(file),
                    "needs a module that is built for NumPy 1".into(),
                    "_ARRAY_API not found",
                )
            },
        };
        if failed.failure.module.split('.').next() == Some("jax") {
            explanation
                .shared
                .get_or_insert(Casualty::Package("jax".into()));
        }
        explanation
    }

    fn new(problem: impl Display, exception: impl Display) -> Self {
        Self {
            problem: problem.to_string(),
            exception: exception.to_string(),
            ..Self::default()
        }
    }

    fn or_advice(self, advice: impl Display) -> Self {
        Self {
            advice: Some(advice.to_string()),
            ..self
        }
    }

    /// Explains a Python without Tk. Only the distribution's own Python can get it from a package.
    fn of_absent_tk(context: &Context, python: &Python, module: &str) -> Self {
        let version = python
            .version_text()
            .filter(|_| python.base_prefix.as_os_str() == "/usr");
        let install = version
            .map(|version| SystemInstall::of(context.rootfs, [SystemNeed::PythonTk(version)]));
        let explanation = Self::new(
            format!("imports `{module}`, which this Python lacks"),
            format!("No module named '{module}'"),
        );
        Self {
            remedies: Vec::from_iter(install.map(Remedy::System)),
            ..explanation
        }
        .or_advice("this Python was built without Tk: install Tk's headers, and build Python again")
    }

    /// A module's name is given to pip only where something says that it is a distribution's: a stranger may own it.
    fn of_absent_module(context: &Context, culprit: Option<&Package>, module: &str) -> Self {
        let known = MODULES.module.iter().find(|known| known.name == module);
        let declared = declared_and_absent(context, culprit, module);
        let is_declared = |requirement: &str| {
            let mut lines = declared.iter().flat_map(Remedy::pip_lines);
            name_in(requirement) == requirement && lines.any(|line| name_in(&line) == requirement)
        };
        let remedies = match known.filter(|known| !is_declared(&known.requirement)) {
            Some(known) => vec![Remedy::require(&known.requirement)],
            None => declared,
        };
        let advice = if module.starts_with('_') && culprit.is_none() {
            "this Python was built without it: install its library's headers, and build Python again".into()
        } else if Framework::named(module).is_some() || module == "jax" {
            format!(
                "start from an image that has {module}, or add the build for your GPUs with --pip"
            )
        } else if was_removed_from_python(module) {
            format!(
                "Python no longer has `{module}`: use a newer release of that code, or an older Python"
            )
        } else {
            format!("find out which package provides `{module}`, and add that with --pip")
        };
        let explanation = Self::new(
            format!("imports `{module}`, which is not installed"),
            format!("No module named '{module}'"),
        );
        Self {
            remedies,
            ..explanation
        }
        .or_advice(advice)
    }
}

/// Whether a module was once in the standard library. A package of that name on an index is a stranger's.
fn was_removed_from_python(module: &str) -> bool {
    MODULES
        .removed
        .split_whitespace()
        .any(|name| name == module)
}

/// The remedy that installs what a package requires and the image lacks: the one of this name, or else all of them.
fn declared_and_absent(context: &Context, package: Option<&Package>, name: &str) -> Vec<Remedy> {
    let mut absent: Vec<UnmetRequirement> = package
        .iter()
        .flat_map(|package| unmet(context, package))
        .collect();
    absent.retain(|requirement| requirement.installed.is_none());
    let is_named = |requirement: &UnmetRequirement| {
        requirement.name == name.to_lowercase().replace(['_', '.'], "-")
    };
    if absent.iter().any(is_named) {
        absent.retain(is_named);
    }
    Vec::from_iter(
        (!absent.is_empty())
            .then(|| Remedy::Require(absent.iter().map(UnmetRequirement::text).collect())),
    )
}

/// An older release of each package that was running when an import failed, the innermost first.
fn older_dependencies(context: &Context, failed: &FailedImport, modules: &[String]) -> Vec<Remedy> {
    const MOST: usize = 2;
    let owners = modules
        .iter()
        .rev()
        .filter_map(|module| Imports::of(context).owner(failed.python, module));
    let others: IndexSet<usize> = owners
        .filter(|owner| Some(*owner) != failed.package)
        .collect();
    others
        .iter()
        .take(MOST)
        .flat_map(|&owner| other_releases(context, None, Some(&Package::all(context)[owner])))
        .collect()
}

/// The release of `provider` that may have what `culprit` uses.
fn other_releases(
    context: &Context,
    culprit: Option<&Package>,
    provider: Option<&Package>,
) -> Vec<Remedy> {
    let Some(provider) = provider.filter(|provider| !provider.version.is_empty()) else {
        return Vec::new();
    };
    if culprit.is_some_and(|culprit| culprit.name == provider.name) {
        return vec![Remedy::Reinstall(format!(
            "{}=={}",
            provider.name, provider.version
        ))];
    }
    let mut broken = culprit.iter().flat_map(|culprit| unmet(context, culprit));
    if let Some(requirement) = broken.find(|requirement| requirement.name == provider.name) {
        return vec![Remedy::require(requirement.text())];
    }
    Vec::from_iter(Remedy::downgrade(&provider.name, &provider.version))
}

/// The other releases of `culprit`, for a provider that must stay. The likelier direction comes first.
fn releases_that_suit(culprit: &Package, provider: &Package) -> Vec<Remedy> {
    let older = Remedy::downgrade(&culprit.name, &culprit.version);
    let newer = Some(Remedy::Upgrade(vec![culprit.name.clone()]));
    // A package that refuses the first release of the provider's series is probably no older than the provider.
    let series = provider.parsed_version();
    let first_of_series = pep440_rs::Version::new(series.release().iter().take(2));
    let is_recent = culprit
        .requires
        .iter()
        .filter_map(|line| parse_pep508(line).ok())
        .any(|requirement| {
            requirement.name.as_ref() == provider.name && !is_met_by(&requirement, &first_of_series)
        });
    let ordered = if is_recent {
        [older, newer]
    } else {
        [newer, older]
    };
    ordered.into_iter().flatten().collect()
}
