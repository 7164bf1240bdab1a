//! What `run` starts: the command, the files that it names, and the scripts that those lead to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::script::script_at;
use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::common::limits;
use crate::formats::shell::parse::{self, Statement};
use crate::image::launcher::paths::RUNSCRIPT;

const MOST_FILES: usize = 256;
/// They start the command that follows them.
const WRAPPERS: [&str; 7] = ["exec", "env", "tini", "dumb-init", "nohup", "time", "--"];

#[derive(Default)]
pub struct Startup {
    /// What is executed: the command, its interpreter, and what wrappers and scripts hand over to.
    pub programs: BTreeSet<PathBuf>,
    /// The programs, and the files that they are given or source.
    pub files: BTreeSet<PathBuf>,
    /// Shell profiles, which Docker users get and container runs do not.
    pub profiles: BTreeSet<PathBuf>,
    /// A word of the command that names a file only in WORKDIR.
    pub relative_word: Option<String>,
    /// Folders that a script, and not Env, puts on PATH.
    pub path_additions: Vec<PathAddition>,
    /// LD_LIBRARY_PATH once the entrypoint has had its say.
    pub library_path: String,
}

pub struct PathAddition {
    pub folder: PathBuf,
    pub script: PathBuf,
    pub is_from_profile: bool,
}

struct Tracer<'a> {
    context: &'a Context<'a>,
    startup: Startup,
    variables: BTreeMap<String, String>,
    /// Where relative names are looked up, and whether a script went there by itself.
    folder: PathBuf,
    has_changed_folder: bool,
    in_profile: bool,
}

impl Startup {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::trace)
    }

    fn trace(context: &Context) -> Self {
        let (image, environment) = (context.image, Environment::of(context));
        let mut variables: BTreeMap<String, String> = environment
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let home = variables
            .entry("HOME".into())
            .or_insert_with(|| home_of_user(context))
            .clone();
        let folder = image.working_directory();
        let mut tracer = Tracer {
            context,
            startup: Self::default(),
            variables,
            folder,
            has_changed_folder: false,
            in_profile: false,
        };
        let command = Path::new("the command");
        if image.has_own_runscript {
            let written = image
                .definition
                .as_ref()
                .filter(|definition| definition.has("runscript"));
            let text = written
                .map(|definition| definition.section("runscript").join("\n").into())
                .or_else(|| context.rootfs.text(RUNSCRIPT));
            tracer.script_text(Path::new(RUNSCRIPT), &text.unwrap_or_default(), false);
            tracer.startup.relative_word = None;
        } else {
            tracer.command(command, &image.command.words(), true);
            // An entrypoint script usually ends by starting CMD.
            tracer.command(
                command,
                &image
                    .command
                    .cmd
                    .iter()
                    .map(String::as_str)
                    .collect::<Vec<_>>(),
                true,
            );
        }
        let in_folder = |folder: &'static str| {
            context
                .rootfs
                .names_in(folder)
                .map(move |name| Path::new(folder).join(&*name))
        };
        let named = ["BASH_ENV", "ENV"]
            .into_iter()
            .filter_map(|name| environment.get(name))
            .map(PathBuf::from);
        for file in named
            .chain(in_folder("/opt/nvidia/entrypoint.d"))
            .chain(in_folder("/docker-entrypoint.d"))
        {
            tracer.file(&file);
        }
        tracer.startup.library_path = tracer
            .variables
            .get("LD_LIBRARY_PATH")
            .cloned()
            .unwrap_or_default();
        tracer.in_profile = true;
        let in_home =
            [".bashrc", ".profile", ".bash_profile"].map(|name| Path::new(&home).join(name));
        for file in in_home
            .into_iter()
            .chain(in_folder("/etc/profile.d"))
            .chain(["/etc/bash.bashrc".into(), "/etc/bashrc".into()])
        {
            tracer.file(&file);
        }
        tracer.startup
    }
}

/// As a shell finds a command, with the image's WORKDIR as the current folder.
pub fn find_program(context: &Context, word: &str) -> Option<PathBuf> {
    search(
        context,
        word,
        Environment::of(context).get("PATH")?,
        &context.image.working_directory(),
    )
}

fn search(context: &Context, word: &str, path: &str, folder: &Path) -> Option<PathBuf> {
    let is_there = |path: &PathBuf| context.rootfs.is_file(path);
    if word.contains('/') {
        return Some(folder.join(word)).filter(is_there);
    }
    path.split(':')
        .filter(|folder| folder.starts_with('/'))
        .map(|folder| Path::new(folder).join(word))
        .find(is_there)
}

pub fn home_of_user(context: &Context) -> String {
    let user = context
        .image
        .config
        .text("User")
        .split(':')
        .next()
        .unwrap_or_default();
    let passwd = context.rootfs.text("/etc/passwd").unwrap_or_default();
    let mut accounts = passwd
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .filter(|fields| fields.len() > 5);
    accounts
        .find(|fields| !user.is_empty() && (fields[0] == user || fields[2] == user))
        .map_or("/root".into(), |fields| fields[5].into())
}

impl Tracer<'_> {
    /// `is_direct` is true where a relative name means that WORKDIR is needed.
    fn command(&mut self, origin: &Path, words: &[&str], is_direct: bool) {
        let is_wrapper = |word: &&&str| {
            WRAPPERS.contains(&word.rsplit('/').next().unwrap_or(word))
                || word.starts_with('-')
                || word.contains('=')
        };
        let wrappers = words.iter().take_while(is_wrapper).count();
        for (position, word) in words.iter().enumerate() {
            let before = position.checked_sub(1).map_or("", |before| words[before]);
            let is_shell_text = before.starts_with('-')
                && !before.starts_with("--")
                && before.ends_with('c')
                && words[..position].iter().any(|word| word.ends_with("sh"));
            let is_program = position == wrappers || position == 0;
            if is_shell_text {
                // The next word is `$0`, by which the WORKDIR repair passes its folder.
                self.variables.insert(
                    "0".into(),
                    words.get(position + 1).copied().unwrap_or_default().into(),
                );
                self.script_text(origin, word, is_direct);
            } else if is_program
                && let Some(program) =
                    search(self.context, word, &self.variables["PATH"], &self.folder)
            {
                self.note_relative(word, word.contains('/') && is_direct);
                self.program(program);
            } else if let Some(file) = self.argument_file(word, before) {
                self.note_relative(word, is_direct && !is_program);
                self.file(&file);
            }
            if matches!(before, "activate" | "-n" | "--name")
                && words.iter().any(|word| {
                    word.ends_with("conda") || word.ends_with("mamba") || *word == "source"
                })
            {
                self.conda_environment(origin, word);
            }
        }
    }

    fn argument_file(&self, word: &str, before: &str) -> Option<PathBuf> {
        let rootfs = self.context.rootfs;
        let direct = self.folder.join(
            word.split_once('=')
                .filter(|_| word.starts_with("--"))
                .map_or(word, |(_, value)| value),
        );
        if rootfs.is_file(&direct) {
            return Some(direct);
        }
        // `python -m pkg.mod` and `gunicorn mod:app` import from the current folder, unless it is installed.
        let module = if before == "-m" {
            word
        } else {
            word.split_once(':')?.0
        }
        .replace('.', "/");
        let top = module.split('/').next()?;
        let is_on_path = Environment::of(self.context)
            .folders("PYTHONPATH")
            .any(|folder| folder == self.folder);
        let is_installed = Index::of(self.context)
            .sites
            .iter()
            .any(|site| rootfs.exists(site.join(top)));
        let files = [
            format!("{module}.py"),
            format!("{module}/__main__.py"),
            format!("{module}/__init__.py"),
        ];
        files
            .into_iter()
            .map(|file| self.folder.join(file))
            .find(|file| !is_on_path && !is_installed && rootfs.is_file(file))
    }

    fn note_relative(&mut self, word: &str, counts: bool) {
        if counts
            && !self.has_changed_folder
            && !word.rsplit('=').next().unwrap_or(word).starts_with('/')
        {
            self.startup
                .relative_word
                .get_or_insert_with(|| word.to_owned());
        }
    }

    fn program(&mut self, path: PathBuf) {
        if self.in_profile || !self.startup.programs.insert(path.clone()) {
            return;
        }
        if let Some(shebang) =
            script_at(self.context, &path).and_then(|script| script.shebang.as_ref())
        {
            self.command(
                &path,
                &shebang
                    .split(' ')
                    .filter(|word| !word.is_empty())
                    .collect::<Vec<_>>(),
                false,
            );
        }
        self.file(&path);
    }

    fn file(&mut self, path: &Path) {
        let files = if self.in_profile {
            &mut self.startup.profiles
        } else {
            &mut self.startup.files
        };
        if files.len() >= MOST_FILES
            || !self.context.rootfs.is_file(path)
            || !files.insert(path.into())
        {
            return;
        }
        if path.ends_with("bin/activate") {
            return self.add_to_path(path, path.parent().unwrap_or(path));
        }
        // Line by line, since the kept lines are not a whole script.
        let lines = script_at(self.context, path).map_or("", |script| &script.lines);
        lines
            .lines()
            .for_each(|line| self.script_text(path, line, true));
    }

    fn script_text(&mut self, origin: &Path, text: &str, is_direct: bool) {
        let text = text.replace("~/", "$HOME/");
        parse::statements(&text)
            .unwrap_or_default()
            .iter()
            .for_each(|statement| self.statement(origin, statement, is_direct && !self.in_profile));
    }

    fn statement(&mut self, origin: &Path, statement: &Statement, is_direct: bool) {
        for parse::Assignment {
            name, value: word, ..
        } in statement.assignments()
        {
            let Some(value) = word.expand(&|name| self.variables.get(name).cloned()) else {
                continue;
            };
            if name == "PATH" {
                value
                    .split(':')
                    .rev()
                    .for_each(|folder| self.add_to_path(origin, Path::new(folder)));
            } else if self.variables.len() < 2 * limits::ENV_ENTRIES {
                self.variables.insert(name, value);
            }
        }
        let words: Vec<String> = statement
            .words
            .iter()
            .map(|word| {
                word.expand(&|name| self.variables.get(name).cloned())
                    .unwrap_or_default()
            })
            .collect();
        match *words.iter().map(String::as_str).collect::<Vec<_>>() {
            ["cd", .., folder] => {
                (self.folder, self.has_changed_folder) = (self.folder.join(folder), true)
            }
            ["export" | "echo" | "[" | "[[" | "test", ..] => {}
            ref words => self.command(origin, words, is_direct),
        }
    }

    fn conda_environment(&mut self, origin: &Path, name: &str) {
        let prefixes = Index::of(self.context)
            .interpreters
            .iter()
            .filter_map(|python| python.parent()?.parent());
        let is_it = |prefix: &&Path| match name {
            "base" => self.context.rootfs.exists(prefix.join("condabin")),
            _ => prefix.ends_with(Path::new("envs").join(name)),
        };
        if let Some(prefix) = prefixes.into_iter().find(is_it) {
            self.add_to_path(origin, &prefix.join("bin"));
        }
    }

    fn add_to_path(&mut self, script: &Path, folder: &Path) {
        let (rootfs, path) = (self.context.rootfs, &self.variables["PATH"]);
        let is_new = !path
            .split(':')
            .any(|known| rootfs.find(known) == rootfs.find(folder));
        if folder.is_absolute() && is_new && rootfs.names_in(folder).next().is_some() {
            self.variables
                .insert("PATH".into(), format!("{}:{path}", folder.display()));
            self.startup.path_additions.push(PathAddition {
                folder: folder.into(),
                script: script.into(),
                is_from_profile: self.in_profile,
            });
        }
    }
}
