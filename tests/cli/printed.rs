//! The commands and explanations that a report prints.

use serde_json::json;

use crate::packages::{pure, python_image};
use crate::support::elf::ElfFile;
use crate::support::images::{Image, Tar};
use crate::support::workspace::{Workspace, finish};
use crate::support::{quiet_image, sample};

fn workspace(image: Image) -> Workspace {
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive());
    work
}

fn printed(work: &Workspace, arguments: &str) -> Vec<String> {
    serde_json::from_value(work.report(arguments)["run"]["commands"].take()).unwrap()
}

#[test]
fn the_printed_fix_does_what_the_same_flags_would() {
    let work = workspace(quiet_image().with_env(&["a.b=1", "XLA_BRANCH=x", "PIP_NO_CACHE_DIR=1"]));
    work.run("fix in.tar -o plain.sif").exits(0);
    for flags in [
        "--keep-env XLA_*",
        "--ignore env-build-only",
        "--select file",
    ] {
        let fix = printed(&work, &format!("check in.tar {flags}")).remove(0);
        work.shell(&format!(
            "{} --force",
            fix.replacen("sifready", "\"$S\"", 1)
        ))
        .exits(0);
        work.run(&format!("fix in.tar -o typed.sif --force {flags}"))
            .exits(0);
        assert!(work.read("in.sif") == work.read("typed.sif"), "{fix}");
        assert!(work.read("in.sif") != work.read("plain.sif"), "{fix}");
    }
}

#[test]
fn the_printed_fix_keeps_the_way_to_the_registry() {
    let work = workspace(quiet_image());
    let flags = "--no-https --authfile logins.json --ca-file site.pem";
    work.write("logins.json", "{}").write("site.pem", "");
    assert_eq!(
        printed(&work, &format!("check in.tar {flags}"))[0],
        format!("sifready fix in.tar -o in.sif {flags}")
    );
}

#[test]
fn the_printed_mpi_lines_keep_the_site_s_libraries_and_the_image_s() {
    let solver = ElfFile::program().dynamic().needs("libmpi.so.12");
    let files = Tar::new()
        .program("usr/bin/solver", solver.bytes())
        .folder("opt/my lib");
    let work = workspace(
        python_image()
            .with_layer(files)
            .with_env(&["LD_LIBRARY_PATH=/opt/my lib"])
            .with("Cmd", json!(["solver"])),
    );
    for (site, set_by_module, read_first) in [
        ("lumi", "SINGULARITY", "SINGULARITY"),
        ("frontier", "APPTAINER", "APPTAINER"),
        ("frontier", "SINGULARITY", "APPTAINER"),
    ] {
        let lines = printed(&work, &format!("check in.tar --site {site} --nodes 2"));
        let stand_ins = format!(
            "module() {{ export {set_by_module}ENV_LD_LIBRARY_PATH=/opt/cray/lib; }}\n\
             srun() {{ printenv {read_first}ENV_LD_LIBRARY_PATH; }}"
        );
        let job = work.shell(&format!("{stand_ins}\n{}", lines[1..].join("\n")));
        assert_eq!(job.stdout, "/opt/cray/lib:/opt/my lib\n", "{lines:?}");
    }
}

#[test]
fn nextflow_s_line_starts_with_an_empty_environment() {
    let work = workspace(quiet_image());
    let lines = printed(&work, "check in.tar --workflow nextflow --command sh");
    assert!(lines[1].starts_with("env - PATH=\"$PATH\" apptainer exec "));
}

#[test]
fn a_clean_edit_is_a_few_lines_even_at_a_site_with_many_steps() {
    let work = Workspace::new();
    work.write("in.tar", sample::archive()).write("main.py", "");
    work.run("fix in.tar -o in.sif").exits(0);
    let edit = "fix in.sif -o out.sif --force --add main.py:/app/main.py --site adastra";
    let brief = work
        .run(edit)
        .exits(0)
        .prints("wrote: out.sif (1 file added)")
        .prints("--verbose shows the notes")
        .stdout;
    assert!(
        brief.lines().count() <= 12 && !brief.contains("note["),
        "{brief}"
    );
    let full = work
        .run(&format!("{edit} --verbose"))
        .prints("note[site-cve-scan]")
        .prints("contains: glibc")
        .prints("compressed block")
        .stdout;
    assert!(!full.contains("signature"), "{full}");
}

#[test]
fn the_test_comes_after_the_preparations_and_before_the_whole_job() {
    let work = workspace(python_image());
    let long = format!("python3 -V {}", "x".repeat(3000));
    let text = work
        .shell(&format!(
            "\"$S\" fix in.tar -o out.sif --site adastra --command 'python3 -h' --command '{long}'"
        ))
        .stdout;
    let places = [
        "container_submit.py",
        "singularity test",
        "python3 -h\n",
        &format!("{long}\n"),
    ]
    .map(|part| text.rfind(part).expect(&text));
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn a_step_without_bytes_to_count_shows_progress_on_a_terminal() {
    let work = workspace(quiet_image());
    let slow = "(sleep 2; cat in.tar) | \"$S\" check -";
    let on_a_terminal = work.shell(&format!(
        "TERM=xterm script -qc 'stty cols 80; {slow}' /dev/null"
    ));
    on_a_terminal.prints("receiving, ").prints("verdict: ready");
    assert_eq!(work.shell(slow).stderr, "");
}

#[test]
fn the_profiles_know_frontier_s_glibc_and_lumi_s_runtime() {
    let work = Workspace::new();
    work.run("site show frontier").prints("2.38");
    work.run("site show lumi").prints("4.1.3");
}

#[test]
fn a_wheel_that_a_browser_renamed_is_explained() {
    let work = workspace(python_image());
    work.write("house/a-1-py3-none-any (1).whl", pure("a", "1").wheel())
        .run("check in.tar --add-wheels house")
        .refuses("rename it without the ` (1)`");
}

#[test]
fn the_debug_log_says_why_a_script_was_not_followed() {
    let script = "#!/bin/sh\neval \"$(cat /dev/stdin)\"\nexec \"$@\"\n";
    let work = workspace(
        quiet_image()
            .with_layer(Tar::new().program("enter", script))
            .with("Entrypoint", json!(["/enter"])),
    );
    let check = |level| finish(work.command("check in.tar").env("SIFREADY_LOG", level), &[]);
    let (quiet, logged) = (check(""), check("debug"));
    let mut lines = logged.stderr.lines();
    assert!(
        lines
            .any(|line| line.contains("/enter is not followed in full: ") && line.contains("eval")),
        "{}",
        logged.stderr
    );
    assert_eq!((quiet.stderr.as_str(), quiet.stdout), ("", logged.stdout));
    check("loud").refuses("set it to `debug`");
}
