use crate::analysis::context::Context;
use crate::cluster::site::BuildMethod;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "site-build",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Files),
    summary: "The site's way of building refuses this definition file, or this SIF as a base",
    docs: "\
Where a site builds with proot, as LUMI does, a definition file cannot have `%pre` or `%setup`. `fix` then writes its
repairs into a copy of the base, and not into `%setup`.

Where a user has one id, as on Frontier, a SIF with any owner but root cannot be a `localimage` base. `fix` gives every
file of a SIF to root. That changes nothing for a job, which runs as you. For a SIF that is no base it is a note.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    match context.site.build {
        Some(BuildMethod::Proot) => Vec::from_iter(host_sections(context)),
        Some(BuildMethod::OneId) => Vec::from_iter(other_owners(context)),
        None => Vec::new(),
    }
}

/// Reports a `%pre` or `%setup` of the user's own, which proot refuses.
fn host_sections(context: &Context) -> Option<Fault> {
    let mut own = context.image.definition.clone()?;
    own.clear_block();
    let section = ["pre", "setup"]
        .into_iter()
        .find(|name| own.has_section(name))?;
    let fault = Fault::new(
        format!("%{section}"),
        format!(
            "{} builds with proot, which refuses %{section}",
            context.site.title()
        ),
    )
    .effect("the build fails there")
    .advice("do that step with %files or %post, or build on another machine");
    Some(fault)
}

/// Reports files that are not root's, which a user with one id cannot unpack from a SIF.
fn other_owners(context: &Context) -> Option<Fault> {
    if context.output.keeps_layers || !context.rootfs.has_other_owners() {
        return None;
    }
    let fault = Fault::new(
        "owner",
        format!(
            "some files do not belong to root, so the image cannot be the base of a build at {}",
            context.site.title()
        ),
    )
    .severity_if(Severity::Note, context.image.definition.is_none())
    .effect("the build fails with \"failed to change uid and gids\"")
    .fix(
        "give every file to root, so that it can be the base of a build",
        [Edit::GiveAllToRoot],
    );
    Some(fault)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn proot_refuses_what_runs_on_the_host() {
        let case = |sections| Case::new().site("build = 'proot'").definition(sections);
        case("%setup\n touch x\n").hits(&RULE, Warning, "refuses %setup");
        case("%post\n touch x\n").spares(&RULE);
        Case::new().definition("%setup\n touch x\n").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_sif_for_a_user_with_one_id_is_all_roots() {
        let offers = |profile| {
            let (job, image) = Case::new()
                .site(profile)
                .files(Tar::new().file("opt/a", "").owner(7))
                .read();
            job.engine
                .offers_of(
                    &job.engine.context(&image, Some(crate::OutputFormat::Sif)),
                    &[RULE.id],
                )
                .len()
        };
        assert_eq!((offers("build = 'one-id'"), offers("")), (1, 0));
    }
}
