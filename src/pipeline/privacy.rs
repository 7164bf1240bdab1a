//! Who may read an output. Inside an image a file's mode protects nothing, so the output's own mode must.

use std::collections::HashSet;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::secrets::Secret;
use crate::analysis::secrets::credential::Credential;
use crate::common::error::Result;
use crate::image::privacy::Privacy;
use crate::image::rootfs::tree::Id;
use crate::output::atomic::Partial;

/// Narrows the mode of each file to what its content allows. Returns a note that says why, if it is narrowed.
pub fn protect(context: &Context, files: &mut [Partial]) -> Result<Option<String>> {
    if let Some(holder) = holder_of_a_secret(context) {
        files.iter_mut().for_each(Partial::make_private);
        return Ok(Some(format!("only you can read it, since {holder}")));
    }

    let mut originals = Vec::new();
    for (path, privacy) in &context.image.private_files {
        if let Privacy::Restricted(original) = privacy
            && context.rootfs.exists(path)
        {
            originals.push(original.clone());
        }
    }
    for file in files {
        file.narrow_to(&originals)?;
    }
    Ok(originals.first().map(|first| {
        format!(
            "not everyone can read it, since {} is private",
            first.display()
        )
    }))
}

/// Says, as a clause, where the output holds a secret.
fn holder_of_a_secret(context: &Context) -> Option<String> {
    if let Some(secret) = Secret::all(context).first() {
        return Some(format!("it holds the secret `{}`", secret.name()));
    }

    let rootfs = context.rootfs;
    let named: HashSet<Id> = Index::of(context)
        .notable
        .iter()
        .map(|(_, id)| *id)
        .collect();
    for (id, inode) in rootfs.all_inodes() {
        let is_in_a_layer = context.output.keeps_layers && !rootfs.erased.contains(&id);
        if let Some(Credential { what, path }) = inode.fact()
            && (named.contains(&id) || is_in_a_layer)
        {
            return Some(format!("{} holds {what}", path.display()));
        }
    }

    for (path, privacy) in &context.image.private_files {
        let is_in_a_layer = context.output.keeps_layers && !context.image.left_out.contains(path);
        if matches!(privacy, Privacy::HoldsASecret) && (rootfs.exists(path) || is_in_a_layer) {
            return Some(format!("{} holds a token or password", path.display()));
        }
    }
    None
}
