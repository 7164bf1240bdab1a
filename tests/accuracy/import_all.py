"""Imports the main module of each installed distribution in a process of its own, and prints the results as JSON."""

import difflib
import json
import os
import re
import subprocess
import sys
from importlib import metadata

STRAY_FOLDERS = {"benchmarks", "build", "doc", "docs", "examples", "scripts", "test", "tests", "tools"}


def normalise(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def outermost_modules(distribution):
    """Return the dotted names of its top-level modules, and of the outermost packages within a namespace."""
    modules = set()
    for path in distribution.files or []:
        if path.name == "__init__.py":
            modules.add(".".join(path.parts[:-1]))
        elif len(path.parts) == 1 and path.suffix in (".py", ".so"):
            modules.add(path.name.split(".")[0])
    if not modules or distribution.read_text("RECORD") is None:
        modules = set((distribution.read_text("top_level.txt") or "").split())
    return sorted(
        module
        for module in modules
        if all(part.isidentifier() for part in module.split("."))
        and module.split(".")[0] not in STRAY_FOLDERS
        and not any(module.startswith(other + ".") for other in modules)
    )


def main_module(name, modules):
    """Return the public module whose name is most like the distribution's."""

    def likeness(module):
        return not module.startswith("_"), difflib.SequenceMatcher(None, name, normalise(module)).ratio()

    return max(modules, key=likeness)


def real_import(module):
    # The image is read-only, so without a cache each import would compile its dependencies again.
    variables = dict(os.environ, PYTHONPYCACHEPREFIX=os.path.expanduser("~/bytecode"))
    command = [sys.executable, "-c", f"import {module}"]
    run = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return {"works": run.returncode == 0, "stderr": run.stderr.decode(errors="replace")}


def main():
    main_modules = {}
    for distribution in metadata.distributions():
        name = normalise(distribution.metadata["Name"] or "")
        modules = outermost_modules(distribution)
        if name and modules:
            main_modules[name] = main_module(name, modules)
    imports = {module: real_import(module) for module in set(main_modules.values())}
    json.dump({"main_modules": main_modules, "imports": imports}, sys.stdout)


main()
