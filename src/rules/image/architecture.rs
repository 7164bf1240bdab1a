use crate::analysis::context::Context;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "image-architecture",
    severity: Severity::Error,
    reads: Reads::Config,
    phase: Phase::Files,
    summary: "The image is built for another processor than the site's",
    docs: "\
An image built on an ARM Mac is arm64 unless `--platform linux/amd64` was given. The runtimes convert it without
a warning, and it then fails on the cluster. Both the config and the image's own shell are compared.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let Some(stated) = context.image.architecture() else {
        return Vec::new();
    };
    let real = context
        .image
        .architecture_of_programs()
        .filter(|real| real.elf_machine != stated.elf_machine);
    let runs_32_bit = |found: &str, site: &str| (found, site) == ("386", "amd64");
    let wrong = context.site.architecture.and_then(|site| {
        Some((
            site,
            real.into_iter()
                .chain([stated])
                .find(|found| found.oci != site.oci && !runs_32_bit(found.oci, site.oci))?,
        ))
    });
    let fault = match (wrong, real) {
        (Some((site, found)), _) => Fault::new(
            "architecture",
            format!(
                "the image is for {found}, and {} is {site}",
                context.site.title()
            ),
        )
        .effect("the runtime refuses the SIF, or its programs fail with \"exec format error\"")
        .advice(format!(
            "build it again with `docker build --platform linux/{}`",
            site.oci
        )),
        (None, Some(real)) => Fault::new(
            "architecture",
            format!("the config says {stated}, but the programs are for {real}"),
        )
        .severity(Severity::Warning),
        (None, None) => return Vec::new(),
    };
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn compares_config_and_programs_with_the_site() {
        let arm_shell = || Tar::new().program("bin/sh", ElfFile::program().machine(183).bytes());
        Case::new()
            .architecture("arm64")
            .site("architecture = 'x86_64'")
            .hits(&RULE, Error, "arm64");
        Case::new()
            .files(arm_shell())
            .site("architecture = 'amd64'")
            .hits(&RULE, Error, "aarch64");
        Case::new()
            .architecture("arm64")
            .hits(&RULE, Warning, "the config says");
        Case::new()
            .architecture("arm64")
            .files(arm_shell())
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
