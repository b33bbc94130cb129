"""Checkpoints: PREFIX-symbol.json, with PREFIX-0000.params for each epoch."""

import secrets
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from treadle import FormatError
from treadle.compat._engine import PathLike, replacing
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import symbol as sym

__all__ = ["BatchEndParam", "load_checkpoint", "load_params", "save_checkpoint"]

Arrays = dict[str, nd.NDArray]


class BatchEndParam(NamedTuple):
    """What a batch's callback gets."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def read_params(path: PathLike) -> tuple[Arrays, Arrays]:
    """The arguments and the auxiliary states in a file, without the prefixes that tell them apart."""
    saved = nd.load(path) or {}
    if not isinstance(saved, dict):
        raise FormatError(f"{path} holds a list of arrays, not parameters by name; read it with nd.load")
    arguments = {name.removeprefix("arg:"): x for name, x in saved.items() if not name.startswith("aux:")}
    return arguments, {name.removeprefix("aux:"): x for name, x in saved.items() if name.startswith("aux:")}


def write_params(path: PathLike, arguments: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    kinds = {"arg": arguments, "aux": states}
    nd.save(path, {f"{kind}:{name}": x for kind, named in kinds.items() for name, x in named.items()})


def write_together(
    path: str, arguments: Mapping[str, Any], states: Mapping[str, Any], graphs: Mapping[str, sym.Symbol]
) -> None:
    """Parameters and their graphs. Files cannot be replaced at once, so a graph that changes steps aside."""
    outdated = []
    with ExitStack() as drafts:
        for name, graph in graphs.items():
            graph.save(draft := drafts.enter_context(replacing(name)))
            if (old := Path(name).resolve()).exists() and old.read_bytes() != draft.read_bytes():
                outdated.append(old)
        write_params(drafts.enter_context(replacing(path)), arguments, states)  # the first to take its place
        aside = [old.replace(f"{old}.{secrets.token_hex(4)}.old") for old in outdated]
    for old in aside:
        old.unlink()


def load_params(prefix: PathLike, epoch: int) -> tuple[Arrays, Arrays]:
    return read_params(f"{prefix}-{epoch:04}.params")


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[sym.Symbol, Arrays, Arrays]:
    return sym.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    remove_amp_cast: bool = True,
) -> None:
    graphs = {} if symbol is None else {f"{prefix}-symbol.json": symbol}
    write_together(f"{prefix}-{epoch:04}.params", arg_params, aux_params, graphs)


explain_module(__name__)
_missing = globals().pop("__getattr__")


def __getattr__(name: str) -> Any:
    if name != "FeedForward":
        return _missing(name)
    from treadle.compat.mxnet.module._feed_forward import FeedForward  # which imports this module

    return FeedForward
