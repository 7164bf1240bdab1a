//! The Java code that commands start, and the Java that they start it with.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::context::Context;
use super::demand::Demand;
use super::programs::Program;
use super::python::source::source_of;
use super::startup::invocation::Invocation;
use super::startup::lookup::find_program;
use super::startup::trace::Startup;
use crate::common::version::Version;
use crate::formats::java::{CLASS_MAGIC, ClassRelease, Jar, class_file, package_of};
use crate::image::rootfs::tree::{Inode, Rootfs};
use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep};

pub const JARS: Interest = Interest {
    wants: |file| file.name.ends_with(".jar") && file.head.starts_with(b"PK"),
    keep: Keep::FromArchive(|blob| Some(Arc::new(Jar::read(blob)?))),
};

pub const CLASS_FILES: Interest = Interest {
    wants: |file| file.name.ends_with(".class") && file.head.starts_with(CLASS_MAGIC),
    keep: Keep::FromStart(|_, bytes| Some(Arc::new(ClassRelease::read(bytes)?))),
};

/// A runtime states its version in this file.
pub const JAVA_RELEASES: Interest = Interest {
    wants: |file| {
        file.name == "release" && memchr::memmem::find(file.head, b"JAVA_VERSION=").is_some()
    },
    keep: Keep::Content,
};

const CLASS_PATH_OPTIONS: [&str; 3] = ["-cp", "-classpath", "--class-path"];
/// The other options whose value is the next word.
const OPTIONS_WITH_A_VALUE: [&str; 7] = [
    "-p",
    "--module-path",
    "--add-modules",
    "--add-opens",
    "--add-exports",
    "--add-reads",
    "--patch-module",
];

impl Fact for Jar {
    fn retained_bytes(&self) -> usize {
        self.packages
            .keys()
            .map(|name| name.len() + size_of::<(Box<str>, ClassRelease)>())
            .sum()
    }
}

impl Fact for ClassRelease {
    fn retained_bytes(&self) -> usize {
        0
    }
}

/// One start of a jar or a class.
pub struct JavaStart {
    /// The `java` that runs it.
    pub launcher: PathBuf,
    /// The jar or class file.
    pub code: PathBuf,
    pub needs: ClassRelease,
    /// What the user types to get here.
    pub command: String,
    pub demand: Demand,
}

impl JavaStart {
    /// Those of the commands, and then those of the scripts that a user may start by name.
    pub fn all(context: &Context) -> Vec<Self> {
        let startup = Startup::of(context);
        let mut starts = Vec::new();
        for invocation in &startup.invocations {
            starts.extend(Self::of(context.rootfs, invocation, invocation.demand()));
            starts.extend(Self::in_wrapper(context, invocation));
        }
        for invocation in Program::all(context)
            .iter()
            .flat_map(|program| &program.trace.invocations)
        {
            starts.extend(Self::of(context.rootfs, invocation, Demand::Likely));
            starts.extend(Self::in_wrapper(context, invocation));
        }
        starts
    }

    /// Reads the arguments of `java`. `None` for another program, and for code that is not known or not in the image.
    fn of(rootfs: &Rootfs, start: &Invocation, demand: Demand) -> Option<Self> {
        if !start.program.ends_with("java") {
            return None;
        }
        let mut class_path = start.variable("CLASSPATH").as_search_path().folders;
        // A word that is not known is taken for options, as `$JAVA_OPTS` is.
        let mut words = start.arguments.values.iter();
        let (code, needs, is_exact) = loop {
            let word = words.next()?.likely().unwrap_or("-");
            match word {
                "-jar" => {
                    let jar = start.path_of(words.next()?.likely()?)?;
                    let needs = rootfs.get(&jar)?.fact::<Jar>()?.main?;
                    break (jar, needs, true);
                }
                "-m" | "--module" | "-version" | "--version" => return None,
                _ if CLASS_PATH_OPTIONS.contains(&word) => {
                    class_path = words.next()?.as_search_path().folders
                }
                _ if OPTIONS_WITH_A_VALUE.contains(&word) => drop(words.next()),
                _ if word.starts_with('-') || word.is_empty() => {}
                class => break find_class(rootfs, start, &class_path, class)?,
            }
        };
        Some(Self {
            launcher: start.program.clone(),
            code,
            needs,
            command: start.command.clone(),
            demand: if is_exact {
                demand
            } else {
                demand.min(Demand::Likely)
            },
        })
    }

    /// Finds the jar that a Python or Perl script names and hands to `java`, as most of Bioconda's wrappers do.
    fn in_wrapper(context: &Context, start: &Invocation) -> Option<Self> {
        static JAR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?-u)["'/ ]([\w./+-]+\.jar)\b"#).expect("valid"));
        let rootfs = context.rootfs;
        let script = rootfs.canonical(&start.program)?;
        let source = source_of(rootfs.get(&script)?).filter(|source| source.contains("-jar"))?;
        let launcher = match start.variable("JAVA_HOME").likely() {
            Some(home) if source.contains("JAVA_HOME") => Path::new(home).join("bin/java"),
            _ => find_program(context, "java")?,
        };
        JAR.captures_iter(&source).find_map(|found| {
            let code = script.with_file_name(&found[1]);
            Some(Self {
                launcher: launcher.clone(),
                needs: rootfs.get(&code)?.fact::<Jar>()?.main?,
                code,
                command: start.command.clone(),
                demand: Demand::Likely,
            })
        })
    }
}

/// Finds a class on a class path. The flag says that the release is the class's own, and not that of its package.
fn find_class(
    rootfs: &Rootfs,
    start: &Invocation,
    class_path: &str,
    class: &str,
) -> Option<(PathBuf, ClassRelease, bool)> {
    let file = class_file(class);
    let class_path = if class_path.is_empty() {
        "."
    } else {
        class_path
    };
    for element in class_path.split(':') {
        let place = start.path_of(element.trim_end_matches('*'))?;
        if let Some(release) = rootfs.get(place.join(&file)).and_then(Inode::fact) {
            return Some((rootfs.canonical(place.join(&file))?, *release, true));
        }
        let jars = if element.ends_with('*') {
            rootfs
                .names_in(&place)
                .map(|name| place.join(&*name))
                .collect()
        } else {
            vec![place]
        };
        for path in jars {
            let jar = rootfs.get(&path).and_then(Inode::fact::<Jar>);
            if let Some(release) = jar.and_then(|jar| jar.packages.get(package_of(&file))) {
                return Some((path, *release, false));
            }
        }
    }
    None
}

/// The release of the Java that a launcher belongs to. `None` where its installation does not say.
pub fn release_of_launcher(rootfs: &Rootfs, launcher: &Path) -> Option<ClassRelease> {
    let real = rootfs.canonical(launcher)?;
    let home = real.parent()?.parent()?;
    // Until Java 8, a JDK has its runtime in the folder `jre`.
    let outer = if home.ends_with("jre") && !rootfs.exists(home.join("release")) {
        home.parent()?
    } else {
        home
    };
    let Some(text) = rootfs.text(outer.join("release")) else {
        let has_old_layout = ["lib/rt.jar", "jre/lib/rt.jar"]
            .iter()
            .any(|file| rootfs.exists(home.join(file)));
        return has_old_layout.then_some(ClassRelease(8));
    };
    let stated = text
        .lines()
        .find_map(|line| line.strip_prefix("JAVA_VERSION="))?;
    let version = Version::leading(stated.trim_matches('"'))?;
    let release = if version.part(0) == 1 {
        version.part(1)
    } else {
        version.part(0)
    };
    release.try_into().ok().map(ClassRelease)
}
