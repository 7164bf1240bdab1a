//! Real wheels: their inventory against readelf, and plugins against jaxlib's own choice.

use serde_json::{Value, json};

use crate::support::images::{Image, Tar};
use crate::support::peers::wheels;
use crate::support::python::{Dist, SITE};
use crate::support::workspace::Workspace;

struct Known {
    /// The requirement, and the Python and platforms to download it for.
    download: [&'static str; 3],
    tags: &'static str,
    highest: &'static str,
    outside: &'static str,
    gpus: &'static str,
    honours_tag: bool,
}

#[test]
fn the_inventory_is_what_readelf_says() {
    for known in KNOWN {
        let [requirement, python, platforms] = known.download;
        let report = Workspace::new().report(&format!(
            "check {}",
            wheels(requirement, python, platforms).display()
        ));
        let package = &report["inventory"]["packages"][0];
        let words = |list: &Value| {
            list.as_array()
                .unwrap()
                .iter()
                .map(|word| word.as_str().unwrap())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let highest = package["highest_versions"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(family, version)| format!("{family}_{}", version.as_str().unwrap()));
        let found = [
            words(&package["tags"]),
            words(&highest.collect()),
            words(&package["outside_libraries"]),
            words(&package["gpu_targets"]),
        ];
        assert_eq!(
            found,
            [known.tags, known.highest, known.outside, known.gpus],
            "{requirement}"
        );
        assert_eq!(
            report["verdict"] == "ready",
            known.honours_tag,
            "{requirement}: {}",
            report["findings"]
        );
    }
}

#[test]
fn a_plugin_is_reported_when_the_real_jaxlib_passes_it_over() {
    let mut outcomes = Vec::new();
    for version in ["0.6.2", "0.9.0.1", "0.9.1"] {
        let work = Workspace::new();
        let folder = wheels(
            &format!("jaxlib=={version}"),
            "3.11",
            "manylinux2014_x86_64 manylinux_2_27_x86_64",
        );
        let extract =
            "import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extractall('.', sys.argv[2:])";
        work.shell(&format!(
            "python3 -c \"{extract}\" {}/*.whl jaxlib/version.py jaxlib/plugin_support.py",
            folder.display()
        ))
        .exits(0);
        let jaxlib = ["jaxlib/version.py", "jaxlib/plugin_support.py"]
            .iter()
            .fold(
                Dist::new("jaxlib", version).text("jaxlib/__init__.py", ""),
                |dist, path| dist.text(path, work.read(path)),
            );
        for (family, vendor) in [("cuda12", "cuda"), ("rocm60", "rocm"), ("rocm7", "rocm")] {
            for own in [version, "0.5.0"] {
                let (work, name) = (Workspace::new(), format!("jax_{family}_plugin"));
                let plugin = Dist::new(&name, own).text(
                    &format!("{name}/version.py"),
                    format!("__version__ = '{own}'"),
                );
                let layers: [Tar; 2] = [
                    jaxlib.installed(),
                    plugin.text(&format!("{name}/_linalg.py"), "").installed(),
                ];
                layers
                    .iter()
                    .for_each(|layer| _ = work.unpack("root", &layer.bytes()));
                let load = format!(
                    "from jaxlib.plugin_support import *; print(bool(import_from_plugin('{vendor}', '_linalg')))"
                );
                let is_loaded = work
                    .shell(&format!("PYTHONPATH=root/{SITE} python3 -c \"{load}\""))
                    .exits(0)
                    .stdout
                    == "True\n";
                work.write("in.tar", Image::new(&layers, json!({})).docker_archive());
                let faults = work.faults("in.tar --select jax-plugin-skew");
                // From 0.9.1, jaxlib loads a ROCm plugin of any version, although one this old crashes it.
                let is_left_behind = own != version;
                assert_eq!(
                    faults.is_empty(),
                    is_loaded && !is_left_behind,
                    "jaxlib {version}, {name} {own}: {faults:?}"
                );
                outcomes.push(is_loaded);
            }
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

const KNOWN: &[Known] = &[
    Known {
        download: ["jaxlib==0.4.21", "3.11", "manylinux2014_x86_64"],
        tags: "cp311-cp311-manylinux2014_x86_64",
        highest: "CXXABI_1.3.7 GCC_3.3 GLIBC_2.17 GLIBCXX_3.4.19",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: ["jaxlib==0.4.30", "3.11", "manylinux2014_x86_64"],
        tags: "cp311-cp311-manylinux2014_x86_64",
        highest: "CXXABI_1.3.7 GCC_3.3 GLIBC_2.17 GLIBCXX_3.4.19",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: ["jaxlib==0.4.35", "3.11", "manylinux2014_x86_64"],
        tags: "cp311-cp311-manylinux2014_x86_64",
        highest: "CXXABI_1.3.7 GCC_3.3 GLIBC_2.17 GLIBCXX_3.4.19",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: ["jaxlib==0.5.0", "3.11", "manylinux2014_x86_64"],
        tags: "cp311-cp311-manylinux2014_x86_64",
        highest: "CXXABI_1.3.7 GCC_3.3 GLIBC_2.17 GLIBCXX_3.4.19",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: ["jaxlib==0.12.1", "3.12", "manylinux_2_27_x86_64"],
        tags: "cp312-cp312-manylinux_2_27_x86_64",
        highest: "GLIBC_2.27",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: ["jaxlib==0.6.2", "3.10", "manylinux2014_aarch64"],
        tags: "cp310-cp310-manylinux2014_aarch64",
        highest: "CXXABI_1.3.7 GCC_3.3 GLIBC_2.17 GLIBCXX_3.4.19",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: ["jaxlib-rocm==0.4.6.5401", "3.9", "manylinux2014_x86_64"],
        tags: "cp39-cp39-manylinux2014_x86_64",
        highest: "CXXABI_1.3.11 GCC_3.3 GLIBC_2.29 GLIBCXX_3.4.26 hip_4.2",
        outside: "libMIOpen.so.1 libamdhip64.so.5 libhipblas.so.0 libhipfft.so libhiprand.so.1 libhipsolver.so.0 \
            libhipsparse.so.0 libhsa-runtime64.so.1 librccl.so.1 librocblas.so.0 librocsolver.so.0",
        gpus: "gfx1030 gfx900 gfx906 gfx908 gfx90a",
        honours_tag: false,
    },
    Known {
        download: ["jax-rocm60-plugin==0.4.35", "3.11", "manylinux_2_28_x86_64"],
        tags: "cp311-cp311-manylinux_2_28_x86_64",
        highest: "CXXABI_1.3.11 GCC_3.0 GLIBC_2.17 GLIBCXX_3.4.22 hip_5.0",
        outside: "libamdhip64.so.6 libhipblas.so.2 libhipsolver.so.0 libhipsparse.so.1",
        gpus: "gfx1030 gfx1100 gfx900 gfx906 gfx908 gfx90a gfx940 gfx941 gfx942",
        honours_tag: true,
    },
    Known {
        download: ["jax-rocm60-pjrt==0.4.35", "3.11", "manylinux_2_28_x86_64"],
        tags: "py3-none-manylinux_2_28_x86_64",
        highest: "CXXABI_1.3.11 GCC_3.3 GLIBC_2.27 GLIBCXX_3.4.22 hip_6.0",
        outside: "libMIOpen.so.1 libamdhip64.so.6 libhipfft.so.0 libhipsolver.so.0 librccl.so.1 librocblas.so.4 \
            librocsolver.so.0",
        gpus: "gfx1030 gfx1100 gfx900 gfx906 gfx908 gfx90a gfx940 gfx941 gfx942",
        honours_tag: true,
    },
    Known {
        download: ["jax-rocm60-pjrt==0.5.0", "3.11", "manylinux_2_28_x86_64"],
        tags: "py3-none-manylinux_2_28_x86_64",
        highest: "CXXABI_1.3.11 GCC_3.3 GLIBC_2.27 GLIBCXX_3.4.22 hip_6.0",
        outside: "libMIOpen.so.1 libamd_comgr.so.2 libamdhip64.so.6 libhipfft.so.0 libhipsolver.so.0 \
            libhsa-runtime64.so.1 libnuma.so.1 librccl.so.1 librocprofiler-register.so.0 librocsolver.so.0",
        gpus: "gfx1030 gfx1100 gfx1101 gfx1200 gfx1201 gfx906 gfx908 gfx90a gfx942",
        honours_tag: true,
    },
    Known {
        download: ["jax-rocm7-plugin===0.6.0", "3.12", "manylinux_2_28_x86_64"],
        tags: "cp312-cp312-manylinux_2_28_x86_64",
        highest: "CXXABI_1.3.11 GCC_3.0 GLIBC_2.17 GLIBCXX_3.4.22 MIOPEN_HIP_1 hip_6.0",
        outside: "libMIOpen.so.1 libamdhip64.so.7 libhipblas.so.3 libhipsolver.so.1 libhipsolver_fortran.so \
            libhipsparse.so.4 libhipsparselt.so.0 librocprofiler-register.so.0",
        gpus: "gfx1030 gfx1100 gfx1101 gfx1200 gfx1201 gfx906 gfx908 gfx90a gfx942 gfx950",
        honours_tag: true,
    },
    Known {
        download: [
            "jax-rocm7-plugin===0.12.0",
            "3.12",
            "manylinux_2_27_x86_64 manylinux_2_28_x86_64",
        ],
        tags: "cp312-cp312-manylinux_2_27_x86_64",
        highest: "CXXABI_1.3.11 GCC_3.0 GLIBC_2.17 GLIBCXX_3.4.22 hip_6.0",
        outside: "libMIOpen.so.1 libamdhip64.so.7 libhipblas.so.3 libhipsolver.so.1 libhipsparse.so.4 \
            librocsolver.so.0",
        gpus: "gfx1010 gfx1011 gfx1012 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx1100 gfx1101 \
            gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201 gfx1250 gfx900 gfx906 gfx908 \
            gfx90a gfx942 gfx950",
        honours_tag: true,
    },
    Known {
        download: [
            "jax-rocm7-pjrt===0.12.0",
            "3.12",
            "manylinux_2_27_x86_64 manylinux_2_28_x86_64",
        ],
        tags: "py3-none-manylinux_2_27_x86_64",
        highest: "AMDROCM_SYSDEPS_1.0 AMDROCM_SYSDEPS_1.0_libnuma_1.2 AMDSMI_1 CXXABI_1.3.11 GCC_3.3 GLIBC_2.27 \
            GLIBCXX_3.4.22 ROCR_1 hip_6.5",
        outside: "libMIOpen.so.1 libamd_smi.so.26 libamdhip64.so.7 libhipblaslt.so.1 libhipfft.so.0 \
            libhsa-runtime64.so.1 librccl.so.1 librocblas.so.5 librocm_sysdeps_drm.so.2 \
            librocm_sysdeps_drm_amdgpu.so.1 librocm_sysdeps_numa.so.1 librocprofiler-sdk.so.1",
        gpus: "gfx1010 gfx1011 gfx1012 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx1100 gfx1101 \
            gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201 gfx1250 gfx900 gfx906 gfx908 \
            gfx90a gfx942 gfx950",
        honours_tag: true,
    },
    Known {
        download: ["jax-cuda12-plugin==0.4.35", "3.11", "manylinux2014_x86_64"],
        tags: "cp311-cp311-manylinux2014_x86_64",
        highest: "CXXABI_1.3.7 GCC_3.0 GLIBC_2.16 GLIBCXX_3.4.19",
        outside: "",
        gpus: "compute_90 sm_50 sm_60 sm_70 sm_80 sm_90",
        honours_tag: true,
    },
    Known {
        download: ["jax-cuda12-plugin==0.12.1", "3.12", "manylinux_2_27_x86_64"],
        tags: "cp312-cp312-manylinux_2_27_x86_64",
        highest: "GLIBC_2.18",
        outside: "",
        gpus: "compute_120 sm_100 sm_101 sm_120 sm_50 sm_60 sm_70 sm_80 sm_90",
        honours_tag: true,
    },
    Known {
        download: ["numpy==1.26.4", "3.11", "manylinux2014_x86_64"],
        tags: "cp311-cp311-manylinux2014_x86_64 cp311-cp311-manylinux_2_17_x86_64",
        highest: "GCC_4.8.0 GLIBC_2.17",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: ["numpy==2.2.6", "3.13", "musllinux_1_2_x86_64"],
        tags: "cp313-cp313-musllinux_1_2_x86_64",
        highest: "",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: ["numpy==2.5.5", "3.12", "manylinux_2_28_x86_64"],
        tags: "cp312-cp312-manylinux_2_27_x86_64 cp312-cp312-manylinux_2_28_x86_64",
        highest: "CXXABI_1.3.9 GCC_3.0 GLIBC_2.27 GLIBCXX_3.4.21",
        outside: "",
        gpus: "",
        honours_tag: true,
    },
    Known {
        download: [
            "jax-rocm7-plugin===0.9.1",
            "3.12",
            "manylinux_2_27_x86_64 manylinux_2_28_x86_64 manylinux2014_x86_64",
        ],
        tags: "cp312-cp312-manylinux_2_27_x86_64 cp312-cp312-manylinux_2_28_x86_64",
        highest: "CXXABI_1.3.11 GCC_3.0 GLIBC_2.17 GLIBCXX_3.4.22 MIOPEN_HIP_1 hip_6.0",
        outside: "libMIOpen.so.1 libamd_comgr.so.3 libamdhip64.so.7 libhipblas.so.3 libhiprtc-builtins.so.7 \
            libhiprtc.so.7 libhipsolver.so.1 libhipsparse.so.4 libhipsparselt.so.0 libhsa-runtime64.so.1 \
            librocm-core.so.1 librocm_smi64.so.1 librocprofiler-register.so.0 librocsparse.so.1",
        gpus: "gfx1030 gfx11-generic gfx12-generic gfx9-4-generic gfx9-generic",
        honours_tag: true,
    },
];
