//! Lets the real builder build a definition file, on bases that sifready has pulled and repaired.

use std::path::PathBuf;
use std::sync::LazyLock;

use super::job::Job;
use crate::additions::definition::files;
use crate::analysis::context::Context;
use crate::analysis::gpu::frameworks::is_of_the_gpu_stack;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Packages;
use crate::analysis::python::pins::pin_lines;
use crate::analysis::python::post_installs::{CONSTRAINT_VARIABLES, installs, pins_to_keep};
use crate::analysis::secrets::{Mask, Secret, mask};
use crate::common::error::{Error, ErrorKind, Result, bail};
use crate::common::globs::Globs;
use crate::formats::definition::Definition;
use crate::formats::oci::config::Config;
use crate::image::Image;
use crate::image::launcher::paths::{LABELS, RECIPE, RUNSCRIPT};
use crate::image::rootfs::tree::Rootfs;
use crate::input::layer::Storage;
use crate::input::source::{Form, Opened, Source};
use crate::model::output::OutputFormat;
use crate::model::report::Report;
use crate::output::definition::fits_from_line;
use crate::repair::provenance::Changes;
use crate::repair::requests::EnvRequests;
use crate::repair::{plan, provenance, runtime_files};
use crate::running::builder::{BuildFlags, Builder, BuiltFolder};
use crate::running::runtime::{HOW_TO_GET_ONE, HostRuntime, Ids};
use crate::running::sandbox::Sandbox;

/// The repairs without which `%post` would not see the image's variables or files. All others wait for the result,
/// since `%post` may need what they take away.
const REPAIRS_OF_A_BASE: [&str; 10] = [
    "env-invalid-name",
    "env-no-value",
    "env-duplicate",
    "env-reserved-name",
    "env-value-too-long",
    "env-value-executed",
    "env-value-damaged",
    "script-broken",
    "file-mount-point-dangling",
    "file-mode-000",
];
/// The files that only serve the build.
const PINS: &str = "/.singularity.d/sifready-build-pins.txt";
const BUILD_SCRIPT: &str = "/.singularity.d/env/12-sifready-build.sh";
const APT_SETTINGS: &str = "/.singularity.d/sifready-build-apt.conf";
/// How the runtimes' labels for a definition file's header begin.
const HEADER_LABELS: &str = "org.label-schema.usage.singularity.deffile.";
/// A command that makes a Python environment of its own, which the vendor's pins do not suit.
static NEW_ENVIRONMENT: LazyLock<regex::Regex> = LazyLock::new(|| {
    regex::Regex::new(
        r"^[^#]*(-m\s*venv|\bvirtualenv\s+[^-]|\buv\s+(venv|sync)|(conda|mamba)\s+(env\s+)?create)",
    )
    .expect("valid")
});

/// An image that the real builder has made.
pub struct HandOver {
    folder: BuiltFolder,
    /// The runtime that has built it, such as `apptainer-1.4.5`.
    builder_name: String,
    definition: Definition,
    /// That of the last stage. `None` where the builder fetched it.
    base: Option<Base>,
    /// The files of the user's that the build has read.
    pub paths: Vec<PathBuf>,
}

/// What is remembered of a base once it has been unpacked.
struct Base {
    form: Form,
    name: Option<String>,
    changes: Changes,
    config: Config,
    /// Those of the base and of its stage, which the builder may print.
    secrets: Vec<Secret>,
    can_use_fakeroot_command: bool,
}

impl HandOver {
    /// Builds the definition. `last_base` is the last stage's image, if that is open already.
    pub fn build(
        job: &Job,
        definition: &Definition,
        mut last_base: Option<Opened>,
        renames: &EnvRequests,
    ) -> Result<Self> {
        let runtime = HostRuntime::find(&job.registry.environment).map_err(|error| {
            Error::new(format!(
                "it must be built by a runtime, and {error}; {HOW_TO_GET_ONE}"
            ))
        })?;
        let builder_name = runtime.release.to_string();
        let builder = Builder::new(runtime)?;
        let stages = definition.stages();
        let mut text = Vec::new();
        // The builder reads these folders, so they last until it is done.
        let mut sandboxes = Vec::new();
        let mut paths = Vec::new();
        let mut bases = Vec::new();
        for (position, typed) in stages.iter().enumerate() {
            // Older runtimes know no build arguments.
            let mut stage = typed.with_arguments_replaced()?;
            stage.clear_sections("arguments");
            let opened = match last_base.take_if(|_| position + 1 == stages.len()) {
                Some(opened) => Some(opened),
                None => open_base(job, &stage)?,
            };
            let mut base = None;
            if let Some(opened) = opened {
                paths.extend(opened.paths.clone());
                let (sandbox, prepared) = prepare_base(job, &builder, &mut stage, opened, renames)?;
                sandboxes.push(sandbox);
                base = Some(prepared);
            }
            bases.push(base);
            text.extend(stage.bytes().trim_ascii_start());
        }

        let flags = BuildFlags {
            runs_test: stages.iter().any(|stage| stage.has_section("test")),
            can_use_fakeroot_command: bases
                .iter()
                .flatten()
                .all(|base| base.can_use_fakeroot_command),
            no_https: job.registry.no_https,
        };
        let secrets = Vec::from_iter(bases.iter().flatten().flat_map(|base| base.secrets.clone()));
        let mask = Mask::new(&secrets, &secret_arguments(definition))?;
        job.resources.progress.begin_stage("building", 0);
        let folder = builder.build(&text, flags, &|line| mask.apply(line), &job.resources)?;
        Ok(Self {
            folder,
            builder_name,
            definition: definition.clone(),
            base: bases.pop().flatten(),
            paths,
        })
    }

    /// Whether the last stage's `%post` has called pip.
    pub fn has_installed_packages(&self) -> bool {
        !installs(&self.definition).is_empty()
    }

    /// The repairs that the last stage's base got.
    pub fn changes(&self) -> Changes {
        self.base
            .as_ref()
            .map(|base| base.changes.clone())
            .unwrap_or_default()
    }

    /// Tells that the commands were run, since a report lists none of their changes.
    pub fn note(&self) -> String {
        format!("{} has run the build's commands", self.builder_name)
    }

    /// Makes a report name the base, and not the temporary folder.
    pub fn name_base_in(&self, report: &mut Report) {
        report.form = self.base.as_ref().map(|base| base.form.name().into());
        report.image = self.base.as_ref().and_then(|base| base.name.clone());
    }

    /// The result as an input.
    pub fn opened(&self) -> Opened {
        let source = Source::bare_root(Storage::Folder(self.folder.root()), None);
        match &self.base {
            Some(base) => Opened::new(source, base.config.clone()),
            None => Opened::without_config(source),
        }
    }

    /// Takes from the result what only served the build, and makes it name the user's own definition file.
    pub fn tidy(&self, image: &mut Image) -> Result<()> {
        image.was_built_here = true;
        image.logins.extend(secret_arguments(&self.definition));
        for path in [PINS, BUILD_SCRIPT, APT_SETTINGS] {
            image.rootfs.remove(path);
        }
        self.label_with_own_header(image)?;
        image
            .rootfs
            .put_file(RECIPE, 0o644, self.definition.bytes())?;

        // The builder has copied them, so a line that is not understood here is no error.
        for copy in files::of_this_machine(&self.definition.with_arguments_replaced()?, None) {
            copy.note_private_files_after_build(image)?;
        }
        Ok(())
    }

    /// Makes the labels name the user's base, where the builder has written the temporary folder.
    fn label_with_own_header(&self, image: &mut Image) -> Result<()> {
        let mut shown = self.definition.clone();
        let secrets = secret_arguments(&shown);
        for (name, value) in &mut shown.given_arguments {
            if secrets.contains(value) {
                value.clone_from(name);
            }
        }
        let mut labels = image.labels();
        for (key, value) in shown.with_arguments_replaced()?.origin() {
            labels.insert(format!("{HEADER_LABELS}{key}"), mask(&value).into());
        }
        let text = format!("{:#}\n", serde_json::Value::Object(labels));
        image.rootfs.put_file(LABELS, 0o644, text)?;
        Ok(())
    }
}

/// The values of the build arguments that are logins, by their names or their shapes.
fn secret_arguments(definition: &Definition) -> Vec<String> {
    let is_secret = |(name, value): &(&String, &String)| {
        mask(&format!("{name}={value}")) != format!("{name}={value}")
    };
    definition
        .given_arguments
        .iter()
        .filter(is_secret)
        .map(|(_, value)| value.clone())
        .collect()
}

/// Opens a stage's base. `None` for one that only the builder can fetch or verify.
fn open_base(job: &Job, stage: &Definition) -> Result<Option<Opened>> {
    match stage.image() {
        Err(error) if error.kind() == ErrorKind::NeedsRunning => Ok(None),
        Ok(_) if stage.has_fingerprints() => Ok(None),
        base => job.open_base(&base?).map(Some),
    }
}

/// Repairs a base, unpacks it, and points the stage at that folder.
fn prepare_base(
    job: &Job,
    builder: &Builder,
    stage: &mut Definition,
    mut opened: Opened,
    renames: &EnvRequests,
) -> Result<(Sandbox, Base)> {
    // Reading it makes the repairs that an earlier `fix` has written into the stage.
    opened.definition = Some(stage.clone());
    let mut image = job.read(opened, None)?;
    let secrets = Secret::all(&job.engine.context(&image, None)).to_vec();
    image.definition = None;
    stage.clear_block();
    if !stage.has_section("setup") {
        stage.clear_sections("setup");
    }

    let requested = renames.apply(&mut image, &Globs::default())?.changes;
    let offers = |image: &Image| {
        job.engine.offers_of(
            &job.engine.context(image, Some(OutputFormat::Sif)),
            &REPAIRS_OF_A_BASE,
        )
    };
    let changes = Changes {
        requested,
        by_rules: plan::repair(&mut image, offers)?,
        ..Changes::default()
    };
    let context = job.engine.context(&image, None);
    let pins = pins_of_the_gpu_stack(&context, stage);
    let can_use_fakeroot_command = builder.runtime.has_fakeroot_command_for(&context);

    // The stage's own `%runscript` comes later.
    image.has_own_runscript &= image.rootfs.exists(RUNSCRIPT);
    runtime_files::install_everything(&mut image)?;
    runtime_files::remove_link_to_missing_runscript(&mut image.rootfs);
    let has_recipe = image.rootfs.exists(RECIPE);
    provenance::record(&mut image, &changes)?;
    // The builder would keep it as the record of an earlier build, and there was none.
    if !has_recipe {
        image.rootfs.remove(RECIPE);
    }
    add_build_settings(&mut image.rootfs, &pins, builder.ids)?;
    let mut sandbox = Sandbox::new(&job.resources)?;
    sandbox.update(&image, &job.resources)?;

    let root = sandbox.root().to_string_lossy().into_owned();
    if !fits_from_line(&root) {
        bail!("a definition file cannot name {root}; pass a --tmpdir without `:`, `#` or quotes");
    }
    stage.set_image("localimage", &root);
    if builder.runs_setup() && can_begin_with_own_setup(stage) {
        stage.set_block(sandbox.set_large_folders_aside(&image.rootfs));
    }
    let (form, name) = (image.source.form(), image.source.name().map(String::from));
    Ok((
        sandbox,
        Base {
            form,
            name,
            changes,
            config: image.config,
            secrets,
            can_use_fakeroot_command,
        },
    ))
}

/// Whether shell lines at the top of `%setup` would be the first thing to touch the stage's files.
fn can_begin_with_own_setup(stage: &Definition) -> bool {
    // `%files from` comes before `%setup`, and `%setup -c` names another interpreter.
    stage.sections().iter().all(|section| {
        !["files", "setup"].contains(&section.name.as_str()) || section.arguments().is_empty()
    })
}

/// The pins of the vendor's packages, without those that the stage asks to change.
fn pins_of_the_gpu_stack(context: &Context, stage: &Definition) -> Vec<String> {
    let post = stage.section("post");
    let is_new_environment =
        |line: &&str| NEW_ENVIRONMENT.is_match(line) && !line.contains("--system-site-packages");
    let Some(python) = Python::of_the_job(context).filter(|_| !post.iter().any(is_new_environment))
    else {
        return Vec::new();
    };
    let mut pins = pins_to_keep(context, python, &installs(stage));
    pins.retain(|name, _| {
        Packages::of(context)
            .installed(python, name)
            .is_some_and(is_of_the_gpu_stack)
    });
    pin_lines(&pins)
}

/// Adds the files that keep pip and uv to the pins, and that let apt work for a user with one id.
fn add_build_settings(rootfs: &mut Rootfs, pins: &[String], ids: Ids) -> Result<()> {
    let mut script = String::new();
    if !pins.is_empty() {
        rootfs.put_file(PINS, 0o644, pins.join("\n") + "\n")?;
        for name in CONSTRAINT_VARIABLES {
            // The variables add to any constraints that the vendor has set.
            script += &format!("export {name}=\"{PINS}${{{name}:+ ${name}}}\"\n");
        }
    }
    if ids == Ids::One && rootfs.is_directory("/etc/apt") {
        // apt would download as a user of its own.
        rootfs.put_file(APT_SETTINGS, 0o644, "APT::Sandbox::User \"root\";\n")?;
        script += &format!("export APT_CONFIG=\"${{APT_CONFIG:-{APT_SETTINGS}}}\"\n");
    }
    if !script.is_empty() {
        rootfs.put_file(BUILD_SCRIPT, 0o755, script)?;
    }
    Ok(())
}
