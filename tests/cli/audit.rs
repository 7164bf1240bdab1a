//! What a site's audit relies on: the search, each image's identity, policy, and the names in a pipeline's cache.

use serde_json::{Value, json};

use crate::mock_registry::Mock;
use crate::support::images::*;
use crate::support::workspace::{Workspace, finish};
use crate::support::{quiet_image, sample};

fn with_a_sif() -> Workspace {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image().with_env(&["PROFILER=1"]).docker_archive(),
    );
    work.run("fix in.tar -o good.sif").exits(0);
    work
}

/// Each input that was reported, with its error if it has one.
fn audited(work: &Workspace, arguments: &str) -> Vec<String> {
    let document = work.run(&format!("check {arguments} --format json")).json();
    let outcome = |report: &Value| {
        report["error"]
            .as_str()
            .or(report["input"].as_str())
            .unwrap()
            .to_owned()
    };
    document["reports"]
        .as_array()
        .unwrap()
        .iter()
        .map(outcome)
        .collect()
}

#[test]
fn a_search_finds_each_image_once_and_names_each_failure() {
    let work = with_a_sif();
    let data = Tar::new()
        .file("reads/a.fastq", "x")
        .file("reads/manifest.json", "{}")
        .bytes();
    work.write(
        "all/.snakemake/singularity/a.simg",
        "<!DOCTYPE html><title>502</title>",
    )
    .write("all/work/tool.img", "")
    .write("all/manifest.json", "{\"name\": \"site\"}")
    .write("all/work/brain.img", noise(1, 4096))
    .write("all/data.tar", &data)
    .write("all/data.tar.gz", gzip(&data))
    .write("all/image.tar.gz", gzip(&work.read("in.tar")))
    .write("all/._good.sif", "x")
    .write("all/old/b.sif", "x")
    .write("all/short.sif", &work.read("good.sif")[..20_000]);
    work.shell("cp good.sif all; cd all; ln -s good.sif a-link.sif; ln good.sif same.sif; ln -s gone.sif latest.sif; mkfifo pipe.sif").exits(0);
    let found = audited(&work, "all --exclude ./old/");
    let wanted = [
        "all/.snakemake/singularity/a.simg: it is a web page",
        "all/good.sif",
        "all/image.tar.gz",
        "all/latest.sif: it is a link to gone.sif",
        "all/short.sif: this SIF is truncated",
        "all/work/tool.img: it is empty, as a failed download",
    ];
    assert_eq!(found.len(), wanted.len(), "{found:#?}");
    assert!(
        found
            .iter()
            .zip(wanted)
            .all(|(found, wanted)| found.starts_with(wanted)),
        "{found:#?}"
    );
    assert_eq!(
        audited(&work, "all --exclude *.s* --exclude work"),
        ["all/image.tar.gz"]
    );
}

#[test]
fn a_report_identifies_its_sif_and_a_waiver_can_too() {
    let work = with_a_sif();
    let bytes = work.read("good.sif");
    let report = work.report("check good.sif");
    assert_eq!(report["digest"], format!("sha256:{}", sha256(&bytes)));
    assert_eq!(report["stored_bytes"], bytes.len());
    assert_eq!(
        report["built_by"],
        concat!("sifready-", env!("CARGO_PKG_VERSION"))
    );
    assert_eq!(report["signed"], false);

    let waiver = format!(
        "rule = 'env-denied'\ndigest = '{}'\nreason = 'Reviewed.'\nexpires = 2999-01-01",
        sha256(&bytes)
    );
    work.write(
        "ours.toml",
        format!(
            "format_version = 1\n[policy]\ndenied_env = ['PROFILER']\n[[policy.waiver]]\n{waiver}"
        ),
    );
    work.run("check good.sif --site ours.toml")
        .exits(0)
        .prints("waived: Reviewed.");
    work.write("more.def", "Bootstrap: localimage\nFrom: good.sif\n")
        .run("check more.def --site ours.toml")
        .exits(1);
    work.run("fix in.tar -o good.sif --force --set-env OTHER=1")
        .exits(0);
    work.run("check good.sif --site ours.toml").exits(1);
}

#[test]
fn a_breach_of_policy_alone_is_not_called_a_failure() {
    let work = with_a_sif();
    work.write(
        "ours.toml",
        "format_version = 1\nglibc = 2.28\n[policy]\ndenied_env = ['PROFILER']\n",
    )
    .write(
        "broken.tar",
        quiet_image()
            .with_env(&["PROFILER=1", "a.b=1"])
            .docker_archive(),
    );
    work.run("check good.sif --site ours.toml")
        .exits(1)
        .prints("verdict: breaks policy at ours");
    work.run("check broken.tar --site ours.toml")
        .exits(1)
        .prints("verdict: will fail on ours, and breaks its policy");
    assert_eq!(
        work.report("check good.sif --site ours.toml")["verdict"],
        "will-fail"
    );
    work.run("check good.sif broken.tar --site ours.toml --format html")
        .prints("1 will fail, 2 break policy")
        .prints("<dt>glibc</dt><dd>2.28</dd>");
}

#[test]
fn a_breach_of_policy_hides_no_risk_and_has_its_own_colour() {
    let work = Workspace::new();
    let image = quiet_image().with_env(&["PROFILER=1", "CUDA_VISIBLE_DEVICES=0"]);
    work.write("in.tar", image.docker_archive());
    for policy in [
        "denied_env = ['PROFILER']",
        "severity.env-scheduler = 'error'",
    ] {
        work.write(
            "ours.toml",
            format!("format_version = 1\n[policy]\n{policy}\n"),
        );
        work.run("check in.tar --site ours.toml")
            .exits(1)
            .prints("verdict: may fail on ours, and breaks its policy");
        let page = work
            .run("check in.tar --site ours.toml --format html")
            .prints("input is-may-fail is-breaks-policy")
            .prints("hit policy")
            .stdout;
        assert!(
            !page.contains("hit error") && !page.contains("finding error"),
            "{page}"
        );
    }
}

#[test]
fn a_cell_counts_only_the_severity_that_it_shows() {
    let work = Workspace::new();
    // An error, and two warnings of the same rule.
    work.write(
        "in.tar",
        quiet_image()
            .with_env(&["a.b=1", "A+=1", "B+=1"])
            .docker_archive(),
    );
    assert_eq!(work.faults("in.tar"), ["env-invalid-name"; 3]);
    work.run("check in.tar --format html").prints(">E</td>");
}

#[test]
fn an_audit_begins_with_its_summary_and_knows_its_day_and_owners() {
    let work = with_a_sif();
    work.write("bad.tar", sample::archive());
    let ask = |command: &str| work.shell(command).stdout.trim().to_owned();
    let day_before = ask("date -u +%F");
    let report = work.report("check good.sif");
    let day = report["checked_on"].as_str().unwrap();
    assert!(day == day_before || day == ask("date -u +%F"), "{day}");
    let user = ask("id -nu || true");
    assert_eq!(report["owner"], user);
    work.run("check good.sif --format html")
        .prints(&format!("<td>{user}</td>"));

    let text = work.run("check good.sif bad.tar").stdout;
    let lines: Vec<&str> = text.lines().collect();
    assert!(
        lines[0].ends_with("(2 inputs): 1 will fail, 1 ready"),
        "{text}"
    );
    assert!(
        lines[1].starts_with("will fail     bad.tar")
            && lines[2].starts_with("ready         good.sif"),
        "{text}"
    );
}

#[test]
fn a_default_profile_extends_a_built_in_one() {
    let work = with_a_sif();
    let advice = "[advice]\nflags = ['--bind', '\"/my data\"', '--pwd \"$WORK\"']";
    work.write(
        "ours.toml",
        format!("format_version = 1\nextends = 'adastra'\nglibc = 2.28\nmpi = 'unknown'\n{advice}"),
    );
    let report = |arguments: &str| {
        let mut command = work.command(&format!("check good.sif --format json {arguments}"));
        finish(command.env("SIFREADY_SITE", "ours.toml"), &[]).json()["reports"][0].take()
    };
    let ours = report("");
    assert_eq!(ours["site"], "ours");
    assert_eq!(ours["target"]["glibc"], "2.28");
    assert_eq!(ours["target"]["gpus"], "gfx90a, gfx942");
    assert_eq!(ours["target"]["mpi"], Value::Null);
    assert_eq!(
        ours["run"]["flags"],
        json!(["--bind", "/my data", "--pwd", "\"$WORK\""])
    );
    assert!(
        ours["run"]["commands"]
            .to_string()
            .contains("container_submit.py")
    );
    assert_eq!(report("--site lumi")["site"], "lumi");

    work.write(
        "other.toml",
        "format_version = 1\nextends = 'lumi'\nmpi = 'unknown'",
    );
    work.run("site show other.toml")
        .exits(0)
        .prints("gpus: gfx90a");
    work.write("typo.toml", "format_version = 1\nextends = 'lumy'");
    work.run("site show typo.toml")
        .refuses("did you mean `lumi`");
}

#[test]
fn no_build_with_fakeroot_is_advised_where_that_is_off() {
    let work = with_a_sif();
    work.write(
        "strict.toml",
        "format_version = 1\nruntime = 'singularity-ce'\nfakeroot = false\n",
    );
    for (site, advice) in [
        ("strict.toml", "build on another machine"),
        ("lumi", "builds with proot"),
    ] {
        let run = work
            .run(&format!("fix in.tar -o out.def --force --site {site}"))
            .exits(0)
            .prints(advice);
        assert!(!run.stdout.contains("--fakeroot"), "{}", run.stdout);
    }
    work.run("fix in.tar -o ce.def --runtime singularity-ce-3.9.5")
        .prints("build --fakeroot");
}

#[test]
fn check_takes_a_batchs_list() {
    let work = with_a_sif();
    for name in ["images.txt", "images"] {
        work.write(
            name,
            "# Ours\r\nin.tar  first\r\n\r\ngood.sif\r\nin.tar second\r\n",
        );
        assert_eq!(audited(&work, name), ["in.tar", "good.sif"]);
    }
    work.write("notes", "not a list")
        .run("check notes")
        .refuses("not an image archive");
    work.write("bad.txt", "in.tar a b")
        .run("check bad.txt")
        .refuses("line 1");
}

#[test]
fn a_batch_fills_an_engines_cache() {
    let work = with_a_sif();
    let registry = Mock::serve(&[&quiet_image()], |_, honest| honest);
    let host = &registry.host;
    work.write(
        "images.txt",
        format!("docker://{host}/team/app:1\nin.tar example/tool:2\n"),
    );
    work.run("batch images.txt --out-dir nextflow --workflow nextflow --no-https")
        .prints("2 written");
    let pulled = format!("{}-team-app-1.img", host.replace(':', "-"));
    assert_eq!(
        work.names("nextflow"),
        [".sifready", &pulled, "example-tool-2.img"]
    );
    assert_eq!(audited(&work, "nextflow").len(), 2);

    work.run("batch images.txt --out-dir snakemake --workflow snakemake --no-https")
        .prints("2 written");
    // As `printf %s docker://example/tool:2 | md5sum` prints it.
    assert!(
        work.path("snakemake/65b45f0b55e8a79d84a91c0edc169855.simg")
            .is_file()
    );
}

#[test]
fn no_line_is_wider_than_the_terminal() {
    let work = Workspace::new();
    work.write("a-rather-long-name-for-an-image.tar", sample::archive())
        .write("b.tar", sample::archive());
    let arguments = "check a-rather-long-name-for-an-image.tar b.tar --site adastra --verbose";
    let whole = work.run(arguments).stdout;
    for columns in [40, 80] {
        let fitted = finish(
            work.command(arguments).env("COLUMNS", columns.to_string()),
            &[],
        )
        .stdout;
        assert_eq!(
            fitted.lines().find(|line| line.chars().count() > columns),
            None
        );
        let letters = |text: &str| text.replace(|character: char| !character.is_alphanumeric(), "");
        assert_eq!(letters(&fitted), letters(&whole));
    }
}
