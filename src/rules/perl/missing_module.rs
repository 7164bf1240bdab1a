use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::ownership::distribution::DistroFamily;
use crate::analysis::ownership::installing::SystemNeed;
use crate::analysis::perl::{MissingModule, missing_module};
use crate::analysis::programs::Program;
use crate::analysis::startup::trace::Startup;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "perl-missing-module",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::OnRequest(Phase::Startup),
    summary: "A Perl script loads a module that Perl does not find",
    docs: "\
Each `use` of a script, and of the modules that it loads, is looked up as that Perl would: in its built-in folders,
`PERL5LIB`, `-I` and `use lib`. A script that is started through a link gets the link's folder as `$FindBin::Bin`, and so
misses the modules beside its own file. Where the image has the module in another folder, `fix` adds that folder to
`PERL5LIB` on request.

It is an error where the job certainly runs the script. If the script computes a part of its search path, only a module
that is nowhere in the image counts, as a warning. Other scripts on PATH make one note.",
    check,
};

/// How many scripts on PATH are followed, beyond those of the commands.
const MOST_OTHER_SCRIPTS: usize = 200;

fn check(context: &Context) -> Vec<Fault> {
    let mut failures = Vec::new();
    for start in &Startup::of(context).invocations {
        if let Some(missing) = missing_module(context, start) {
            let most = if missing.is_certain {
                Demand::Certain
            } else {
                Demand::Likely
            };
            failures.push((start.demand().min(most), &start.command, missing));
        }
    }
    failures.sort_by_key(|(demand, ..)| Reverse(*demand));
    let mut named = HashSet::new();
    let mut faults = Vec::new();
    for (demand, command, missing) in &failures {
        if named.insert(missing.name.as_str()) {
            faults.push(
                fault(context, missing, command)
                    .severity(context.unless_built_further(demand.severity())),
            );
        }
    }
    faults.extend(of_other_scripts(context, &named));
    faults
}

/// One note for the scripts on PATH that stop at a module which has no finding yet.
fn of_other_scripts(context: &Context, named: &HashSet<&str>) -> Option<Fault> {
    let starts = Program::all(context)
        .iter()
        .flat_map(|program| &program.trace.invocations);
    let perl_starts = starts.filter(|start| start.is_certain && start.program.ends_with("perl"));
    let mut failures = perl_starts
        .take(MOST_OTHER_SCRIPTS)
        .filter_map(|start| Some((&start.command, missing_module(context, start)?)))
        .filter(|(_, missing)| !named.contains(missing.name.as_str()));
    let (command, first) = failures.next()?;
    let others: BTreeSet<String> = failures
        .map(|(command, missing)| format!("`{command}` ({})", missing.name))
        .collect();
    let detail = (!others.is_empty())
        .then(|| format!("other scripts lack a module too: {}", list(&others, 4)));
    Some(
        fault(context, &first, command)
            .severity(Severity::Note)
            .details(detail),
    )
}

fn fault(context: &Context, missing: &MissingModule, command: &str) -> Fault {
    let name = &missing.name;
    let user = match &missing.place {
        Some((file, line)) => format!("{}:{line}", file.display()),
        None => "the command".into(),
    };
    let message = format!(
        "{user} loads {name}, which {} does not find",
        missing.perl.display()
    );
    let fault = Fault::new(name, message).effect(format!(
        "`{command}` fails with \"Can't locate {} in @INC\"",
        missing.file()
    ));
    let folders = missing.folders_that_have_it(context);
    if let Some(folder) = folders.iter().find(|folder| !is_of_a_perl(folder)) {
        let folder = folder.display().to_string();
        let edit = Edit::append_to_path("PERL5LIB", &folder);
        return fault
            .detail(format!("the image has it in {folder}"))
            .opt_in_fix(format!("add {folder} to PERL5LIB"), [edit]);
    }
    if let Some(folder) = folders.first() {
        return fault.advice(format!(
            "start the script with the Perl that {} belongs to, or install {name} for this one",
            folder.display()
        ));
    }
    let need = SystemNeed::PerlModule(name.clone());
    let is_the_systems = context.rootfs.find(&missing.perl) == context.rootfs.find("/usr/bin/perl");
    if is_the_systems
        && DistroFamily::of(context.rootfs)
            .and_then(|family| need.package(family))
            .is_some()
    {
        return fault.cured_by_installing(context, [need]);
    }
    fault.advice(format!(
        "install {name} for that Perl as the image is built"
    ))
}

/// Whether a folder belongs to one installation of Perl, so that its compiled modules may not suit another.
fn is_of_a_perl(folder: &Path) -> bool {
    folder
        .iter()
        .filter_map(|name| name.to_str())
        .any(|name| name.starts_with("5.") || name.ends_with("_perl"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn with_script(text: &str) -> Case {
        let perl = ElfFile::program().payload(b"\0/usr/share/perl/5.36\0");
        let mut files = Tar::new()
            .program("usr/bin/perl", perl.bytes())
            .file("etc/debian_version", "12");
        for standard in ["strict", "lib", "FindBin"] {
            files = files.file(&format!("usr/share/perl/5.36/{standard}.pm"), "1;");
        }
        let files = files
            .program(
                "opt/t/util/tool.pl",
                format!("#!/usr/bin/perl -w\nuse strict;\n{text}\n"),
            )
            .symlink("usr/local/bin/tool", "/opt/t/util/tool.pl")
            .file("opt/t/Engine.pm", "package Engine;\n1;\n")
            .file("opt/t/Outer.pm", "package Outer;\nuse JSON;\n1;\n")
            .file(
                "opt/conda/lib/site_perl/5.26.2/Bio/Seq.pm",
                "package Bio::Seq;\n1;\n",
            );
        Case::new().files(files)
    }

    #[test]
    fn find_bin_does_not_follow_a_link() {
        let beside = |variable| {
            with_script(&format!(
                "use FindBin;\nuse lib \"$FindBin::{variable}/..\";\nuse Engine;"
            ))
        };
        beside("Bin")
            .command("tool")
            .hits(&RULE, Error, "add /opt/t to PERL5LIB");
        beside("Bin").hits(&RULE, Note, "`tool` fails");
        beside("RealBin").command("tool").spares(&RULE);
        beside("Bin")
            .env(&["PERL5LIB=/opt/t"])
            .command("tool")
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_module_that_is_absent_or_another_perls() {
        let run = |text| with_script(text).command("tool");
        run("use lib '/opt/t';\nuse Outer;").hits(&RULE, Error, "libjson-perl");
        run("use Bio::Seq;").hits(&RULE, Error, "with the Perl that");
        run("use lib $ENV{LIB};\nuse Absent;").hits(&RULE, Warning, "install Absent");
        run("use lib $ENV{LIB};\nuse Engine;").spares(&RULE);
        run("eval { require Absent; };").spares(&RULE);
        with_script("")
            .command("perl -MEngine -e 1")
            .hits(&RULE, Error, "the command loads");
        with_script("")
            .command("perl -I /opt/t -we 'use Engine;' input")
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
