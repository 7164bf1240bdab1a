//! A cluster's login node: few processes allowed, and locks that hold on one node only.

use crate::mock_registry::Mock;
use crate::support::images::{Tar, noise};
use crate::support::peers::*;
use crate::support::workspace::{Workspace, binary};

#[test]
fn it_works_with_as_many_threads_as_it_gets() {
    let image = debian(&[]);
    let (work, mock) = (Workspace::new(), Mock::serve(&[&image], |_, answer| answer));
    work.shell(&format!("cp {} sifready", binary().display()))
        .exits(0);
    work.run(&format!("fix {} -o free.sif", mock.input()))
        .exits(0);
    for processes in [1, 3, 20] {
        // An id that no other test uses, since the limit counts all of a user's processes.
        let limited = format!(
            "setpriv --reuid 61234 --regid 61234 --clear-groups prlimit --nproc={processes}"
        );
        let fix = format!(
            "./sifready fix {} -o {processes}.sif --jobs 128",
            mock.input()
        );
        work.shell(&format!(
            "SIFREADY_CACHEDIR=cache{processes} {limited} {fix}"
        ))
        .exits(0);
        assert!(work.read(&format!("{processes}.sif")) == work.read("free.sif"));
    }
}

#[test]
fn tasks_on_different_nodes_at_worst_repeat_work() {
    let image = busybox().with_layer(Tar::new().file("big", noise(1, 8 << 20)));
    let mock = Mock::serve(&[&image], |_, answer| answer);
    for lock_result in ["0", "errno = ENOSYS, -1"] {
        let work = Workspace::new();
        work.write(
            "shim.c",
            format!("#include <errno.h>\nint flock(int file, int how) {{ return {lock_result}; }}"),
        );
        work.write(
            "list",
            format!(
                "docker://{0}/team/app:1 a\ndocker://{0}/team/app:1 b",
                mock.host
            ),
        );
        let task = "HOME=home LD_PRELOAD=./shim.so \"$S\" batch list --out-dir out --no-https";
        let tasks = format!(
            "for n in 1 2 3 4; do {task} & ids=\"$ids $!\"; done; for id in $ids; do wait $id; done"
        );
        work.shell(&format!("gcc -shared -fPIC -o shim.so shim.c; {tasks}"))
            .exits(0);
        assert_eq!(work.names("out"), [".sifready", "a.sif", "b.sif"]);
        work.run("check out").exits(0);
    }
}
