use crate::analysis::context::Context;
use crate::analysis::fakeroot::glibc_that_fakeroot_lacks;
use crate::analysis::image_libc::image_libc;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "site-fakeroot",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The host's fakeroot cannot run %post on the image's old glibc",
    docs: "\
For a user without subordinate ids, Apptainer runs `%post` under the host's `fakeroot`, inside the image. That program
needs the host's glibc, so the build fails on an older one. `sifready fix --run` builds without it, and so does the command
that is printed for a repaired definition file. That works unless `%post` changes a file's owner. Where the host's glibc
is unknown this is a note.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let (Some(needed), Some(libc)) = (glibc_that_fakeroot_lacks(context), image_libc(context))
    else {
        return Vec::new();
    };
    let is_known = context.site.glibc.is_some();
    let verb = if is_known { "needs" } else { "may need" };
    let message = format!(
        "%post runs under the cluster's fakeroot program, which {verb} glibc {needed}, and the image has {libc}"
    );
    let fault = Fault::new("%post", message)
        .severity_if(Severity::Note, !is_known)
        .effect(format!("unless /etc/subuid lists you, the build fails with \"faked: version `GLIBC_{needed}' not found\""))
        .advice("build with `sifready fix --run` or `apptainer build --ignore-fakeroot-command`, or from a newer base image");
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_a_post_on_an_older_glibc() {
        let case = |section, site| Case::new().python().definition(section).site(site);
        case("%post\nmake", "glibc = '2.36'").hits(&RULE, Warning, "needs glibc 2.34");
        case("%post\nmake", "").hits(&RULE, Note, "may need");
        case("%post\nmake", "glibc = '2.31'").spares(&RULE);
        case("%post\nmake", "glibc = '2.36'\nruntime = 'singularity-ce'").spares(&RULE);
        case("%labels\na b", "glibc = '2.36'").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
