use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::{Fault, Reads, Rule};
use crate::analysis::Context;
use crate::analysis::index::missing_access;
use crate::analysis::needs::{Extent, Need, is_hidden};
use crate::edit::Edit;
use crate::facts::Facts;
use crate::finding::Severity;
use crate::rootfs::Id;
use crate::text::list;

pub const RULE: Rule = Rule {
    id: "file-unreachable",
    severity: Severity::Warning,
    reads: Reads::Files,
    summary: "An ordinary user cannot reach software that the image needs",
    docs: "\
Docker runs as root; a cluster does not. In a mounted SIF, `/root` at mode 0700 hides a pyenv, a conda, an
editable install or the target of a Bazel link from everyone. The fault does not show with `--unsquash` or in a
sandbox, where the caller owns the files. It is an error where the command itself is out of reach.

`fix` grants read and search only on the way to what the image needs: the command, the search paths, the Python
in use with its editable installs, loaded libraries, and paths that variables name. It never opens credentials,
folders such as `.ssh`, or setuid files, and
a closed file that a variable merely names only on request. Opening a folder exposes those files in it that were already readable
by all.",
    check,
};

#[derive(Default)]
struct Barrier<'a> {
    closed: BTreeMap<PathBuf, u16>,
    needs: Vec<&'a Need>,
}

fn check(context: &Context) -> Vec<Fault> {
    let mut barriers: BTreeMap<(PathBuf, bool), Barrier> = BTreeMap::new();
    let mut seen = BTreeSet::new();
    for need in context.needs() {
        let closed = closed_for(context, need);
        let Some((first, _)) = closed.first() else { continue };
        // Scattered files of one tree are one cause.
        let cause = context
            .rootfs
            .canonical(&need.path)
            .filter(|real| first.starts_with(real))
            .unwrap_or_else(|| first.clone());
        // A closed file that a variable merely names may well be a key.
        let is_safe =
            need.extent != Extent::Mentioned || closed.iter().all(|(_, id)| context.rootfs[*id].is_directory());
        let cause = (cause, is_safe);
        let fresh: Vec<_> = closed.into_iter().filter(|(_, id)| seen.insert(*id)).collect();
        if !fresh.is_empty() || barriers.contains_key(&cause) {
            let barrier = barriers.entry(cause).or_default();
            barrier.closed.extend(fresh.into_iter().map(|(path, id)| (path, missing_access(context.rootfs, id))));
            barrier.needs.push(need);
        }
    }
    barriers.into_iter().filter_map(|((_, is_safe), barrier)| fault(context, barrier, is_safe)).collect()
}

/// From the outermost inwards.
fn closed_for(context: &Context, need: &Need) -> Vec<(PathBuf, Id)> {
    let (rootfs, mut on_the_way) = (context.rootfs, Vec::new());
    let found = rootfs.trace(&need.path, true, &mut |path, id| {
        on_the_way.extend((rootfs[id].meta.mode & 0o001 == 0).then(|| (path.to_owned(), id)))
    });
    let Some((real, id)) = found.and_then(|found| Some((found.path, found.id?))) else { return Vec::new() };
    let is_wanted = |(path, id): &&(PathBuf, Id)| {
        let inside = path.strip_prefix(&real).unwrap_or(path);
        let in_extent = match need.extent {
            Extent::Tree => !is_hidden(inside, true),
            Extent::Children => {
                inside.iter().count() <= 1 && !is_hidden(inside, true) && (*path == real || !rootfs[*id].is_directory())
            }
            Extent::Itself | Extent::Mentioned => *path == real,
        };
        let is_setuid = !rootfs[*id].is_directory() && rootfs[*id].meta.mode & 0o6000 != 0;
        in_extent && !is_setuid && !matches!(rootfs[*id].facts(), Some(Facts::Credential { .. }))
    };
    if matches!(rootfs[id].facts(), Some(Facts::Credential { .. }))
        || on_the_way.iter().any(|(path, _)| path.ends_with(".ssh") || path.ends_with(".gnupg"))
    {
        return Vec::new();
    }
    on_the_way.extend(context.index().private_under(&real).iter().filter(is_wanted).cloned());
    on_the_way
}

fn fault(context: &Context, barrier: Barrier, is_safe: bool) -> Option<Fault> {
    let (first, need) = (barrier.closed.keys().next()?, barrier.needs.first()?);
    let reasons: BTreeSet<&str> = barrier.needs.iter().map(|need| need.reason.as_str()).collect();
    let mode = context.rootfs.get(first)?.meta.mode;
    let opened = list(barrier.closed.keys().map(|path| path.display()), 3);
    let message =
        format!("{} has mode {mode:04o}, which keeps an ordinary user from {}", first.display(), need.path.display());
    let fault = Fault::in_file(first, message)
        .effect(format!("\"Permission denied\" on the cluster, for what is needed by {}", list(reasons, 3)))
        .repair(
            format!("let everyone read {opened}, and nothing else"),
            is_safe,
            barrier.closed.iter().map(|(path, &bits)| Edit::GrantMode { path: path.clone(), bits }),
        );
    Some(if barrier.needs.iter().any(|need| need.is_vital) { fault.severity(Severity::Error) } else { fault })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn private_root() -> Tar {
        Tar::new().folder("root").mode(0o700).folder("root/.ssh").mode(0o700).file("root/notes", "x").mode(0o600)
    }

    #[test]
    fn follows_paths_links_and_editable_installs() {
        let with_tool = || Case::new().files(private_root().program("root/bin/tool", "#!/bin/sh\n"));
        with_tool().config("Cmd", json!(["/root/bin/tool"])).hits(&RULE, Error, "/root has mode 0700");
        with_tool()
            .files(Tar::new().symlink("work/out", "/root/bin"))
            .env(&["OUT=/work/out/tool"])
            .hits(&RULE, Warning, "OUT");
        with_tool()
            .python()
            .files(Tar::new().file(&format!("{SITE}/app.pth"), "/root/bin\n"))
            .hits(&RULE, Warning, "app.pth");
        with_tool().env(&["PATH=/root/.local/bin:/bin", "HOME=/root"]).spares(&RULE);
    }

    #[test]
    fn a_file_that_may_be_a_key_is_opened_only_on_request() {
        let case = Case::new()
            .files(private_root().file("root/app.py", ""))
            .env(&["PYTHONPATH=/root", "KEY_FILE=/root/notes"]);
        assert!(!case.hits(&RULE, Warning, "KEY_FILE").fix.unwrap().safe);
        assert_eq!(
            case.hits(&RULE, Warning, "PYTHONPATH").fix.unwrap().description,
            "let everyone read /root, and nothing else"
        );
    }

    #[test]
    fn opens_only_what_is_needed() {
        let files = private_root()
            .program("root/bin/tool", "#!/bin/sh\n")
            .mode(0o700)
            .file("root/bin/.netrc", "password x")
            .mode(0o600);
        let rootfs = Case::new().files(files).env(&["PATH=/root/bin:/bin"]).fixed(&RULE).rootfs;
        let modes = ["/root", "/root/bin/tool", "/root/bin/.netrc", "/root/.ssh", "/root/notes"]
            .map(|path| rootfs.get(path).unwrap().meta.mode);
        assert_eq!(modes, [0o755, 0o755, 0o600, 0o700, 0o600]);
    }
}
