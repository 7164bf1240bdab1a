//! Symbols, stacks, R and Java against the real loader, and the SIF's own test under real runtimes.

use serde_json::{Value, json};

use crate::support::environments::{Recipe, run_in};
use crate::support::images::Tar;
use crate::support::peers::*;
use crate::support::workspace::Workspace;

/// `pair NAME USE FLAGS` builds a tool against a library that has `solve` and `table`. `NAME-new` finds that library,
/// and `NAME-old` one that has neither.
const TOOLS: &str = r#"
set -e; mkdir -p root/opt/new root/opt/old root/usr/local/bin
echo 'int table = 1; int solve(void) { return 0; }' >new.c; echo 'int other;' >old.c
for release in new old; do gcc -shared -fPIC -Wl,-soname,libs.so,--hash-style=$HASH -o root/opt/$release/libs.so $release.c; done
pair() { for release in new old; do
    echo "extern int table; int solve(void) $4; int main(int count, char **words) { return $2; }" >t.c
    gcc -o root/usr/local/bin/$1-$release t.c -Lroot/opt/new -Wl,--no-as-needed,-rpath,/opt/$release,--hash-style=$HASH -ls $3
done; }
pair lazy 'count > 5 ? solve() : 0' -Wl,-z,lazy
pair now 'count > 5 ? solve() : 0' -Wl,-z,now
pair copied 'table - 1' '-no-pie -fno-pic'
pair address '(long) solve == 1' '-no-pie -fno-pic -Wl,-z,now'
pair gold 'table - 1' '-fuse-ld=gold -fPIC'
pair weak '0 * (long) solve' -fPIC '__attribute__((weak))'
pair unused 0 -Wl,-u,solve
"#;

fn findings(work: &Workspace, arguments: &str) -> Vec<Value> {
    let report = work.report(&format!("check {arguments}"));
    report["findings"].as_array().unwrap().clone()
}

#[test]
fn symbols_are_undefined_where_the_real_loader_says_so() {
    for hash in ["gnu", "sysv"] {
        let work = Workspace::new();
        let system =
            "cp -L --parents /lib64/ld-linux-x86-64.so.2 /lib/x86_64-linux-gnu/libc.so.6 root";
        work.shell(&format!(
            "HASH={hash}\n{TOOLS}\n{system}; mkdir root/.singularity.d"
        ))
        .exits(0);
        let mut verdicts = Vec::new();
        for tool in work.names("root/usr/local/bin") {
            let path = format!("/usr/local/bin/{tool}");
            let starts = work.shell(&format!("/usr/sbin/chroot root {path}")).status == Some(0);
            // This is what `ldd -r` sets. `chroot` itself must not see it.
            let listing = work.shell(&format!(
                "python3 -c \"import os; os.chroot('root'); os.execve('{path}', ['t'], dict(LD_TRACE_LOADED_OBJECTS='1', LD_WARN='1', LD_BIND_NOW='1'))\" 2>&1"
            ));
            let expected = match (starts, listing.stdout.contains("undefined symbol")) {
                (false, _) => Some("error"),
                (true, true) => Some("warning"),
                (true, false) => None,
            };
            let found = findings(&work, &format!("root --select loader --command {path}"));
            let own = found.iter().find(|finding| {
                finding["subject"] == path && finding["effect"].as_str().unwrap().contains(&path)
            });
            assert_eq!(
                own.map(|finding| finding["severity"].as_str().unwrap()),
                expected,
                "{tool} {hash}: {found:#?}"
            );
            verdicts.push(expected);
        }
        for verdict in [Some("error"), Some("warning"), None] {
            assert!(verdicts.contains(&verdict));
        }
    }
}

#[test]
fn an_executable_stack_is_refused_by_a_new_glibc_only() {
    for (system, version, flag, fails) in [
        ("debian13.tar", "3.13", "execstack", true),
        ("debian13.tar", "3.13", "noexecstack", false),
        ("debian12.tar", "3.11", "execstack", false),
    ] {
        let work = Workspace::new();
        let site = format!("root/usr/local/lib/python{version}/dist-packages");
        work.write(
            "m.c",
            "void *PyInit_m(void) { extern void _exit(int); _exit(0); }",
        );
        work.write(&format!("{site}/solver/__init__.py"), "from . import m\n");
        work.write(
            &format!("{site}/solver-1.dist-info/METADATA"),
            "Name: solver\nVersion: 1\n",
        );
        work.write(
            &format!("{site}/solver-1.dist-info/RECORD"),
            "solver/__init__.py,,\nsolver/m.so,,\n",
        );
        work.shell(&format!(
            "tar -C root -xf {} && mkdir root/.singularity.d && gcc -shared -fPIC -Wl,-z,{flag} -o {site}/solver/m.so m.c",
            peer(system).display()
        ))
        .exits(0);
        let import = work.shell(&format!(
            "PYTHONPATH={} chroot root /usr/bin/python3 -c 'import solver'",
            &site[4..]
        ));
        assert_eq!(import.status != Some(0), fails, "{}", import.stderr);
        assert_eq!(
            import.stderr.contains("cannot enable executable stack"),
            fails
        );
        assert_eq!(
            findings(&work, "root --select loader-executable-stack").len(),
            usize::from(fails)
        );
    }
}

#[test]
fn r_and_java_are_ready_until_a_library_goes() {
    let recipe = Recipe::Apt("r-base-core,r-cran-jsonlite,default-jre-headless".into());
    let work = Workspace::new();
    work.shell(&format!(
        "cp -a {} root",
        recipe.sandbox().unwrap().display()
    ))
    .exits(0);
    let jobs = [
        "Rscript -e 'library(jsonlite); solve(diag(2))'",
        "java -version",
    ];
    for job in jobs {
        run_in(&work.path("root"), job).exits(0);
    }
    work.run("check root --site lumi --fail-on warning")
        .exits(0)
        .prints("Java runtime");

    work.shell("rm root/usr/lib/x86_64-linux-gnu/libstdc++.so.6* root/usr/lib/x86_64-linux-gnu/libgomp.so.1*").exits(0);
    for (job, (program, library)) in jobs
        .into_iter()
        .zip([("Rscript", "libgomp.so.1"), ("java", "libstdc++.so.6")])
    {
        let run = run_in(&work.path("root"), job);
        assert!(
            run.status != Some(0) && run.stderr.contains(".so."),
            "{run:#?}"
        );
        let found = findings(&work, &format!("root --select loader --command {program}"));
        let names_it = |finding: &&Value| finding["message"].as_str().unwrap().contains(library);
        let naming: Vec<&Value> = found.iter().filter(names_it).collect();
        assert!(
            naming.len() == 1 && naming[0]["severity"] == "error",
            "{found:#?}"
        );
    }
}

fn package(name: &str, body: &str) -> Tar {
    let file = |path: String, text: &str| Tar::new().file(&format!("{DIST_PACKAGES}/{path}"), text);
    file(format!("{name}/__init__.py"), body)
        .then(file(
            format!("{name}_extra/__init__.py"),
            "raise SystemExit(1)",
        ))
        .then(file(
            format!("{name}-1.dist-info/METADATA"),
            &format!("Name: {name}\nVersion: 1\n"),
        ))
        .then(file(
            format!("{name}-1.dist-info/RECORD"),
            &format!("{name}/__init__.py,,\n{name}_extra/__init__.py,,\n"),
        ))
}

#[test]
fn the_sifs_own_test_passes_until_an_import_crashes() {
    let work = Workspace::new();
    work.shell("mkdir -m 777 home").exits(0);
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    let action = format!("test --home {}", work.path("home").display());
    let working = package(
        "cacher",
        "import os; open(os.path.expanduser('~/cache'), 'w')",
    )
    .then(package(
        "cuda",
        "import ctypes; ctypes.CDLL('libcuda.so.1')",
    ));
    let image = debian(&[])
        .with_layer(working)
        .with("Cmd", json!(["python3"]));
    work.write("good.tar", image.docker_archive());
    work.run("fix good.tar -o good.sif --fail-on never")
        .prints("\n  apptainer test --cleanenv good.sif\n");
    runtime
        .start(&action, "good.sif", &[])
        .exits(0)
        .prints("ok    load /usr/bin/python3.11")
        .prints("skip  import cuda");
    assert_eq!(work.names("home"), [""; 0]);

    let crashing = image.with_layer(package("solver", "import os; os.kill(os.getpid(), 11)"));
    work.write("bad.tar", crashing.docker_archive());
    work.run("fix bad.tar -o bad.sif --fail-on never").exits(0);
    runtime
        .start(&action, "bad.sif", &[])
        .exits(1)
        .prints("FAIL  import solver (solver 1): crashed");
}

#[test]
fn the_sifs_own_test_needs_only_a_shell() {
    let work = Workspace::new();
    let system = "cp -L --parents /lib64/ld-linux-x86-64.so.2 /lib/x86_64-linux-gnu/libc.so.6 root";
    work.shell(&format!("HASH=gnu\n{TOOLS}\n{system}; rm -r root/opt/old; tar -C root -cf layer.tar lib lib64 opt usr")).exits(0);
    let mut image = busybox();
    image.layers.push(work.read("layer.tar"));
    work.write("in.tar", image.docker_archive());
    for (tool, status, words) in [("now-new", 0, "passed"), ("now-old", 1, "libs.so")] {
        work.run(&format!(
            "fix in.tar -o {tool}.sif --fail-on never --command /usr/local/bin/{tool}"
        ))
        .exits(0);
        for runtime in each_runtime(&work) {
            runtime
                .start("test", &format!("{tool}.sif"), &[])
                .exits(status)
                .prints(words);
        }
    }
    for runtime in each_runtime(&work) {
        runtime
            .start("test --bind /dev", "now-new.sif", &[])
            .exits(1)
            .prints("leave /dev out of --bind");
    }
}
