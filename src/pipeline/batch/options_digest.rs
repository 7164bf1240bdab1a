//! One digest for the options that bear on an output or its report. A batch redoes an output when it changes.

use serde_json::{Value, json};

use crate::cluster::load::profile_text;
use crate::common::error::Result;
use crate::formats::oci::digest::Digest;
use crate::input::recipe::RecipeFlags;
use crate::model::output::{OutputFormat, SifCompression};
use crate::pipeline::options::{FixOptions, Options};

/// Hashes the options. The order, nesting and spelling here are part of the state's format.
pub fn options_digest(options: &FixOptions) -> Result<String> {
    // No `..`, so that a new option does not compile until it is handled here.
    let FixOptions {
        common,
        format,
        compression,
        unsafe_fixes,
        apply,
        drop_env,
        set_env,
        rename_env,
        bytecode,
        // These do not bear on an output's content.
        reuse: _,
        write_lock: _,
        force: _,
        dry_run: _,
    } = options;
    let Options {
        image,
        platform,
        site,
        glibc,
        gpus,
        driver,
        cpus,
        kernel,
        runtime,
        commands,
        nodes,
        workflow,
        select,
        ignore,
        keep_env,
        add,
        add_wheels,
        pip,
        requirements,
        conda,
        pip_remove,
        run,
        mend,
        post,
        build_args,
        build_arg_files,
        slim,
        exclude: _,
        jobs: _,
        tmpdir: _,
        no_https: _,
        authfile: _,
        ca_file: _,
        environment: _,
        progress: _,
    } = common;

    let profile = site.as_deref().map(profile_text).transpose()?;
    let mut document = vec![
        json!([image, platform, profile, glibc, runtime]),
        json!([gpus, select, ignore, keep_env, apply, drop_env]),
        json!([set_env, rename_env]),
        json!([format.map_or("", OutputFormat::name)]),
        json!([unsafe_fixes, *compression == SifCompression::Zstd]),
    ];

    // The other options count only where they are given, so that a state from before them stays valid.
    let mut add_if = |is_given: bool, part: Value| document.extend(is_given.then_some(part));
    add_if(!commands.is_empty(), json!({"commands": commands}));
    add_if(
        driver.is_some() || !cpus.is_empty() || kernel.is_some(),
        json!({"driver": driver, "cpus": cpus, "kernel": kernel}),
    );
    add_if(
        *nodes > Some(1) || workflow.is_some(),
        json!({"nodes": nodes, "workflow": workflow}),
    );
    add_if(!add.is_empty(), json!({"add": format!("{add:?}")}));
    add_if(
        !add_wheels.is_empty() || !pip.is_empty() || !requirements.is_empty(),
        json!({"pip": pip, "package-files": format!("{add_wheels:?} {requirements:?}")}),
    );
    add_if(*slim, json!({"slim": true}));
    add_if(*mend, json!({"mend": true}));
    add_if(
        conda.is_some() || !pip_remove.is_empty(),
        json!({"conda": format!("{conda:?}"), "pip-remove": pip_remove}),
    );
    add_if(bytecode.is_some(), json!({"bytecode": bytecode}));
    let recipe = RecipeFlags::new(post, build_args, build_arg_files)?;
    add_if(
        *run || !post.is_empty() || !recipe.arguments.is_empty(),
        json!({"run": run, "post": post, "arguments": recipe.arguments}),
    );
    Ok(Digest::of(json!(document).to_string().as_bytes()).to_string())
}
