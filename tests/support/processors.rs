//! Programs that are built for one processor or another, and what QEMU's Haswell makes of them.

use super::images::Tar;
use super::peers::busybox;
use super::workspace::Workspace;

/// `CHOICE` is how the loop comes to be compiled: for the whole program's target, or for several.
const SOURCE: &str = r#"
int printf(const char *, ...);
double a[256];
#define LOOP for (int i = 0; i < 256; i++) a[i] = a[i] * n + i;
#if CHOICE == 0
__attribute__((noinline)) void step(int n) { LOOP }
#elif CHOICE == 1
__attribute__((target_clones("avx512f", "avx2", "default"))) void step(int n) { LOOP }
#else
__attribute__((target("avx512f"))) void wide(int n) { LOOP }
void step(int n) { if (__builtin_cpu_supports("avx512f")) wide(n); else LOOP }
#endif
int main(int n, char **v) { step(n); printf("%f\n", a[9]); return 0; }
"#;

/// The compiler's flags for each program.
pub const BUILDS: [&str; 11] = [
    "-DCHOICE=0",
    "-DCHOICE=0 -march=haswell",
    "-DCHOICE=0 -march=haswell -static",
    "-DCHOICE=0 -march=skylake-avx512 -mprefer-vector-width=512",
    "-DCHOICE=0 -march=skylake-avx512 -mprefer-vector-width=512 -static",
    "-DCHOICE=0 -march=icelake-server -mprefer-vector-width=512 -s -Wl,-z,noseparate-code",
    "-DCHOICE=0 -Wl,-z,x86-64-v4",
    "-DCHOICE=1",
    "-DCHOICE=1 -static",
    "-DCHOICE=2",
    "-DCHOICE=2 -march=haswell",
];

/// Whether the program runs on a Haswell, and the rules that say it will not.
pub fn on_haswell(flags: &str) -> (bool, Vec<String>) {
    let work = Workspace::new();
    work.write("solver.c", SOURCE)
        .shell(&format!("cc -O3 solver.c -o solver {flags}"))
        .exits(0);
    let run = work.shell("ulimit -c 0; qemu-x86_64 -cpu Haswell ./solver");
    let is_refused = ["Illegal instruction", "ISA level"]
        .iter()
        .any(|cause| run.stderr.contains(cause));
    assert_eq!(run.status != Some(0), is_refused, "{run:?}");
    let image = busybox().with_layer(Tar::new().program("opt/app/bin/solver", work.read("solver")));
    work.write("in.tar", image.docker_archive());
    (
        !is_refused,
        work.faults("in.tar --select machine --cpu haswell --command solver"),
    )
}
