//! What happens after the start, against real Javas, Perls, uv, Bash, packages and jemalloc.

use std::collections::BTreeSet;
use std::io::{Cursor, Write};

use serde_json::{Value, json};

use crate::support::environments::{Recipe, run_in};
use crate::support::images::Tar;
use crate::support::peers::*;
use crate::support::workspace::{Workspace, finish};

/// The same as the tests of R use, so it is built once. R depends on the whole of Perl.
fn debian_with_java_and_perl() -> Recipe {
    Recipe::Apt("r-base-core,r-cran-jsonlite,default-jre-headless".into())
}

/// A workspace with a copy of the recipe's sandbox in `root`.
fn with_root(recipe: &Recipe) -> Workspace {
    let work = Workspace::new();
    work.shell(&format!(
        "cp -a {} root",
        recipe.sandbox().unwrap().display()
    ))
    .exits(0);
    work
}

/// The errors and warnings of one rule for a command in `root`.
fn alarms(work: &Workspace, rule: &str, command: &str) -> Vec<Value> {
    let mut check = work.command(&format!("check root --format json --select {rule}"));
    let report = finish(check.args(["--command", command]), &[]).json();
    let mut findings = report["reports"][0]["findings"].as_array().unwrap().clone();
    findings.retain(|finding| finding["severity"] != "note");
    findings
}

/// Runs a command in `root`, and asserts that the rule raises an alarm exactly if it fails with these words.
#[track_caller]
fn agrees(work: &Workspace, rule: &str, command: &str, failure: Option<&str>) {
    let run = run_in(&work.path("root"), command);
    let found = alarms(work, rule, command);
    assert_eq!(
        run.status == Some(0),
        failure.is_none(),
        "{command}: {run:#?}"
    );
    assert_eq!(
        found.len(),
        usize::from(failure.is_some()),
        "{command}: {found:#?}"
    );
    if let Some(words) = failure {
        assert!(run.stderr.contains(words), "{command}: {}", run.stderr);
        assert!(
            found[0]["effect"].as_str().unwrap().contains(words),
            "{found:#?}"
        );
    }
}

/// The class `a.T`, whose `main` returns at once, for this release of Java.
fn class(release: u8) -> Vec<u8> {
    let mut bytes = vec![0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 44 + release, 0, 8];
    for text in [
        "a/T",
        "java/lang/Object",
        "main",
        "([Ljava/lang/String;)V",
        "Code",
    ] {
        bytes.extend([1, 0, text.len() as u8]);
        bytes.extend(text.as_bytes());
    }
    let classes = [7, 0, 1, 7, 0, 2];
    let header = [0, 0x21, 0, 6, 0, 7, 0, 0, 0, 0, 0, 1];
    let method = [0, 9, 0, 3, 0, 4, 0, 1];
    let code = [0, 5, 0, 0, 0, 13, 0, 0, 0, 1, 0, 0, 0, 1, 0xb1, 0, 0, 0, 0];
    [&bytes[..], &classes, &header, &method, &code, &[0, 0]].concat()
}

fn jar(release: u8) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [
        ("a/T.class", class(release)),
        (
            "META-INF/MANIFEST.MF",
            b"Manifest-Version: 1.0\nMain-Class: a.T\n".to_vec(),
        ),
    ] {
        writer
            .start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        writer.write_all(&bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn a_class_is_too_new_where_the_real_java_says_so() {
    let work = with_root(&debian_with_java_and_perl());
    for (release, failure) in [(17, None), (18, Some("UnsupportedClassVersionError"))] {
        work.write("root/opt/t/t.jar", jar(release))
            .write("root/opt/classes/a/T.class", class(release));
        for command in [
            "java -Xmx64m -jar /opt/t/t.jar",
            "java -cp '/opt/t/*' a.T",
            "CLASSPATH=/opt/classes java a.T",
        ] {
            agrees(&work, "java", command, failure);
        }
    }
}

#[test]
fn a_module_is_missing_where_the_real_perl_says_so() {
    let beside =
        |variable| format!("use FindBin;\nuse lib \"$FindBin::{variable}/..\";\nuse Engine;");
    let standard = "use Getopt::Long;\nuse File::Temp;\nuse POSIX;\nuse Pod::Usage;\nuse Data::Dumper;\nuse Test::More;\nuse IO::Compress::Gzip;";
    for recipe in [debian_with_java_and_perl(), Recipe::Conda("perl".into())] {
        let work = with_root(&recipe);
        work.write("root/opt/t/Engine.pm", "package Engine;\n1;\n")
            .write("root/opt/t/Outer.pm", "package Outer;\nuse No::Such;\n1;\n");
        work.write("root/opt/t/util/tool", "")
            .shell("chmod +x root/opt/t/util/tool; ln -s /opt/t/util/tool root/usr/local/bin/tool")
            .exits(0);
        for (code, command, failure) in [
            (standard, "tool", None),
            (&beside("Bin"), "tool", Some("Can't locate Engine.pm")),
            (&beside("Bin"), "/opt/t/util/tool", None),
            (&beside("RealBin"), "tool", None),
            (
                "use Outer;",
                "PERL5LIB=/opt/t tool",
                Some("Can't locate No/Such.pm"),
            ),
            (
                "my $text = \"\nuse No::Such;\n\";\neval { require No::Such };",
                "tool",
                None,
            ),
            (
                "BEGIN { $INC{'No/Such.pm'} = 1; package No::Such; }\nuse No::Such;",
                "tool",
                None,
            ),
        ] {
            work.write(
                "root/opt/t/util/tool",
                format!("#!/usr/bin/env perl\nuse strict;\n{code}\n"),
            );
            agrees(&work, "perl", command, failure);
        }
    }
}

#[test]
fn packages_lack_their_programs_where_they_really_fail() {
    for (requirements, code, program, failure) in [
        (
            "GitPython==3.1.43",
            "import git",
            "git",
            "Bad git executable",
        ),
        (
            "graphviz==0.20.3",
            "import graphviz; graphviz.Graph().pipe()",
            "dot",
            "ExecutableNotFound",
        ),
        (
            "ffmpeg-python==0.2.0",
            "import ffmpeg; ffmpeg.input(str(1)).output(str(2)).run()",
            "ffmpeg",
            "No such file or directory: 'ffmpeg'",
        ),
    ] {
        let work = with_root(&Recipe::Venv(requirements.into()));
        let command = format!("python3 -c '{code}'");
        agrees(&work, "helper", &command, Some(failure));
        work.write(
            &format!("root/usr/bin/{program}"),
            "#!/bin/sh\nif [ \"$1\" = version ]; then echo git version 2.39.0; else cat; fi\n",
        );
        work.shell(&format!("chmod +x root/usr/bin/{program}"))
            .exits(0);
        agrees(&work, "helper", &command, None);
    }
}

#[test]
fn uv_run_works_once_it_does_not_sync() {
    let work = Workspace::new();
    let project = "[project]\nname = 'own'\nversion = '1'\n[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'\n";
    work.write("root/app/pyproject.toml", project)
        .write("root/app/src/own/__init__.py", "print('ran')\n");
    let script = format!(
        "set -e; tar -C root -xf {}; cp {} root/usr/bin; mkdir -m 777 home
         unshare -m sh -c 'mount -t proc proc root/proc && chroot root uv sync -q --offline --no-cache --project /app --python python3'
         tar -C root -cf layer.tar .",
        peer("debian12.tar").display(),
        peer("tools/bin/uv").display()
    );
    work.shell(&script).exits(0);
    let mut image = debian(&[])
        .with("WorkingDir", json!("/app"))
        .with("Cmd", json!(["uv", "run", "python", "-c", "import own"]));
    image.layers = vec![work.read("layer.tar")];
    work.write("in.tar", image.docker_archive());
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    let action = format!(
        "run --home {} --env UV_OFFLINE=1 --pwd /app",
        work.path("home").display()
    );
    work.run("fix in.tar -o plain.sif --ignore write-by-tool")
        .exits(0);
    assert!(
        runtime
            .start(&action, "plain.sif", &[])
            .stderr
            .contains("Read-only file system")
    );
    work.run("fix in.tar -o out.sif")
        .exits(0)
        .prints("set UV_NO_SYNC=1");
    runtime
        .start(&action, "out.sif", &[])
        .exits(0)
        .prints("ran");
}

#[test]
fn the_hosts_functions_and_installations_stay_out() {
    let work = Workspace::new();
    work.shell("mkdir root; cp -L --parents /bin/bash $(ldd /bin/bash | grep -o '/[^ ]*') root; tar -C root -cf bash.tar .").exits(0);
    let files = Tar::new()
        .symlink("bin/which", "busybox")
        .program("bin/perl", "#!/bin/sh\n")
        .file("etc/own.sh", "OWN=read\n")
        .program(
            "opt/app/bin/tool",
            "#!/bin/bash\necho \"found=$(which cat) $OWN\"\nenv\n",
        );
    let mut image = busybox()
        .with_layer(files)
        .with_env(&["BASH_ENV=/etc/own.sh"]);
    image.layers.push(work.read("bash.tar"));
    work.write("in.tar", image.docker_archive())
        .run("fix in.tar -o out.sif")
        .exits(0);
    work.run("fix in.tar -o plain.sif --ignore host").exits(0);
    let of_the_host = [
        "BASH_FUNC_which%%=() { /bin/which --tty-only \"$@\" >/dev/null; }",
        "PERL5LIB=/etc",
        "R_LIBS=/etc",
        "LANG=de_DE.UTF-8",
        "LC_ALL=C.UTF-8",
        "PYTHONPATH=/my code:/sw/lib/python3.9/site-packages:/more",
    ];
    for runtime in each_runtime(&work) {
        let mode = if runtime.name == CE {
            "--userns"
        } else {
            "--unsquash"
        };
        let seen = |sif| {
            runtime
                .call_with(
                    &of_the_host,
                    &["exec", mode, "--env", "R_LIBS=/by/flag", sif, "tool"],
                )
                .exits(0)
                .stdout
        };
        let (fixed, plain) = (seen("out.sif"), seen("plain.sif"));
        for kept in [
            "found=/bin/cat read",
            "R_LIBS=/by/flag",
            "LC_ALL=C.UTF-8",
            "PYTHONPATH=/my code:/more",
        ] {
            assert!(
                fixed.lines().any(|line| line == kept),
                "{kept} under {}: {fixed}",
                runtime.name
            );
        }
        for leak in ["found= read", "PERL5LIB=", "LANG=de_DE"] {
            assert!(
                plain.contains(leak) && !fixed.contains(leak),
                "{leak} under {}",
                runtime.name
            );
        }
    }
}

#[test]
fn jemalloc_refuses_the_pages_that_its_code_is_read_to_refuse() {
    for (release, fails) in [("0.0.250", true), ("0.1.15", false)] {
        let folder = wheels(&format!("ruff=={release}"), "3.11", "musllinux_1_2_aarch64");
        let work = Workspace::new();
        let unpack = format!(
            "python3 -m zipfile -e {}/*.whl w; mkdir -p root/.singularity.d; install -D w/*/scripts/ruff root/opt/ruff",
            folder.display()
        );
        work.shell(&unpack).exits(0);
        for (page, fails) in [(4096, false), (65536, fails)] {
            let run = work.shell(&format!(
                "ulimit -c 0; qemu-aarch64 -p {page} root/opt/ruff --version"
            ));
            assert_eq!(
                run.stderr.contains("Unsupported system page size"),
                fails,
                "{run:#?}"
            );
            work.write(
                "site.toml",
                format!("format_version = 1\npage_size = {page}\n"),
            );
            work.run("check root --site site.toml --select machine-page-size --command /opt/ruff")
                .exits(i32::from(fails));
        }
    }
}

#[test]
fn debian_has_every_package_that_the_tables_name() {
    let index = cached("bookworm-packages.txt", |file| {
        let script = format!(
            "/usr/lib/apt/apt-helper download-file $(cat {})/dists/bookworm/main/binary-amd64/Packages.xz Packages.xz &&
             xzcat Packages.xz | sed -n 's/^Package: //p' >{}",
            peer("debian-mirror").display(),
            file.display()
        );
        Workspace::new().shell(&script).exits(0);
    });
    let index = std::fs::read_to_string(index).unwrap();
    let known: BTreeSet<&str> = index.lines().collect();
    let programs: toml::Table = include_str!("../../src/data/system_programs.toml")
        .parse()
        .unwrap();
    let modules: toml::Table = include_str!("../../src/data/debian_perl.toml")
        .parse()
        .unwrap();
    let of_programs = programs
        .values()
        .flat_map(|row| row["apt"].as_str().unwrap().split(' '));
    let unknown: Vec<&str> = of_programs
        .chain(modules.keys().map(String::as_str))
        .filter(|name| !known.contains(name))
        .collect();
    assert_eq!(unknown, [""; 0]);
}
