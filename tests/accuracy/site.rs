//! Environments that work or fail because of the site: its processors, a read-only image, or a workflow engine.

use std::path::Path;

use crate::judge::Outcome;
use crate::support::environments::Recipe;
use crate::support::peers::{NEW, Runtime};
use crate::support::processors::{BUILDS, on_haswell};
use crate::support::workspace::Workspace;

/// A real environment, and one way of starting it.
struct Start {
    title: &'static str,
    recipe: Recipe,
    /// A variable that the image sets.
    variable: &'static str,
    /// `nextflow`, or empty.
    workflow: &'static str,
    command: &'static str,
    /// The rule that names the cause, if it fails.
    rule: &'static str,
}

const HUB: &str = "python -c 'import huggingface_hub as h; h.cached_assets_path(\"a\")'";
const TRITON: &str =
    "python -c 'from triton.runtime.cache import FileCacheManager as F; F(\"key\")'";
/// The function's file lies in the image, as a package's would.
const NUMBA: &str =
    "python -c 'import numba, colorsys; numba.njit(cache=True)(colorsys.rgb_to_yiq)'";

fn starts() -> Vec<Start> {
    let cache = |title, package: &str, variable, command| Start {
        title,
        recipe: Recipe::Venv(format!("--exclude-newer 2026-12-25 {package}")),
        variable,
        workflow: "",
        command,
        rule: "write-cache",
    };
    let task = |title, package: &str| Start {
        title,
        recipe: Recipe::Apt(package.into()),
        variable: "",
        workflow: "nextflow",
        command: "command -v ps",
        rule: "workflow-missing-program",
    };
    let in_nextflow = |start| Start {
        workflow: "nextflow",
        ..start
    };
    vec![
        cache("hub/default", "huggingface-hub", "", HUB),
        cache(
            "hub/in-the-image",
            "huggingface-hub",
            "HF_HOME=/opt/hf",
            HUB,
        ),
        cache("triton/default", "triton==3.5.1", "", TRITON),
        cache(
            "triton/in-the-image",
            "triton==3.5.1",
            "TRITON_CACHE_DIR=/opt/triton",
            TRITON,
        ),
        cache("numba/default", "numba", "", NUMBA),
        in_nextflow(cache("numba/nextflow", "numba", "", NUMBA)),
        in_nextflow(cache("hub/nextflow", "huggingface-hub", "", HUB)),
        task("nextflow/without-ps", "jq"),
        task("nextflow/with-ps", "procps"),
    ]
}

impl Start {
    fn judge(&self, sandbox: &Path) -> Outcome {
        let work = Workspace::new();
        work.shell(&format!(
            "mkdir -m 777 home; cp -al {} box",
            sandbox.display()
        ))
        .exits(0);
        if !self.variable.is_empty() {
            work.write(
                "box/.singularity.d/env/90-environment.sh",
                format!("export {}\n", self.variable),
            );
        }
        let (action, flags) = match self.workflow {
            "" => (
                format!("exec --home {}", work.path("home").display()),
                String::new(),
            ),
            engine => (
                "exec --no-home --pid".to_owned(),
                format!("--workflow {engine}"),
            ),
        };
        let run = Runtime {
            name: NEW,
            work: &work,
        }
        .start(&action, "box", &["/bin/bash", "-c", self.command]);
        outcome(
            run.status == Some(0),
            &work.faults(&format!("box {flags}")),
            self.rule,
        )
    }
}

/// Any error or warning for a program that works counts as a false error here.
fn outcome(works: bool, faults: &[String], cause: &str) -> Outcome {
    match (works, faults) {
        (true, []) => Outcome::Ready,
        (true, _) => Outcome::FalseError,
        (false, []) => Outcome::FalseReady,
        (false, _) if faults.iter().any(|rule| rule.starts_with(cause)) => Outcome::CauseNamed,
        (false, _) => Outcome::OtherFinding,
    }
}

/// A trial's title, and the function that carries it out.
type Titled = (String, Box<dyn Fn() -> Outcome>);

/// Returns every trial against a site.
pub fn trials() -> Vec<Titled> {
    let mut trials: Vec<Titled> = Vec::new();
    for flags in BUILDS {
        let judge = move || {
            let (runs, faults) = on_haswell(flags);
            outcome(runs, &faults, "machine-")
        };
        trials.push((format!("site/processor/{flags}"), Box::new(judge)));
    }
    for start in starts() {
        let title = format!("site/{}", start.title);
        let judge = move || match start.recipe.sandbox() {
            Ok(sandbox) => start.judge(&sandbox),
            Err(_) => Outcome::NotInstallable,
        };
        trials.push((title, Box::new(judge)));
    }
    trials
}
