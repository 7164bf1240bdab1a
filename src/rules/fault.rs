//! What a rule returns. The engine turns it into a finding.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::analysis::ownership::installing::{SystemInstall, SystemNeed};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::analysis::python::requirements::UnmetRequirement;
use crate::analysis::python::standing::Standings;
use crate::analysis::startup::changes::VariableChange;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::export::Export;
use crate::analysis::startup::variable::Variable;
use crate::cluster::runtime::Affects;
use crate::common::text::list;
use crate::formats::shell::quote::quote_if_needed;
use crate::image::launcher::script_name::ScriptName;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Offer;
use crate::repair::remedy::Remedy;

/// What to look up in the build history.
pub enum Origin {
    Variable(String),
    File(PathBuf),
}

/// What fails because of a fault. Two rules that name the same one have found the same cause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Casualty {
    /// The import of this package.
    Package(String),
    StandardLibrary,
    /// The start of a program, by the name or path that it is asked for by.
    Program(String),
    /// What one package asks of another.
    Requirement {
        package: String,
        name: String,
    },
}

/// One thing that a rule found, before the site's runtime, policy and waivers have been applied to it.
pub struct Fault {
    /// `None` for the rule's own severity.
    pub severity: Option<Severity>,
    /// The variable, path or package that it is about. Waivers match this.
    pub subject: String,
    pub message: String,
    /// What the user would have seen.
    pub effect: Option<String>,
    pub details: Vec<String>,
    /// The runtimes that it affects, where the fault is a runtime's.
    pub affects: Option<Affects>,
    pub origin: Option<Origin>,
    pub repair: Option<Offer>,
    /// What the user can do.
    pub advice: Option<String>,
    /// What would cure it in the job's Python, the likeliest first.
    pub remedies: Vec<Remedy>,
    pub breaks: Vec<Casualty>,
    /// Another rule can say more exactly why that fails. This fault counts only if none of the chosen rules does.
    pub is_fallback: bool,
    /// The image would run, and only the site's policy is against it.
    pub breaks_policy: bool,
}

impl Casualty {
    pub fn requirement(package: &Package, requirement: &UnmetRequirement) -> Self {
        Self::Requirement {
            package: package.name.clone(),
            name: requirement.name.clone(),
        }
    }
}

impl Fault {
    pub fn new(subject: impl Display, message: impl Display) -> Self {
        Self {
            severity: None,
            subject: subject.to_string(),
            message: message.to_string(),
            effect: None,
            details: Vec::new(),
            affects: None,
            origin: None,
            repair: None,
            advice: None,
            remedies: Vec::new(),
            breaks: Vec::new(),
            is_fallback: false,
            breaks_policy: false,
        }
    }

    /// A fault in one of Env's variables. It affects every runtime unless the rule says otherwise.
    pub fn in_variable(name: &str, message: impl Display) -> Self {
        Self {
            affects: Some(Affects::ALL),
            origin: Some(Origin::Variable(name.into())),
            ..Self::new(name, message)
        }
    }

    /// The same for a variable that scripts may set too. Its details name them.
    pub fn about(variable: &Variable, message: impl Display) -> Self {
        let places: BTreeSet<String> = variable.exports.iter().map(Export::place).collect();
        let details = places.iter().map(|place| format!("it is set in {place}"));
        Self::in_variable(&variable.name, message).details(details)
    }

    /// A fault whose subject is a file of the image.
    pub fn in_file(path: impl Into<PathBuf>, message: impl Display) -> Self {
        let path = path.into();
        Self::new(path.display(), message).brought_by(path)
    }

    /// A fault whose subject is a script, which may be a file of the image.
    pub fn in_script(script: &ScriptName, message: impl Display) -> Self {
        Self::new(script, message).brought_by_script(script)
    }

    /// Makes the finding quote the build step that wrote this script, if it is a file.
    pub fn brought_by_script(self, script: &ScriptName) -> Self {
        Self {
            origin: script.file().map(|file| Origin::File(file.into())),
            ..self
        }
    }

    /// Makes the finding quote the build step that wrote this file.
    pub fn brought_by(self, file: impl Into<PathBuf>) -> Self {
        Self {
            origin: Some(Origin::File(file.into())),
            ..self
        }
    }

    pub fn of_policy(self) -> Self {
        Self {
            breaks_policy: true,
            ..self
        }
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self {
            severity: Some(severity),
            ..self
        }
    }

    /// Sets the severity only where the condition holds.
    pub fn severity_if(self, severity: Severity, when: bool) -> Self {
        if when { self.severity(severity) } else { self }
    }

    pub fn effect(self, effect: impl Display) -> Self {
        Self {
            effect: Some(effect.to_string()),
            ..self
        }
    }

    pub fn detail(mut self, detail: impl Display) -> Self {
        self.details.push(detail.to_string());
        self
    }

    pub fn details<T: Display>(self, details: impl IntoIterator<Item = T>) -> Self {
        details.into_iter().fold(self, Self::detail)
    }

    pub fn affects(self, affects: Affects) -> Self {
        Self {
            affects: Some(affects),
            ..self
        }
    }

    pub fn advice(self, advice: impl Display) -> Self {
        Self {
            advice: Some(advice.to_string()),
            ..self
        }
    }

    pub fn breaking(mut self, casualty: Casualty) -> Self {
        self.breaks.push(casualty);
        self
    }

    /// Says that the import of this package fails.
    pub fn breaking_package(self, name: &str) -> Self {
        self.breaking(Casualty::Package(name.into()))
    }

    /// Says what fails, and leaves the finding to any rule that knows the cause more exactly.
    pub fn unless_explained(self, casualty: Casualty) -> Self {
        Self {
            is_fallback: true,
            breaks: vec![casualty],
            ..self
        }
    }

    /// Gives the ways to cure it, and the advice that follows from them. `python` indexes the context's Pythons.
    pub fn cured_by(
        self,
        context: &Context,
        python: Option<usize>,
        remedies: impl IntoIterator<Item = Remedy>,
    ) -> Self {
        let remedies: Vec<Remedy> = remedies.into_iter().collect();
        let python = python
            .map(|index| &Python::all(context)[index])
            .filter(|python| python.interpreter.is_some());
        let is_the_jobs = python
            .zip(Python::of_the_job(context))
            .is_some_and(|(own, jobs)| own.command == jobs.command);
        if is_the_jobs
            || remedies
                .iter()
                .all(|remedy| matches!(remedy, Remedy::System(_)))
        {
            let standings = Standings::of(context);
            let remedies = remedies
                .into_iter()
                .map(|remedy| remedy.within_bounds(standings));
            return self.with_flags_of(context, remedies.collect());
        }
        let pip = python.map_or("pip".into(), |python| {
            format!(
                "{} -m pip",
                quote_if_needed(&python.command.to_string_lossy())
            )
        });
        let commands: Vec<String> = remedies
            .iter()
            .map(|remedy| format!("`{pip} install {}`", remedy.pip_arguments()))
            .collect();
        self.advice(commands.join(", or "))
    }

    /// Says that the distribution's packages for these needs cure it.
    pub fn cured_by_installing(
        self,
        context: &Context,
        needs: impl IntoIterator<Item = SystemNeed>,
    ) -> Self {
        self.with_flags_of(
            context,
            vec![Remedy::System(SystemInstall::of(context.rootfs, needs))],
        )
    }

    /// Keeps the remedies, and advises their flags. Where only trials can find the release, `--mend` is advised.
    fn with_flags_of(self, context: &Context, remedies: Vec<Remedy>) -> Self {
        if remedies.is_empty() {
            return self;
        }
        let advise = |remedy: &Remedy| match remedy {
            Remedy::Downgrade { package, .. }
                if remedy.is_for_mend(Standings::of(context), &self.subject) =>
            {
                format!("`--mend`, which looks for an older {package}")
            }
            _ => format!("`{}`", remedy.flags()),
        };
        let flags: Vec<String> = remedies.iter().map(advise).collect();
        let advice = format!("run `sifready fix` with {}", flags.join(", or with "));
        Self { remedies, ..self }.advice(advice)
    }

    /// Offers a repair that is made by default. With no edits there is no repair.
    pub fn fix(mut self, description: impl Display, edits: impl IntoIterator<Item = Edit>) -> Self {
        let edits: Vec<Edit> = edits.into_iter().collect();
        self.repair = if edits.is_empty() {
            None
        } else {
            Some(Offer {
                description: description.to_string(),
                is_safe: true,
                is_made_once: false,
                edits,
            })
        };
        self
    }

    /// Offers a repair that waits for a request, because it changes how a working program starts.
    pub fn opt_in_fix(
        self,
        description: impl Display,
        edits: impl IntoIterator<Item = Edit>,
    ) -> Self {
        self.fix(description, edits).opt_in_if(true)
    }

    /// Offers to put into Env what a script sets. Other rules may then improve on those values, so it is done once.
    pub fn copy_into_env(self, description: impl Display, changes: &[&VariableChange]) -> Self {
        let mut fault = self.fix(
            description,
            changes.iter().map(|change| Edit::making(change)),
        );
        if let Some(offer) = &mut fault.repair {
            offer.is_made_once = true;
        }
        fault
    }

    /// Offers to drop a variable wherever it is set, or says why that cannot be done.
    pub fn drop_everywhere(self, variable: &Variable) -> Self {
        match variable.why_it_stays() {
            Some(reason) => self.advice(format!("change it by hand: {reason}")),
            None => self.fix(
                format!("drop `{}`", variable.name),
                Edit::dropping(variable),
            ),
        }
    }

    /// Offers to drop from Env the variable that is the subject.
    pub fn drop_variable(self) -> Self {
        let name = self.subject.clone();
        self.fix(format!("drop `{name}`"), [Edit::DropVariable(name)])
    }

    /// Makes the repair wait for a request, where it could change what a working image does.
    pub fn opt_in_if(mut self, when: bool) -> Self {
        if when && let Some(repair) = &mut self.repair {
            repair.is_safe = false;
        }
        self
    }

    /// Offers to append to LD_LIBRARY_PATH, on request, the folders that are not on it yet.
    pub fn add_to_library_path<'a>(
        self,
        context: &Context,
        folders: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let known = Environment::of(context)
            .get("LD_LIBRARY_PATH")
            .unwrap_or_default();
        let new: Vec<&str> = folders
            .into_iter()
            .filter(|folder| !known.split(':').any(|other| other == *folder))
            .collect();
        let edits = new
            .iter()
            .map(|folder| Edit::append_to_path("LD_LIBRARY_PATH", folder));
        self.opt_in_fix(format!("add {} to LD_LIBRARY_PATH", list(&new, 3)), edits)
    }
}
