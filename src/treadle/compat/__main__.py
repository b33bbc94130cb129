"""`python -m treadle.compat` runs an untouched script, module or command on Treadle."""

import builtins
import functools
import importlib.metadata
import os
import pkgutil
import runpy
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from treadle._errors import FileError
from treadle.compat._redirect import UNLESS_FOUND, switch

_USAGE = """usage: python -m treadle.compat (script.py | -m module | -c code | command) [arguments]

Run a program with Treadle in place of mxnet, caffe2 and onnxruntime, in its child processes too.
A command is one that a package installed, such as flask, or any other on PATH."""


def _main() -> int:
    del sys.argv[0]
    if sys.argv and sys.argv[0][:2] in ("-m", "-c") and sys.argv[0][2:]:
        sys.argv[:1] = sys.argv[0][:2], sys.argv[0][2:]
    first = sys.argv[0] if sys.argv else "-"
    if first.startswith("-") and (first not in ("-m", "-c") or len(sys.argv) < 2):
        asked = first in ("-h", "--help")
        print(_USAGE, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2

    # Any program may have a module of its own named `interface`.
    switch(["caffe2", "mxnet", "onnxruntime", "interface" + UNLESS_FOUND])
    # A lasting module, since the program's threads and exit handlers may still need it after its last line.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    try:
        run = _program(first, vars(main))
    except FileError as error:
        print(f"treadle.compat: {error}", file=sys.stderr)
        return 2
    except SyntaxError as error:
        sys.excepthook(type(error), error.with_traceback(None), None)
        return 1
    try:
        run()
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # without this one
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _program(name: str, names: dict[str, Any]) -> Callable[[], object]:
    """Set the arguments and the path as Python would. The result adds no frame of ours to a traceback."""
    as_main = runpy._run_module_as_main  # type: ignore[attr-defined]  # what Python itself calls for -m
    if name == "-m":
        return functools.partial(as_main, sys.argv.pop(1))
    if name == "-c":
        return _code(sys.argv.pop(1), "<string>", "", names)
    if not os.path.isfile(name):
        scripts = sysconfig.get_path("scripts")
        command = shutil.which(name, path=os.pathsep.join([scripts, *os.get_exec_path()]))
        for entry in importlib.metadata.entry_points(group="console_scripts", name=name):
            sys.argv[0] = command or name
            call = f"import pkgutil, sys; sys.exit(pkgutil.resolve_name('{entry.module}:{entry.attr}')())"
            return _code(call, name, scripts, names)
        if command and not _is_python(command):
            return functools.partial(os.execv, command, sys.argv)
        name = sys.argv[0] = command or name
    script = Path(name).absolute()
    if script.exists() and pkgutil.get_importer(str(script)):  # a folder, or a zip archive
        sys.path[: not sys.flags.safe_path] = [str(script)]
        return functools.partial(as_main, "__main__", False)
    names["__file__"] = str(script)
    return _code(_read(name), str(script), str(script.resolve().parent), names)


def _code(source: str | bytes, label: str, folder: str, names: dict[str, Any]) -> Callable[[], object]:
    if not sys.flags.safe_path:
        sys.path[0] = folder
    return functools.partial(exec, compile(source, label, "exec"), names)


def _is_python(command: str) -> bool:
    first_line = _read(command, 256).partition(b"\n")[0]
    return first_line.startswith(b"#!") and b"python" in first_line


def _read(name: str, size: int = -1) -> bytes:
    try:
        with open(name, "rb") as file:
            return file.read(size)
    except OSError as error:
        raise FileError(f"cannot open {name}: {error.strerror}") from None


if __name__ == "__main__":
    sys.exit(_main())
