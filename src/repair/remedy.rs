//! What cures a fault that no edit of the image can: other Python packages, or packages of the distribution.

use crate::analysis::ownership::installing::SystemInstall;
use crate::formats::shell::quote::quote_if_needed;

/// One way to cure a fault. Advice is printed from it, and `--mend` tries it.
#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// Install these requirements together.
    Require(Vec<String>),
    /// Take the newest releases of these packages that fit the others.
    Upgrade(Vec<String>),
    /// Go back to a release before this version. How far back is not known.
    Downgrade {
        package: String,
        below: String,
    },
    /// Install this release again, as `NAME==VERSION`.
    Reinstall(String),
    /// Take another build of a GPU framework: remove a package, and give pip these lines. Only the user decides that.
    ReplaceBuild {
        remove: Option<String>,
        lines: Vec<String>,
    },
    System(SystemInstall),
}

impl Remedy {
    pub fn require(requirement: impl Into<String>) -> Self {
        Self::Require(vec![requirement.into()])
    }

    /// The lines of a requirements file that carry it out.
    pub fn pip_lines(&self) -> Vec<String> {
        match self {
            Self::Require(lines) | Self::ReplaceBuild { lines, .. } => lines.clone(),
            Self::Upgrade(names) => [&["-U".to_owned()], &names[..]].concat(),
            Self::Downgrade { package, below } => vec![format!("{package}<{below}")],
            Self::Reinstall(release) => vec!["--force-reinstall".into(), release.clone()],
            Self::System(_) => Vec::new(),
        }
    }

    /// The flags with which `sifready fix` carries it out.
    pub fn flags(&self) -> String {
        let flag = |line: &String| {
            if line.starts_with('-') {
                format!("--pip={}", quote_if_needed(line))
            } else {
                format!("--pip {}", quote_if_needed(line))
            }
        };
        let mut flags: Vec<String> = self.pip_lines().iter().map(flag).collect();
        match self {
            Self::ReplaceBuild {
                remove: Some(name), ..
            } => flags.insert(0, format!("--pip-remove {}", quote_if_needed(name))),
            Self::System(SystemInstall {
                command: Some(command),
                ..
            }) => flags.push(format!("--run --post {}", quote_if_needed(command))),
            Self::System(_) => flags.push("--run --mend".into()),
            _ => {}
        }
        flags.join(" ")
    }

    /// The arguments with which pip itself carries it out, for a Python that `fix` does not install for.
    pub fn pip_arguments(&self) -> String {
        let lines = self.pip_lines();
        let words = lines.iter().flat_map(|line| {
            if line.starts_with('-') {
                line.split(' ').collect()
            } else {
                vec![line.as_str()]
            }
        });
        Vec::from_iter(words.map(quote_if_needed)).join(" ")
    }
}
