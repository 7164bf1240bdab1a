use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::writes::commands::StartupWrite;
use crate::analysis::writes::startup::s6_init;
use crate::cluster::runtime::Affects;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "write-at-start",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "The start-up writes into the read-only image",
    docs: "\
Entrypoints, runscripts and the files that they source are read for `mkdir`, `ln`, `sed -i`, redirections and their
like. Where the job certainly gets to such a write, it is a warning, and the printed command has `--writable-tmpfs`. You are not root in the
container, so `fix` also lets every user write to those places.
A write under a condition, one that may fail, and one to an empty top folder such as `/output` are a note.

s6-overlay's `/init` writes under `/run`, and wants to be root and process 1. On request, `fix` takes it out of the
entrypoint, so that the command starts without the services.",
    check,
};

const FAILS: &str =
    "\"Read-only file system\", without --writable-tmpfs or a folder that is bound there";

fn check(context: &Context) -> Vec<Fault> {
    if let Some(init) = s6_init(context) {
        return vec![s6(context, init)];
    }
    let writes = StartupWrite::all(context);
    let Some(first) = writes.first() else {
        return Vec::new();
    };
    let alike = writes
        .iter()
        .filter(|write| write.script == first.script && write.is_certain == first.is_certain);
    let targets: BTreeSet<String> = alike
        .map(|write| write.target.display().to_string())
        .collect();
    let who = &first.script;
    let verb = if first.is_certain {
        "writes"
    } else {
        "may write"
    };
    let is_writable = context
        .site
        .advice
        .flags
        .iter()
        .any(|flag| flag == "--writable-tmpfs");
    let openings = if first.is_certain {
        openings(context, writes)
    } else {
        Vec::new()
    };
    let closed = if openings.is_empty() {
        ""
    } else {
        ", where only root may write"
    };
    let fault = Fault::in_script(
        who,
        format!(
            "{who} {verb} to {} in the read-only image{closed}",
            list(&targets, 3)
        ),
    )
    .fix(
        "let every user write where the start-up does, under --writable-tmpfs",
        openings,
    )
    .severity_if(Severity::Note, !first.is_certain || is_writable)
    .affects(Affects::ALL)
    .effect(FAILS)
    .advice("run with --writable-tmpfs, or do that step as the image is built");
    vec![fault]
}

/// The edits without which these writes are denied even under `--writable-tmpfs`.
fn openings(context: &Context, writes: &[StartupWrite]) -> Vec<Edit> {
    let rootfs = context.rootfs;
    let mut places = BTreeSet::new();
    for StartupWrite { target, .. } in writes {
        places.insert(target.as_path());
        // A new name needs the folder, and so does replacing a file as `sed -i` does.
        if !rootfs.is_directory(target) {
            places.extend(
                target
                    .ancestors()
                    .find(|folder| rootfs.is_directory(folder)),
            );
        }
    }
    places
        .into_iter()
        .filter_map(|place| Edit::opening_for_writes(rootfs, place))
        .collect()
}

fn s6(context: &Context, init: &Invocation) -> Fault {
    let fault = Fault::in_file(
        &init.program,
        "s6's /init writes under /run, in the read-only image",
    )
    .affects(Affects::ALL)
    .effect(FAILS)
    .advice("name the program with --command, so that it starts without s6");
    let command = &context.image.command;
    match command.entrypoint.split_first() {
        Some((first, rest))
            if init.program.as_os_str() == first.as_str() && command.words().len() > 1 =>
        {
            fault.opt_in_fix(
                "take /init out of the entrypoint",
                [Edit::SetEntrypoint(rest.to_vec())],
            )
        }
        _ => fault,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn entrypoint(body: &str) -> Case {
        let files = Tar::new()
            .program("entry", format!("#!/bin/sh\n{body}\nexec \"$@\"\n"))
            .file("app/config", "");
        Case::new()
            .files(files)
            .config("Entrypoint", json!(["/entry"]))
    }

    #[test]
    fn a_write_that_always_happens_is_a_warning() {
        entrypoint("D=/app/logs\nmkdir -p \"$D\" /app").hits(
            &RULE,
            Warning,
            "writes to /app/logs in",
        );
        entrypoint("cd /app\necho 'a > b' >> config").hits(
            &RULE,
            Warning,
            "writes to /app/config in",
        );
        entrypoint("sed -i s/a/b/ /app/config").hits(&RULE, Warning, "/app/config");
        entrypoint("touch /app/x || true").hits(&RULE, Note, "may write");
        entrypoint("if [ $(id -u) = 0 ]; then chown app /app; fi").hits(&RULE, Note, "may write");
        entrypoint("mkdir /output/run").hits(&RULE, Note, "may write");
        let harmless = "mkdir -p /app /tmp/x ~/a $HOME/b $OUT/c d; cp /app/config .; rm -f /app/gone; ls >/dev/null 2>&1";
        entrypoint(harmless).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn only_a_certain_write_gets_the_flag() {
        assert_eq!(
            entrypoint("touch /app/x").printed(),
            ["apptainer run --writable-tmpfs image.sif"]
        );
        assert_eq!(
            entrypoint("touch /tmp/x").printed(),
            ["apptainer run image.sif"]
        );
    }

    #[test]
    fn s6_is_known_by_its_folders() {
        let case = |folder| {
            let files = Tar::new().program("init", "#!/bin/sh\n").folder(folder);
            Case::new()
                .files(files)
                .config("Entrypoint", json!(["/init"]))
        };
        case("etc/s6-overlay").hits(&RULE, Warning, "take /init out");
        case("etc/other").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
