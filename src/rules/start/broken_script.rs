use std::collections::BTreeMap;
use std::path::Path;

use super::absent::{advice_to_install, advice_without_installing, lack, may_be_on_the_host};
use crate::analysis::context::Context;
use crate::analysis::programs::Program;
use crate::analysis::startup::invocation::{AbsentProgram, AskedBy};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::{Casualty, Fault};
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-broken-script",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A script on PATH needs a program that is not in the image",
    docs: "\
Its `#!` line names an interpreter that is missing, or it is a wrapper for a program that is. A venv that was
copied to another place leaves such scripts, and so does a build stage that is not in the final image. The helper
scripts of a distribution's or conda's packages are left out: they often name interpreters that nobody installed.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    if context.image.may_gain_files() {
        return Vec::new();
    }
    let mut by_cause: BTreeMap<&str, Vec<(&Program, &AbsentProgram)>> = BTreeMap::new();
    for program in Program::all(context) {
        let mut causes = program.trace.absent.iter();
        let cause = causes.find(|absent| {
            matches!(absent.asked_by, AskedBy::Shebang(_))
                || !may_be_on_the_host(context, &absent.name)
        });
        if let Some(absent) = cause {
            by_cause
                .entry(&absent.name)
                .or_default()
                .push((program, absent));
        }
    }
    by_cause
        .values()
        .map(|scripts| fault(context, scripts))
        .collect()
}

fn fault(context: &Context, scripts: &[(&Program, &AbsentProgram)]) -> Fault {
    let (first, absent) = scripts[0];
    let script: &Path = match &absent.asked_by {
        AskedBy::Shebang(script) | AskedBy::Script(script) => script,
        AskedBy::Command => &first.path,
    };
    let names = list(
        scripts
            .iter()
            .map(|(program, _)| format!("`{}`", program.name())),
        3,
    );
    let verb = if scripts.len() == 1 { "does" } else { "do" };
    let advice = advice_without_installing(context, absent, script)
        .unwrap_or_else(|| advice_to_install(&absent.name));
    Fault::in_file(
        &first.path,
        format!("{} {}", script.display(), lack(absent)),
    )
    .effect(format!("{names} {verb} not start"))
    .advice(advice)
    .unless_explained(Casualty::Program(absent.name.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_moved_venv_is_one_finding() {
        let case = |shebang: &str| {
            let files = Tar::new()
                .program("opt/venv/bin/pip", shebang)
                .program("opt/venv/bin/train", shebang)
                .symlink("opt/venv/bin/python", "/bin/sh")
                .symlink("bin/env", "sh");
            Case::new().files(files)
        };
        case("#!/build/venv/bin/python\n").hits(&RULE, Warning, "`pip` and `train` do not start");
        case("#!/bin/env -S perl -w\n").hits(&RULE, Warning, "needs perl");
        case("#!/opt/venv/bin/python\n").spares(&RULE);
        case("#!/bin/env python\n").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_packages_helper_scripts_are_left_out() {
        let case = |name: &str| {
            let files = Tar::new()
                .program(&format!("usr/bin/{name}"), "#!/usr/bin/perl\n")
                .file(
                    "var/lib/dpkg/info/aligner.list",
                    format!("/usr/bin/{name}\n"),
                );
            Case::new().files(files)
        };
        case("plot-stats").spares(&RULE);
        case("aligner").hits(&RULE, Warning, "/usr/bin/perl");
    }
}
