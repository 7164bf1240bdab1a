//! What an environment really does under Apptainer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::judge::Truth;
use crate::support::environments::run_in;
use crate::support::images::sha256;

const IMPORT_ALL: &str = include_str!("import_all.py");

/// What `import_all.py` prints.
#[derive(Default, Serialize, Deserialize)]
pub struct Installed {
    /// For each distribution, the module that users import.
    pub main_modules: BTreeMap<String, String>,
    imports: BTreeMap<String, Truth>,
}

/// Runs commands in one sandbox. Each result is kept in a folder, so that it outlives the sandbox.
pub struct Runner<'a> {
    sandbox: &'a Path,
    results: PathBuf,
    /// Empty until `import_all` has run.
    pub installed: Installed,
}

impl<'a> Runner<'a> {
    /// `results` must belong to this sandbox's contents alone.
    pub fn new(sandbox: &'a Path, results: PathBuf) -> Self {
        std::fs::create_dir_all(&results).unwrap();
        Self {
            sandbox,
            results,
            installed: Installed::default(),
        }
    }

    /// Returns what a shell command does.
    pub fn run(&self, command: &str) -> Truth {
        self.kept(command, || {
            let run = run_in(self.sandbox, command);
            // Otherwise a runtime that cannot start anything would confirm every error.
            if run.status != Some(0) {
                run_in(self.sandbox, "true").exits(0);
            }
            Truth {
                works: run.status == Some(0),
                stderr: run.stderr,
            }
        })
    }

    /// Returns what the import of a module does in a fresh Python.
    pub fn import(&self, module: &str) -> Truth {
        let known = self.installed.imports.get(module).cloned();
        known.unwrap_or_else(|| self.run(&format!("python3 -c 'import {module}'")))
    }

    /// Imports every installed distribution.
    pub fn import_all(&mut self) {
        let command = format!("python3 - <<'END'\n{IMPORT_ALL}END");
        self.installed = self.kept(&command, || {
            let run = run_in(self.sandbox, &command).exits(0);
            serde_json::from_str(&run.stdout).unwrap()
        });
        assert!(!self.installed.imports.is_empty(), "nothing is installed");
    }

    /// Returns the kept result of a command, or makes and keeps it.
    fn kept<T: Serialize + DeserializeOwned>(&self, command: &str, make: impl FnOnce() -> T) -> T {
        let file = self.results.join(&sha256(command.as_bytes())[..12]);
        if let Ok(text) = std::fs::read(&file) {
            return serde_json::from_slice(&text).unwrap();
        }
        let result = make();
        std::fs::write(file, serde_json::to_vec(&result).unwrap()).unwrap();
        result
    }
}
