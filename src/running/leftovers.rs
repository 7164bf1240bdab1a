//! Deals with what a build leaves behind: daemons, and files that the user can neither read nor remove.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tracing::debug;

/// Under fakeroot, `%setup` runs on this machine with the right to change the owners that a build has made.
const RECLAIM: &str =
    "Bootstrap: scratch\n%setup\nfind .. '(' ! -user 0 -o ! -group 0 ')' -exec chown -h 0:0 {} +\n";

/// Kills each process whose root is in this temporary folder. Only a container of the build can have started one.
///
/// A daemon such as gpg-agent leaves the builder's process group, so ending that group does not reach it.
pub fn end_processes(folder: &Path) {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let id = process.file_name().to_string_lossy().parse().ok();
        if let Some(id) = id.and_then(Pid::from_raw)
            && let Ok(mounts) = fs::read(process.path().join("mountinfo"))
            && has_root_in(&String::from_utf8_lossy(&mounts), &name)
        {
            debug!(
                "ending process {}, which the build has left",
                id.as_raw_nonzero()
            );
            let _ = kill_process(id, Signal::KILL);
        }
    }
}

/// Whether a process with this `mountinfo` has its root below a folder of that name.
fn has_root_in(mounts: &str, folder_name: &str) -> bool {
    mounts.lines().any(|line| {
        // After three ids come the folder that is mounted, and where it is mounted.
        let mut fields = line.split(' ').skip(3);
        let (source, mount_point) = (fields.next().unwrap_or_default(), fields.next());
        mount_point == Some("/") && source.split('/').any(|name| name == folder_name)
    })
}

/// Lets this user read and remove all that is in a folder. `build` is the start of a build, which is completed and run
/// only if a file has another owner.
pub fn reclaim_files(folder: &Path, build: Command) {
    if open_to_owner(folder) {
        return;
    }
    // The scan reports each file that stays closed.
    if let Err(cause) = give_to_user(folder, build) {
        debug!(
            "cannot take back the files in {}: {cause}",
            folder.display()
        );
    }
    open_to_owner(folder);
}

/// Runs a build whose only step is to give every file below this folder to the user.
fn give_to_user(folder: &Path, mut build: Command) -> io::Result<()> {
    let own_folder = folder.join("reclaim");
    fs::create_dir_all(&own_folder)?;
    fs::write(own_folder.join("reclaim.def"), RECLAIM)?;
    build.current_dir(own_folder);
    build.args(["--notest", "empty", "reclaim.def"]);
    build
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // In a group of its own, a second Ctrl-C does not stop it.
    build.process_group(0).status().map(drop)
}

/// Gives the owner the right to read each file and enter each folder. Returns whether this user owns them all.
fn open_to_owner(root: &Path) -> bool {
    let user = geteuid().as_raw();
    let mut owns_all = true;
    let mut waiting = vec![root.to_owned()];
    while let Some(path) = waiting.pop() {
        let Ok(metadata) = path.symlink_metadata() else {
            continue;
        };
        owns_all &= metadata.uid() == user;
        let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
        if metadata.mode() & needed != needed && !metadata.is_symlink() {
            let _ = fs::set_permissions(&path, Permissions::from_mode(metadata.mode() | needed));
        }
        if metadata.is_dir() {
            let entries = path.read_dir().into_iter().flatten().flatten();
            waiting.extend(entries.map(|entry| entry.path()));
        }
    }
    owns_all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_root_in_the_folder_counts() {
        let is_ours = |source: &str, mount_point: &str| {
            let mounts = format!(
                "1 0 8:1 / /proc rw - proc proc rw\n2 0 8:1 {source} {mount_point} rw - ext4 /dev/a rw\n"
            );
            has_root_in(&mounts, "sifready-Ab1")
        };
        assert!(is_ours("/tmp/sifready-Ab1/built", "/"));
        assert!(is_ours(
            "/my\\040tmp/sifready-Ab1/build-temp-1/rootfs//deleted",
            "/"
        ));
        assert!(!is_ours("/tmp/sifready-Ab12/built", "/"));
        assert!(!is_ours("/tmp/sifready-Ab1/built", "/mnt"));
        assert!(!is_ours("/", "/"));
    }
}
