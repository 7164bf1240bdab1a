use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::image::launcher::paths::{FOLDER, LINKS, MOUNT_FILES, MOUNT_FOLDERS};
use crate::image::rootfs::tree::Kind;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "mount-point-dangling",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Files),
    summary: "A link stands where the runtime needs a real file or folder",
    docs: "\
A build makes `/tmp`, `/home`, `/etc/resolv.conf`, `/singularity` and a few more. If one is a link that leads
nowhere, the build fails. An absolute link counts even if it is valid inside the image, because the runtimes
follow it on the build host. `fix` puts a real folder or an empty file there, and removes a dangling
`/singularity`. An absolute link that leads to content in the image is made relative instead.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (path, mode) in MOUNT_FOLDERS {
        faults.extend(check_folder(context, path, mode));
    }
    for path in MOUNT_FILES {
        faults.extend(check_file(context, path));
    }
    for (path, _) in LINKS {
        faults.extend(check_launcher_link(context, path));
    }
    faults
        .into_iter()
        .map(|fault| with_effect(context, fault))
        .collect()
}

fn check_folder(context: &Context, path: &str, mode: u16) -> Option<Fault> {
    let rootfs = context.rootfs;
    let fault = if rootfs.get(path).is_some_and(|inode| !inode.is_directory()) {
        Fault::in_file(path, format!("{path} must be a folder"))
    } else {
        dangling_mount_point(context, path)?
    };
    // Its content must stay reachable, so a link that works inside the image is only made relative.
    if let Some(target) = rootfs.canonical(path)
        && rootfs.names_in(&target).next().is_some()
        && !path.starts_with(FOLDER)
    {
        return Some(made_relative(fault, path, target));
    }
    let edit = Edit::MakeFolder {
        path: path.into(),
        mode,
    };
    Some(fault.fix(format!("make {path} a folder"), [edit]))
}

fn check_file(context: &Context, path: &str) -> Option<Fault> {
    let rootfs = context.rootfs;
    let fault = if rootfs.get(path).is_some_and(|inode| inode.is_directory()) {
        Fault::in_file(path, format!("{path} must be a file"))
    } else {
        dangling_mount_point(context, path)?
    };
    if let Some(target) = rootfs.canonical(path)
        && rootfs.is_file(&target)
    {
        return Some(made_relative(fault, path, target));
    }
    let edit = Edit::WriteFile {
        path: path.into(),
        text: String::new(),
    };
    Some(fault.fix(format!("make {path} an empty file"), [edit]))
}

/// Checks `/singularity` or another of the links that a build makes into the runtime's folder.
fn check_launcher_link(context: &Context, path: &str) -> Option<Fault> {
    let rootfs = context.rootfs;
    let dangles = link_target(context, path)?.is_absolute() || !rootfs.exists(path);
    if !dangles || context.image.source.is_built() {
        return None;
    }
    let message = format!("{path} is a link that leads nowhere during a build");
    let fault = Fault::in_file(path, message);
    if let Some(target) = rootfs.canonical(path)
        && !target.starts_with(FOLDER)
    {
        return Some(made_relative(fault, path, target));
    }
    Some(fault.fix(format!("remove {path}"), [Edit::Remove(path.into())]))
}

/// Makes the fault of a mount point that is a dangling link.
/// Returns `None` if it is no link, or a link that the runtime can follow.
fn dangling_mount_point(context: &Context, path: &str) -> Option<Fault> {
    let target = link_target(context, path)?;
    let leads_nowhere = !context.rootfs.exists(path);
    let is_followed_on_the_host = target.is_absolute() && !context.image.source.is_built();
    let is_the_runtimes_own = path.starts_with(FOLDER);
    if !(leads_nowhere || is_followed_on_the_host || is_the_runtimes_own) {
        return None;
    }
    let target = target.display();
    let message = format!("{path} is a link to {target}, which leads nowhere during a build");
    Some(Fault::in_file(path, message))
}

fn link_target<'a>(context: &Context<'a>, path: &str) -> Option<&'a Path> {
    match &context.rootfs.get_link(path)?.kind {
        Kind::Symlink(target) => Some(target),
        _ => None,
    }
}

fn made_relative(fault: Fault, link: &str, target: PathBuf) -> Fault {
    let edit = Edit::MakeRelativeLink {
        path: link.into(),
        to: target,
    };
    fault.fix(format!("make the link {link} relative"), [edit])
}

fn with_effect(context: &Context, fault: Fault) -> Fault {
    let fault = fault.affects(Affects::ALL);
    if context.image.source.is_built() {
        fault
            .severity(Severity::Warning)
            .effect("the runtime cannot put the host's file or folder there")
    } else {
        fault.effect("`apptainer build` stops with \"failed to make environment\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_valid_relative_link_is_fine() {
        Case::new()
            .files(Tar::new().symlink("etc/resolv.conf", "../run/stub.conf"))
            .hits(&RULE, Error, "resolv.conf");
        Case::new()
            .files(Tar::new().folder("data").symlink("var/tmp", "/data"))
            .hits(&RULE, Error, "make /var/tmp a folder");
        Case::new()
            .files(Tar::new().symlink("singularity", ".singularity.d/runscript"))
            .hits(&RULE, Error, "remove /singularity");
        Case::new()
            .files(Tar::new().symlink("var", "gone").file("tmp", ""))
            .hits_all(
                &RULE,
                &[(Error, "/tmp must be a folder"), (Error, "/var is a link")],
            );
        Case::new()
            .files(Tar::new().folder("tmp").symlink("var/tmp", "../tmp"))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn content_behind_an_absolute_link_stays_reachable() {
        let fixed = Case::new()
            .files(Tar::new().file("data/app/x", "").symlink("home", "/data"))
            .fixed(&RULE);
        assert!(fixed.rootfs.is_file("/home/app/x"));
        let fixed = Case::new()
            .files(
                Tar::new()
                    .file("opt/env/x", "")
                    .symlink("environment", "/opt/env"),
            )
            .fixed(&RULE);
        assert!(fixed.rootfs.is_file("/environment/x"));
    }
}
