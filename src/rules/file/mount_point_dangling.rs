use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::image::launcher::paths::{FOLDER, LINKS, MOUNT_FILES, MOUNT_FOLDERS};
use crate::image::rootfs::tree::Kind;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "mount-point-dangling",
    severity: Severity::Error,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "A link stands where the runtime needs a mount point",
    docs: "\
A build makes `/tmp`, `/home`, `/etc/resolv.conf`, `/singularity` and a few more. If one is a link that leads
nowhere, the build fails. An absolute link counts even if it is valid inside the image, because the runtimes
follow it on the build host. `fix` puts a real folder or an empty file there, and removes a dangling
`/singularity`. An absolute link that leads to content in the image is made relative instead.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let rootfs = context.rootfs;
    let is_built = context.image.source.is_built();
    let obstacle = |path: &str| {
        let is_folder = !MOUNT_FILES.contains(&path);
        if rootfs
            .get(path)
            .is_some_and(|inode| inode.is_directory() != is_folder)
        {
            return Some(Fault::in_file(
                path,
                format!(
                    "{path} must be a {}",
                    if is_folder { "folder" } else { "file" }
                ),
            ));
        }
        let Kind::Symlink(target) = &rootfs.get_link(path)?.kind else {
            return None;
        };

        let is_bad =
            !rootfs.exists(path) || (target.is_absolute() && !is_built) || path.starts_with(FOLDER);
        is_bad.then(|| {
            Fault::in_file(
                path,
                format!(
                    "{path} is a link to {}, which dangles during a build",
                    target.display()
                ),
            )
        })
    };
    let mut faults = Vec::new();
    for (path, mode) in MOUNT_FOLDERS {
        // Its content must stay reachable, so a link that works inside the image is only made relative.
        let relative = rootfs
            .canonical(path)
            .filter(|real| rootfs.names_in(real).next().is_some() && !path.starts_with(FOLDER));
        faults.extend(obstacle(path).map(|fault| match relative {
            Some(real) => made_relative(fault, path, real),
            None => fault.fix(
                format!("make {path} a folder"),
                [Edit::MakeFolder {
                    path: path.into(),
                    mode,
                }],
            ),
        }));
    }
    for path in MOUNT_FILES {
        faults.extend(obstacle(path).map(|fault| {
            match rootfs.canonical(path).filter(|real| rootfs.is_file(real)) {
                Some(real) => made_relative(fault, path, real),
                None => fault.fix(
                    format!("make {path} an empty file"),
                    [Edit::WriteFile {
                        path: path.into(),
                        text: "",
                    }],
                ),
            }
        }));
    }
    for (path, _) in LINKS {
        let Some(Kind::Symlink(target)) = rootfs.get_link(path).map(|inode| &inode.kind) else {
            continue;
        };
        let dangles = (target.is_absolute() || !rootfs.exists(path)) && !is_built;
        let fault = || {
            let fault = Fault::in_file(
                path,
                format!("{path} is a link that dangles during a build"),
            );
            match rootfs
                .canonical(path)
                .filter(|real| !real.starts_with(FOLDER))
            {
                Some(real) => made_relative(fault, path, real),
                None => fault.fix(format!("remove {path}"), [Edit::Remove(path.into())]),
            }
        };
        faults.extend(dangles.then(fault));
    }
    let effect = if is_built {
        "the runtime cannot mount the host's over it"
    } else {
        "`apptainer build` stops with \"failed to make environment\""
    };
    faults
        .into_iter()
        .map(|fault| {
            fault
                .effect(effect)
                .affects(Affects::ALL)
                .only(Severity::Warning, is_built)
        })
        .collect()
}

fn made_relative(fault: Fault, link: &str, target: PathBuf) -> Fault {
    fault.fix(
        format!("make the link {link} relative"),
        [Edit::MakeRelativeLink {
            path: link.into(),
            to: target,
        }],
    )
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
