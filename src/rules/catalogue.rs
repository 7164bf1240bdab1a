//! The list of all rules.

use super::rule::Rule;
use super::{archive, check, env, file, gpu, image, jax, loader, python, script, start, wheel};
use crate::model::finding::RulePage;

/// In the order in which findings of one severity are reported.
pub static ALL: &[Rule] = &[
    archive::compressed::RULE,
    archive::layer_compression::RULE,
    archive::media_type::RULE,
    archive::multiple_images::RULE,
    archive::packing::RULE,
    archive::digest::RULE,
    archive::no_config::RULE,
    env::secret::RULE,
    env::invalid_name::RULE,
    env::no_value::RULE,
    env::duplicate::RULE,
    env::reserved_name::RULE,
    env::denied::RULE,
    env::required::RULE,
    env::scheduler::RULE,
    env::build_only::RULE,
    env::search_path::RULE,
    env::value_too_long::RULE,
    env::value_executed::RULE,
    env::value_damaged::RULE,
    env::overrides_host::RULE,
    image::architecture::RULE,
    file::mount_point_dangling::RULE,
    file::no_passwd::RULE,
    file::unreachable::RULE,
    file::mode_000::RULE,
    file::hidden_by_bind::RULE,
    file::variable_target::RULE,
    file::credential::RULE,
    file::setuid::RULE,
    file::large_owner::RULE,
    file::not_analysed::RULE,
    script::stale::RULE,
    script::foreign::RULE,
    script::command::RULE,
    script::broken::RULE,
    start::empty_entrypoint::RULE,
    start::no_command::RULE,
    start::command_missing::RULE,
    start::workdir::RULE,
    start::path::RULE,
    start::arguments_evaluated::RULE,
    start::user_ignored::RULE,
    start::volume::RULE,
    python::user_site::RULE,
    python::unimportable::RULE,
    python::import_fails::RULE,
    python::numpy_abi::RULE,
    python::binary_pin::RULE,
    python::unmet_requirement::RULE,
    python::unconstrained_pip::RULE,
    wheel::wrong_architecture::RULE,
    wheel::wrong_libc::RULE,
    wheel::needs_newer_libc::RULE,
    wheel::host_glibc::RULE,
    wheel::false_tag::RULE,
    wheel::python_abi::RULE,
    loader::missing_library::RULE,
    loader::missing_version::RULE,
    gpu::slimmed::RULE,
    gpu::no_code::RULE,
    gpu::driver_window::RULE,
    gpu::driver_hidden::RULE,
    gpu::host_libraries::RULE,
    jax::no_jaxlib::RULE,
    jax::missing_module::RULE,
    jax::version_mismatch::RULE,
    jax::plugin_skew::RULE,
    jax::cpu_only::RULE,
    image::dead_weight::RULE,
    check::skipped::RULE,
];

pub fn ids() -> Vec<&'static str> {
    ALL.iter().map(|rule| rule.id).collect()
}

/// What the reports say about each rule.
pub fn pages() -> Vec<RulePage> {
    ALL.iter()
        .map(|rule| RulePage {
            id: rule.id,
            severity: rule.severity,
            summary: rule.summary,
            docs: rule.docs,
        })
        .collect()
}
