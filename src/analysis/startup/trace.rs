//! What `run` starts: the command, the files that it names, and the scripts that those lead to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::command_line::CommandLine;
use super::environment::{Environment, MOST_VARIABLES};
use super::lookup::{self, home_of_user};
use super::script::script_at;
use crate::analysis::context::Context;
use crate::formats::shell::parse;
use crate::formats::shell::statement::Statement;
use crate::formats::shell::word::Word;
use crate::image::launcher::paths::RUNSCRIPT;

/// How many files are followed from the command, and how many from the profiles.
const MOST_FILES: usize = 256;
/// Each names a file that a shell sources as it starts.
const HOOK_VARIABLES: [&str; 2] = ["BASH_ENV", "ENV"];
/// The entrypoints of common base images run every file in these.
const HOOK_FOLDERS: [&str; 2] = ["/opt/nvidia/entrypoint.d", "/docker-entrypoint.d"];
const PROFILES_IN_HOME: [&str; 3] = [".bashrc", ".profile", ".bash_profile"];
const SYSTEM_PROFILE_FOLDER: &str = "/etc/profile.d";
const SYSTEM_PROFILES: [&str; 2] = ["/etc/bash.bashrc", "/etc/bashrc"];

/// What the start of a container would do, worked out by reading its command and scripts. Nothing is run.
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

/// A folder that is on PATH only once a script has run, so that `exec` goes without it.
pub struct PathAddition {
    pub folder: PathBuf,
    /// For shell text in ENTRYPOINT or CMD, which has no file, this is the words "the command".
    pub script: PathBuf,
    pub is_from_profile: bool,
}

impl Startup {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::trace)
    }

    fn trace(context: &Context) -> Self {
        let mut tracer = Tracer::new(context);
        // Read now, since a script may set HOME.
        let home = PathBuf::from(tracer.variable("HOME"));
        if context.image.has_own_runscript {
            tracer.follow_runscript();
        } else {
            tracer.follow_entrypoint_and_cmd();
        }
        tracer.follow_hooks();
        tracer.startup.library_path = tracer.variable("LD_LIBRARY_PATH").to_owned();
        tracer.follow_profiles(&home);
        tracer.startup
    }
}

/// Where the words that are being followed stand.
#[derive(Clone, Copy)]
struct Origin<'a> {
    script: &'a Path,
    /// Whether a relative name among them means that WORKDIR is needed.
    relies_on_workdir: bool,
}

/// The state of the shell that is being followed, and what has been found so far.
struct Tracer<'a> {
    context: &'a Context<'a>,
    startup: Startup,
    variables: BTreeMap<String, String>,
    /// Where relative names are looked up.
    current_folder: PathBuf,
    /// Whether a script went there by itself.
    has_changed_folder: bool,
    in_profile: bool,
}

impl<'a> Tracer<'a> {
    fn new(context: &'a Context<'a>) -> Self {
        let mut variables: BTreeMap<String, String> = Environment::of(context)
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        variables
            .entry("HOME".into())
            .or_insert_with(|| home_of_user(context));
        Self {
            context,
            startup: Startup::default(),
            variables,
            current_folder: context.image.working_directory(),
            has_changed_folder: false,
            in_profile: false,
        }
    }

    /// Empty where it is not set.
    fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    fn expand(&self, word: &Word) -> Option<String> {
        word.expand(&|name| self.variables.get(name).cloned())
    }

    fn follow_runscript(&mut self) {
        let context = self.context;
        let text = match &context.image.definition {
            Some(definition) if definition.has_section("runscript") => {
                definition.section("runscript").join("\n")
            }
            _ => context
                .rootfs
                .text(RUNSCRIPT)
                .unwrap_or_default()
                .into_owned(),
        };
        let origin = Origin {
            script: Path::new(RUNSCRIPT),
            relies_on_workdir: false,
        };
        self.follow_shell_text(origin, &text);
        // Nor do the scripts that it starts rely on WORKDIR.
        self.startup.relative_word = None;
    }

    fn follow_entrypoint_and_cmd(&mut self) {
        let command = &self.context.image.command;
        let origin = Origin {
            script: Path::new("the command"),
            relies_on_workdir: true,
        };
        self.follow_command(origin, &command.words());
        // An entrypoint script usually ends by starting CMD.
        let cmd: Vec<&str> = command.cmd.iter().map(String::as_str).collect();
        self.follow_command(origin, &cmd);
    }

    /// Follows the files that run at the start although no command names them.
    fn follow_hooks(&mut self) {
        let environment = Environment::of(self.context);
        for variable in HOOK_VARIABLES {
            if let Some(file) = environment.get(variable) {
                self.follow_file(Path::new(file));
            }
        }
        for folder in HOOK_FOLDERS {
            self.follow_files_in(Path::new(folder));
        }
    }

    fn follow_profiles(&mut self, home: &Path) {
        self.in_profile = true;
        for name in PROFILES_IN_HOME {
            self.follow_file(&home.join(name));
        }
        self.follow_files_in(Path::new(SYSTEM_PROFILE_FOLDER));
        for file in SYSTEM_PROFILES {
            self.follow_file(Path::new(file));
        }
    }

    fn follow_files_in(&mut self, folder: &Path) {
        for name in self.context.rootfs.names_in(folder) {
            self.follow_file(&folder.join(&*name));
        }
    }

    fn follow_command(&mut self, origin: Origin, words: &[&str]) {
        let line = CommandLine::new(words);
        for (position, &word) in words.iter().enumerate() {
            let is_program = line.is_program(position);
            if line.is_shell_text(position) {
                // The next word is `$0`, by which the WORKDIR repair passes its folder.
                let next = words.get(position + 1).copied().unwrap_or_default();
                self.variables.insert("0".into(), next.into());
                self.follow_shell_text(origin, word);
            } else if is_program && let Some(program) = self.program_named(word) {
                // A name without a slash was found on PATH.
                if word.contains('/') {
                    self.note_if_relative(origin, word);
                }
                self.follow_program(program);
            } else if let Some(file) = self.file_named(word, line.python_module(position)) {
                if !is_program {
                    self.note_if_relative(origin, word);
                }
                self.follow_file(&file);
            }

            if line.is_conda_environment(position)
                && let Some(prefix) = lookup::conda_prefix(self.context, word)
            {
                self.add_to_path(origin.script, &prefix.join("bin"));
            }
        }
    }

    fn program_named(&self, word: &str) -> Option<PathBuf> {
        let search_path = self.variable("PATH");
        lookup::program(self.context.rootfs, word, search_path, &self.current_folder)
    }

    /// `python -m pkg.mod` and `gunicorn mod:app` import from the current folder, unless the module is installed.
    fn file_named(&self, word: &str, python_module: Option<&str>) -> Option<PathBuf> {
        let folder = &self.current_folder;
        if let Some(file) = lookup::argument_file(self.context.rootfs, word, folder) {
            return Some(file);
        }
        lookup::local_python_module(self.context, python_module?, folder)
    }

    /// Keeps the first word that finds its file only because the container starts in WORKDIR.
    fn note_if_relative(&mut self, origin: Origin, word: &str) {
        if !origin.relies_on_workdir || self.in_profile || self.has_changed_folder {
            return;
        }
        let path = word.rsplit('=').next().unwrap_or(word);
        if !path.starts_with('/') && self.startup.relative_word.is_none() {
            self.startup.relative_word = Some(word.to_owned());
        }
    }

    fn follow_program(&mut self, path: PathBuf) {
        if self.in_profile {
            return;
        }
        let is_new = self.startup.programs.insert(path.clone());
        if !is_new {
            return;
        }
        if let Some(script) = script_at(self.context, &path)
            && let Some(shebang) = &script.shebang
        {
            let origin = Origin {
                script: &path,
                relies_on_workdir: false,
            };
            let words: Vec<&str> = shebang.split(' ').filter(|word| !word.is_empty()).collect();
            self.follow_command(origin, &words);
        }
        self.follow_file(&path);
    }

    fn follow_file(&mut self, path: &Path) {
        let followed = if self.in_profile {
            &mut self.startup.profiles
        } else {
            &mut self.startup.files
        };
        if followed.len() >= MOST_FILES || !self.context.rootfs.is_file(path) {
            return;
        }
        let is_new = followed.insert(path.into());
        if !is_new {
            return;
        }
        // A venv's script puts its own folder on PATH.
        if path.ends_with("bin/activate") {
            self.add_to_path(path, path.parent().unwrap_or(path));
            return;
        }
        let Some(script) = script_at(self.context, path) else {
            return;
        };
        let origin = Origin {
            script: path,
            relies_on_workdir: true,
        };
        // Line by line, since the kept lines are not a whole script.
        for line in script.lines.lines() {
            self.follow_shell_text(origin, line);
        }
    }

    fn follow_shell_text(&mut self, origin: Origin, text: &str) {
        let text = text.replace("~/", "$HOME/");
        for statement in parse::statements(&text).unwrap_or_default() {
            self.follow_statement(origin, &statement);
        }
    }

    fn follow_statement(&mut self, origin: Origin, statement: &Statement) {
        for assignment in statement.assignments() {
            if let Some(value) = self.expand(&assignment.value) {
                self.assign(origin.script, assignment.name, value);
            }
        }
        let expanded: Vec<String> = statement
            .words
            .iter()
            .map(|word| self.expand(word).unwrap_or_default())
            .collect();
        let words: Vec<&str> = expanded.iter().map(String::as_str).collect();
        match words[..] {
            ["cd", .., folder] => {
                self.current_folder.push(folder);
                self.has_changed_folder = true;
            }
            // These start nothing, whatever files they name.
            ["export" | "echo" | "[" | "[[" | "test", ..] => {}
            _ => self.follow_command(origin, &words),
        }
    }

    fn assign(&mut self, script: &Path, name: String, value: String) {
        if name == "PATH" {
            // From the back, since each new folder goes in front.
            for folder in value.split(':').rev() {
                self.add_to_path(script, Path::new(folder));
            }
        } else if self.variables.len() < MOST_VARIABLES {
            self.variables.insert(name, value);
        }
    }

    /// Puts a folder first on PATH, unless it is relative, empty, missing, or there already under any name.
    fn add_to_path(&mut self, script: &Path, folder: &Path) {
        let rootfs = self.context.rootfs;
        if !folder.is_absolute() || rootfs.names_in(folder).next().is_none() {
            return;
        }
        let id = rootfs.find(folder);
        let old_path = self.variable("PATH");
        if old_path.split(':').any(|known| rootfs.find(known) == id) {
            return;
        }
        let new_path = format!("{}:{old_path}", folder.display());
        self.variables.insert("PATH".into(), new_path);
        self.startup.path_additions.push(PathAddition {
            folder: folder.into(),
            script: script.into(),
            is_from_profile: self.in_profile,
        });
    }
}
