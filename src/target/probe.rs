//! Writes a profile for the machine that this runs on. The only code that assumes Linux.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use toml::Value;

use super::gpu::Gpu;
use super::profile::FORMAT_VERSION;
use super::runtime::Runtime;
use crate::formats::oci::platform::Architecture;

const KFD_NODES: &str = "sys/class/kfd/kfd/topology/nodes";
/// The kernel module's number and the driver release that it came with.
const AMDGPU_RELEASES: [(&str, &str); 1] = [("6.16.13", "30.30")];

pub struct Machine<'a> {
    pub root: &'a Path,
    /// Runs a command line and returns what it printed, if it succeeded.
    pub run: &'a dyn Fn(&str) -> Option<String>,
}

/// A value and where it came from.
type Fact = Option<(Value, String)>;

impl Machine<'_> {
    pub fn profile(&self, name: Option<&str>, date: &str) -> String {
        let name = name
            .map(str::to_owned)
            .or_else(|| (self.run)("uname -n"))
            .unwrap_or_else(|| "probed".into());
        let mut profile = format!(
            "format_version = {FORMAT_VERSION}\nname = {}\n",
            Value::from(name.trim())
        );
        let facts = [
            (
                "architecture",
                self.ask("uname -m", |machine| {
                    Some(Architecture::named(machine)?.oci.into())
                }),
            ),
            (
                "glibc",
                self.ask("getconf GNU_LIBC_VERSION", |line| {
                    Some(line.strip_prefix("glibc ")?.into())
                }),
            ),
            (
                "runtime",
                ["apptainer --version", "singularity --version"]
                    .iter()
                    .find_map(|line| {
                        self.ask(line, |text| {
                            Some(Runtime::parse(text).ok()?.to_string().into())
                        })
                    }),
            ),
            ("gpus", self.amd_gpus().or_else(|| self.nvidia_gpus())),
            ("driver", self.driver()),
            ("binds", self.binds()),
        ];
        for (key, fact) in facts {
            profile += &match fact {
                Some((value, source)) => {
                    format!(
                        "{key} = {{ value = {value}, source = {}, date = \"{date}\" }}\n",
                        Value::from(source)
                    )
                }
                // A login node often has neither the GPUs nor the runtime of the compute nodes.
                None => {
                    format!("{key} = \"unknown\" # not found on this machine; try a compute node\n")
                }
            };
        }
        profile
    }

    fn ask(&self, command: &str, read: impl Fn(&str) -> Option<Value>) -> Fact {
        Some((read((self.run)(command)?.trim())?, command.to_owned()))
    }

    fn amd_gpus(&self) -> Fact {
        let nodes = self.root.join(KFD_NODES).read_dir().ok()?.flatten();
        let target = |node: fs::DirEntry| {
            let properties = fs::read_to_string(node.path().join("properties")).ok()?;
            let number: u32 = properties
                .lines()
                .find_map(|line| line.strip_prefix("gfx_target_version "))?
                .trim()
                .parse()
                .ok()?;
            (number > 0).then(|| {
                format!(
                    "gfx{}{:x}{:x}",
                    number / 10_000,
                    number / 100 % 100,
                    number % 100
                )
            })
        };
        Some((list(nodes.filter_map(target))?, format!("/{KFD_NODES}")))
    }

    fn nvidia_gpus(&self) -> Fact {
        self.ask(
            "nvidia-smi --query-gpu=compute_cap --format=csv,noheader",
            |lines| {
                list(
                    lines
                        .lines()
                        .filter_map(|line| Some(Gpu::parse(line).ok()?.to_string())),
                )
            },
        )
    }

    fn driver(&self) -> Fact {
        let version = |module| {
            fs::read_to_string(self.root.join(format!("sys/module/{module}/version"))).ok()
        };
        if let Some(nvidia) = version("nvidia") {
            return Some((
                format!("nvidia-{}", nvidia.trim()).into(),
                "/sys/module/nvidia/version".into(),
            ));
        }
        let module = version("amdgpu")?;
        let release = AMDGPU_RELEASES
            .iter()
            .find(|(known, _)| *known == module.trim());
        let value = release.map_or("unknown".into(), |(_, release)| format!("amdgpu-{release}"));
        Some((
            value.into(),
            format!(
                "the kernel module is {}, which is not the number of the driver release",
                module.trim()
            ),
        ))
    }

    fn binds(&self) -> Fact {
        let configured = |program: &str| {
            let settings = (self.run)(&format!("{program} buildcfg")).unwrap_or_default();
            let named = settings
                .lines()
                .find_map(|line| line.split_once("_CONF_FILE="))
                .map(|(_, file)| file.to_owned());
            let file = named.unwrap_or_else(|| format!("/etc/{program}/{program}.conf"));
            Some((
                fs::read_to_string(self.root.join(file.trim_start_matches('/'))).ok()?,
                file,
            ))
        };
        let (settings, file) = ["apptainer", "singularity"]
            .into_iter()
            .find_map(configured)?;
        let paths = settings
            .lines()
            .filter_map(|line| line.split_once('='))
            .filter(|(key, _)| key.trim() == "bind path");
        let inside = paths
            .filter_map(|(_, bind)| bind.split(':').take(2).last())
            .map(|path| path.trim().to_owned());
        Some((
            list(inside.filter(|path| path.len() > 1 && path.starts_with('/')))
                .unwrap_or(Value::Array(Vec::new())),
            file,
        ))
    }
}

fn list(items: impl Iterator<Item = String>) -> Option<Value> {
    let distinct: BTreeSet<String> = items.collect();
    (!distinct.is_empty()).then(|| Vec::from_iter(distinct).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_it_writes_reads_back() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            (
                format!("{KFD_NODES}/0/properties"),
                "gfx_target_version 0\n",
            ),
            (
                format!("{KFD_NODES}/1/properties"),
                "simd_count 440\ngfx_target_version 90010\n",
            ),
            ("sys/module/amdgpu/version".into(), "6.8.5\n"),
            (
                "etc/apptainer/apptainer.conf".into(),
                "#bind path = /opt\nbind path = /gpfs/scratch:/scratch:ro\n",
            ),
        ];
        for (path, content) in files {
            fs::create_dir_all(root.path().join(&path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), content).unwrap();
        }
        let answers = [
            ("uname -m", "x86_64\n"),
            ("getconf GNU_LIBC_VERSION", "glibc 2.28\n"),
            ("apptainer --version", "apptainer version 1.3.6-1.el8"),
        ];
        let run = |command: &str| {
            answers
                .iter()
                .find(|(known, _)| *known == command)
                .map(|(_, answer)| answer.to_string())
        };
        let site = super::super::profile::parse(
            &Machine {
                root: root.path(),
                run: &run,
            }
            .profile(Some("a \"b\""), "2026-12-01"),
        )
        .unwrap();
        assert_eq!(
            (site.title(), site.architecture.unwrap().oci),
            ("a \"b\"", "amd64")
        );
        assert_eq!(
            (
                site.gpus()[0].to_string(),
                site.gpus().len(),
                site.binds.clone()
            ),
            ("gfx90a".into(), 1, vec!["/scratch".to_owned()])
        );
        assert_eq!(
            (
                site.glibc.unwrap().to_string(),
                site.runtime.unwrap().to_string(),
                site.driver
            ),
            ("2.28".into(), "apptainer-1.3.6".into(), None)
        );
    }
}
