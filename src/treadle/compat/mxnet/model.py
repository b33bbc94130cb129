"""Checkpoints: PREFIX-symbol.json, with PREFIX-0000.params for each epoch."""

from collections.abc import Mapping
from typing import Any

from treadle import FormatError
from treadle.compat._engine import PathLike
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import symbol as sym

__all__ = ["load_checkpoint", "load_params", "save_checkpoint"]

Arrays = dict[str, nd.NDArray]


def read_params(path: PathLike) -> tuple[Arrays, Arrays]:
    """The arguments and the auxiliary states in a file, without the prefixes that tell them apart."""
    saved = nd.load(path) or {}
    if not isinstance(saved, dict):
        raise FormatError(f"{path} holds a list of arrays, not parameters by name; read it with nd.load")
    arguments = {name.removeprefix("arg:"): x for name, x in saved.items() if not name.startswith("aux:")}
    return arguments, {name.removeprefix("aux:"): x for name, x in saved.items() if name.startswith("aux:")}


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
) -> None:
    kinds = {"arg": arg_params, "aux": aux_params}
    arrays = {f"{kind}:{name}": x for kind, named in kinds.items() for name, x in named.items()}
    nd.save(f"{prefix}-{epoch:04}.params", arrays)
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json")


explain_module(__name__)
