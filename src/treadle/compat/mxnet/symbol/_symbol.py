"""The Symbol: some outputs of a graph."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from treadle.compat._engine import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    PathLike,
    SpellingError,
    as_path,
    replacing,
)
from treadle.compat._gaps import Partial, lacking
from treadle.compat.mxnet import _names
from treadle.compat.mxnet._modes import taping
from treadle.compat.mxnet._operators import OPERATORS, find
from treadle.compat.mxnet.base import MXNetError, NotImplementedForSymbol, numeric_types
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.ndarray._calls import require_array, take_inputs
from treadle.compat.mxnet.symbol import _binding, _composing, _dtypes, _json, _nodes, _running, _shapes
from treadle.compat.mxnet.symbol._nodes import ALIKE, VARIABLE, Node, Output, ancestry

_OLD_SCALAR_NAMES = {"plus", "minus", "mul", "div", "mod", "power", "maximum", "minimum"}


def compose(
    operator_name: str, /, *args: Any, name: str | None = None, attr: Any = None, **attributes: Any
) -> Symbol:
    """A new node. Inputs that are not given become variables that are named after it."""
    operator = find(operator_name).specialized(attributes)
    given = take_inputs(operator, args, attributes)
    for position, x in enumerate(given):
        if not (len(x) == 1 if isinstance(x, Symbol) else x is None and not operator.variadic):
            raise ArgumentTypeError(
                f"{operator.name}: input {position} must be a Symbol of one output, not {x!r}"
            )
    hint = operator_name.removeprefix("_contrib_").removeprefix("_linalg_").removeprefix("_image_").lower()
    inputs = [None if x is None else x._heads[0] for x in given]
    name = _names.current.scope.get(name, hint)
    return Symbol(_composing.operation(operator, name, inputs, attributes, attr or {}).outputs())


def binary(name: str, lhs: Any, rhs: Any) -> Any:
    if isinstance(lhs, numeric_types) and isinstance(rhs, numeric_types):
        return compose(f"_{name}_scalar", compose("_full", shape=1, value=lhs), scalar=rhs)
    if isinstance(lhs, numeric_types) or isinstance(rhs, numeric_types):
        graph, number = (lhs, rhs) if isinstance(rhs, numeric_types) else (rhs, lhs)
        side = "_" if graph is lhs or name in ("plus", "mul", "maximum", "minimum", "hypot") else "_r"
        old = f"{side.upper()}{name.capitalize()}Scalar"
        is_old = name in _OLD_SCALAR_NAMES and old != "_RPowerScalar"
        return compose(old if is_old else f"{side}{name}_scalar", graph, scalar=number)
    scope = _names.current.scope
    if scope.params is None:
        return compose(f"_{name}", lhs, rhs)
    # A block that is exported must do what it did on arrays, which broadcast.
    return compose(f"broadcast_{name}", lhs, rhs, name=scope.numbered(f"_{name}"), attr={ALIKE: "1"})


def _operators(name: str) -> tuple[Callable[[Symbol, Any], Symbol], Callable[[Symbol, Any], Symbol]]:
    return lambda self, other: binary(name, self, other), lambda self, other: binary(name, other, self)


class Symbol(Partial):
    def __init__(self, heads: Sequence[Output]) -> None:
        self._heads = list(heads)

    @property
    def name(self) -> str | None:
        """None for a group of several nodes' outputs."""
        return self._heads[0].node.name if len({head.node for head in self._heads}) == 1 else None

    def __repr__(self) -> str:
        return f"<Symbol {self.name or f'group {[head.node.name for head in self._heads]}'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_json, (self.tojson(),)

    def attr(self, key: str) -> str | None:
        attributes = self._heads[0].node.attributes if self.name is not None else {}
        return attributes.get(key, attributes.get(f"__{key}__"))

    def list_attr(self) -> dict[str, str]:
        return _nodes.unmarked(self._heads[0].node.attributes)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of each node that has any."""
        return {x.name: _nodes.unmarked(x.attributes) for x in ancestry(self._heads) if x.attributes}

    def _set_attr(self, **kwargs: str) -> None:
        node = self._heads[0].node
        node.attributes, node._read = node.attributes | _nodes.marked(kwargs, node.operator != VARIABLE), None

    def _variables(self) -> dict[str, Node]:
        return {node.name: node for node in ancestry(self._heads) if node.operator == VARIABLE}

    def list_inputs(self) -> list[str]:
        return list(self._variables())

    def list_auxiliary_states(self) -> list[str]:
        states = {state for node in ancestry(self._heads) for state in node.states()}
        return [name for name, node in self._variables().items() if node in states]

    def list_arguments(self) -> list[str]:
        states = set(self.list_auxiliary_states())
        return [name for name in self._variables() if name not in states]

    def list_outputs(self) -> list[str]:
        names = functools.cache(Node.output_names)
        return [
            names(node)[number] if number < len(names(node)) else f"{node.name}_output{number}"
            for node, number in self._heads
        ]

    def get_internals(self) -> Symbol:
        """Every variable and every output inside the graph. Index it by name, as in `["fc1_output"]`."""
        return Symbol([output for node in ancestry(self._heads) for output in node.outputs()])

    def get_children(self) -> Symbol | None:
        operands = [x for node in dict.fromkeys(head.node for head in self._heads) for x in node.operands]
        return Symbol(operands) if operands else None

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([head]) for head in self._heads)

    def __getitem__(self, index: int | str | slice) -> Symbol:
        if isinstance(index, str):
            names = self.list_outputs()
            if names.count(index) != 1:
                raise ArgumentError(
                    f"{names.count(index)} outputs are named {index!r}; list_outputs() ends with {names[-3:]}"
                )
            index = names.index(index)
        if not isinstance(index, slice) and index not in range(-len(self), len(self)):
            raise BoundsError(f"{self} has {len(self)} outputs, so {index!r} is not one of them")
        return Symbol(self._heads[index] if isinstance(index, slice) else [self._heads[index]])

    def _given(self, subject: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := kwargs.keys() - self._variables().keys():
            raise MXNetError(
                f"{subject}: the graph has no input {min(unknown)!r}; it has {self.list_inputs()[:9]}"
            )
        return {**dict(zip(self.list_arguments(), args, strict=False)), **kwargs}

    def _inferred(self, found: Any, write: Callable[[Any], Any], needed: str | None) -> Any:
        """For the arguments, the outputs and the auxiliary states. If all are `needed`, a gap gives Nones."""
        inputs = {name: Output(node) for name, node in self._variables().items()}
        unknown = [name for name, x in inputs.items() if not found.is_whole(found[x])]
        if needed and (unknown or not all(found.is_whole(found[x]) for x in self._heads)):
            warnings.warn(f"Cannot decide {needed} for {unknown[:9] or 'the outputs'}", stacklevel=4)
            return None, None, None
        arguments, states = (
            [inputs[x] for x in names] for names in (self.list_arguments(), self.list_auxiliary_states())
        )
        return tuple([write(found[x]) for x in part] for part in (arguments, self._heads, states))

    def _infer_shape(self, args: Any, kwargs: Any, needed: str | None) -> Any:
        known = {name: _shapes.read(x) for name, x in self._given("infer_shape", args, kwargs).items()}
        return self._inferred(_shapes.solve(self._heads, known), _shapes.written, needed)

    def _infer_type(self, args: Any, kwargs: Any, needed: str | None) -> Any:
        found = _dtypes.solve(self._heads, self._given("infer_type", args, kwargs))
        return self._inferred(found, lambda x: None if x is None else x.type, needed)

    def infer_shape(self, *args: Any, **kwargs: Any) -> Any:
        """The shapes of the arguments, the outputs and the auxiliary states, from some of the inputs'."""
        return self._infer_shape(args, kwargs, "shape")

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Any:
        """A size that is not known is 0, and a shape of which nothing is known is ()."""
        return self._infer_shape(args, kwargs, None)

    def infer_type(self, *args: Any, **kwargs: Any) -> Any:
        return self._infer_type(args, kwargs, "type")

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Any:
        return self._infer_type(args, kwargs, None)

    bind, simple_bind = _binding.bind, _binding.simple_bind

    def eval(self, ctx: Any = None, **kwargs: NDArray) -> list[NDArray]:
        with taping():
            values = {
                name: require_array(f"eval, for {name!r}", x)._recordable() for name, x in kwargs.items()
            }
            results = _running.run(self._heads, values)
            return [NDArray(x.copy(), ctx) for x in results]

    def __call__(self, *args: Symbol, name: str | None = None, **inputs: Symbol) -> Symbol:
        """The same graph on other inputs, which are given in order or by the names of its variables."""
        variables, arguments = self.list_inputs(), self.list_arguments()
        inputs |= dict(zip(arguments, args, strict=False))
        if len(args) > len(arguments) or not all(
            k in variables and isinstance(x, Symbol) and len(x) == 1 for k, x in inputs.items()
        ):
            raise ArgumentError(f"{self}: pass Symbols of one output, by names such as {variables[:3]}")
        composed = self._substituted(inputs)
        if name and self._heads[0].node.operator != VARIABLE:
            composed._heads[0].node.name = name
        return composed

    def _substituted(self, inputs: Mapping[str, Symbol]) -> Symbol:
        """A copy of the graph that reads `inputs` in place of the variables of those names."""
        heads = {name: x._heads[0] for name, x in inputs.items()}
        return Symbol(
            _nodes.copied(
                self._heads, lambda x: heads.get(x.node.name) if x.node.operator == VARIABLE else None
            )
        )

    def tojson(self, remove_amp_cast: bool = True) -> str:
        return _json.write(self._heads)

    def debug_str(self) -> str:
        return "".join(
            f"Variable:{x.name}\n"
            if x.operator == VARIABLE
            else f"Op:{x.operator}, Name={x.name}, Inputs: {', '.join(y.node.name for y in x.operands)}\n"
            for x in ancestry(self._heads)
        )

    def save(self, fname: PathLike, remove_amp_cast: bool = True) -> None:
        with replacing(as_path("save", fname)) as draft:
            draft.write_text(self.tojson(), encoding="utf-8")

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        """Operators are also methods."""
        if name.startswith("_") or name not in OPERATORS:
            raise SpellingError(lacking(f"Symbol.{name}"))
        return functools.partial(compose, name, self)

    def reshape(self, *shape: Any, **options: Any) -> Symbol:
        return compose("reshape", self, *([shape] if len(shape) > 1 else shape), **options)

    def transpose(self, *axes: Any, **options: Any) -> Symbol:
        return compose("transpose", self, *([axes] if len(axes) > 1 else axes), **options)

    def astype(self, dtype: Any, name: str | None = None) -> Symbol:
        return compose("cast", self, dtype=dtype, name=name)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Symbol:
        several = isinstance(indices_or_sections, tuple | list)
        cuts = {"indices": (0, *indices_or_sections)} if several else {"sections": indices_or_sections}
        return compose("_split_v2", self, axis=axis, squeeze_axis=squeeze_axis, **cuts)

    def __neg__(self) -> Symbol:
        return self * -1.0

    def __abs__(self) -> Symbol:
        return compose("abs", self)

    def __bool__(self) -> bool:
        raise NotImplementedForSymbol("a Symbol has no value, and so no truth value; choose with F.where")

    __add__, __radd__ = _operators("plus")
    __sub__, __rsub__ = _operators("minus")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = __div__, __rdiv__ = _operators("div")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("power")
    __eq__ = _operators("equal")[0]  # type: ignore[assignment]
    __ne__ = _operators("not_equal")[0]  # type: ignore[assignment]
    __lt__ = _operators("lesser")[0]
    __le__ = _operators("lesser_equal")[0]
    __gt__ = _operators("greater")[0]
    __ge__ = _operators("greater_equal")[0]
    __hash__ = object.__hash__


def _from_json(text: str) -> Symbol:
    return Symbol(_json.read(text, "the pickled symbol"))
