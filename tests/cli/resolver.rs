//! What uv is asked, and what becomes of its answer. A script stands in for it.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::packages::{pure, put_wheel, python_image};
use crate::support::elf::ElfFile;
use crate::support::fake_uv;
use crate::support::images::{Tar, sha256};
use crate::support::workspace::{Finished, Workspace, finish};

const WHEEL: &str = "house/a-1-py3-none-any.whl";

fn workspace(files: Tar) -> Workspace {
    let work = Workspace::new();
    work.write("in.tar", python_image().with_layer(files).docker_archive());
    put_wheel(&work, "house", &pure("a", "1"));
    fake_uv::choosing(&work, WHEEL, None);
    work
}

fn run(work: &Workspace, arguments: &str, variables: &[(&str, &str)]) -> Finished {
    let mut command = fake_uv::command(work, arguments);
    finish(command.envs(variables.iter().copied()), &[])
}

#[test]
fn uv_is_told_the_patch_release() {
    let python = ElfFile::program().dynamic().payload(b"\x003.11.4\0");
    let work = workspace(Tar::new().program("usr/bin/python3.11", python.bytes()));
    run(&work, "check in.tar --pip a", &[]).exits(0);
    assert!(
        work.text("uv-arguments")
            .contains("--python-version 3.11.4 ")
    );

    work.write("needs.txt", "b ; python_full_version >= '3.11.5'\n")
        .shell("rm uv-arguments")
        .exits(0);
    run(&work, "check in.tar -r needs.txt", &[]).exits(0);
    assert!(!work.path("uv-arguments").exists());
}

#[test]
fn uv_is_told_whether_the_python_has_a_gil() {
    let work = workspace(Tar::new());
    run(&work, "check in.tar --pip a", &[]).exits(0);
    assert!(work.text("uv-arguments").contains("--python 3+gil"));

    let work = workspace(Tar::new().file("usr/lib/python3.11t/os.py", ""));
    run(&work, "check in.tar --pip a", &[]).exits(0);
    assert!(work.text("uv-arguments").contains("--python 3.11t"));
}

#[test]
fn a_uv_without_a_python_is_explained() {
    let work = workspace(Tar::new());
    fake_uv::install(&work, "echo 'error: No interpreter found' >&2; exit 2");
    run(&work, "check in.tar --pip a", &[]).refuses("uv needs a Python 3 on this machine");
}

#[test]
fn hashes_are_required_and_checked_as_by_pip() {
    let work = workspace(Tar::new());
    let right = format!("--hash=sha256:{}", sha256(&work.read(WHEEL)));
    let wrong = format!("--hash=sha256:{}", sha256(b"another file"));
    let check = |requirements: &str, constraints: &str| {
        work.write("needs.txt", format!("-c pins.txt\n{requirements}"))
            .write("pins.txt", constraints);
        run(&work, "check in.tar -r needs.txt", &[])
    };
    check(&format!("--require-hashes\na==1 {wrong} {right}"), "").exits(0);
    check("a", &format!("a==1 {right}")).exits(0);

    check("--require-hashes\na==1", "").refuses("a has none");
    check(&format!("a>=1 {right}"), "").refuses("a is not pinned");
    check("a==1", &format!("b==1 {wrong}")).refuses("a has none");
    let mismatch = "not one that its requirement lists";
    check("a==1", &format!("a==1 {wrong}")).refuses(mismatch);
    check(&format!("a==1 {right}"), &format!("a==1 {wrong}")).refuses(mismatch);

    for variable in ["PIP_REQUIRE_HASHES", "UV_REQUIRE_HASHES"] {
        run(&work, "check in.tar --pip a==1", &[(variable, "1")]).refuses("a has none");
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused() {
    let work = workspace(Tar::new());
    for (variables, words) in [
        (&[("PIP_NO_BINARY", ":all:")][..], "`no-binary`"),
        (&[("PIP_CLIENT_CERT", "me.pem")], "`client-cert`"),
        (&[("UV_OVERRIDE", "o.txt")], "UV_OVERRIDE"),
        (
            &[
                ("UV_INDEX", "https://one.example/simple"),
                ("PIP_EXTRA_INDEX_URL", "https://two.example/simple"),
            ],
            "UV_INDEX_STRATEGY",
        ),
    ] {
        run(&work, "check in.tar --pip a", variables).refuses(words);
    }
    assert!(!work.path("uv-arguments").exists());
}

#[test]
fn post_goes_by_the_image_s_own_pip_conf() {
    let settings = "[global]\nindex-url = https://vendor.example/simple\n";
    let work = workspace(Tar::new().file("etc/pip.conf", settings));
    work.write(
        "my.def",
        "Bootstrap: docker-archive\nFrom: in.tar\n%post\npip install a\n",
    );
    run(&work, "fix my.def -o my.sif", &[]).exits(0);
    assert!(work.text("uv-settings").contains("vendor.example"));
}

#[test]
fn an_option_with_its_value_is_one_line_for_pip() {
    let work = workspace(Tar::new());
    let mut command = fake_uv::command(&work, "check in.tar --pip a");
    finish(command.args(["--pip", "-i https://vendor.example/s"]), &[]).exits(0);
    assert!(work.text("uv-settings").contains("vendor.example"));
}

#[test]
fn a_changed_variable_makes_a_batch_item_stale() {
    let work = workspace(Tar::new());
    work.write("list", "in.tar\n")
        .write("needs.txt", "-r inner.txt\n")
        .write("inner.txt", "a>=${LEAST}\n");
    for flags in ["-r needs.txt", "--pip a>=${LEAST}"] {
        let batch = |least, other| {
            let variables = [("LEAST", least), ("OTHER", other)];
            run(
                &work,
                &format!("batch list --out-dir sifs {flags}"),
                &variables,
            )
        };
        batch("0", "x").prints("1 written");
        batch("0", "y").prints("1 skipped");
        batch("1", "y").prints("1 written");
    }
}

#[test]
fn a_signal_ends_uv_and_leaves_no_temporary_folder() {
    for (name, number) in [("INT", 2), ("TERM", 15)] {
        let work = workspace(Tar::new());
        fake_uv::install(&work, "echo $$ >pid; mv pid uv-pid; exec sleep 120");
        work.shell("mkdir tmp out").exits(0);
        let mut child = fake_uv::command(&work, "fix in.tar -o out/x.sif --tmpdir tmp --pip a")
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while !work.path("uv-pid").exists() {
            assert_eq!(child.try_wait().unwrap(), None, "uv was never started");
            std::thread::yield_now();
        }
        assert_eq!(work.names("tmp").len(), 1);

        work.shell(&format!("kill -{name} {}", child.id())).exits(0);
        assert_eq!(child.wait().unwrap().signal(), Some(number));
        assert_eq!([work.names("tmp"), work.names("out")].concat(), [""; 0]);
        work.shell("kill -0 $(cat uv-pid)").exits(1);
    }
}
