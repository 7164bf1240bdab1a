//! `fix --run` with the real builders: who can build, and what a build leaves behind.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::bases::{pure, python_toolbox, toolbox};
use crate::support::images::Tar;
use crate::support::peers::*;
use crate::support::workspace::{Workspace, contains, finish, unpacked};
use crate::user::{User, unpack};

const HEADER: &str = "Bootstrap: docker-archive\nFrom: in.tar\n";
const FIX: &str = "sifready fix my.def -o out/my.sif --force --run";
/// Leaves a daemon, and a folder that only another user can open if the build can make one.
const LITTER: &str = "setsid sleep 300 >/dev/null 2>&1 &\nmkdir -m 700 /opt/theirs; echo kept >/opt/theirs/file\nchown -R 7:7 /opt/theirs || true\n";

/// With a base whose Env stops a plain build from seeing `AFTER`, and an output folder.
fn workspace(sections: &str) -> Workspace {
    let work = Workspace::new();
    let image = toolbox().with_env(&["A:b=1", "X=a`b", "AFTER=1"]);
    work.write("in.tar", image.docker_archive())
        .write("my.def", format!("{HEADER}{sections}"));
    work.shell("mkdir -m 777 out").exits(0);
    work
}

#[test]
fn each_user_builds_with_each_runtime() {
    let work = workspace(&format!(
        "%post\n{LITTER}echo \"{{{{ WORD }}}} $AFTER $X\" | cat >/opt/made\n"
    ));
    for runtime in RUNTIMES {
        for name in [USER, USER_WITH_ONE_ID] {
            let user = User::new(name, runtime, &work);
            let done = user.run(&format!("{FIX} --build-arg WORD=mine"));
            user.assert_nothing_is_left();
            if (name, runtime) == (USER_WITH_ONE_ID, CE) {
                done.refuses("builds only for a user who is in /etc/subuid");
                continue;
            }
            assert_eq!(done.status, Some(0), "{name} with {runtime}: {done:#?}");
            unpack(&work, "out/my.sif", "root");
            assert_eq!(work.text("root/opt/made"), "mine 1 a`b\n");
            assert_eq!(work.text("root/opt/theirs/file"), "kept\n");
            work.shell("rm out/my.sif").exits(0);
        }
    }
}

#[test]
fn apt_works_for_a_user_with_one_id() {
    let work =
        workspace("%post\napt-get update -qq && apt-get install -qqy --no-install-recommends ed\n");
    work.write("in.tar", debian(&[]).docker_archive());
    let user = User::new(USER_WITH_ONE_ID, NEW, &work);
    let report = user.report("check my.def --run --command ed");
    assert_eq!(report["verdict"], "ready", "{report:#}");
    user.assert_nothing_is_left();
}

#[test]
fn a_failure_leaves_everything_as_it_was() {
    let work = workspace(&format!("%post\n{LITTER}echo $((40 + 2)) is why\nexit 3\n"));
    work.write("out/my.sif", "earlier");
    for (name, runtime) in [(USER, NEW), (USER, CE), (USER_WITH_ONE_ID, OLD)] {
        let user = User::new(name, runtime, &work);
        user.run(FIX).refuses("42 is why");
        user.assert_nothing_is_left();
        assert_eq!(
            (work.names("out"), work.text("out/my.sif")),
            (vec!["my.sif".into()], "earlier".into())
        );
    }
}

#[test]
fn so_does_a_signal_and_the_output_comes_while_it_builds() {
    let work = workspace(&format!(
        "%post\n{LITTER}trap '' TERM INT\necho $((40 + 2)) so far\nsleep 300\n"
    ));
    work.write("out/my.sif", "earlier");
    for (name, runtime, signal) in [(USER, NEW, 15), (USER, CE, 2), (USER_WITH_ONE_ID, NEW, 2)] {
        let user = User::new(name, runtime, &work);
        let mut child = user.command(FIX).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "| 42 so far"));
        work.shell(&format!("kill -{signal} {}", child.id()))
            .exits(0);
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        user.assert_nothing_is_left();
        assert_eq!(
            (work.names("out"), work.text("out/my.sif")),
            (vec!["my.sif".into()], "earlier".into())
        );
    }
}

#[test]
fn pip_and_uv_keep_the_vendors_packages_and_the_pins_go() {
    let pip = "python3 /opt/pip.whl/pip install --break-system-packages";
    let uv = "/opt/uv pip install --system --break-system-packages --no-cache";
    let work = workspace(&format!(
        "%files\nwheels /opt/wheels\n{} /opt/uv\nlibraries/* /lib/x86_64-linux-gnu/\n%post\nexport UV_LIBC=gnu\n\
         {pip} --no-index -f /opt/wheels first\n{uv} --no-index -f /opt/wheels second\nrm -r /opt/uv /opt/wheels | cat\n",
        peer("tools/bin/uv").display()
    ));
    work.shell(&format!(
        "mkdir libraries; cp -L $(ldd {} | grep -o '/lib/[^ ]*') libraries",
        peer("tools/bin/uv").display()
    ))
    .exits(0);
    let vendors = pure("jaxlib", "1")
        .installed_in(DIST_PACKAGES)
        .then(pure("jax_rocm60_plugin", "1").installed_in(DIST_PACKAGES));
    work.write("in.tar", python_toolbox(vendors).docker_archive());
    let mut offers = vec![pure("jaxlib", "9")];
    for name in ["first", "second"] {
        offers.extend([
            pure(name, "1").requires("jaxlib"),
            pure(name, "2").requires("jaxlib>=9"),
        ]);
    }
    for dist in offers {
        work.write(&format!("wheels/{}", dist.file_name()), dist.wheel());
    }

    User::usual(&work)
        .run(FIX)
        .exits(0)
        .prints("apptainer-1.4.5 has run the build's commands")
        .prints("4 real imports");
    unpack(&work, "out/my.sif", "root");
    for name in ["jaxlib", "first", "second"] {
        assert!(
            work.text(&format!("root/{DIST_PACKAGES}/{name}.py"))
                .contains(&format!("{name} 1"))
        );
    }
    let traces = work
        .shell("grep -rlE 'sifready-build|my tmp|_CONSTRAINT|jaxlib==' root/.singularity.d || true")
        .stdout;
    assert_eq!(traces, "");
}

#[test]
fn a_login_serves_the_build_and_is_neither_kept_nor_shown() {
    let secrets = [
        "Zq8xT3vLp0Argument",
        "Zq8xT3vLp0Address",
        "Zq8xT3vLp0Variable",
    ];
    let work = workspace(&format!(
        "%post\nfor login in {{{{ API_TOKEN }}}} https://me:{}@127.0.0.1/simple $DB_PASSWORD; do echo $login | wc -c; done >/opt/lengths\n",
        secrets[1]
    ));
    work.write(
        "in.tar",
        toolbox()
            .with_env(&[&format!("DB_PASSWORD={}", secrets[2])])
            .docker_archive(),
    );
    let done = User::usual(&work)
        .run(&format!("{FIX} --build-arg API_TOKEN={}", secrets[0]))
        .exits(0);
    let all = unpacked(&work.read("out/my.sif"));
    assert!(contains(&all, "19\n46\n19\n"));
    for secret in secrets {
        assert!(!contains(&all, secret), "{secret} is in the SIF");
        assert!(
            !(done.stdout.clone() + &done.stderr).contains(secret),
            "{secret} is shown: {done:#?}"
        );
    }
}

#[test]
fn post_needs_no_file_and_comes_before_other_additions() {
    let work = workspace("");
    work.write("data.txt", "added");
    let user = User::usual(&work);
    let mut command = user.command(
        "sifready fix in.tar -o out/my.sif --run --add data.txt:/opt/data.txt --set-env LATE=1",
    );
    command.args([
        "--post",
        "echo built | tee /opt/data.txt >/opt/other",
        "--post",
        "echo \"$AFTER$LATE\" >>/opt/other",
    ]);
    finish(&mut command, &[]).exits(0);
    unpack(&work, "out/my.sif", "root");
    assert_eq!(
        [work.text("root/opt/data.txt"), work.text("root/opt/other")],
        ["added", "built\n1\n"]
    );
    user.run("apptainer exec --unsquash out/my.sif env")
        .prints("\nLATE=1\n");
}

#[test]
fn a_repaired_definition_file_builds_the_same_and_a_batch_builds_once() {
    let work = workspace("%post\necho \"$AFTER\" | cat >/opt/made\n");
    work.run("fix my.def -o setup.def").exits(0);
    work.run("fix my.def -o proot.def --site lumi").exits(0);
    assert!(
        work.text("setup.def").contains("%setup") && !work.text("proot.def").contains("%setup")
    );
    work.write("list", "setup.def\nproot.def\n");

    let user = User::new(USER_WITH_ONE_ID, NEW, &work);
    let batch = "sifready batch list --out-dir out --run";
    user.run(batch).exits(0).prints("2 written");
    user.run(batch).exits(0).prints("2 skipped");
    for sif in ["out/setup.sif", "out/proot.sif"] {
        unpack(&work, sif, "root");
        assert_eq!(work.text("root/opt/made"), "1\n");
    }
}

#[test]
fn a_sif_for_frontier_is_a_base_for_a_user_with_one_id() {
    let work = workspace("");
    work.write(
        "in.tar",
        toolbox()
            .with_layer(Tar::new().file("opt/theirs", "").owner(7))
            .docker_archive(),
    );
    work.write(
        "my.def",
        "Bootstrap: localimage\nFrom: base.sif\n%post\ntouch /made | cat\n",
    );
    let user = User::new(USER_WITH_ONE_ID, NEW, &work);
    let build = "apptainer build --force --notest --ignore-fakeroot-command --sandbox out/box";

    work.run("fix in.tar -o base.sif").exits(0);
    assert_ne!(user.run(&format!("{build} my.def")).status, Some(0));
    user.run(FIX).exits(0);
    work.run("fix my.def -o fixed.def --site frontier").exits(0);
    user.run(&format!("{build} fixed.def")).exits(0);

    work.run("fix in.tar -o base.sif --force --site frontier")
        .exits(0);
    user.run(&format!("{build} my.def")).exits(0);
}
