use std::collections::BTreeSet;
use std::path::Path;

use super::{Fault, Reads, Rule};
use crate::analysis::Context;
use crate::edit::Edit;
use crate::finding::Severity;
use crate::layer::clean_path;
use crate::text::list;

pub const RULE: Rule = Rule {
    id: "env-search-path",
    severity: Severity::Warning,
    reads: Reads::Config,
    summary: "A search path has an empty, relative or unexpanded element",
    docs: "\
`ENV LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/x` leaves an empty element when the base image does not set the variable.
Empty and relative elements mean the current folder, which under Apptainer is a folder of the host, so host
libraries and modules can be loaded. A literal `$PATH` is never expanded.

`fix` removes such elements. A relative one that names a folder in WORKDIR is made absolute. A folder that does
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
    let is_search_path = |(name, value): &(&str, &str)| SEARCH_PATHS.contains(name) && !value.is_empty();
    context
        .subject
        .env
        .variables()
        .into_iter()
        .filter(is_search_path)
        .filter_map(|(name, value)| fault(context, name, value))
        .collect()
}

fn fault(context: &Context, name: &str, value: &str) -> Option<Fault> {
    let working = context.subject.working_directory();
    let (mut kept, mut problems) = (Vec::new(), BTreeSet::new());
    for element in value.split(':') {
        let is_loaders = name == "LD_LIBRARY_PATH"
            && ["ORIGIN", "LIB", "PLATFORM"].iter().any(|token| {
                element.split('/').any(|part| {
                    part.trim_start_matches('$').trim_matches(['{', '}']) == *token && part.starts_with('$')
                })
            });
        let meant = clean_path(&working.join(element));
        if is_loaders || (element.starts_with('/') && (!element.contains('$') || context.rootfs.exists(element))) {
            kept.push(element.to_owned());
        } else if element.is_empty() {
            problems.insert("an empty element".to_owned());
            // Under Docker it made WORKDIR importable, and a program may count on that.
            let is_module =
                |name: &str| name.ends_with(".py") || context.rootfs.exists(working.join(name).join("__init__.py"));
            let is_relied_on = name == "PYTHONPATH"
                && working != Path::new("/")
                && context.rootfs.names_in(&working).any(|name| is_module(&name));
            kept.extend(
                Some(working.to_string_lossy().into_owned()).filter(|folder| is_relied_on && !kept.contains(folder)),
            );
        } else if element.contains('$') || element.starts_with('~') {
            problems.insert(format!("the unexpanded element `{element}`"));
        } else {
            problems.insert(format!("the relative element `{element}`"));
            kept.extend(
                (working != Path::new("/") && context.rootfs.is_directory(&meant))
                    .then(|| meant.to_string_lossy().into_owned()),
            );
        }
    }
    let fault = Fault::in_variable(name, format!("{name} has {}", list(&problems, 3)))
        .effect("the search includes the host's current folder");
    (!problems.is_empty()).then(|| match kept.join(":") {
        nothing if nothing.is_empty() => fault.drop_variable(),
        cleaned => fault.fix(format!("set {name} to `{cleaned}`"), [Edit::SetVariable(name.into(), cleaned)]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn finds_each_kind_of_element() {
        Case::new().env(&["LD_LIBRARY_PATH=:/usr"]).hits(&RULE, Warning, "empty");
        Case::new().env(&["PYTHONPATH=$PYTHONPATH"]).hits(&RULE, Warning, "unexpanded");
        Case::new()
            .env(&["LD_LIBRARY_PATH=/usr/local/nvidia/lib:$ORIGIN/../lib", "PYTHONPATH=", "MANPATH=:/x"])
            .spares(&RULE);
    }

    #[test]
    fn a_folder_in_workdir_is_kept() {
        let case = Case::new()
            .env(&["PYTHONPATH=.:src:gone:/x:"])
            .config("WorkingDir", json!("/app"))
            .files(Tar::new().folder("app/src"));
        assert_eq!(case.fixed(&RULE).env.get("PYTHONPATH"), Some("/app:/app/src:/x"));
        let case = Case::new()
            .env(&["PYTHONPATH=:/x:"])
            .config("WorkingDir", json!("/app"))
            .files(Tar::new().file("app/pkg/__init__.py", ""));
        assert_eq!(case.fixed(&RULE).env.get("PYTHONPATH"), Some("/app:/x"));
    }
}
