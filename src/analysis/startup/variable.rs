//! The variables that an image sets, whether in Env, in `%environment` or in an app's `%appenv`.

use indexmap::IndexMap;

use super::environment::Environment;
use super::export::Export;
use crate::analysis::context::Context;
use crate::formats::shell::name::is_valid_name;
use crate::image::Image;

/// One name with every place that sets it, so that a rule about a name need not know where it stands.
#[derive(Clone, Default)]
pub struct Variable {
    /// It may be invalid.
    pub name: String,
    /// The last one that it is given. `None` where that is not known, or where Env's entry has no `=`.
    pub value: Option<String>,
    /// The container's own come first.
    pub exports: Vec<Export>,
}

impl Variable {
    /// Env's come first, in their order.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context
            .remember(|context| Self::collect(context.image, Environment::of(context)))
            .as_slice()
    }

    pub fn collect(image: &Image, environment: &Environment) -> Vec<Self> {
        let mut by_name: IndexMap<&str, Self> = IndexMap::new();
        for name in image.env.names() {
            let variable = Self {
                name: name.into(),
                value: image.env.get(name).map(str::to_owned),
                exports: Vec::new(),
            };
            by_name.insert(name, variable);
        }
        for (name, exports) in environment.with_apps().flat_map(|scope| &scope.exports) {
            let variable = by_name.entry(name).or_default();
            variable.name.clone_from(name);
            variable.value = exports.last().and_then(|last| last.value.clone());
            variable.exports.extend_from_slice(exports);
        }
        by_name.into_values().collect()
    }

    /// Those that a process gets, without the ones that the user or the site said to keep.
    pub fn droppable<'c>(context: &'c Context) -> Vec<&'c Self> {
        let required = &context.site.policy.required_env;
        let mut variables = Vec::new();
        for variable in Self::all(context) {
            let name = variable.name.as_str();
            let is_required = required
                .iter()
                .any(|entry| entry.split('=').next() == Some(name));
            if variable.is_set() && !is_required && !context.repairs.keep_env.matches(name) {
                variables.push(variable);
            }
        }
        variables
    }

    /// Whether a process gets it.
    pub fn is_set(&self) -> bool {
        is_valid_name(&self.name) && (self.value.is_some() || !self.exports.is_empty())
    }

    /// `None` where every place that sets it can be edited.
    pub fn why_it_stays(&self) -> Option<String> {
        self.exports.iter().find_map(Export::why_it_stays)
    }
}
