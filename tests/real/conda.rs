//! conda environments, made by the real micromamba and started by the real runtimes.

use serde_json::{Map, Value, json};

use crate::researcher::Researcher;
use crate::support::images::{Tar, sha256};
use crate::support::peers::{NEW, Runtime, debian, each_runtime};

/// Has syntax that only bash reads, as the scripts of conda-forge's compilers do.
const ACTIVATION: &str = r#"
if [ -n "$ZSH_VERSION" ]; then echo "${(%):-%x}"; fi
words=("it's" "$CONDA_PREFIX")
export TOOL_NOTE="${words[*]}"
echo 'this is no output of the job'
"#;
const POST_LINK: &str =
    "test -e /etc/debian_version && echo \"$PKG_NAME $PKG_VERSION $PREFIX\" >$PREFIX/share/linked";

/// Writes a channel with these versions of `tool`, each with what it requires of the machine.
fn channel(user: &Researcher, versions: &[(&str, &str)]) {
    let files = [
        ("etc/conda/activate.d/tool.sh", ACTIVATION),
        ("bin/.tool-post-link.sh", POST_LINK),
        ("share/about", ""),
    ];
    let paths = files.map(|(path, text)| json!({"_path": path, "path_type": "hardlink", "size_in_bytes": text.len(), "sha256": sha256(text.as_bytes())}));
    let mut records = Map::new();
    for (version, requirement) in versions {
        let mut record = json!({"name": "tool", "version": version, "build": "0", "build_number": 0, "subdir": "linux-64", "depends": [requirement]});
        let package = Tar::new().file("info/index.json", record.to_string()).file(
            "info/paths.json",
            json!({"paths": paths, "paths_version": 1}).to_string(),
        );
        let package = files
            .iter()
            .fold(package, |package, (path, text)| package.file(path, text));
        let tar = format!("channel/linux-64/tool-{version}-0.tar");
        user.work
            .write(&tar, package.bytes())
            .shell(&format!("bzip2 {tar}"))
            .exits(0);

        let bytes = user.work.read(&format!("{tar}.bz2"));
        (record["sha256"], record["size"]) = (sha256(&bytes).into(), bytes.len().into());
        records.insert(format!("tool-{version}-0.tar.bz2"), record);
    }
    user.work
        .write(
            "channel/linux-64/repodata.json",
            json!({"packages": Value::Object(records)}).to_string(),
        )
        .write("channel/noarch/repodata.json", "{\"packages\": {}}");
}

/// Fails if the environment in `root` holds a path of the workspace, of the cache or of a temporary folder.
fn assert_no_host_paths(user: &Researcher) {
    let search = "! grep -rlF -e \"$PWD\" -e user-conda-cache -e .sifready root/opt/conda-env
        test -z \"$(find root/opt/conda-env -lname '/tmp/*')\"";
    assert_eq!(user.work.shell(search).exits(0).stdout, "");
}

#[test]
fn it_is_solved_for_the_image_completed_in_it_and_active_under_every_runtime() {
    let user = Researcher::with_apptainer();
    channel(
        &user,
        &[
            ("1", "__glibc >=2.36"),
            ("2", "__cuda"),
            ("3", "__glibc >=2.37"),
        ],
    );
    let image = debian(&[]).with("Cmd", json!(["/bin/sh"]));
    let file = format!(
        "channels: ['file://{}']\ndependencies: [tool]\nvariables: {{MODE: a b}}\n",
        user.work.path("channel").display()
    );
    user.work
        .write("in.tar", image.docker_archive())
        .write("environment.yml", file);

    let fix =
        "MAMBA_ROOT_PREFIX=$HOME/mamba sifready fix in.tar -o out.sif --conda environment.yml";
    user.shell(fix).refuses("needs --run");
    user.shell(&format!("{fix} --run"))
        .exits(0)
        .prints("(1 conda environment added");
    user.unpack();
    assert_eq!(
        user.work.text("root/opt/conda-env/share/linked"),
        "tool 1 /opt/conda-env\n"
    );
    assert_no_host_paths(&user);

    for runtime in each_runtime(&user.work) {
        for action in ["run", "exec", "exec --cleanenv"] {
            let started = runtime.start(
                action,
                "root",
                &["sh", "-c", "echo \"$TOOL_NOTE, $MODE, ${PATH%%:*}\""],
            );
            assert_eq!(
                started.exits(0).stdout,
                "it's /opt/conda-env, a b, /opt/conda-env/bin\n",
                "{} {action}",
                runtime.name
            );
        }
    }
}

#[test]
fn a_real_python_works_and_its_lock_repeats_it() {
    let user = Researcher::with_apptainer();
    let file =
        "channels: [conda-forge]\ndependencies:\n  - python=3.12\n  - pip:\n    - six==1.16.0\n";
    user.work
        .write("in.tar", debian(&[]).docker_archive())
        .write("environment.yml", file);
    // This machine has no Python 3.12, so the environment's own compiles the bytecode.
    assert_eq!(
        user.added_by("in.tar --run --conda environment.yml --write-lock conda.lock"),
        "six==1.16.0"
    );
    user.unpack();
    assert_no_host_paths(&user);
    let code = "import os, six, ssl, sys; print(sys.prefix, os.path.exists(six.__cached__), len(ssl.create_default_context().get_ca_certs()) > 50)";
    let runtime = Runtime {
        name: NEW,
        work: &user.work,
    };
    runtime
        .start("exec", "root", &["python", "-B", "-c", code])
        .prints("/opt/conda-env True True");
    runtime
        .start("exec", "root", &["pip", "--version"])
        .prints("from /opt/conda-env/lib");

    user.work.shell("mv root/opt/conda-env first").exits(0);
    assert_eq!(
        user.added_by("in.tar --no-bytecode --conda conda.lock"),
        "six==1.16.0"
    );
    user.unpack();
    user.work
        .shell("diff -r --no-dereference -x conda-meta -x __pycache__ first root/opt/conda-env")
        .exits(0);
}
