use std::collections::BTreeSet;
use std::path::Path;

use crate::analysis::context::Context;
use crate::common::text::list;
use crate::formats::entry::clean_path;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "env-search-path",
    severity: Severity::Warning,
    reads: Reads::Config,
    phase: Phase::Values,
    summary: "A search path has an empty, relative or unexpanded element",
    docs: "\
`ENV LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/x` leaves an empty element when the base image does not set the variable.
Empty and relative elements mean the current folder, which under Apptainer is a folder of the host, so host
libraries and modules can be loaded. A literal `$PATH` is never expanded.

`fix` removes such elements. A relative one that names a folder in WORKDIR is made absolute; any other may be
meant for the folder that you run in, and goes only on request. A folder that does
not exist is harmless, and `$ORIGIN` in LD_LIBRARY_PATH is the loader's own.",
    check,
};

const SEARCH_PATHS: [&str; 11] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "LIBRARY_PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "PKG_CONFIG_PATH",
    "CMAKE_PREFIX_PATH",
    "PERL5LIB",
    "NODE_PATH",
];

fn check(context: &Context) -> Vec<Fault> {
    let is_search_path =
        |(name, value): &(&str, &str)| SEARCH_PATHS.contains(name) && !value.is_empty();
    context
        .image
        .env
        .variables()
        .into_iter()
        .filter(is_search_path)
        .filter_map(|(name, value)| fault(context, name, value))
        .collect()
}

/// What is wrong with one element, and what should stand in its place.
struct Problem {
    description: String,
    replacement: Option<String>,
    /// It works from some folders, and nothing can stand in for it.
    may_be_meant: bool,
}

fn is_loader_token(part: &str) -> bool {
    part.strip_prefix('$')
        .is_some_and(|name| matches!(name.trim_matches(['{', '}']), "ORIGIN" | "LIB" | "PLATFORM"))
}

fn problem(context: &Context, name: &str, element: &str) -> Option<Problem> {
    let rootfs = context.rootfs;
    let is_for_the_loader = name == "LD_LIBRARY_PATH" && element.split('/').any(is_loader_token);
    if is_for_the_loader
        || (element.starts_with('/') && (!element.contains('$') || rootfs.exists(element)))
    {
        return None;
    }
    let working = context.image.working_directory();
    let in_workdir = clean_path(&working.join(element));
    let absolute = (working != Path::new("/") && rootfs.is_directory(&in_workdir))
        .then(|| in_workdir.display().to_string());
    if element.is_empty() {
        // Under Docker it made WORKDIR importable, and a program may count on that.
        let is_module = |name: &str| {
            name.ends_with(".py") || rootfs.exists(working.join(name).join("__init__.py"))
        };
        let is_relied_on =
            name == "PYTHONPATH" && rootfs.names_in(&working).any(|name| is_module(&name));
        let replacement = if is_relied_on { absolute } else { None };
        return Some(Problem {
            description: "an empty element".into(),
            replacement,
            may_be_meant: false,
        });
    }
    if element.contains('$') || element.starts_with('~') {
        let description = format!("the unexpanded element `{element}`");
        // bash does expand a tilde in PATH.
        return Some(Problem {
            description,
            replacement: None,
            may_be_meant: name == "PATH" && element.starts_with('~'),
        });
    }
    let description = format!("the relative element `{element}`");
    Some(Problem {
        description,
        may_be_meant: absolute.is_none(),
        replacement: absolute,
    })
}

fn fault(context: &Context, name: &str, value: &str) -> Option<Fault> {
    let elements: Vec<(&str, Option<Problem>)> = value
        .split(':')
        .map(|element| (element, problem(context, name, element)))
        .collect();
    let problems = || elements.iter().filter_map(|(_, problem)| problem.as_ref());
    problems().next()?;
    // The harmless part of the repair comes first, and what is left then waits for a request.
    let has_harmless_part = problems().any(|problem| !problem.may_be_meant);
    let mut kept: Vec<&str> = Vec::new();
    for (element, problem) in &elements {
        match problem {
            None => kept.push(element),
            Some(problem) if problem.may_be_meant && has_harmless_part => kept.push(element),
            Some(Problem {
                replacement: Some(folder),
                ..
            }) if !kept.contains(&folder.as_str()) => kept.push(folder),
            Some(_) => {}
        }
    }

    let descriptions: BTreeSet<&str> = problems()
        .map(|problem| problem.description.as_str())
        .collect();
    let fault = Fault::in_variable(name, format!("{name} has {}", list(descriptions, 3)))
        .effect("the search includes the host's current folder");
    let cleaned = kept.join(":");
    let fault = if cleaned.is_empty() {
        fault.drop_variable()
    } else {
        fault.fix(
            format!("set {name} to `{cleaned}`"),
            [Edit::SetVariable(name.into(), cleaned)],
        )
    };
    Some(fault.on_request(!has_harmless_part))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn finds_each_kind_of_element() {
        Case::new()
            .env(&["LD_LIBRARY_PATH=:/usr"])
            .hits(&RULE, Warning, "empty");
        Case::new()
            .env(&["PYTHONPATH=$PYTHONPATH"])
            .hits(&RULE, Warning, "unexpanded");
        Case::new()
            .env(&[
                "LD_LIBRARY_PATH=/usr/local/nvidia/lib:$ORIGIN/../lib",
                "PYTHONPATH=",
                "MANPATH=:/x",
            ])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_folder_in_workdir_is_kept() {
        let case = Case::new()
            .env(&["PYTHONPATH=.:src:gone:/x:"])
            .config("WorkingDir", json!("/app"))
            .files(Tar::new().folder("app/src"));
        assert_eq!(
            case.fixed(&RULE).env.get("PYTHONPATH"),
            Some("/app:/app/src:/x")
        );
        let case = Case::new()
            .env(&["PYTHONPATH=:/x:"])
            .config("WorkingDir", json!("/app"))
            .files(Tar::new().file("app/pkg/__init__.py", ""));
        assert_eq!(case.fixed(&RULE).env.get("PYTHONPATH"), Some("/app:/x"));
    }

    #[test]
    fn a_relative_element_that_may_be_meant_stays_by_default() {
        let case = Case::new().env(&["PYTHONPATH=:.:/x"]);
        assert_eq!(case.safely_fixed(&RULE).env.get("PYTHONPATH"), Some(".:/x"));
        assert_eq!(case.fixed(&RULE).env.get("PYTHONPATH"), Some("/x"));
    }
}
