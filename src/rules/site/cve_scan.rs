use crate::analysis::context::Context;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "site-cve-scan",
    severity: Severity::Note,
    reads: Reads::Always,
    repairs: Repairs::None,
    summary: "The site scans images for vulnerabilities, which sifready does not",
    docs: "\
The site refuses an image in which its scanner finds a critical CVE, and `ready` says nothing about that. The printed
commands have a check by Grype, on an archive where it can be, because scanners read that many times faster than a SIF. Scanners
disagree, so the site's own result may differ.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    if !context.site.advice.scans_for_cves || context.image.is_wheels() {
        return Vec::new();
    }
    let message = format!(
        "{} refuses an image with a critical security flaw (CVE), and sifready does not look for those",
        context.site.title()
    );
    vec![Fault::new("CVE", message).advice("run the printed check with grype before the upload")]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_check_comes_before_the_submission() {
        let case = Case::new().site("[advice]\ncve_scan = true\nbefore = ['submit {image}']");
        case.hits(&RULE, Note, "does not look for those");
        let expected = [
            "grype docker-archive:image-scan.tar --fail-on critical",
            "submit image.sif",
        ];
        let printed = case.printed();
        assert!(printed[0].contains("image.tar -o image-scan.tar"));
        assert_eq!(printed[1..3], expected);
        Case::new().site("").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
