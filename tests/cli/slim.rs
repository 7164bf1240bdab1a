//! `--slim`: what goes, what stays, and when it refuses.

use std::collections::BTreeSet;

use crate::support::images::*;
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, contains, unpacked};

const TENSILE: &str = "opt/rocm/lib/rocblas/library";

/// Each file holds its own path between two marks, so that a SIF's bytes show which are in it.
fn marked(paths: &[&str]) -> Tar {
    let mut files = Tar::new();
    for path in paths {
        files = files.file(path, format!("<<{path}>>"));
    }
    files
}

fn tensile(names: &str) -> Vec<String> {
    names
        .split(' ')
        .map(|name| format!("{TENSILE}/{name}"))
        .collect()
}

fn rocblas(gpus: &[&str]) -> Tar {
    let mut files = Tar::new();
    for gpu in gpus {
        files = files.then(marked(&[&format!(
            "{TENSILE}/TensileLibrary_lazy_{gpu}.dat"
        )]));
    }
    files
}

fn workspace(files: Tar, env: &[&str]) -> Workspace {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image()
            .with_env(env)
            .with_layer(files)
            .docker_archive(),
    );
    work
}

/// The marked files of which the SIF holds any byte.
fn held(work: &Workspace, sif: &str) -> BTreeSet<String> {
    let bytes = unpacked(&work.read(sif));
    let mark = regex::bytes::Regex::new(r"<<([\w./+-]+)>>").unwrap();
    mark.captures_iter(&bytes)
        .map(|found| String::from_utf8_lossy(&found[1]).into_owned())
        .collect()
}

#[test]
fn other_gpus_files_and_download_caches_go_and_nothing_else() {
    let kept_kernels = tensile(
        "TensileLibrary_lazy_gfx90a.dat Kernels.so-000-gfx90a-xnack+.hsaco TensileLibrary_Type_DD_fallback.dat \
         Kernels.so-000-gfx77-generic.hsaco",
    );
    let other_kernels = tensile(
        "TensileLibrary_lazy_gfx942.dat Kernels.so-000-gfx11-generic.hsaco gfx1100/a.co a_gfx803.co",
    );
    let mut staying = vec![
        "lib/aotriton.images/amd-gfx90a/flash/a.aks2",
        "share/miopen/db/gfx90a6e.db.txt",
        "lib/libMIOpenCKGroupedConv_gfx90a.so",
        "lib/rocfft/rocfft_kernel_cache.db",
        "amdgcn/bitcode/oclc_isa_version_942.bc",
        "opt/notes/gfx1100.txt",
        "lib/libdevice_gfx942.a",
        "root/.cache/huggingface/model",
        "var/lib/dpkg/status",
        "opt/conda/conda-meta/a-1.json",
        "opt/conda/pkgs/urls.txt",
        "src/pkgs/mine",
        "scratch/pip/notes",
    ];
    let mut going = vec![
        "lib/aotriton.images/amd-gfx11xx/flash/a.aks2",
        "share/miopen/db/gfx942130.db.txt",
        "lib/libMIOpenCKGroupedConv_gfx942.so",
        "lib/rocfft/rocfft_kernel_cache_gfx950.db",
        "home/me/.cache/pip/http-v2/a",
        "scratch/pip/http/a",
        "var/cache/apt/archives/a.deb",
        "var/lib/apt/lists/a_Packages",
        "opt/conda/pkgs/a-1.conda",
        "opt/conda/pkgs/a-1/info/index.json",
    ];
    staying.extend(kept_kernels.iter().map(String::as_str));
    going.extend(other_kernels.iter().map(String::as_str));
    let work = workspace(
        marked(&staying).then(marked(&going)),
        &["PIP_CACHE_DIR=/scratch/pip"],
    );
    let saving: usize = going.iter().map(|path| path.len() + 4).sum();
    let report = work.report("check in.tar --gpu mi250x");
    assert_eq!(report["inventory"]["size"]["slim_saves_bytes"], saving);

    work.run("fix in.tar -o whole.sif").exits(0);
    assert_eq!(held(&work, "whole.sif").len(), staying.len() + going.len());
    work.run("fix in.tar -o slim.tar --gpu mi250x --slim")
        .exits(0)
        .prints("its layers still hold");
    for input in ["in.tar", "whole.sif", "slim.tar"] {
        let flags = if input == "slim.tar" {
            ""
        } else {
            "--gpu mi250x --slim"
        };
        work.run(&format!("fix {input} -o slim.sif --force {flags}"))
            .exits(0);
        assert_eq!(
            held(&work, "slim.sif"),
            staying.iter().map(|path| path.to_string()).collect()
        );
        assert!(!contains(&unpacked(&work.read("slim.sif")), "amd-gfx11xx"));
        assert!(work.faults("slim.sif --gpu gfx90a").is_empty());
        assert_eq!(work.faults("slim.sif --gpu gfx942"), ["gpu-slimmed"]);
    }
    work.run("fix slim.sif -o again.sif --gpu gfx90a --slim")
        .exits(0)
        .prints("(no repairs made)");
    work.run("check in.tar --gpu gfx90a --slim")
        .exits(0)
        .prints("-o in.sif --gpu gfx90a --slim");
    work.run("fix in.tar -o out.def --slim")
        .refuses("--slim is for a SIF or an archive");
}

#[test]
fn what_a_link_or_variable_leads_to_stays() {
    let files = rocblas(&["gfx1030", "gfx1100", "gfx942", "gfx906"])
        .symlink(
            &format!("{TENSILE}/TensileLibrary_lazy_gfx1031.dat"),
            "TensileLibrary_lazy_gfx1032.dat",
        )
        .symlink(
            &format!("{TENSILE}/TensileLibrary_lazy_gfx1032.dat"),
            "TensileLibrary_lazy_gfx1030.dat",
        )
        .symlink("opt/kernels", "rocm/lib/rocblas/library")
        .then(marked(&[
            "opt/conda/pkgs/urls.txt",
            "opt/conda/pkgs/a-1/data",
            "root/.cache/pip/wheels/a",
        ]))
        .symlink("opt/conda/data", "pkgs/a-1/data");
    let work = workspace(
        files,
        &[
            "HSA_OVERRIDE_GFX_VERSION=11.0.0",
            "PIP_FIND_LINKS=/root/.cache/pip/wheels",
        ],
    );
    work.run("fix in.tar -o out.sif --gpu gfx1031 --slim")
        .exits(0)
        .prints("leave out the kernel files for gfx906 and gfx942 (")
        .prints("because /opt/conda/data leads into it")
        .prints("because PIP_FIND_LINKS leads into it")
        .prints("only for gfx1031,gfx1100");
    assert_eq!(held(&work, "out.sif").len(), 5);
}

#[test]
fn it_keeps_all_for_an_unknown_target_and_refuses_to_leave_a_known_one_none() {
    let work = workspace(
        rocblas(&["gfx90a", "gfx942", "gfx1100"]).then(marked(&["root/.cache/pip/http/a"])),
        &[],
    );
    work.run("fix in.tar -o all.sif --slim")
        .exits(0)
        .prints("every GPU's kernel files stay");
    assert_eq!(held(&work, "all.sif").len(), 3);
    assert!(work.faults("all.sif --gpu gfx1100").is_empty());

    for (gpu, cause) in [
        ("gfx908", "rocBLAS has no files for gfx908"),
        ("a100", "the target has sm_80"),
    ] {
        work.run(&format!("fix in.tar -o out.sif --slim --gpu {gpu}"))
            .refuses(cause);
    }
    assert!(!work.path("out.sif").exists());

    work.run("fix in.tar -o two.sif --slim --site adastra")
        .exits(0);
    assert_eq!(held(&work, "two.sif").len(), 2);
    work.run("fix two.sif -o out.sif --slim --gpu gfx1100")
        .refuses("slimmed for gfx90a and gfx942 before");
    work.run("fix two.sif -o one.sif --slim --gpu gfx90a,gfx1100")
        .exits(1)
        .prints("slimmed for gfx90a, and");
}

#[test]
fn a_library_that_lacks_the_gpu_is_still_reported_afterwards() {
    let work = workspace(
        rocblas(&["gfx90a", "gfx942"]).then(marked(&["lib/aotriton.images/amd-gfx942/a.aks2"])),
        &[],
    );
    work.run("fix in.tar -o out.sif --slim --gpu gfx90a")
        .exits(0);
    assert_eq!(work.faults("out.sif --gpu gfx90a"), ["gpu-no-code"]);
}

#[test]
fn reports_name_what_is_large() {
    let work = workspace(Tar::new().file("opt/model/weights", vec![1; 3 << 20]), &[]);
    work.run("check in.tar").prints("3 MiB  /opt/model/weights");
    work.run("check in.tar --format html")
        .prints("<td>/opt/model/weights</td>");
    let size = &work.report("check in.tar")["inventory"]["size"];
    assert_eq!(size["largest"][0]["bytes"], 3 << 20);
}

#[test]
fn a_batch_is_redone_for_slim_and_not_for_reuse() {
    let work = workspace(rocblas(&["gfx90a", "gfx942"]), &[]);
    work.write("list", "in.tar");
    let batch = |flags: &str| work.run(&format!("batch list --out-dir out --gpu gfx90a {flags}"));
    batch("").prints("1 written");
    batch("--reuse out/in.sif").prints("1 skipped");
    batch("--slim --reuse out/in.sif").prints("1 written");
    assert_eq!(held(&work, "out/in.sif").len(), 1);
}

#[test]
fn miopen_s_default_model_stays_for_every_gpu() {
    let default_model = [
        "share/miopen/db/gfx908.tn.model",
        "share/miopen/db/gfx908_metadata.tn.model",
    ];
    let others = [
        "share/miopen/db/gfx90a.tn.model",
        "share/miopen/db/gfx90878.db.txt",
    ];
    let own = "share/miopen/db/gfx942130.db.txt";
    let work = workspace(marked(&[&default_model[..], &others, &[own]].concat()), &[]);
    work.run("fix in.tar -o slim.sif --gpu gfx942 --slim")
        .exits(0);
    assert_eq!(
        Vec::from_iter(held(&work, "slim.sif")),
        [default_model[0], default_model[1], own]
    );
}
