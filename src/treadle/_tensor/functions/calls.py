"""Calls that fit no signature or name of ours, and what to tell those who know another library."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, Signature
from typing import Any, NoReturn, ParamSpec, TypeVar

from treadle._errors import ArgumentTypeError, SpellingError
from treadle._interrupts import import_whole

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SYNONYMS = [
    ("atol", "tol"),
    ("axis", "axes", "dim", "dims"),
    ("axis1", "dim0"),
    ("axis2", "dim1"),
    ("constant_values", "value"),
    ("correction", "unbiased"),
    ("example_args", "args"),
    ("feeds", "input_feed"),
    ("k", "diagonal"),
    ("keepdims", "keepdim"),
    ("loc", "mean"),
    ("lr", "learning_rate"),
    ("max", "a_max"),
    ("min", "a_min"),
    ("num", "steps"),
    ("ord", "p"),
    ("path", "f"),
    ("rate", "lam"),
    ("rtol", "rcond"),
    ("scale", "std"),
    ("seed", "generator"),
    ("shape", "size", "newshape"),
    ("stable", "kind"),
    ("stop", "end"),
    ("validation", "validation_data"),
]

_REPAIRS = {
    "batch_size": "pass the data as DataLoader((inputs, labels), batch_size)",
    "create_graph": "nest tr.grad for higher derivatives",
    "generator": "call the method of a tr.random.Generator",
    "map_location": "load within tr.settings(device=...)",
    "mmap_mode": "leave it out; a large file is always mapped",
    "opset_version": "leave it out; the opset is 20, or the first later one that has the model's operators",
    "order": "elements are always in row-major order",
    "out": "assign the result, as in out[...] = result",
    "providers": "choose with device=, or use treadle.compat.onnxruntime",
    "requires_grad": "set x.requires_grad = True on the result",
    "static_argnums": "leave it out; every argument but a tensor or a float is static",
    "weights_only": "leave it out; nothing else is ever loaded",
    "where": "choose with tr.where",
}


def explained(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Answer a call that does not fit, such as one with `dim=` for `axis=`, with what would."""

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        __tracebackhide__ = True
        try:
            return function(*args, **kwargs)
        except TypeError:
            if not (fault := _fault(inspect.signature(checked), args, kwargs)):
                raise
        name = checked.__qualname__.removesuffix(".__init__").rpartition(".")[2]
        raise ArgumentTypeError(f"{name}: {fault}; the call is {name}{plain(inspect.signature(checked))}")

    return checked


def _fault(signature: Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str | None:
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        ours = [x.name for x in signature.parameters.values() if x.kind != x.VAR_POSITIONAL]
        return next((_advice(keyword, ours) for keyword in kwargs if keyword not in ours), str(error))
    return None


def _advice(keyword: str, ours: list[str]) -> str:
    same = [name for group in _SYNONYMS if keyword in group for name in group if name in ours]
    if not same and keyword in _REPAIRS:
        return f"{keyword}= is not an argument; {_REPAIRS[keyword]}"
    same = same or import_whole("difflib").get_close_matches(keyword, ours, cutoff=0.8)
    return f"{keyword}= is not an argument" + (f"; use {same[0]}=" if same else "")


def plain(signature: Signature) -> Signature:
    """Without annotations, and without `self`."""
    kept = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    return Signature(kept)


def missing_names(module: str, ours: Mapping[str, str]) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, which says what to use for another library's name."""

    def refuse(name: str) -> NoReturn:
        advice = f"; use {ours[name]}" if name in ours else ""
        raise SpellingError(f"module {module!r} has no attribute {name!r}{advice}")

    return refuse


def explain_functions(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Wrap a public module's functions. Calls inside Treadle go to the bare ones, and pay nothing."""
    for name in names:
        if inspect.isfunction(namespace.get(name)):
            function = namespace[name] = explained(namespace[name])
            function.__module__, function.__qualname__ = namespace["__name__"], name  # where pickle looks


def explain_methods(cls: type, functions: Mapping[str, Any]) -> None:
    """Wrap the methods that have options. `**options` stands for the keywords of the same function."""
    for name, method in list(vars(cls).items()):
        if name.startswith("_") or not inspect.isfunction(method):
            continue
        parameters = dict(inspect.signature(method).parameters)
        if parameters.pop("options", None):
            forwarded = inspect.signature(functions[name]).parameters
            parameters |= {key: x for key, x in forwarded.items() if x.kind == Parameter.KEYWORD_ONLY}
        if any(x.default is not x.empty or x.kind == x.VAR_POSITIONAL for x in parameters.values()):
            wrapper: Any = explained(method)
            wrapper.__signature__ = Signature(list(parameters.values()))
            setattr(cls, name, wrapper)
