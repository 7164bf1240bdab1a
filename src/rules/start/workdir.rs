use crate::analysis::context::Context;
use crate::analysis::startup::trace::Startup;
use crate::cluster::runtime::Affects;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-workdir",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "The command works only in WORKDIR, which the runtimes ignore",
    docs: "\
A container starts in the caller's folder, so `CMD python main.py` does not find its file; `--compat` does not
help. The printed run command has `--pwd`. `fix` makes the command change to that folder, as under Docker; relative
output paths then point into the read-only image. Where CMD needs the folder and ENTRYPOINT does not, that waits for a
request, since it would also move the commands that you give to `run`.",
    check,
};

const SHELL: &str = "/bin/sh";

fn check(context: &Context) -> Vec<Fault> {
    let Some(word) = &Startup::of(context).relative_word else {
        return Vec::new();
    };
    let workdir = context.image.working_directory().display().to_string();
    let message = format!("the command finds `{word}` only in {workdir}, and WORKDIR is ignored");
    let mut fault = Fault::new("WorkingDir", message)
        .affects(Affects::ALL)
        .effect("`run` fails with \"can't open\" or \"No such file\"")
        .advice(format!("run with --pwd {workdir}"));
    if context.rootfs.is_file(SHELL) && context.workload.commands.is_empty() {
        let command = &context.image.command;
        let description = format!("make the command change to {workdir}");
        fault = if command.entrypoint.is_empty() {
            fault.fix(
                description,
                [Edit::SetCmd(wrapped_in_cd(&command.cmd, &workdir))],
            )
        } else {
            let is_only_for_cmd = command.cmd.iter().any(|own| own.contains(word.as_str()));
            let edit = Edit::SetEntrypoint(wrapped_in_cd(&command.entrypoint, &workdir));
            fault.fix(description, [edit]).opt_in_if(is_only_for_cmd)
        };
    }
    vec![fault]
}

/// The folder is passed as `$0`, so it needs no quoting.
fn wrapped_in_cd(command: &[String], folder: &str) -> Vec<String> {
    let wrapper = [SHELL, "-c", "cd \"$0\" && exec \"$@\"", folder].map(str::to_owned);
    let words = command.iter().skip_while(|word| word.is_empty());
    wrapper.iter().chain(words).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_a_word_that_needs_the_folder() {
        let case = |cmd| {
            Case::new()
                .config("WorkingDir", json!("/app"))
                .config("Cmd", cmd)
                .files(Tar::new().program("app/main.py", "#!/bin/sh\n"))
        };
        for cmd in [
            json!(["sh", "main.py"]),
            json!(["./main.py"]),
            json!(["/bin/sh", "-c", "python3 main.py --x"]),
            json!(["python3", "-m", "main"]),
        ] {
            case(cmd).hits(&RULE, Warning, "--pwd /app");
        }
        for cmd in [
            json!(["sh", "/app/main.py"]),
            json!(["sh"]),
            json!(["sh", "-c", "cd /app && sh main.py"]),
        ] {
            case(cmd).spares(&RULE);
        }
        assert_snapshot(&RULE);
    }
}
