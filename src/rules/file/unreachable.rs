use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::analysis::access::{Obstacle, Opening, mode, obstacles, shielded_by};
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::needs::{Extent, Need};
use crate::common::text::list;
use crate::image::rootfs::tree::{Id, Rootfs};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-unreachable",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Files),
    summary: "An ordinary user cannot reach software that the image needs",
    docs: "\
Docker runs as root; a cluster does not. In a mounted SIF, `/root` at mode 0700 hides a pyenv, a conda, an
editable install or the target of a Bazel link from everyone. The fault does not show with `--unsquash` or in a
sandbox, where the caller owns the files. It is an error where the command itself is out of reach.

`fix` grants read and search only on the way to what the image needs: the command, the search paths, the Python
in use with its editable installs, loaded libraries, paths that variables name, and programs in a home whose full path a script
spells. A program in `/root` also counts if the image has no other software and no command. 

| What is closed | `fix` |
|---|---|
| Code, installed packages, and what the group could read | Opens it |
| Data that only its owner could read, and files with names such as `secrets.yaml` | Opens it on request |
| Credentials, folders such as `.ssh`, and setuid files | Never opens it |

What stays closed stays a finding. Opening a folder would expose the files in it that are readable by all, so the
credentials among them are closed.",
    check,
};

/// The closed files and folders that have one cause and can be opened on the same terms. Each is one finding.
#[derive(Default)]
struct Barrier<'a> {
    closed: BTreeMap<PathBuf, Id>,
    needs: Vec<&'a Need>,
}

/// Groups the obstacles of all needs, which often share them, into barriers.
#[derive(Default)]
struct Barriers<'a> {
    /// The barriers, by the path that is their cause and the terms on which they can be opened.
    by_cause: BTreeMap<(PathBuf, Opening), Barrier<'a>>,
    /// The easiest terms on which each inode is part of a barrier so far.
    openings: BTreeMap<Id, Opening>,
}

impl<'a> Barriers<'a> {
    /// Adds one obstacle of a need to the barrier for its cause and its terms.
    fn add(&mut self, cause: &Path, need: &'a Need, obstacle: Obstacle) {
        let Obstacle { path, id, opening } = obstacle;
        let known = self.openings.get(&id).copied();
        // Skip a folder that another need opens on easier terms: that repair removes the obstacle.
        if known.is_some_and(|known| known < opening) {
            return;
        }
        let key = (cause.to_owned(), opening);
        if known != Some(opening) {
            self.openings.insert(id, opening);
            let barrier = self.by_cause.entry(key.clone()).or_default();
            barrier.closed.insert(path, id);
        }
        // An obstacle that is already reported under another cause starts no second barrier.
        let Some(barrier) = self.by_cause.get_mut(&key) else {
            return;
        };
        let is_listed = barrier
            .needs
            .last()
            .is_some_and(|&last| std::ptr::eq(last, need));
        if !is_listed {
            barrier.needs.push(need);
        }
    }
}

/// The job's needs. What the loader loads is slow to work out, and counts only if some binary is closed.
fn needs_that_may_be_closed<'c>(context: &'c Context) -> Cow<'c, [Need]> {
    let is_closed = |binary: &Binary| {
        !obstacles(context, &Need::new(&binary.path, Extent::Itself, "")).is_empty()
    };
    if Index::of(context).binaries.iter().any(is_closed) {
        Cow::Borrowed(Need::all(context))
    } else {
        Cow::Owned(Need::apart_from_the_loaders(context))
    }
}

fn check(context: &Context) -> Vec<Fault> {
    let mut barriers = Barriers::default();
    let needs = needs_that_may_be_closed(context);
    for need in needs.iter() {
        let obstacles = obstacles(context, need);
        let Some(outermost) = obstacles.first() else {
            continue;
        };
        let cause = cause(context.rootfs, need, outermost);
        for obstacle in obstacles {
            barriers.add(&cause, need, obstacle);
        }
    }

    let mut faults = Vec::new();
    for ((_, opening), barrier) in &barriers.by_cause {
        faults.extend(fault(context.rootfs, barrier, *opening));
    }
    faults
}

/// Returns the path by which a need's obstacles are grouped: a closed folder on the way, or else the needed tree, so
/// that its scattered files make one finding.
fn cause(rootfs: &Rootfs, need: &Need, outermost: &Obstacle) -> PathBuf {
    let needed = rootfs.canonical(&need.path).unwrap_or_default();
    if outermost.path.starts_with(&needed) {
        needed
    } else {
        outermost.path.clone()
    }
}

fn fault(rootfs: &Rootfs, barrier: &Barrier, opening: Opening) -> Option<Fault> {
    let (first, &id) = barrier.closed.first_key_value()?;
    let needed = &barrier.needs.first()?.path;
    let out_of_reach = if first.starts_with(needed) {
        "it".to_owned()
    } else {
        needed.display().to_string()
    };
    let message = format!(
        "{} has mode {:04o}, which keeps an ordinary user from {out_of_reach}",
        first.display(),
        rootfs[id].meta.mode
    );
    let reasons: BTreeSet<_> = barrier.needs.iter().map(|need| &need.reason).collect();
    let mut fault = Fault::in_file(first, message).effect(format!(
        "\"Permission denied\" on the cluster, for what is needed by {}",
        list(reasons, 3)
    ));

    if barrier.needs.iter().any(|need| need.is_vital) {
        fault = fault.severity(Severity::Error);
    } else if opening == Opening::OnRequest && is_incidental(rootfs, barrier) {
        fault = fault.severity(Severity::Note);
    }

    Some(match opening {
        Opening::ByDefault => offer_to_open(rootfs, barrier, fault),
        Opening::OnRequest => offer_to_open(rootfs, barrier, fault).opt_in_if(true),
        Opening::Never => fault.advice(
            "sifready opens no credential or setuid file: bind your own copy, or change the image",
        ),
    })
}

/// Whether a barrier is only files in folders that a variable merely names.
/// A large tree of that kind nearly always has a few private files.
fn is_incidental(rootfs: &Rootfs, barrier: &Barrier) -> bool {
    let is_mentioned_folder = |need: &&Need| need.is_mention && rootfs.is_directory(&need.path);
    let has_closed_folder = barrier.closed.values().any(|&id| rootfs[id].is_directory());
    barrier.needs.iter().all(is_mentioned_folder) && !has_closed_folder
}

/// Adds the repair that opens a barrier, and closes the credentials that this would expose.
fn offer_to_open(rootfs: &Rootfs, barrier: &Barrier, fault: Fault) -> Fault {
    let opened = list(barrier.closed.keys().map(|path| path.display()), 3);
    let mut description = format!("let everyone read {opened}");
    let mut edits = Vec::new();
    for (path, &id) in &barrier.closed {
        edits.push(Edit::GrantMode {
            path: path.clone(),
            bits: rootfs[id].missing_access(),
        });
    }

    let exposed = exposed_by_opening(rootfs, barrier);
    if !exposed.is_empty() {
        let names = list(exposed.iter().map(|path| path.display()), 3);
        description += &format!(", and close {names}");
        edits.extend(exposed.into_iter().map(Edit::MakePrivate));
    }
    fault.fix(description, edits)
}

/// Returns the credentials that everyone could read once the barrier's folders are open.
fn exposed_by_opening(rootfs: &Rootfs, barrier: &Barrier) -> BTreeSet<PathBuf> {
    let mut exposed = BTreeSet::new();
    for (path, &id) in &barrier.closed {
        if rootfs[id].meta.mode & mode::OTHERS_EXECUTE == 0 {
            exposed.extend(shielded_by(rootfs, path, id));
        }
    }
    // A path that the barrier itself opens was asked for by name, and is not closed again.
    exposed.retain(|path| !barrier.closed.contains_key(path));
    exposed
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
            .command("true")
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
        assert!(found[0].fix.as_ref().unwrap().safe);
        assert!(!found[1].fix.as_ref().unwrap().safe);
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

    #[test]
    fn follows_wrappers_lists_and_the_data_beside_a_program() {
        let closed = |folder: &str| {
            Tar::new()
                .folder(folder)
                .mode(0o750)
                .program(&format!("{folder}/tool"), "#!/bin/sh\n")
        };
        let wrapper = Tar::new().program("usr/local/bin/tool", "#!/bin/sh\nexec /srv/t/tool");
        Case::new().files(closed("srv/t").then(wrapper)).hits(
            &RULE,
            Warning,
            "/srv/t has mode 0750",
        );
        Case::new()
            .files(closed("srv/t"))
            .env(&["PERL5LIB=/gone:/srv/t"])
            .hits(&RULE, Warning, "PERL5LIB");
        let program = Tar::new().program("opt/t/bin/t", "#!/bin/sh\n");
        Case::new()
            .files(closed("opt/t/share").then(program))
            .hits(&RULE, Warning, "/opt/t/share");
        Case::new().files(closed("srv/t")).spares(&RULE);
    }

    #[test]
    fn a_tool_in_a_home_that_is_called_by_its_full_path() {
        let home = || {
            Tar::new()
                .folder("root")
                .mode(0o700)
                .program("root/aligner/bin/align", ElfFile::program().bytes())
        };
        let script = |text: &str| {
            home().program(
                "usr/local/bin/pipeline",
                format!("#!/usr/bin/python3\n{text}\n"),
            )
        };
        Case::new()
            .files(home())
            .command("/root/aligner/bin/align")
            .hits(&RULE, Error, "/root has mode 0700");
        Case::new()
            .files(home())
            .hits(&RULE, Warning, "its full path");
        Case::new()
            .files(script("run(['/root/aligner/bin/align'])"))
            .hits(&RULE, Warning, "its full path");
        Case::new()
            .files(script("# was /root/aligner/bin/align"))
            .spares(&RULE);
        Case::new().files(home()).command("true").spares(&RULE);
    }
}
