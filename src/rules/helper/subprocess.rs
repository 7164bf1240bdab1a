use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::helpers::job_code::{CodeFile, JobCode};
use crate::analysis::helpers::lacking::find_for_the_job;
use crate::analysis::helpers::table::TABLE;
use crate::analysis::mounts::Mounts;
use crate::analysis::ownership::installing::SystemNeed;
use crate::analysis::programs::Program;
use crate::analysis::shell::command_line::{comes_with_a_gpu, is_builtin};
use crate::formats::python::outline::StartedCommand;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "helper-subprocess",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The job's Python code starts a program that the image lacks",
    docs: "\
The command's script, and the modules of its own project, are read for `subprocess` and `os.system` calls that spell a
program's name. A call under a condition or in a `try` does not count, nor does a file that looks for programs itself.
It is a note where the call stands in a function that nothing is seen to call.",
    check,
};

/// More than this many missing programs in one job would only repeat the point.
const MOST_FINDINGS: usize = 10;
/// Words that begin a line for a shell, and are no program.
const KEYWORDS: [&str; 7] = ["if", "for", "while", "until", "case", "time", "function"];

fn check(context: &Context) -> Vec<Fault> {
    let code = JobCode::of(context);
    let mut calls = Vec::new();
    for file in code
        .files
        .iter()
        .filter(|file| !file.looks_for_programs && file.start.is_environment_known)
    {
        calls.extend(
            file.outline
                .commands
                .iter()
                .map(|call| (is_reached(code, call), file, call)),
        );
    }
    calls.sort_by_key(|(is_reached, ..)| Reverse(*is_reached));
    let mut named = HashSet::new();
    calls.retain(|(_, _, call)| named.insert(&call.program) && is_absent(context, &call.program));
    let faults = calls
        .into_iter()
        .take(MOST_FINDINGS)
        .map(|(is_reached, file, call)| {
            let severity = if is_reached {
                Severity::Warning
            } else {
                Severity::Note
            };
            fault(context, file, call).severity(context.unless_built_further(severity))
        });
    faults.collect()
}

/// Whether a call stands at the top of a module, or in a function whose name the job's code uses.
fn is_reached(code: &JobCode, call: &StartedCommand) -> bool {
    call.function
        .as_ref()
        .is_none_or(|name| code.names(name) || code.names(&format!(".{name}")))
}

fn is_absent(context: &Context, program: &str) -> bool {
    if program.contains('/') {
        let path = Path::new(program);
        return path.is_absolute()
            && !context.rootfs.exists(path)
            && !Mounts::of(context).may_come_from_the_host(path);
    }
    let is_no_file = is_builtin(program) || KEYWORDS.contains(&program);
    let is_the_hosts = comes_with_a_gpu(program) || TABLE.of_the_host.contains(program);
    !is_no_file && !is_the_hosts && find_for_the_job(context, program).is_none()
}

fn fault(context: &Context, file: &CodeFile, call: &StartedCommand) -> Fault {
    let name = &call.program;
    let place = file.path.as_ref().map_or("the command".into(), |path| {
        format!("{}:{}", path.display(), call.line)
    });
    let fault = Fault::new(
        name,
        format!("{place} starts `{name}`, which is not in the image, or not on PATH"),
    )
    .effect(format!(
        "`{}` fails when it gets there, with \"No such file or directory\" or \"not found\"",
        file.start.command
    ));
    let own_name = Path::new(name).file_name();
    match Program::all(context)
        .iter()
        .find(|program| program.path.file_name() == own_name)
    {
        Some(program) => fault.advice(format!("the image has it as {}", program.path.display())),
        None if name.contains('/') => fault.advice(format!("install {name} in the image")),
        None => fault.cured_by_installing(context, [SystemNeed::Program(name.clone())]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn running(code: &str) -> Case {
        let files = Tar::new()
            .file("app/main.py", "import steps\nsteps.align()")
            .file("app/steps.py", format!("import os, subprocess\n{code}"));
        Case::new()
            .python()
            .files(files)
            .command("python3 /app/main.py")
    }

    #[test]
    fn only_a_call_that_nothing_guards() {
        let plain = "def align():\n    subprocess.run(['bedtools', 'sort'])";
        running(plain).hits(&RULE, Warning, "/app/steps.py:3 starts `bedtools`");
        running("from subprocess import check_call\ncheck_call(f'bwa mem {x}', shell=True)")
            .hits(&RULE, Warning, "`bwa`");
        running("def unused():\n    os.system('/usr/bin/dot -T%s' % kind)").hits(
            &RULE,
            Note,
            "/usr/bin/dot",
        );
        running(plain)
            .files(Tar::new().program("usr/bin/bedtools", ""))
            .spares(&RULE);
        for quiet in [
            "try:\n    subprocess.run(['git'])\nexcept OSError:\n    pass",
            "if darwin:\n    os.system('open x')",
            "assert shutil.which('bwa')\nos.system('bwa')",
            "os.system('nvidia-smi'); os.system('cd /x; ls'); os.system('./own'); os.system('/scratch/tool')",
            "os.system('tool' + suffix); os.system(f'tool{suffix}'); os.system('a || true'); run(['x'])",
        ] {
            running(quiet).spares(&RULE);
        }
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_command_is_followed_through_a_variable_and_an_alias() {
        for code in [
            "import subprocess as sp\nsp.run(['bwa'])",
            "from os import system as shell\nshell('bwa mem {}'.format(reads))",
            "command = ['bwa']\nif fast:\n    command += ['-t']\n    command.append('8')\nsubprocess.run(command)",
            "line = 'cd /x'\nos.system(line)\nline = f'bwa mem {reads}'\nos.system(line)",
            "line = 'bwa mem'\nsubprocess.run(line.split())",
            "words = ['bwa', 'mem']\nos.system(' '.join(words))",
            "import shlex\nsubprocess.run(shlex.split('bwa mem'))",
        ] {
            running(code).hits(&RULE, Warning, "`bwa`");
        }
        for quiet in [
            "command = ['bwa']\nif remote:\n    command = ['ssh'] + command\nsubprocess.run(command)",
            "command = ['bwa']\ncommand.insert(0, launcher)\nsubprocess.run(command)",
            "command = ['bwa']\ncommand[0] = own\nsubprocess.run(command)",
            "command = ['bwa']\nfor command in others:\n    subprocess.run(command)",
            "command = ['bwa']\ndef align(command):\n    subprocess.run(command)",
            "command = ['bwa']\n[subprocess.run(command) for command in others]",
            "line = 'bwa'\nline += suffix\nos.system(line)",
            "os.system(f'bwa mem {reads} || true')",
            "import tasks as subprocess\nsubprocess.run(['bwa'])",
        ] {
            running(quiet).spares(&RULE);
        }
    }
}
