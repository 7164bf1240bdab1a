//! The runtimes treat sifready's SIF as their own, and sifready reads and repairs theirs.

use serde_json::json;
use tar::EntryType;

use crate::support::images::{Image, Tar, noise, pax_record};
use crate::support::peers::*;
use crate::support::sample;
use crate::support::workspace::{Workspace, finish};
use crate::user::{User, unpack};

fn converted(image: &Image) -> Workspace {
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive())
        .run("fix in.tar -o out.sif")
        .exits(0);
    work
}

#[test]
fn run_exec_shell_test_and_inspect() {
    let capability = pax_record(
        "SCHILY.xattr.security.capability",
        &[1, 0, 0, 2, 0, 32, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    );
    let odd = Tar::new()
        .pax(&capability)
        .file("opt/a", "x")
        .owner(1_500_000_000)
        .add(EntryType::Char, b"dev/null", 0o666, &[])
        .add(EntryType::Char, b"var/jail/null", 0o666, &[]);
    let work = converted(
        &busybox()
            .with_layer(odd)
            .with("Entrypoint", json!(["printf", "[%s]"]))
            .with("Cmd", json!(["a\n'$b", ""]))
            .with("Labels", json!({"team": "qm"})),
    );
    for runtime in each_runtime(&work) {
        assert_eq!(
            runtime.start("run", "out.sif", &[]).exits(0).stdout,
            "[a\n'$b][]"
        );
        assert_eq!(
            runtime
                .start("run", "out.sif", &["$(x)", "5\" {\"k\": 1}"])
                .stdout,
            "[$(x)][5\" {\"k\": 1}]"
        );
        runtime.start("test", "out.sif", &[]).exits(0);
        let words = runtime.words(&[]);
        let mode = if runtime.name == CE {
            "--userns"
        } else {
            "--unsquash"
        };
        finish(
            std::process::Command::new(&words[0])
                .args(&words[1..])
                .args(["shell", mode, "out.sif"])
                .current_dir(work.path("")),
            b"echo in-$BEFORE",
        )
        .prints("in-1");
        runtime
            .call("inspect out.sif")
            .prints("team: qm")
            .prints("org.sifready.source-digest: sha256:");
        runtime
            .call("inspect --environment out.sif")
            .prints("BEFORE='1'");
        runtime.call("inspect --runscript out.sif").prints("printf");
        runtime
            .call("inspect --deffile out.sif")
            .prints("From: case:1");
    }
}

#[test]
fn the_sample_runs_although_it_has_no_shell() {
    let work = converted(&sample::image());
    for runtime in each_runtime(&work) {
        runtime
            .start("run", "out.sif", &[])
            .exits(0)
            .prints("LDFLAGS=-Wl,-rpath,$ORIGIN/../lib\n");
    }
}

#[test]
fn an_instance_starts() {
    let work = converted(&busybox());
    for runtime in each_runtime(&work) {
        // An instance outlives the command, so it needs the files where `--unsquash` will not remove them.
        let (sandbox, name) = (
            format!("box-{}", runtime.name),
            format!("sifready-{}", std::process::id()),
        );
        work.shell(&format!("unsquashfs -q -n -o 32768 -d {sandbox} out.sif"))
            .exits(0);
        work.shell(&format!(
            "{} instance start --userns {sandbox} {name} >log 2>&1 || cat log",
            runtime.words(&[]).join(" ")
        ))
        .exits(0);
        let inside = runtime.call(&format!("exec instance://{name} env"));
        runtime.call(&format!("instance stop {name}")).exits(0);
        inside.prints("BEFORE=1");
    }
}

#[test]
fn host_gpu_libraries_are_bound_and_on_the_path() {
    let work = converted(&busybox().with_env(&["LD_LIBRARY_PATH=/opt/lib"]));
    for runtime in each_runtime(&work) {
        for (flag, library) in [("--rocm", "libnuma.so.1"), ("--nv", "libGLdispatch.so.0")] {
            let run = runtime.start(
                &format!("exec {flag}"),
                "out.sif",
                &["sh", "-c", "echo $LD_LIBRARY_PATH; ls /.singularity.d/libs"],
            );
            run.exits(0)
                .prints("/opt/lib:/.singularity.d/libs\n")
                .prints(library);
        }
    }
}

#[test]
fn it_serves_as_a_base_and_can_be_signed() {
    let work = converted(&busybox());
    work.write(
        "more.def",
        "Bootstrap: localimage\nFrom: out.sif\n%post\n  echo $BEFORE >/seen\n%environment\n  export MORE=2\n",
    );
    // SingularityCE is left out: it asks its key server when it builds from a SIF, and 3.9 has no PEM keys.
    for runtime in each_runtime(&work).filter(|runtime| runtime.name != CE) {
        runtime
            .start(
                "exec",
                &runtime.container("more.def"),
                &["sh", "-c", "cat /seen; echo $BEFORE$MORE"],
            )
            .prints("1\n12\n");
    }
    work.shell("openssl genpkey -algorithm ed25519 -out key.pem; openssl pkey -in key.pem -pubout -out public.pem; chmod a+rw *.pem out.sif").exits(0);
    for name in [NEW, "apptainer-1.3.6"] {
        let runtime = Runtime { name, work: &work };
        work.shell("cp -p out.sif signed.sif").exits(0);
        runtime.call("sign --key key.pem signed.sif").exits(0);
        runtime.call("verify --key public.pem signed.sif").exits(0);
        assert!(
            each_runtime(&work)
                .all(|runtime| runtime.start("run", "signed.sif", &[]).status == Some(0))
        );
    }
    assert_eq!(work.report("check signed.sif")["signed"], true);
    work.run("fix signed.sif -o again.sif")
        .exits(0)
        .prints("signatures no longer hold");
}

#[test]
fn a_sif_of_a_bare_root_serves_as_a_base() {
    let work = converted(&busybox());
    unpack(&work, "out.sif", "bare");
    work.shell("cd bare; mkdir -p usr; rm -r .singularity.d singularity environment .run .exec .shell .test")
        .exits(0);
    work.run("fix bare -o base.sif").exits(0);
    work.write(
        "more.def",
        "Bootstrap: localimage\nFrom: base.sif\n%post\n  echo built >/seen\n",
    );
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    runtime
        .start("exec", &runtime.container("more.def"), &["cat", "/seen"])
        .prints("built\n");
    User::usual(&work)
        .run("sifready check bare --run --post date")
        .exits(0)
        .prints("verdict: ready");
}

#[test]
fn only_new_runtimes_read_zstd() {
    let work = converted(&busybox());
    work.run("fix in.tar -o zstd.sif --compression zstd")
        .exits(0);
    assert!(
        each_runtime(&work).all(|runtime| (runtime.start("run", "zstd.sif", &[]).status
            == Some(0))
            == (runtime.name == NEW))
    );
}

#[test]
fn an_old_sif_is_repaired_and_keeps_what_its_author_wrote() {
    let (work, sections) = (
        Workspace::new(),
        "%environment\n  export MINE=$BEFORE-mine\n%runscript\n  echo own $MINE $A\n%labels\n  team qm\n%apprun plot\n  echo plotting\n%help\n  Ask us.\n",
    );
    work.write(
        "in.tar",
        busybox()
            .with_env(&["XLA_CLONE_DIR:/x", "A=a$b\"\\\\\t"])
            .docker_archive(),
    )
    .write(
        "old.def",
        format!("Bootstrap: docker-archive\nFrom: in.tar\n{sections}"),
    );
    Runtime {
        name: OLD,
        work: &work,
    }
    .call("build old.sif old.def")
    .exits(0);
    let new = Runtime {
        name: NEW,
        work: &work,
    };
    assert!(
        new.start("run", "old.sif", &[])
            .stderr
            .contains("invalid var name")
    );
    assert_eq!(
        work.faults("old.sif --runtime apptainer-1.4.5"),
        ["env-invalid-name", "env-value-damaged"]
    );
    work.run("fix old.sif -o new.sif --fail-on warning")
        .exits(0);
    work.run("fix old.sif -o new.def --fail-on warning")
        .exits(0);
    new.start("run", &new.container("new.def"), &[])
        .prints("own 1-mine a$b");
    for runtime in each_runtime(&work) {
        assert_eq!(runtime.environment("exec", "new.sif").0["A"], "a$b\"\\\\\t");
        runtime.start("run", "new.sif", &[]).prints("own 1-mine");
        runtime
            .start("run --app plot", "new.sif", &[])
            .prints("plotting");
        runtime
            .call("inspect --all new.sif")
            .prints("\"team\": \"qm\"")
            .prints("\"plot\"")
            .prints("Ask us.")
            .prints("%apprun");
    }
}

#[test]
fn what_each_runtime_builds_from_a_clean_image_is_clean() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        busybox().with_env(&["A=it's \"x\" \\ {}"]).docker_archive(),
    );
    for runtime in each_runtime(&work) {
        runtime
            .call("build --force built.sif docker-archive:in.tar")
            .exits(0);
        assert_eq!(
            [
                work.faults("built.sif"),
                work.faults(&runtime.container("in.tar"))
            ]
            .concat(),
            [""; 0],
            "{}",
            runtime.name
        );
    }
}

#[test]
fn every_compressor_of_mksquashfs_is_read() {
    let (work, data) = (
        Workspace::new(),
        [noise(1, 70_000).repeat(9), vec![0; 300_000], b"end".into()].concat(),
    );
    work.unpack("root", &busybox().layers[0])
        .write("root/opt/data", &data)
        .shell("ln root/opt/data root/opt/link; setfattr -n user.k -v v root/opt/data")
        .exits(0);
    for options in [
        "gzip",
        "xz -Xbcj x86",
        "lz4",
        "lzo",
        "zstd -b 1M",
        "lzma",
        "gzip -noI -noD -noF -always-use-fragments",
    ] {
        work.shell(&format!(
            "rm -rf back; mksquashfs root in.sqsh -noappend -quiet -no-progress -comp {options}"
        ))
        .exits(0);
        work.run("fix in.sqsh -o out.sif --force").exits(0);
        work.shell("unsquashfs -q -n -o 32768 -d back out.sif; cmp root/opt/data back/opt/link; stat -c links=%h back/opt/data; getfattr -d back/opt/data").exits(0).prints("links=2").prints("user.k=\"v\"");
    }
}

#[test]
fn after_an_edit_of_either_builder_s_sif_rsync_sends_under_a_hundredth() {
    let work = Workspace::new();
    work.write("in.tar", debian(&[]).docker_archive())
        .write("main.py", "print('edited')\n");
    work.run("fix in.tar -o ours.sif").exits(0);
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    // The quickest level.
    let build = [
        "build",
        "--mksquashfs-args",
        "-Xcompression-level 1",
        "theirs.sif",
        "docker-archive:in.tar",
    ];
    runtime.call_with(&[], &build).exits(0);
    for old in ["ours.sif", "theirs.sif"] {
        work.run(&format!(
            "fix {old} -o new.sif --force --add main.py:/app/main.py"
        ))
        .exits(0);
        let edited = runtime.start("exec", "new.sif", &["python3", "/app/main.py"]);
        assert_eq!(edited.exits(0).stdout, "edited\n");
        let rsync = format!("rsync -I --no-whole-file --no-human-readable --stats new.sif {old}");
        let statistics = work.shell(&rsync).exits(0).stdout;
        let (_, rest) = statistics.split_once("Literal data: ").unwrap();
        let sent: usize = rest.split(' ').next().unwrap().parse().unwrap();
        assert!(
            sent < work.read("new.sif").len() / 100,
            "{old}: {statistics}"
        );
    }
}
