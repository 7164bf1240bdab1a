//! The definition files of recipes.toml, built by `sifready fix --run` and by `apptainer build`. The results must agree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::bases::{pure, python_toolbox, toolbox};
use crate::mock_registry::{Mock, response};
use crate::support::images::{INDEX_TYPE, MANIFEST_TYPE, Tar, gzip, sha256};
use crate::support::peers::debian;
use crate::support::workspace::Workspace;
use crate::user::{User, unpack};

/// What differs by design: the launcher's own scripts, which are compared by what they do, sifready's bytecode, and a file
/// that Apptainer empties and every runtime mounts over.
const NOT_COMPARED: &str = r"^/\.singularity\.d/(actions|env|libs|labels\.json|Singularity|runscript$|startscript|test$|sifready)|/__pycache__|^/etc/resolv\.conf$";
/// The labels that say when and by what an image was built.
const OWN_LABELS: &str = r"^org\.sifready\.|^org\.label-schema\.build-date";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    recipe: Vec<Recipe>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    title: String,
    /// Recipes of one style share a test.
    style: String,
    text: String,
    #[serde(default)]
    flags: String,
    #[serde(default)]
    files: BTreeMap<String, String>,
    /// The output of each action, such as `run --app a`, with the argument `x`.
    prints: BTreeMap<String, String>,
    /// Matches the files whose content differs between any two builds, such as logs.
    varies: Option<String>,
}

/// A web server for the files in the workspace's `www`, and a registry for the toolbox.
fn server(work: &Workspace) -> Mock {
    let root = work.path("www");
    Mock::serve(&[&toolbox()], move |request, honest| {
        match fs::read(root.join(&request.target[1..])) {
            Ok(file) => response(200, &[], &file),
            Err(_) if request.target == "/v2/" => response(200, &[], b""),
            Err(_) if request.target.contains("/manifests/") => with_its_type(honest),
            Err(_) => honest,
        }
    })
}

/// Adds the header by which Apptainer tells an index from a manifest.
fn with_its_type(answer: Vec<u8>) -> Vec<u8> {
    let answer = String::from_utf8(answer).unwrap();
    let kind = if answer.contains(INDEX_TYPE) {
        INDEX_TYPE
    } else {
        MANIFEST_TYPE
    };
    answer
        .replacen("\r\n", &format!("\r\nContent-Type: {kind}\r\n"), 1)
        .into()
}

/// Each path with its mode, and its target or a digest of its content.
fn files_of(root: &Path, varies: Option<&str>) -> BTreeSet<String> {
    let (not_compared, varies) = (
        Regex::new(NOT_COMPARED).unwrap(),
        varies.map(|text| Regex::new(text).unwrap()),
    );
    let mut files = BTreeSet::new();
    for entry in WalkDir::new(root).min_depth(1) {
        let entry = entry.unwrap();
        let path = format!("/{}", entry.path().strip_prefix(root).unwrap().display());
        // No user can make the devices, and a runtime mounts its own there.
        if not_compared.is_match(&path) || path.starts_with("/dev/") {
            continue;
        }
        let content = if let Ok(target) = entry.path().read_link() {
            target.display().to_string()
        } else if entry.file_type().is_file()
            && !varies.as_ref().is_some_and(|varies| varies.is_match(&path))
        {
            sha256(&fs::read(entry.path()).unwrap())
        } else {
            String::new()
        };
        files.insert(format!(
            "{path} {:o} {content}",
            entry.path().symlink_metadata().unwrap().mode()
        ));
    }
    files
}

fn labels_of(root: &Path) -> BTreeSet<String> {
    let labels: Value =
        serde_json::from_slice(&fs::read(root.join(".singularity.d/labels.json")).unwrap())
            .unwrap();
    let own = Regex::new(OWN_LABELS).unwrap();
    let labels = labels
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, _)| !own.is_match(name));
    labels
        .map(|(name, value)| format!("label {name}={value}"))
        .collect()
}

/// What a user can see of the image in this folder. An action shows only if it prints the wrong thing.
fn observe(user: User, recipe: &Recipe, folder: &str) -> BTreeSet<String> {
    let root = user.work.path(folder);
    let mut seen = files_of(&root, recipe.varies.as_deref());
    for (action, expected) in &recipe.prints {
        let done = user.run(&format!("apptainer {action} --userns {folder} x"));
        if done.stdout.trim() != expected {
            seen.insert(format!("a wrong answer to `{action} {folder}`: {done:?}"));
        }
    }
    seen.extend(labels_of(&root));
    let variables = user
        .run(&format!("apptainer exec --userns --cleanenv {folder} env"))
        .exits(0)
        .stdout;
    // The runtime sets these from the folder's name and its own scripts. The last is a default repair.
    let is_the_runtimes = |line: &&str| {
        [
            "APPTAINER_",
            "SINGULARITY_",
            "PS1=",
            "PROMPT_COMMAND=",
            "PYTHONUSERBASE=",
        ]
        .iter()
        .any(|start| line.starts_with(start))
    };
    seen.extend(
        variables
            .lines()
            .filter(|line| !is_the_runtimes(line))
            .map(|line| format!("variable {line}")),
    );
    seen
}

/// Builds each recipe of a style both ways, in a workspace that `prepare` has given their bases.
fn compare(style: &str, prepare: impl FnOnce(&Workspace)) {
    let table: Table = toml::from_str(include_str!("recipes.toml")).unwrap();
    let work = Workspace::new();
    work.write("toolbox.tar", toolbox().docker_archive());
    prepare(&work);
    let (user, server) = (User::usual(&work), server(&work));

    let recipes = Vec::from_iter(table.recipe.iter().filter(|recipe| recipe.style == style));
    assert!(!recipes.is_empty());
    let mut differences = Vec::new();
    for recipe in recipes {
        work.write("my.def", recipe.text.replace("{server}", &server.host));
        for (name, text) in &recipe.files {
            work.write(name, text);
        }
        let flags = &recipe.flags;
        let fixed = user
            .run(&format!(
                "sifready fix my.def -o my.sif --force --run {flags}"
            ))
            .exits(0);
        assert!(
            fixed.stderr.contains("Build complete"),
            "{} was built directly",
            recipe.title
        );
        user.assert_nothing_is_left();
        unpack(&work, "my.sif", "ours");
        user.run(&format!(
            "apptainer build --force --sandbox {flags} theirs my.def"
        ))
        .exits(0);

        let [ours, theirs] = ["ours", "theirs"].map(|folder| observe(user, recipe, folder));
        let title = &recipe.title;
        differences.extend(
            ours.difference(&theirs)
                .map(|seen| format!("{title}: only sifready has {seen}")),
        );
        differences.extend(
            theirs
                .difference(&ours)
                .map(|seen| format!("{title}: only Apptainer has {seen}")),
        );
        work.shell("rm -rf ours theirs").exits(0);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn shell_logic_and_downloads() {
    compare("shell", |work| {
        let release = Tar::new()
            .program(
                "tool-1.2/configure",
                "#!/bin/sh\necho \"prefix=${1#*=}\" >config\n",
            )
            .file("tool-1.2/tool.sh", "#!/bin/sh\necho tool 1.2\n");
        work.write("www/tool-1.2.tar.gz", gzip(&release.bytes()));
        work.write("www/install.sh", "mkdir -p /opt/sdk/bin; printf '#!/bin/sh\\necho sdk $1\\n' >/opt/sdk/bin/sdk; chmod +x /opt/sdk/bin/sdk\n");
    });
}

#[test]
fn sections_stages_and_arguments() {
    compare("sections", |_| {});
}

#[test]
fn bootstrap_agents() {
    compare("agents", |work| {
        work.write("toolbox.oci.tar", toolbox().oci_archive(gzip));
        work.write("www/busybox", fs::read("/bin/busybox").unwrap());
        work.write("base.def", "Bootstrap: docker-archive\nFrom: toolbox.tar\n%environment\nexport FIRST=1\n%runscript\necho of the first build\n%labels\nAuthor First\n");
        let user = User::usual(work);
        user.run("apptainer build base.sif base.def").exits(0);
        user.run("apptainer build --sandbox base-folder base.sif")
            .exits(0);
    });
}

#[test]
fn python_and_conda() {
    compare("python", |work| {
        work.write("python.tar", python_toolbox(Tar::new()).docker_archive());
        work.write(
            &format!("wheels/{}", pure("solver", "1.0").file_name()),
            pure("solver", "1.0").wheel(),
        );
        // micromamba with its libraries, and a channel of one package.
        work.write(
            "package/bin/greet",
            "#!/bin/sh\necho conda at /opt/anaconda1anaconda2anaconda3\n",
        );
        let index = json!({"name": "greet", "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "linux-64"});
        work.write("package/info/index.json", index.to_string())
            .write("package/info/files", "bin/greet\n")
            .write("package/info/has_prefix", "bin/greet\n")
            .write(
                "www/channel/linux-64/repodata.json",
                json!({"packages": {"greet-1-0.tar.bz2": index}}).to_string(),
            )
            .write("www/channel/noarch/repodata.json", "{}");
        work.shell(
            "chmod +x package/bin/greet; tar -C package -cjf www/channel/linux-64/greet-1-0.tar.bz2 info bin
             cp -L $(command -v micromamba) .; mkdir libraries; cp -L $(ldd micromamba | grep -o '/lib/[^ ]*') libraries",
        )
        .exits(0);
    });
}

#[test]
fn apt_and_a_compiler() {
    compare("apt", |work| {
        work.write("debian.tar", debian(&[]).docker_archive());
    });
}
