//! Imports point one way, as docs/architecture.md says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// A folder imports only from itself and from those before it.
const ORDER: [&str; 16] = [
    "common",
    "model",
    "formats",
    "cluster",
    "http",
    "input",
    "image",
    "output",
    "analysis",
    "repair",
    "running",
    "additions",
    "rules",
    "pipeline",
    "cli",
    "fuzz",
];

type Module = Vec<String>;
type Imports = BTreeMap<Module, BTreeSet<Module>>;

/// The text of each module, without its tests.
fn sources() -> BTreeMap<Module, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = BTreeMap::new();
    for entry in WalkDir::new(&root) {
        let path = entry.unwrap().into_path();
        let relative = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let Some(name) = relative.strip_suffix(".rs") else {
            continue;
        };
        let name = name.trim_end_matches("/mod");
        if ["lib", "main"].contains(&name)
            || name.starts_with("testing")
            || name.ends_with("/tests")
        {
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        sources.insert(
            name.split('/').map(str::to_owned).collect(),
            code.to_owned(),
        );
    }
    sources
}

/// `a::{b, c::{d}}` as `a::b` and `a::c::d`.
fn flatten(tree: &str) -> Vec<String> {
    let innermost = Regex::new(r"([\w:]*)\{([^{}]*)\}").unwrap();
    let mut tree = tree.to_owned();
    while let Some(group) = innermost.captures(&tree) {
        let items = group[2]
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty());
        let paths: Vec<String> = items.map(|item| format!("{}{item}", &group[1])).collect();
        tree = tree.replacen(&group[0], &paths.join(","), 1);
    }
    tree.split(',').map(str::to_owned).collect()
}

/// The module that defines what `path` names, seen from `from`.
fn defining_module(path: &str, from: &Module, all: &BTreeMap<Module, String>) -> Option<Module> {
    let mut module = from.clone();
    for step in path.split("::") {
        match step {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            name => module.push(name.split(' ').next().unwrap().to_owned()),
        }
    }
    while !all.contains_key(&module) {
        if module.pop().is_none() {
            // Reached through lib.rs, which would hide where it comes from.
            panic!("{from:?} imports {path} from the crate's root");
        }
    }
    (module != *from).then_some(module)
}

fn imports() -> Imports {
    let statement = Regex::new(r"(?m)^\s*(?:pub(?:\(\w+\))? )?use ([^;]+);").unwrap();
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let inline_path = Regex::new(r"\b[a-z_]+(?:::\w+)+").unwrap();
    let sources = sources();
    let mut imports = Imports::new();
    for (module, text) in &sources {
        let code = comment.replace_all(text, "");
        let mut paths = Vec::new();
        for found in statement.captures_iter(&code) {
            paths.extend(flatten(&found[1]));
        }
        let rest = statement.replace_all(&code, "");
        paths.extend(
            inline_path
                .find_iter(&rest)
                .map(|path| path.as_str().to_owned()),
        );
        let used = paths
            .iter()
            .filter_map(|path| defining_module(path, module, &sources));
        imports.insert(module.clone(), used.collect());
    }
    imports
}

/// What is left once every module that nothing imports, or that imports nothing, has been taken away, again and again.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let left: BTreeSet<Module> = imports.keys().cloned().collect();
        let imported: BTreeSet<Module> = imports.values().flatten().cloned().collect();
        imports.retain(|module, used| imported.contains(module) && !used.is_disjoint(&left));
        if imports.len() == left.len() {
            return imports;
        }
    }
}

#[test]
fn a_folder_imports_only_those_below_it() {
    let rank = |module: &Module| {
        ORDER
            .iter()
            .position(|folder| *folder == module[0])
            .unwrap()
    };
    let imports = imports();
    let mut upward = Vec::new();
    for (module, used) in &imports {
        for other in used.iter().filter(|other| rank(other) > rank(module)) {
            upward.push(format!("{} imports {}", module.join("/"), other.join("/")));
        }
    }
    assert!(
        imports.values().flatten().count() > 500,
        "the imports were not found"
    );
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circle = circles(imports());
    let mut edges = Vec::new();
    for (module, used) in &circle {
        for other in used.iter().filter(|other| circle.contains_key(*other)) {
            edges.push(format!("{} imports {}", module.join("/"), other.join("/")));
        }
    }
    assert!(edges.is_empty(), "{edges:#?}");
}

#[test]
fn a_circle_is_found() {
    let module = |name: &str| vec![name.to_owned()];
    let graph = |edges: [(&str, &str); 3]| {
        edges
            .map(|(from, to)| (module(from), [module(to)].into()))
            .into()
    };
    assert_eq!(
        circles(graph([("a", "b"), ("b", "c"), ("c", "b")])).len(),
        2
    );
    assert!(circles(graph([("a", "b"), ("b", "c"), ("c", "d")])).is_empty());
}
