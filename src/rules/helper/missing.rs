use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use crate::analysis::context::Context;
use crate::analysis::gpu::toolkit::Toolkit;
use crate::analysis::helpers::lacking::{Lack, PYTHON_HEADERS};
use crate::analysis::helpers::table::{Reliance, TABLE};
use crate::analysis::ownership::installing::SystemNeed;
use crate::analysis::programs::Program;
use crate::analysis::python::interpreters::Python;
use crate::cluster::vendor::Vendor;
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "helper-missing",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A package calls a program that the image lacks",
    docs: "\
Some packages import well and fail at their first real work, because pip does not install the programs that they call.
Triton and `torch.compile` need a C compiler and `Python.h`, JAX for CUDA needs `ptxas` and libdevice, and others need
`dot`, `ffmpeg`, `git` or Java. A job cannot install them into a read-only image.

| Severity | When |
|---|---|
| Error | The package does not even import, as GitPython without `git` |
| Warning | The job's own code uses that part, or the package was asked for and is of no use without the program |
| Note | Nothing shows that the job needs that part |",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut lacks = Lack::all(context);
    lacks.sort_by_key(|lack| Reverse(lack.demand));
    // One missing program is one finding, however many packages call it.
    let mut named = HashSet::new();
    lacks.retain(|lack| {
        lack.missing
            .iter()
            .filter(|need| named.insert(**need))
            .count()
            > 0
    });
    lacks.iter().map(|lack| fault(context, lack)).collect()
}

fn fault(context: &Context, lack: &Lack) -> Fault {
    let row = lack.row;
    let (name, title) = match lack.package {
        Some(package) => (package.name.clone(), package.title()),
        None => {
            let name = row.r_package.clone().unwrap_or_default();
            (name.clone(), format!("the R package {name}"))
        }
    };
    let titles: Vec<&str> = lack
        .missing
        .iter()
        .map(|need| {
            TABLE
                .tool
                .get(*need)
                .and_then(|tool| tool.title.as_deref())
                .unwrap_or(need)
        })
        .collect();
    let message = format!(
        "{title} needs {} {}, and the image has none",
        titles.join(" and "),
        row.purpose
    );
    let lacks_only_headers = lack.missing == [PYTHON_HEADERS];
    let error = if lacks_only_headers {
        "Python.h: No such file or directory"
    } else {
        &row.error
    };
    let effect = match row.reliance {
        Reliance::Import => format!("`import {}` fails with \"{error}\"", row.module),
        _ => format!("the job starts, and that step fails with \"{error}\""),
    };
    let mut fault = Fault::new(&name, message)
        .severity(context.unless_built_further(lack.demand.severity()))
        .effect(effect);
    if row.reliance == Reliance::Import {
        fault = fault.breaking_package(&name);
    }
    cure(context, lack, fault)
}

/// Adds what brings the missing tools: a wheel, the distribution's packages, or another base image.
fn cure(context: &Context, lack: &Lack, fault: Fault) -> Fault {
    let index = lack.package.and_then(|package| package.python());
    let wheels: Option<BTreeSet<String>> = lack
        .missing
        .iter()
        .map(|need| wheel_for(context, need))
        .collect();
    if let Some(wheels) = wheels {
        return fault.cured_by(context, index, [Remedy::Require(Vec::from_iter(wheels))]);
    }
    if let Some(advice) = lack
        .missing
        .iter()
        .find_map(|need| TABLE.tool.get(*need)?.advice.as_ref())
    {
        return fault.advice(advice);
    }
    if let [need] = lack.missing[..]
        && let Some(program) = Program::all(context)
            .iter()
            .find(|program| program.name() == need)
    {
        return fault.advice(format!(
            "put the folder of {} on PATH",
            program.path.display()
        ));
    }
    let mut needs = Vec::new();
    for need in &lack.missing {
        match index.map(|index| &Python::all(context)[index]) {
            _ if *need != PYTHON_HEADERS => needs.push(SystemNeed::Program((*need).into())),
            Some(python) if python.base_prefix.as_os_str() == "/usr" => {
                needs.extend(python.version_text().map(SystemNeed::PythonHeaders))
            }
            _ => {}
        }
    }
    if needs.is_empty() {
        return fault.advice("keep that Python's `include` folder in the image");
    }
    fault.cured_by_installing(context, needs)
}

/// The requirement that brings one of CUDA's tools, of the image's own release where that is known.
fn wheel_for(context: &Context, need: &str) -> Option<String> {
    let wheels = &TABLE.tool.get(need)?.wheels;
    let version = &Toolkit::of(context, Vendor::Nvidia)?.version;
    let name = wheels.get(&version.part(0).to_string())?;
    Some(match version.parts() {
        1 => format!("{name}=={}.*", version.part(0)),
        _ => format!("{name}=={}.{}.*", version.part(0), version.part(1)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn package(name: &str, module: &str) -> Dist {
        Dist::new(name, "1").text(&format!("{module}/__init__.py"), "")
    }

    fn running(code: &str) -> Case {
        Case::new()
            .python()
            .files(Tar::new().file("app/main.py", code))
            .command("python3 /app/main.py")
    }

    fn program(name: &str) -> Tar {
        Tar::new().program(&format!("usr/bin/{name}"), ElfFile::program().bytes())
    }

    #[test]
    fn triton_needs_a_compiler_where_the_job_has_kernels() {
        let on = |gpus: &str, code| {
            let torch = package("torch", "torch").requires("triton");
            running(code)
                .package(package("triton", "triton"))
                .package(torch)
                .site(&format!("gpus = {gpus}"))
        };
        let gpu = |code| on("['sm_80']", code);
        let kernel = "import triton\n@triton.jit\ndef k(): pass";
        let headers = || Tar::new().file("usr/include/python3.11/Python.h", "");
        gpu(kernel).hits(&RULE, Warning, "gcc libc6-dev libpython3.11-dev");
        gpu(kernel)
            .files(program("clang"))
            .hits(&RULE, Warning, "Python.h: No such file");
        gpu(kernel)
            .files(program("gcc"))
            .files(headers())
            .spares(&RULE);
        gpu(kernel)
            .env(&["CC=/opt/cc"])
            .files(headers())
            .spares(&RULE);
        gpu("import torch\nif fast:\n    torch.compile(f)").hits(&RULE, Note, "triton 1");
        on("[]", "import torch\ntorch.compile(f)").hits(&RULE, Warning, "C++ compiler");
        on("[]", kernel).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_command_is_followed_into_its_own_package_only() {
        let starting = |top: &str| {
            let script = format!(
                "#!/usr/bin/python3\nimport sys\nfrom {top}.cli import main\nsys.exit(main())\n"
            );
            let own = package(top, top)
                .requires("graphviz")
                .text(&format!("{top}/cli.py"), "from . import draw")
                .text(
                    &format!("{top}/draw.py"),
                    "import graphviz\ndef main(g): g.render()",
                );
            Case::new()
                .python()
                .package(own)
                .package(package("graphviz", "graphviz"))
                .files(Tar::new().program("usr/bin/go", script))
                .command("go")
        };
        starting("own").hits(&RULE, Warning, "needs dot");
        starting("accelerate").hits(&RULE, Note, "needs dot");
        starting("own").files(program("dot")).spares(&RULE);
    }

    #[test]
    fn jax_needs_cudas_compiler_files() {
        let case = || {
            running("")
                .package(package("jax", "jax"))
                .package(package("jax_cuda12_plugin", "p"))
                .env(&["CUDA_VERSION=12.4.1"])
        };
        let files = |folder: &str| {
            Tar::new()
                .program(&format!("{folder}/bin/ptxas"), "")
                .file(&format!("{folder}/libdevice.10.bc"), "")
        };
        case().files(files(&format!("{SITE}/triton"))).hits(
            &RULE,
            Warning,
            "nvidia-cuda-nvcc-cu12==12.4.*",
        );
        case()
            .files(files(&format!("{SITE}/nvidia/cuda_nvcc")))
            .spares(&RULE);
        case().site("gpus = []").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn what_was_asked_for_counts_more_than_what_came_along() {
        let git = |code| running(code).package(package("GitPython", "git"));
        let logger = || package("logger", "logger").requires("gitpython");
        git("").hits(&RULE, Error, "`import git` fails");
        git("import git")
            .package(logger())
            .hits(&RULE, Error, "Bad git");
        git("try:\n    import git\nexcept ImportError:\n    pass")
            .package(logger())
            .hits(&RULE, Note, "Bad git");
        git("").env(&["GIT_PYTHON_REFRESH=quiet"]).spares(&RULE);
        running("").package(package("pyspark", "pyspark")).hits(
            &RULE,
            Warning,
            "default-jre-headless",
        );
        running("")
            .package(package("pyspark", "pyspark"))
            .env(&["JAVA_HOME=/opt/java"])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn an_r_script_that_renders_needs_pandoc() {
        let case = |code| {
            let files = program("Rscript")
                .file("usr/lib/R/library/rmarkdown/Meta/package.rds", "")
                .file("app/a.R", code);
            Case::new().files(files).command("Rscript /app/a.R")
        };
        case("rmarkdown::render('a.Rmd')").hits(&RULE, Warning, "needs pandoc");
        case("rmarkdown::render('a.Rmd')")
            .files(program("pandoc"))
            .spares(&RULE);
        case("# rmarkdown::render('a.Rmd')").spares(&RULE);
    }

    #[test]
    fn every_need_of_the_table_has_a_cure() {
        for need in TABLE
            .user
            .iter()
            .flat_map(|row| &row.needs)
            .filter(|need| *need != PYTHON_HEADERS)
        {
            let has_advice = TABLE
                .tool
                .get(need)
                .is_some_and(|tool| tool.advice.is_some());
            let family = crate::analysis::ownership::distribution::DistroFamily::Apt;
            assert!(
                has_advice || SystemNeed::Program(need.clone()).package(family).is_some(),
                "{need}"
            );
        }
    }
}
