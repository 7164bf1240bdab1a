//! What the runtimes do to Env, and that every kind of output undoes it.

use crate::support::images::noise;
use crate::support::peers::*;
use crate::support::workspace::Workspace;

/// Values from pieces that quoting gets wrong, the same on every run.
fn awkward_values(pieces: &[&str], count: u64) -> Vec<String> {
    (0..count)
        .map(|seed| {
            noise(seed + 1, 1 + seed as usize % 5)
                .iter()
                .map(|&byte| pieces[usize::from(byte) % pieces.len()])
                .collect()
        })
        .collect()
}

fn with_values(work: &Workspace, values: &[String], others: &[&str]) {
    let entries: Vec<String> = values
        .iter()
        .enumerate()
        .map(|(number, value)| format!("V{number}={value}"))
        .collect();
    work.write(
        "in.tar",
        busybox()
            .with_env(others)
            .with_env(&entries.iter().map(String::as_str).collect::<Vec<_>>())
            .docker_archive(),
    );
}

#[test]
fn a_value_is_reported_exactly_when_a_runtime_changes_it() {
    let (work, values) = (
        Workspace::new(),
        awkward_values(
            &[
                "a", " ", "'", "\"", "\\", "}", "{", "*", "é", "#", "~", "!", "$B", "\n", "\u{a0}",
                "${B}", "/", ";",
            ],
            400,
        ),
    );
    with_values(&work, &values, &[]);
    let report = work.report("check in.tar --select env-value");
    let reported = |name: &str| {
        report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .any(|finding| finding["subject"] == name)
    };
    for runtime in each_runtime(&work) {
        let (got, _) = runtime.environment("exec", &runtime.container("in.tar"));
        let wrong = values.iter().enumerate().filter(|(number, value)| {
            (got.get(&format!("V{number}")) != Some(value)) != reported(&format!("V{number}"))
        });
        assert_eq!(
            wrong
                .map(|(number, value)| (value, got.get(&format!("V{number}"))))
                .collect::<Vec<_>>(),
            [],
            "{}",
            runtime.name
        );
    }
}

#[test]
fn one_bad_entry_loses_every_variable_on_the_runtimes_that_are_named() {
    let work = Workspace::new();
    for (entry, on_new_ones_too) in [
        ("XLA_CLONE_DIR:/workspace/jax-xla-repo", false),
        ("A=a`b", true),
        ("A=${server.port}", true),
    ] {
        work.write("in.tar", busybox().with_env(&[entry]).docker_archive());
        for runtime in each_runtime(&work) {
            let is_lost = !runtime
                .environment("exec", &runtime.container("in.tar"))
                .0
                .contains_key("BEFORE");
            let is_error = work
                .run(&format!("check in.tar --runtime {}", runtime.name))
                .status
                == Some(1);
            assert_eq!(
                (is_lost, is_error),
                (
                    on_new_ones_too || [OLD, CE].contains(&runtime.name),
                    is_lost
                ),
                "{entry} on {}",
                runtime.name
            );
        }
    }
}

#[test]
fn names_and_precedence_are_as_the_rules_say() {
    let work = Workspace::new();
    let entries = [
        "DUP=first",
        "DUP=last",
        "BARE",
        "UID=7",
        "IFS=x",
        "key=mine",
        "HOME=/opt",
        "RANDOM=4",
        "CUDA_VISIBLE_DEVICES=0",
        "RUN=$(echo ran)",
        "LD_LIBRARY_PATH=:/usr",
    ];
    work.write("in.tar", busybox().with_env(&entries).docker_archive());
    for runtime in each_runtime(&work) {
        let run = runtime.call_with(
            &["CUDA_VISIBLE_DEVICES=3"],
            &["exec", "--userns", &runtime.container("in.tar"), "env"],
        );
        let has = |line: &&str| run.stdout.lines().any(|got| got == *line);
        assert!(
            [
                "DUP=first",
                "BARE=",
                "RANDOM=4",
                "CUDA_VISIBLE_DEVICES=0",
                "RUN=\\ran",
                "LD_LIBRARY_PATH=:/usr:/.singularity.d/libs"
            ]
            .iter()
            .all(has),
            "{run:#?}"
        );
        assert!(
            !["UID=7", "IFS=x", "key=mine", "HOME=/opt"].iter().any(has)
                && run.stderr.contains("readonly variable"),
            "{run:#?}"
        );
    }
}

#[test]
fn every_output_gives_every_value_byte_for_byte_and_the_user_still_wins() {
    let pieces = [
        "a",
        "'",
        "\"",
        "\\",
        "$",
        "$(x)",
        "${",
        "`",
        "{{ n }}",
        "\n",
        "\r\n",
        "\n%post\n",
        "\t",
        "\x1b",
        "\u{a0}",
        "%s",
        "#",
        " ",
    ];
    let (work, values) = (Workspace::new(), awkward_values(&pieces, 200));
    with_values(
        &work,
        &values,
        &[
            "XLA_CLONE_DIR:/x",
            "DUP=first",
            "DUP=last",
            "UID=7",
            "MINE=a$b",
            "HOME=/root",
        ],
    );
    for output in ["out.tar", "out.def", "out.sif"] {
        work.run(&format!("fix in.tar -o {output}")).exits(0);
        for runtime in each_runtime(&work) {
            let (got, printed) =
                runtime.environment("exec --env MINE=yours", &runtime.container(output));
            let wrong: Vec<_> = values
                .iter()
                .enumerate()
                .filter(|(number, value)| got.get(&format!("V{number}")) != Some(value))
                .collect();
            assert!(
                wrong.is_empty() && !printed.contains("source:") && !printed.contains("readonly"),
                "{output} on {}: {wrong:?} {printed}",
                runtime.name
            );
            assert_eq!(got["HOME"], format!("/home/{USER}"));
            assert_eq!(
                [&got["DUP"], &got["MINE"], &got["PATH"][..17]],
                ["last", "yours", "/opt/app/bin:/bin"]
            );
        }
    }
}

#[test]
fn the_users_post_section_sees_the_repaired_environment() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        busybox()
            .with_env(&["XLA_CLONE_DIR:/x", "A=a`$b"])
            .docker_archive(),
    );
    work.write(
        "my.def",
        "Bootstrap: docker-archive\nFrom: in.tar\n%post\n  echo \"$BEFORE $A\" > /seen\n%runscript\n  cat /seen\n",
    );
    work.run("fix my.def -o fixed.def").exits(0);
    for runtime in each_runtime(&work) {
        assert_eq!(
            runtime
                .start("run", &runtime.container("fixed.def"), &[])
                .stdout,
            "1 a`$b\n",
            "{}",
            runtime.name
        );
    }
}

#[test]
fn real_jax_runs_with_its_environment() {
    let work = Workspace::new();
    assert_eq!(
        work.faults(jax_image().to_str().unwrap()),
        ["env-invalid-name"]
    );
    for (output, name) in [("out.tar", OLD), ("out.tar", NEW), ("out.sif", NEW)] {
        work.run(&format!(
            "fix {} -o {output} --force --fail-on warning",
            jax_image().display()
        ))
        .exits(0);
        let runtime = Runtime { name, work: &work };
        runtime
            .start("run", &runtime.container(output), &[])
            .exits(0)
            .prints("sum 45 cpu");
    }
}

#[test]
fn a_script_is_broken_exactly_where_bash_and_dash_say_so() {
    for script in crate::support::scripts::QUOTING {
        let work = Workspace::new();
        work.unpack("box", &busybox().layers[0])
            .write("box/.singularity.d/env/91-environment.sh", script);
        let is_reported = !work.faults("box --select script-broken").is_empty();
        for shell in ["bash", "dash"] {
            let judged = work.shell(&format!(
                "{shell} -n box/.singularity.d/env/91-environment.sh"
            ));
            assert_eq!(is_reported, judged.status != Some(0), "{shell}: {script}");
        }
    }
}
