//! Does what the runtime's shell does with Env scripts, as far as that shows without running anything.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::apps::App;
use super::command_line::is_builtin;
use super::env_scripts::EnvScript;
use super::export::{Export, TypedElement};
use super::script::Script;
use crate::common::limits;
use crate::formats::shell::expansions::expanded_names;
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::statement::{Assignment, Statement};
use crate::formats::shell::word::Word;
use crate::formats::shell::{parse, search_path};
use crate::image::Image;
use crate::image::launcher::paths::DEFAULT_PATH;

/// Beyond this many variables, what scripts assign is not followed. It leaves as much room as Env itself may take.
pub const MOST_VARIABLES: usize = 2 * limits::ENV_ENTRIES;
/// How many files and `eval` texts are followed. A file may source itself.
const MOST_INDIRECT_TEXTS: usize = 32;
/// The runtime's own scripts export these, whoever has set them.
const ALWAYS_EXPORTED: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];
/// How the names begin whose values come from the caller or the runtime.
const RUNTIME_VARIABLES: [&str; 5] = ["HOME", "PWD", "APPTAINER_", "SINGULARITY_", "SCIF_"];
/// A definition file's build argument, which is replaced before any shell sees the line.
const BUILD_ARGUMENT: &str = "{{";

/// The shell's state after the scripts so far.
#[derive(Clone)]
pub struct Sourcing<'a> {
    image: &'a Image,
    values: BTreeMap<String, String>,
    exported: HashSet<String>,
    /// Under `set -a`, every assignment exports.
    exports_all: bool,
    /// The variables whose entry in `values` may be out of date.
    pub uncertain: HashSet<String>,
    /// Those among them that a condition may have unset.
    pub may_be_unset: HashSet<String>,
    /// The scripts with a `return` or `exit`, whose last line may never be reached.
    ending_early: HashSet<PathBuf>,
    /// By name, in the order of the scripts.
    assignments: HashMap<String, Vec<Export>>,
    /// The scripts that do something which is not followed, and which may set any variable.
    pub unfollowed: BTreeSet<PathBuf>,
    indirect_texts: usize,
}

/// Where the statements that are being followed stand.
#[derive(Clone)]
struct Position<'s> {
    script: &'s EnvScript,
    is_conditional: bool,
    /// As for an `Export`.
    obstacle: Option<String>,
}

impl<'a> Sourcing<'a> {
    /// With Env as it is once repaired, and no script sourced yet.
    pub fn new(image: &'a Image) -> Self {
        let mut values = BTreeMap::new();
        for (name, value) in image.env.variables() {
            values.insert(name.to_owned(), value.to_owned());
        }
        append_default_path(values.entry("PATH".into()).or_default());
        Self {
            image,
            exported: values
                .keys()
                .cloned()
                .chain(ALWAYS_EXPORTED.map(String::from))
                .collect(),
            values,
            exports_all: false,
            uncertain: HashSet::new(),
            may_be_unset: HashSet::new(),
            ending_early: HashSet::new(),
            assignments: HashMap::new(),
            unfollowed: BTreeSet::new(),
            indirect_texts: 0,
        }
    }

    /// The state in which the runtime sources an app's own script.
    pub fn for_app(&self, app: &App) -> Self {
        let mut shell = self.clone();
        shell.assignments.clear();
        let folder = app.folder();
        shell.prepend("PATH", &format!("{folder}/bin:{folder}"));
        shell.prepend("LD_LIBRARY_PATH", &format!("{folder}/lib"));
        for (name, below) in [
            ("SCIF_APPROOT", ""),
            ("SCIF_APPBIN", "/bin"),
            ("SCIF_APPLIB", "/lib"),
        ] {
            shell.values.insert(name.into(), format!("{folder}{below}"));
            shell.exported.insert(name.into());
        }
        shell
    }

    /// What a process gets. A variable that is not exported stays in the shell.
    pub fn exported_values(&self) -> BTreeMap<String, String> {
        let mut values = self.values.clone();
        values.retain(|name, _| self.exported.contains(name));
        values
    }

    /// The assignments to the variables that a process gets, by name.
    pub fn exports(&self) -> BTreeMap<String, Vec<Export>> {
        let mut by_name = BTreeMap::from_iter(self.assignments.clone());
        by_name.retain(|name, _| self.exported.contains(name));
        for export in by_name.values_mut().flatten() {
            export.script_may_end_early = self.ending_early.contains(&export.script);
            if export
                .needed_until
                .as_ref()
                .is_some_and(|script| self.ending_early.contains(script))
            {
                export
                    .obstacle
                    .get_or_insert("for lines that may end the script early".into());
            }
        }
        by_name
    }

    pub fn source(&mut self, script: &EnvScript) {
        let position = Position {
            script,
            is_conditional: false,
            obstacle: None,
        };
        self.follow_text(position, &script.text);
    }

    fn follow_text(&mut self, mut position: Position, text: &str) {
        let Ok(statements) = parse::statements(text) else {
            self.lose_track(&position);
            return;
        };
        let mut reads = expanded_names(text).into_iter().peekable();
        for statement in &statements {
            while let Some(read) = reads.next_if(|read| read.start < statement.span().start) {
                self.note_read(&position, &text[read]);
            }
            let assignments = statement.assignments();
            while let Some(read) = reads.next_if(|read| read.start < statement.span().end) {
                let name = &text[read];
                // `PATH=/x:$PATH` goes with the variable.
                if !matches!(&assignments[..], [only] if only.variable() == name) {
                    self.note_read(&position, name);
                }
            }
            let mut here = position.clone();
            here.is_conditional |= statement.is_conditional(text);
            if !position.script.path.is_absolute()
                && text[statement.span()].contains(BUILD_ARGUMENT)
            {
                here.obstacle = Some("with a build argument".into());
            }
            self.follow_statement(&here, statement, text);
            if matches!(&*statement.command(), "return" | "exit") {
                position.is_conditional = true;
                // In a file that is sourced, it ends only that file.
                if position.obstacle.is_none() {
                    self.ending_early.insert(position.script.path.clone());
                }
            }
        }
        for read in reads {
            self.note_read(&position, &text[read]);
        }
    }

    fn follow_statement(&mut self, position: &Position, statement: &Statement, text: &str) {
        let assignments = statement.assignments();
        for (name, value) in statement.words.iter().flat_map(Word::assigned_defaults) {
            let by_default = Position {
                obstacle: Some(format!("with `${{{name}:=…}}`")),
                ..position.clone()
            };
            if !assignments.iter().any(|assignment| assignment.name == name) {
                self.assign(
                    &by_default,
                    &Assignment {
                        name,
                        value,
                        span: statement.span(),
                    },
                    &text[statement.span()],
                );
            }
        }
        let words: Vec<Option<String>> = statement
            .words
            .iter()
            .map(|word| self.known_value(word))
            .collect();
        let words: Vec<Option<&str>> = words.iter().map(Option::as_deref).collect();
        if statement.is_declaration() || !assignments.is_empty() {
            let exports = words.first() == Some(&Some("export")) || words.contains(&Some("-x"));
            self.declare(position, statement, text, exports);
            return;
        }
        match words[..] {
            [Some("unset"), ref names @ ..] => names
                .iter()
                .flatten()
                .for_each(|name| self.unset(position, name)),
            [Some("set"), Some("-a")] | [Some("set"), Some("-o"), Some("allexport")] => {
                self.exports_all = true
            }
            [Some("set"), Some("+a")] | [Some("set"), Some("+o"), Some("allexport")] => {
                self.exports_all = false
            }
            [Some("." | "source"), Some(file)] => self.follow_file(position, Path::new(file)),
            [Some("eval"), Some(code)] => {
                self.follow_indirectly(position, code, "through `eval`".into())
            }
            [Some("." | "source" | "eval"), ..] => self.lose_track(position),
            [Some(command), ..] if is_builtin(command) || self.is_a_program(command) => {}
            // It may be a function, such as `module` or `conda`.
            _ => self.lose_track(position),
        }
    }

    /// A program cannot change the shell's variables.
    fn is_a_program(&self, command: &str) -> bool {
        let mut folders = self
            .values
            .get("PATH")
            .into_iter()
            .flat_map(|path| path.split(':'));
        folders.any(|folder| self.image.rootfs.is_file(Path::new(folder).join(command)))
    }

    fn lose_track(&mut self, position: &Position) {
        self.unfollowed.insert(position.script.path.clone());
    }

    fn declare(&mut self, position: &Position, statement: &Statement, text: &str, exports: bool) {
        for assignment in statement.assignments() {
            if exports || self.exports_all {
                self.exported.insert(assignment.variable().into());
            }
            self.assign(position, &assignment, &text[assignment.span.clone()]);
        }
        if exports {
            self.exported
                .extend(statement.bare_names().into_iter().map(|(name, _)| name));
        }
        let has_a_computed_name =
            |word: &Word| word.assignment().is_none() && word.literal().is_none();
        if statement.words.iter().any(has_a_computed_name) {
            self.lose_track(position);
        }
    }

    fn assign(&mut self, position: &Position, assignment: &Assignment, typed: &str) {
        let name = assignment.variable();
        if self.assignments.len() >= MOST_VARIABLES {
            self.lose_track(position);
            return;
        }
        let is_plain = name == assignment.name && !typed.contains(BUILD_ARGUMENT);
        let mut export = Export {
            name: name.into(),
            script: position.script.path.clone(),
            app: position.script.app.clone(),
            typed: typed.into(),
            value: None,
            elements: Vec::new(),
            is_conditional: position.is_conditional,
            is_replaced: false,
            needed_until: None,
            script_may_end_early: false,
            obstacle: position.obstacle.clone(),
        };
        let mut likely_value = None;
        if is_plain {
            export.value = self.known_value(&assignment.value);
            export.elements = self.elements_of(&assignment.value);
            likely_value = assignment
                .value
                .expand(&|name| self.values.get(name).cloned());
        }
        let changes_nothing =
            export.value.is_some() && export.value.as_ref() == self.values.get(name);
        if export.value.is_some() && !position.is_conditional {
            self.uncertain.remove(name);
        } else if !changes_nothing {
            self.uncertain.insert(name.into());
        }
        if !position.is_conditional {
            self.may_be_unset.remove(name);
        }
        let builds_on_the_old_value =
            likely_value.is_some() && assignment.value.variables().contains(&name);
        if let Some(value) = likely_value
            && !position.is_conditional
            && is_valid_name(name)
        {
            self.values.insert(name.into(), value);
        }
        let earlier = self.assignments.entry(name.into()).or_default();
        if earlier
            .last()
            .is_some_and(|last| last.needed_until.is_some())
        {
            export.needed_until = Some(export.script.clone());
        }
        if !position.is_conditional && !builds_on_the_old_value {
            for replaced in earlier
                .iter_mut()
                .rev()
                .take_while(|export| !export.is_replaced)
            {
                replaced.is_replaced = true;
            }
        }
        earlier.push(export);
    }

    fn unset(&mut self, position: &Position, name: &str) {
        if position.is_conditional {
            self.uncertain.insert(name.into());
            self.may_be_unset.insert(name.into());
            return;
        }
        self.values.remove(name);
        self.assignments.remove(name);
    }

    fn note_read(&mut self, position: &Position, name: &str) {
        if let Some(last) = self
            .assignments
            .get_mut(name)
            .and_then(|all| all.last_mut())
        {
            last.needed_until = Some(position.script.path.clone());
        }
    }

    fn follow_file(&mut self, position: &Position, file: &Path) {
        let script = self
            .image
            .rootfs
            .get(file)
            .and_then(|inode| inode.fact::<Script>());
        match (script, file.parent()) {
            // A venv's script puts its own folder on PATH, and conda's does that and more.
            (Some(_), Some(folder)) if file.ends_with("bin/activate") => {
                self.prepend("PATH", &folder.to_string_lossy());
                if !self
                    .image
                    .rootfs
                    .is_file(folder.with_file_name("pyvenv.cfg"))
                {
                    self.lose_track(position);
                }
            }
            (Some(script), _) if script.is_whole && !script.lines.is_empty() => {
                self.follow_indirectly(
                    position,
                    &script.lines,
                    format!("by sourcing {}", file.display()),
                );
            }
            _ => self.lose_track(position),
        }
    }

    fn follow_indirectly(&mut self, position: &Position, text: &str, obstacle: String) {
        self.indirect_texts += 1;
        if self.indirect_texts > MOST_INDIRECT_TEXTS {
            self.lose_track(position);
            return;
        }
        let inside = Position {
            obstacle: position.obstacle.clone().or(Some(obstacle)),
            ..position.clone()
        };
        self.follow_text(inside, text);
    }

    fn prepend(&mut self, name: &str, folders: &str) {
        let value = self.values.entry(name.into()).or_default();
        *value = format!("{folders}:{value}");
    }

    /// Nothing where the word depends on a command, or on a variable whose value is not certain.
    fn known_value(&self, word: &Word) -> Option<String> {
        if !word.variables().into_iter().all(|name| self.is_known(name)) {
            return None;
        }
        word.expand(&|name| self.values.get(name).cloned())
    }

    /// The runtime clears the caller's variables first, so one that no script has set is known to be empty.
    fn is_known(&self, name: &str) -> bool {
        if self.uncertain.contains(name) {
            return false;
        }
        let is_the_runtimes = RUNTIME_VARIABLES
            .iter()
            .any(|start| name.starts_with(start));
        self.values.contains_key(name) || (self.unfollowed.is_empty() && !is_the_runtimes)
    }

    fn elements_of(&self, value: &Word) -> Vec<TypedElement> {
        let mut elements = Vec::new();
        for word in search_path::split(value) {
            let value = self.known_value(&word).filter(|value| !value.contains(':'));
            elements.push(TypedElement { word, value });
        }
        elements
    }
}

/// The runtimes append the default folders that PATH lacks.
fn append_default_path(path: &mut String) {
    for folder in DEFAULT_PATH.split(':') {
        if path.split(':').any(|known| known == folder) {
            continue;
        }
        if !path.is_empty() {
            path.push(':');
        }
        path.push_str(folder);
    }
}
