use crate::analysis::context::Context;
use crate::analysis::mpi::launch::{LaunchObstacle, MpiLaunch, obstacles};
use crate::analysis::mpi::usage::{MpiUse, Pin};
use crate::cluster::mpi::MpiFamily;
use crate::formats::shell::quote::quote_if_needed;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "mpi-host-mismatch",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The host's MPI cannot replace the image's",
    docs: "\
On a Cray only the host's MPI reaches the fast network, so sites bind it over the image's. That fails for Open MPI
in place of an MPICH, for Debian's name `libmpich.so.12`, for a program whose RPATH leads to the image's copy, and for
an image whose glibc is older than the host's. In the first three cases the image's MPI stays, without a word. The
printed command then uses the image's MPI.

It is judged with `--nodes`, where the profile has `mpi`. At a site that is no Cray and has no recipe for binding,
it is a note.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let site = context.site;
    let (Some(launch), Some(used), Some(host)) =
        (MpiLaunch::of(context), MpiUse::of(context), site.mpi)
    else {
        return Vec::new();
    };
    let mut causes = Vec::new();
    let mut remedies = Vec::new();
    for obstacle in obstacles(context, used) {
        causes.push(cause(&obstacle, used));
        remedies.push(remedy(&obstacle, used, host));
    }
    let Some((first, others)) = causes.split_first() else {
        return Vec::new();
    };
    let message = format!(
        "{}'s {host} cannot replace the image's {}: {first}",
        site.title(),
        used.title(context)
    );
    let effect = match launch {
        MpiLaunch::HostMpi => "the job fails as it starts",
        MpiLaunch::OwnMpi(_) => {
            "the job runs on the image's own MPI, and may get a fraction of the network's speed"
        }
    };
    let expects_binding =
        host == MpiFamily::CrayMpich || !site.advice.multi_node.host_mpi.is_empty();
    let mut fault = Fault::new(used.soname, message)
        .severity_if(Severity::Note, !expects_binding)
        .effect(effect)
        .details(others.iter().map(|cause| format!("also, {cause}")))
        .advice(remedies.join("; and "));
    if let Some(user) = &used.user {
        fault = fault.brought_by(user);
    }
    vec![fault]
}

fn user_name(used: &MpiUse) -> String {
    match &used.user {
        Some(path) => quote_if_needed(&path.to_string_lossy()),
        None => "PROGRAM".to_owned(),
    }
}

fn cause(obstacle: &LaunchObstacle, used: &MpiUse) -> String {
    let user = user_name(used);
    match obstacle {
        LaunchObstacle::OtherFamily => {
            "a program that is built for one cannot run with the other".to_owned()
        }
        LaunchObstacle::Soname { hosts } => format!(
            "programs ask for it as {}, and the host's is {hosts}",
            used.soname
        ),
        LaunchObstacle::Pinned(Pin::Rpath) => {
            format!(
                "the search path that is built into {user} (its RPATH) leads to the image's copy first"
            )
        }
        LaunchObstacle::Pinned(Pin::Mpi4py) => {
            "mpi4py looks in its own environment first".to_owned()
        }
        LaunchObstacle::OlderGlibc { image, host } => {
            format!("the host's was built for glibc {host}, and the image has {image}")
        }
    }
}

fn remedy(obstacle: &LaunchObstacle, used: &MpiUse, host: MpiFamily) -> String {
    let user = user_name(used);
    match obstacle {
        LaunchObstacle::OtherFamily if host.is_like_mpich() => {
            "build the programs with MPICH".to_owned()
        }
        LaunchObstacle::OtherFamily => "build the programs with Open MPI".to_owned(),
        // Only Debian's name stands for the same interface.
        LaunchObstacle::Soname { hosts } if used.soname.starts_with("libmpich.") => {
            format!(
                "build with MPICH's own release, or run `patchelf --replace-needed {} {hosts} {user}`",
                used.soname
            )
        }
        LaunchObstacle::Soname { hosts } => format!("build the programs against {hosts}"),
        LaunchObstacle::Pinned(Pin::Rpath) => {
            format!(
                "let LD_LIBRARY_PATH come before that path, with `patchelf --set-rpath \"$(patchelf --print-rpath {user})\" {user}`"
            )
        }
        LaunchObstacle::Pinned(Pin::Mpi4py) => format!(
            "pass --set-env MPI4PY_LIBMPI={} to `sifready fix`",
            used.soname
        ),
        LaunchObstacle::OlderGlibc { host, .. } => {
            format!("use a base image with glibc {host} or later")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mpi::*;
    use crate::testing::*;

    #[test]
    fn each_thing_that_keeps_the_images_mpi() {
        let at_cray = |case: Case| case.site(CRAY_SITE).nodes(2);
        let mpich = || with_mpi("libmpi.so.12", MPICH);
        at_cray(with_mpi("libmpi.so.40", OPEN_MPI)).hits(&RULE, Warning, "Open MPI 5.0.7");
        at_cray(with_mpi("libmpich.so.12", MPICH)).hits(
            &RULE,
            Warning,
            "--replace-needed libmpich.so.12 libmpi.so.12",
        );
        let linked = |program: ElfFile| {
            at_cray(mpich()).files(Tar::new().program("usr/bin/solver", program.bytes()))
        };
        linked(solver("libmpi.so.12").rpath("/lib64")).hits(
            &RULE,
            Warning,
            "/usr/bin/solver (its RPATH)",
        );
        linked(solver("libmpi.so.12").runpath("/lib64")).spares(&RULE);
        let with_glibc = |version: &str| {
            mpich()
                .nodes(2)
                .site(&format!("glibc = '{version}'\n{CRAY_SITE}"))
        };
        with_glibc("2.38").hits(&RULE, Warning, "glibc 2.38, and the image has 2.28");
        with_glibc("2.28").spares(&RULE);
        with_mpi("libmpi.so.40", OPEN_MPI)
            .site(CRAY_SITE)
            .spares(&RULE);
        mpich()
            .nodes(2)
            .site("mpi = 'openmpi/4.1.6-intel'")
            .hits(&RULE, Note, "with Open MPI");
        assert_snapshot(&RULE);
    }

    #[test]
    fn mpi4py_counts_by_the_module_that_finds_its_library() {
        let mpi4py = Dist::new("mpi4py", "4.1.0")
            .text("mpi4py/_mpiabi.py", "")
            .binary(
                "mpi4py/MPI.mpich.so",
                &ElfFile::module().needs("libmpi.so.12"),
            )
            .binary(
                "mpi4py/MPI.openmpi.so",
                &ElfFile::module().needs("libmpi.so.40"),
            );
        let case = |soname: &str| {
            let library = Tar::new().file(
                &format!("usr/local/lib/{soname}"),
                ElfFile::library(soname).bytes(),
            );
            Case::new()
                .python()
                .package(mpi4py.clone())
                .files(library)
                .site(CRAY_SITE)
                .nodes(2)
        };
        case("libmpi.so.40").hits(&RULE, Warning, "Open MPI");
        case("libmpi.so.12").hits(&RULE, Warning, "MPI4PY_LIBMPI=libmpi.so.12");
        case("libmpi.so.12")
            .env(&["MPI4PY_LIBMPI=libmpi.so.12"])
            .spares(&RULE);
        case("libz.so.1").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
