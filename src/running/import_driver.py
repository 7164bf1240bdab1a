"""Written by sifready: tries imports, each in a process of its own, and prints what came of each as a line of JSON.

It must run on Python 3.6, so its annotations are strings.
"""

import sys

MYPY = False
if MYPY:
    from typing import Any

MOST_MESSAGE_CHARACTERS = 2000
# After a statement that names one of these, a script may find other modules than it would have.
PATH_WORDS = ("sys.path", "sys.modules", "addsitedir", "environ", "chdir", "meta_path", "importlib")


def source_of(task: "dict[str, Any]") -> "tuple[bytes, str]":
    """Return the code that the job's command would run, and its file's name."""
    if task["kind"] == "text":
        return task["code"].encode(), "<string>"
    path = task["code"]
    if task["kind"] == "module":
        from importlib.util import find_spec

        spec = find_spec(path)
        if spec is not None and spec.submodule_search_locations is not None:
            spec = find_spec(path + ".__main__")
        if spec is None:
            raise ModuleNotFoundError(f"No module named {path!r}", name=path)
        path = spec.origin
        sys.modules["__main__"].__package__ = spec.parent
    if not path.endswith(".py") and task["kind"] == "module":
        return b"", path
    with open(path, "rb") as file:
        return file.read(), path


def import_for_command(task: "dict[str, Any]") -> None:
    """Run the imports at the top level of the command's code, and none of its other statements."""
    import ast

    source, name = source_of(task)
    tree = ast.parse(source, name)
    lines = source.decode("utf-8", "replace").splitlines()
    names = {"__name__": "__main__", "__package__": sys.modules["__main__"].__package__}
    ends = [statement.lineno - 1 for statement in tree.body[1:]] + [len(lines)]
    for statement, end in zip(list(tree.body), ends):
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            tree.body = [statement]
            exec(compile(tree, name, "exec"), names)
        elif any(
            word in line for line in lines[statement.lineno - 1 : max(end, statement.lineno)] for word in PATH_WORDS
        ):
            return


def is_fallback(error: BaseException, earlier: BaseException) -> bool:
    """Tell whether a `try` asked for a name that is absent, and its handler for another that is absent too."""
    starts = ("No module named", "cannot import name")
    was_asked_for = earlier.__traceback__ is not None and earlier.__traceback__.tb_next is None
    return was_asked_for and str(earlier).startswith(starts) and str(error).startswith(starts)


def describe(error: BaseException) -> "dict[str, Any]":
    """Describe the first cause of an exception, with the last frame that is not the import system's."""
    last_words = f"{type(error).__name__}: {error}"
    seen = {id(error)}
    while True:
        earlier = error.__cause__ or (
            error.__context__ if isinstance(error.__context__, (ImportError, OSError)) else None
        )
        # An error that was handled, and then another: only an import error that is passed on has the same cause.
        if earlier is None or id(earlier) in seen or (error.__cause__ is None and not isinstance(error, ImportError)):
            break
        if is_fallback(error, earlier):
            break
        seen.add(id(earlier))
        error = earlier
    frames = []
    entry = error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_filename != __file__ and not module.startswith(("importlib", "_frozen_importlib")):
            frames.append({"module": module, "file": frame.f_code.co_filename, "line": entry.tb_lineno or 0})
        entry = entry.tb_next
    return {
        "outcome": "raised",
        "class": type(error).__name__,
        "message": str(error)[:MOST_MESSAGE_CHARACTERS],
        "last_words": last_words[:MOST_MESSAGE_CHARACTERS],
        "frames": frames[-32:],
    }


def try_one(task: "dict[str, Any]", descriptor: int) -> None:
    """Try one task in this process, write the result to a descriptor, and end without any cleanup."""
    import os

    sys.path[:1] = task["first_folders"]
    sys.argv[:] = [""]
    result = {"outcome": "works"}  # type: dict[str, Any]
    try:
        if task["kind"] == "import":
            __import__(task["code"])
        else:
            import_for_command(task)
    except SystemExit as error:
        if error.code:
            result = describe(error)
    except BaseException as error:
        result = describe(error)
    result["loaded"] = [
        name for name, module in list(sys.modules.items()) if type(module) is type(sys) and name.count(".") < 3
    ]
    with os.fdopen(descriptor, "wb") as file:
        file.write(ascii(result).encode())
    os._exit(0)


def run(task: "dict[str, Any]", seconds: float) -> "dict[str, Any]":
    """Try one task in a new process, and return its result."""
    import ast
    import os
    import subprocess
    import tempfile

    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as output:
        words = [sys.executable, "-B", __file__, ascii(task), str(answer.fileno())]
        environment = dict(os.environ, **task["variables"])
        environment["LD_LIBRARY_PATH"] += ":" + os.environ.get("LD_LIBRARY_PATH", "")
        try:
            status = subprocess.call(
                words,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[answer.fileno()],
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return {"outcome": "timeout"}
        answer.seek(0)
        text = answer.read().decode()
        output.seek(max(0, output.seek(0, os.SEEK_END) - MOST_MESSAGE_CHARACTERS))
        printed = output.read().decode("utf-8", "replace")
    if text:
        return dict(ast.literal_eval(text))
    if status == 0:
        return {"outcome": "works"}
    return {"outcome": "ended", "status": status, "printed": printed}


def run_all(plan: "dict[str, Any]") -> None:
    """Try every task. A package that another import has loaded is taken to work, unless its task says otherwise."""
    import json
    import threading
    import time

    deadline = time.monotonic() + plan["seconds_in_all"]
    waiting = list(enumerate(plan["tasks"]))
    loaded = set()  # type: set[str]
    lock = threading.Lock()

    def work() -> None:
        while time.monotonic() < deadline:
            with lock:
                if not waiting:
                    return
                number, task = waiting.pop(0)
            is_known = task["may_be_skipped"] and task["code"] in loaded
            result = {"outcome": "works"} if is_known else run(task, plan["seconds_each"])  # type: dict[str, Any]
            with lock:
                modules = result.pop("loaded", [])
                if result["outcome"] == "works" and task["kind"] == "import":
                    loaded.update(modules)
                text = json.dumps(dict(result, task=number), ensure_ascii=False)
                sys.stdout.buffer.write(b"\n" + text.encode("utf-8", "replace") + b"\n")
                sys.stdout.buffer.flush()

    threads = [threading.Thread(target=work) for _ in range(plan["processes"])]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        try_one(eval(sys.argv[1]), int(sys.argv[2]))
    else:
        import json

        with open(sys.argv[1], encoding="utf-8") as plan_file:
            run_all(json.load(plan_file))
