"""The table of ONNX operators."""

import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from treadle.onnx._operators.signatures import Signature

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Site:
    """What an operator may need to know about its node, beyond inputs and attributes."""

    opset: int
    outputs: int
    """How many outputs the node lists."""
    state: dict[str, Any] = field(default_factory=dict, compare=False)
    """Lasts as long as the loaded node."""


@dataclass(frozen=True)
class Extra:
    """One of the package's optional dependencies."""

    name: str
    module: str

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None


_signature = functools.cache(Signature)


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int
    needs: Extra | None
    forwards: Callable[..., Any] | None
    sample: Callable[[], Any] | None

    @property
    def signature(self) -> Signature:
        """Made on first use, since a model needs few operators."""
        return _signature(self.function, self.forwards)


OPERATORS: dict[str, list[Operator]] = {}


def operator(
    *names: str,
    since: int = 1,
    needs: Extra | None = None,
    forwards: Callable[..., Any] | None = None,
    sample: Callable[[], Any] | None = None,
) -> Callable[[Function], Function]:
    """Register the definition that holds from opset `since` until a later one is registered.

    The function takes the node's inputs by position (None for one left out) and its attributes by
    keyword, and returns a value or a tuple of them. Attributes arrive as Python values: strings decoded,
    lists as tuples, tensors as Tensors, graphs as Subgraphs. A keyword parameter named `site` receives a
    `Site`. A value is a Tensor, a list of them (a sequence) or None (an empty optional).
    The annotations are checked before the call. A model is refused at load if it gives an input that is
    annotated `None`, or an attribute outside its `Literal`. A function with `**keywords` names the one that
    it `forwards` them to. A name outside the default domain starts with its domain and a dot.
    `sample` makes an input that fits any sound node. The function is tried on it at load.
    """

    def register(function: Function) -> Function:
        for name in names:
            OPERATORS.setdefault(name, []).append(Operator(function, since, needs, forwards, sample))
        return function

    return register


def find(name: str, opset: int) -> Operator | None:
    versions = [version for version in OPERATORS.get(name, ()) if version.since <= opset]
    return max(versions, key=lambda version: version.since, default=None)
