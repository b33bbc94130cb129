"""Write docs/operators.md from the operator registry: python tools/make_operators.py"""

import itertools
from pathlib import Path

import onnx

from treadle.onnx._loading import standard_schema
from treadle.onnx._operators import registry

PAGE = Path(__file__).parents[1] / "docs/operators.md"
OPSETS = range(7, onnx.defs.onnx_opset_version() + 1)
OTHER_DOMAINS = {
    "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
}
HEADER = f"""# ONNX operators

The default domain of onnx {onnx.__version__}, opsets {OPSETS[0]} to {OPSETS[-1]}, and then its other domains.
Each node is read by the rules of its model's opset. *Function* marks an operator that runs as the function
body that the standard gives for it. `python tools/make_operators.py` writes this page from the code.
"""
ONNXRUNTIME = """## onnxruntime's operators

These are in the domain `com.microsoft`, but for `SimplifiedLayerNormalization`, which onnxruntime writes in
the default one. An input or a value that the table rules out is refused at load, like an unknown attribute.

| Operator | Limits |
| --- | --- |"""


def support(name, opset):
    """How the operator runs at this opset; None if it does not exist there."""
    schema = standard_schema(name, opset)
    operator = registry.find(name, opset)
    if schema is None or (schema.deprecated and operator is None):
        return None
    if name == "Constant":  # the loader turns these into weights
        return ""
    if operator is None:
        return "function" if schema.has_function or schema.has_context_dependent_function else "refused"
    if operator.needs:
        return f"with `treadle[{operator.needs.name}]`"
    refused = [
        attribute for attribute in sorted(schema.attributes) if not operator.signature.takes(attribute)
    ]
    return f"without {', '.join(refused)}" if refused else ""


def limits(name, opset=1):
    signature = registry.find(name, opset).signature
    found = [f"no `{x}`" for x in signature.absent.values()]
    return "; ".join(
        found + [f"`{x}` is {' or '.join(map(str, values))}" for x, values in signature.choices.items()]
    )


def onnxruntime_rows():
    names = [name for name in registry.OPERATORS if name.startswith("com.microsoft.")]
    for name in [*sorted(names), "SimplifiedLayerNormalization"]:
        yield f"| {name.removeprefix('com.microsoft.')} | {limits(name)} |"


def table(domain, opsets, refused):
    """The rows for one of ONNX's domains. The operators that it leaves out are added to `refused`."""
    yield from ["| Operator | Opsets |", "| --- | --- |"]
    for name in sorted({schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == domain}):
        whole = f"{domain}.{name}".lstrip(".")
        kinds = {opset: support(whole, opset) for opset in opsets}
        if set(kinds.values()) <= {None, "refused"}:
            refused.append(whole)
            continue
        spans = []
        for kind, group in itertools.groupby(opsets, kinds.get):
            first, *rest = group
            span = f"{first} to {rest[-1]}" if rest else str(first)
            spans += [] if kind is None else [f"{span} ({kind})" if kind else span]
        yield f"| {name} | {'; '.join(spans)} |"


def page():
    refused = []
    lines = [HEADER, *table("", OPSETS, refused), ""]
    for domain, newest in OTHER_DOMAINS.items():
        lines += [f"## {domain}", "", *table(domain, range(1, newest + 1), refused), ""]
    ending = ["## Refused", "", f"{', '.join(refused)}, and all other operators of other domains.", ""]
    return "\n".join([*lines, ONNXRUNTIME, *onnxruntime_rows(), "", *ending])


if __name__ == "__main__":
    PAGE.write_text(page())
