use std::path::PathBuf;

use super::other_vendor::built_for_the_other_vendor;
use crate::analysis::context::Context;
use crate::analysis::gpu::carriers::{Carrier, runs};
use crate::analysis::gpu::side_files::{Library, SideFiles, gpus_as_seen, named_folder};
use crate::analysis::index::Binary;
use crate::analysis::loading::Loading;
use crate::analysis::slim::kept_gpus::KeptGpus;
use crate::analysis::startup::environment::Environment;
use crate::cluster::gpu::Gpu;
use crate::cluster::vendor::Vendor;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "gpu-no-code",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "The GPU code does not cover the target's GPUs",
    docs: "\
The targets embedded in each binary are compared with `--gpu` or the site's GPUs, with AMD's generic targets,
`HSA_OVERRIDE_GFX_VERSION` and NVIDIA's PTX understood. Code for none of the GPUs is an error; for only some of
them, a warning. Each file of a JAX plugin is judged. In other packages the largest file with GPU code decides,
because they ship small libraries for single architectures. A tool that a package bundles and no import loads is
not judged.

ROCm keeps much of its code in side files. rocBLAS, hipBLASLt, hipSPARSELt, AOTriton and MIOpen are judged by the
names of theirs, and a `.kpack` archive by its table. Where there is code whose targets cannot be read, a note
says so.

Everything that lacks the same GPUs is one finding. So is everything that was built for the other vendor, which is
only a note where other software serves the site's GPUs.",
    check,
};

const LAUNCH_FAILS: &str = "kernels fail to launch on those GPUs, with \"no binary for GPU\" or \"no kernel image is available\"";
const LISTED_DETAILS: usize = 8;

/// A package, library or set of side files, with the site's GPUs that it has no code for.
struct Gap {
    subject: String,
    title: String,
    file: PathBuf,
    lacking: Vec<Gpu>,
    severity: Severity,
    effect: &'static str,
    /// What it does have.
    detail: String,
}

fn check(context: &Context) -> Vec<Fault> {
    let gpus = gpus_as_seen(context);
    if gpus.is_empty() {
        return Vec::new();
    }
    let mut gaps = Vec::new();
    for carrier in Carrier::all(context) {
        gaps.extend(gap_in_binaries(context, carrier, &gpus));
    }
    // What `--slim` left out has a rule of its own.
    let mut not_slimmed_away = gpus.clone();
    not_slimmed_away.retain(|gpu| !KeptGpus::of(context).leaves_out(gpu));
    for files in side_files_in_use(context, &gpus) {
        gaps.extend(gap_in_side_files(files, &not_slimmed_away));
    }
    gaps.extend(rocblas_without_its_files(context, &gpus));
    let mut faults = Vec::from_iter(built_for_the_other_vendor(context, &gpus));
    faults.extend(grouped_by_cause(gaps).iter().map(|group| fault(group)));
    faults.extend(unknown_targets(context, &gpus));
    faults
}

fn gap_in_binaries(context: &Context, carrier: &Carrier, gpus: &[Gpu]) -> Option<Gap> {
    let deciding = carrier.deciding_binaries(gpus);
    let without_code_for = |gpu: &Gpu| deciding.iter().find(|binary| !runs(gpu, binary));
    let mut lacking = gpus.to_vec();
    lacking.retain(|gpu| without_code_for(gpu).is_some());
    let binary = without_code_for(lacking.first()?)?;
    let runs_somewhere = |binary: &Binary| gpus.iter().any(|gpu| runs(gpu, binary));
    let has_some_code = lacking.len() < gpus.len()
        || (!carrier.is_jax() && carrier.binaries.iter().any(runs_somewhere));
    let mut severity = carrier.demand(context).severity();
    if has_some_code {
        severity = severity.min(Severity::Warning);
    }
    let targets = list(&binary.elf.gpu.targets, 16);
    Some(Gap {
        subject: carrier.name.clone(),
        title: carrier.title.clone(),
        file: binary.path.clone(),
        lacking,
        severity,
        effect: LAUNCH_FAILS,
        detail: format!("{} has: {targets}", binary.path.file_name()?.display()),
    })
}

/// Of several copies of a library's files, those that a variable names or that lie by a loaded copy of the library.
fn side_files_in_use<'c>(context: &'c Context, gpus: &[Gpu]) -> Vec<&'c SideFiles> {
    if gpus.iter().all(|gpu| gpu.vendor() != Vendor::Amd) {
        return Vec::new();
    }
    let all = SideFiles::all(context);
    let is_read: Vec<bool> = all.iter().map(|files| is_read(context, files)).collect();
    let mut libraries_read = Vec::new();
    for (files, _) in all.iter().zip(&is_read).filter(|(_, is_read)| **is_read) {
        libraries_read.push(&files.library.name);
    }
    let mut in_use = Vec::new();
    for (files, is_read) in all.iter().zip(is_read) {
        if is_read || !libraries_read.contains(&&files.library.name) {
            in_use.push(files);
        }
    }
    in_use
}

fn is_read(context: &Context, files: &SideFiles) -> bool {
    if let Some(folder) = named_folder(context, files.library) {
        return folder == files.folder;
    }
    let Some(library) = &files.library.file else {
        return true;
    };
    let prefix = files.prefix();
    let from_prefix = Loading::of(context).loaded.range(prefix.to_owned()..);
    from_prefix
        .take_while(|(path, _)| path.starts_with(prefix))
        .filter_map(|(path, _)| path.file_name()?.to_str())
        .any(|name| name.starts_with(library))
}

fn gap_in_side_files(files: &SideFiles, gpus: &[Gpu]) -> Option<Gap> {
    let mut lacking = gpus.to_vec();
    lacking.retain(|gpu| gpu.vendor() == Vendor::Amd && files.supports(gpu) == Some(false));
    if lacking.is_empty() {
        return None;
    }
    let library = files.library;
    let mut severity = library.without;
    if lacking.iter().any(|gpu| library.is_made_for(gpu)) {
        lacking.retain(|gpu| library.is_made_for(gpu));
    } else {
        severity = Severity::Note;
    }
    if lacking.len() < gpus.len() {
        severity = severity.min(Severity::Warning);
    }
    let targets = files.targets();
    let has = if targets.is_empty() {
        "none".to_owned()
    } else {
        list(&targets, 16)
    };
    Some(Gap {
        subject: files.folder.display().to_string(),
        title: files.title.clone(),
        file: files.folder.clone(),
        lacking,
        severity,
        effect: &library.effect,
        detail: format!(
            "{}'s kernel files in {} are for: {has}",
            files.title,
            files.folder.display()
        ),
    })
}

/// Those who copy only the libraries into a smaller image leave these behind.
fn rocblas_without_its_files(context: &Context, gpus: &[Gpu]) -> Option<Gap> {
    let mut loaded = Loading::of(context)
        .loaded
        .values()
        .map(|(binary, _)| binary);
    let rocblas = loaded.find(|binary| {
        binary
            .elf
            .banner
            .as_ref()
            .is_some_and(|banner| banner.reads_tensile_files)
    })?;
    let library = Library::named("rocBLAS")?;
    let has_files = SideFiles::all(context)
        .iter()
        .any(|files| files.library.name == library.name);
    let is_told_where = Environment::of(context)
        .get(library.variable.as_ref()?)
        .is_some();
    let mut lacking = gpus.to_vec();
    lacking.retain(|gpu| gpu.vendor() == Vendor::Amd);
    if has_files || is_told_where || lacking.is_empty() {
        return None;
    }
    Some(Gap {
        subject: rocblas.path.display().to_string(),
        title: library.name.clone(),
        file: rocblas.path.clone(),
        lacking,
        severity: library.without,
        effect: &library.effect,
        detail: format!(
            "there is no rocblas/library folder beside {}",
            rocblas.path.display()
        ),
    })
}

/// One build left out these GPUs, whatever number of files show it. The gravest of a group comes first.
fn grouped_by_cause(mut gaps: Vec<Gap>) -> Vec<Vec<Gap>> {
    gaps.sort_by_key(|gap| std::cmp::Reverse(gap.severity));
    let mut groups: Vec<Vec<Gap>> = Vec::new();
    for gap in gaps {
        match groups
            .iter_mut()
            .find(|group| group[0].lacking == gap.lacking)
        {
            Some(group) => group.push(gap),
            None => groups.push(vec![gap]),
        }
    }
    groups
}

fn fault(group: &[Gap]) -> Fault {
    let first = &group[0];
    let titles = list(group.iter().map(|gap| &gap.title), 2);
    let verb = if group.len() == 1 { "has" } else { "have" };
    let gpus = list(&first.lacking, 4);
    Fault::new(
        &first.subject,
        format!("{titles} {verb} no code for {gpus}"),
    )
    .severity(first.severity)
    .brought_by(&first.file)
    .effect(first.effect)
    .details(group.iter().take(LISTED_DETAILS).map(|gap| &gap.detail))
    .advice(format!("use a build that includes {gpus}"))
}

fn unknown_targets(context: &Context, gpus: &[Gpu]) -> Option<Fault> {
    let mut unknown = Vec::new();
    for carrier in Carrier::all(context) {
        let is_unknown =
            |binary: &Binary| binary.elf.gpu.is_incomplete && !has_side_files(context, binary);
        if carrier.is_for_vendor_of(gpus) && carrier.binaries.iter().any(is_unknown) {
            unknown.push(&carrier.title);
        }
    }
    for files in side_files_in_use(context, gpus) {
        if gpus.iter().any(|gpu| files.supports(gpu).is_none()) {
            unknown.push(&files.title);
        }
    }
    if unknown.is_empty() {
        return None;
    }
    let message = format!(
        "cannot tell which GPUs are supported by {}",
        list(&unknown, 3)
    );
    Some(Fault::new("unknown", message).severity(Severity::Note))
}

/// Whether side files answer for a library that has no code of its own. `.kpack` archives serve all beside them.
fn has_side_files(context: &Context, binary: &Binary) -> bool {
    let path = context.rootfs.canonical(&binary.path).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    SideFiles::all(context).iter().any(|files| {
        let reader = files.library.file.as_deref().unwrap_or_default();
        path.starts_with(files.prefix()) && name.starts_with(reader)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn plugin(code: &[u8], gpus: &str) -> Case {
        Case::wheel(
            Dist::new("jax_rocm7_plugin", "1").binary("p/a.so", &ElfFile::module().payload(code)),
        )
        .site(&format!("gpus = {gpus}"))
    }

    #[test]
    fn none_is_an_error_and_some_a_warning() {
        let code = compressed_bundle(3, &hip_bundle(&["gfx9-generic", "gfx9-4-generic"]));
        plugin(&code, "['gfx90a']").hits(&RULE, Error, "no code for gfx90a");
        plugin(&code, "['gfx90a', 'gfx942']").hits(&RULE, Warning, "no code for gfx90a");
        plugin(&code, "['gfx942']").spares(&RULE);
        plugin(&fatbin(&[(2, 70), (1, 80)]), "['sm_90']").spares(&RULE);
        plugin(&fatbin(&[(2, 70)]), "['gfx90a']").hits(&RULE, Error, "sm_70");
        assert_snapshot(&RULE);
    }

    #[test]
    fn an_editable_installs_modules_count() {
        let case = |path: &str, gpu| {
            let module = ElfFile::module()
                .payload(&fatbin(&[(2, 70)]))
                .installed_as(path);
            let files = Tar::new().file(path, module.bytes()).file(
                &format!("{SITE}/own-1.dist-info/direct_url.json"),
                r#"{"url": "file:///src/own", "dir_info": {"editable": true}}"#,
            );
            Case::new()
                .python()
                .files(files)
                .site(&format!("gpus = ['{gpu}']"))
        };
        case("src/own/own/_C.so", "sm_90").hits(&RULE, Error, "the editable install in /src/own");
        case("src/own/own/_C.so", "sm_70").spares(&RULE);
        case("src/own/build/lib/own/_C.so", "sm_90").spares(&RULE);
        case("src/own/own/_C.cpython-38-x86_64-linux-gnu.so", "sm_90").spares(&RULE);
        assert!(case("src/own/own/_C.so", "sm_70").printed()[0].contains("--nv"));
        assert_snapshot(&RULE);
    }

    #[test]
    fn code_in_side_files_is_unknown() {
        let split = ElfFile::module().needs_version(
            "libamdhip64.so.7",
            "hip_4.2",
            "__hipRegisterFatBinary",
        );
        Case::wheel(Dist::new("blas", "1").binary("a.so", &split))
            .site("gpus = ['gfx90a']")
            .hits(&RULE, Note, "unknown");
        assert_snapshot(&RULE);
    }

    fn empty_files(folder: &str, names: &str) -> Tar {
        let add = |tar: Tar, name| tar.file(&format!("{folder}/{name}"), "");
        names.split(' ').fold(Tar::new(), add)
    }

    fn at(gpus: &str, files: Tar) -> Case {
        Case::new().files(files).site(&format!("gpus = {gpus}"))
    }

    #[test]
    fn tensile_is_judged_by_its_index() {
        let names = "TensileLibrary_lazy_gfx90a.dat Kernels.so-000-gfx942.hsaco TensileLibrary_Type_DD_fallback.dat";
        let debian = || empty_files("usr/lib/rocblas/4.4.1/library", names);
        at("['gfx942']", debian()).hits(&RULE, Error, "rocBLAS has no code for gfx942");
        at("['gfx90a', 'gfx942']", debian()).hits(&RULE, Warning, "are for: gfx90a");
        at("['gfx90a']", debian()).spares(&RULE);
        at("['sm_80']", debian()).spares(&RULE);
        at("['gfx908']", debian())
            .env(&["HSA_OVERRIDE_GFX_VERSION=9.0.10"])
            .spares(&RULE);
        let moved = empty_files("kernels", "gfx942/TensileLibrary_lazy_gfx942.dat.zlib");
        at("['gfx942']", debian().then(moved))
            .env(&["ROCBLAS_TENSILE_LIBPATH=/kernels"])
            .spares(&RULE);
        let merged = || {
            empty_files(
                "rocblas/library",
                "TensileLibrary.dat TensileLibrary_gfx908.co",
            )
        };
        at("['gfx908']", merged()).hits(&RULE, Note, "supported by rocBLAS");
        at("['gfx942']", merged()).hits(&RULE, Error, "gfx942");
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_library_that_amd_does_not_make_for_the_gpu_is_a_note() {
        let sparse = || empty_files("lib/hipsparselt/library", "TensileLibrary_lazy_gfx942.dat");
        at("['gfx90a']", sparse()).hits(&RULE, Note, "hipSPARSELt");
        at("['gfx950']", sparse()).hits(&RULE, Error, "hipSPARSELt");
        let attention = || empty_files("lib/aotriton.images", "amd-gfx11xx/flash/a.aks2");
        at("['gfx90a']", attention()).hits(&RULE, Warning, "flash attention");
        at("['gfx1151']", attention()).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_kpack_table_answers_for_the_libraries_beside_it() {
        let offset = 300_000_u64;
        let mut archive = [b"KPAK\x01\0\0\0", &offset.to_le_bytes()[..]].concat();
        archive.resize(offset as usize, 7);
        archive.extend(b"\x81\xaagfx_arches\x91\xa6gfx942");
        let split = ElfFile::module().needs_version(
            "libamdhip64.so.7",
            "hip_4.2",
            "__hipRegisterFatBinary",
        );
        let package = Dist::new("sdk", "1")
            .binary("sdk/lib/a.so", &split)
            .text("sdk/.kpack/blas_lib_gfx9.kpack", archive);
        let case = |gpus| at(gpus, package.installed()).python();
        case("['gfx942']").spares(&RULE);
        case("['gfx90a']").hits(&RULE, Error, "blas_lib has no code for gfx90a");
        assert_snapshot(&RULE);
    }

    #[test]
    fn what_lacks_the_same_gpus_is_one_finding() {
        let with_code = |name: &str| {
            let module = ElfFile::module().payload(&fatbin(&[(2, 80)]));
            Dist::new(name, "1")
                .binary(&format!("{name}/a.so"), &module)
                .installed()
        };
        at("['sm_120']", with_code("blas").then(with_code("torch")))
            .python()
            .hits(&RULE, Error, "torch 1 and blas 1 have no code for sm_120");
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_rocblas_that_was_copied_without_its_files() {
        let rocblas = ElfFile::library("librocblas.so.4").payload(b"TensileLibrary_lazy_");
        let files = Tar::new()
            .file("lib64/librocblas.so.4", rocblas.bytes())
            .program(
                "solver",
                ElfFile::program()
                    .dynamic()
                    .needs("librocblas.so.4")
                    .bytes(),
            );
        let case = || {
            at("['gfx90a']", files.clone())
                .python()
                .config("Cmd", json!(["/solver"]))
        };
        case().hits(&RULE, Error, "no rocblas/library folder");
        case()
            .files(empty_files(
                "lib64/rocblas/library",
                "TensileLibrary_lazy_gfx90a.dat",
            ))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
