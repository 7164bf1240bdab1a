//! No file that sifready did not write is lost, and no output is more open than what it comes from.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use proptest::prelude::*;

use crate::support::images::{Tar, gzip, noise};
use crate::support::workspace::Workspace;
use crate::support::{quiet_image, seeded};

/// What can happen to a batch's folder between two looks at it.
#[derive(Clone, Debug)]
enum Step {
    Run,
    /// Killed after this many milliseconds.
    Kill(u64),
    /// Killed between the output's rename and its record.
    LoseRecord,
    BreakInput,
    NewInput,
    /// A person writes the output's file, or the one beside it.
    EditByHand(usize),
    RemoveOutput,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => Just(Step::Run),
        2 => (0..40u64).prop_map(Step::Kill),
        1 => Just(Step::LoseRecord),
        2 => Just(Step::BreakInput),
        2 => Just(Step::NewInput),
        3 => (0..2usize).prop_map(Step::EditByHand),
        1 => Just(Step::RemoveOutput),
    ]
}

/// Compressed as a whole, so that a definition file needs a clean archive beside it.
fn input(version: usize) -> Vec<u8> {
    gzip(
        &quiet_image()
            .with_layer(Tar::new().file("v", noise(version as u64, 1000)))
            .docker_archive(),
    )
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_batch_loses_nothing_in_any_order_of_events(steps in prop::collection::vec(step(), 4..14), to_def: bool) {
        let work = Workspace::new();
        let (format, names) = if to_def { ("def", ["a.def", "a.clean.tar"]) } else { ("sif", ["a.sif"; 2]) };
        let batch = format!("batch list --out-dir out --to {format}");
        let mut current_input = input(0);
        let mut by_hand: Vec<String> = Vec::new();
        work.write("list", "a.tar").write("a.tar", &current_input).write("out/keep", "");

        for (number, step) in steps.iter().enumerate() {
            let mut person_discards = |name: &str| {
                let old = std::fs::read(work.path("out").join(name)).unwrap_or_default();
                by_hand.retain(|text| text.as_bytes() != old);
                let _ = std::fs::remove_file(work.path("out").join(name));
            };
            match step {
                Step::Run => drop(work.run(&batch)),
                Step::Kill(delay) => {
                    let mut child = work.command(&batch).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
                    std::thread::sleep(Duration::from_millis(*delay));
                    child.kill().unwrap();
                    child.wait().unwrap();
                }
                Step::LoseRecord => drop(std::fs::remove_file(work.path(&format!("out/.sifready/{}.json", names[0])))),
                Step::BreakInput | Step::NewInput => {
                    current_input = if matches!(step, Step::NewInput) { input(number + 1) } else { b"broken".to_vec() };
                    work.write("a.tar", &current_input);
                }
                Step::EditByHand(which) => {
                    person_discards(names[*which]);
                    by_hand.push(format!("made by hand {}", "!".repeat(number)));
                    work.write(&format!("out/{}", names[*which]), by_hand.last().unwrap());
                }
                Step::RemoveOutput => person_discards(names[0]),
            }
            let present: Vec<Vec<u8>> =
                work.names("out").iter().filter_map(|name| std::fs::read(work.path("out").join(name)).ok()).collect();
            for text in &by_hand {
                prop_assert!(present.contains(&text.clone().into_bytes()), "step {number} lost a file");
            }
            prop_assert!(work.read("a.tar") == current_input);
        }

        // Its own files never stand in a batch's way, wherever it was killed.
        if by_hand.is_empty() {
            work.write("a.tar", input(99)).run(&batch).exits(0).prints("1 written");
        }
    }
}

#[test]
fn no_line_s_output_replaces_another_line_s_input() {
    let work = Workspace::new();
    let image = quiet_image().docker_archive();
    work.write("a.tar", &image)
        .write("out/b.tar", &image)
        .write("out/c.clean.tar", &image);
    work.write("my.def", "Bootstrap: docker-archive\nFrom: out/b.tar\n")
        .shell("ln -s out/b.tar link.tar")
        .exits(0);
    for (list, format) in [
        ("a.tar b\nout/b.tar c", "docker-archive"),
        ("a.tar b\ndocker-archive:link.tar c", "docker-archive"),
        ("a.tar b\nmy.def c", "docker-archive"),
        ("a.tar new\nout/new.sif c", "sif"),
        ("a.tar c\nout/c.clean.tar d", "def"),
    ] {
        let batch = format!("batch list --out-dir out --force --shard 1/2 --to {format}");
        work.write("list", list)
            .run(&batch)
            .refuses("would replace the input");
    }
    assert_eq!(work.names("out"), [".sifready", "b.tar", "c.clean.tar"]);
    work.write("ours.toml", "format_version = 1");
    work.run("fix a.tar -o ours.toml --to def --site ours.toml --force")
        .refuses("is the input");
}

#[test]
fn an_output_is_no_more_open_than_its_input_or_the_file_that_it_replaces() {
    let work = Workspace::new();
    work.write("in.tar", quiet_image().docker_archive());
    let mode_after = |preparation: &str, output: &str| {
        let name = output.split(' ').next().unwrap();
        work.shell(&format!(
            "umask 022; {preparation}; \"$S\" fix in.tar --force -o {output}"
        ))
        .exits(0);
        work.path(name).metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!(mode_after("chmod 644 in.tar", "a.sif"), 0o755);
    assert_eq!(mode_after("chmod 600 a.sif", "a.sif"), 0o600);
    assert_eq!(mode_after("chmod 640 in.tar", "b.sif"), 0o750);
    assert_eq!(mode_after("chmod 600 in.tar", "c.sif"), 0o700);
    assert_eq!(mode_after("true", "c.tar"), 0o600);
    assert_eq!(mode_after("true", "c.def"), 0o600);
    assert_eq!(mode_after("true", "layout --to oci"), 0o700);
}

#[test]
fn the_hidden_file_of_another_node_s_task_is_left_alone() {
    let work = Workspace::new();
    let [live, old] =
        ["live", "old"].map(|name| format!(".out.sif.sifready-elsewhere@999999@{name}.partial"));
    work.write("in.tar", quiet_image().docker_archive())
        .write(&live, "x")
        .write(&old, "x");
    work.shell(&format!(
        "touch -t 202001010000 {old}; \"$S\" fix in.tar -o out.sif"
    ))
    .exits(0);
    assert_eq!(work.names(""), [&live, "in.tar", "out.sif"]);
}

fn flat_files() -> Tar {
    (0..100).fold(Tar::new().folder("bin"), |files, number| {
        files.file(&format!("data/{number}"), [b'x'; 3584])
    })
}

#[test]
fn zeros_in_a_flat_tar_are_not_its_end() {
    let work = Workspace::new();
    let whole = flat_files().bytes();
    let middle = 512 + 4096 * 50;
    for zeroed in [
        middle..middle + 4096,
        middle..middle + 512,
        middle..whole.len(),
        middle + 4096 * 49..middle + 4096 * 49 + 1024,
    ] {
        let mut damaged = whole.clone();
        damaged[zeroed].fill(0);
        work.write("in.tar", damaged)
            .run("fix in.tar -o out.sif")
            .refuses("corrupt");
    }
    for record in [10_240, 65_536] {
        let mut padded = whole.clone();
        padded.resize(whole.len().next_multiple_of(record), 0);
        work.write("in.tar", padded)
            .run("fix in.tar -o out.sif --force")
            .exits(0);
    }
}

#[test]
fn a_whiteout_s_name_is_a_file_outside_a_layer() {
    let work = Workspace::new();
    let files = Tar::new()
        .file("etc/.wh.passwd", "mine")
        .file(".wh..wh..opq", "")
        .file("root/.wh.d/.netrc", "password x");
    work.unpack("box", &quiet_image().layers[0])
        .unpack("box", &files.bytes())
        .write("box/usr/x", "");
    work.run("fix box -o once.sif --ignore file-credential")
        .exits(0);
    work.run("fix once.sif -o twice.sif --ignore file-credential")
        .exits(0);
    assert_eq!(work.faults("twice.sif --select file"), ["file-credential"]);
    work.write("flat.tar", files.bytes())
        .run("fix flat.tar -o out.tar")
        .refuses("would be lost");
}

#[test]
fn a_sandbox_that_is_written_to_meanwhile_is_refused() {
    use std::os::unix::fs::FileExt;
    let work = Workspace::new();
    work.unpack("box", &quiet_image().layers[0])
        .write("box/usr/data", noise(1, 4 << 20));
    let data = std::fs::File::options()
        .write(true)
        .open(work.path("box/usr/data"))
        .unwrap();
    let mut child = work
        .command("fix box -o out.sif")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    while child.try_wait().unwrap().is_none() {
        data.write_all_at(b"new", 0).unwrap();
    }
    assert!(
        std::io::read_to_string(child.stderr.unwrap())
            .unwrap()
            .contains("changed while it was read")
    );
    assert_eq!(work.names(""), ["box"]);
}

#[test]
fn a_sif_s_id_follows_its_content() {
    let work = Workspace::new();
    work.unpack("box", &quiet_image().layers[0]);
    let id_with = |small: &str, large: u8| {
        work.write("box/usr/small", small)
            .write("box/usr/large", vec![large; 200_000]);
        work.shell("find box -exec touch -t 202001010000 {} +; \"$S\" fix box -o out.sif --force")
            .exits(0);
        work.read("out.sif")[48..64].to_vec()
    };
    let first = id_with("a", 1);
    assert!(first != id_with("b", 1) && first != id_with("a", 2));
    assert_eq!(first, id_with("a", 1));
}
