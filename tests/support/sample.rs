//! The synthetic image in `testdata/`: a few kilobytes with the faults of a real vendor's image.

use serde_json::json;

use super::elf::{ElfFile, hip_bundle};
use super::images::{Image, Tar};
use super::python::{Dist, glibc_python, jax, jaxlib};

/// x86-64 code that prints each of its variables on a line, so that the sample really runs.
const PRINT_ENVIRONMENT: &[&[u8]] = &[
    &[0x48, 0x8b, 0x04, 0x24],       // mov rax, [rsp]: argc
    &[0x48, 0x8d, 0x5c, 0xc4, 0x10], // lea rbx, [rsp + 8 * rax + 16]: envp
    &[0x48, 0x8b, 0x33],             // next: mov rsi, [rbx]
    &[0x48, 0x85, 0xf6, 0x74, 0x22], // test rsi, rsi; jz done
    &[0x31, 0xd2],                   // xor edx, edx
    &[0xff, 0xc2],                   // scan: inc edx
    &[0x80, 0x7c, 0x16, 0xff, 0x00], // cmp byte [rsi + rdx - 1], 0
    &[0x75, 0xf7],                   // jnz scan
    &[0xc6, 0x44, 0x16, 0xff, 0x0a], // mov byte [rsi + rdx - 1], '\n'
    &[0xb8, 1, 0, 0, 0, 0x89, 0xc7], // mov eax, 1 (write); mov edi, eax
    &[0x0f, 0x05, 0x90, 0x90, 0x90], // syscall
    &[0x48, 0x83, 0xc3, 0x08],       // add rbx, 8
    &[0xeb, 0xd6],                   // jmp next
    &[0xb8, 60, 0, 0, 0],            // done: mov eax, 60 (exit)
    &[0x31, 0xff, 0x0f, 0x05],       // xor edi, edi; syscall
];

pub fn image() -> Image {
    let system = glibc_python()
        .file("etc/passwd", "root:x:0:0:root:/root:/bin/sh\n")
        .file("etc/group", "root:x:0:\n")
        .program(
            "usr/bin/env",
            ElfFile::program()
                .payload(&PRINT_ENVIRONMENT.concat())
                .bytes(),
        );
    let kernels = ElfFile::module()
        .needs_version("libamdhip64.so.6", "hip_6.0", "hipMalloc")
        .needs_version("libm.so.6", "GLIBC_2.27", "expf");
    let plugin = Dist::new("jax_rocm60_plugin", "0.4.35").platform("manylinux_2_28_x86_64");
    let packages = Tar::new()
        .program(
            "opt/rocm/lib/libamdhip64.so.6",
            ElfFile::library("libamdhip64.so.6")
                .defines("hip_6.0")
                .exports("hipMalloc")
                .bytes(),
        )
        .file("opt/rocm/.info/version", "6.2.4\n")
        .then(jax("0.4.35", "0.4.34", "import jaxlib.xla_client\n").installed())
        .then(jaxlib("0.4.35").installed())
        .then(
            plugin
                .binary(
                    "jax_rocm60_plugin/_linalg.so",
                    &kernels.payload(&hip_bundle(&["gfx90a", "gfx942"])),
                )
                .installed(),
        );
    let env = [
        "PATH=/usr/bin:/bin",
        "XLA_CLONE_DIR:/workspace/jax-xla-repo",
        "XLA_CLONE_DIR=/workspace/jax-xla-repo",
        "XLA_BRANCH=rocm-jaxlib-v0.4.35",
        "XLA_FLAGS=--xla_gpu_autotune_level=0",
        "ROCM_PATH=/opt/rocm",
        "LD_LIBRARY_PATH=:/opt/rocm/lib",
        "LDFLAGS=-Wl,-rpath,$ORIGIN/../lib",
    ];
    let labels = json!({"org.opencontainers.image.description": "Synthetic sample: only /usr/bin/env is a real program"});
    Image {
        name: "sample:1".into(),
        ..Image::new(
            &[system, packages],
            json!({"Env": env, "Cmd": ["env"], "Labels": labels}),
        )
    }
}

pub fn archive() -> Vec<u8> {
    image().docker_archive()
}
