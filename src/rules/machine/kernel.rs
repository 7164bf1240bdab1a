use crate::analysis::context::Context;
use crate::analysis::image_libc::image_libc;
use crate::analysis::index::Binary;
use crate::analysis::linker::Via;
use crate::analysis::loading::Loading;
use crate::common::text::list;
use crate::common::version::Version;
use crate::formats::shell::quote::quote_if_needed;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "machine-kernel",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A file says that it needs a newer Linux kernel",
    docs: "\
A container runs on the host's kernel. Before glibc 2.36 the loader passes over a library whose ABI note names a
newer one, and then says that the file does not exist; the C library itself stops with \"kernel too old\". Later
releases load it all the same, and only a system call may be missing, so there it is a note. So it is for a
program's own note, which the loader never reads.",
    check,
};

/// The release of glibc that stopped comparing kernel versions.
const IGNORES_THE_NOTE: [u32; 2] = [2, 36];

fn check(context: &Context) -> Vec<Fault> {
    let Some(kernel) = &context.site.kernel else {
        return Vec::new();
    };
    let mut files = Vec::new();
    for (binary, via) in Loading::of(context).loaded.values() {
        if let Some(needed) = binary
            .elf
            .notes
            .kernel
            .map(|parts| Version::from_parts(&parts))
            && needed > *kernel
        {
            files.push((severity(context, binary, *via), binary, needed));
        }
    }
    files.sort_by_key(|(severity, ..)| std::cmp::Reverse(*severity));
    let Some((severity, first, needed)) = files.first() else {
        return Vec::new();
    };
    let message = format!(
        "{} {} Linux {needed}, and the kernel of {} is {kernel}",
        list(files.iter().map(|(_, binary, _)| binary.path.display()), 2),
        if files.len() == 1 { "needs" } else { "need" },
        context.site.title()
    );
    let fault = Fault::in_file(&first.path, message).severity(*severity);
    let is_the_c_library = |binary: &Binary| binary.elf.soname.as_deref() == Some("libc.so.6");
    if *severity == Severity::Note {
        return vec![fault.effect("a system call that it uses may be missing")];
    }
    if first.elf.needed.is_empty() && first.elf.soname.is_none()
        || files.iter().any(|(_, file, _)| is_the_c_library(file))
    {
        return vec![
            fault
                .effect("it stops with \"FATAL: kernel too old\"")
                .advice("use an older base image or build"),
        ];
    }
    let path = quote_if_needed(&first.path.to_string_lossy());
    let fault = fault
        .effect("it counts as missing, and what uses it fails with \"cannot open shared object file\"")
        .advice(format!("use an older build or, if it needs no newer system call, `strip --remove-section=.note.ABI-tag {path}`"));
    vec![fault]
}

fn severity(context: &Context, binary: &Binary, via: Via) -> Severity {
    let demanded = Loading::of(context).demand_of(binary).severity();
    let elf = &binary.elf;
    if via == Via::Opened && elf.interpreter.is_some() {
        return Severity::Note;
    }
    // A static program has its own C library, whose release is not known.
    if elf.needed.is_empty() && elf.soname.is_none() {
        return demanded.min(Severity::Warning);
    }
    match image_libc(context).and_then(|libc| libc.glibc_version()) {
        Some(glibc) if *glibc < Version::from_parts(&IGNORES_THE_NOTE) => demanded,
        _ => Severity::Note,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_an_older_loader_refuses_the_library() {
        let case = |kernel: &str| {
            let qt = with_note(ElfFile::library("libQt5Core.so.5"), 1, [0, 3, 17, 0]);
            let files = Tar::new().file("lib64/libQt5Core.so.5", qt).program(
                "opt/viewer",
                ElfFile::program()
                    .dynamic()
                    .needs("libQt5Core.so.5")
                    .bytes(),
            );
            Case::new()
                .python()
                .files(files)
                .config("Cmd", json!(["/opt/viewer"]))
                .site(&format!("kernel = '{kernel}'"))
        };
        case("3.10.0-1160.el7.x86_64").hits(&RULE, Error, "needs Linux 3.17.0");
        case("3.17").spares(&RULE);
        let newer = ElfFile::library("libc.so.6").defines("GLIBC_2.36");
        case("3.10")
            .files(Tar::new().file("lib64/libc.so.6", newer.bytes()))
            .hits(&RULE, Note, "system call");
        assert_snapshot(&RULE);
    }
}
