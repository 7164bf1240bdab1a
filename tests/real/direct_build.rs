//! Generated definition files: a direct build gives what `apptainer build` gives, or is refused.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use crate::support::images::{Image, Tar};
use crate::support::peers::{NEW, Runtime, busybox, debian};
use crate::support::seeded;
use crate::support::workspace::Workspace;

/// Lists a tree with modes, links and contents, and then the variable that `%post` may have stored.
const DESCRIBE: &str = "cd $0/opt; find . -printf '%p %y %m %l\\n' | sort; grep -r '' . | sort";

fn tree() -> Tar {
    Tar::new()
        .file("opt/d/a.txt", "a")
        .file("opt/d/v1.key", "1")
        .file("opt/d/v2.key", "2")
        .file("opt/d/.hidden", "h")
        .program("opt/d/run.sh", "r")
        .file("opt/d/sub/c", "c")
        .file("opt/my/keep", "k")
        .file("opt/my dir/f", "f")
        .symlink("opt/link", "d/sub")
        .symlink("opt/conf", "d/a.txt")
        .symlink("opt/dangling", "d/gone")
}

fn path() -> impl Strategy<Value = String> {
    let folders = [
        "/opt/d",
        "/opt/d",
        "/opt",
        "$D",
        "\"$D\"",
        "'/opt/my dir'",
        "/opt/my\\ dir",
        "\"$S\"",
        "$S",
        "/opt/link",
        "{{ PLACE }}",
        "/opt/*",
        "${N:-/opt/d}",
    ];
    let names = [
        "/a.txt",
        "/new",
        "/new",
        "/new/deep",
        "/*",
        "/*/",
        "/v[12].key",
        "/v?.key",
        "/*.gone",
        "/$F",
        "/$N",
        "/\"$F\"",
        "/sub",
        "/sub/",
        "/link/",
        "/conf",
        "/dangling",
        "/.h*",
        "/{a.txt,sub}",
        "/'*'",
        "/$1",
        "/sub/../run.sh",
        "/${F%.txt}",
    ];
    (select(folders.to_vec()), select(names.to_vec()))
        .prop_map(|(folder, name)| format!("{folder}{name}"))
}

fn command() -> impl Strategy<Value = String> {
    let with_a_path = [
        "rm -rf",
        "rm -rf",
        "rm -f",
        "rm",
        "mkdir -p",
        "mkdir -p",
        "mkdir",
        "touch",
        "chmod 700",
        "chmod -R go-rx",
        "chmod a+X,u=rw",
        "chmod +x",
        "ln -s a.txt",
        "ln -sf /opt/d/sub",
        "ln -sfn ../my",
        "F=other touch",
    ];
    let alone = [
        "set -u",
        "set -f",
        "set +e",
        "set -- sub",
        "unset D",
        "D=/opt/my",
        "export F=run.sh",
        ": ${N:=sub}",
        "F=x true",
        "cd /opt/link && touch here",
        "cd $D; mkdir -p \"$PWD/in\"",
        "cd /opt/d; cd ..; touch $OLDPWD/old",
        "HOME=/opt; D=~/my",
        "echo \"export MSG='$F $S'\" >> $APPTAINER_ENVIRONMENT",
    ];
    prop_oneof![
        3 => (select(with_a_path.to_vec()), path()).prop_map(|(program, path)| format!("{program} {path}")),
        1 => select(alone.to_vec()).prop_map(String::from),
    ]
}

fn sections() -> impl Strategy<Value = String> {
    let files = [
        "",
        "",
        "new.txt /opt/d/run.sh",
        "new.txt /opt/conf",
        "new.txt /opt/link",
        "$PWD/new.txt /opt/d third",
        "host/* /opt/d",
        "host/*/ /opt/made/",
        "host/{x,y}.txt /opt/my/",
        "host /opt/d",
        "host/. /opt/d",
        "host/*.txt /opt/one",
    ];
    let places = ["/opt/d", "\"/opt/my dir\"", "/opt/my"];
    (
        select(places.to_vec()),
        select(files.to_vec()),
        prop::collection::vec(command(), 1..4),
    )
        .prop_map(|(place, files, commands)| {
            let start = "umask 022; D=/opt/d F=a.txt S='/opt/my dir' # {{ NONE }}";
            format!(
                "%arguments\nPLACE={place}\n%files\n{files}\n%post\n{start}\n{}\n",
                commands.join("\n")
            )
        })
}

/// Builds generated files both ways, from an image that has the programs.
fn compare(base: Image, cases: u32) {
    let work = Workspace::new();
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    work.write("in.tar", base.with_layer(tree()).docker_archive())
        .write("new.txt", "new");
    work.write("host/x.txt", "x")
        .write("host/y.txt", "y")
        .write("host/sub/c", "other");
    work.run("fix in.tar -o base.sif --fail-on never").exits(0);

    let built = Cell::new(0);
    let try_one = |sections: String| {
        work.write(
            "my.def",
            format!("Bootstrap: localimage\nFrom: base.sif\n{sections}"),
        );
        if work
            .run("fix my.def -o my.sif --force --fail-on never")
            .status
            == Some(2)
        {
            return Ok(());
        }
        built.set(built.get() + 1);
        let (build, sandbox) = runtime.try_build("my.def");
        prop_assert_eq!(build.status, Some(0), "{}", build.stderr);

        let unpack = "rm -rf ours; unsquashfs -q -n -o $(grep -abo hsqs my.sif | head -1 | cut -d: -f1) -d ours my.sif opt .singularity.d";
        work.shell(unpack).exits(0);
        let describe = |root: &str| {
            let stored =
                format!("cat {root}/.singularity.d/env/9[01]-environment.sh | grep MSG || true");
            work.shell(&format!("({}); {stored}", DESCRIBE.replace("$0", root)))
                .exits(0)
                .stdout
        };
        prop_assert_eq!(describe("ours"), describe(&sandbox));
        work.shell(&format!("rm -rf {sandbox}")).exits(0);
        Ok(())
    };
    let config = proptest::test_runner::Config {
        max_shrink_iters: 20,
        ..seeded(cases)
    };
    TestRunner::new(config).run(&sections(), try_one).unwrap();
    assert!(built.get() > cases / 4, "only {} were built", built.get());
}

#[test]
fn with_busybox() {
    let links = ["mkdir", "touch", "ln", "chmod", "rm"]
        .iter()
        .fold(Tar::new(), |files, name| {
            files.symlink(&format!("bin/{name}"), "busybox")
        });
    compare(busybox().with_layer(links), 200);
}

#[test]
fn with_dash_and_coreutils() {
    compare(debian(&[]), 24);
}
