//! The names under which workflow engines look for an image in their cache.

use crate::analysis::workload::Workflow;

/// `address` is what the pipeline has for the container, such as `docker://rocm/jax:0.4.30`.
pub fn cache_name(engine: Workflow, address: &str) -> String {
    match engine {
        // The address counts letter for letter.
        Workflow::Snakemake => format!("{:x}.simg", md5::compute(address)),
        Workflow::Nextflow => nextflow_name(address),
    }
}

/// Without the scheme, and with hyphens for colons and slashes. An address that names a `.sif` keeps that ending.
fn nextflow_name(address: &str) -> String {
    let name = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (stem, ending) = if name.contains(".sif:") {
        (name.replace(".sif:", "-"), "sif")
    } else if let Some(stem) = name.strip_suffix(".sif") {
        (stem.to_owned(), "sif")
    } else {
        (name.to_owned(), "img")
    };
    format!("{}.{ending}", stem.replace([':', '/'], "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nextflow_keeps_all_but_colons_and_slashes() {
        for (address, name) in [
            (
                "docker://quay.io/bio/bwa:0.7--h1",
                "quay.io-bio-bwa-0.7--h1.img",
            ),
            ("docker://ubuntu@sha256:ab", "ubuntu@sha256-ab.img"),
            ("https://depot.example/tool.sif", "depot.example-tool.sif"),
            ("oras://host/tool.sif:1", "host-tool-1.sif"),
        ] {
            assert_eq!(cache_name(Workflow::Nextflow, address), name);
        }
    }
}
