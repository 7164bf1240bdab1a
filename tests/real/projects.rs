//! Projects, built and resolved by the real uv, from real Git repositories, and compiled under a real runtime.

use serde_json::json;

use crate::researcher::Researcher;
use crate::support::images::sha256;
use crate::support::peers::{NEW, Runtime, debian};
use crate::support::python::{Dist, SITE, glibc_python};
use crate::support::quiet_image;

const SETUPTOOLS: &str = "[build-system]\nrequires = ['setuptools', 'setuptools-scm']\nbuild-backend = 'setuptools.build_meta'\n";
/// uv has this backend built in, so a build with it takes no time.
const QUICK: &str = "[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'\n";
const COMMIT: &str = "git add .; git -c user.name=a -c user.email=a@example.org commit -qm a";

/// A user with no runtime, and an image of which nothing can run.
fn laptop() -> Researcher {
    let user = Researcher::on_a_laptop();
    let image = quiet_image()
        .with("Env", json!(["PATH=/usr/bin:/bin"]))
        .with_layer(glibc_python());
    user.work.write("in.tar", image.docker_archive());
    user
}

/// Writes a pure project of version 1 into a folder that ends in its name. `rest` follows the keys of `[project]`.
fn project(user: &Researcher, folder: &str, rest: &str) {
    let name = folder.rsplit('/').next().unwrap();
    let head = format!("[project]\nname = '{name}'\nversion = '1'\nrequires-python = '>=3.9'\n");
    user.work
        .write(
            &format!("{folder}/pyproject.toml"),
            format!("{QUICK}{head}{rest}\n"),
        )
        .write(&format!("{folder}/src/{name}/__init__.py"), "");
}

/// Makes a folder a repository with one commit and the tag `v1.5`. Returns its URL.
fn repository(user: &Researcher, folder: &str) -> String {
    user.shell(&format!("cd {folder}; git init -q; {COMMIT}; git tag v1.5"))
        .exits(0);
    format!("file://{}", user.work.path(folder).display())
}

fn pure(name: &str, version: &str) -> Dist {
    Dist::new(name, version)
        .python("py3-none")
        .platform("any")
        .text(&format!("{name}/__init__.py"), "")
}

/// Writes the wheel into a folder that is laid out as an index, and returns that folder's URL.
fn publish(user: &Researcher, index: &str, dist: &Dist) -> String {
    let file = dist.file_name();
    let folder = format!("{index}/{}", file.split('-').next().unwrap());
    user.work
        .write(&format!("{folder}/{file}"), dist.wheel())
        .write(
            &format!("{folder}/index.html"),
            format!(
                "<a href='{file}#sha256={}'>{file}</a>",
                sha256(&dist.wheel())
            ),
        );
    format!("file://{}", user.work.path(index).display())
}

#[test]
fn a_project_file_with_a_byte_order_mark_is_built() {
    let user = laptop();
    let text = "\u{feff}[project]\r\nname = 'solver'\r\nversion = '1'\r\n";
    user.work
        .write("solver/pyproject.toml", text)
        .write("solver/solver.py", "");
    let added = user.added_by("in.tar --run --no-bytecode --pip ./solver");
    assert_eq!(added, "solver==1");
}

#[test]
fn a_uv_lock_is_refused_where_uv_sync_would_install_something_else() {
    let user = laptop();
    let require = |requirements: &str| {
        let project = format!(
            "[project]\nname = 'analysis'\nversion = '1'\nrequires-python = '>=3.11'
             dependencies = [{requirements}, \"tomli; python_version < '3.11'\", 'idna>=3.6']
             [tool.uv]\noverride-dependencies = ['idna==3.4']"
        );
        user.work.write("analysis/pyproject.toml", project);
    };
    require("'six==1.15.0'");
    user.shell("cp -r analysis locked; cd locked; uv lock -q")
        .exits(0);
    user.work.shell("cp locked/uv.lock analysis").exits(0);

    let job = "in.tar --no-bytecode -r analysis/uv.lock";
    let sync =
        "rm -rf again; cp -r analysis again; cd again; uv sync -q; uv pip list -q --format freeze";
    let locked = "idna==3.4 six==1.15.0";
    for requirements in [
        "'six==1.15.0'",
        "'six>=1.10'",
        "'six>=1.16'",
        "'six', 'cycler'",
    ] {
        require(requirements);
        let synced = user.shell(sync).exits(0).stdout.trim().replace('\n', " ");
        if synced == locked {
            assert_eq!(user.added_by(job), locked);
        } else {
            user.shell(&format!("sifready fix {job} -o refused.sif"))
                .refuses("run `uv lock`");
        }
    }
}

#[test]
fn a_uv_lock_gives_what_uv_sync_installs() {
    let user = laptop();
    project(&user, "helper", "dependencies = ['six==1.15.0']");
    let helper = repository(&user, "helper");
    project(&user, "solver/parts/mesh", "");
    user.work.write(
        "solver/house/local-3-py3-none-any.whl",
        pure("local", "3").wheel(),
    );
    // docopt has only a source release.
    let rest = format!(
        "dependencies = ['helper', 'mesh', 'local', 'docopt==0.6.2', 'tqdm', \"tomli; python_version < '3.11'\",
            \"idna<3.5; python_version >= '3.11'\", \"idna>3.5; python_version < '3.11'\"]
         optional-dependencies = {{plots = ['cycler'], unused = ['pytz']}}
         [dependency-groups]\ndev = ['iniconfig']\ndocs = ['alabaster']
         [tool.uv]\nfind-links = ['house']\nworkspace.members = ['parts/*']
         sources = {{helper = {{git = '{helper}'}}, mesh = {{workspace = true}}}}"
    );
    project(&user, "solver", &rest);
    user.shell("cd solver; uv lock -q --upgrade-package tqdm==4.66.1")
        .exits(0);
    user.shell(&format!(
        "cd helper; echo later >src/helper/later.py; {COMMIT}"
    ))
    .exits(0);

    let sync = "cd solver; uv sync -q --frozen --no-editable --extra plots; uv pip list -q --format freeze";
    let expected = user.shell(sync).exits(0).stdout;
    assert!(
        expected.contains("tqdm==4.66.1") && expected.contains("iniconfig"),
        "{expected}"
    );
    assert_eq!(
        user.added_by("in.tar --run --no-bytecode -r 'solver/uv.lock[plots]'"),
        expected.trim().replace('\n', " ")
    );

    user.unpack();
    let ignored = "-x '*.dist-info' -x '_virtualenv*' -x __pycache__";
    user.work
        .shell(&format!(
            "diff -r {ignored} solver/.venv/lib/*/site-packages root/{SITE}"
        ))
        .exits(0);
}

#[test]
fn a_project_goes_in_by_each_of_its_names() {
    let user = laptop();
    project(&user, "mono/helper", "");
    let mono = repository(&user, "mono");
    let helper = format!("helper @ git+{mono}@v1.5#subdirectory=helper");
    project(
        &user,
        "solver",
        &format!("optional-dependencies = {{all = ['solver[fast]'], fast = ['{helper}']}}"),
    );
    user.work.write("editable.txt", "-e ./solver[all]\n").write(
        "my.def",
        "Bootstrap: docker-archive\nFrom: in.tar\n%files\nsolver /opt/solver\n%post\ncd /opt/solver\npip install '.[fast]'\n",
    );
    user.shell("uv build -q solver -o dist").exits(0);

    let both = "helper==1 solver==1";
    for (arguments, expected) in [
        ("in.tar --pip ./solver", "solver==1"),
        ("in.tar --pip './solver[all]'", both),
        ("in.tar -r editable.txt", both),
        ("in.tar -r 'solver/pyproject.toml[fast]'", both),
        ("in.tar --pip 'dist/solver-1.tar.gz[fast]'", both),
        ("in.tar --pip 'dist/solver-1-py3-none-any.whl[fast]'", both),
        (
            &format!("in.tar --pip 'git+{mono}#subdirectory=helper'"),
            "helper==1",
        ),
        ("my.def", both),
    ] {
        assert_eq!(
            user.added_by(&format!("{arguments} --run")),
            expected,
            "{arguments}"
        );
    }
    user.shell(&format!("sifready check in.tar --run --pip git+{mono}@v9"))
        .refuses("no branch, tag or commit `v9`");
    assert_eq!(user.work.names("solver"), ["pyproject.toml", "src"]);

    user.work.write(
        "mine/helper-7-py3-none-any.whl",
        pure("helper", "7").wheel(),
    );
    for supply in ["--add-wheels mine", "--pip mine/helper-7-py3-none-any.whl"] {
        let arguments = format!("in.tar --pip 'dist/solver-1-py3-none-any.whl[fast]' {supply}");
        assert_eq!(user.added_by(&arguments), "helper==7 solver==1", "{supply}");
    }
}

#[test]
fn a_lock_repeats_a_commit_and_a_source_release() {
    let user = laptop();
    project(&user, "helper", "dependencies = ['docopt==0.6.2']");
    let helper = repository(&user, "helper");
    let commit = user.shell("git -C helper rev-parse HEAD").stdout;
    user.shell(&format!(
        "sifready fix in.tar -o first.sif --run --pip git+{helper} --write-lock pylock.toml"
    ))
    .exits(0);
    let lock = user.work.text("pylock.toml");
    assert!(
        lock.contains(commit.trim())
            && lock.contains("docopt-0.6.2.tar.gz")
            && lock.contains("sha256"),
        "{lock}"
    );

    // First with a branch that has moved on and no cache, and then from the cache alone.
    for change in [
        format!("rm -r home/.cache; cd helper; touch src/helper/later.py; {COMMIT}"),
        "rm -rf helper".into(),
    ] {
        user.shell(&change).exits(0);
        user.shell("sifready fix in.tar -o again.sif --force --run -r pylock.toml; cmp first.sif again.sif").exits(0);
    }
}

#[test]
fn a_project_s_own_sources_and_indexes_count() {
    let user = laptop();
    let public = publish(&user, "public", &pure("private", "9"));
    publish(&user, "public", &pure("other", "1"));
    let lab = publish(&user, "lab", &pure("private", "1"));
    publish(&user, "lab", &pure("other", "2"));
    project(
        &user,
        "mesh",
        "dependencies = ['grid']\n[tool.uv.sources]\ngrid = {path = '../grid'}",
    );
    project(&user, "grid", "");
    let rest = format!(
        "dependencies = ['private', 'other', 'mesh']
         [[tool.uv.index]]\nname = 'lab'\nurl = '{lab}'\nexplicit = true
         [tool.uv.sources]\nprivate = {{index = 'lab'}}\nunused = {{path = '../gone'}}
         mesh = [{{path = '../mesh', marker = \"sys_platform == 'linux'\"}}, {{path = '../mac', marker = \"sys_platform == 'darwin'\"}}]"
    );
    project(&user, "solver", &rest);
    let added = user.added_by(&format!(
        "in.tar --run -r solver/pyproject.toml --pip '-i {public}'"
    ));
    assert_eq!(added, "grid==1 mesh==1 other==1 private==1 solver==1");
}

#[test]
fn a_hash_chooses_between_two_indexes_as_for_pip() {
    let user = laptop();
    let builds = ["first", "second"].map(|index| pure("a", "1").text("a/index.txt", index));
    let (first, second) = (
        publish(&user, "first", &builds[0]),
        publish(&user, "second", &builds[1]),
    );
    for dist in &builds {
        let line = format!("a==1 --hash=sha256:{}", sha256(&dist.wheel()));
        user.work.write(
            "needs.txt",
            format!("-i {first}\n--extra-index-url {second}\n{line}\n"),
        );
        assert_eq!(user.added_by("in.tar --no-bytecode -r needs.txt"), "a==1");
    }
}

#[test]
fn a_project_in_a_larger_repository_gets_its_version_and_its_files() {
    let user = laptop();
    let setup = "import setuptools\nsetuptools.setup(name='bindings', py_modules=['bindings'], description=open('../ABOUT').read(), use_scm_version={'root': '..'})";
    user.work
        .write("big/ABOUT", "words")
        .write("big/python/pyproject.toml", SETUPTOOLS)
        .write("big/python/setup.py", setup)
        .write("big/python/bindings.py", "");
    repository(&user, "big");
    assert_eq!(
        user.added_by("in.tar --run --pip big/python"),
        "bindings==1.5"
    );
    user.shell("git -C big tag -d v1.5; git -C big tag v2")
        .exits(0);
    assert_eq!(
        user.added_by("in.tar --run --pip big/python"),
        "bindings==2"
    );
    assert_eq!(
        user.shell("git -C big status --porcelain --ignored")
            .exits(0)
            .stdout,
        ""
    );
}

#[test]
fn an_added_package_may_move_but_not_to_a_namesake() {
    let user = laptop();
    user.work.write(
        "needs-1-py3-none-any.whl",
        pure("needs", "1").requires("six>1.15,<1.17").wheel(),
    );
    user.shell("sifready fix in.tar -o old.sif --pip six==1.15.0")
        .exits(0);
    assert_eq!(
        user.added_by("old.sif --pip needs-1-py3-none-any.whl"),
        "needs==1 six==1.16.0"
    );

    project(&user, "six", "");
    user.shell("sifready fix in.tar -o own.sif --run --pip ./six")
        .exits(0);
    user.shell("sifready check own.sif --pip needs-1-py3-none-any.whl")
        .refuses("keeps its six 1");
}

#[test]
fn compiled_code_is_built_in_the_image_by_the_advised_compiler() {
    let user = Researcher::with_apptainer();
    let code = "#include <Python.h>\nstatic PyModuleDef d = {PyModuleDef_HEAD_INIT, \"fast\"};\nPyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&d); }\n";
    let setup = "from setuptools import *\nsetup(name='solver', packages=['solver'], use_scm_version=True, include_package_data=True, ext_modules=[Extension('solver.fast', ['fast.c'])])";
    user.work
        .write("in.tar", debian(&[]).docker_archive())
        .write("solver/pyproject.toml", SETUPTOOLS)
        .write("solver/setup.py", setup)
        .write("solver/fast.c", code)
        .write("solver/solver/__init__.py", "")
        .write("solver/solver/table.dat", "only git lists this file");
    repository(&user, "solver");

    let refusal = user
        .shell("sifready check in.tar --run --pip ./solver")
        .exits(2)
        .stderr;
    let advice = refusal
        .lines()
        .find_map(|line| line.split_once("lacks gcc and Python's headers. Add: "));
    let (_, flags) = advice.unwrap_or_else(|| panic!("{refusal}"));
    assert_eq!(
        user.added_by(&format!("in.tar --run --pip ./solver {flags}")),
        "solver==1.5"
    );

    user.unpack();
    let check = "import solver.fast; print(open(solver.__path__[0] + '/table.dat').read())";
    Runtime {
        name: NEW,
        work: &user.work,
    }
    .start("exec", "root", &["python3", "-I", "-c", check])
    .prints("only git lists");
}
