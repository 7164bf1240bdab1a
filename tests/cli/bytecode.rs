//! When bytecode is asked for, on a machine that has no Python to compile it.

use crate::adding::layer_entries;
use crate::packages::{pure, put_wheel, python_image};
use crate::support::images::Tar;
use crate::support::python::SITE;
use crate::support::workspace::{Finished, Workspace, finish};

const NOTE: &str = "no bytecode for";

fn fix(work: &Workspace, flags: &str) -> Finished {
    let mut command = work.command(&format!("fix in.tar -o out.tar --force {flags}"));
    finish(command.env("PATH", "/nowhere"), &[]).exits(0)
}

#[test]
fn the_lack_of_a_compiler_is_a_note_with_its_cost() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        python_image()
            .with_layer(pure("old", "1").installed())
            .docker_archive(),
    );
    put_wheel(&work, "house", &pure("new", "1"));
    fix(&work, "--add-wheels house")
        .prints("no bytecode for 2 modules")
        .prints("as slowly")
        .prints("python3.11");
    fix(&work, "--bytecode").prints("no bytecode for 1 module ");
    for flags in ["", "--add-wheels house --no-bytecode"] {
        assert!(!fix(&work, flags).stdout.contains(NOTE), "{flags}");
    }
}

#[test]
fn an_added_source_takes_the_old_bytecode_away() {
    let work = Workspace::new();
    let files = Tar::new()
        .file(&format!("{SITE}/a.py"), "x = 1")
        .file(&format!("{SITE}/__pycache__/a.cpython-311.pyc"), "old");
    work.write("in.tar", python_image().with_layer(files).docker_archive())
        .write("a.py", "x = 2");
    fix(&work, &format!("--add a.py:/{SITE}/a.py"));
    let files = layer_entries(&work, "out.tar").concat();
    assert!(
        files
            .iter()
            .any(|(line, _)| line.ends_with("__pycache__/.wh.a.cpython-311.pyc"))
    );
}
