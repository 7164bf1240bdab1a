//! A real registry, Slurm, a browser, the SARIF schema, and a disk that is really full.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::support::environments::Recipe;
use crate::support::images::{Tar, header, noise};
use crate::support::peers::*;
use crate::support::workspace::{Finished, Workspace, binary};
use crate::support::{quiet_image, sample};

struct Registry(Child);

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn debians_registry_with_and_without_a_login_and_tls() {
    for (has_login, has_tls) in [(false, false), (true, false), (false, true), (true, true)] {
        let is_self_signed = has_login && has_tls;
        let (work, host) = (
            Workspace::new(),
            TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap()
                .to_string(),
        );
        let request =
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
        let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        work.shell(&format!("htpasswd -Bbc users user pass; {request} -subj /CN=ca -keyout ca.key -out ca.pem; {request} -subj /CN=hub -keyout key.pem -out cert.pem {leaf}")).exits(0);
        if is_self_signed {
            work.shell(&format!("{request} -subj /CN=hub -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem; mv ca.pem other.pem; cp cert.pem ca.pem")).exits(0);
        }
        let mut config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": work.path("store")}}, "http": {"addr": host}});
        if has_login {
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": work.path("users")}});
        }
        if has_tls {
            config["http"]["tls"] =
                json!({"certificate": work.path("cert.pem"), "key": work.path("key.pem")});
        }
        work.write("config.yml", config.to_string())
            .write("in.tar", busybox().with_env(&["a.b=1"]).docker_archive());
        // The alarm survives the exec, and ends the server even if this test is killed.
        let serve = [
            "-e",
            "alarm 120; exec @ARGV",
            "docker-registry",
            "serve",
            "config.yml",
        ];
        let _server = Registry(
            Command::new("perl")
                .args(serve)
                .current_dir(work.path(""))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        assert!((0..200).any(|_| {
            TcpStream::connect(&host)
                .map_err(|_| std::thread::sleep(Duration::from_millis(50)))
                .is_ok()
        }));
        let input = format!("docker://{host}/team/app:1");
        work.shell(&format!(
            "skopeo copy -q --dest-tls-verify=false --dest-creds user:pass docker-archive:in.tar {input}"
        ))
        .exits(0);
        let transport = if has_tls {
            "--ca-file ca.pem"
        } else {
            "--no-https"
        };
        work.run(&format!("check {input}")).refuses(if has_tls {
            "--ca-file"
        } else {
            "--no-https"
        });
        if is_self_signed {
            work.run(&format!("check {input} --ca-file other.pem"))
                .refuses("UnknownIssuer");
            work.run(&format!(
                "check {} {transport}",
                input.replace("127.0.0.1", "localhost")
            ))
            .refuses("not valid for name");
        }
        if has_login {
            work.run(&format!("check {input} {transport}"))
                .refuses("no credentials");
            work.shell(&format!(
                "skopeo login --tls-verify=false --authfile home/.config/containers/auth.json -u user -p pass {host}"
            ))
            .exits(0);
        }
        work.run(&format!("fix {input} {transport} -o out.sif"))
            .exits(0)
            .prints("a.b");
        if !has_login && !has_tls {
            work.run(&format!("fix {input} {transport} -o out.def"))
                .exits(0);
            for runtime in each_runtime(&work).filter(|runtime| runtime.name != CE) {
                runtime
                    .call("build --force --no-https --sandbox box out.def")
                    .exits(0);
                assert_eq!(runtime.environment("exec", "box").0["BEFORE"], "1");
            }
        }
    }
}

/// In namespaces of its own: only loopback exists there, and every daemon ends with the script.
const ON_SLURM: &str = r#"
ip link set lo up
# getaddrinfo answers only if there is an address besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname node
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=node(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
TmpFS=$PWD
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=node NodeAddr=127.0.0.1 CPUs=32
PartitionName=all Nodes=node Default=YES
END
echo CgroupPlugin=cgroup/v1 >cgroup.conf
mkdir state spool
export SLURM_CONF=$PWD/slurm.conf PATH=$(dirname "$S"):$PATH
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &
until sinfo -h -o %t 2>/dev/null | grep -qx idle; do sleep 0.5; done
"#;

/// Runs a script once the node is up.
fn on_slurm(work: &Workspace, script: &str) -> Finished {
    work.write("on-slurm", format!("{ON_SLURM}{script}"));
    let namespaces = "unshare --net --uts --pid --mount-proc --kill-child";
    work.shell(&format!(
        "timeout -s KILL 90 {namespaces} sh -e on-slurm || {{ tail *.log; false; }}"
    ))
    .exits(0)
}

#[test]
fn the_documented_job_array_runs_on_slurm() {
    let work = Workspace::new();
    (0..6).for_each(|number| _ = work.write(&format!("{number}.tar"), sample::archive()));
    work.write("images.txt", "0.tar\n1.tar\n2.tar\n3.tar\n4.tar\n5.tar\n")
        .write("convert.sbatch", include_str!("../../docs/convert.sbatch"));
    on_slurm(&work, "sbatch --wait convert.sbatch --site lumi");
    assert_eq!(
        work.shell("grep -h ' of 6 ' slurm-*.out | cut -d, -f1")
            .stdout
            .lines()
            .collect::<Vec<_>>(),
        [2, 2, 1, 1].map(|share| format!("{share} of 6 inputs: {share} written"))
    );
    work.run("batch images.txt --out-dir sifs --site lumi")
        .exits(0)
        .prints("0 written, 6 skipped");
}

/// The message is long enough for the transports that read another rank's memory.
const RANKS: &str = r#"
int printf(const char *, ...);
int MPI_Init(int *, char ***), MPI_Comm_rank(HANDLE, int *), MPI_Comm_size(HANDLE, int *), MPI_Finalize(void);
int MPI_Bcast(void *, int, HANDLE, int, HANDLE);
extern char ompi_mpi_comm_world, ompi_mpi_char;
static char message[1 << 22];
int main(void) {
    int rank, size;
    MPI_Init(0, 0);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    message[sizeof message - 1] = '0' + rank;
    MPI_Bcast(message, sizeof message, CHAR, 0, WORLD);
    printf("rank %d of %d heard %c\n", rank, size, message[sizeof message - 1]);
    return MPI_Finalize();
}
"#;

#[test]
fn the_printed_srun_line_starts_one_world() {
    let work = Workspace::new();
    let base = Recipe::Apt("libmpich12,libopenmpi3".into())
        .sandbox()
        .unwrap();
    work.write("ranks.c", RANKS).shell(&format!(
        "cp -al {} box; lib=box/usr/lib/x86_64-linux-gnu; cc='cc ranks.c -Wl,--allow-shlib-undefined'
         $cc -o box/usr/local/bin/with-mpich -DHANDLE=int -DWORLD=0x44000000 -DCHAR=0x4c000101 $lib/libmpich.so.12
         $cc -o box/usr/local/bin/with-open-mpi '-DHANDLE=void*' '-DWORLD=&ompi_mpi_comm_world' '-DCHAR=&ompi_mpi_char' $lib/libmpi.so.40",
        base.display()
    )).exits(0);
    // Apptainer applies `--env` before this script, which every built image has, and not at all without it.
    work.write("box/.singularity.d/env/99-base.sh", "");
    let report = |program| {
        work.report(&format!(
            "check box --select mpi --nodes 2 --command {program}"
        ))
    };
    let reports = ["with-mpich", "with-open-mpi"].map(report);
    let found = reports[0]["inventory"]["mpi"].as_array().unwrap().iter();
    let found: Vec<_> = found
        .map(|mpi| json!([mpi["family"], mpi["version"], mpi["pmi"], mpi["fabrics"]]))
        .collect();
    assert_eq!(
        found,
        [
            json!(["MPICH", "4.0.2", "pmi2", ["UCX"]]),
            json!([
                "Open MPI",
                "4.1.4",
                "pmix",
                ["PSM2", "UCX", "libfabric", "verbs"]
            ])
        ]
    );

    // The cluster has one node, so both ranks start there.
    let [mpich, open_mpi] = reports.map(|report| {
        report["run"]["commands"][0]
            .as_str()
            .unwrap()
            .replace("--nodes=2", "--ntasks=2")
    });
    let lines = [
        &mpich,
        &open_mpi,
        &mpich.replace("--mpi=pmi2", ""),
        &mpich.replace(" exec ", " exec --cleanenv "),
    ];
    let as_user = format!(
        "setpriv --reuid {USER} --regid {USER} --init-groups env HOME=/home/{USER} PATH={}:$PATH",
        peer(NEW).join("bin").display()
    );
    let script = lines
        .map(|line| format!("{as_user} {line} | grep ^rank | sort | xargs\n"))
        .concat();
    let one_world = "rank 0 of 2 heard 0 rank 1 of 2 heard 0";
    let two_worlds = "rank 0 of 1 heard 0 rank 0 of 1 heard 0";
    let run = on_slurm(&work, &script);
    assert_eq!(
        Vec::from_iter(run.stdout.lines()),
        [one_world, one_world, two_worlds, two_worlds],
        "{}",
        run.stderr
    );
}

fn audited() -> Workspace {
    let work = Workspace::new();
    let markup = "</title><script>document.title+'RAN'</script><img src/x onerror/x>\"'=1";
    work.write("fleet/a b.tar", sample::archive())
        .write("fleet/broken.sif", "x")
        .write(
            "fleet/markup.tar",
            quiet_image().with_env(&[markup]).docker_archive(),
        );
    work.write(
        "site.toml",
        "format_version = 1\n[[policy.waiver]]\nrule = 'env-search-path'\nreason = 'known'\nexpires = 2999-01-01",
    );
    work
}

#[test]
fn sarif_follows_its_schema() {
    let schema = std::fs::read_to_string(peer("sarif-schema.json")).unwrap();
    // The published pattern for `language` has a stray bracket, and is no valid expression with it.
    let schema = serde_json::from_str(&schema.replace("{2}]?$", "{2}$")).unwrap();
    let validator = jsonschema::options()
        .should_validate_formats(true)
        .build(&schema)
        .unwrap();
    let mut document = audited()
        .run("check fleet --site site.toml --format sarif")
        .json();
    assert_eq!(
        validator
            .iter_errors(&document)
            .map(|error| error.to_string())
            .collect::<Vec<_>>(),
        [""; 0]
    );
    document["runs"][0]["results"][0]["level"] = json!("grave");
    assert!(!validator.is_valid(&document));
}

#[test]
fn a_browser_sees_only_the_pages_own_elements() {
    let work = audited();
    work.write("audit.html", work.run("check fleet --format html").stdout);
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    let page = work.shell(&format!("unshare --net chromium {quiet} $([ $(id -u) = 0 ] && echo --no-sandbox) --user-data-dir=profile --dump-dom file://$PWD/audit.html")).exits(0).stdout;
    let known = "!DOCTYPE html head meta title style body h1 h2 h3 p div table tbody tr th td span a section details summary b code dl dt dd pre ul li input label";
    let names = page
        .split('<')
        .skip(1)
        .filter(|tag| !tag.starts_with('/'))
        .map(|tag| tag.split([' ', '>']).next().unwrap());
    assert_eq!(
        names
            .filter(|name| !known.split(' ').any(|known| known == *name))
            .collect::<Vec<_>>(),
        [""; 0]
    );
    assert!(
        page.contains("&lt;script&gt;")
            && page.matches("<section").count() == 3
            && !page.contains(" src=")
            && !page.contains("url(")
    );
}

#[test]
fn a_full_disk_and_a_read_only_folder_leave_nothing() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image()
            .with_layer(Tar::new().file("big", noise(1, 2 << 20)))
            .docker_archive(),
    );
    for output in ["x.sif", "x.tar", "x --to oci", "x.def"] {
        let fix = format!(
            "{} fix in.tar -o disk/{output} || echo status $? left: $(ls -A disk).",
            binary().display()
        );
        let on = |options: &str, fill: &str| {
            work.shell(&format!(
                "mkdir -p disk; unshare -m sh -c 'mount -t tmpfs -o {options} none disk; {fill}; {fix}'"
            ))
        };
        let room = if output == "x.def" { "1024" } else { "1" };
        let full = on(
            "size=1m",
            &format!("dd if=/dev/zero of=disk/filler bs=1k count={room} 2>/dev/null"),
        );
        assert!(
            full.stdout == "status 2 left: filler.\n" && full.stderr.contains("No space left"),
            "{full:?}"
        );
        let read_only = on("ro", "true");
        assert!(
            read_only.stdout == "status 2 left: .\n" && read_only.stderr.contains("read-only"),
            "{read_only:?}"
        );
    }
    work.shell("\"$S\" check in.tar >/dev/full")
        .refuses("standard output");
}

#[test]
fn too_many_entries_are_refused_in_bounded_memory() {
    let work = Workspace::new();
    let frame = crate::support::images::zstd(
        &header(tar::EntryType::Regular, b"f", 0, |_| {}).repeat(10_000),
    );
    let manifest = json!([{"Config": "c", "Layers": ["l"]}]).to_string();
    work.write(
        "in.tar",
        Tar::new()
            .file("manifest.json", manifest)
            .file("c", "{}")
            .file("l", frame.repeat(501))
            .bytes(),
    );
    work.shell("ulimit -v 2097152; ulimit -t 240; exec \"$S\" check in.tar")
        .refuses("limit of 5000000");
}
