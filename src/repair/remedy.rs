//! What cures a fault that no edit of the image can: other Python packages, or packages of the distribution.

use crate::analysis::ownership::installing::SystemInstall;
use crate::analysis::python::standing::{Standing, Standings};
use crate::common::version::Version;
use crate::formats::pip::requirement::normalise_name;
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

    /// Goes back to the series before this version's. Returns `None` for a version that does not begin with a number.
    pub fn downgrade(package: &str, version: &str) -> Option<Self> {
        Some(Self::Downgrade {
            package: package.into(),
            below: start_of_series(version)?,
        })
    }

    /// Tightens it by the bounds that installed packages declare: `numpy<2` is not enough for a numba that needs `<1.25`.
    pub fn within_bounds(self, standings: &Standings) -> Self {
        let tighten = |mut line: String| {
            let has_own_bounds = |line: &str| name_length(line) < line.len();
            for bound in standings.broken_bounds(&name_in(&line)) {
                if !line[name_length(&line)..]
                    .split(',')
                    .any(|own| own == bound)
                {
                    let separator = if has_own_bounds(&line) { "," } else { "" };
                    line += &format!("{separator}{bound}");
                }
            }
            line
        };
        match self {
            Self::Require(lines) => Self::Require(lines.into_iter().map(tighten).collect()),
            other => other,
        }
    }

    /// The part of it that `--mend` may carry out. `blamed` is the package that the finding is about.
    ///
    /// A package that the blamed one imports may move although nothing requires it.
    pub fn part_for_mend(&self, standings: &Standings, blamed: &str) -> Option<Self> {
        let is_dependency = |name: &str| standings.standing(name) == Some(Standing::Dependency);
        let may_move = |name: &str| match standings.standing(name) {
            None | Some(Standing::Dependency) => true,
            Some(Standing::Chosen) => name != blamed,
            Some(Standing::Vendors | Standing::NotFromAnIndex | Standing::Fixed) => false,
        };
        let is_allowed = match self {
            Self::Require(lines) => lines.iter().all(|line| may_move(&name_in(line))),
            Self::Downgrade { package, .. } => may_move(package),
            Self::Upgrade(lines) => {
                let mut lines = lines.clone();
                lines.retain(|line| *line == name_in(line) && is_dependency(line));
                return (!lines.is_empty()).then_some(Self::Upgrade(lines));
            }
            Self::Reinstall(release) => matches!(
                standings.standing(&name_in(release)),
                Some(Standing::Dependency | Standing::Chosen)
            ),
            Self::ReplaceBuild { .. } => false,
            Self::System(_) => true,
        };
        is_allowed.then(|| self.clone())
    }

    /// Whether `--mend` may carry out any part of it.
    pub fn is_for_mend(&self, standings: &Standings, blamed: &str) -> bool {
        self.part_for_mend(standings, blamed).is_some()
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

/// The version at which this one's series began. Names mostly go with a major version, or a minor one before 2.0.
pub fn start_of_series(version: &str) -> Option<String> {
    Some(match Version::leading(version)?.major_minor() {
        (major @ 2.., _) => major.to_string(),
        (major, minor) => format!("{major}.{minor}"),
    })
}

/// The normalised name that a requirement begins with.
pub fn name_in(requirement: &str) -> String {
    normalise_name(&requirement[..name_length(requirement)])
}

fn name_length(requirement: &str) -> usize {
    let is_of_a_name = |next: char| next.is_ascii_alphanumeric() || matches!(next, '-' | '_' | '.');
    requirement
        .find(|next| !is_of_a_name(next))
        .unwrap_or(requirement.len())
}
