use crate::analysis::context::Context;
use crate::analysis::gpu::software::vendors_of;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::analysis::python::pins::{pin_lines, pins};
use crate::common::text::list;
use crate::formats::definition::Definition;
use crate::formats::pip::arguments::{self, Argument, PipCommand};
use crate::formats::pip::requirement::{is_met_by, parse_pep508};
use crate::formats::shell::statement::{Statement, statements};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-unconstrained-pip",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::OnRequest(Phase::Files),
    summary: "A `pip install` in `%post` is free to replace the vendor's GPU packages",
    docs: "\
pip takes the newest release of what it is asked for, and upgrades whatever that requires. On a vendor's image it
then replaces `jaxlib` or `torch` with a build from the public index, and leaves the GPU plugin that belonged to the
old one. The build succeeds, and the program crashes or runs on the CPU. Where the image has compiled packages and
none is for a GPU, this is a note.

`sifready fix my.def -o my.sif` never does that, since it keeps every package that you do not name. For
`apptainer build`, `fix` puts a block of pins at the top of `%post` on request; `sifready constraints` prints the same
pins. A line with `--no-deps` or a constraints file is not reported, and neither is an image that sets
`PIP_CONSTRAINT`.",
    check,
};

const CONSTRAINT_VARIABLES: [&str; 2] = ["PIP_CONSTRAINT", "UV_CONSTRAINT"];
const PACKAGES_SHOWN: usize = 3;

/// One `pip install` in `%post`.
struct Install {
    line: usize,
    /// Those that are understood.
    arguments: Vec<Argument>,
    /// `%post` has set a variable that names constraints before.
    has_constraints_set: bool,
}

fn check(context: &Context) -> Vec<Fault> {
    let Some(definition) = &context.image.definition else {
        return Vec::new();
    };
    let env = &context.image.env;
    if CONSTRAINT_VARIABLES
        .iter()
        .any(|name| env.get(name).is_some_and(|value| !value.is_empty()))
    {
        return Vec::new();
    }
    let installs = installs(definition);
    let free: Vec<&Install> = installs
        .iter()
        .filter(|install| install.is_free())
        .collect();
    if free.is_empty() {
        return Vec::new();
    }
    let Some(python) = Python::all(context).first() else {
        return Vec::new();
    };
    let visible = Packages::of(context).visible_to(python);
    let mut at_risk: Vec<&Package> = visible.map(|(_, package)| package).collect();
    let has_gpu_packages = at_risk.iter().any(|package| is_for_a_gpu(package));
    if has_gpu_packages {
        at_risk.retain(|package| is_for_a_gpu(package));
    } else {
        at_risk.retain(|package| !package.binaries.is_empty());
    }
    if at_risk.is_empty() {
        return Vec::new();
    }
    let message = format!(
        "`pip install` in %post may replace {}, or a package that goes with it",
        list(
            at_risk.iter().map(|package| package.title()),
            PACKAGES_SHOWN
        )
    );
    let lines = free.iter().map(|install| {
        format!(
            "line {}: {}",
            install.line,
            definition.line(install.line).trim()
        )
    });
    let pins = pins_to_keep(context, python, &installs);
    let fault = Fault::new("%post", message)
        .severity_if(Severity::Note, !has_gpu_packages)
        .details(lines)
        .effect("`apptainer build` succeeds, with packages that no longer fit together")
        .advice("let `sifready fix` write the .sif, which keeps the image's packages")
        .opt_in_fix(
            "pin the image's packages at the top of %post",
            [Edit::PinPackages(pins)],
        );
    vec![fault]
}

fn is_for_a_gpu(package: &Package) -> bool {
    !vendors_of(package).is_empty()
}

/// Also those in an `if` or a loop.
fn installs(definition: &Definition) -> Vec<Install> {
    let mut installs = Vec::new();
    let mut has_constraints_set = false;
    for section in definition.sections_named("post") {
        let lines: Vec<&str> = section.lines.iter().map(|line| line.text()).collect();
        for statement in statements(&lines.join("\n")).unwrap_or_default() {
            let sets_constraints = sets_constraints(&statement);
            let Some(words) = install_words(&statement) else {
                has_constraints_set |= sets_constraints;
                continue;
            };
            installs.push(Install {
                line: section.number + statement.line,
                arguments: understood_arguments(&words),
                has_constraints_set: has_constraints_set || sets_constraints,
            });
        }
    }
    installs
}

fn sets_constraints(statement: &Statement) -> bool {
    let mut assigned = statement.words.iter().filter_map(|word| word.assignment());
    assigned.any(|assignment| CONSTRAINT_VARIABLES.contains(&assignment.variable()))
}

/// What follows `pip install`, which may itself follow assignments or a program such as `sudo`.
fn install_words(statement: &Statement) -> Option<Vec<String>> {
    if statement.command() == "echo" {
        return None;
    }
    let words: Vec<String> = statement
        .words
        .iter()
        .map(|word| word.text_with("$VARIABLE"))
        .collect();
    let pip = (0..words.len()).find_map(|start| PipCommand::recognise(&words[start..]))?;
    (pip.subcommand == "install").then_some(pip.arguments)
}

/// An option that is not known must not hide the others, so each word is read by itself, or with the next.
fn understood_arguments(words: &[String]) -> Vec<Argument> {
    let mut understood = Vec::new();
    let mut rest = words;
    while !rest.is_empty() {
        let read = |length: usize| Some((length, arguments::parse(rest.get(..length)?).ok()?));
        let (length, arguments) = read(1).or_else(|| read(2)).unwrap_or((1, Vec::new()));
        understood.extend(arguments);
        rest = &rest[length..];
    }
    understood
}

impl Install {
    fn is_free(&self) -> bool {
        let mut installs_more_than_pip = false;
        for argument in &self.arguments {
            match argument {
                Argument::ConstraintsFile(_) | Argument::NoDependencies => return false,
                Argument::Requirement(text) => installs_more_than_pip |= text != "pip",
                Argument::RequirementsFile(_) => installs_more_than_pip = true,
                _ => {}
            }
        }
        installs_more_than_pip && !self.has_constraints_set
    }
}

/// All but the packages of which `%post` asks for another version.
fn pins_to_keep(context: &Context, python: &Python, installs: &[Install]) -> Vec<String> {
    let mut pins = pins(context, python);
    for Install { arguments, .. } in installs {
        let upgrades = arguments.contains(&Argument::Upgrade);
        for argument in arguments {
            if let Argument::Requirement(text) = argument
                && let Ok(requirement) = parse_pep508(text)
            {
                let name: &str = requirement.name.as_ref();
                if upgrades
                    || pins
                        .get(name)
                        .is_some_and(|version| !is_met_by(&requirement, version))
                {
                    pins.remove(name);
                }
            }
        }
    }
    pin_lines(&pins)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn goes_by_what_the_image_has() {
        let case = || {
            Case::new()
                .python()
                .definition("%post\n  pip install diffrax\n")
        };
        let with_plugin = || case().package(Dist::new("jax_rocm60_plugin", "0.5.0"));
        with_plugin().hits(&RULE, Warning, "line 4: pip install diffrax");
        with_plugin()
            .env(&["PIP_CONSTRAINT=/pins.txt"])
            .spares(&RULE);
        case()
            .package(needing("libc.so.6", "GLIBC_2.17"))
            .hits(&RULE, Note, "np 1.0");
        case().spares(&RULE);
        assert_snapshot(&RULE);
    }
}
