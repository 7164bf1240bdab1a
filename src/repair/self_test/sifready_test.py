"""Written by sifready: imports each installed package in its own process, and tries the GPU if one is visible."""

from __future__ import annotations

import csv
import os
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import NamedTuple

TIMEOUT_SECONDS = 300
MOST_PROCESSES = 4
# Each names a place that libraries write to as they are imported.
WRITABLE_VARIABLES = (
    "HOME",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
)
# Folders that get installed by accident, and that nobody imports.
STRAY_MODULES = {"test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "setup", "conftest"}
NEEDS_A_DEVICE = re.compile(
    r"libcuda\.so|libnvidia-|NVML|(NVIDIA|CUDA) driver|no (CUDA|ROCm|HIP)[- ]capable|DISPLAY|(open|connect to) display",
    re.IGNORECASE,
)

NVIDIA_PROBE = """
import ctypes
driver = ctypes.CDLL("libcuda.so.1")
count = ctypes.c_int()
assert driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0
"""
AMD_PROBE = """
import glob, os
os.close(os.open("/dev/kfd", os.O_RDWR))
def opens(path):
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError:
        return False
    return True
assert any(map(opens, glob.glob("/dev/dri/renderD*")))
"""
JAX_OPERATION = """
import jax, numpy
ones = jax.device_put(numpy.ones((64, 64), "float32"), jax.devices("gpu")[0])
assert float((ones @ ones).sum()) == 64**3, "the result is wrong"
"""
TORCH_OPERATION = """
import sys, torch
if not (torch.version.cuda or torch.version.hip):
    print("for CPUs only")
    sys.exit()
ones = torch.ones(64, 64, device="cuda")
assert float((ones @ ones).sum()) == 64**3, "the result is wrong"
"""


class Package(NamedTuple):
    """An installed distribution, with the module that its users import."""

    name: str
    version: str
    module: str
    is_dependency: bool


class Outcome(NamedTuple):
    """What came of running some code in a process of its own."""

    works: bool
    # The last line that it printed, or the signal that ended it.
    words: str


class Row(NamedTuple):
    """One line of the table."""

    result: str
    text: str


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def modules_of(distribution: metadata.Distribution) -> list[str]:
    """Its outermost packages and its modules, as `import` names them."""
    paths = [row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row]
    folders = {os.path.dirname(path) for path in paths if path.endswith("/__init__.py")}
    modules = set()
    for folder in folders:
        parts = folder.split("/")
        if not any("/".join(parts[:length]) in folders for length in range(1, len(parts))):
            modules.add(".".join(parts))
    for path in paths:
        if "/" not in path and path.endswith((".py", ".so")):
            modules.add(path.split(".")[0])
    public = [module for module in modules if is_public(module)]
    # An editable install, or one from a distribution's package, lists no source files.
    if not public and not any(path.endswith(".py") and "/" in path for path in paths):
        public = [module for module in (distribution.read_text("top_level.txt") or "").split() if is_public(module)]
    return sorted(public)


def is_public(module: str) -> bool:
    parts = module.split(".")
    return all(part.isidentifier() and not part.startswith("_") and part not in STRAY_MODULES for part in parts)


def main_module(name: str, modules: list[str]) -> str | None:
    """The one that is named after the distribution, or else its only one."""
    for module in modules:
        if normalise(module) == name:
            return module
    related = [module for module in modules if normalise(module) in name or name in normalise(module)]
    for candidates in (related, modules):
        if len(candidates) == 1:
            return candidates[0]
    return None


def installed_packages() -> list[Package]:
    distributions: dict[str, metadata.Distribution] = {}
    required = set()
    for distribution in metadata.distributions():
        name = distribution.metadata["Name"]
        if not name:
            continue
        distributions.setdefault(normalise(name), distribution)
        for requirement in distribution.requires or []:
            if "extra" not in requirement.partition(";")[2]:
                required.add(normalise(re.split(r"[^\w.-]", requirement)[0]))
    packages = []
    for name, distribution in sorted(distributions.items()):
        module = main_module(name, modules_of(distribution))
        if module is not None:
            packages.append(Package(name, distribution.version, module, name in required))
    return packages


def run(code: str, folder: str) -> Outcome:
    environment = dict(os.environ, XLA_PYTHON_CLIENT_PREALLOCATE="false", PYTHONDONTWRITEBYTECODE="1")
    environment.update(dict.fromkeys(WRITABLE_VARIABLES, folder))
    with tempfile.TemporaryFile(dir=folder) as output:
        try:
            status = subprocess.run(
                [sys.executable, "-c", code],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=environment,
                timeout=TIMEOUT_SECONDS,
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            return Outcome(False, f"no end after {TIMEOUT_SECONDS} seconds")
        output.seek(0)
        lines = output.read().decode("ascii", "backslashreplace").strip().splitlines() or [""]
    if status < 0:
        return Outcome(False, f"crashed: {signal.strsignal(-status)}")
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    words = errors[-1] if status != 0 and errors else lines[-1]
    return Outcome(status == 0, words)


def import_row(package: Package, folder: str) -> Row:
    outcome = run(f"import {package.module}", folder)
    text = f"import {package.module} ({package.name} {package.version})"
    if outcome.works:
        return Row("ok", text)
    if NEEDS_A_DEVICE.search(outcome.words):
        return Row("skip", f"{text}: needs a GPU's driver or a display")
    # A plugin may rely on a package that it does not declare. If that matters, whatever uses it fails too.
    is_harmless = package.is_dependency and outcome.words.startswith("ModuleNotFoundError")
    return Row("note" if is_harmless else "FAIL", f"{text}: {outcome.words}")


def installed_names() -> set[str]:
    return {normalise(distribution.metadata["Name"] or "") for distribution in metadata.distributions()}


def gpu_rows(folder: str) -> list[Row]:
    names = installed_names()
    operations = {}
    if any(re.match(r"jax(lib)?_(cuda|rocm)", name) for name in names):
        operations["JAX"] = JAX_OPERATION
    if "torch" in names:
        operations["PyTorch"] = TORCH_OPERATION
    if not operations:
        return []
    if not run(NVIDIA_PROBE, folder).works and not run(AMD_PROBE, folder).works:
        return [Row("skip", "GPU: none is visible; run this on a GPU node, with --nv or --rocm")]
    rows = []
    for framework, code in operations.items():
        outcome = run(code, folder)
        if not outcome.works:
            rows.append(Row("FAIL", f"GPU in {framework}: {outcome.words}"))
        elif outcome.words == "for CPUs only":
            rows.append(Row("skip", f"GPU in {framework}: it is built for CPUs only"))
        else:
            rows.append(Row("ok", f"GPU in {framework}: a matrix product is right"))
    return rows


def main() -> int:
    packages = installed_packages()
    processes = min(MOST_PROCESSES, len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory(prefix="sifready-test-") as folder:
        with ThreadPoolExecutor(processes) as pool:
            imports = list(pool.map(lambda package: import_row(package, folder), packages))
        rows = [row for row in imports if row.result != "ok"]
        working = len(imports) - len(rows)
        rows.insert(0, Row("ok", f"import {working} of {len(imports)} packages of {sys.executable}"))
        rows += gpu_rows(folder)
    found, expected = len(installed_names()), int(sys.argv[1])
    if found < expected:
        rows.append(Row("FAIL", f"{sys.executable} finds {found} of the image's {expected} packages"))
    for row in rows:
        printable = "".join(character if character.isprintable() else "?" for character in row.text)
        print(f"{row.result:5} {printable[:240]}")
    return int(any(row.result == "FAIL" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
