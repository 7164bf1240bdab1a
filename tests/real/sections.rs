//! The less usual forms in a definition file, built directly and by Apptainer.

use crate::support::images::Tar;
use crate::support::peers::{NEW, Runtime, busybox, each_runtime};
use crate::support::workspace::Workspace;

/// A workspace with `my.def`, and with `my.sif` built from it directly.
fn built(after_from: &str) -> Workspace {
    let work = Workspace::new();
    let image = busybox().with_layer(Tar::new().symlink("bin/find", "busybox"));
    work.write("in.tar", image.docker_archive()).write(
        "my.def",
        format!("Bootstrap: docker-archive\nFrom: in.tar\n{after_from}"),
    );
    for name in ["a.txt", "b.txt", "c.txt"] {
        work.write(name, name);
    }
    work.run("fix my.def -o my.sif").exits(0);
    work
}

#[test]
fn expansions_extra_fields_and_comments() {
    let work = built(
        "IncludeCmd: yes
# Pass {{ NOTHING }} to change nothing.
%files
    $PWD/a.txt /opt/absolute
    {a,b}.txt /opt/listed/
    c.txt /opt/third field
%post
    true # {{ NOTHING }}
",
    );
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    let files_in = |container: &str| {
        let find = runtime.start("exec", container, &["find", "/opt", "-type", "f"]);
        let mut paths: Vec<String> = find.exits(0).stdout.lines().map(Into::into).collect();
        paths.sort();
        paths
    };
    let ours = files_in("my.sif");
    assert_eq!(ours, files_in(&runtime.container("my.def")));
    assert_eq!(ours.len(), 4, "{ours:?}");
}

#[test]
fn an_app_runs_with_its_own_environment() {
    let work = built(
        "%environment
    export SHARED=all
%appenv plot
    export STYLE=\"dark $SHARED\"
%apprun plot
    echo \"plot $STYLE $SCIF_APPNAME $SCIF_APPROOT $SCIF_APPDATA $SCIF_APPRUN_fit_2 $*\"
%apprun fit-2
    echo \"fit ${STYLE:-plain} ${PATH%%:*}\"
%runscript
    echo \"main ${STYLE:-plain}\"
",
    );
    let observe = |runtime: Runtime, container: &str| {
        ["run --app plot", "run --app fit-2", "run"]
            .map(|action| runtime.start(action, container, &["x"]).exits(0).stdout)
    };
    let newest = Runtime {
        name: NEW,
        work: &work,
    };
    let expected = observe(newest, &newest.container("my.def"));
    assert!(expected[0].starts_with("plot dark all plot /scif/apps/plot "));
    for runtime in each_runtime(&work) {
        assert_eq!(observe(runtime, "my.sif"), expected, "{}", runtime.name);
    }
    assert_ne!(
        newest.start("run --app gone", "my.sif", &[]).status,
        Some(0)
    );
}
