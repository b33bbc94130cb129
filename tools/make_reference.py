"""Write docs/reference.md from signatures and docstrings: python -m tools.make_reference"""

import inspect
import itertools
import re
from pathlib import Path

import treadle as tr
from tools.record_surface import (
    constructor,
    fields,
    is_ours,
    member_signature,
    members,
    public_modules,
    results,
    signature,
)

PAGE = Path(__file__).parents[1] / "docs/reference.md"
HEADER = """# API reference

<!-- Written by `python -m tools.make_reference`. Edit the docstrings, not this page. -->

A name that is not here is private, but for those of [MXNet](mxnet.md), [Caffe2](caffe2.md),
[hand-written layers](layers.md) and [onnxruntime](onnxruntime.md). An entry with no text
follows its namesake in NumPy, or in `nn` and `optim` in PyTorch, with these [differences](differences.md).
`tr.Runner` is listed under [treadle.onnx](#treadleonnx).
"""


def entry(name, parameters, item):
    text = " ".join((item.__doc__ or "").split()) if is_ours(getattr(item, "fget", item)) else ""
    return f"`{name}{parameters}` {text}".rstrip()


def describe(name, item, classes):
    if not inspect.isclass(item):
        return entry(name, signature(item), item)
    lines = [entry(name, constructor(item), item)]
    overridden = {key for base in item.__mro__[1:] if base in classes for key in dir(base)}
    for key, member in members(item, classes).items():
        parameters = member_signature(member)
        routine = key in overridden or key.startswith(("_", "reset_parameters"))
        if not routine or (key == "forward" and "=" in parameters):
            lines.append(entry(f".{key}", parameters, getattr(member, "__func__", member)))
    bare = [line for line in lines[1:] if line.endswith("`")]
    listed = [line for line in lines[1:] if line not in bare] + [", ".join(bare)] * bool(bare)
    return "\n  - ".join([lines[0], *listed])


def merged(entries):
    """Conv1d, Conv2d and Conv3d share an entry, if they differ in nothing else."""
    for text, group in itertools.groupby(entries, lambda x: re.sub(r"^(`\w+)[123]d\(", r"\1{1,2,3}d(", x)):
        alike = list(group)
        yield from [text] if len(alike) == 3 else alike


def family(item):
    """The array functions are grouped as their source is."""
    package, _, name = inspect.unwrap(item).__module__.rpartition(".")
    return name.replace("_", " ").capitalize() if package == "treadle._tensor.functions" else ""


def page():
    modules = [x for x in public_modules() if not x.__name__.startswith(("treadle.compat.", "treadle.cli"))]
    classes = set(filter(inspect.isclass, [getattr(x, name) for x in modules for name in x.__all__]))
    lines = [HEADER, " · ".join(f"[{x.__name__}](#{x.__name__.replace('.', '')})" for x in modules)]
    for module in modules:
        items = {name: getattr(module, name) for name in module.__all__ if (module, name) != (tr, "Runner")}
        lines += ["", f"## {module.__name__}", "", " ".join(module.__doc__.split("\n\n")[0].split()), ""]
        if values := [f"`{name}`" for name, x in items.items() if not (callable(x) or inspect.ismodule(x))]:
            lines += [f"Values: {', '.join(values)}.", ""]
        calls = sorted((family(x), name.lower(), name) for name, x in items.items() if callable(x))
        for title, group in itertools.groupby(calls, lambda call: call[0]):
            lines += ["", f"### {title}", ""] if title else []
            lines += [f"- {x}" for x in merged(describe(name, items[name], classes) for *_, name in group)]
        if module is tr:
            lines += ["", "### Results", "", "| Of | Fields |", "| --- | --- |"]
            lines += [f"| `{call}` | `{'`, `'.join(fields(type(x)))}` |" for call, x in results().items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
