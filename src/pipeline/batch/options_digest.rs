//! One digest for the options that bear on an output or its report. A batch redoes an output when it changes.

use serde_json::json;

use crate::common::error::Result;
use crate::formats::oci::digest::Digest;
use crate::model::output::{OutputFormat, SifCompression};
use crate::pipeline::options::FixOptions;
use crate::target::load::profile_text;

/// The order, nesting and spelling here are part of the state's format.
pub fn options_digest(options: &FixOptions) -> Result<String> {
    let common = &options.common;
    let profile = common.site.as_deref().map(profile_text).transpose()?;
    let format = options.format.map_or("", OutputFormat::name);
    let is_zstd = options.compression == SifCompression::Zstd;
    let mut document = vec![
        json!([
            &common.image,
            &common.platform,
            &profile,
            &common.glibc,
            &common.runtime
        ]),
        json!([
            &common.gpus,
            &common.select,
            &common.ignore,
            &common.keep_env,
            &options.apply,
            &options.drop_env
        ]),
        json!([&options.set_env, &options.rename_env]),
        json!([format]),
        json!([options.unsafe_fixes, is_zstd]),
    ];
    // Later options count only where they are given, so that an older state stays valid.
    if !common.commands.is_empty() {
        document.push(json!({"commands": &common.commands}));
    }
    if common.driver.is_some() || !common.cpus.is_empty() || common.kernel.is_some() {
        document.push(
            json!({"driver": &common.driver, "cpus": &common.cpus, "kernel": &common.kernel}),
        );
    }
    if common.nodes > Some(1) || common.workflow.is_some() {
        document.push(json!({"nodes": common.nodes, "workflow": &common.workflow}));
    }
    if !common.add.is_empty() {
        document.push(json!({"add": format!("{:?}", common.add)}));
    }
    if !(common.add_wheels.is_empty() && common.pip.is_empty() && common.requirements.is_empty()) {
        let paths = format!("{:?} {:?}", common.add_wheels, common.requirements);
        document.push(json!({"pip": &common.pip, "package-files": paths}));
    }
    if common.slim {
        document.push(json!({"slim": true}));
    }
    Ok(Digest::of(json!(document).to_string().as_bytes()).to_string())
}
