use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::analysis::context::Context;
use crate::analysis::programs::Program;
use crate::analysis::shell::script::Script;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::trace::Startup;
use crate::cluster::runtime::Affects;
use crate::formats::shell::quote::quote;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "host-functions",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "A shell function of the host replaces a command in the image's scripts",
    docs: "\
Bash takes the functions that the caller's shell exports, and the runtimes pass them on. Red Hat exports `which` as a
function with options that Debian's and BusyBox's `which` refuse, so `$(which tool)` is empty and the script prints
\"Illegal option --\". A cluster's `module` calls a program that the container lacks.

Where a Bash script of the job or on PATH uses either, `fix` sets `BASH_ENV` to a file that drops those functions, and
then reads the image's own `BASH_ENV`. An interactive shell does not read that file: there, use `--cleanenv`.",
    check,
};

const BASH_ENV: &str = "/.singularity.d/sifready-bash-env.sh";
const DROPS_FUNCTIONS: &str = "\
# Written by sifready: drops the host's exported functions that do not work in this container.
unset -f which
if [ ! -x \"${LMOD_CMD:-${MODULES_CMD:-/usr/bin/modulecmd}}\" ]; then
    unset -f module ml _module_raw
fi
";

fn check(context: &Context) -> Vec<Fault> {
    let own = Environment::of(context)
        .get("BASH_ENV")
        .filter(|file| !file.is_empty());
    let has_bash = context.rootfs.is_file("/bin/bash") || context.rootfs.is_file("/usr/bin/bash");
    if own == Some(BASH_ENV) || !has_bash {
        return Vec::new();
    }
    let Some((user, function)) = first_use(context) else {
        return Vec::new();
    };
    let mut text = DROPS_FUNCTIONS.to_owned();
    if let Some(file) = own.map(quote) {
        text += &format!("if [ -r {file} ]; then\n    . {file}\nfi\n");
    }
    let edits = [
        Edit::WriteFile {
            path: BASH_ENV.into(),
            text,
        },
        Edit::Override("BASH_ENV".into(), BASH_ENV.into()),
    ];
    let effect = match function.as_str() {
        "which" => "on a Red Hat host, `which` prints \"Illegal option --\" and finds nothing",
        _ => "it runs the host's module system, which the container lacks",
    };
    // Bash expands the variable itself, which a quoted name in the new file would not do.
    let is_computed = own.is_some_and(|file| file.contains(['$', '~', '`']));
    let fault = Fault::new(
        &function,
        format!(
            "{user} uses `{function}`, which an exported shell function of the host can replace"
        ),
    )
    .affects(Affects::ALL)
    .effect(effect)
    .advice("run with --cleanenv, or `unset -f which module ml` on the host first");
    vec![if is_computed {
        fault
    } else {
        fault.fix("make Bash drop the host's `which` and `module`", edits)
    }]
}

/// Returns the first command or Bash script that calls such a function, and the function's name.
fn first_use(context: &Context) -> Option<(String, String)> {
    for command in &context.workload.commands {
        if let Some(function) = function_in(&command.line)
            .filter(|_| !command.is_simple || command.line.contains("bash"))
        {
            return Some(("the command".into(), function));
        }
    }
    let programs = Program::all(context)
        .iter()
        .filter(|program| !program.is_from_distribution);
    let mut files = Startup::of(context)
        .files
        .iter()
        .chain(programs.flat_map(|program| &program.trace.files));
    files.find_map(|file| {
        Some((
            file.display().to_string(),
            function_in(bash_text(context, file)?)?,
        ))
    })
}

/// The text of a script that Bash runs: one that names it, or one without a `#!` line, which is sourced.
fn bash_text<'c>(context: &'c Context, file: &Path) -> Option<&'c str> {
    let script = context.rootfs.get(file)?.fact::<Script>()?;
    script.text.as_deref().filter(|_| {
        script
            .shebang
            .as_ref()
            .is_none_or(|line| line.contains("bash"))
    })
}

fn function_in(text: &str) -> Option<String> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let before = r#"(?:^|[(`;|&!]|\b(?:if|then|do|else)\s|-c\s+["'])\s*"#;
        Regex::new(&format!(
            r#"{before}(?:(which)\s+[\w"'$-]|(module)\s+(?:load|purge|add|use)\b)"#
        ))
        .expect("valid")
    });
    let mut code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let found = code.find_map(|line| CALL.captures(line))?;
    Some(found.get(1).or(found.get(2))?.as_str().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn with_script(text: &str) -> Case {
        Case::new().files(
            Tar::new()
                .program("bin/bash", ElfFile::program().bytes())
                .program("usr/local/bin/tool", text),
        )
    }

    #[test]
    fn only_a_bash_script_that_calls_one() {
        let finds = || with_script("#!/bin/bash\ntimer=$(which time)\n");
        finds().hits(&RULE, Note, "uses `which`");
        with_script("#!/bin/bash\ntype module && module load gcc\n").hits(
            &RULE,
            Note,
            "uses `module`",
        );
        with_script("#!/bin/sh\ntimer=$(which time)\n").spares(&RULE);
        with_script("#!/bin/bash\n# which is best\necho 'a file which exists'\n").spares(&RULE);
        let fixed = finds().env(&["BASH_ENV=/etc/own.sh"]).safely_fixed(&RULE);
        assert!(
            fixed
                .rootfs
                .text(BASH_ENV)
                .unwrap()
                .contains(". '/etc/own.sh'")
        );
        assert_snapshot(&RULE);
    }
}
