//! After an edit of the same size, the real Python runs the new code.

use crate::defaults::with_python;
use crate::support::images::Tar;
use crate::support::peers::{NEW, Runtime};
use crate::support::python::Dist;
use crate::support::workspace::Workspace;

const PRINT_RATE: [&str; 3] = ["python3", "-c", "import rate; print(rate.RATE)"];

fn rate_in(work: &Workspace, sif: &str, flags: &str) -> String {
    let runtime = Runtime { name: NEW, work };
    let action = format!("exec --env PYTHONPATH=/opt/p{flags}");
    runtime.start(&action, sif, &PRINT_RATE).exits(0).stdout
}

#[test]
fn bytecode_outside_the_image_is_not_taken_for_the_edit() {
    for flags in ["--add project:/opt/p", "--add-wheels house"] {
        let work = Workspace::new();
        let debians = Tar::new().file("etc/debian_version", "");
        work.write("0.tar", with_python(debians).docker_archive())
            .shell("mkdir -m 777 cache")
            .exits(0);
        let cached = format!(
            " --bind {}:/mnt --env PYTHONPYCACHEPREFIX=/mnt",
            work.path("cache").display()
        );
        for (input, version, rate) in [("0.tar", "1", "0.01"), ("1.sif", "2", "0.05")] {
            let source = format!("RATE = {rate}\n");
            let dist = Dist::new("rate", version).text("rate.py", &*source);
            work.write("project/rate.py", &source)
                .write(&format!("house/{}", dist.file_name()), dist.wheel())
                .run(&format!("fix {input} -o {version}.sif {flags}"))
                .exits(0);
            let sif = format!("{version}.sif");
            assert_eq!(rate_in(&work, &sif, &cached).trim(), rate, "{flags}");
            work.shell("find cache -name 'rate.*.pyc'").prints("rate.");
        }
    }
}

#[test]
fn bytecode_in_the_image_is_not_taken_for_the_edit() {
    // Python never compares bytecode of this kind with its source.
    let compile = "/usr/bin/python3 -m compileall -q --invalidation-mode unchecked-hash project";
    let work = Workspace::new();
    work.write("project/rate.py", "RATE = 0.01\n")
        .shell(compile)
        .exits(0);
    work.write("in.tar", with_python(Tar::new()).docker_archive())
        .run("fix in.tar -o 1.sif --add project:/opt/p")
        .exits(0);
    assert_eq!(rate_in(&work, "1.sif", ""), "0.01\n");

    work.write("project/rate.py", "RATE = 0.05\n")
        .run("fix 1.sif -o 2.sif --add project/rate.py:/opt/p/")
        .exits(0);
    assert_eq!(rate_in(&work, "2.sif", ""), "0.05\n");
}
