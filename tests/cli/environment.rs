//! Rules, policy and flags on `%environment` and `%appenv`.

use crate::support::images::Tar;
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, contains, unpacked};

const HEADER: &str = "Bootstrap: docker-archive\nFrom: in.tar\n";
const DENIED: &str = "--site ours.toml";

fn workspace(sections: &str) -> Workspace {
    let work = Workspace::new();
    let files = Tar::new()
        .file("opt/site.sh", "export PROFILER=1\n")
        .program("scif/apps/plot/bin/plot", "#!/bin/sh\n");
    work.write("in.tar", quiet_image().with_layer(files).docker_archive())
        .write("my.def", format!("{HEADER}{sections}"))
        .write(
            "ours.toml",
            "format_version = 1\n[policy]\ndenied_env = [\"PROFILER\"]\n",
        );
    work
}

/// The sections after `fix`. A second `fix` must leave them as they are.
#[track_caller]
fn fixed(sections: &str, flags: &str) -> String {
    let work = workspace(sections);
    work.run(&format!("fix my.def -o once.def {flags}"))
        .exits(0);
    work.run(&format!("fix once.def -o twice.def {flags}"))
        .exits(0);
    assert_eq!(work.text("once.def"), work.text("twice.def"));
    work.text("once.def").replace(HEADER, "")
}

#[test]
fn a_repair_changes_only_the_lines_concerned() {
    for (before, flags, after) in [
        (
            "  # Ours\n  export PROFILER=1\n  export B='x  y' # why\n",
            DENIED,
            "  # Ours\n  export B='x  y' # why\n",
        ),
        ("export A=1 PROFILER=1 B=2\n", DENIED, "export A=1 B=2\n"),
        (
            "PROFILER=1\nA=1\nexport PROFILER A\n",
            DENIED,
            "A=1\nexport A\n",
        ),
        (
            "if [ -d /x ]; then\n export PROFILER=1\nfi\n",
            DENIED,
            "if [ -d /x ]; then\n :\nfi\n",
        ),
        (
            " export PROFILER=/p\n export A=$PROFILER/a\n\n# Next\n",
            DENIED,
            " export PROFILER=/p\n export A=$PROFILER/a\n unset PROFILER\n\n# Next\n",
        ),
        (
            "export CUDA_VISIBLE_DEVICES=0\nexport A=1\n",
            "",
            "export A=1\n",
        ),
        (
            "export DEBIAN_FRONTEND=noninteractive A=1\n",
            "",
            "export A=1\n",
        ),
        (
            "export a.b=1\nexport A:/x\nexport A=1\n",
            "",
            "export A=1\n",
        ),
        ("export UID=0 HOME=/opt\n", "", "export HOME=/opt\n"),
        (
            "export HF_TOKEN=hf_kQ7zP2mXw9Lr4Tb8Vn1Cy6Ds3Fg5Hj0AeU A=1\n",
            "",
            "export A=1\n",
        ),
        (
            "export PYTHONPATH=/opt:$PYTHONPATH\n",
            "",
            "export PYTHONPATH=\"/opt${PYTHONPATH:+:$PYTHONPATH}\"\n",
        ),
        ("export PROFILER=1 2>/dev/null\n", DENIED, ": 2>/dev/null\n"),
        (
            "export PROFILER=4\nexport A=$((PROFILER*2))\n",
            DENIED,
            "export PROFILER=4\nexport A=$((PROFILER*2))\nunset PROFILER\n",
        ),
        (
            "true && \\\n export A=1\n",
            "--set-env A=2",
            "true && \\\n export A=2\n",
        ),
        (
            "export A=1\ncat <$A \\$A\nunset A\nexport A=2\n",
            "--rename-env A=N",
            "export N=1\ncat <$N \\$A\nunset N\nexport N=2\n",
        ),
        (
            "export CI_A=1\nexport A=1\n",
            "--drop-env CI_*",
            "export A=1\n",
        ),
        (
            "export A=1 B=2\n",
            "--set-env A=$(x)",
            "export A='$(x)' B=2\n",
        ),
        (
            "[ -d /x ] && export A=1\n",
            "--set-env A=2",
            "[ -d /x ] && export A=1\nexport A=2\n",
        ),
        (
            "export PATH=/a:$PATH\n",
            "--set-env PATH=/b:$PATH",
            "export PATH=/a:$PATH\nexport PATH=\"/b${PATH:+:$PATH}\"\n",
        ),
        (
            "export PATH=/a:$PATH\n",
            "--set-env PATH=$PATH:/b:${PATH}",
            "export PATH=/a:$PATH\nexport PATH=\"${PATH:+$PATH:}/b\"\n",
        ),
        (
            "A=1\nexport A B=\"${A}/$AB\" C='$A'\n",
            "--rename-env A=N",
            "N=1\nexport N B=\"${N}/$AB\" C='$A'\n",
        ),
        ("export a.b=1\n", "--rename-env a.b=AB", "export AB=1\n"),
    ] {
        let wanted = format!("%environment\n{after}%help\nexport PROFILER=1\n");
        assert_eq!(
            fixed(
                &format!("%environment\n{before}%help\nexport PROFILER=1\n"),
                flags
            ),
            wanted
        );
    }
}

#[test]
fn an_apps_variables_are_edited_too() {
    let sections = "%environment\nexport A=1\n%appenv plot\nexport PROFILER=1 A=2\n%environment\nexport PROFILER=2\n";
    let wanted = "%environment\nexport A=3\n%appenv plot\nexport A=3\n%environment\n";
    assert_eq!(fixed(sections, "--site ours.toml --set-env A=3"), wanted);
}

#[test]
fn what_no_process_gets_is_no_finding() {
    for lines in [
        "PROFILER=1",
        "export PROFILER=1\nunset PROFILER",
        "# export PROFILER=1",
        "export PYTHONPATH=/opt${PYTHONPATH:+:$PYTHONPATH}",
        "export PATH=~/bin:$HOME/.local/bin:$PATH",
        "export PYTHONPATH=/a\nexport PYTHONPATH=/b:$PYTHONPATH",
        ". /opt/unknown.sh\nexport PYTHONPATH=/opt:$PYTHONPATH",
    ] {
        let work = workspace(&format!("%environment\n{lines}\n"));
        assert_eq!(work.faults("my.def --site ours.toml"), [""; 0], "{lines}");
    }
}

#[test]
fn what_is_too_dynamic_to_edit_stays_and_says_so() {
    for line in [
        "eval 'export PROFILER=1'",
        ". /opt/site.sh",
        "export PROFILER={{ ON }}",
        ": ${PROFILER:=1}\nexport PROFILER",
        "export PROFILER=1\n[ -d $PROFILER ] || return",
    ] {
        let work = workspace(&format!("%arguments\nON=1\n%environment\n{line}\n"));
        work.run("fix my.def -o out.def --site ours.toml")
            .exits(1)
            .prints("too dynamic to edit");
        work.run("fix my.def -o asked.def --drop-env PROFILER")
            .exits(0)
            .prints("too dynamic to edit");
        assert_eq!(work.text("out.def"), work.text("my.def"));
    }
    workspace("%environment\nmodule load x\n")
        .run("check my.def")
        .prints("the code in %environment computes");
}

#[test]
fn a_sif_is_edited_as_a_definition_file_is_and_keeps_its_bytes() {
    let work = workspace("");
    work.write(
        "my.def",
        [
            HEADER.as_bytes(),
            b"%environment\nexport PROFILER=1\nexport CITY=Orl\xe9ans\n",
        ]
        .concat(),
    );
    work.run("fix my.def -o built.sif").exits(0);
    assert_eq!(work.faults("built.sif --site ours.toml"), ["env-denied"]);
    work.run("fix built.sif -o out.sif --site ours.toml")
        .exits(0);
    assert_eq!(work.faults("out.sif --site ours.toml"), [""; 0]);
    assert!(contains(
        &unpacked(&work.read("out.sif")),
        b"\n\nexport CITY=Orl\xe9ans\n"
    ));
}

#[test]
fn a_required_value_must_hold_in_every_app() {
    let work = workspace("%environment\nexport MODE=safe\n%appenv plot\nexport MODE=fast\n");
    work.write(
        "ours.toml",
        "format_version = 1\n[policy]\nrequired_env = [\"MODE=safe\"]\n",
    );
    assert_eq!(work.faults("my.def --site ours.toml"), ["env-required"]);
    work.run("fix my.def -o out.def --site ours.toml --apply env-required")
        .exits(0);
    assert!(
        work.text("out.def")
            .ends_with("%appenv plot\nexport MODE=safe\n")
    );
}

#[test]
fn a_required_value_must_not_hang_on_a_condition() {
    for lines in [
        "[ -d /x ] && \\\n export MODE=safe",
        "export MODE=safe\nif [ -d /x ]; then unset MODE; fi",
    ] {
        let work = workspace(&format!("%environment\n{lines}\n"));
        work.write(
            "ours.toml",
            "format_version = 1\n[policy]\nrequired_env = [\"MODE=safe\"]\n",
        );
        assert_eq!(
            work.faults("my.def --site ours.toml"),
            ["env-required"],
            "{lines}"
        );
        work.run("fix my.def -o out.def --site ours.toml --apply env-required")
            .exits(0);
    }
}

#[test]
fn a_default_can_be_a_secret_and_a_name_that_is_gone_can_be_missed() {
    let work = workspace(
        "%environment\nexport TOOL=sh DB_PASSWORD=${DB_PASSWORD:-s3cr3tPassw0rdXyz}\n%runscript\nexec $TOOL\n",
    );
    assert_eq!(work.faults("my.def"), ["env-secret"]);
    work.run("fix my.def -o out.def --rename-env TOOL=NEW")
        .prints("still refers to `TOOL`");
}

#[test]
fn each_runscript_is_judged_with_its_own_environment() {
    workspace("%apprun plot\nexec plot\n%apprun solve\nexec /opt/gone/solver \"$@\"\n")
        .run("check my.def")
        .exits(1)
        .prints("`run --app solve` fails")
        .prints("(1 error");
    workspace("%runscript\n#!/usr/bin/python3\nprint(1)\n")
        .run("check my.def")
        .exits(1)
        .prints("/usr/bin/python3");
    workspace("%runscript\nset -eu\ngone\necho done\n")
        .run("check my.def")
        .exits(1);
    workspace("%runscript\ngone\necho done\n")
        .run("check my.def")
        .exits(0)
        .prints("goes on without it");
    for sections in [
        "%apprun plot\nexec plot\n",
        "%arguments\nS=sh\n%runscript\nexec /bin/{{ S }}\n",
        "%runscript\nset -e\nnvidia-smi\ngone || true\nsh\n",
        "%appenv other\nexport PATH=/scif/apps/plot/bin:$PATH\n%apprun other\nexec plot\n",
        "%environment\nconda activate x\n%runscript\nexec tool\n",
    ] {
        assert_eq!(workspace(sections).faults("my.def"), [""; 0], "{sections}");
    }
}

#[test]
fn a_value_that_is_set_holds_whatever_the_section_does() {
    for section in [
        "unset DATA",
        "export DATA=/old\nunset DATA",
        "if [ -n \"$(uname)\" ]; then unset DATA; fi",
        "( export DATA=/old )",
        "export DATA=/old\n( DATA=/other; true )",
        "unset DATA\n( export DATA=/new )",
        "export DATA=/old | true",
    ] {
        let fixed = fixed(&format!("%environment\n{section}\n"), "--set-env DATA=/new");
        let (setup, section) = fixed.split_once("%environment\n").unwrap();
        // `%setup` writes Env's script, which is sourced before the section.
        let from_env = if setup.contains("/new") { "/new" } else { "" };
        let script = format!("export DATA={from_env}\n{section}\nprintenv DATA");
        assert_eq!(Workspace::new().shell(&script).stdout, "/new\n", "{fixed}");
    }
}
