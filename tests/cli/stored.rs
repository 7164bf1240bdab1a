//! What users store with one release must open in every later one. These texts are format 1, and must never change.

use crate::support::quiet_image;
use crate::support::workspace::Workspace;

const PROFILE: &str = r#"format_version = 1
name = "ours"
description = "A cluster"
architecture = "amd64"
glibc = { value = "2.28", source = "ldd", date = 2026-12-01 }
runtime = "apptainer-1.3.6"
gpus = ["gfx90a"]
driver = "unknown"
binds = ["/scratch"]

[advice]
command = "singularity"
gpu_flag = false
flags = ["--contain"]
before = ["register {image}"]
image_path = "/images/{image}"
notes = ["Ask first."]

[policy]
denied_env = ["LD_PRELOAD"]
required_env = ["PATH"]
build_only_env = ["CI_*"]
severity = { env-secret = "error", file-setuid = "ignore" }

[[policy.waiver]]
rule = "env-denied"
image = "in.*"
subject = "LD_*"
reason = "a profiler"
expires = 2999-01-01
"#;

const BLOCK: &str = r#"Bootstrap: docker-archive
From: in.tar

%setup
# >>> sifready repairs (format 1). `sifready fix` rewrites this block.
SIFREADY_ROOT="${APPTAINER_ROOTFS:-${SINGULARITY_ROOTFS:?}}"
rm -rf "$SIFREADY_ROOT"'/gone'
mkdir -p "$SIFREADY_ROOT"'/.singularity.d'
chmod 0755 "$SIFREADY_ROOT"'/.singularity.d'
rm -f "$SIFREADY_ROOT"'/.singularity.d/env/10-docker2singularity.sh'
cat > "$SIFREADY_ROOT"'/.singularity.d/env/10-docker2singularity.sh' <<'END_SIFREADY'
#!/bin/sh
export PATH='/bin'
export key='a'$'\n''b'
END_SIFREADY
# <<< sifready repairs
"#;

fn workspace() -> Workspace {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image().with_env(&["LD_PRELOAD=x"]).docker_archive(),
    );
    work
}

#[test]
fn a_profile() {
    let run = workspace()
        .write("ours.toml", PROFILE)
        .run("check in.tar --site ours.toml")
        .exits(0);
    run.prints("waived: a profiler")
        .prints("register in.sif\n")
        .prints("singularity run --contain /images/in.sif\n  # Ask first.");
}

#[test]
fn a_block_of_repairs() {
    assert_eq!(
        workspace().write("old.def", BLOCK).faults("old.def"),
        ["env-reserved-name"]
    );
}

#[test]
fn a_batchs_state() {
    let work = workspace();
    work.write("list", "in.tar")
        .write("out/in.sif", "finished")
        .shell("TZ=UTC touch -t 202601010000 in.tar out/in.sif")
        .exits(0);
    let stamp = |size: usize| {
        format!(
            "sha256:{}",
            crate::support::images::sha256(format!(" {size} 1767225600.0\n").as_bytes())
        )
    };
    let options =
        r#"[[null,null,null,null,null],[[],[],[],[],[],[]],[[],[]],["sif"],[false,false]]"#;
    let state = |version: u32| {
        serde_json::json!({
            "format_version": version, "input": "in.tar", "input_version": stamp(work.read("in.tar").len()), "output": stamp(8),
            "options": format!("sha256:{}", crate::support::images::sha256(options.as_bytes())),
            "report": {"input": "in.tar", "verdict": "will-fail", "findings": [{"rule": "r", "severity": "error", "message": "m", "subject": "s", "details": []}]},
        })
    };
    work.write("out/.sifready/in.sif.json", state(1).to_string())
        .run("batch list --out-dir out")
        .exits(1)
        .prints("1 skipped");
    work.write("out/.sifready/in.sif.json", state(2).to_string())
        .run("batch list --out-dir out")
        .refuses("newer sifready");
}
