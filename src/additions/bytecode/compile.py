"""Written by sifready: compiles source files to bytecode, and runs none of them.

The arguments are a folder, a number of parts, and the level of optimisation. Each `N.sources` in the folder becomes an
`N.bytecode`.
"""

import marshal
import os
import signal
import struct
import sys
from importlib.util import MAGIC_NUMBER

SECONDS_EACH = 60


def compile_one(index: int, mtime: int, name: bytes, source: bytes, level: int, descriptor: int) -> None:
    """Append one module's bytecode to a file. Its header has the source's time and size, as in PEP 552."""
    signal.alarm(SECONDS_EACH)
    code = compile(source, name.decode("utf-8", "surrogateescape"), "exec", dont_inherit=True, optimize=level)
    data = MAGIC_NUMBER + struct.pack("<III", 0, mtime, len(source)) + marshal.dumps(code)
    signal.alarm(0)
    record = struct.pack("<II", index, len(data)) + data
    if os.write(descriptor, record) != len(record):
        os._exit(2)


def compile_part(stem: str, level: int) -> int:
    """Compile each module in a process of its own, since the bytes depend on what a process has compiled before."""
    descriptor = os.open(stem + ".bytecode", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    with open(stem + ".sources", "rb", buffering=0) as sources:
        for header in iter(lambda: sources.read(16), b""):
            index, mtime, name_length, source_length = struct.unpack("<IIII", header)
            name, source = sources.read(name_length), sources.read(source_length)
            child = os.fork()
            if child == 0:
                try:
                    compile_one(index, mtime, name, source, level, descriptor)
                except OSError:
                    os._exit(2)
                finally:
                    # A module that is not valid for this Python gets no bytecode.
                    os._exit(0)
            status = os.waitpid(child, 0)[1]
            if os.WIFEXITED(status) and os.WEXITSTATUS(status) == 2:
                print("cannot write to the temporary folder", file=sys.stderr)
                return 1
    return 0


def main() -> int:
    folder, parts, level = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    for part in range(parts):
        if os.fork() == 0:
            os._exit(compile_part(os.path.join(folder, str(part)), level))
    return int(any([os.wait()[1] for _ in range(parts)]))


sys.exit(main())
