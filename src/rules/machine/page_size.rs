use std::cmp::Reverse;

use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::index::Binary;
use crate::analysis::loading::Loading;
use crate::analysis::python::imports::Imports;
use crate::analysis::python::packages::Package;
use crate::cluster::page_size::PageSize;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "machine-page-size",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A file was built for smaller memory pages than the host's",
    docs: "\
A container runs on the host's kernel, and arm64 clusters such as those with Grace Hopper often use pages of 64 KiB.
The memory allocator jemalloc, which many Rust programs and some wheels have built in, refuses a larger page than it was
built for. A file whose segments were linked 4 KiB apart cannot be mapped there either.

The size is the profile's `page_size`, or comes from a kernel name such as `5.14.21-64kb`. Where it is not known, a
jemalloc for 4 KiB pages is a note.",
    check,
};

/// The largest that arm64 and POWER kernels use.
const LARGEST: PageSize = PageSize(64 << 10);

/// What ties a file to small pages.
#[derive(Clone, Copy)]
enum Cause {
    Jemalloc,
    Segments,
}

/// A file that does not work with the site's pages.
struct Misfit<'c> {
    binary: &'c Binary,
    built_for: PageSize,
    demand: Demand,
}

fn check(context: &Context) -> Vec<Fault> {
    match context.site.page_size() {
        Some(PageSize::SMALLEST) => Vec::new(),
        Some(page) => [Cause::Jemalloc, Cause::Segments]
            .into_iter()
            .filter_map(|cause| fault(context, cause, page))
            .collect(),
        None => Vec::from_iter(fault(context, Cause::Jemalloc, LARGEST)),
    }
}

/// Returns the loaded files that this cause keeps from working with such pages, the most needed first.
fn misfits<'c>(context: &'c Context, cause: Cause, page: PageSize) -> Vec<Misfit<'c>> {
    let mut misfits = Vec::new();
    for (binary, _) in Loading::of(context).loaded.values() {
        let elf = &binary.elf;
        let (limit, is_certain) = match cause {
            // A library may have other allocators, and use jemalloc only for some of its work.
            Cause::Jemalloc => (
                elf.pages.of_jemalloc,
                elf.soname.is_none() || elf.is_python_extension,
            ),
            Cause::Segments => (
                elf.pages.declared,
                elf.pages.mappable.is_some_and(|largest| largest < page.0),
            ),
        };
        if let Some(built_for) = limit.map(PageSize).filter(|limit| *limit < page) {
            let most = if is_certain {
                Demand::Certain
            } else {
                Demand::Likely
            };
            let demand = demand_of(context, binary).min(most);
            misfits.push(Misfit {
                binary,
                built_for,
                demand,
            });
        }
    }
    misfits.sort_by_key(|misfit| Reverse(misfit.demand));
    misfits
}

/// How much it matters that a file works. The base system's programs count only where a command starts them.
fn demand_of(context: &Context, binary: &Binary) -> Demand {
    let demand = Loading::of(context).demand_of(binary);
    let is_of_the_base = binary.path.starts_with("/bin") || binary.path.starts_with("/sbin");
    if is_of_the_base && demand < Demand::Certain {
        return Demand::Optional;
    }
    let is_opened = |module: &&Binary| {
        Imports::of(context)
            .pythons
            .iter()
            .any(|python| python.observed.opened.contains(&module.id))
    };
    let mut owners = Package::all(context)
        .iter()
        .filter(|package| package.binaries.iter().any(|own| own.id == binary.id));
    let is_imported = owners.any(|package| package.entry_points().iter().any(is_opened));
    if is_imported {
        demand.max(Demand::Likely)
    } else {
        demand
    }
}

fn fault(context: &Context, cause: Cause, page: PageSize) -> Option<Fault> {
    let misfits = misfits(context, cause, page);
    let first = misfits.first()?;
    let path = &first.binary.path;
    let (what, effect, cure) = match cause {
        Cause::Jemalloc => (
            "has a jemalloc that was built",
            "it stops with \"<jemalloc>: Unsupported system page size\"",
            "build it with JEMALLOC_SYS_WITH_LG_PAGE=16 (Rust) or jemalloc's --with-lg-page=16",
        ),
        Cause::Segments => (
            "was linked",
            "it crashes as it starts, or the loader says that a load command is \"not page-aligned\"",
            "link it with -Wl,-z,max-page-size=65536",
        ),
    };
    let is_known = context.site.page_size().is_some();
    let host = if is_known {
        format!("those of {} are {page}", context.site.title())
    } else {
        format!("many arm64 clusters have {page}")
    };
    let message = format!(
        "{} {what} for memory pages of {}, and {host}",
        path.display(),
        first.built_for
    );
    let mut fault = Fault::in_file(path, message).effect(effect);
    if misfits.len() > 1 {
        let others = misfits[1..]
            .iter()
            .map(|misfit| misfit.binary.path.display());
        fault = fault.detail(format!("the same holds for {}", list(others, 4)));
    }
    Some(if is_known {
        fault
            .severity(first.demand.severity())
            .advice(format!("use a later release, or {cure}"))
    } else {
        fault.severity(Severity::Note).advice(
            "put what `getconf PAGESIZE` prints on a compute node into the profile's `page_size`",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::elf::jemalloc::tests::check_for;
    use crate::testing::*;

    fn running(program: Vec<u8>, site: &str) -> Case {
        Case::new()
            .architecture("arm64")
            .files(Tar::new().program("opt/tool", program))
            .command("/opt/tool")
            .site(site)
    }

    fn arm64() -> Vec<u8> {
        ElfFile::program().machine(183).bytes()
    }

    /// A program whose one segment has this offset from its address, and this alignment.
    fn linked(shift: u64, alignment: u64) -> Vec<u8> {
        const LOAD_HEADER: usize = 64 + 56;
        let mut bytes = arm64();
        bytes[LOAD_HEADER + 8..][..8].copy_from_slice(&0_u64.to_le_bytes());
        let address = u64::from_le_bytes(bytes[LOAD_HEADER + 16..][..8].try_into().unwrap());
        // A second segment takes the place of the unused header of the interpreter.
        let second = [
            1,
            0,
            (address & !0xffff) + 0x10_0000 + shift,
            0,
            16,
            16,
            alignment,
        ];
        bytes[64..][..56].copy_from_slice(second.map(u64::to_le_bytes).as_flattened());
        bytes[LOAD_HEADER + 48..][..8].copy_from_slice(&alignment.to_le_bytes());
        bytes
    }

    #[test]
    fn jemalloc_takes_pages_up_to_its_own() {
        let built_for = |page| {
            let mut bytes = linked(0, 65536);
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            [bytes, check_for(page)].concat()
        };
        running(built_for(4096), "page_size = 65536").hits(&RULE, Error, "pages of 4 KiB");
        running(built_for(16384), "kernel = '6.8.0-nvidia-64k'").hits(&RULE, Error, "are 64 KiB");
        running(built_for(4096), "").hits(&RULE, Note, "getconf PAGESIZE");
        running(built_for(65536), "page_size = '64K'").spares(&RULE);
        running(built_for(4096), "page_size = 4096\nkernel = '6.8.0-64k'").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn segments_must_fit_the_pages() {
        running(linked(4096, 4096), "page_size = 65536").hits(&RULE, Error, "was linked");
        running(linked(0, 4096), "page_size = 65536").hits(&RULE, Warning, "was linked");
        running(linked(0, 65536), "page_size = 65536").spares(&RULE);
        running(linked(4096, 4096), "").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
