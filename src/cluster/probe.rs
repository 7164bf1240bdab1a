//! Writes a profile for the machine that this runs on. The only code that assumes Linux.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use toml::Value;

use super::cpu::Cpu;
use super::driver::amdgpu_release;
use super::gpu::Gpu;
use super::mpi::{MpiFamily, parse_family};
use super::page_size::PageSize;
use super::profile::FORMAT_VERSION;
use super::runtime::Runtime;
use super::site::parse_kernel;
use crate::formats::oci::platform::Architecture;

/// Where AMD's driver lists the CPUs and GPUs, in a folder each.
const KFD_NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const NVIDIA_MODULE_VERSION: &str = "/sys/module/nvidia/version";
const AMDGPU_MODULE_VERSION: &str = "/sys/module/amdgpu/version";
const CPU_INFO: &str = "/proc/cpuinfo";
const CRAY_MPICH: &str = "/opt/cray/pe/mpich";
const RUNTIME_COMMANDS: [&str; 2] = ["apptainer", "singularity"];

/// The files and commands that a probe looks at. A test gives it others than the real ones.
pub struct Machine<'a> {
    pub root: &'a Path,
    /// Runs a command line and returns what it printed, if it succeeded.
    pub run: &'a dyn Fn(&str) -> Option<String>,
}

/// A value for the profile, and where it came from.
struct ProbedFact {
    value: Value,
    source: String,
}

impl ProbedFact {
    fn new(value: impl Into<Value>, source: impl Into<String>) -> Self {
        Self {
            value: value.into(),
            source: source.into(),
        }
    }
}

impl Machine<'_> {
    /// The text of a profile. Without a `name`, it gets the host's.
    pub fn profile(&self, name: Option<&str>, date: &str) -> String {
        let name = match name {
            Some(name) => name.to_owned(),
            None => (self.run)("uname -n").unwrap_or_else(|| "probed".into()),
        };
        let quoted_name = Value::from(name.trim());
        let mut profile = format!("format_version = {FORMAT_VERSION}\nname = {quoted_name}\n");
        profile += &fact_line("architecture", self.architecture(), date);
        profile += &fact_line("cpu", self.cpu(), date);
        profile += &fact_line("kernel", self.kernel(), date);
        profile += &fact_line("page_size", self.page_size(), date);
        profile += &fact_line("glibc", self.glibc(), date);
        profile += &fact_line("runtime", self.runtime(), date);
        profile += &fact_line("gpus", self.gpus(), date);
        profile += &fact_line("driver", self.driver(), date);
        profile += &fact_line("mpi", self.mpi(), date);
        profile += &fact_line("srun_mpi", self.srun_mpi(), date);
        profile += &fact_line("binds", self.binds(), date);
        profile
    }

    fn trimmed_output(&self, command: &str) -> Option<String> {
        Some((self.run)(command)?.trim().to_owned())
    }

    fn below_root(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.below_root(path)).ok()
    }

    fn architecture(&self) -> Option<ProbedFact> {
        let command = "uname -m";
        let architecture = Architecture::named(&self.trimmed_output(command)?)?;
        Some(ProbedFact::new(architecture.oci, command))
    }

    /// Only x86 has a line of `flags`.
    fn cpu(&self) -> Option<ProbedFact> {
        let text = self.read(CPU_INFO)?;
        let line = text.lines().find(|line| line.starts_with("flags"))?;
        Some(ProbedFact::new(Cpu::of_flags(line).to_string(), CPU_INFO))
    }

    fn kernel(&self) -> Option<ProbedFact> {
        let command = "uname -r";
        let release = self.trimmed_output(command)?;
        parse_kernel(&release).ok()?;
        Some(ProbedFact::new(release, command))
    }

    fn page_size(&self) -> Option<ProbedFact> {
        let command = "getconf PAGESIZE";
        let bytes = self.trimmed_output(command)?;
        PageSize::parse(&bytes).ok()?;
        Some(ProbedFact::new(bytes, command))
    }

    /// A Cray has no `mpiexec`. Elsewhere it is that of the module which is loaded.
    fn mpi(&self) -> Option<ProbedFact> {
        if self.below_root(CRAY_MPICH).is_dir() {
            return Some(ProbedFact::new(
                MpiFamily::CrayMpich.to_string(),
                CRAY_MPICH,
            ));
        }
        let command = "mpiexec --version";
        let family = parse_family(&self.trimmed_output(command)?).ok()?;
        Some(ProbedFact::new(family.to_string(), command))
    }

    /// Slurm lists a plugin a line, under a heading. Older releases begin each line with `srun:`.
    fn srun_mpi(&self) -> Option<ProbedFact> {
        let command = "srun --mpi=list";
        let output = self.trimmed_output(command)?;
        let plugins: Vec<&str> = output
            .lines()
            .map(|line| line.trim_start_matches("srun:").trim())
            .filter(|line| !line.is_empty() && !line.contains(' '))
            .collect();
        (!plugins.is_empty()).then(|| ProbedFact::new(plugins, command))
    }

    fn glibc(&self) -> Option<ProbedFact> {
        let command = "getconf GNU_LIBC_VERSION";
        let line = self.trimmed_output(command)?;
        Some(ProbedFact::new(line.strip_prefix("glibc ")?, command))
    }

    fn runtime(&self) -> Option<ProbedFact> {
        for program in RUNTIME_COMMANDS {
            let command = format!("{program} --version");
            if let Some(output) = self.trimmed_output(&command)
                && let Ok(runtime) = Runtime::parse(&output)
            {
                return Some(ProbedFact::new(runtime.to_string(), command));
            }
        }
        None
    }

    fn gpus(&self) -> Option<ProbedFact> {
        self.amd_gpus().or_else(|| self.nvidia_gpus())
    }

    fn amd_gpus(&self) -> Option<ProbedFact> {
        let nodes = self.below_root(KFD_NODES).read_dir().ok()?;
        let gpus: BTreeSet<String> = nodes
            .flatten()
            .filter_map(|node| amd_processor(&node.path()))
            .collect();
        if gpus.is_empty() {
            return None;
        }
        Some(ProbedFact::new(Vec::from_iter(gpus), KFD_NODES))
    }

    fn nvidia_gpus(&self) -> Option<ProbedFact> {
        let command = "nvidia-smi --query-gpu=compute_cap --format=csv,noheader";
        let output = self.trimmed_output(command)?;
        let gpus: BTreeSet<String> = output
            .lines()
            .filter_map(|line| Gpu::parse(line).ok())
            .map(|gpu| gpu.to_string())
            .collect();
        if gpus.is_empty() {
            return None;
        }
        Some(ProbedFact::new(Vec::from_iter(gpus), command))
    }

    fn driver(&self) -> Option<ProbedFact> {
        if let Some(version) = self.read(NVIDIA_MODULE_VERSION) {
            let driver = format!("nvidia-{}", version.trim());
            return Some(ProbedFact::new(driver, NVIDIA_MODULE_VERSION));
        }
        let version = self.read(AMDGPU_MODULE_VERSION)?;
        let version = version.trim();
        let driver = match amdgpu_release(version) {
            Some(release) => format!("amdgpu-{release}"),
            None => "unknown".to_owned(),
        };
        let source = format!(
            "the kernel module is {version}, which is not the number of the driver release"
        );
        Some(ProbedFact::new(driver, source))
    }

    fn binds(&self) -> Option<ProbedFact> {
        for program in RUNTIME_COMMANDS {
            let path = self.configuration_path(program);
            if let Some(configuration) = self.read(&path) {
                let destinations: BTreeSet<&str> =
                    configuration.lines().filter_map(bind_destination).collect();
                return Some(ProbedFact::new(Vec::from_iter(destinations), path));
            }
        }
        None
    }

    /// Where a runtime says that its configuration file is, or else the usual place.
    fn configuration_path(&self, program: &str) -> String {
        let build_settings = (self.run)(&format!("{program} buildcfg")).unwrap_or_default();
        for line in build_settings.lines() {
            if let Some((_, path)) = line.split_once("_CONF_FILE=") {
                return path.to_owned();
            }
        }
        format!("/etc/{program}/{program}.conf")
    }
}

fn fact_line(key: &str, fact: Option<ProbedFact>, date: &str) -> String {
    let Some(ProbedFact { value, source }) = fact else {
        // A login node often has neither the GPUs nor the runtime of the compute nodes.
        return format!("{key} = \"unknown\" # not found on this machine; try a compute node\n");
    };
    let source = Value::from(source);
    format!("{key} = {{ value = {value}, source = {source}, date = \"{date}\" }}\n")
}

/// The processor of one KFD node, whose `gfx_target_version` is 90010 for a `gfx90a` and 0 for a CPU.
fn amd_processor(node: &Path) -> Option<String> {
    let properties = fs::read_to_string(node.join("properties")).ok()?;
    let version = properties
        .lines()
        .find_map(|line| line.strip_prefix("gfx_target_version "))?;
    let version: u32 = version.trim().parse().ok()?;
    let dotted = format!(
        "{}.{}.{}",
        version / 10_000,
        version / 100 % 100,
        version % 100
    );
    (version != 0).then_some(Gpu::of_gfx_version(&dotted)?.to_string())
}

/// The path inside the container, if the line is `bind path = SOURCE[:DESTINATION[:OPTIONS]]`.
fn bind_destination(line: &str) -> Option<&str> {
    let (key, bind) = line.split_once('=')?;
    if key.trim() != "bind path" {
        return None;
    }
    let destination = bind.split(':').nth(1).unwrap_or(bind).trim();
    let is_below_root =
        destination.starts_with('/') && Path::new(destination).file_name().is_some();
    is_below_root.then_some(destination)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::page_size::PageSize;
    use crate::cluster::profile;

    fn run(command: &str) -> Option<String> {
        let output = match command {
            "uname -m" => "x86_64\n",
            "uname -r" => "4.18.0-477.10.1.el8_8.x86_64\n",
            "mpiexec --version" => "mpiexec (OpenRTE) 4.1.4\n",
            "srun --mpi=list" => {
                "MPI plugin types are...\n\tpmi2\n\tpmix\nspecific pmix plugin versions available: pmix_v4\n"
            }
            "getconf PAGESIZE" => "65536\n",
            "getconf GNU_LIBC_VERSION" => "glibc 2.28\n",
            "apptainer --version" => "apptainer version 1.3.6-1.el8",
            _ => return None,
        };
        Some(output.to_owned())
    }

    #[test]
    fn what_it_writes_reads_back() {
        let root = tempfile::tempdir().unwrap();
        let machine = Machine {
            root: root.path(),
            run: &run,
        };
        let write = |path: &str, content: &str| {
            let path = machine.below_root(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        };
        write(
            &format!("{KFD_NODES}/0/properties"),
            "gfx_target_version 0\n",
        );
        write(
            &format!("{KFD_NODES}/1/properties"),
            "simd_count 440\ngfx_target_version 90010\n",
        );
        write("/sys/module/amdgpu/version", "6.10.5\n");
        write(
            CPU_INFO,
            "processor\t: 0\nflags\t\t: pni ssse3 sse4_1 sse4_2 popcnt\n",
        );
        write(
            "/etc/apptainer/apptainer.conf",
            "#bind path = /opt\nbind path = /gpfs/scratch:/scratch:ro\n",
        );

        let text = machine.profile(Some("a \"b\""), "2026-12-01");
        let site = profile::parse(&text).unwrap();
        assert_eq!(site.page_size(), Some(PageSize(65536)));
        assert_eq!(site.title(), "a \"b\"");
        assert_eq!(site.architecture.unwrap().oci, "amd64");
        assert_eq!(site.gpus().len(), 1);
        assert_eq!(site.gpus()[0].to_string(), "gfx90a");
        assert_eq!(site.binds, ["/scratch"]);
        assert_eq!(site.glibc.unwrap().to_string(), "2.28");
        assert_eq!(site.runtime.unwrap().to_string(), "apptainer-1.3.6");
        assert_eq!(site.driver.unwrap().to_string(), "amdgpu-6.3");
        assert_eq!(site.cpus[0].to_string(), "x86-64-v2");
        assert_eq!(site.kernel.unwrap().to_string(), "4.18.0");
        assert_eq!(site.mpi, Some(MpiFamily::OpenMpi));
        assert_eq!(site.srun_mpi, ["pmi2", "pmix"]);
    }
}
