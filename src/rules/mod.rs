//! The rules, one to a file: its id, severity, docs, a pure check function and tests.

mod fault;

mod archive_compressed;
mod archive_digest;
mod archive_layer_compression;
mod archive_media_type;
mod archive_multiple_images;
mod archive_no_config;
mod archive_packing;
mod check_skipped;
mod env_build_only;
mod env_denied;
mod env_duplicate;
mod env_invalid_name;
mod env_no_value;
mod env_overrides_host;
mod env_required;
mod env_reserved_name;
mod env_scheduler;
mod env_search_path;
mod env_secret;
mod env_value_damaged;
mod env_value_executed;
mod env_value_too_long;
mod file_credential;
mod file_hidden_by_bind;
mod file_large_owner;
mod file_mode_000;
mod file_no_passwd;
mod file_not_analysed;
mod file_setuid;
mod file_unreachable;
mod file_variable_target;
mod gpu_driver_hidden;
mod gpu_driver_window;
mod gpu_host_libraries;
mod gpu_no_code;
mod image_architecture;
mod jax_cpu_only;
mod jax_missing_module;
mod jax_no_jaxlib;
mod jax_plugin_skew;
mod jax_version_mismatch;
mod loader_missing_library;
mod loader_missing_version;
mod mount_point_dangling;
mod python_unimportable;
mod python_unmet_requirement;
mod python_user_site;
mod script_broken;
mod script_command;
mod script_foreign;
mod script_stale;
mod start_arguments_evaluated;
mod start_command_missing;
mod start_empty_entrypoint;
mod start_no_command;
mod start_path;
mod start_user_ignored;
mod start_volume;
mod start_workdir;
mod wheel_false_tag;
mod wheel_host_glibc;
mod wheel_needs_newer_libc;
mod wheel_python_abi;
mod wheel_wrong_architecture;
mod wheel_wrong_libc;

use crate::analysis::Context;
use crate::finding::Severity;
pub(crate) use fault::{Fault, Origin, Repair};

/// In the order in which their repairs are made: a variable is dropped before anything is spent on its value.
pub static ALL: &[Rule] = &[
    archive_compressed::RULE,
    archive_layer_compression::RULE,
    archive_media_type::RULE,
    archive_multiple_images::RULE,
    archive_packing::RULE,
    archive_digest::RULE,
    archive_no_config::RULE,
    env_secret::RULE,
    env_invalid_name::RULE,
    env_no_value::RULE,
    env_duplicate::RULE,
    env_reserved_name::RULE,
    env_denied::RULE,
    env_required::RULE,
    env_scheduler::RULE,
    env_build_only::RULE,
    env_search_path::RULE,
    env_value_too_long::RULE,
    env_value_executed::RULE,
    env_value_damaged::RULE,
    env_overrides_host::RULE,
    image_architecture::RULE,
    mount_point_dangling::RULE,
    file_no_passwd::RULE,
    file_unreachable::RULE,
    file_mode_000::RULE,
    file_hidden_by_bind::RULE,
    file_variable_target::RULE,
    file_credential::RULE,
    file_setuid::RULE,
    file_large_owner::RULE,
    file_not_analysed::RULE,
    script_stale::RULE,
    script_foreign::RULE,
    script_command::RULE,
    script_broken::RULE,
    start_empty_entrypoint::RULE,
    start_no_command::RULE,
    start_command_missing::RULE,
    start_workdir::RULE,
    start_path::RULE,
    start_arguments_evaluated::RULE,
    start_user_ignored::RULE,
    start_volume::RULE,
    python_user_site::RULE,
    python_unimportable::RULE,
    python_unmet_requirement::RULE,
    wheel_wrong_architecture::RULE,
    wheel_wrong_libc::RULE,
    wheel_needs_newer_libc::RULE,
    wheel_host_glibc::RULE,
    wheel_false_tag::RULE,
    wheel_python_abi::RULE,
    loader_missing_library::RULE,
    loader_missing_version::RULE,
    gpu_no_code::RULE,
    gpu_driver_window::RULE,
    gpu_driver_hidden::RULE,
    gpu_host_libraries::RULE,
    jax_no_jaxlib::RULE,
    jax_missing_module::RULE,
    jax_version_mismatch::RULE,
    jax_plugin_skew::RULE,
    jax_cpu_only::RULE,
    check_skipped::RULE,
];

/// A check that sifready makes.
#[derive(Debug)]
pub struct Rule {
    pub(crate) id: &'static str,
    pub(crate) severity: Severity,
    pub(crate) reads: Reads,
    pub(crate) summary: &'static str,
    pub(crate) docs: &'static str,
    pub(crate) check: fn(&Context) -> Vec<Fault>,
}

/// What a rule needs, which decides where it applies and whether layers must be fetched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reads {
    /// An image's config. It may use the files if they are there.
    Config,
    /// An image's files.
    Files,
    /// Python packages, in an image or loose.
    Packages,
    Always,
}

impl Rule {
    /// Its stable id, such as `env-invalid-name`.
    pub fn id(&self) -> &'static str {
        self.id
    }

    /// The usual severity of its findings. A particular one may be milder or graver.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// One line on what it finds.
    pub fn summary(&self) -> &'static str {
        self.summary
    }

    /// Why it matters and what `fix` does, in Markdown.
    pub fn docs(&self) -> &'static str {
        self.docs
    }
}

pub(crate) fn ids() -> Vec<&'static str> {
    ALL.iter().map(|rule| rule.id).collect()
}

/// Whether the image's files make a build fail before a definition file could repair them.
pub(crate) fn stops_a_build(context: &Context) -> bool {
    !(mount_point_dangling::RULE.check)(context).is_empty()
}
