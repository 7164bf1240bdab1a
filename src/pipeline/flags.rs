//! The options as the flags that give them, for the commands that a report prints.

use std::fmt::Display;
use std::path::PathBuf;

use super::options::Options;
use crate::formats::shell::quote::quote_if_needed;

/// The flags with which a `fix` judges and adds what these options do. Each has a space in front.
pub fn flags_of(options: &Options) -> String {
    // No `..`, so that a new option does not compile until it is handled here.
    let Options {
        image,
        platform,
        site,
        glibc,
        gpus,
        driver,
        cpus,
        kernel,
        runtime,
        commands,
        nodes,
        workflow,
        select,
        ignore,
        keep_env,
        add,
        add_wheels,
        pip,
        requirements,
        conda,
        pip_remove,
        run,
        mend,
        post,
        build_args,
        build_arg_files,
        slim,
        no_https,
        authfile,
        ca_file,
        // These do not bear on the result.
        exclude: _,
        jobs: _,
        tmpdir: _,
        environment: _,
        progress: _,
    } = options;

    let mut flags = Flags::default();
    flags.values("image", image);
    flags.values("platform", platform);
    flags.paths("site", site);
    flags.values("glibc", glibc);
    flags.list("gpu", gpus);
    flags.values("runtime", runtime);
    flags.values("driver", driver);
    flags.list("cpu", cpus);
    flags.values("kernel", kernel);
    flags.values("nodes", nodes);
    flags.values("workflow", workflow);
    flags.values("command", commands);
    flags.list("select", select);
    flags.list("ignore", ignore);
    flags.values("keep-env", keep_env);
    flags.switch("slim", *slim);
    flags.switch("no-https", *no_https);
    flags.paths("authfile", authfile);
    flags.paths("ca-file", ca_file);
    flags.values(
        "add",
        add.iter()
            .map(|(source, destination)| format!("{}:{}", source.display(), destination.display())),
    );
    flags.paths("add-wheels", add_wheels);
    flags.values("pip", pip);
    flags.paths("requirement", requirements);
    flags.paths("conda", conda);
    flags.values("pip-remove", pip_remove);
    flags.values("post", post);
    flags.values(
        "build-arg",
        build_args
            .iter()
            .map(|(name, value)| format!("{name}={value}")),
    );
    flags.paths("build-arg-file", build_arg_files);
    flags.switch("mend", *mend);
    flags.switch("run", *run);
    flags.0
}

/// The options with which a further `fix` judges an output as these do. What they have added is not added again.
pub fn for_the_output(options: &Options) -> Options {
    // Such a line names an index, which a cure needs too.
    let is_a_setting = |line: &&String| {
        [
            "-i",
            "-f",
            "--index",
            "--extra-index",
            "--find-links",
            "--no-index",
            "--trusted-host",
        ]
        .iter()
        .any(|flag| line.starts_with(flag))
    };
    Options {
        image: None,
        add: Vec::new(),
        add_wheels: Vec::new(),
        pip: options.pip.iter().filter(is_a_setting).cloned().collect(),
        requirements: Vec::new(),
        conda: None,
        pip_remove: Vec::new(),
        post: Vec::new(),
        build_args: Vec::new(),
        build_arg_files: Vec::new(),
        slim: false,
        mend: false,
        ..options.clone()
    }
}

#[derive(Default)]
struct Flags(String);

impl Flags {
    fn switch(&mut self, name: &str, is_on: bool) {
        if is_on {
            self.0 += &format!(" --{name}");
        }
    }

    /// Adds the flag once for each value.
    fn values(&mut self, name: &str, values: impl IntoIterator<Item = impl Display>) {
        for value in values {
            let value = value.to_string();
            // After a space, a value such as pip's `--pre` would be read as a flag.
            let separator = if value.starts_with('-') { '=' } else { ' ' };
            self.0 += &format!(" --{name}{separator}{}", quote_if_needed(&value));
        }
    }

    fn paths<'a>(&mut self, name: &str, paths: impl IntoIterator<Item = &'a PathBuf>) {
        self.values(name, paths.into_iter().map(|path| path.display()));
    }

    /// Adds the flag once, with commas between the values.
    fn list(&mut self, name: &str, values: &[String]) {
        self.values(name, (!values.is_empty()).then(|| values.join(",")));
    }
}
