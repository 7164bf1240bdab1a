//! Batches: going on, resuming and sharing.

use std::process::Stdio;

use crate::support::quiet_image;
use crate::support::workspace::{Workspace, finish};

fn workspace(images: usize) -> Workspace {
    let work = Workspace::new();
    for number in 0..images {
        work.write(
            &format!("{number}.tar"),
            quiet_image()
                .with_env(&[&format!("a.b={number}")])
                .docker_archive(),
        );
    }
    work.write(
        "list",
        (0..images)
            .map(|number| format!("{number}.tar\n"))
            .collect::<String>(),
    );
    work
}

#[test]
fn it_goes_on_and_redoes_only_what_changed() {
    let work = workspace(2);
    let batch = |flags: &str| work.run(&format!("batch list --out-dir out {flags}"));
    work.write("bad.tar", "x").write(
        "list",
        "\u{feff}0.tar first\r\n\r\n# c\r\nbad.tar\r\n1.tar\r\n",
    );
    batch("").exits(2).prints("2 written, 0 skipped, 1 failed");
    assert_eq!(work.names("out"), [".sifready", "1.sif", "first.sif"]);
    batch("--jobs 1")
        .exits(2)
        .prints("0 written, 2 skipped, 1 failed");
    work.write(
        "bad.tar",
        quiet_image().with_env(&["key=1"]).docker_archive(),
    )
    .write("out/1.sif", "damaged");
    batch("").exits(0).prints("2 written, 1 skipped");
    assert_eq!(work.text("out/1.sif.changed-1"), "damaged");
    batch("--fail-on warning").exits(1).prints("3 skipped");
    batch("--set-env A=1").exits(0).prints("3 written");
    batch("--to def").exits(0).prints("out/first.def");
}

#[test]
fn it_replaces_only_its_own_outputs() {
    let work = workspace(2);
    work.write("out/0.sif", "someone's");
    for _ in 0..2 {
        work.run("batch list --out-dir out")
            .refuses("no batch made it");
    }
    work.write("other", "0.tar 1\n")
        .run("batch other --out-dir out")
        .refuses("was made from 1.tar");
    work.run("batch list --out-dir out --force")
        .exits(0)
        .prints("1 written, 1 skipped");
}

#[test]
fn array_tasks_take_their_share_and_a_last_run_reports_on_all() {
    let work = workspace(5);
    let array = [
        ("SLURM_ARRAY_TASK_MIN", "1"),
        ("SLURM_ARRAY_TASK_MAX", "2"),
        ("SLURM_ARRAY_TASK_COUNT", "2"),
        ("SLURM_ARRAY_TASK_ID", "2"),
    ];
    finish(work.command("batch list --out-dir out").envs(array), &[])
        .exits(0)
        .prints("2 of 5 inputs: 2 written");
    assert_eq!(work.names("out"), [".sifready", "1.sif", "3.sif"]);
    work.run("batch list --out-dir out --shard 1/2")
        .prints("3 written, 0 skipped");
    let all = work.run("batch list --out-dir out --format json").json();
    assert!(
        (0..5).all(|number| all["reports"][number]["changes"][0]["rule"] == "env-invalid-name")
    );
}

#[test]
fn processes_that_share_a_folder_do_each_input_once() {
    let work = workspace(6);
    let children: Vec<_> = (0..3)
        .map(|_| {
            work.command("batch list --out-dir out")
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        })
        .collect();
    let printed: String = children
        .into_iter()
        .map(|child| String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap())
        .collect();
    assert_eq!(
        (
            printed.matches("already finished").count(),
            printed.matches(" 0 failed").count()
        ),
        (12, 3)
    );
}
