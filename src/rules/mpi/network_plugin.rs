use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::gpu::software::vendor_in_use;
use crate::analysis::index::{Binary, Index};
use crate::analysis::linker::Process;
use crate::analysis::startup::environment::Environment;
use crate::cluster::vendor::Vendor;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "mpi-network-plugin",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::OnRequest(Phase::Startup),
    summary: "NCCL or RCCL cannot use the site's network",
    docs: "\
On Slingshot these libraries need a plugin, `librccl-net.so` or `libnccl-net.so`, and fall back to TCP without it.
The plugin must be where the loader looks, and offer a version of the interface that the library takes. It is
judged with `--nodes`, where the profile has `network_plugin`. At any other site they use InfiniBand through
`libibverbs`, and an image that lacks that gets a note.",
    check,
};

const VERBS: &str = "libibverbs.so.1";
const FALLS_BACK: &str = "it falls back to TCP between nodes, which is several times slower, or fails where NCCL_NET is set";

fn check(context: &Context) -> Vec<Fault> {
    if !context.workload.spans_nodes() {
        return Vec::new();
    }
    let (name, stem) = match vendor_in_use(context) {
        Some(Vendor::Amd) => ("RCCL", "librccl"),
        Some(Vendor::Nvidia) => ("NCCL", "libnccl"),
        None => return Vec::new(),
    };
    let Some(library) = libraries_named(context, &format!("{stem}.so"))
        .into_iter()
        .next()
    else {
        return Vec::new();
    };
    let site = context.site.title();
    // Some releases of RCCL look for NCCL's name.
    let plugins: Vec<Binary> = ["librccl-net", "libnccl-net"]
        .iter()
        .flat_map(|start| libraries_named(context, start))
        .collect();
    let found: Vec<&Binary> = plugins
        .iter()
        .filter(|plugin| is_found_by(context, &library, plugin))
        .collect();
    let fault = |message: String| {
        Fault::new(name, message)
            .brought_by(&library.path)
            .effect(FALLS_BACK)
    };

    let Some(how_to_get_it) = &context.site.advice.multi_node.network_plugin else {
        if !found.is_empty() || !Index::of(context).copies_of(VERBS).is_empty() {
            return Vec::new();
        }
        let note = fault(format!(
            "{name} has no {VERBS}, which it needs on InfiniBand"
        ))
        .severity(Severity::Note)
        .advice(
            "install it with its drivers; on Debian the packages are libibverbs1 and ibverbs-providers",
        );
        return vec![note];
    };
    if let Some(plugin) = found.first() {
        if found.iter().any(|plugin| can_use(&library, plugin)) {
            return Vec::new();
        }
        let message = format!(
            "{name} takes network plugins of version {}, and {} offers {}",
            list(interfaces(&library), 8),
            plugin.path.display(),
            list(interfaces(plugin), 8)
        );
        return vec![fault(message).advice(how_to_get_it)];
    }
    let Some(plugin) = plugins.first() else {
        let message = format!("{name} lacks {stem}-net.so, its plugin for the network of {site}");
        return vec![fault(message).advice(how_to_get_it)];
    };
    let message = format!(
        "{name} will not find its network plugin {}",
        plugin.path.display()
    );
    let folder = plugin.path.parent().and_then(|folder| folder.to_str());
    vec![fault(message).add_to_library_path(context, folder)]
}

/// Returns the ELF files whose library name begins with `start`.
fn libraries_named(context: &Context, start: &str) -> Vec<Binary> {
    let from_start = Index::of(context).libraries.range(start.to_owned()..);
    from_start
        .take_while(|(name, _)| name.starts_with(start))
        .flat_map(|(_, paths)| paths)
        .filter_map(|path| Binary::at(context.rootfs, path))
        .collect()
}

/// Whether the library finds the plugin: by `dlopen` with its bare name, or through a variable that names its path.
fn is_found_by(context: &Context, library: &Binary, plugin: &Binary) -> bool {
    if Environment::of(context).get("NCCL_NET_PLUGIN") == plugin.path.to_str() {
        return true;
    }
    let name = plugin
        .path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let process = Process::running(context, None);
    process.is_some_and(|process| process.open_by_name(&name, library).opened.is_some())
}

fn interfaces(binary: &Binary) -> BTreeSet<u8> {
    let banner = binary.elf.banner.as_ref();
    banner
        .map(|banner| banner.plugin_interfaces.clone())
        .unwrap_or_default()
}

/// Whether the library takes a version of the interface that the plugin offers.
/// True also if the versions of either are not known.
fn can_use(library: &Binary, plugin: &Binary) -> bool {
    let taken = interfaces(library);
    let offered = interfaces(plugin);
    taken.is_empty() || offered.is_empty() || !taken.is_disjoint(&offered)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn library(path: &str, strings: &str) -> Tar {
        let name = path.rsplit('/').next().unwrap();
        Tar::new().file(
            path,
            ElfFile::library(name).payload(strings.as_bytes()).bytes(),
        )
    }

    #[test]
    fn wants_a_plugin_that_is_found_and_fits() {
        let rccl = || {
            let files = library(
                "opt/rocm-6.4/lib/librccl.so.1",
                "ncclNetPlugin_v8\0ncclNetPlugin_v7\0",
            );
            Case::new().python().files(files).nodes(2)
        };
        let slingshot = || rccl().site("advice.multi_node.network_plugin = 'load aws-ofi-rccl'");
        let with_plugin = |path, strings| slingshot().files(library(path, strings));
        slingshot().hits(&RULE, Warning, "load aws-ofi-rccl");
        slingshot().nodes(1).spares(&RULE);
        with_plugin("lib64/librccl-net.so", "ncclNetPlugin_v7\0").spares(&RULE);
        with_plugin("lib64/librccl-net.so", "ncclNetPlugin_v10\0").hits(
            &RULE,
            Warning,
            "offers 10",
        );
        with_plugin("opt/ofi/libnccl-net.so", "").hits(
            &RULE,
            Warning,
            "add /opt/ofi to LD_LIBRARY_PATH",
        );
        rccl().hits(&RULE, Note, "InfiniBand");
        rccl()
            .files(library("lib64/libibverbs.so.1", ""))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
