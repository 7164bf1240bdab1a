//! Projects, their locks and their builds. A script stands in for uv.

use serde_json::Value;

use crate::packages::{pure, put_wheel, python_image};
use crate::support::fake_uv;
use crate::support::images::{Tar, sha256};
use crate::support::python::{Dist, jaxlib};
use crate::support::workspace::{Finished, Workspace, binary, contains, finish, unpacked};

/// Builds the wheel that lies in `built`, exports `exported.toml`, and resolves to the project alone.
const UV: &str = r#"
work=${HOME%/home}
echo "$@" >>"$work/uv-arguments"
case $1 in export) exec cat "$work/exported.toml" ;; python | run) exit 1 ;; esac
while [ $# != 0 ]; do
    case $1 in
    --out-dir) echo build >>"$work/builds"; mkdir "$2"; cp "$work"/built/* "$2" || exit 1 ;;
    --output-file) printf 'lock-version = "1.0"\n[[packages]]\nname = "solver"\nversion = "1"\n' >"$2" ;;
    esac
    shift
done
"#;
const PROJECT: &str = "[project]\nname = 'solver'\nversion = '1'\n[build-system]\nrequires = []\n";
const OWN_ENTRY: &str = "[[packages]]\nname = 'solver'\ndirectory = {path = '.'}\n";

/// An image with these further files, and the project `solver`, whose build gives this wheel.
fn workspace(files: Tar, built: Dist) -> Workspace {
    let work = Workspace::new();
    work.write("in.tar", python_image().with_layer(files).docker_archive())
        .write("solver/pyproject.toml", PROJECT)
        .write("solver/solver/__init__.py", "");
    put_wheel(&work, "built", &built);
    fake_uv::install(&work, UV);
    work
}

fn plain_workspace() -> Workspace {
    workspace(Tar::new(), pure("solver", "1"))
}

fn run(work: &Workspace, arguments: &str) -> Finished {
    finish(&mut fake_uv::command(work, arguments), &[])
}

/// The packages that a check with these flags adds, as `a==1 b==2`.
#[track_caller]
fn added(work: &Workspace, flags: &str) -> String {
    let report = run(
        work,
        &format!("check in.tar --fail-on never --format json {flags}"),
    )
    .exits(0)
    .json();
    let title = |added: &Value| format!("{}=={}", added["name"], added["version"]).replace('"', "");
    let mut titles = Vec::from_iter(
        report["reports"][0]["added"]
            .as_array()
            .unwrap()
            .iter()
            .map(title),
    );
    titles.sort();
    titles.join(" ")
}

/// Gives the project a `uv.lock` that uv exports as these wheels and further entries.
fn lock(work: &Workspace, wheels: &[Dist], entries: &str) {
    let mut text = format!("lock-version = '1.0'\ncreated-by = 'uv'\n{entries}");
    for dist in wheels {
        let (path, file_name) = (put_wheel(work, "house", dist), dist.file_name());
        let parts: Vec<&str> = file_name.split('-').collect();
        text += &format!(
            "[[packages]]\nname = '{}'\nversion = '{}'\nwheels = [{{path = '../{path}', hashes = {{sha256 = '{}'}}}}]\n",
            parts[0].replace('_', "-"),
            parts[1],
            sha256(&work.read(&path))
        );
    }
    work.write("solver/uv.lock", "version = 1\n")
        .write("exported.toml", text);
}

#[test]
fn nothing_is_built_without_permission() {
    let work = plain_workspace();
    lock(&work, &[], OWN_ENTRY);
    work.write("editable.txt", "-e ./solver\n")
        .write("solver-1.tar.gz", "");
    for flags in [
        "--pip ./solver",
        "--pip ./solver-1.tar.gz",
        "--pip git+https://host.example/a",
        "-r editable.txt",
        "-r solver",
        "-r solver/pyproject.toml",
        "-r solver/uv.lock",
    ] {
        run(&work, &format!("check in.tar {flags}")).refuses("needs --run");
    }
    assert!(!work.path("builds").exists());
}

#[test]
fn a_folders_bare_name_is_not_looked_up_on_an_index() {
    let work = plain_workspace();
    run(&work, "check in.tar --run --pip solver[plots]")
        .refuses("write './solver[plots]' for the folder");
    assert!(!work.path("uv-arguments").exists());

    work.shell("rm solver/pyproject.toml").exits(0);
    run(&work, "check in.tar --pip solver");
    assert!(work.text("uv-arguments").contains("pip compile"));
}

#[test]
fn a_source_is_built_again_only_when_it_has_changed() {
    let work = plain_workspace();
    let builds = || {
        assert_eq!(added(&work, "--run --pip ./solver"), "solver==1");
        work.text("builds").lines().count()
    };
    assert_eq!(builds(), 1);
    work.write("solver/build/lib/old.py", "")
        .write("solver/out.sif", "");
    assert_eq!(builds(), 1);
    work.write("solver/solver/__init__.py", "edited = True");
    assert_eq!(builds(), 2);
}

#[test]
fn a_lock_notices_that_the_folder_has_changed() {
    let work = plain_workspace();
    run(
        &work,
        "fix in.tar -o a.sif --run --pip ./solver --write-lock solver/pylock.toml",
    )
    .exits(0);
    let repeated = run(&work, "fix in.tar -o b.sif --run -r solver/pylock.toml").exits(0);
    assert!(!repeated.stdout.contains("has changed"));
    assert_eq!(work.read("a.sif"), work.read("b.sif"));
    work.write("solver/solver/more.py", "");
    run(&work, "fix in.tar -o c.sif --run -r solver/pylock.toml")
        .prints("has changed since the lock");
}

#[test]
fn an_editable_project_and_an_unknown_extra_get_a_note() {
    let work = plain_workspace();
    work.write("needs.txt", "-e solver[gpu]\n");
    run(&work, "fix in.tar -o out.sif --run -r needs.txt")
        .prints("solver is installed as a copy")
        .prints("no extra `gpu`");
}

#[test]
fn compiled_code_is_never_taken_from_this_machine() {
    let work = workspace(
        Tar::new(),
        pure("solver", "1")
            .python("cp311-cp311")
            .platform("linux_x86_64"),
    );
    work.shell("ln -s $(command -v cat) $(command -v cp) $(command -v mkdir) bin")
        .exits(0);
    let mut command = fake_uv::command(&work, "check in.tar --run --pip ./solver");
    finish(command.env("PATH", work.path("bin")), &[]).refuses("must be built inside the image");
}

#[test]
fn a_failed_build_shows_its_last_lines() {
    let work = plain_workspace();
    fake_uv::install(&work, "echo 'No module named torch' >&2; exit 1");
    let mut command = fake_uv::command(&work, "check in.tar --run --pip ./solver");
    finish(command.env("PATH", work.path("bin")), &[]).refuses("| No module named torch");
}

#[test]
fn a_post_builds_the_folder_that_files_brings() {
    let work = plain_workspace();
    work.write("my.def", "Bootstrap: docker-archive\nFrom: in.tar\n%files\nsolver /opt/solver\n%post\ncd /opt/solver\npip install .\n");
    run(&work, "fix my.def -o out.sif").refuses(" /opt/solver has to be built");
    run(
        &work,
        "fix my.def -o out.sif --run --write-lock pylock.toml",
    )
    .prints("solver==1");
    run(&work, "fix my.def -o again.sif --run -r pylock.toml").prints("solver==1");
}

#[test]
fn a_supplied_wheel_meets_a_git_requirement() {
    let repository = "https://host.example/helper";
    let work = workspace(
        Tar::new(),
        pure("solver", "1").requires(&format!("helper @ git+{repository}")),
    );
    put_wheel(&work, "mine", &pure("helper", "2"));
    assert_eq!(
        added(&work, "--run --pip ./solver --add-wheels mine"),
        "helper==2 solver==1"
    );

    let vcs = format!(
        "{{type = 'git', url = '{repository}', commit-id = '{}'}}",
        "a".repeat(40)
    );
    lock(
        &work,
        &[],
        &format!("[[packages]]\nname = 'helper'\nversion = '1'\nvcs = {vcs}\n"),
    );
    run(&work, "check in.tar -r solver/uv.lock").refuses("needs --run");
    assert_eq!(
        added(&work, "-r solver/uv.lock --add-wheels mine"),
        "helper==2"
    );
}

#[test]
fn a_lock_installs_the_project_over_the_same_version() {
    let work = workspace(
        pure("solver", "1")
            .installed()
            .then(pure("a", "1").installed()),
        pure("solver", "1"),
    );
    lock(
        &work,
        &[pure("a", "1"), pure("b", "1")],
        &format!("{OWN_ENTRY}version = '1'\n"),
    );
    assert_eq!(
        added(&work, "--run -r solver/uv.lock[gpu]"),
        "b==1 solver==1"
    );
    assert!(work.text("uv-arguments").contains("--extra=gpu"));
}

#[test]
fn a_lock_does_not_replace_the_vendor_s_gpu_stack() {
    let work = workspace(jaxlib("0.4.30+rocm6").installed(), pure("solver", "1"));
    lock(&work, &[pure("jaxlib", "0.4.30"), pure("a", "1")], "");
    assert_eq!(added(&work, "-r solver/uv.lock"), "a==1");

    lock(&work, &[pure("jaxlib", "0.5.0")], "");
    for words in [
        "it locks jaxlib 0.5.0",
        "jaxlib 0.4.30+rocm6",
        "uv lock --upgrade-package jaxlib==0.4.30`",
        "--pip-remove jaxlib",
    ] {
        run(&work, "check in.tar -r solver/uv.lock").refuses(words);
    }
    assert_eq!(
        added(&work, "-r solver/uv.lock --pip-remove jaxlib"),
        "jaxlib==0.5.0"
    );
}

#[test]
fn a_lock_s_gpu_libraries_are_left_out_beside_the_vendor_s_build() {
    let torch = Dist::new("torch", "2.5.1+rocm6.2")
        .text("torch/version.py", "hip = '6.2.41133'\ncuda = None\n");
    let work = workspace(
        torch.installed().then(pure("triton", "3.0.0").installed()),
        pure("solver", "1"),
    );
    let locked = [
        ("torch", "2.5.1"),
        ("triton", "3.1.0"),
        ("nvidia_cublas_cu12", "12.4"),
        ("a", "1"),
    ];
    lock(
        &work,
        &locked.map(|(name, version)| pure(name, version)),
        "",
    );
    assert_eq!(added(&work, "-r solver/uv.lock"), "a==1");
    run(&work, "fix in.tar -o out.sif -r solver/uv.lock").prints("nvidia-cublas-cu12");
}

#[test]
fn a_project_that_is_no_package_gives_only_its_requirements() {
    let work = workspace(pure("a", "1").installed(), pure("solver", "1"));
    let extras = "[project.optional-dependencies]\nall = ['Solver[my_plots]']\nmy-plots = ['b']\n";
    work.write(
        "solver/pyproject.toml",
        format!("[project]\nname = 'solver'\ndependencies = ['a']\n{extras}"),
    );
    fake_uv::install(
        &work,
        "for word; do case $word in *.in) cp $word asked ;; esac; done; exit 1",
    );
    assert_eq!(added(&work, "-r solver/pyproject.toml"), "");
    run(&work, "check in.tar -r solver/pyproject.toml[all]").exits(2);
    assert_eq!(work.text("asked"), "a\nb");
    run(&work, "check in.tar -r solver/pyproject.toml[al]").refuses("no extra `al`");
    work.write("solver/pyproject.toml", "[project]\nname = solver\n");
    run(&work, "check in.tar -r solver/pyproject.toml").refuses("not valid TOML: line 2");
}

#[test]
fn a_file_of_the_wrong_kind_gets_the_right_flag() {
    let work = plain_workspace();
    work.write("environment.yml", "dependencies:\n  - numpy\n")
        .write(
            "conda.txt",
            "@EXPLICIT\nhttps://host.example/c/linux-64/a-1-0.conda\n",
        )
        .write("requirements.txt", "numpy\n")
        .write("poetry.lock", "")
        .write("solver/requirements.txt", "-e .\n")
        .write("scripts/requirements.txt", "");
    for (flags, advice) in [
        ("-r environment.yml", "pass it to --conda"),
        ("-r conda.txt", "pass it to --conda"),
        ("-r solver/solver/__init__.py", "pass it to --add"),
        ("--pip environment.yml", "pass it to --conda"),
        ("--pip requirements.txt", "pass it to --requirement"),
        ("--conda requirements.txt", "pass it to --requirement"),
        ("--conda solver/pyproject.toml", "pass it to --requirement"),
        ("-r solver/requirements.txt", "run sifready in solver"),
        ("--conda solver", "is a folder"),
        ("-r poetry.lock", "poetry export"),
        (
            "--pip ./scripts",
            "pass its requirements.txt to --requirement",
        ),
        ("--pip https://host.example/lab/solver", "git+URL"),
    ] {
        run(&work, &format!("check in.tar {flags}")).refuses(advice);
    }
}

#[test]
fn a_removed_package_leaves_the_files_the_labels_and_the_lock() {
    let work = plain_workspace();
    put_wheel(&work, "house", &pure("first", "1"));
    put_wheel(&work, "house", &pure("second", "1"));
    run(&work, "fix in.tar -o both.sif --add-wheels house").exits(0);
    run(
        &work,
        "fix both.sif -o one.sif --pip-remove Second --pip-remove frist",
    )
    .prints("remove second 1")
    .prints("did you mean `first`");
    let bytes = unpacked(&work.read("one.sif"));
    let has = |word: &str| contains(&bytes, word);
    assert!(has("first-1-py3") && !has("second-1") && !has("added.second"));
}

#[test]
fn uv_is_found_beside_the_command_and_through_its_link() {
    let work = plain_workspace();
    fake_uv::choosing(&work, "built/solver-1-py3-none-any.whl", None);
    let own = binary().display();
    work.shell(&format!(
        "ln {own} bin/sifready || cp {own} bin/sifready; mkdir links; ln -s ../bin/sifready links"
    ))
    .exits(0);
    for folder in ["bin", "links"] {
        work.shell(&format!("env -i PATH=/usr/bin:/bin HOME=$PWD/home PIP_CONFIG_FILE=/dev/null {folder}/sifready constraints in.tar --pip 'solver>=0'"))
            .prints("solver==1");
    }
}
