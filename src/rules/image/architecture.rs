use crate::analysis::context::Context;
use crate::formats::oci::platform::Architecture;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "image-architecture",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::None,
    summary: "The image is built for another processor than the site's",
    docs: "\
An image built on an ARM Mac is arm64 unless `--platform linux/amd64` was given. The runtimes convert it without
a warning, and it then fails on the cluster. Both the config and the image's own shell are compared.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let Some(of_config) = context.image.architecture() else {
        return Vec::new();
    };
    // This is `None` if the programs agree with the config.
    let of_programs = context
        .image
        .architecture_of_programs()
        .filter(|of_programs| of_programs.elf_machine != of_config.elf_machine);

    if let Some(of_site) = context.site.architecture {
        for of_image in of_programs.into_iter().chain([of_config]) {
            if !runs_on(of_image, of_site) {
                return vec![wrong_for_the_site(context, of_image, of_site)];
            }
        }
    }

    let Some(of_programs) = of_programs else {
        return Vec::new();
    };
    let message = format!(
        "the image says that it is for {of_config}, but its programs are for {of_programs}"
    );
    vec![Fault::new("architecture", message).severity(Severity::Warning)]
}

fn runs_on(image: &Architecture, site: &Architecture) -> bool {
    image.oci == site.oci || (image.oci == "386" && site.oci == "amd64")
}

fn wrong_for_the_site(context: &Context, of_image: &Architecture, of_site: &Architecture) -> Fault {
    let site = context.site.title();
    let message = format!("the image is for {of_image}, and {site} is {of_site}");
    Fault::new("architecture", message)
        .effect("the runtime refuses the SIF, or its programs fail with \"exec format error\"")
        .advice(format!(
            "build it again with `docker build --platform linux/{}`",
            of_site.oci
        ))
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
            .hits(&RULE, Warning, "the image says");
        Case::new()
            .architecture("arm64")
            .files(arm_shell())
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
