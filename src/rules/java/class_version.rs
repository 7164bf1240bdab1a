use std::cmp::Reverse;
use std::collections::HashSet;

use crate::analysis::context::Context;
use crate::analysis::jars::{JavaStart, release_of_launcher};
use crate::analysis::java::JavaRuntime;
use crate::analysis::ownership::installing::SystemNeed;
use crate::formats::java::{ClassRelease, RELEASE_TO_VERSION};
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "java-class-version",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A jar was compiled for a later Java than the image's",
    docs: "\
Java refuses a class that was compiled for a later release. The command and the scripts on PATH are followed to
`java -jar FILE` or `java -cp PATH CLASS`, and the class that starts is compared with that Java's release. A Python or
Perl wrapper counts if it names a jar beside itself. Classes that the program loads later are not judged.

It is an error where the job certainly starts that class, and otherwise a warning.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut starts = JavaStart::all(context);
    starts.sort_by_key(|start| Reverse(start.demand));
    let mut seen = HashSet::new();
    let mut faults = Vec::new();
    for start in &starts {
        if let Some(release) = release_of_launcher(context.rootfs, &start.launcher)
            && release < start.needs
            && seen.insert(context.rootfs.find(&start.code))
        {
            faults.push(fault(context, start, release));
        }
    }
    faults
}

fn fault(context: &Context, start: &JavaStart, ClassRelease(has): ClassRelease) -> Fault {
    let ClassRelease(needs) = start.needs;
    let message = format!(
        "{} was compiled for Java {needs}, and {} is Java {has}",
        start.code.display(),
        start.launcher.display()
    );
    let effect = format!(
        "`{}` fails with \"UnsupportedClassVersionError\", for class file version {}",
        start.command,
        needs + RELEASE_TO_VERSION
    );
    let fault = Fault::in_file(&start.code, message)
        .severity(context.unless_built_further(start.demand.severity()))
        .effect(effect);
    let mut launchers = JavaRuntime::all(context)
        .iter()
        .map(|runtime| &runtime.launcher.path);
    if let Some(later) = launchers
        .find(|launcher| release_of_launcher(context.rootfs, launcher) >= Some(start.needs))
    {
        return fault.advice(format!(
            "start it with {}, which the image has too",
            later.display()
        ));
    }
    if can_install_another(context, start) {
        return fault.cured_by_installing(context, [SystemNeed::Java(needs)]);
    }
    fault.advice(format!("build the image with Java {needs} or later, or take a release of the program for Java {has}"))
}

/// Whether the distribution provides this Java and has others too. Debian has only one in each of its releases.
fn can_install_another(context: &Context, start: &JavaStart) -> bool {
    let rootfs = context.rootfs;
    let is_debian = rootfs.exists("/etc/debian_version") && !rootfs.exists("/etc/lsb-release");
    let is_the_systems = start
        .launcher
        .parent()
        .is_some_and(|folder| folder == "/usr/bin" || folder == "/bin");
    is_the_systems && !is_debian
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use super::*;
    use crate::testing::*;

    fn class(release: u8) -> Vec<u8> {
        vec![0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 44 + release]
    }

    fn jar(release: u8) -> Vec<u8> {
        let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, bytes) in [
            (
                "META-INF/MANIFEST.MF",
                b"Manifest-Version: 1.0\r\nMain-Class: org.ex\r\n ample.Main\r\n".to_vec(),
            ),
            ("META-INF/versions/25/org/example/Main.class", class(25)),
            ("org/example/Main.class", class(release)),
        ] {
            writer
                .start_file(name, zip::write::SimpleFileOptions::default())
                .unwrap();
            writer.write_all(&bytes).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }

    fn case(java: &str, compiled_for: u8) -> Case {
        let files = Tar::new()
            .program("usr/lib/jvm/a/bin/java", ElfFile::program().bytes())
            .symlink("usr/bin/java", "/usr/lib/jvm/a/bin/java")
            .file(
                "usr/lib/jvm/a/release",
                format!("JAVA_VERSION=\"{java}\"\n"),
            )
            .file("opt/t/tool.jar", jar(compiled_for))
            .file("opt/t/classes/Main.class", class(compiled_for));
        Case::new().files(files)
    }

    #[test]
    fn the_class_that_starts_decides() {
        for (line, severity) in [
            ("java -Xmx2g $OPTIONS -jar /opt/t/tool.jar input", Error),
            ("cd /opt/t/classes && java Main", Error),
            (
                "java --add-opens a/b=c -cp '/nowhere:/opt/t/*' org.example.Main",
                Warning,
            ),
        ] {
            case("17.0.2", 21)
                .command(line)
                .hits(&RULE, severity, "for Java 21");
            case("21", 21).command(line).spares(&RULE);
        }
        case("1.8.0_392", 11)
            .command("java -jar /opt/t/tool.jar")
            .hits(&RULE, Error, "is Java 8");
        for unrelated in [
            "java -version",
            "java -jar /data/own.jar /opt/t/tool.jar",
            "java -cp /opt/t/tool.jar Other",
        ] {
            case("17", 21).command(unrelated).spares(&RULE);
        }
        assert_snapshot(&RULE);
    }

    #[test]
    fn wrappers_on_path_are_followed() {
        let python = "#!/usr/bin/python3\njar_file = 'tool.jar'\nrun(['java', '-jar', jar_file])\n";
        let shell =
            "#!/bin/sh\nexec java -jar \"$(dirname \"$(readlink -f \"$0\")\")/tool.jar\" \"$@\"\n";
        for wrapper in [python, shell] {
            let files = || {
                Tar::new()
                    .program("opt/t/tool", wrapper)
                    .symlink("usr/local/bin/tool", "/opt/t/tool")
            };
            case("11", 17)
                .python()
                .files(files())
                .hits(&RULE, Warning, "`tool` fails");
            case("17", 17).python().files(files()).spares(&RULE);
        }
    }
}
