//! Additions against the programs that they stand in for: uv's installer and resolver, and `apptainer build`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::images::{Image, Tar, sha256};
use crate::support::peers::*;
use crate::support::python::{Dist, glibc_python};
use crate::support::quiet_image;
use crate::support::workspace::{Finished, Workspace, finish};

fn pure(name: &str, version: &str) -> Dist {
    Dist::new(name, version)
        .python("py3-none")
        .platform("any")
        .text(&format!("{name}/__init__.py"), "")
}

/// With uv on PATH, and no index but those that the variables name.
fn run_with_uv(work: &Workspace, arguments: &str, variables: &[(&str, &str)]) -> Finished {
    let mut command = work.command(arguments);
    command.env(
        "PATH",
        format!("{}:/usr/bin:/bin", peer("tools/bin").display()),
    );
    finish(command.envs(variables.iter().copied()), &[])
}

fn added(report: &Value) -> String {
    let added = report["reports"][0]["added"].as_array().unwrap().iter();
    let titles: Vec<String> = added
        .map(|added| format!("{}=={}", added["name"], added["version"]))
        .collect();
    titles.join(" ").replace('"', "")
}

#[test]
fn the_tree_is_the_one_that_uv_installs() {
    let work = Workspace::new();
    // Between them: entry points, scripts, data files and an extension module.
    let platform = "manylinux2014_x86_64";
    let old = wheels("tqdm==4.60.0 markupsafe==2.1.5", "3.11", platform);
    let new = wheels(
        "tqdm==4.66.5 markupsafe==3.0.2 jmespath==1.0.1 ipykernel==6.29.5",
        "3.11",
        platform,
    );
    let parts = pure("parts", "1")
        .text("parts-1.data/headers/parts.h", "")
        .text("parts-1.data/platlib/native/a b.txt", "");
    work.write(&format!("new/{}", parts.file_name()), parts.wheel());
    let uv = format!("{} -q --offline --no-cache", peer("tools/bin/uv").display());
    let install = format!("{uv} pip install --no-deps --python root/v/bin/python");
    work.shell(&format!(
        "cp {new}/*.whl new; {uv} venv --python /usr/bin/python3 root/v; {install} {old}/*.whl
         /usr/bin/python3 -m compileall -q root/v/lib; tar -C root -cf venv.tar v; {install} new/*.whl",
        old = old.display(),
        new = new.display()
    ))
    .exits(0);
    let image = Image {
        layers: vec![glibc_python().bytes(), work.read("venv.tar")],
        ..Image::new(&[], json!({"Env": ["PATH=/v/bin"]}))
    };
    work.write("in.tar", image.docker_archive())
        .run("fix in.tar -o out.sif --add-wheels new --no-bytecode --fail-on never")
        .exits(0);
    // uv keeps notes of its own in .dist-info, and a script names its Python and its maker's template.
    let compare = "unsquashfs -q -n -o $(grep -abo hsqs out.sif | head -1 | cut -d: -f1) -d ours out.sif
        list() { (cd $1/v; find . ! -name direct_url.json ! -name uv_cache.json ! -name .lock -printf '%p %y %m\\n' | sort
            find . -type f ! -path './bin/*' ! -name RECORD ! -name INSTALLER ! -name '*.json' ! -name .lock | sort | xargs -d '\\n' sha256sum
            cat lib/*/*/*/RECORD | sed 's/,[^,]*,[^,]*$//' | grep -v 'direct_url\\|uv_cache' | sort); }
        list root >uv.txt; list ours >ours.txt; diff uv.txt ours.txt; wc -l <ours.txt";
    let lines: usize = work.shell(compare).exits(0).stdout.trim().parse().unwrap();
    assert!(lines > 300, "{lines}");
}

/// Serves wheels as a private index does, to the login `me:s3cret`. It ends with the tests.
fn private_index(dists: &[Dist]) -> (u16, Arc<AtomicUsize>) {
    let wheels: Vec<(String, Vec<u8>)> = dists
        .iter()
        .map(|dist| (dist.file_name(), dist.wheel()))
        .collect();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let downloads = Arc::new(AtomicUsize::new(0));
    let counter = downloads.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let has = |part: &str| request.iter().any(|line| line.contains(part));
            let mut body = Vec::new();
            for (name, bytes) in &wheels {
                if has(&format!("/simple/{}/ ", name.split('-').next().unwrap())) {
                    body.extend(
                        format!(
                            "<a href='/files/{name}#sha256={}'>{name}</a>",
                            sha256(bytes)
                        )
                        .bytes(),
                    );
                } else if has(&format!("/files/{name} ")) {
                    body.clone_from(bytes);
                    counter.fetch_add(usize::from(has("sifready/")), Ordering::Relaxed);
                }
            }
            let status = match (has("Basic bWU6czNjcmV0"), body.is_empty()) {
                (false, _) => "401 Unauthorized",
                (true, true) => "404 Not Found",
                (true, false) => "200 OK",
            };
            let length = body.len();
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            if !has("HEAD /") {
                let _ = stream.write_all(&body);
            }
        }
    });
    (port, downloads)
}

fn vendors_image() -> Vec<u8> {
    let plugin = pure("plugin", "1").requires("core<2").requires("absent");
    let installed = pure("core", "1+vendor")
        .installed()
        .then(plugin.installed());
    quiet_image()
        .with_layer(glibc_python())
        .with_layer(installed)
        .docker_archive()
}

#[test]
fn what_is_installed_stays_unless_it_is_named() {
    let work = Workspace::new();
    work.write("in.tar", vendors_image());
    let (port, _) = private_index(&[
        pure("app", "1")
            .requires("core>=1")
            .requires("helper; sys_platform == 'linux'"),
        pure("app", "2").requires("core>=1.5"),
        pure("helper", "1"),
        pure("helper", "2")
            .python("cp311-cp311")
            .platform("manylinux_2_34_x86_64"),
        pure("core", "1.5"),
        pure("core", "2"),
    ]);
    let index = format!("http://me:s3cret@127.0.0.1:{port}/simple");
    let check = |flags: &str| {
        run_with_uv(
            &work,
            &format!("check in.tar --format json {flags}"),
            &[("UV_DEFAULT_INDEX", &index)],
        )
    };
    assert_eq!(added(&check("--pip app").json()), "app==1 helper==1");
    assert_eq!(
        added(&check("--pip app --pip core").json()),
        "app==1 helper==1"
    );
    assert_eq!(
        added(&check("--pip app==2 --pip core").json()),
        "app==2 core==1.5"
    );
    assert_eq!(added(&check("--pip=-U --pip core").json()), "core==1.5");
    check("--pip app==2").refuses("keeps its core 1+vendor");
    check("--pip core==2").refuses("keeps its plugin 1");
    check("--pip helper==2").refuses("helper==2");
    work.write(
        "hashed.txt",
        format!("helper==1 --hash=sha256:{}", sha256(b"other")),
    );
    check("-r hashed.txt").refuses("not one that its requirement lists");
}

#[test]
fn the_users_index_settings_work_and_downloads_are_cached() {
    let (port, downloads) = private_index(&[pure("app", "1")]);
    let bare = format!("http://127.0.0.1:{port}/simple");
    let with_login = bare.replace("//", "//me:s3cret@");
    let named = [
        ("UV_INDEX_OURS_USERNAME", "me"),
        ("UV_INDEX_OURS_PASSWORD", "s3cret"),
    ];
    type Variables<'a> = &'a [(&'a str, &'a str)];
    let cases: [(&str, String, Variables); 5] = [
        (
            "uv.toml",
            format!("[[index]]\nname = 'ours'\nurl = '{bare}'\ndefault = true"),
            &named,
        ),
        (
            "home/.config/pip/pip.conf",
            format!("[global]\nindex-url = {with_login}"),
            &[],
        ),
        (
            "home/.netrc",
            "machine 127.0.0.1 login me password s3cret".into(),
            &[("UV_INDEX_URL", &bare)],
        ),
        ("needs.txt", format!("--index-url {with_login}\napp"), &[]),
        ("unused", String::new(), &[("PIP_INDEX_URL", &with_login)]),
    ];
    for (file, text, variables) in cases {
        let work = Workspace::new();
        work.write("in.tar", vendors_image())
            .write("needs.txt", "app")
            .write(file, text);
        downloads.store(0, Ordering::Relaxed);
        run_with_uv(
            &work,
            "fix in.tar -o a.sif -r needs.txt --write-lock pylock.toml",
            variables,
        )
        .exits(0);
        work.run("fix in.tar -o b.sif -r pylock.toml").exits(0);
        assert!(work.read("a.sif") == work.read("b.sif"), "{file}");
        assert!(!work.text("pylock.toml").contains("s3cret"));
        assert_eq!(downloads.load(Ordering::Relaxed), 1, "{file}");
    }
}

const SECTIONS: &str = r#"
%arguments
    PLACE=/opt/made
%files
    x.txt /opt
    x.txt /opt/new/name # why
    d /opt/renamed
    d /home
    d/. /opt/content
    d/* /opt/matched/
    "with space" /opt/new/
%post
    set -eu; umask 022
    export WHERE={{ PLACE }} TWO="one two"
    mkdir -p "$WHERE"/deep && cd $WHERE
    touch $TWO; ln -s deep link
    ln -sf /opt/x.txt link
    chmod -R go-r,a+X /opt/content
    chmod +x /opt/matched/*.txt
    rm -rf /opt/renamed/sub nothing
    echo "export LATE=$WHERE" >> $APPTAINER_ENVIRONMENT
%environment
    export MINE="$BEFORE 2"
%runscript
    echo "run $MINE $LATE $*"
%startscript
    #!/bin/sh -e
    sleep 1
%test
    echo tested
%labels
    Author A  B
%help
    Read me.
"#;

#[test]
fn a_definition_file_gives_what_apptainer_builds() {
    let work = Workspace::new();
    let commands = [
        "mkdir", "touch", "ln", "chmod", "rm", "find", "sort", "stat",
    ]
    .iter();
    let commands = commands.fold(Tar::new(), |files, name| {
        files.symlink(&format!("bin/{name}"), "busybox")
    });
    work.write("in.tar", busybox().with_layer(commands).docker_archive())
        .write(
            "my.def",
            format!("Bootstrap: docker-archive\nFrom: in.tar\n{SECTIONS}"),
        )
        .write("x.txt", "x")
        .write("with space", "")
        .write("d/a.txt", "a")
        .write("d/.hidden", "")
        .write("d/sub/b", "b");
    work.shell("ln -s a.txt d/link").exits(0);
    work.run("fix my.def -o my.sif").exits(0);
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    let observe = |container: &str| {
        let tree = "find /opt /home/d -exec stat -c '%N %F %a' {} + | sort; cat /.singularity.d/startscript";
        let mut seen = runtime
            .start("exec --no-home", container, &["sh", "-c", tree])
            .exits(0)
            .stdout;
        seen += &runtime.start("run", container, &["a"]).exits(0).stdout;
        seen += &runtime.start("test", container, &[]).exits(0).stdout;
        for flag in ["--helpfile", "--deffile"] {
            seen += &runtime
                .call(&format!("inspect {flag} {container}"))
                .exits(0)
                .stdout;
        }
        let labels = runtime
            .call(&format!("inspect --labels {container}"))
            .exits(0)
            .stdout;
        seen.extend(labels.lines().filter(|line| line.starts_with("Author")));
        seen.lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
    };
    let ours = observe("my.sif");
    assert_eq!(ours, observe(&runtime.container("my.def")));
    assert!(
        ours.contains("run 1 2 /opt/made a") && ours.contains("/opt/made/deep/x.txt"),
        "{ours}"
    );
}

#[test]
fn pins_hold_the_real_pip_back() {
    let work = Workspace::new();
    let pip = wheels("pip==24.2", "3.11", "any");
    let plugin = pure("jax_rocm60_plugin", "1").installed_in(DIST_PACKAGES);
    // pip removes only what RECORD lists.
    let listed = "core/__init__.py,,\ncore-1.dist-info/METADATA,,\ncore-1.dist-info/RECORD,,\ncore-1.dist-info/WHEEL,,\n";
    let record = Tar::new().file(&format!("{DIST_PACKAGES}/core-1.dist-info/RECORD"), listed);
    let mut files = pure("core", "1")
        .installed_in(DIST_PACKAGES)
        .then(record)
        .then(plugin);
    for dist in [
        pure("core", "2"),
        pure("app", "1").requires("core"),
        pure("app", "2").requires("core>=2"),
    ] {
        files = files.file(&format!("house/{}", dist.file_name()), dist.wheel());
    }
    work.write("bare.tar", debian(&[]).with_layer(files).docker_archive());
    work.run(&format!(
        "fix bare.tar -o in.tar --add-wheels {}",
        pip.display()
    ))
    .exits(0);
    let post = "pip3.11 install --break-system-packages --no-index -f /house app";
    work.write(
        "my.def",
        format!("Bootstrap: docker-archive\nFrom: in.tar\n%post\n{post}\n"),
    )
    .run("fix my.def -o pinned.def --apply python-unconstrained-pip")
    .exits(0);
    run_with_uv(&work, "fix my.def -o my.sif", &[]).exits(0);
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    for (source, packages) in [
        ("my.def", "app==2\ncore==2\n"),
        ("pinned.def", "app==1\ncore==1\n"),
        ("my.sif", "app==1\ncore==1\n"),
    ] {
        runtime
            .start("exec", &runtime.container(source), &["pip", "freeze"])
            .exits(0)
            .prints(packages);
    }
}
