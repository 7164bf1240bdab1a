//! The simulated loader against the real one, inside the same image.

use serde_json::json;

use crate::support::images::Tar;
use crate::support::peers::*;
use crate::support::workspace::Workspace;

/// `lib DIR NAME VERSION FLAGS` builds a library, and `module NAME FLAGS` a Python package that needs `libtop.so`.
const BUILD: &str = r#"
lib() { mkdir -p root$1; echo "$3 { global: *; };" >v.map; echo "int f_$2(void) { return 0; }" >l.c
    $CC -shared -fPIC -Wl,-soname,lib$2.so,--version-script,v.map,--no-as-needed -o root$1/lib$2.so l.c $4; }
module() { mkdir -p root/$SITE/$1; echo "int f_top(void); int PyInit_m(void) { return f_top(); }" >m.c
    $CC -shared -fPIC -o root/$SITE/$1/m.so m.c -Lroot/opt/new -ltop -Wl,-rpath-link,root/opt/new $2; }
lib /opt/new leaf LEAF_1
lib /opt/new top TOP_2 "-Lroot/opt/new -lleaf"
lib /opt/old top TOP_1
lib /opt/alone top TOP_2
lib /opt/own top TOP_2 "-Lroot/opt/new -lleaf -Wl,--enable-new-dtags,-rpath,\$ORIGIN/../new"
mkdir root/opt/linked root/opt/foreign root/opt/empty
ln -s ../own/libtop.so root/opt/linked/
mkdir -p root/opt/deep/linked; ln -s ../../own/libtop.so root/opt/deep/linked/
cp root/opt/old/libtop.so root/opt/foreign/; printf '\267' | dd of=root/opt/foreign/libtop.so bs=1 seek=18 conv=notrunc 2>/dev/null
touch root/opt/empty/libtop.so
rpath=-Wl,--disable-new-dtags,-rpath; runpath=-Wl,--enable-new-dtags,-rpath
module plain
module rpath $rpath,/opt/new
module runpath $runpath,/opt/new
module origin $runpath,'$ORIGIN/../../../../../../opt/own'
module linked $runpath,/opt/linked
module deep $runpath,/opt/deep/linked
module oldrpath $rpath,/opt/old:/opt/alone
module oldrunpath $runpath,/opt/old
module foreign $runpath,/opt/foreign:/opt/alone
module empty $runpath,/opt/empty:/opt/alone
"#;

fn reported(work: &Workspace, subject: &str) -> bool {
    let report = work.report("check in.tar --select loader,wheel-needs-newer-libc");
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .any(|finding| finding["subject"] == subject && finding["severity"] == "error")
}

/// The words that name what a finding's cause breaks.
fn affected(finding: &serde_json::Value) -> Vec<&str> {
    let details = finding["details"].as_array().unwrap().iter();
    let mut lists = details.filter_map(|detail| detail.as_str()?.strip_prefix("all affected:"));
    let named = finding["message"].as_str().unwrap().split(" need").next();
    lists.next().or(named).unwrap().split([' ', ',']).collect()
}

#[test]
fn glibc_finds_what_the_simulation_finds() {
    let work = Workspace::new();
    work.shell(&format!(
        "CC=gcc SITE={DIST_PACKAGES}\n{BUILD}\nmkdir whole; tar -C whole -xf {}",
        peer("debian12.tar").display()
    ))
    .exits(0);
    let mut outcomes = Vec::new();
    for (library_path, cached) in [
        ("", ""),
        ("/opt/alone", ""),
        ("/opt/old", ""),
        ("", "/opt/new"),
        ("", "/opt/old"),
    ] {
        let install = format!(
            "cp -a root/opt root/usr whole/; echo {cached} >whole/etc/ld.so.conf.d/test.conf; chroot whole /sbin/ldconfig -X 2>/dev/null"
        );
        work.shell(&format!(
            "{install}; mkdir -p root/etc; cp whole/etc/ld.so.cache root/etc/; tar -C root -cf layer.tar opt usr etc"
        ))
        .exits(0);
        work.write(
            "in.tar",
            debian(&[work.path("layer.tar")])
                .with_env(&[&format!("LD_LIBRARY_PATH={library_path}")])
                .docker_archive(),
        );
        let report = work.report("check in.tar --select loader");
        for package in work.names(&format!("root/{DIST_PACKAGES}")) {
            let load = work.shell(&format!("env LD_LIBRARY_PATH={library_path} chroot whole /usr/bin/python3 -c 'import ctypes; ctypes.CDLL(\"/{DIST_PACKAGES}/{package}/m.so\")'"));
            let is_reported = report["findings"]
                .as_array()
                .unwrap()
                .iter()
                .any(|finding| {
                    finding["severity"] == "error" && affected(finding).contains(&package.as_str())
                });
            assert_eq!(
                is_reported,
                load.status != Some(0),
                "{package} with path {library_path:?} and cache {cached:?}: {}",
                load.stderr
            );
            outcomes.push(is_reported);
        }
    }
    assert!(
        outcomes.iter().filter(|failed| **failed).count() > 10
            && outcomes.iter().filter(|failed| !**failed).count() > 10
    );
}

#[test]
fn musl_finds_what_the_simulation_finds() {
    let work = Workspace::new();
    let libraries = BUILD.split("lib /opt/old").next().unwrap();
    work.shell(&format!("CC=musl-gcc\n{libraries}\nmkdir root/lib root/bin; cp -L /lib/ld-musl-x86_64.so.1 root/lib/; echo 'int f_top(void); int main() {{ return f_top(); }}' >p.c")).exits(0);
    // Unlike glibc, musl lets a library inherit RUNPATH.
    for (runpath, library_path, fails) in [
        ("/none", "", true),
        ("/opt/new", "", false),
        ("/none", "/opt/new", false),
    ] {
        let link = format!(
            "musl-gcc -o root/bin/tool p.c -Lroot/opt/new -ltop -Wl,-rpath-link,root/opt/new,--enable-new-dtags,-rpath,{runpath}"
        );
        work.shell(&format!("{link}; tar -C root -cf layer.tar bin lib opt"))
            .exits(0);
        let mut image = crate::support::images::Image::new(
            &[],
            json!({"Cmd": ["/bin/tool"], "Env": [format!("LD_LIBRARY_PATH={library_path}")]}),
        );
        image.layers.push(work.read("layer.tar"));
        work.write("in.tar", image.docker_archive());
        let really_fails = work
            .shell(&format!(
                "env LD_LIBRARY_PATH={library_path} chroot root /bin/tool"
            ))
            .status
            != Some(0);
        assert_eq!(
            (reported(&work, "/bin/tool"), really_fails),
            (fails, fails),
            "{runpath} {library_path}"
        );
    }
    assert!(
        work.report("check in.tar")["inventory"]["libc"]
            .as_str()
            .unwrap()
            .starts_with("musl 1.2.")
    );
}

#[test]
fn a_real_wheel_fails_on_old_glibc_as_predicted() {
    let work = Workspace::new();
    let old = format!(
        "mkdir -p root/lib64; for name in ld-linux-x86-64.so.2 libc.so.6 libm.so.6; do cp -L {}/*/sysroot/lib64/$name root/lib64/; done",
        peer("glibc-2.17").display()
    );
    work.shell(&format!(
        "{old}; tar -C root -xf {}; tar -C root -cf in.tar lib64 usr",
        wheel_layer("numpy==2.3.4", DIST_PACKAGES).display()
    ))
    .exits(0);
    work.run("check in.tar --select wheel")
        .exits(1)
        .prints("it asks for GLIBC_2.27, and libm.so.6 stops at GLIBC_2.15");
    let listed = work.shell(&format!("cd root; LD_TRACE_LOADED_OBJECTS=1 ./lib64/ld-linux-x86-64.so.2 --library-path lib64 {DIST_PACKAGES}/numpy/_core/_multiarray_umath*.so 2>&1 || true"));
    listed.prints("lib64/libm.so.6: version `GLIBC_2.27' not found");
}

#[test]
fn working_images_get_no_error_and_a_short_report() {
    let work = Workspace::new();
    let venv = Tar::new()
        .file("opt/venv/pyvenv.cfg", "home = /usr/bin\n")
        .symlink("opt/venv/bin/python3", "/usr/bin/python3");
    let wheels = wheel_layer(
        "numpy==2.2.6 opencv-python-headless==4.10.0.84 pyarrow==17.0.0",
        "opt/venv/lib/python3.11/site-packages",
    );
    work.shell(&format!(
        "tar -C / -cf conda.tar {}",
        peer("conda-python").strip_prefix("/").unwrap().display()
    ))
    .exits(0);
    let images = [
        (
            debian(&[wheels])
                .with_layer(venv)
                .with_env(&["PATH=/opt/venv/bin"]),
            "import cv2, pyarrow.parquet",
        ),
        (
            debian(&[work.path("conda.tar")])
                .with_env(&[&format!("PATH={}/bin", peer("conda-python").display())]),
            "import numpy, ssl, sqlite3",
        ),
    ];
    for (image, imports) in images {
        work.write("in.tar", image.docker_archive());
        let run = work
            .run("fix in.tar -o out.sif --force --site lumi --fail-on warning --ignore file-hidden-by-bind")
            .exits(0)
            .prints("verdict: ready");
        assert!(run.stdout.lines().count() <= 24, "{}", run.stdout);
        Runtime {
            name: NEW,
            work: &work,
        }
        .start(
            "exec --no-mount tmp --pwd /",
            "out.sif",
            &["python3", "-c", imports],
        )
        .exits(0);
    }
}

#[test]
fn an_old_jax_fails_to_import_as_predicted() {
    let work = Workspace::new();
    let old_jax = cached("jax-0.2.14", |folder| {
        _ = work
            .shell(&format!(
                "python3 -m pip install -q --no-deps --no-compile --target {} jax==0.2.14 absl-py==2.1.0",
                folder.display()
            ))
            .exits(0)
    });
    let others = wheel_layer(JAX, DIST_PACKAGES);
    work.shell(&format!(
        "mkdir root; tar -C root -xf {}; tar -C root -xf {}; cd root/{DIST_PACKAGES}; rm -r jax jax-*; cp -r {}/* .",
        peer("debian12.tar").display(),
        others.display(),
        old_jax.display()
    ))
    .exits(0);
    work.run("check root --select jax")
        .exits(1)
        .prints("jax 0.2.14 imports pocketfft");
    assert!(
        work.shell("chroot root /usr/bin/python3 -c 'import jax'")
            .stderr
            .contains("cannot import name 'pocketfft'")
    );
}
