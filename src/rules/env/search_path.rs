use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::export::Export;
use crate::analysis::startup::variable::Variable;
use crate::common::table::{Names, table};
use crate::common::text::list;
use crate::formats::entry::clean_path;
use crate::formats::shell::search_path;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-search-path",
    severity: Severity::Warning,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Values),
    summary: "A search path has an entry that is not a full path",
    docs: "\
`ENV LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/x` leaves an empty element when the base image does not set the variable.
Empty and relative elements mean the current folder, which under Apptainer is a folder of the host, so host
libraries and modules can be loaded. A literal `$PATH` is never expanded. The same line in `%environment`
leaves the same element, and is rewritten as `${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/x`.

`fix` removes such elements. A relative one that names a folder in WORKDIR is made absolute; any other may be
meant for the folder that you run in, and goes only on request. A folder that does
not exist is harmless, and `$ORIGIN` in LD_LIBRARY_PATH is the loader's own.",
    check,
};

#[derive(Deserialize)]
struct Table {
    group: Vec<Names>,
}

static TABLE: LazyLock<Table> = table!("search_paths.toml");

/// One element of a search path, with what is wrong with it.
struct JudgedElement<'a> {
    text: &'a str,
    problem: Option<Problem>,
}

struct Problem {
    description: String,
    remedy: Correction,
}

/// What the repair does with a bad element.
#[derive(PartialEq)]
enum Correction {
    Remove,
    /// It may be meant: it works from some folders, and nothing can stand in for it.
    RemoveOnRequest,
    ReplaceWith(String),
}

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, value) in context.image.env.variables() {
        if is_search_path(name) && !value.is_empty() {
            faults.extend(fault(context, name, value));
        }
    }
    for export in Variable::all(context)
        .iter()
        .flat_map(|variable| &variable.exports)
    {
        if is_search_path(&export.name)
            && !export.is_replaced
            && export.value.as_deref() != Some("")
        {
            faults.extend(fault_in_a_script(context, export));
        }
    }
    faults
}

fn is_search_path(name: &str) -> bool {
    let mut names = TABLE.group.iter().flat_map(|group| &group.names);
    names.any(|listed| listed == name)
}

fn fault(context: &Context, name: &str, value: &str) -> Option<Fault> {
    let mut elements = Vec::new();
    for text in value.split(':') {
        let problem = problem(context, name, text);
        elements.push(JudgedElement { text, problem });
    }
    let (fault, needs_request) =
        described(name, elements.iter().flat_map(|element| &element.problem))?;
    let cleaned = cleaned_value(&elements, needs_request);
    let fault = if cleaned.is_empty() {
        fault.drop_variable()
    } else {
        fault.fix(
            format!("set {name} to `{cleaned}`"),
            [Edit::SetVariable(name.into(), cleaned)],
        )
    };
    Some(fault.opt_in_if(needs_request))
}

/// Makes the fault for these problems, without its repair, and says whether that repair waits for a request.
/// Returns `None` if there is no problem.
fn described<'p>(name: &str, problems: impl Iterator<Item = &'p Problem>) -> Option<(Fault, bool)> {
    let problems: Vec<&Problem> = problems.collect();
    if problems.is_empty() {
        return None;
    }
    let descriptions: BTreeSet<_> = problems
        .iter()
        .map(|problem| &problem.description)
        .collect();
    let fault = Fault::in_variable(name, format!("{name} has {}", list(descriptions, 3)))
        .effect("the folder that you start the job in is searched too, and a file there can replace the image's");
    // The harmless part of the repair comes first, and what is left then waits for a request.
    let needs_request = problems
        .iter()
        .all(|problem| problem.remedy == Correction::RemoveOnRequest);
    Some((fault, needs_request))
}

/// Returns the fault of a search path that a script exports, if it has one.
/// The repair keeps the other elements' expansions, and keeps a variable that is empty now as an optional element.
fn fault_in_a_script(context: &Context, export: &Export) -> Option<Fault> {
    let name = &export.name;
    let mut problems = Vec::new();
    for element in &export.elements {
        problems.push(
            element
                .value
                .as_ref()
                .and_then(|value| problem(context, name, value)),
        );
    }
    let (fault, needs_request) = described(name, problems.iter().flatten())?;
    let fault = fault.detail(format!("{} has `{}`", export.place(), export.typed));
    let mut kept = Vec::new();
    for (element, problem) in export.elements.iter().zip(&problems) {
        let as_typed = search_path::Element::Word(element.word.clone());
        match (
            problem.as_ref().map(|problem| &problem.remedy),
            &element.word.variables()[..],
        ) {
            (None, _) => kept.push(as_typed),
            (Some(Correction::RemoveOnRequest), _) if !needs_request => kept.push(as_typed),
            (Some(Correction::ReplaceWith(folder)), _) => {
                kept.push(search_path::Element::folder(folder))
            }
            (Some(Correction::Remove), [variable]) if element.value.as_deref() == Some("") => {
                kept.push(search_path::Element::Optional(variable.to_string()));
            }
            (Some(_), _) => {}
        }
    }
    let Some(edit) = Edit::respelling(export, &kept) else {
        return Some(fault.advice(format!(
            "change it by hand: {} is too dynamic to edit",
            export.place()
        )));
    };
    let description = format!("clean up {name} in {}", export.place());
    Some(fault.fix(description, [edit]).opt_in_if(needs_request))
}

/// Joins the elements with their corrections applied. Those that go only on request stay unless `is_on_request`.
fn cleaned_value(elements: &[JudgedElement], is_on_request: bool) -> String {
    let mut kept: Vec<&str> = Vec::new();
    for element in elements {
        let Some(problem) = &element.problem else {
            kept.push(element.text);
            continue;
        };
        match &problem.remedy {
            Correction::RemoveOnRequest if !is_on_request => kept.push(element.text),
            Correction::ReplaceWith(folder) if !kept.contains(&folder.as_str()) => {
                kept.push(folder)
            }
            _ => {}
        }
    }
    kept.join(":")
}

/// Returns what is wrong with one element of a search path, or `None` if it is sound.
fn problem(context: &Context, name: &str, element: &str) -> Option<Problem> {
    if name == "LD_LIBRARY_PATH" && element.split('/').any(is_loader_token) {
        return None;
    }
    let is_unexpanded = element.contains('$') || element.starts_with('~');
    if element.starts_with('/') && (!is_unexpanded || context.rootfs.exists(element)) {
        return None;
    }
    if element.is_empty() {
        Some(empty_element(context, name))
    } else if is_unexpanded {
        Some(unexpanded_element(name, element))
    } else {
        Some(relative_element(context, element))
    }
}

/// Whether a component is `$ORIGIN`, `${LIB}` or the like, which the loader expands itself.
fn is_loader_token(component: &str) -> bool {
    let Some(name) = component.strip_prefix('$') else {
        return false;
    };
    matches!(name.trim_matches(['{', '}']), "ORIGIN" | "LIB" | "PLATFORM")
}

fn empty_element(context: &Context, name: &str) -> Problem {
    // Under Docker it made WORKDIR importable, and a program may count on that.
    let is_relied_on = name == "PYTHONPATH" && workdir_has_python_modules(context);
    let remedy = match folder_in_workdir(context, "") {
        Some(workdir) if is_relied_on => Correction::ReplaceWith(workdir),
        _ => Correction::Remove,
    };
    Problem {
        description: "an empty entry".into(),
        remedy,
    }
}

fn unexpanded_element(name: &str, element: &str) -> Problem {
    // bash does expand a tilde in PATH.
    let remedy = if name == "PATH" && element.starts_with('~') {
        Correction::RemoveOnRequest
    } else {
        Correction::Remove
    };
    Problem {
        description: format!("the entry `{element}` (which nothing will expand)"),
        remedy,
    }
}

fn relative_element(context: &Context, element: &str) -> Problem {
    let remedy = match folder_in_workdir(context, element) {
        Some(folder) => Correction::ReplaceWith(folder),
        None => Correction::RemoveOnRequest,
    };
    Problem {
        description: format!("the entry `{element}` (which is not a full path)"),
        remedy,
    }
}

/// Returns the absolute path of the folder that an element names in WORKDIR, or `None` unless the image has a WORKDIR
/// and that folder.
fn folder_in_workdir(context: &Context, element: &str) -> Option<String> {
    let workdir = context.image.working_directory();
    let folder = clean_path(&workdir.join(element));
    if workdir == Path::new("/") || !context.rootfs.is_directory(&folder) {
        return None;
    }
    Some(folder.display().to_string())
}

fn workdir_has_python_modules(context: &Context) -> bool {
    let rootfs = context.rootfs;
    let workdir = context.image.working_directory();
    rootfs.names_in(&workdir).any(|name| {
        name.ends_with(".py") || rootfs.exists(workdir.join(&*name).join("__init__.py"))
    })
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
            .hits(&RULE, Warning, "nothing will expand");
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
