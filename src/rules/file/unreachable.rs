use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::analysis::access::{Opening, obstacles, shielded_by};
use crate::analysis::context::Context;
use crate::analysis::needs::Need;
use crate::common::text::list;
use crate::image::rootfs::tree::Id;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "file-unreachable",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "An ordinary user cannot reach software that the image needs",
    docs: "\
Docker runs as root; a cluster does not. In a mounted SIF, `/root` at mode 0700 hides a pyenv, a conda, an
editable install or the target of a Bazel link from everyone. The fault does not show with `--unsquash` or in a
sandbox, where the caller owns the files. It is an error where the command itself is out of reach.

`fix` grants read and search only on the way to what the image needs: the command, the search paths, the Python
in use with its editable installs, loaded libraries, and paths that variables name. 

| What is closed | `fix` |
|---|---|
| Code, installed packages, and what the group could read | Opens it |
| Data that only its owner could read, and files with names such as `secrets.yaml` | Opens it on request |
| Credentials, folders such as `.ssh`, and setuid files | Never opens it |

What stays closed stays a finding. Opening a folder would expose the files in it that are readable by all, so the
credentials among them are closed.",
    check,
};

/// The closed files and folders that have one cause and can be opened on the same terms.
#[derive(Default)]
struct Barrier<'a> {
    closed: BTreeMap<PathBuf, Id>,
    needs: Vec<&'a Need>,
}

fn check(context: &Context) -> Vec<Fault> {
    let mut barriers: BTreeMap<(PathBuf, Opening), Barrier> = BTreeMap::new();
    let mut openings: BTreeMap<Id, Opening> = BTreeMap::new();
    for need in Need::all(context) {
        let obstacles = obstacles(context, need);
        let Some(first) = obstacles.first() else {
            continue;
        };
        // Scattered files of one tree are one cause.
        let real = context.rootfs.canonical(&need.path).unwrap_or_default();
        let cause = if first.path.starts_with(&real) {
            real
        } else {
            first.path.clone()
        };
        for obstacle in obstacles {
            // A folder that another need has opened is no obstacle for long.
            if openings
                .get(&obstacle.id)
                .is_some_and(|known| *known < obstacle.opening)
            {
                continue;
            }
            let key = (cause.clone(), obstacle.opening);
            let is_new = openings.insert(obstacle.id, obstacle.opening) != Some(obstacle.opening);
            if !is_new && !barriers.contains_key(&key) {
                continue;
            }
            let barrier = barriers.entry(key).or_default();
            if is_new {
                barrier.closed.insert(obstacle.path, obstacle.id);
            }
            if !barrier
                .needs
                .last()
                .is_some_and(|last| std::ptr::eq(*last, need))
            {
                barrier.needs.push(need);
            }
        }
    }
    barriers
        .iter()
        .filter_map(|((_, opening), barrier)| fault(context, barrier, *opening))
        .collect()
}

fn fault(context: &Context, barrier: &Barrier, opening: Opening) -> Option<Fault> {
    let rootfs = context.rootfs;
    let (first, &first_id) = barrier.closed.first_key_value()?;
    let needed = barrier.needs.first()?.path.display();
    let mode = rootfs[first_id].meta.mode;
    let reasons: BTreeSet<&str> = barrier
        .needs
        .iter()
        .map(|need| need.reason.as_str())
        .collect();
    let is_vital = barrier.needs.iter().any(|need| need.is_vital);
    // A large tree that a variable merely names nearly always has a few private files.
    let is_incidental = opening == Opening::OnRequest
        && barrier
            .needs
            .iter()
            .all(|need| need.is_mention && rootfs.is_directory(&need.path))
        && barrier
            .closed
            .values()
            .all(|&id| !rootfs[id].is_directory());
    let message = if barrier.needs[0].path == *first || first.starts_with(&barrier.needs[0].path) {
        format!(
            "{} has mode {mode:04o}, which keeps an ordinary user from it",
            first.display()
        )
    } else {
        format!(
            "{} has mode {mode:04o}, which keeps an ordinary user from {needed}",
            first.display()
        )
    };
    let fault = Fault::in_file(first, message)
        .effect(format!(
            "\"Permission denied\" on the cluster, for what is needed by {}",
            list(reasons, 3)
        ))
        .only(Severity::Note, is_incidental)
        .only(Severity::Error, is_vital);
    if opening == Opening::Never {
        return Some(fault.advice(
            "sifready opens no credential or setuid file: bind your own copy, or change the image",
        ));
    }

    let mut edits = Vec::new();
    let mut exposed = BTreeSet::new();
    for (path, &id) in &barrier.closed {
        edits.push(Edit::GrantMode {
            path: path.clone(),
            bits: rootfs[id].missing_access(),
        });
        if rootfs[id].meta.mode & 0o001 == 0 {
            exposed.extend(shielded_by(rootfs, path, id));
        }
    }
    // What was asked for by name is not closed again.
    exposed.retain(|path| !barrier.closed.contains_key(path));
    let opened = list(barrier.closed.keys().map(|path| path.display()), 3);
    let mut description = format!("let everyone read {opened}");
    if !exposed.is_empty() {
        description += &format!(
            ", and close {}",
            list(exposed.iter().map(|path| path.display()), 3)
        );
    }
    edits.extend(exposed.into_iter().map(Edit::MakePrivate));
    Some(fault.repair(description, opening == Opening::ByDefault, edits))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn private_root() -> Tar {
        Tar::new()
            .folder("root")
            .mode(0o700)
            .folder("root/.ssh")
            .mode(0o700)
            .file("root/notes", "x")
            .mode(0o600)
    }

    #[test]
    fn follows_paths_links_and_editable_installs() {
        let with_tool =
            || Case::new().files(private_root().program("root/bin/tool", "#!/bin/sh\n"));
        with_tool().config("Cmd", json!(["/root/bin/tool"])).hits(
            &RULE,
            Error,
            "/root has mode 0700",
        );
        with_tool()
            .files(Tar::new().symlink("work/out", "/root/bin"))
            .env(&["OUT=/work/out/tool"])
            .hits(&RULE, Warning, "OUT");
        with_tool()
            .python()
            .files(Tar::new().file(&format!("{SITE}/app.pth"), "/root/bin\n"))
            .hits(&RULE, Warning, "app.pth");
        with_tool()
            .env(&["PATH=/root/.local/bin:/bin", "HOME=/root"])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_file_that_may_be_a_key_is_opened_only_on_request() {
        let case = Case::new()
            .files(private_root().file("root/app.py", ""))
            .env(&["PYTHONPATH=/root", "KEY_FILE=/root/notes"]);
        let found = case.hits_all(
            &RULE,
            &[
                (Warning, "let everyone read /root\""),
                (Warning, "KEY_FILE"),
            ],
        );
        assert_eq!(
            [0, 1].map(|index| found[index].fix.as_ref().unwrap().safe),
            [true, false]
        );
        assert_snapshot(&RULE);
    }

    #[test]
    fn opens_only_what_is_needed() {
        let files = private_root()
            .program("root/bin/tool", "#!/bin/sh\n")
            .mode(0o700)
            .file("root/bin/.netrc", "password x")
            .mode(0o600);
        let rootfs = Case::new()
            .files(files)
            .env(&["PATH=/root/bin:/bin"])
            .fixed(&RULE)
            .rootfs;
        let modes = [
            "/root",
            "/root/bin/tool",
            "/root/bin/.netrc",
            "/root/.ssh",
            "/root/notes",
        ]
        .map(|path| rootfs.get(path).unwrap().meta.mode);
        assert_eq!(modes, [0o755, 0o755, 0o600, 0o700, 0o600]);
    }

    fn modes_after_default_repairs<const N: usize>(case: &Case, paths: [&str; N]) -> [u16; N] {
        let rootfs = case.safely_fixed(&RULE).rootfs;
        paths.map(|path| rootfs.get(path).unwrap().meta.mode)
    }

    #[test]
    fn owner_only_data_stays_closed_and_stays_a_finding() {
        let files = Tar::new()
            .file("app/main.py", "x")
            .mode(0o600)
            .file("app/table.csv", "x")
            .mode(0o640)
            .file("app/prod.env", "x")
            .mode(0o640)
            .folder("app/private")
            .mode(0o700)
            .file("app/private/patients.csv", "x")
            .mode(0o640);
        let case = Case::new().files(files).env(&["PYTHONPATH=/app"]);
        let paths = [
            "/app/main.py",
            "/app/table.csv",
            "/app/prod.env",
            "/app/private",
            "/app/private/patients.csv",
        ];
        assert_eq!(
            modes_after_default_repairs(&case, paths),
            [0o644, 0o644, 0o640, 0o700, 0o640]
        );
        let found = case.hits_all(
            &RULE,
            &[
                (Warning, "/app/main.py"),
                (Warning, "/app/private has mode 0700"),
            ],
        );
        assert!(!found[1].fix.as_ref().unwrap().safe);
        assert_snapshot(&RULE);
    }

    #[test]
    fn opening_a_folder_closes_the_credentials_in_it() {
        let files = private_root()
            .program("root/bin/tool", "#!/bin/sh\n")
            .file("root/.aws/credentials", "aws_secret_access_key = x")
            .file("root/.cache/huggingface/token", "hf_x")
            .file("root/.bashrc", "x");
        let case = Case::new().files(files).env(&["PATH=/root/bin:/bin"]);
        let paths = [
            "/root",
            "/root/.aws/credentials",
            "/root/.cache/huggingface/token",
            "/root/.bashrc",
        ];
        assert_eq!(
            modes_after_default_repairs(&case, paths),
            [0o755, 0o600, 0o600, 0o644]
        );
    }

    #[test]
    fn a_needed_credential_is_reported_and_never_opened() {
        let case = Case::new()
            .files(Tar::new().file("opt/.netrc", "password x").mode(0o600))
            .env(&["NETRC=/opt/.netrc"]);
        assert_eq!(case.hits(&RULE, Warning, "NETRC").fix, None);
        assert_snapshot(&RULE);
    }
}
