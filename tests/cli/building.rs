//! A definition file built straight into a SIF, and what `check` says of its `%files` and `%post`.

use crate::packages::{pure, python_image};
use crate::support::images::Tar;
use crate::support::python::needing;
use crate::support::workspace::{Workspace, contains, unpacked};

const HEADER: &str = "Bootstrap: docker-archive\nFrom: in.tar\n";

fn workspace(sections: &str) -> Workspace {
    let work = Workspace::new();
    let image = python_image()
        .with_layer(pure("jax_rocm60_plugin", "1").installed())
        .with_layer(pure("numpy", "1").installed())
        .with_layer(["mkdir", "rm"].iter().fold(Tar::new(), |files, name| {
            files.program(&format!("usr/bin/{name}"), "")
        }));
    work.write("in.tar", image.docker_archive())
        .write("my.def", format!("{HEADER}{sections}"));
    work
}

#[test]
fn sections_reach_the_sif() {
    let work = workspace(
        "%arguments\nV=7\n%files\n*.txt /opt/\n%post\ncd /opt\npip install -r needs.txt && rm needs.txt\n\
         echo 'export LATE=1' >> $APPTAINER_ENVIRONMENT\n%environment\nexport MINE={{ V }}\n\
         %runscript\nexec sh mine\n%labels\nAuthor A B\n%help\nRead me\n%test\nexit 1\n",
    );
    work.write("needs.txt", "numpy # the only line of needs\n")
        .write("data.txt", "my data");
    work.run("fix my.def -o my.sif")
        .exits(0)
        .prints("/opt/data.txt, from data.txt");
    let all = unpacked(&work.read("my.sif"));
    for text in [
        "my data",
        "export MINE=7\nexport LATE=1\n",
        "#!/bin/sh\n\nexec sh mine\n",
        "\"Author\": \"A B\"",
        "\"helpfile\":\"Read me\"",
        "%post\ncd /opt\n",
    ] {
        assert!(contains(&all, text), "{text}");
    }
    assert!(!contains(&all, "the only line of needs"));

    let windows = format!("\u{feff}{}", work.text("my.def").replace('\n', "\r\n"));
    work.write("my.def", windows)
        .run("fix my.def -o saved.sif")
        .exits(0);
    assert!(work.read("my.sif") == work.read("saved.sif"));
}

#[test]
fn any_other_line_is_refused_by_number_and_text() {
    for (section, line) in [
        ("%post", "apt-get install -y vim"),
        ("%post", "mkdir /a && make"),
        ("%post", "pip install a | tee log"),
        ("%post", "pip install a>=1"),
        ("%post", "pip install --user a"),
        ("%post", "pip install ."),
        ("%post", "pip uninstall -y numpy"),
        ("%post", "export A=$(id)"),
        ("%post", "if true; then mkdir /a; fi"),
        ("%post", "echo a >> /etc/profile"),
        ("%post", "python3 $SCRIPT"),
        ("%post", "cd /nowhere"),
        ("%post", "rm -rf \"$UNSET\""),
        ("%post", "mkdir /a/b"),
        ("%post", "pip install -r /nowhere.txt"),
        ("%setup", "touch a"),
        ("%help", "%appinstall a"),
        ("%help", "%post -c /usr/bin/python3"),
        ("%help", "%files from build"),
        ("%files", "'a b' c"),
        ("%post", "ln -s a /b"),
        ("%post", "set -eu; rm -rf /usr/$TYPO"),
        ("%post", "mkdir /tmp/a"),
        ("%post", "source /venv/bin/activate"),
        ("%post", "rm -rf /usr/{a,b}"),
        ("# header", "Fingerprints: 0"),
    ] {
        let work = workspace(&format!("{section}\n    {line}\n"));
        work.run("fix my.def -o my.sif")
            .refuses(&format!("line 4: `{line}`"));
        assert_eq!(work.names(""), ["in.tar", "my.def"]);
    }
    workspace("%post\nmake\n")
        .run("fix my.def -o my.sif")
        .refuses("To let that code run: sifready fix my.def -o my.sif --run");
}

#[test]
fn a_secret_in_post_does_not_reach_the_sif() {
    let work = workspace("%post\npip install -i https://me:c0rrect-h0rse@host/simple numpy\n");
    let done = work.run("fix my.def -o my.sif").exits(0);
    assert!(!done.stdout.contains("c0rrect-h0rse"));
    assert!(!contains(&unpacked(&work.read("my.sif")), "c0rrect-h0rse"));
}

#[test]
fn check_counts_the_files() {
    let work = workspace("%files\nhome /root\n");
    let missing = work
        .run("check my.def")
        .exits(0)
        .prints("not checked: what %files adds");
    assert!(missing.stderr.contains("line 4: cannot read home"));
    work.write("home/.netrc", "machine a login b password c0rrect-h0rse\n");
    assert_eq!(work.faults("my.def"), ["file-credential"]);
    work.run("check my.def")
        .prints("sifready fix my.def -o my.sif");
}

#[test]
fn an_unconstrained_pip_is_pinned_on_request() {
    let is_reported = |post: &str| {
        let faults = workspace(&format!("%post\n{post}\n")).faults("my.def");
        faults.contains(&"python-unconstrained-pip".to_owned())
    };
    for free in [
        "pip install a",
        "if true; then X=1 python3 -m pip install --user -r r.txt; fi",
    ] {
        assert!(is_reported(free), "{free}");
    }
    for held in [
        "pip install -c pins.txt a",
        "pip install --no-deps a",
        "export PIP_CONSTRAINT=/p\npip install a",
        "pip install -U pip",
        "echo pip install a",
    ] {
        assert!(!is_reported(held), "{held}");
    }
    let work = workspace("%post\npip install a\n");
    let compiled = needing("libc.so.6", "GLIBC_2.17").installed();
    work.write(
        "in.tar",
        python_image().with_layer(compiled).docker_archive(),
    );
    work.run("check my.def")
        .prints("note[python-unconstrained-pip]");
    assert!(work.faults("my.def").is_empty());

    let work = workspace("%post\npip install 'numpy>1'\n");
    work.run("fix my.def -o plain.def")
        .prints("--apply python-unconstrained-pip");
    work.run("fix my.def -o pinned.def --apply python-unconstrained-pip --fail-on warning")
        .exits(0);
    let pinned = work.text("pinned.def");
    assert!(
        pinned.contains("\njax-rocm60-plugin==1\n") && !pinned.contains("numpy=="),
        "{pinned}"
    );
    work.run("fix pinned.def -o twice.def --unsafe-fixes --select python-unconstrained-pip")
        .exits(0);
    assert_eq!(work.text("twice.def"), pinned);
    work.write("pinned.def", pinned.replace("numpy>1", "numpy"))
        .run("fix pinned.def -o my.sif")
        .exits(0);
}

#[test]
fn a_changed_file_makes_a_batch_item_stale() {
    let work = workspace("%files\ndata.txt\n");
    let batch = "batch list --out-dir sifs";
    work.write("data.txt", "1")
        .write("list", "my.def\n")
        .run(batch)
        .prints("1 written");
    work.run(batch).prints("1 skipped");
    work.write("data.txt", "22").run(batch).prints("1 written");
}

#[test]
fn a_no_break_space_ends_a_label_s_name() {
    let work = workspace("%labels\nAuthor\u{a0}A B\n");
    work.run("fix my.def -o my.sif").exits(0);
    assert!(contains(
        &unpacked(&work.read("my.sif")),
        "\"Author\": \"A B\""
    ));
}
