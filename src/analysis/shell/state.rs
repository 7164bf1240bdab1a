//! What a shell remembers from one command to the next, and how two possible states become one.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use super::value::{Fields, SearchPath, Value};
use crate::formats::shell::syntax::ShellCommand;
use crate::image::launcher::script_name::ScriptName;

/// Beyond this many variables, what scripts assign is not followed. It leaves as much room as Env itself may take.
pub const MOST_VARIABLES: usize = 2 * crate::common::limits::ENV_ENTRIES;

/// The runtimes set variables whose names begin so.
const RUNTIME_PREFIXES: [&str; 3] = ["APPTAINER_", "SINGULARITY_", "SCIF_"];

/// The variables of one shell, by name. Branches share the map until one changes it.
pub type ShellVariables = Rc<BTreeMap<Rc<str>, Rc<ShellVariable>>>;

#[derive(Clone, Debug, PartialEq)]
pub struct ShellVariable {
    /// What it holds if it is set.
    pub value: Value,
    pub may_be_unset: bool,
    pub is_exported: bool,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Success,
    Failure,
    Unknown,
}

/// Shell text, with the name that it goes by.
pub struct ShellText {
    pub name: ScriptName,
    pub text: String,
    /// It is not the script's own text: it was given to `eval`, or stands in a command substitution.
    pub is_computed: bool,
}

/// A shell function, with the script that defines it.
#[derive(Clone)]
pub struct Function {
    pub body: Rc<ShellCommand>,
    pub source: Rc<ShellText>,
    /// False where another body, or none, may have that name.
    pub is_certain: bool,
}

/// The options of `set` that change what a script does.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ShellOptions {
    /// `-e`
    pub exits_on_failure: bool,
    /// `-u`
    pub refuses_unset: bool,
    /// `-a`
    pub exports_all: bool,
    /// `-f`
    pub has_no_patterns: bool,
}

#[derive(Clone)]
pub struct ShellState {
    pub variables: ShellVariables,
    pub functions: Rc<BTreeMap<String, Function>>,
    /// `$0`
    pub name: Value,
    /// `$1` and the rest.
    pub parameters: Fields,
    /// Where relative names are looked up.
    pub folder: Value,
    /// No script has changed to an absolute folder. `folder` is then where Docker would be, and the caller may not be.
    pub is_in_callers_folder: bool,
    pub options: ShellOptions,
    /// A variable that the map lacks may be set, by the caller or by code that was not followed.
    pub has_other_variables: bool,
    /// Code that was not followed may have defined functions.
    pub has_other_functions: bool,
    /// What has been printed, inside a command substitution.
    pub output: Option<Value>,
    pub last_outcome: Outcome,
    /// False after an `exit`, a `return` and the like.
    pub is_reachable: bool,
    /// Every run that has not failed yet gets here.
    pub is_certain: bool,
}

impl ShellVariable {
    pub fn unset() -> Self {
        Self {
            value: Value::none(),
            may_be_unset: true,
            is_exported: false,
        }
    }

    /// One that may hold anything, or not be set.
    pub fn unknown() -> Self {
        Self {
            value: Value::unknown(),
            may_be_unset: true,
            is_exported: true,
        }
    }

    pub fn exported(value: Value) -> Self {
        Self {
            value,
            may_be_unset: false,
            is_exported: true,
        }
    }

    pub fn is_unset(&self) -> bool {
        self.value.alternatives().is_empty()
    }

    /// What `$NAME` expands to.
    pub fn expansion(&self) -> Value {
        if self.may_be_unset {
            self.value.clone().or(&"".into())
        } else {
            self.value.clone()
        }
    }

    fn or(&self, other: &Self) -> Self {
        Self {
            value: self.value.clone().or(&other.value),
            may_be_unset: self.may_be_unset || other.may_be_unset,
            is_exported: self.is_exported || other.is_exported,
        }
    }
}

impl Outcome {
    /// The outcome of a test whose result may not be known.
    pub fn of(holds: Option<bool>) -> Self {
        match holds {
            Some(true) => Self::Success,
            Some(false) => Self::Failure,
            None => Self::Unknown,
        }
    }

    /// The outcome that all of these agree on.
    pub fn of_all(results: impl IntoIterator<Item = Option<bool>>) -> Self {
        results
            .into_iter()
            .map(Self::of)
            .reduce(Self::or)
            .unwrap_or(Self::Unknown)
    }

    pub fn or(self, other: Self) -> Self {
        if self == other { self } else { Self::Unknown }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Success => Self::Failure,
            Self::Failure => Self::Success,
            Self::Unknown => Self::Unknown,
        }
    }
}

impl ShellState {
    /// A shell with no variables and no parameters, in a folder that the caller chooses.
    pub fn new(folder: &Path) -> Self {
        Self {
            variables: Rc::default(),
            functions: Rc::default(),
            name: Value::unknown(),
            parameters: Fields::none(),
            folder: Value::from(&folder.to_string_lossy()),
            is_in_callers_folder: true,
            options: ShellOptions::default(),
            has_other_variables: false,
            has_other_functions: false,
            output: None,
            last_outcome: Outcome::Success,
            is_reachable: true,
            is_certain: true,
        }
    }

    pub fn variable(&self, name: &str) -> ShellVariable {
        match self.variables.get(name) {
            Some(variable) => ShellVariable::clone(variable),
            None if self.has_other_variables
                || RUNTIME_PREFIXES
                    .iter()
                    .any(|prefix| name.starts_with(prefix)) =>
            {
                ShellVariable::unknown()
            }
            None => ShellVariable::unset(),
        }
    }

    /// What a program that is started now gets in a variable such as PATH.
    pub fn search_path(&self, name: &str) -> SearchPath {
        self.variable(name).value.as_search_path()
    }

    /// Stores a variable. Where there are too many, it is unknown from then on.
    pub fn put(&mut self, name: &str, variable: ShellVariable) {
        if self.variables.len() >= MOST_VARIABLES && !self.variables.contains_key(name) {
            self.has_other_variables = true;
            return;
        }
        Rc::make_mut(&mut self.variables).insert(name.into(), Rc::new(variable));
    }

    pub fn export(&mut self, name: &str, value: impl Into<Value>) {
        self.put(name, ShellVariable::exported(value.into()));
    }

    /// The exported variables whose values are known.
    pub fn known_exports(&self) -> impl Iterator<Item = (&str, &str)> {
        let exported = self
            .variables
            .iter()
            .filter(|(_, variable)| variable.is_exported && !variable.may_be_unset);
        exported.filter_map(|(name, variable)| Some((&**name, variable.value.known()?)))
    }

    /// The folder as `$PWD` and `pwd` give it.
    pub fn working_folder(&self) -> Value {
        if self.is_in_callers_folder {
            self.folder.clone().or(&Value::unknown())
        } else {
            self.folder.clone()
        }
    }

    /// Accounts for code that could not be followed, and that may have set anything.
    pub fn lose_track(&mut self) {
        self.has_other_variables = true;
        self.has_other_functions = true;
        for (name, variable) in Rc::make_mut(&mut self.variables) {
            let variable = Rc::make_mut(variable);
            // Such code adds to a search path, and leaves what is on it.
            if name.ends_with("PATH") && !variable.is_unset() {
                if variable.value.as_search_path().is_complete {
                    variable.value = variable
                        .value
                        .followed_by(&":".into())
                        .followed_by(&Value::unknown());
                }
            } else {
                variable.value = variable.value.clone().or(&Value::unknown());
            }
        }
    }

    /// The state of a program that it starts: the exported variables, and the folder.
    pub fn of_child(&self) -> Self {
        let mut variables = self.variables.clone();
        if variables
            .values()
            .any(|variable| !variable.is_exported && !variable.is_unset())
        {
            Rc::make_mut(&mut variables)
                .retain(|_, variable| variable.is_exported || variable.is_unset());
        }
        Self {
            variables,
            functions: Rc::default(),
            options: ShellOptions::default(),
            ..self.clone()
        }
    }

    /// Makes this the state after either of two ways. Its own values stay the likelier ones.
    pub fn join(&mut self, other: Self) {
        if !other.is_reachable {
            return;
        }
        if !self.is_reachable {
            *self = other;
            return;
        }
        self.join_variables(&other);
        self.join_functions(&other);
        if self.parameters != other.parameters {
            self.parameters = Fields::unknown();
        }
        self.folder = self.folder.clone().or(&other.folder);
        self.output = self
            .output
            .take()
            .zip(other.output)
            .map(|(own, theirs)| own.or(&theirs));
        self.last_outcome = self.last_outcome.or(other.last_outcome);
        self.is_in_callers_folder |= other.is_in_callers_folder;
        self.has_other_variables |= other.has_other_variables;
        self.has_other_functions |= other.has_other_functions;
        // No failure is claimed for an option that may be off.
        self.options.exits_on_failure &= other.options.exits_on_failure;
        self.options.refuses_unset &= other.options.refuses_unset;
        self.options.exports_all |= other.options.exports_all;
    }

    fn join_variables(&mut self, other: &Self) {
        if Rc::ptr_eq(&self.variables, &other.variables) {
            return;
        }
        let mut differing = Vec::new();
        for (one, another) in [
            (&self.variables, &other.variables),
            (&other.variables, &self.variables),
        ] {
            let differs = |name: &str, variable| {
                another
                    .get(name)
                    .is_none_or(|theirs| !Rc::ptr_eq(variable, theirs))
            };
            differing.extend(
                one.iter()
                    .filter(|(name, variable)| differs(name, variable))
                    .map(|(name, _)| name.clone()),
            );
        }
        for name in differing {
            self.put(&name, self.variable(&name).or(&other.variable(&name)));
        }
    }

    fn join_functions(&mut self, other: &Self) {
        if Rc::ptr_eq(&self.functions, &other.functions) {
            return;
        }
        let own = Rc::make_mut(&mut self.functions);
        for (name, function) in own.iter_mut() {
            let is_the_same =
                |theirs: &Function| theirs.is_certain && Rc::ptr_eq(&function.body, &theirs.body);
            function.is_certain &= other.functions.get(name).is_some_and(is_the_same);
        }
        for (name, function) in other.functions.iter() {
            own.entry(name.clone()).or_insert(Function {
                is_certain: false,
                ..function.clone()
            });
        }
    }
}
