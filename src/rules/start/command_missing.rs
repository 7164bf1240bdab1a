use std::collections::HashSet;
use std::path::Path;

use super::absent::{
    advice_to_edit, advice_to_install, advice_without_installing, find_namesake, lack,
    may_be_on_the_host,
};
use crate::analysis::access::mode;
use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::ownership::distribution::DistroFamily;
use crate::analysis::ownership::installing::SystemNeed;
use crate::analysis::programs::Program;
use crate::analysis::startup::invocation::{AbsentProgram, AskedBy};
use crate::analysis::startup::trace::{Startup, is_the_images_own};
use crate::model::finding::Severity;
use crate::rules::fault::{Casualty, Fault};
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-command-missing",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The command, or its interpreter, is not in the image",
    docs: "\
A program that ENTRYPOINT, CMD, the runscript, an app's runscript or a `--command` starts is not on PATH, is not executable, or is a
script whose `#!` line names a program that is missing, as it does when saved with Windows line endings. Shell
scripts are followed to the program that they end with. In a runscript every command counts: one that it survives,
without `set -e`, is a warning.

`exec` with another command still works, so the image's own command is only a warning once `--command` names the
job. A `--command` that is a path outside the image's folders is taken to be on the host, and is a note.

With `--mend --run`, a program without which the job fails is installed, if a package of the distribution has it.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    if context.image.may_gain_files() {
        return Vec::new();
    }
    let startup = Startup::of(context);
    let mut faults = Vec::new();
    let mut named = HashSet::new();
    // The job's own commands come last, and count most.
    for absent in startup.absent.iter().rev() {
        if named.insert(absent.name.as_str()) {
            faults.push(
                absent_fault(context, absent).breaking(Casualty::Program(absent.name.clone())),
            );
        }
    }
    let mut seen = HashSet::new();
    for start in startup
        .invocations
        .iter()
        .rev()
        .filter(|start| start.is_certain)
    {
        let file = context.rootfs.get(&start.program);
        if file.is_some_and(|file| file.meta.mode & mode::ANY_EXECUTE == 0)
            && seen.insert(&start.program)
        {
            let path = start.program.to_string_lossy();
            let message = format!("the command `{path}` is not executable");
            let fault = failure(context, &start.command, &path, message);
            faults.push(fault.advice(advice_to_edit(context, "chmod +x", Path::new(&*path))));
        }
    }
    faults.reverse();
    faults
}

fn failure(context: &Context, command: &str, subject: &str, message: String) -> Fault {
    let is_beside_the_job = is_the_images_own(command) && !context.workload.commands.is_empty();
    Fault::new(subject, message)
        .effect(format!("`{command}` fails"))
        .severity_if(Severity::Warning, is_beside_the_job)
}

fn absent_fault(context: &Context, absent: &AbsentProgram) -> Fault {
    let name = &absent.name;
    let (AskedBy::Shebang(script) | AskedBy::Script(script)) = &absent.asked_by else {
        return absent_command(context, absent);
    };
    let path = script.to_string_lossy();
    let message = format!("the command `{path}` {}", lack(absent));
    let fault = failure(context, &absent.command, &path, message);
    let is_mounted =
        matches!(absent.asked_by, AskedBy::Script(_)) && may_be_on_the_host(context, name);
    if is_mounted {
        let advice = format!("bind the host's folder that holds {name}, or put it in the image");
        return fault.severity(Severity::Warning).advice(advice);
    }
    let fault = unless_survived(fault, absent);
    match advice_without_installing(context, absent, script) {
        Some(advice) => fault.advice(advice),
        None => with_installing(context, fault, name),
    }
}

/// Offers the distribution's package that has the program. A job that works without it is not changed.
fn with_installing(context: &Context, fault: Fault, name: &str) -> Fault {
    let file = name.trim_start_matches("/usr").trim_start_matches("/bin/");
    let is_an_error = fault.severity.is_none();
    if is_an_error && !file.contains('/') && DistroFamily::of(context.rootfs).is_some() {
        let fault = fault.cured_by_installing(context, [SystemNeed::Program(file.into())]);
        let installing = fault.advice.clone().unwrap_or_default();
        return fault.advice(format!(
            "{installing}, or with --add if the program is your own"
        ));
    }
    fault.advice(advice_to_install(name))
}

/// Makes it a warning where the command goes on without the program.
fn unless_survived(fault: Fault, absent: &AbsentProgram) -> Fault {
    if absent.is_fatal {
        return fault;
    }
    let effect = format!(
        "`{}` prints \"not found\", and goes on without it",
        absent.command
    );
    fault.severity(Severity::Warning).effect(effect)
}

fn absent_command(context: &Context, absent: &AbsentProgram) -> Fault {
    let name = &absent.name;
    if !is_the_images_own(&absent.command) && may_be_on_the_host(context, name) {
        let message = format!(
            "the command `{name}` is not in the image, so it is taken to be on the host and is not judged"
        );
        return Fault::new(name, message).severity(Severity::Note);
    }
    let message = format!("the command `{name}` is not in the image, or not on PATH");
    let fault = unless_survived(failure(context, &absent.command, name, message), absent);
    let programs = Program::all(context).iter().map(|program| &program.path);
    let mut known = programs.chain(&Index::of(context).interpreters);
    let elsewhere = known.find(|path| path.file_name() == Path::new(name).file_name());
    match elsewhere.cloned().or_else(|| find_namesake(context, name)) {
        Some(path) => fault.advice(format!("start it as {}", path.display())),
        None => with_installing(context, fault, name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn looks_the_command_up_as_a_shell_does() {
        let case = |text| {
            Case::new()
                .config("Cmd", json!(["tool"]))
                .files(Tar::new().program("usr/local/bin/tool", text))
        };
        Case::new()
            .config("Cmd", json!(["tool"]))
            .hits(&RULE, Error, "not on PATH");
        case("#!/bin/bash\n").hits(&RULE, Error, "/bin/bash");
        case("#!/bin/sh\r\n").hits(&RULE, Error, "Windows");
        case("#!/bin/env python\n")
            .files(Tar::new().program("bin/env", ""))
            .hits(&RULE, Error, "needs python");
        case("#!/bin/sh -e\n").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn follows_the_jobs_command_through_scripts() {
        let case = |line| {
            let files = Tar::new()
                .program(
                    "opt/app/bin/start",
                    "#!/bin/sh\nclear\nif test -e x; then gone; fi\nexec solver \"$@\"",
                )
                .program("opt/app/bin/own", "#!/bin/sh\nhelp() { :; }\nhelp")
                .file("opt/app/bin/plain", "#!/bin/sh\n");
            Case::new().files(files).command(line)
        };
        case("start -x").hits(&RULE, Error, "start it as /opt/app/bin/start");
        case("/opt/app/bin/start").hits(&RULE, Error, "needs solver");
        case("/opt/app/bin/plain").hits(&RULE, Error, "chmod +x");
        case("/scratch/me/solver").hits(&RULE, Note, "on the host");
        case("cd /opt/app && bin/own 2>/dev/null").spares(&RULE);
        case("gone || true").spares(&RULE);
        case("sh")
            .config("Cmd", json!(["gone"]))
            .hits(&RULE, Warning, "`run` fails");
    }

    #[test]
    fn the_distribution_is_asked_only_for_what_the_job_cannot_do_without() {
        let case = |line| {
            let files = Tar::new()
                .file("etc/debian_version", "12")
                .program("bin/step", "#!/bin/sh\nexec /usr/bin/bedtools");
            Case::new().python().files(files).command(line)
        };
        case("jq .").hits(&RULE, Error, "`--run --mend`, or with --add");
        case("step").hits(&RULE, Error, "--no-install-recommends bedtools");
        case("python a.py").hits(&RULE, Error, "start it as /usr/bin/python3");
        case("sh")
            .config("Cmd", json!(["jq"]))
            .hits(&RULE, Warning, "install jq in the image");
    }

    #[test]
    fn a_script_that_starts_itself_is_followed_only_so_far() {
        let script = "#!/bin/sh\nX='sh -c \"$X\"; sh -c \"$X\"'\nexport X\nsh -c \"$X\"";
        let files = Tar::new()
            .program("loop", script)
            .program("self", "#!/self\n");
        Case::new()
            .files(files)
            .command("/loop; /self")
            .spares(&RULE);
    }
}
